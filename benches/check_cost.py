#!/usr/bin/env python3
"""Print what checking results adds to a trace: to the time of the server's replies, and to its peak memory.

Usage: check_cost.py VDIAG ROUNDS ARGUMENT... with a release build. The arguments go to `vdiag trace`.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median


def trace(vdiag: str, arguments: list[str]) -> tuple[float, float]:
    """The seconds of the traced replies, and the most megabytes that any process held."""
    with tempfile.TemporaryDirectory() as out:
        process = subprocess.Popen([vdiag, "trace", "--out", out, *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit("the server must be healthy, so that both traces do the same work")
        steps = json.loads(Path(out, "result.json").read_text())["cells"][0]["steps"]
    return sum(step["reply"]["seconds"] for step in steps), usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    vdiag, rounds, *arguments = sys.argv[1:]
    ratios, megabytes = [], []
    for _ in range(int(rounds)):
        checked, unchecked = (trace(vdiag, options + arguments) for options in ([], ["--check", "off"]))
        ratios.append(checked[0] / unchecked[0])
        megabytes.append(checked[1] - unchecked[1])
    print(f"time: {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}; memory: {max(megabytes):+.0f} MB")


if __name__ == "__main__":
    main()
