#!/usr/bin/env python3
"""Print how two builds of vdiag judge files of replies, and the ratio of their times.

Usage: classifier.py VDIAG OTHER_VDIAG REPLIES.jsonl... with release builds.
A line's `label` is `healthy` or another word.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3
# A small file is repeated, so that starting the program takes no part of the time.
LEAST_BYTES = 2_000_000


def classify(vdiag: str, path: Path) -> tuple[list[bool], float]:
    """Whether each reply was flagged, and the seconds that took."""
    started = time.perf_counter()
    ran = subprocess.run([vdiag, "classify", "--json", path], capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if ran.returncode == 2:
        sys.exit(ran.stderr)
    return [reply["outcome"] != "healthy" for reply in json.loads(ran.stdout)["replies"]], seconds


def score(labels: list[str], flags: list[bool]) -> str:
    of_healthy = [flag for label, flag in zip(labels, flags, strict=True) if label == "healthy"]
    caught, garbage = sum(flags) - sum(of_healthy), len(flags) - len(of_healthy)
    return f"caught {caught} of {garbage}, flagged {sum(of_healthy)} of {len(of_healthy)} healthy"


if __name__ == "__main__":
    builds = sys.argv[1:3]
    for path in map(Path, sys.argv[3:]):
        lines = path.read_bytes()
        labels = [json.loads(line)["label"] for line in lines.splitlines()]
        print(path.name)
        for build in builds:
            print(f"  {build}: {score(labels, classify(build, path)[0])}")
        with tempfile.NamedTemporaryFile(suffix=".jsonl") as repeated:
            repeated.write(lines * (1 + LEAST_BYTES // len(lines)))
            repeated.flush()
            first, second = (min(classify(build, Path(repeated.name))[1] for _ in range(ROUNDS)) for build in builds)
        print(f"  time: {first / second:.2f} of the other's")
