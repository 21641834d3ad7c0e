#!/usr/bin/env python3
"""Time vdiag, transformers and the gemm crate in turn, and print the ratios that docs/performance.md states.

Run it with a Python that has transformers, after `cargo build --release`. Arguments that it does not
know (--no-split, --max-pixels N) go to both.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from transformers import AutoConfig

ROOT = Path(__file__).resolve().parent.parent
KERNELS = ["cargo", "bench", "-q", "--manifest-path", str(ROOT / "crates/vdiag-numerics/Cargo.toml")]


@dataclass
class Ran:
    printed: str
    seconds: float
    gigabytes: float


def run(command: list[str], variables: dict[str, str] | None = None, errors: int = subprocess.DEVNULL) -> Ran:
    start, env = time.perf_counter(), os.environ | (variables or {})
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=env)
    printed = process.stdout.read() if process.stdout else ""
    _, _, usage = os.wait4(process.pid, 0)
    if not printed:
        sys.exit(f"this failed: {shlex.join(command)}")
    return Ran(printed, time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def figure(pattern: str, printed: str) -> float:
    """The sum of the numbers that `pattern` finds."""
    return sum(map(float, re.findall(pattern, printed))) or sys.exit(f"no {pattern!r} in:\n{printed[-2000:]}")


def operations(model: str, image: dict[str, Any]) -> float:
    """Of one lane's weight GEMMs and full attention. Attention in windows is left out, so the rate errs low."""
    gemms = image["lanes"]["f32"]["gemms"]
    queries = [gemm["shape"] for gemm in gemms if gemm["name"].endswith("attn.q")]
    full = getattr(AutoConfig.from_pretrained(model).vision_config, "fullatt_block_indexes", queries)
    rows, width, _ = queries[0]
    in_weights = sum(2 * m * k * n for m, k, n in (gemm["shape"] for gemm in gemms))
    return in_weights + len(full) * 4 * rows * (rows // image["tiles"]) * width


def one_round(args: argparse.Namespace, shared: list[str], folder: Path) -> dict[str, float]:
    images = [args.image] * (2 if args.warm else 1)
    own = ["-m", args.model, "--json", *shared, *(["--cublas", args.cublas] if args.cublas else [])]
    activations = [args.vdiag, "activations", "-o", str(folder / "out"), *own]

    hooks = run([sys.executable, str(ROOT / "tests/oracle/hooks.py"), args.model, *images, *shared])
    baseline = json.loads(hooks.printed.splitlines()[-1])["seconds"]
    ran = run(activations + images)
    results = json.loads(ran.printed)["images"]
    lanes = {name: lane["seconds"] for name, lane in results[-1]["lanes"].items()}
    in_lanes = sum(lane["seconds"] for result in results for lane in result["lanes"].values())
    found = {"transformers f32, s": baseline}
    found |= {f"{name} lane / transformers": seconds / baseline for name, seconds in lanes.items()}
    found["three lanes / transformers"] = sum(lanes.values()) / baseline
    found["all but the forward pass, s"] = ran.seconds - in_lanes
    found["peak memory on the host, GB"] = ran.gigabytes
    if args.device != "cpu":
        return found

    limit = figure(r"([\d.]+) GFLOP/s", run([*KERNELS, "--features", "bench", "--bench", "kernels", "gemm"]).printed)
    found["gemm crate, GFLOP/s"] = limit
    found["f32 lane's rate / gemm crate's"] = operations(args.model, results[-1]) / lanes["f32"] / 1e9 / limit
    if args.encoder:
        encoder = figure(r"encoded in (\d+) ms", run(shlex.split(args.encoder), errors=subprocess.STDOUT).printed)
        found["f32 lane / llama.cpp's encoder"] = lanes["f32"] / (encoder / 1000)
    if args.lanes_only:
        return found

    def f32_lane(threads: int) -> float:
        printed = run([*activations, args.image, "--compute", "f32"], {"RAYON_NUM_THREADS": str(threads)}).printed
        return json.loads(printed)["images"][0]["lanes"]["f32"]["seconds"]

    found["one thread / two threads"] = f32_lane(1) / f32_lane(2)
    (folder / "corpus").mkdir()
    shutil.copy(args.image, folder / "corpus")
    scan = run([args.vdiag, "scan", str(folder / "corpus"), "-o", str(folder / "scan"), *own])
    if json.loads(scan.printed)["counts"]["safe"] == 1:
        found["scan of one safe image / f32 lane"] = scan.seconds / lanes["f32"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("image")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm", action="store_true", help="time the second of two passes in each process")
    parser.add_argument("--lanes-only", action="store_true", help="leave out the runs for threads and for scan")
    parser.add_argument("--encoder", help="a llama-mtmd-cli command for the same tower and image")
    parser.add_argument("--vdiag", default=str(ROOT / "target/release/vdiag"))
    parser.add_argument("--device", default="cpu", help="for both: cpu or cuda[:N]")
    parser.add_argument("--cublas", help="for vdiag")
    args, shared = parser.parse_known_args()

    figures: dict[str, list[float]] = defaultdict(list)
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as folder:
            for name, value in one_round(args, [*shared, "--device", args.device], Path(folder)).items():
                figures[name].append(value)
    for name, values in figures.items():
        print(f"{name:<36}{median(values):8.2f}  ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
