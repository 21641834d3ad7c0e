"""Plants overflows in a small model, and runs vdiag on a server that has it."""

import argparse
import json
import os
import socket
import subprocess
import time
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
TEXT_FAULTS = ("block-sum", "attention-sum", "last-attention-sum", "partial-sum")
# It has hundreds of tokens, since the text model's are bytes.
LONG_PROMPT = "Count the words of this sentence. " * 12


class VdiagError(Exception):
    """vdiag gave no result."""


@dataclass
class Case:
    title: str
    # With None, the request is text alone.
    tower: str | None
    # What the trace must blame. With None, the server must be healthy.
    cause: str | None
    options: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    flash_attention: bool = False
    # The fault of the text model.
    text: str | None = None


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("vdiag", type=Path, help="the binary")
    parser.add_argument("server", type=Path, help="the server's program")
    parser.add_argument("--size", default="1008x1008", help="of the suspect image")
    parser.add_argument("--small", action="store_true", help="a tower that is small enough for a mock")
    parser.add_argument("--jobs", type=int, default=1, help="how many servers run at once")
    parser.add_argument("--out", type=Path, help="a folder for the runs' results and reports")
    return parser


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.program, self.server, self.folder = args.vdiag.resolve(), args.server.resolve(), folder
        self.runs = args.out.resolve() if args.out else folder
        self.shape = planted.SMALL if args.small else planted.USUAL
        self.threads = max(1, len(os.sched_getaffinity(0)) // args.jobs)
        self.is_ollama = self.server.name == "ollama"
        self.env = os.environ | {"OLLAMA_MODELS": str(folder / "store")}
        self.env.pop(VARIABLE, None)
        self.plant(args.size)

    def vdiag(self, *args: object, env: dict[str, str] | None = None) -> Json:
        command = [str(part) for part in (self.program, args[0], "--json", *args[1:])]
        ran = subprocess.run(command, cwd=self.folder, env=self.env | (env or {}), capture_output=True, check=False)
        if not ran.stdout:
            raise VdiagError(f"{' '.join(command)} ended with {ran.returncode}:\n{ran.stderr.decode()}")
        return json.loads(ran.stdout)

    def plant(self, size: str) -> None:
        """Each gain comes from the peak that vdiag predicts in f32, so the cases test that prediction too."""
        for cause in (None, *TEXT_FAULTS):
            planted.write_text(self.folder / f"{text_name(cause)}.gguf", cause)
        self.vdiag("pattern", "checker", "--cell", 56, "--size", size, "-o", "checks.png")
        planted.write_tower(self.folder / "plain.gguf", "output", 1, self.shape)
        options = ["-m", "plain.gguf", "--compute", "f32", "--device", "cpu", "-o", "plain"]
        gemms = self.vdiag("activations", "checks.png", *options)["images"][0]["lanes"]["f32"]["gemms"]
        self.plain = next(gemm for gemm in gemms if gemm["name"] == planted.GEMM)
        for name, (cause, share) in TOWERS.items():
            self.write_tower(name, cause, share)

    def write_tower(self, name: str, cause: str, share: float) -> None:
        peak = self.plain["input_max" if cause == "input" else "output_max"]
        planted.write_tower(self.folder / f"{name}.gguf", cause, share * CEILING / peak, self.shape)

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
                        raise VdiagError(f"Ollama did not import {name}.gguf")
            finally:
                own.terminate()

    def run_of(self, title: str) -> Path:
        return self.runs / "-".join("".join(c if c.isalnum() else " " for c in title).split())

    def command(self, case: Case) -> list[str]:
        if self.is_ollama:
            return [str(self.server), "serve"]
        projector = ["--mmproj", f"{case.tower}.gguf"] if case.tower else []
        settings = [
            "-np",
            "1",
            "-t",
            str(self.threads),
            "--cache-ram",
            "0",
            "-fa",
            "on" if case.flash_attention else "off",
        ]
        return [str(self.server), "-m", f"{text_name(case.text)}.gguf", *projector, *settings]

    def trace(self, case: Case) -> Json:
        request = ["checks.png"] if case.tower else ["--prompt", LONG_PROMPT]
        options = [*case.options, "-o", self.run_of(case.title)]
        env = case.env
        if self.is_ollama:
            options += ["--served-model", str(case.tower)]
            env = env | {"OLLAMA_FLASH_ATTENTION": str(int(case.flash_attention))}
        return self.vdiag("trace", *request, *options, "--", *self.command(case), env=env)["cells"][0]


def text_name(cause: str | None) -> str:
    return f"text-{cause}" if cause else "text"


def suspect_of(cell: Json) -> Json:
    """The step of the image, or the only one of a request without."""
    return cell["steps"][min(1, len(cell["steps"]) - 1)]


def first_fault(cell: Json) -> Json | None:
    return (suspect_of(cell)["trace"] or {}).get("first_fault")
