#!/usr/bin/env python3
"""Check that `vdiag compare` raises no alarm on a healthy GPU, and record how far its noise reaches.

The models have random blocks. VDIAG_GPU_MODELS may name real GGUF files to compare as well, with colons between.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import findings
import planted
from server_bench import Bench, VdiagError, argument_parser

# Each is compared with the CPU. The weights' type is None for F16.
PAIRS = [
    (None, ""),
    (None, "-fa off"),
    (None, "-ub 32"),
    (None, "-ctk q8_0 -ctv q8_0"),
    ("Q8_0", ""),
    ("Q8_0", "-fa off"),
    ("Q4_0", ""),
    ("Q4_0", "-ngl 3"),
]


def healthy_servers(bench: Bench, are_small: bool) -> Iterator[tuple[str, list[object]]]:
    """Writes the models, and gives each server's title and command."""
    width, blocks = (256, 4) if are_small else (1024, 16)
    shape = planted.Shape(text_width=width, text_hidden=2 * width, text_blocks=blocks)
    for stored in {stored for stored, _ in PAIRS}:
        planted.write_text(bench.folder / f"{stored or 'F16'}.gguf", "undecided", shape, stored)
    pairs = [(f"{stored or 'F16'}.gguf", arguments) for stored, arguments in PAIRS]
    pairs += [(os.path.abspath(file), "") for file in os.environ.get("VDIAG_GPU_MODELS", "").split(":") if file]
    for model, arguments in pairs:
        server = [bench.server, "-m", model, "-c", 1024, "-t", bench.threads, *arguments.split()]
        yield f"{Path(model).stem} {arguments}".strip(), server


def problems(bench: Bench, title: str, server: list[object]) -> list[str]:
    try:
        result = bench.vdiag("compare", "--budget", 120, "-o", bench.run_of(title), "--", *server)
    except VdiagError as error:
        return [str(error)]
    plainest = next((one for one in result["references"] if one["kind"] == "plainest"), None)
    if not plainest or not plainest["tokens"]:
        return ["no log-probabilities were compared"]
    mean, largest, limit = (f"{float(plainest[name]):.2g}" for name in ("mean_distance", "distance", "limit"))
    findings.figure(title, f"{plainest['verdict']}, with a mean distance of {mean} (limit {limit}), {largest} at most")
    if "device" not in result["own"]["logged"]:
        return ["the server's log names no GPU"]
    return [f"a false alarm: {result['blamed']}"] if result["verdict"] == "differs" else []


def main() -> int:
    args = argument_parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        passed = True
        for title, server in healthy_servers(bench, args.small):
            passed &= findings.check(f"{title} agrees with the CPU", problems(bench, title, server))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
