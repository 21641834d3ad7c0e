#!/usr/bin/env python3
"""Time `vdiag activations` on many images, and print the ratios that docs/reference/performance.md states.

Usage: many_images.py VDIAG MODEL [OPTION]... with a release build. The options go to `vdiag activations`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median


@dataclass
class Cost:
    seconds: float
    megabytes: float


def cost_of(command: list[str]) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        process = subprocess.Popen([*command, "--out", out], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        sys.exit(f"this failed: {' '.join(command)}")
    return Cost(seconds, usage.ru_maxrss / 1000)


def compare(commands: dict[str, list[str]], rounds: int) -> None:
    """Runs the two commands in turn, and prints the time of the second over that of the first."""
    costs = [[cost_of(command) for command in commands.values()] for _ in range(rounds)]
    for name, column in zip(commands, zip(*costs, strict=True), strict=True):
        seconds = median(cost.seconds for cost in column)
        print(f"{name}: {seconds:.2f} s, {max(cost.megabytes for cost in column):.0f} MB")
    print(f"ratio: {median(second.seconds / first.seconds for first, second in costs):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vdiag")
    parser.add_argument("model")
    parser.add_argument("--compare", choices=["length", "cache"], default="length")
    parser.add_argument("--images", type=int, default=20, help="`length` sets ten times as many against these")
    parser.add_argument("--size", default="56")
    parser.add_argument("--rounds", type=int, default=5)
    args, options = parser.parse_known_args()

    with tempfile.TemporaryDirectory() as folder:
        count = 10 * args.images if args.compare == "length" else args.images
        images = [str(Path(folder, f"{seed}.png")) for seed in range(count)]
        for seed, image in enumerate(images):
            draw = [args.vdiag, "pattern", "noise", "--seed", str(seed), "--size", args.size, "-o", image]
            subprocess.run(draw, check=True, stdout=subprocess.DEVNULL)
        start = [args.vdiag, "activations", "--model", args.model, *options]
        if args.compare == "length":
            commands = {f"{args.images} images": start + images[: args.images], f"{count} images": start + images}
        else:
            commands = {"no weights kept": [*start, *images, "--weight-cache", "0"], "weights kept": start + images}
        compare(commands, args.rounds)


if __name__ == "__main__":
    main()
