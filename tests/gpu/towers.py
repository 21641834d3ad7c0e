#!/usr/bin/env python3
"""Compare every tower, lane and kind of engine on this machine's GPU with the CPU.

It needs only Python. The exit status is 0 if all match, 1 if one does not, and 125 if there is no GPU to use.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import findings

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
TINY = ROOT / "tests/fixtures/tiny"
FAILED, NOT_TESTED = 1, 125
# How far a lane's peaks may be from the CPU's. Roundings fall differently in another summation order.
LANES = {"f32": 1e-4, "tf32": 0.01, "f16-acc32": 0.01, "f16": 0.03, "f16-forced": 0.03, "bf16": 0.08}
# One for each kind of arithmetic and of rounding between GEMMs.
ENGINES = "reference,llama.cpp-b9222,vllm"
FAULTS = {
    "an output": "--scale blocks.1.mlp.down=30000",
    "the last block's output, which vLLM clamps": "--scale blocks.2.mlp.down=30000",
    "an input": "--scale blocks.1.mlp.gate=300 --scale blocks.1.mlp.up=300 --scale blocks.1.mlp.down=0.001",
    "a weight": "--scale projector.1=1e6",
    "attention's scores": "--scale blocks.1.attn.q=200 --scale blocks.1.attn.k=200 --compute f16-forced,f32",
}


def is_near(ours: float | str, cpu: float | str, tolerance: float) -> bool:
    """Non-finite values are strings. Which of inf and NaN a sum gives depends on its order."""
    if isinstance(ours, str) or isinstance(cpu, str):
        return isinstance(ours, str) and isinstance(cpu, str)
    return math.isclose(ours, cpu, rel_tol=tolerance)


def lane_differences(name: str, ours: Json, cpu: Json) -> Iterator[str]:
    for kind, keys in {"stages": ["max_abs"], "gemms": ["input_max", "output_max"]}.items():
        for own, other in zip(ours[kind], cpu[kind], strict=True):
            same = all(own.get(key) == other.get(key) for key in ("name", "shape", "compute"))
            if not same or not all(is_near(own[key], other[key], LANES[name]) for key in keys):
                yield f"{name} lane: {own} against {other}"
    for own, other in zip(ours["gemms"], cpu["gemms"], strict=True):
        if name == "f32" and not is_near(own["in_f16"]["bound"], other["in_f16"]["bound"], 0.01):
            yield f"the bound: {own} against {other}"
        if own["in_f16"] and own["in_f16"]["partial_max"] is not None:
            yield f"{own['name']} claims to have read partial sums"
    error, cpu_error = (lane["stages"][-1]["error"] for lane in (ours, cpu))
    if isinstance(error, float) and isinstance(cpu_error, float) and error > 3 * cpu_error:
        yield f"{name} lane: its error against f32 is {error}, and {cpu_error} on the CPU"


def differences(ours: Json, cpu: Json, has_fault: bool) -> Iterator[str]:
    for key in ("engine", "tokens", "verdict", "clamped"):
        if ours[key] != cpu[key]:
            yield f"{key} is {ours[key]}, and {cpu[key]} on the CPU"
    for key in ("first_overflow", "contained"):
        own, other = ([image[key] and image[key][part] for part in ("gemm", "cause")] for image in (ours, cpu))
        if own != other or (ours[key] and not is_near(ours[key]["size"], cpu[key]["size"], 0.05)):
            yield f"{key} is {ours[key]}, and {cpu[key]} on the CPU"
    # Around an overflow a rounding decides which values are spoilt, and among huge scores even which one wins.
    lanes = LANES if not has_fault else [] if "f16-forced" in ours["lanes"] else ["f32"]
    for name in lanes:
        yield from lane_differences(name, ours["lanes"][name], cpu["lanes"][name])


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.program, self.folder = str(args.vdiag.resolve()), folder
        self.on_card = ["--device", args.device, *(["--cublas", str(args.cublas.resolve())] if args.cublas else [])]

    def vdiag(self, *args: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([self.program, *args], cwd=self.folder, capture_output=True, text=True, check=False)

    def images(self, *args: str) -> list[Json]:
        ran = self.vdiag("activations", "image.png", "--json", "--out", "out", "--engine", ENGINES, *args)
        if ran.returncode not in (0, 1):
            raise RuntimeError(f"vdiag activations {' '.join(args)} ended with {ran.returncode}:\n{ran.stderr}")
        return json.loads(ran.stdout)["images"]

    def problems(self, title: str, args: list[str], architecture: str) -> Iterator[str]:
        has_fault = "--scale" in args
        try:
            on_the_gpu, on_the_cpu = self.images(*args, *self.on_card), self.images(*args, "--emulate", architecture)
        except RuntimeError as error:
            yield str(error)
            return
        for ours, cpu in zip(on_the_gpu, on_the_cpu, strict=True):
            yield from (f"{ours['engine']}: {difference}" for difference in differences(ours, cpu, has_fault))
            # On Volta llama.cpp sums in f32, so a large output fits.
            is_spared = architecture == "volta" and "output" in title and ours["engine"].startswith("llama.cpp")
            if (has_fault and not is_spared) == (ours["verdict"] == "safe"):
                yield f"{ours['engine']}: the verdict is {ours['verdict']}"

    def towers_match(self, architecture: str) -> bool:
        self.vdiag("pattern", "noise", "--cell", "4", "--size", "150x130", "-o", "image.png")
        cases = [(model.name, model, f"--compute {','.join(LANES)}") for model in sorted(TINY.iterdir())]
        cases += [(f"an overflow of {name}", TINY / "qwen2_5_vl", flags) for name, flags in FAULTS.items()]
        all_match = True
        for title, model, flags in cases:
            problems = self.problems(title, ["--model", str(model), *flags.split()], architecture)
            all_match &= findings.check(title, list(problems))
        return all_match


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vdiag", type=Path, help="the binary")
    parser.add_argument("--device", default="cuda", help="cuda[:N]")
    parser.add_argument("--cublas", type=Path)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, Path(folder))
        card = json.loads(bench.vdiag("doctor", "--json", *bench.on_card).stdout)["cards"][0]
        if not card["gpu"]:
            print(f"There is no GPU to use: {card['error']}")
            return NOT_TESTED
        return 0 if bench.towers_match(card["gpu"]["architecture"]) else FAILED


if __name__ == "__main__":
    sys.exit(main())
