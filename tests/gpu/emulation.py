#!/usr/bin/env python3
"""Put each emulated verdict beside the GPU's own: those of `vdiag activations`, and those of `vdiag trace`."""

import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import findings
from server_bench import TOWERS, Bench, Case, VdiagError, argument_parser, first_fault, suspect_of

# So near the ceiling the order of the sums may decide. A difference there is shown, and is no failure.
BORDERLINE = {"just-under": ("output", 0.997), "just-over": ("output", 1.003)}


def predicted(bench: Bench, case: Case, architecture: str | None) -> str:
    device = ["--emulate", architecture] if architecture else ["--device", "cuda"]
    out = bench.run_of(f"activations {case.title} {device[1]}")
    options = ["-m", f"{case.tower}.gguf", "--compute", "f16,f32", *device, "-o", out]
    overflow = bench.vdiag("activations", "checks.png", *options)["images"][0]["first_overflow"]
    return f"{overflow['cause']} of {overflow['gemm']}" if overflow else "no overflow"


def traced(bench: Bench, case: Case, architecture: str | None) -> str:
    case = replace(case, title=f"trace {case.title} {architecture or 'cuda'}")
    if architecture:
        case = replace(case, options=["--emulate", architecture], env={"CUDA_VISIBLE_DEVICES": ""})
    cell = bench.trace(case)
    fault, step = first_fault(cell), suspect_of(cell)
    if step["outcome"] == "not-measured":
        raise VdiagError(step["reason"])
    letter = "H" if step["outcome"] == "healthy" else "X"
    return f"{letter}, {fault['cause']} of {fault['weight']}" if fault else f"{letter}, no fault"


def agrees(bench: Bench, architecture: str, verdict: Callable[[Bench, Case, str | None], str], case: Case) -> bool:
    title = f"{verdict.__name__}, {case.title}"
    try:
        emulated, own = verdict(bench, case, architecture), verdict(bench, case, None)
    except VdiagError as error:
        return findings.check(title, [str(error)])
    if case.tower in BORDERLINE:
        findings.figure(title, f"emulated: {emulated}; GPU: {own}")
        return True
    return findings.check(f"{title}: emulated: {emulated}; GPU: {own}", [] if emulated == own else ["they differ"])


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("architecture", help="the GPU's, as `vdiag doctor` names it")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        bench = Bench(args, Path(folder))
        for name, (cause, share) in BORDERLINE.items():
            bench.write_tower(name, cause, share)
        towers = [Case(f"{cause} at {share}", name, None) for name, (cause, share) in (TOWERS | BORDERLINE).items()]
        vector = Case("the vector kernel", None, None, text="partial-sum")
        compare = partial(agrees, bench, args.architecture)
        passed = [
            *pool.map(partial(compare, predicted), towers),
            *pool.map(partial(compare, traced), [*towers, vector]),
        ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
