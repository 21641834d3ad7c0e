#!/usr/bin/env python3
"""Check the Python tracer on transformers with CUDA, and record what it costs. The model is pytorch_model.py."""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import findings

Json = dict[str, Any]

MLP = "model.layers.2.mlp"


class Bench:
    def __init__(self, args: argparse.Namespace) -> None:
        self.vdiag, self.device, self.out = args.vdiag, args.device, args.out
        self.out.mkdir(parents=True, exist_ok=True)

    def run(self, name: str, case: str, dtype: str, before: list[object]) -> tuple[str, Json]:
        """Gives what was printed, and what the program itself has measured."""
        own = self.out / f"{name}.json"
        own.unlink(missing_ok=True)
        program = [sys.executable, Path(__file__).with_name("pytorch_model.py"), case, dtype, self.device, own]
        ran = subprocess.run([str(word) for word in [*before, *program]], capture_output=True, text=True, check=False)
        if not own.exists():
            sys.exit(f"{name} did not run:\n{ran.stdout}{ran.stderr}")
        return ran.stdout, json.loads(own.read_text())

    def trace(self, case: str, dtype: str) -> tuple[Json, Json]:
        name = f"{case}-{dtype}"
        printed, own = self.run(name, case, dtype, [self.vdiag, "trace", "--json", "-o", self.out / name, "--"])
        return json.loads(printed)["cells"][0]["steps"][0]["trace"] or {}, own

    def is_healthy(self, trace: Json) -> list[str]:
        backends = {backend.lower() for product in trace.get("products", []) for backend in product["backends"]}
        if not any(backend.startswith(self.device) for backend in backends):
            return [f"no product was traced on {self.device}, but on {sorted(backends)}"]
        return [f"a false alarm: {trace['first_fault']}"] if trace["first_fault"] else []

    def overflows(self, case: str, expected: Json) -> list[str]:
        trace, own = self.trace(case, "float16")
        fault = trace.get("first_fault") or {}
        problems = [f"{key} is {fault.get(key)}, not {one}" for key, one in expected.items() if fault.get(key) != one]
        if not abs(float(fault.get("true_result") or "nan") / own["peak"] - 1) < 0.05:
            problems.append(f"its size is {fault.get('true_result')}, and {own['peak']:.0f} in float32")
        return problems

    def would_not_fit(self) -> list[str]:
        trace, _ = self.trace("output", "bfloat16")
        found = (trace.get("beyond_f16") or {}).get("name")
        return self.is_healthy(trace) + ([] if found == f"{MLP}.down_proj.weight" else [f"it names {found}"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vdiag", type=Path, help="the binary")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs' results and reports")
    bench = Bench(parser.parse_args())

    healthy, traced = bench.trace("healthy", "float16")
    _, untraced = bench.run("untraced", "healthy", "float16", [])
    output, product = {"weight": f"{MLP}.down_proj.weight", "cause": "output"}, {"op": "aten.mul", "node": MLP}
    passed = [
        findings.check("a padded batch has no fault", bench.is_healthy(healthy)),
        findings.check("an output's overflow is placed", bench.overflows("output", output)),
        findings.check("the overflow of gate x up is placed", bench.overflows("gate-times-up", product)),
        findings.check("under bfloat16, what would not fit in f16 is named", bench.would_not_fit()),
    ]
    findings.figure("32 tokens traced, over untraced", f"{traced['seconds'] / untraced['seconds']:.2f}")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
