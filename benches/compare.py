#!/usr/bin/env python3
"""Count the false alarms of `vdiag compare` on healthy pairs, and how many planted faults it finds.

Usage: compare.py VDIAG OUT [PART]... after `matrices/rig/prepare compare`, with Mesa's lavapipe installed.
Only cases with a PART in their name are run. Results that are in OUT already are read, so a run can be continued.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

RIG = Path(__file__).resolve().parent.parent / "matrices/rig/built"
MODELS = {
    "smollm-f32": "-m compare/smollm-f32.gguf",
    "smollm-f16": "-m text-model/text.gguf",
    "smollm-q8": "-m compare/smollm-q8.gguf",
    "smollm-q4": "-m compare/smollm-q4.gguf",
    "smolvlm-f32": "-m model/text-f32.gguf",
    "smolvlm-q8": "-m compare/smolvlm-q8.gguf",
    "smolvlm-500m": "-m compare/smolvlm-500m-f32.gguf",
    "experts-f32": "-m compare/experts-f32.gguf",
    "experts-q8": "-m compare/experts-q8.gguf",
    "vision": "-m model/text-f32.gguf --mmproj model-512/mmproj-f32.gguf",
}
# Two blocks, since lavapipe is slow.
ON_VULKAN = r"-ngl 3 --no-op-offload -ot ^(token_embd|output)\.weight=CPU"


@dataclass(frozen=True)
class Case:
    model: str
    arguments: str = ""
    # The value of WRONG_KERNEL.
    kernel: str = ""
    # The model whose saved run is the reference. Without one, the server is compared with itself.
    against: str = ""
    build: str = "llama.cpp"
    is_faulty: bool = False
    # The setting that should be named.
    setting: str = ""
    env: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        words = [self.model, self.build.removeprefix("llama.cpp"), self.arguments.replace(ON_VULKAN, "vulkan")]
        words += [self.kernel, f"against {self.against}" if self.against else ""]
        return re.sub(r"[^\w.=]+", "-", " ".join(words)).strip("-")


def healthy() -> Iterator[Case]:
    yield from (Case(model) for model in MODELS)
    yield from (Case(model, "-ctk q8_0 -ctv q8_0") for model in ("smollm-f32", "smollm-q4"))
    yield from (Case(model, ON_VULKAN) for model in ("smollm-f32", "smollm-q8"))
    yield Case("smolvlm-f32", build="llama.cpp-8606")
    yield from (Case(model, build="ollama-0.24.0") for model in ("smollm-f16", "smollm-q4"))
    for model in ("smollm-f32", "smollm-q8", "smollm-q4", "smolvlm-f32", "experts-f32", "experts-q8"):
        yield Case(model, "-fa off", against=model)
        yield Case(model, "-ub 24 -np 1", against=model)
        yield Case(model, build="llama.cpp-8606", against=model)
    yield Case("smolvlm-500m", "-ctk bf16 -ctv bf16 -fa off", against="smolvlm-500m")
    yield Case("smolvlm-f32", "-ctk q4_0 -ctv q4_0", against="smolvlm-f32")
    yield Case("smolvlm-f32", ON_VULKAN, against="smolvlm-f32")
    yield Case("smollm-q4", ON_VULKAN, against="smollm-q4")
    yield Case("smollm-f16", build="ollama-0.24.0", against="smollm-f16")
    yield from (Case(model, against="smollm-f32") for model in ("smollm-f16", "smollm-q8", "smollm-q4", "smolvlm-f32"))


def faulty() -> Iterator[Case]:
    for model, kernel in [
        ("smolvlm-f32", "weight=blk.2.ffn_down,kind=swap-pairs"),
        ("smolvlm-f32", "weight=blk.14.attn_output,amount=2"),
        ("smollm-f32", "weight=ffn_up,kind=noise,amount=0.3"),
        ("smollm-q8", "weight=blk.20.attn_v,kind=swap-pairs"),
        ("smollm-q4", "type=q4_K,kind=noise,amount=2"),
        ("experts-f32", "weight=blk.6.attn_k,amount=2"),
    ]:
        yield Case(model, kernel=kernel, is_faulty=True, setting="-ub")
    on_blas = {"MTMD_BACKEND_DEVICE": "BLAS"}
    kernel = "weight=v.blk.5.ffn_down,kind=swap-pairs"
    yield Case("vision", kernel=kernel, is_faulty=True, setting="--no-mmproj-offload", env=on_blas)
    kernel = "backend=CPU,op=FLASH_ATTN_EXT,amount=1.1"
    yield Case("smolvlm-f32", kernel=kernel, is_faulty=True, setting="-fa")
    kernel = "backend=Vulkan,op=MUL,weight=ffn_norm,fused=1,kind=swap-pairs"
    yield Case("smolvlm-f32", ON_VULKAN, kernel, is_faulty=True, setting="-ngl")
    kernel = "backend=CPU,min_rows=32,weight=blk.12.ffn_gate,amount=2"
    yield Case("smollm-f16", kernel=kernel, build="ollama-0.24.0", is_faulty=True, setting="num_batch")
    for model, flag, value in [("smolvlm-f32", "--rope-freq-base", "10"), ("smollm-q8", "--rope-freq-scale", "0.05")]:
        yield Case(model, f"{flag} {value}", is_faulty=True, setting=flag)

    kernels = [
        "weight=blk.4.attn_q,kind=swap-pairs",
        "weight=blk.17.ffn_down,amount=2",
        "weight=attn_v,kind=last-columns,amount=8",
        "weight=blk.10.ffn_up,kind=last-rows,amount=4",
        "backend=CPU,op=ROPE,kind=noise,amount=0.2",
        "backend=CPU,op=SWIGLU,max_rows=1,amount=1.1",
    ]
    for model in ("smollm-f32", "smolvlm-f32", "smollm-q8", "smolvlm-500m"):
        yield from (Case(model, kernel=kernel, against=model, is_faulty=True) for kernel in kernels)
    yield from (Case("smollm-q4", kernel=kernel, against="smollm-q4", is_faulty=True) for kernel in kernels[:2])
    yield Case("experts-q8", kernel=kernels[0], against="experts-q8", is_faulty=True)
    for arguments in ("--rope-freq-base 10000", "--no-jinja --chat-template chatml"):
        yield Case("smolvlm-f32", arguments, against="smolvlm-f32", is_faulty=True)


def ollama_with(model: str, vdiag: str, out: Path, env: dict[str, str]) -> list[str]:
    """The command of an Ollama whose store has that model alone."""
    program = str(RIG / "ollama-0.24.0/bin/ollama")
    env |= {"OLLAMA_MODELS": str(out / f"store-{model}"), "OLLAMA_NO_CLOUD": "1"}
    if not Path(env["OLLAMA_MODELS"]).exists():
        rest = (RIG / "text-model/Modelfile").read_text().split("\n", 1)[1]
        (out / "Modelfile").write_text(f"FROM {RIG / MODELS[model].split()[1]}\n{rest}")
        (out / "create.toml").write_text(
            f"sequence = ['text']\n[server]\nstart = ['{program}', 'serve']\nurl = '127.0.0.1:{{port}}'\n"
            f"env.OLLAMA_HOST = '127.0.0.1:{{port}}'\nsetup = [['{program}', 'create', 'small', '-f', 'Modelfile']]\n"
        )
        subprocess.run([vdiag, "matrix", "create.toml", "-o", "create"], cwd=out, env=env, capture_output=True)
    return [program, "serve"]


def run(case: Case, vdiag: str, out: Path) -> Any:
    folder = out / case.name
    if not (folder / "result.json").exists():
        env = os.environ | case.env | {"GGML_VK_VISIBLE_DEVICES": "0" if ON_VULKAN in case.arguments else ""}
        if case.build.startswith("ollama"):
            server = ollama_with(case.model, vdiag, out, env)
        else:
            server = [f"{case.build}/bin/llama-server", "-c", "1024", *f"{MODELS[case.model]} {case.arguments}".split()]
        if case.kernel:
            env |= {"LD_PRELOAD": str(RIG / "wrong_kernel.so"), "WRONG_KERNEL": case.kernel}
        against = []
        if case.against:
            run(Case(case.against), vdiag, out)
            against = ["--against-run", str(out / case.against)]
        start = time.monotonic()
        command = [vdiag, "compare", "--budget", "1800", "-o", str(folder), *against, "--", *server]
        subprocess.run(command, cwd=RIG, env=env, capture_output=True)
        (folder / "seconds").write_text(f"{time.monotonic() - start:.0f}")
    if case.kernel and "wrong_kernel: first hit" not in (folder / "logs/start-1.log").read_text():
        sys.exit(f"the wrong kernel never ran in {case.name}")
    return json.loads((folder / "result.json").read_text())


def reference_of(result: Any) -> Any:
    """The plainest configuration, the saved run, or else the override that was left out."""
    others = (reference for reference in result["references"] if reference["kind"] != "without-override")
    return next(others, result["references"][result["decisive"]])


def tokens_needed(result: Any) -> int:
    """After how many tokens, in the order that they were asked for, the mean is first past the limit for so many."""
    reference = reference_of(result)
    by_key = {request["key"]: request["distances"] for request in reference["requests"]}
    asked = (by_key.get(sample["key"], []) for sample in result["own"]["samples"])
    distances = [distance for request in asked for distance in request if distance is not None]
    noise = reference["limit"] / (2 + 5 / reference["tokens"] ** 0.5)
    counts = range(1, len(distances) + 1)
    return next((n for n in counts if sum(distances[:n]) / n >= noise * (2 + 5 / n**0.5)), len(distances))


def main(vdiag: str, out: Path, parts: list[str]) -> None:
    out.mkdir(parents=True, exist_ok=True)
    results = []
    for case in [*healthy(), *faulty()]:
        if parts and not any(part in case.name for part in parts):
            continue
        result = run(case, vdiag, out)
        results.append((case, result))
        first = reference_of(result)
        figures = " ".join(f"{first.get(name) or 0:.3f}" for name in ("mean_distance", "limit", "distance"))
        named = (result["blamed"] or {}).get("setting", "")
        seconds = (out / case.name / "seconds").read_text()
        kind = "fault  " if case.is_faulty else "healthy"
        cost = f"{first.get('tokens', 0):3} tokens {result['starts']} starts {seconds:>3} s"
        print(f"{kind} {result['verdict']:7} {figures} {cost}  {case.name} {named}", flush=True)

    for is_faulty, title in [(False, "healthy pairs"), (True, "planted faults")]:
        verdicts = [result["verdict"] for case, result in results if case.is_faulty == is_faulty]
        counts = ", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ("same", "unsure", "differs"))
        print(f"{len(verdicts)} {title}: {counts}")
    searched = [(result["blamed"] or {}).get("setting") == case.setting for case, result in results if case.setting]
    print(f"the right setting was named for {sum(searched)} of {len(searched)}")
    needed = [tokens_needed(result) for case, result in results if case.is_faulty and result["verdict"] == "differs"]
    if needed:
        print(f"tokens needed for a fault: {median(needed):.0f} in the median, and {max(needed)} at the most")
    compared = [reference_of(result)["tokens"] for _, result in results]
    print(f"tokens compared: {median(compared):.0f} in the median, and {max(compared)} at the most")
    starts = [result["starts"] for case, result in results if not case.is_faulty]
    print(f"a healthy server took at most {max(starts, default=0)} starts")


if __name__ == "__main__":
    main(str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]).resolve(), sys.argv[3:])
