#!/usr/bin/env python3
"""Print how many bytes of tensors a trace reads, over how many it would if it read every node.

Usage: trace_bytes.py VDIAG ARGUMENT... The arguments go to `vdiag trace`. On a GPU all these bytes are copied.
"""

import json
import os
import subprocess
import sys
import tempfile


def trace(vdiag: str, arguments: list[str], variables: dict[str, str]) -> tuple[int, list[object]]:
    """The bytes of all its requests, and the first fault of each."""
    with tempfile.TemporaryDirectory() as out:
        command = [vdiag, "trace", "--json", "--out", out, *arguments]
        ran = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if ran.returncode not in (0, 1):
        sys.exit(f"nothing was measured:\n{ran.stderr}")
    traces = [step["trace"] for step in json.loads(ran.stdout)["cells"][0]["steps"]]
    faults = [one["first_fault"] and [one["first_fault"][key] for key in ("op", "node", "cause")] for one in traces]
    return sum(one["bytes_read"] for one in traces), faults


if __name__ == "__main__":
    usual, faults = trace(sys.argv[1], sys.argv[2:], {})
    every, all_faults = trace(sys.argv[1], sys.argv[2:], {"VDIAG_TRACE_EVERY_NODE": "1"})
    print(f"read {usual / 1e9:.1f} GB of {every / 1e9:.1f} GB; ratio: {usual / every:.3f}; first faults: {faults}")
    if faults != all_faults:
        sys.exit(f"reading every node finds other faults: {all_faults}")
