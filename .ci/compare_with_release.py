"""Runs a released vdiag and today's on real weights and real servers, and fails if a released field differs.

Usage: compare_with_release.py RELEASED_BINARY TODAYS_BINARY, after matrices/rig/prepare.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SMOLVLM = "--model HuggingFaceTB/SmolVLM-256M-Instruct --no-split"
PLANTED = "matrices/rig/built/model"

COMMANDS = [
    f"activations probes/images/page.png probes/images/checks.png {SMOLVLM} --emulate ampere",
    f"activations probes/images/page.png {SMOLVLM} --emulate turing --scale blocks.11.mlp.down=128",
    f"activations {PLANTED}/checkerboard.png probes/images/red-circle.png --model {PLANTED}/mmproj-f16.gguf"
    " --engine llama.cpp-b9222,ollama-0.7 --emulate x86",
    "matrix matrices/tower.toml",
    "matrix matrices/llama-server.toml",
    "matrix matrices/ollama.toml",
]

CHANGES_WITH_EVERY_RUN = {"started", "seconds", "first_token_seconds", "startup_seconds", "log_tail"}
# A good image gets a few random bits, so that no cache knows it, and a healthy reply to it may be worded otherwise.
WORDING = {"text", "finish_reason", "completion_tokens"}
# Profiles describe themselves, and these words of the release no longer hold.
REWORDED = {
    "the output of all six families,": "the output of every family that it has,",
    "against build 9222 on an x86 CPU": "against build 9222 on an x86 CPU; its clamp under Vulkan, on lavapipe",
    "Ollama 0.7, of May 2025": "Ollama from 0.7, of May 2025, to 0.12.6",
    "which by itself proves no overflow": "which alone does not show whether anything overflowed",
}


def reworded(value: Any) -> Any:
    for old, new in REWORDED.items():
        value = value.replace(old, new) if isinstance(value, str) else value
    return value


def without_ports(value: Any) -> Any:
    return re.sub(r"(^|:)\d{5}$", r"\1PORT", value) if isinstance(value, str) else value


def pairs(old: Any, new: Any, place: str, ignored: set[str]) -> Iterator[tuple[str, Any, Any]]:
    """Each of the release's values, with its place and what is there today."""
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("name") == "good" and old.get("outcome") == "healthy":
            ignored = ignored | WORDING
        for key in old.keys() - ignored:
            yield from pairs(old[key], new.get(key, "missing"), f"{place}.{key}", ignored)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from pairs(old_item, new_item, f"{place}[{index}]", ignored)
    elif place.endswith(".kernels") and new == "avx512":
        # The release runs its AVX2 kernels on such a CPU.
        yield place, old, "avx2"
    else:
        yield place, without_ports(reworded(old)), without_ports(new)


def run(binary: str, command: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        arguments = [str(Path(binary).resolve()), *command.split(), "--json", "--out", out]
        ran = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    if ran.returncode not in (0, 1):
        sys.exit(f"{binary} could not measure `{command}`:\n{ran.stderr}")
    return {"status": ran.returncode, "result": json.loads(ran.stdout)}


def main() -> None:
    released, today = sys.argv[1:]
    differing = 0
    for command in COMMANDS:
        compared = list(pairs(run(released, command), run(today, command), "", CHANGES_WITH_EVERY_RUN))
        different = [(place, old, new) for place, old, new in compared if old != new]
        print(f"{len(compared) - len(different)} of {len(compared)} values are equal: vdiag {command}", flush=True)
        for place, old, new in different[:20]:
            print(f"  {place} was {old!r:.200}, and is {new!r:.200}")
        differing += len(different)
    sys.exit(f"{differing} values differ from the release's" if differing else None)


if __name__ == "__main__":
    main()
