#!/usr/bin/env python3
"""Time vdiag's lanes and transformers' f32 forward pass in turn, and print the ratios and vdiag's memory.

Run it with a Python that has transformers, after `cargo build --release`. Arguments that it does not
know (--no-split, --max-pixels N) go to both.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent


def run(command: list[str]) -> tuple[str, float]:
    """What a command prints, and its peak resident memory in GB."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    printed = process.stdout.read() if process.stdout else ""
    _, _, usage = os.wait4(process.pid, 0)
    if not printed:
        sys.exit(f"this failed: {' '.join(command)}")
    return printed, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("image")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--warm", action="store_true", help="time the second of two passes in each process")
    parser.add_argument("--vdiag", default=str(ROOT / "target/release/vdiag"))
    parser.add_argument("--device", default="cpu", help="for both: cpu or cuda[:N]")
    parser.add_argument("--cublas", help="for vdiag")
    args, shared = parser.parse_known_args()
    shared += ["--device", args.device]
    own = ["--cublas", args.cublas] if args.cublas else []

    images = [args.image] * (2 if args.warm else 1)
    seconds: dict[str, list[float]] = {}
    memory = 0.0
    for _ in range(args.rounds):
        printed, _ = run([sys.executable, str(ROOT / "tests/oracle/hooks.py"), args.model, *images, *shared])
        seconds.setdefault("transformers f32", []).append(json.loads(printed.splitlines()[-1])["seconds"])
        with tempfile.TemporaryDirectory() as out:
            command = [args.vdiag, "activations", *images, "-m", args.model, "--json", "-o", out]
            printed, peak = run(command + shared + own)
        memory = max(memory, peak)
        lanes = {name: lane["seconds"] for name, lane in json.loads(printed)["images"][-1]["lanes"].items()}
        for name, lane_seconds in (lanes | {"all lanes": sum(lanes.values())}).items():
            seconds.setdefault(f"vdiag {name}", []).append(lane_seconds)

    baseline = median(seconds["transformers f32"])
    for name, times in seconds.items():
        spread = f"{min(times):.2f} to {max(times):.2f}"
        print(f"{name:<18}{median(times):8.2f} s ({spread})  {median(times) / baseline:.2f} x transformers")
    print(f"vdiag's peak memory on the host, three lanes: {memory:.2f} GB")


if __name__ == "__main__":
    main()
