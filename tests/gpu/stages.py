"""The stages of a run on a GPU, most valuable first. To add a check, write a script and list it here."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
VDIAG, SOURCE, BUILD = ROOT / "vdiag", ROOT / "llama.cpp", ROOT / "build"
SERVER = BUILD / "bin/llama-server"

Command = list[object]


@dataclass(frozen=True)
class Machine:
    # As `vdiag doctor` describes it. None if it could not be opened.
    gpu: dict[str, Any] | None
    # With mocks in place of the GPU, and at sizes that they can manage.
    is_rehearsal: bool

    def fact(self, name: str, otherwise: str) -> str:
        """A stage runs even where vdiag cannot open the GPU, since its own error may say more."""
        return self.gpu[name] if self.gpu else otherwise

    def if_rehearsed(self, *words: object) -> Command:
        return list(words) if self.is_rehearsal else []


@dataclass(frozen=True)
class Stage:
    name: str
    about: str
    # Gets the folder for its results. Each command runs even if the one before has failed.
    commands: Callable[[Machine, Path], list[Command]]
    needs_the_server: bool = False


def script(name: str, *args: object) -> Command:
    return [sys.executable, ROOT / "tests/gpu" / name, *args]


def cublas(machine: Machine, out: Path) -> list[Command]:
    logging = ["env", "CUBLASLT_LOG_LEVEL=2", f"CUBLASLT_LOG_FILE={out / 'algorithms.log'}"]
    options = ["--cublas", machine.fact("cublas_path", "libcublas.so.13"), *machine.if_rehearsed("--patches", 256)]
    return [[VDIAG, "doctor", "--device", "cuda"], logging + script("record.py", out / "sums.safetensors", *options)]


def build_server(machine: Machine) -> Command:
    for_cuda = [] if machine.is_rehearsal else ["--capability", machine.fact("compute_capability", "9.0")]
    return script("build_server.py", SOURCE, BUILD, *for_cuda)


def build(machine: Machine, _: Path) -> list[Command]:
    mock: Command = [ROOT / "tests/gpu/stand_ins/build-backend", SOURCE, SERVER.parent, SERVER.parent]
    # A backend that does not load is dropped in silence, and the later stages would run on the CPU.
    listing = '"$0" --list-devices | grep CUDA0 || { ldd -r "${0%/*}/libggml-cuda.so"; echo it finds no GPU; false; }'
    return [build_server(machine), *([mock] if machine.is_rehearsal else []), ["sh", "-c", listing, SERVER]]


def on_the_server(name: str, machine: Machine, out: Path, *more: object) -> list[Command]:
    scale = ["--small", "--size", "336x336"] if machine.is_rehearsal else ["--jobs", 4]
    return [script(name, VDIAG, SERVER, *more, "--out", out, *scale)]


def emulation(machine: Machine, out: Path) -> list[Command]:
    return on_the_server("emulation.py", machine, out, machine.fact("architecture", "hopper"))


def lanes(machine: Machine, _: Path) -> list[Command]:
    # There is no mock for PyTorch's CUDA.
    scale = machine.if_rehearsed("--device", "cpu", "--blocks", 8, "--size", "112x112")
    return [script("timing.py", "lanes", VDIAG, *scale)]


def pytorch(machine: Machine, out: Path) -> list[Command]:
    return [script("pytorch_trace.py", VDIAG, "--out", out, *machine.if_rehearsed("--device", "cpu"))]


def tracing(machine: Machine, out: Path) -> list[Command]:
    scale = machine.if_rehearsed("--blocks", 2, "--size", "224x224")
    return [script("timing.py", "tracing", VDIAG, "--server", SERVER, "--out", out, *scale)]


STAGES = [
    Stage("cublas", "`doctor`, and a recording of `COMPUTE_16F` sums around the ceiling", cublas),
    Stage("towers", "Every tower and lane against the CPU", lambda *_: [script("towers.py", VDIAG)]),
    Stage("build", "llama-server for CUDA", build),
    Stage("story", "A matrix, `trace` and `diagnose` on an overflow", lambda *on: on_the_server("story.py", *on), True),
    Stage("traces", "Each cause of an overflow, and each remedy", lambda *on: on_the_server("servers.py", *on), True),
    Stage("emulation", "Each emulated verdict beside the GPU's own", emulation, True),
    Stage("noise", "`compare` on healthy settings", lambda *on: on_the_server("noise.py", *on), True),
    Stage("results", "`trace` on healthy and on wrong kernels", lambda *on: on_the_server("results.py", *on), True),
    Stage("pytorch", "`trace` inside transformers", pytorch),
    Stage("lanes", "The time of three lanes, against transformers", lanes),
    Stage("tracing", "The cost of tracing", tracing, True),
]
