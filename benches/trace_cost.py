#!/usr/bin/env python3
"""Print what tracing costs a server: the time of its replies traced, over that of the same replies untraced.

Usage: trace_cost.py VDIAG ARGUMENT... with a release build. The arguments go to `vdiag trace`.
"""

import json
import subprocess
import sys
import tempfile
from statistics import median

ROUNDS = 9


def ratio_of_one_run(vdiag: str, arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as out:
        ran = subprocess.run([vdiag, "trace", "--json", "--out", out, *arguments], capture_output=True, text=True)
    if ran.returncode not in (0, 1):
        sys.exit(f"nothing was measured:\n{ran.stderr}")
    cell = json.loads(ran.stdout)["cells"][0]
    untraced = cell["tracing"]["untraced"]
    if cell["pattern"] != untraced["pattern"]:
        sys.exit("the two servers did different work; choose an image that neither garbles")
    traced_seconds: float = sum(step["reply"]["seconds"] for step in cell["steps"])
    untraced_seconds: float = untraced["seconds"]
    print(f"traced {traced_seconds:.2f} s, untraced {untraced_seconds:.2f} s", flush=True)
    return traced_seconds / untraced_seconds


if __name__ == "__main__":
    ratios = [ratio_of_one_run(sys.argv[1], sys.argv[2:]) for _ in range(ROUNDS)]
    print(f"ratio: {median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")
