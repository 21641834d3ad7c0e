#!/usr/bin/env python3
"""Check that `vdiag trace` calls no result of a healthy GPU wrong, and record how near its limits they come.

The models have random blocks. VDIAG_GPU_MODELS may name real GGUF files to trace as well, with colons between.
"""

import sys
import tempfile
from pathlib import Path

import findings
from noise import healthy_servers
from server_bench import LONG_PROMPT, Bench, VdiagError, argument_parser


def problems(bench: Bench, title: str, request: list[str], server: list[object]) -> list[str]:
    options = ["--check", "segments", "--sequence", "once", "--max-tokens", 4, "-o", bench.run_of(title)]
    try:
        trace = bench.vdiag("trace", *request, *options, "--", *server)["cells"][0]["steps"][0]["trace"] or {}
    except VdiagError as error:
        return [str(error)]
    checks = trace.get("checks")
    if not checks or not any("CUDA0" in product["backends"] for product in trace["products"]):
        return ["no result of the GPU was checked"]
    unchecked = ", ".join(one["op"] for one in checks["unchecked"])
    findings.figure(title, f"{float(checks['closest']):.2g} of a limit{unchecked and f'; not checked: {unchecked}'}")
    return [f"a false alarm: {trace['first_fault']}"] if trace["first_fault"] else []


def main() -> int:
    args = argument_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        cases = [(title, ["--prompt", LONG_PROMPT], server) for title, server in healthy_servers(bench, args.small)]
        for flash in ("on", "off"):
            server: list[object] = [bench.server, "-m", "text.gguf", "--mmproj", "plain.gguf", "-fa", flash]
            cases.append((f"a tower -fa {flash}", ["checks.png"], server))
        passed = [findings.check(f"{case[0]} has no wrong result", problems(bench, *case)) for case in cases]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
