#!/usr/bin/env python3
"""Trace a CUDA build of llama-server or Ollama on overflows that are planted in a small model, and try each remedy.

It needs no network and no model, only numpy and gguf. The exit status is 1 if a case did not end as it should.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import planted

Json = dict[str, Any]

CEILING = 65_504
VARIABLE = "GGML_CUDA_CUBLAS_COMPUTE_TYPE"
# Each tower's fault, and its peak as a fraction of the ceiling.
TOWERS = {
    "under": ("output", 0.98),
    "over": ("output", 1.02),
    "partial-sum": ("partial-sum", 3.0),
    "input": ("input", 2.0),
}


@dataclass
class Case:
    title: str
    tower: str
    # What the trace must blame. With None, the server must be healthy.
    cause: str | None
    options: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    flash_attention: bool = False


CASES = [
    Case("an output at 0.98 of the ceiling", "under", None),
    Case("an output at 1.02 of the ceiling", "over", "output"),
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
REPAIRED = Case("the output after vdiag repair --from", "repaired", None)


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.program, self.server, self.folder = args.vdiag.resolve(), args.server.resolve(), folder
        self.runs = args.out.resolve() if args.out else folder
        self.emulate = ["--emulate", args.emulate] if args.emulate else []
        self.is_ollama = self.server.name == "ollama"
        self.env = os.environ | {"OLLAMA_MODELS": str(folder / "store")}

    def vdiag(self, *args: object, env: dict[str, str] | None = None) -> Json:
        command = [str(part) for part in (self.program, args[0], "--json", *args[1:])]
        ran = subprocess.run(command, cwd=self.folder, env=self.env | (env or {}), capture_output=True, check=False)
        if not ran.stdout:
            sys.exit(f"{' '.join(command)} ended with {ran.returncode}:\n{ran.stderr.decode()}")
        return json.loads(ran.stdout)

    def plant(self, size: str) -> None:
        """Each gain comes from the peak that vdiag predicts in f32, so the cases test that prediction too."""
        planted.write_text(self.folder / "text.gguf")
        self.vdiag("pattern", "checker", "--cell", 56, "--size", size, "-o", "checks.png")
        planted.write_tower(self.folder / "plain.gguf", "output", 1)
        predicted = self.vdiag("activations", "checks.png", "-m", "plain.gguf", "--compute", "f32", "-o", "plain")
        gemm = next(gemm for gemm in predicted["images"][0]["lanes"]["f32"]["gemms"] if gemm["name"] == planted.GEMM)
        for name, (cause, share) in TOWERS.items():
            peak = gemm["input_max" if cause == "input" else "output_max"]
            planted.write_tower(self.folder / f"{name}.gguf", cause, share * CEILING / peak)

    def import_towers(self, names: list[str]) -> None:
        """Ollama serves only what is in its store."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            env = self.env | {"OLLAMA_HOST": f"127.0.0.1:{free.getsockname()[1]}"}

        def ollama(*args: str) -> int:
            return subprocess.run([self.server, *args], cwd=self.folder, env=env, capture_output=True).returncode

        with subprocess.Popen(
            [self.server, "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        ) as own:
            try:
                while own.poll() is None and ollama("list"):
                    time.sleep(0.2)
                for name in names:
                    (self.folder / "Modelfile").write_text(f"FROM text.gguf\nFROM {name}.gguf\n")
                    if own.poll() is not None or ollama("create", name):
                        sys.exit(f"Ollama did not import {name}.gguf")
            finally:
                own.terminate()

    def run_of(self, case: Case) -> Path:
        return self.runs / "-".join(case.title.replace("--", "").split())

    def trace(self, case: Case) -> Json:
        if self.is_ollama:
            command = ["--served-model", case.tower, "--", self.server, "serve"]
        else:
            command = ["--", self.server, "-m", "text.gguf", "--mmproj", f"{case.tower}.gguf", "-np", 1]
            command += ["--cache-ram", 0, "-fa", "on" if case.flash_attention else "off"]
        env = case.env | {"OLLAMA_FLASH_ATTENTION": str(int(case.flash_attention))}
        options = [*self.emulate, *case.options, "-o", self.run_of(case)]
        return self.vdiag("trace", "checks.png", *options, *command, env=env)["cells"][0]

    def differences(self, case: Case, cell: Json) -> Iterator[str]:
        if not cell["pattern"].startswith("HX" if case.cause else "HHH"):
            yield f"the letters are {cell['pattern']}: {cell.get('error') or cell['warnings']}"
            return
        fault = cell["steps"][1]["trace"]["first_fault"]
        evidence = "emulated" if self.emulate else "measured"
        expected = case.cause and {"weight": planted.WEIGHT, "cause": case.cause, "evidence": evidence}
        if (fault and {key: fault[key] for key in ("weight", "cause", "evidence")}) != expected:
            yield f"the first fault is {fault}"
        if self.emulate:
            return
        if cell["server"]["tower"] != "gpu":
            yield f"the tower did not run on the GPU: {cell['server']['tower_evidence']}"
        # A promotion lasts only while the server is traced.
        untraced = cell["tracing"]["untraced"]["pattern"]
        if not untraced.startswith("HX" if case.options else cell["pattern"]):
            yield f"the letters are {untraced} without tracing"

    def passes(self, case: Case) -> bool:
        cell = self.trace(case)
        found = [f"\n    {line}" for line in self.differences(case, cell)]
        print("FAILED " if found else "ok     ", cell["pattern"], case.title, *found, flush=True)
        return not found

    def repair_passes(self) -> bool:
        self.vdiag("repair", "--from", self.run_of(CASES[1]), "-o", "repaired.gguf")
        if self.is_ollama:
            self.import_towers([REPAIRED.tower])
        return self.passes(REPAIRED)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vdiag", type=Path, help="the binary")
    parser.add_argument("server", type=Path, help="llama-server or ollama")
    parser.add_argument("--emulate", metavar="GPU", help="for a server that has no GPU")
    parser.add_argument("--no-variable", action="store_true", help=f"for a server that does not read {VARIABLE}")
    parser.add_argument("--size", default="1008x1008", help="of the suspect image")
    parser.add_argument("--jobs", type=int, default=1, help="how many servers run at once")
    parser.add_argument("--out", type=Path, help="a folder for the runs' results and reports")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(args.jobs) as pool:
        bench = Bench(args, Path(folder))
        bench.plant(args.size)
        if bench.is_ollama:
            bench.import_towers(list(TOWERS))
        passed = list(pool.map(bench.passes, CASES + ([] if args.no_variable or args.emulate else WITH_VARIABLE)))
        return 0 if bench.repair_passes() and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
