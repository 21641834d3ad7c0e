#!/usr/bin/env python3
"""Trace a CUDA build of llama-server or Ollama on overflows that are planted in a small model, and try each remedy.

It needs no network and no model, only numpy and gguf. The exit status is 1 if a case did not end as it should.
"""

import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import findings
import planted
from server_bench import TOWERS, VARIABLE, Bench, Case, Json, VdiagError, argument_parser, first_fault, suspect_of

OVER = Case("an output at 1.02 of the ceiling", "over", "output")
CASES = [
    Case("an output at 0.98 of the ceiling", "under", None),
    OVER,
    Case("the same with flash attention", "over", "output", flash_attention=True),
    Case("the same with --promote", "over", None, ["--promote", planted.WEIGHT]),
    Case("a partial sum", "partial-sum", "partial-sum"),
    Case("an input", "input", "input"),
]
# Only llama.cpp's newer releases read the variable.
WITH_VARIABLE = [
    Case(f"the output with {VARIABLE}={value}", "over", cause, env={VARIABLE: value})
    for value, cause in {"f16": "output", "bf16": None, "f32": None}.items()
]
IN_THE_TEXT = [
    Case("a block's sum in a quantized product", None, "block-sum", text="block-sum"),
    Case("flash attention's sum of values", None, "attention-sum", text="attention-sum", flash_attention=True),
    Case("that sum in the last block", None, "attention-sum", text="last-attention-sum", flash_attention=True),
    Case("the same values without flash attention", None, None, text="attention-sum"),
    Case("a thread's sum in the vector kernel", None, "partial-sum", text="partial-sum"),
]
REPAIRED = Case("the output after vdiag repair --from", "repaired", None)


def differences(case: Case, cell: Json) -> Iterator[str]:
    faulty, healthy = ("HX", "HHH") if case.tower else ("X", "H")
    if not cell["pattern"].startswith(faulty if case.cause else healthy):
        yield f"the letters are {cell['pattern']}: {suspect_of(cell)['reason'] or cell['warnings']}"
        return
    fault, is_emulated = first_fault(cell), "--emulate" in case.options
    weight = planted.WEIGHT if case.tower else None if case.cause == "attention-sum" else planted.TEXT_WEIGHT
    evidence = "emulated" if is_emulated else "measured"
    expected = case.cause and {"weight": weight, "cause": case.cause, "evidence": evidence}
    if (fault and {key: fault[key] for key in ("weight", "cause", "evidence")}) != expected:
        yield f"the first fault is {fault}"
    if is_emulated:
        return
    backends = {backend for product in suspect_of(cell)["trace"]["products"] for backend in product["backends"]}
    if not all(backend.startswith("CUDA") for backend in backends):
        yield f"not every product ran on the GPU: {sorted(backends)}"
    # A promotion lasts only while the server is traced.
    untraced = cell["tracing"]["untraced"]["pattern"]
    if not untraced.startswith(faulty if case.options else cell["pattern"]):
        yield f"the letters are {untraced} without tracing"


def passes(bench: Bench, emulate: list[str], case: Case) -> bool:
    case = replace(case, options=[*emulate, *case.options])
    try:
        if case.tower == REPAIRED.tower:
            bench.vdiag("repair", "--from", bench.run_of(OVER.title), "-o", "repaired.gguf")
            if bench.is_ollama:
                bench.import_towers(["repaired"])
        return findings.check(case.title, list(differences(case, bench.trace(case))))
    except VdiagError as error:
        return findings.check(case.title, [str(error)])


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--emulate", metavar="GPU", help="for a server that has no GPU")
    parser.add_argument("--no-variable", action="store_true", help=f"for a server that does not read {VARIABLE}")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        bench, cases = Bench(args, Path(folder)), list(CASES)
        if bench.is_ollama:
            bench.import_towers(list(TOWERS))
        elif not args.emulate:
            cases += IN_THE_TEXT
        if not (args.no_variable or args.emulate):
            cases += WITH_VARIABLE
        run = partial(passes, bench, ["--emulate", args.emulate] if args.emulate else [])
        passed = [*pool.map(run, cases), run(REPAIRED)]
        return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
