"""Runs a released vdiag and today's on real weights and real servers, and fails if a released field differs.

Usage: compare_with_release.py RELEASED_BINARY TODAYS_BINARY, after matrices/rig/prepare.
"""

import json
import os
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
SERVER = (
    f"matrices/rig/built/llama.cpp/bin/llama-server -m {PLANTED}/text.gguf --mmproj {PLANTED}/mmproj-f16.gguf"
    " -c 1024 -np 1 --no-warmup"
)

COMMANDS = [
    f"activations probes/images/page.png probes/images/checks.png {SMOLVLM} --emulate ampere",
    f"activations probes/images/page.png {SMOLVLM} --emulate turing --scale blocks.11.mlp.down=128",
    f"activations {PLANTED}/checkerboard.png probes/images/red-circle.png --model {PLANTED}/mmproj-f16.gguf"
    " --engine llama.cpp-b9222,ollama-0.7 --emulate x86",
    "matrix matrices/tower.toml",
    "matrix matrices/llama-server.toml",
    "matrix matrices/ollama.toml",
    f"trace {PLANTED}/checkerboard.png -- {SERVER}",
    f"diagnose {PLANTED}/checkerboard.png -- {SERVER}",
]

CHANGES_WITH_EVERY_RUN = {"started", "seconds", "first_token_seconds", "startup_seconds", "log_tail"}
# The fingerprint of a file includes the time when it was written.
CHANGES_WITH_EVERY_RUN |= {"OUT/fixed.gguf"}
# A good image gets a few random bits, so that no cache knows it, and a healthy reply to it may be worded otherwise,
# and its peaks differ in their last digits.
GOOD_IMAGE = {
    "text",
    "finish_reason",
    "completion_tokens",
    "input_max",
    "output_max",
    "finite_input_max",
    "finite_output_max",
}


# A trace now comes before these stages of a diagnosis, and makes them needless if it finds the cause.
CONTROLS = {"text-alone", "good-image", "resaved"}
# Words that the release had in a sentence for people.
DROPPED_WORDS = ", which alone does not show whether anything overflowed"


def with_stages_by_kind(diagnosis: dict[str, Any]) -> None:
    """The changelog has programs find a stage by its kind, and not by its place."""
    kinds = [stage["task"]["kind"] for stage in diagnosis["stages"]]
    assert len(set(kinds)) == len(kinds), kinds
    for finding in ("symptom", "cause"):
        diagnosis[finding]["stage"] = kinds[diagnosis[finding]["stage"]]
    stages = zip(kinds, diagnosis["stages"], strict=True)
    diagnosis["stages"] = {kind: stage for kind, stage in stages if kind not in CONTROLS}


def without_numbering(value: Any) -> Any:
    """Without a port, or the place of a stage in the name of its log."""
    return re.sub(r"(^|:)\d{5}$|(?<=^logs/stage-)\d+", r"\1N", value) if isinstance(value, str) else value


def pairs(old: Any, new: Any, place: str, ignored: set[str]) -> Iterator[tuple[str, Any, Any]]:
    """Each of the release's values, with its place and what is there today."""
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("name") == "good" and old.get("outcome") == "healthy":
            ignored = ignored | GOOD_IMAGE
        for key in old.keys() - ignored:
            yield from pairs(old[key], new.get(key, "missing"), f"{place}.{key}", ignored)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (old_item, new_item) in enumerate(zip(old, new, strict=True)):
            yield from pairs(old_item, new_item, f"{place}[{index}]", ignored)
    else:
        yield place, without_numbering(old), without_numbering(new)


def run(binary: str, command: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as out:
        name, *rest = command.split()
        arguments = [str(Path(binary).resolve()), name, "--json", "--out", out, *rest]
        # The rig's build is many times slower without BLAS.
        env = os.environ | {"MTMD_BACKEND_DEVICE": "BLAS"} if SERVER in command else None
        ran = subprocess.run(arguments, cwd=ROOT, env=env, capture_output=True, text=True)
    if ran.returncode not in (0, 1):
        sys.exit(f"{binary} could not measure `{command}`:\n{ran.stderr}")
    result = json.loads(ran.stdout.replace(out, "OUT").replace(DROPPED_WORDS, ""))
    if name == "diagnose":
        with_stages_by_kind(result)
    return {"status": ran.returncode, "result": result}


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
