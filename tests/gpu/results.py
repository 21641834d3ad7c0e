#!/usr/bin/env python3
"""Check that `vdiag trace` finds a wrong kernel on a GPU and no healthy one, and record how near its limits those come.

The models have random blocks. VDIAG_GPU_MODELS may name real GGUF files to trace as well, with colons between.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import findings
from noise import healthy_servers
from server_bench import LONG_PROMPT, Bench, VdiagError, argument_parser, first_fault
from stages import ROOT

# Each op, and what wrong_kernel.c does to its results.
WRONG_KERNELS = {
    "MUL_MAT": "weight=blk.2.ffn_down,kind=scale,amount=1.3",
    "FLASH_ATTN_EXT": "kind=noise,amount=0.5",
    "ROPE": "kind=swap-pairs",
}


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


def misses(bench: Bench, op: str, library: Path) -> list[str]:
    # The library computes a graph in parts, which CUDA's graphs would take for one another.
    env = {"WRONG_KERNEL": f"backend=CUDA,op={op},{WRONG_KERNELS[op]}", "GGML_CUDA_DISABLE_GRAPHS": "1"}
    options = ["--prompt", LONG_PROMPT, "--sequence", "once", "--max-tokens", 4, "-o", bench.run_of(f"wrong {op}")]
    server = [bench.server, "-m", "F16.gguf", "-c", 1024, "-fa", "on"]
    try:
        result = bench.vdiag("trace", *options, "--", *server, env=env | {"LD_PRELOAD": str(library)})
    except VdiagError as error:
        return [str(error)]
    fault = first_fault(result["cells"][0]) or {}
    is_named = {"kind": "wrong-result", "op": op, "backend": "CUDA0"}.items() <= fault.items()
    return [] if is_named else [f"the first fault is {fault}"]


def main() -> int:
    args = argument_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        cases = [(title, ["--prompt", LONG_PROMPT], server) for title, server in healthy_servers(bench, args.small)]
        for flash in ("on", "off"):
            server: list[object] = [bench.server, "-m", "text.gguf", "--mmproj", "plain.gguf", "-fa", flash]
            cases.append((f"a tower -fa {flash}", ["checks.png"], server))
        passed = [findings.check(f"{case[0]} has no wrong result", problems(bench, *case)) for case in cases]
        library = Path(folder) / "wrong_kernel.so"
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-o", library, ROOT / "matrices/rig/wrong_kernel.c"], check=True
        )
        passed += [findings.check(f"a wrong {op} is named", misses(bench, op, library)) for op in WRONG_KERNELS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
