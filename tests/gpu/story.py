#!/usr/bin/env python3
"""Find a planted overflow in a CUDA build of llama-server as a user would: by a matrix, a trace and a diagnosis."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import findings
import planted
from server_bench import VARIABLE, Bench, Case, VdiagError, argument_parser, first_fault, suspect_of

OVER = Case("trace", "over", "output")
# The suspect's letter for each value of the variable, as in the original report.
LETTERS = {"unset": "X", "f16": "X", "bf16": "H", "f32": "H"}


def matrix(bench: Bench) -> Iterator[str]:
    start = [*bench.command(OVER), "--host", "127.0.0.1", "--port", "{port}", "--verbosity", "4"]
    (bench.folder / "matrix.toml").write_text(f"""images.suspect = "checks.png"
axes.compute = {json.dumps(list(LETTERS))}

[server]
start = {json.dumps(start)}
url = "127.0.0.1:{{port}}"
env.{VARIABLE} = "{{compute}}"
require.tower = "gpu"
""")
    cells = bench.vdiag("matrix", "matrix.toml", "-o", bench.run_of("matrix"))["cells"]
    patterns = ", ".join(f"{value} {cell['pattern']}" for value, cell in zip(LETTERS, cells, strict=True))
    findings.figure(VARIABLE, patterns)
    for (value, letter), cell in zip(LETTERS.items(), cells, strict=True):
        if not cell["pattern"].startswith(f"H{letter}"):
            yield f"{value} gives {cell['pattern']}: {suspect_of(cell)['reason']}"
        if cell["server"]["unread_env"]:
            yield f"the server is said not to read {cell['server']['unread_env']}"


def trace(bench: Bench) -> Iterator[str]:
    fault = first_fault(bench.trace(OVER)) or {}
    expected = {"weight": planted.WEIGHT, "cause": "output", "evidence": "measured", "backend": "CUDA0"}
    if not expected.items() <= fault.items():
        yield f"the first fault is {fault}"


def diagnose(bench: Bench) -> Iterator[str]:
    options = ["--budget", "240", "-o", bench.run_of("diagnose")]
    result = bench.vdiag("diagnose", "checks.png", *options, "--", *bench.command(OVER))
    findings.figure("diagnose", f"{sum(stage['seconds'] for stage in result['stages']):.0f} s")
    cause = {"kind": "f16-overflow", "weight": planted.WEIGHT, "evidence": "measured"}
    if not cause.items() <= (result["cause"] or {}).items():
        yield f"the cause is {result['cause']}"
    if not {"remedy": "compute-type", "confirmed": True}.items() <= (result["fix"] or {}).items():
        yield f"the fix is {result['fix']}"


def main() -> int:
    args = argument_parser(__doc__).parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        steps = {"a matrix gives X, X, H, H": matrix, "trace names it": trace, "diagnose confirms a fix": diagnose}
        for title, step in steps.items():
            try:
                problems = list(step(bench))
            except VdiagError as error:
                problems = [str(error)]
            passed &= findings.check(title, problems)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
