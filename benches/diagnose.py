#!/usr/bin/env python3
"""Print how long a diagnosis takes: in seconds, step by step, and over one `vdiag probe` of the same server.

Usage: diagnose.py VDIAG ARGUMENT... with a release build. The arguments go to both commands.
"""

import json
import subprocess
import sys
import tempfile
import time
from statistics import median
from typing import Any

ROUNDS = 3


def timed(vdiag: str, job: str, arguments: list[str]) -> tuple[float, Any]:
    with tempfile.TemporaryDirectory() as out:
        start = time.monotonic()
        ran = subprocess.run([vdiag, job, "--json", "--out", out, *arguments], capture_output=True, text=True)
        seconds = time.monotonic() - start
    if ran.returncode not in (0, 1):
        sys.exit(f"nothing was measured:\n{ran.stderr}")
    return seconds, json.loads(ran.stdout)


def one_round(vdiag: str, arguments: list[str]) -> tuple[float, float, float]:
    probe_seconds, _ = timed(vdiag, "probe", arguments)
    seconds, result = timed(vdiag, "diagnose", arguments)
    if result["ending"] != "finished":
        sys.exit("the diagnosis did not finish; give it a larger budget")
    steps = ", ".join(f"{stage['task']['kind']} {stage['seconds']:.0f}" for stage in result["stages"])
    fix = "a confirmed fix" if result["fix"] and result["fix"]["confirmed"] else "no confirmed fix"
    print(f"probe {probe_seconds:.1f} s, diagnose {seconds:.1f} s with {fix} ({steps})", flush=True)
    # The answer is printed before this search.
    searching = sum(stage["seconds"] for stage in result["stages"] if stage["task"]["kind"] == "hunt")
    return seconds, seconds / probe_seconds, (seconds - searching) / probe_seconds


if __name__ == "__main__":
    times, ratios, to_the_answer = zip(*(one_round(sys.argv[1], sys.argv[2:]) for _ in range(ROUNDS)), strict=True)
    print(f"diagnose: {median(times):.0f} s, which is {median(ratios):.1f} probes")
    print(f"its answer is printed after {median(to_the_answer):.1f} probes")
