#!/usr/bin/env python3
"""Time vdiag and transformers in turn, and print the ratios that docs/reference/performance.md states.

Run it with a Python that has transformers, after `cargo build --release`. Arguments that it does not
know (--no-split, --max-pixels N) go to both.
"""

import argparse
import json
import math
import os
import re
import shlex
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


def run(command: list[str], variables: dict[str, str] | None = None, errors: int | None = None) -> Ran:
    start, env = time.perf_counter(), os.environ | (variables or {})
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors or log, text=True, env=env)
        printed = process.stdout.read() if process.stdout else ""
        _, _, usage = os.wait4(process.pid, 0)
        if not printed:
            log.seek(0)
            sys.exit(f"this failed: {shlex.join(command)}\n{log.read()[-4000:]}")
    return Ran(printed, time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


def wait_for_the_verdict(command: list[str]) -> float:
    """The seconds from the start of the process to its first line with a verdict."""
    start, printed = time.perf_counter(), ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        for line in process.stdout or []:
            printed += line
            if re.search(r"^(SAFE|MARGINAL|OVERFLOWS)", printed, re.MULTILINE):
                process.kill()
                return time.perf_counter() - start
    sys.exit(f"this gave no verdict: {shlex.join(command)}")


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


def by_hand(args: argparse.Namespace, shared: list[str], dtype: str = "float32") -> float:
    images = [args.image] * (2 if args.warm else 1)
    hooks = run([sys.executable, str(ROOT / "tests/oracle/hooks.py"), args.model, *images, *shared, "--dtype", dtype])
    return json.loads(hooks.printed.splitlines()[-1])["seconds"]


def one_round(args: argparse.Namespace, shared: list[str], folder: Path) -> dict[str, float]:
    own = ["-m", args.model, *shared, *(["--cublas", args.cublas] if args.cublas else [])]
    activations = [args.vdiag, "activations", args.image, "-o", str(folder / "out"), *own]

    baseline = by_hand(args, shared)
    ran = run([*activations, "--json", *([args.image] if args.warm else [])])
    results = json.loads(ran.printed)["images"]
    lanes = {name: lane["seconds"] for name, lane in results[-1]["lanes"].items()}
    in_lanes = sum(lane["seconds"] for result in results for lane in result["lanes"].values())
    others = {dtype: by_hand(args, shared, dtype) for dtype in args.types}
    fastest = min(baseline, *others.values())
    found = {"transformers f32, s": baseline} | {f"transformers {dtype}, s": took for dtype, took in others.items()}
    found |= {f"{name} lane / transformers": seconds / baseline for name, seconds in lanes.items()}
    found["three lanes, s"] = sum(lanes.values())
    found["three lanes / transformers"] = sum(lanes.values()) / baseline
    if len(others) == 2:
        found["three lanes / its three types"] = sum(lanes.values()) / (baseline + sum(others.values()))
    found["all but the forward pass, s"] = ran.seconds - in_lanes
    found["peak memory on the host, GB"] = ran.gigabytes
    if args.device != "cpu":
        return found

    found["first verdict / its fastest type"] = wait_for_the_verdict(activations) / fastest
    if args.encoder:
        encoder = figure(r"encoded in (\d+) ms", run(shlex.split(args.encoder), errors=subprocess.STDOUT).printed)
        found["f32 lane / llama.cpp's encoder"] = lanes["f32"] / (encoder / 1000)
    if args.lanes_only:
        return found

    def scan(images: int) -> float:
        corpus = folder / f"corpus-{images}"
        corpus.mkdir()
        for index in range(images):
            # A byte after its end makes it another file with the same pixels.
            (corpus / f"{index}{Path(args.image).suffix}").write_bytes(Path(args.image).read_bytes() + bytes(index))
        scanned = run([args.vdiag, "scan", str(corpus), "-o", f"{corpus}-out", "--json", *own])
        return scanned.seconds if json.loads(scanned.printed)["counts"]["safe"] == images else math.nan

    found["scan, later image / its fastest type"] = (scan(6) - scan(2)) / 4 / fastest

    def alone(lane: str, **variables: str) -> float:
        printed = run([*activations, "--json", "--compute", lane], variables).printed
        return json.loads(printed)["images"][0]["lanes"][lane]["seconds"]

    found["bf16 lane alone / its fastest type"] = alone("bf16") / fastest

    if not args.kernels:
        return found

    if json.loads(ran.printed)["device"].get("kernels") == "avx512":
        found["AVX-512 / AVX2"] = alone("f32") / alone("f32", VDIAG_NO_AVX512="1")

    limit = figure(r"([\d.]+) GFLOP/s", run([*KERNELS, "--features", "bench", "--bench", "kernels", "gemm"]).printed)
    found["gemm crate, GFLOP/s"] = limit
    found["f32 lane's rate / gemm crate's"] = operations(args.model, results[-1]) / lanes["f32"] / 1e9 / limit
    found["one thread / two threads"] = alone("f32", RAYON_NUM_THREADS="1") / alone("f32", RAYON_NUM_THREADS="2")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("image")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm", action="store_true", help="time the second of two passes in each process")
    parser.add_argument("--lanes-only", action="store_true", help="leave out the runs of scan")
    parser.add_argument(
        "--all-types",
        dest="types",
        action="store_const",
        const=["bfloat16", "float16"],
        default=["bfloat16"],
        help="also time transformers in float16",
    )
    parser.add_argument("--kernels", action="store_true", help="also compare AVX2, one thread and the gemm crate")
    parser.add_argument("--encoder", help="a llama-mtmd-cli command for the same tower and image")
    parser.add_argument("--vdiag", default=str(ROOT / "target/release/vdiag"))
    parser.add_argument("--device", default="cpu", help="for both: cpu or cuda[:N]")
    parser.add_argument("--cublas", help="for vdiag")
    parser.add_argument("--json", action="store_true", help="print the medians as one object")
    args, shared = parser.parse_known_args()

    figures: dict[str, list[float]] = defaultdict(list)
    for _ in range(args.rounds):
        with tempfile.TemporaryDirectory() as folder:
            for name, value in one_round(args, [*shared, "--device", args.device], Path(folder)).items():
                figures[name].append(value)
    if args.json:
        print(json.dumps({name: median(values) for name, values in figures.items()}))
        return
    for name, values in figures.items():
        print(f"{name:<40}{median(values):8.2f}  ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
