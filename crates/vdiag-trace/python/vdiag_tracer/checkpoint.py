"""Finds what a checkpoint calls each weight. Engines rename a model's upper levels as they load it."""

import contextlib
import json
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

VISION = {"visual", "vit", "connector", "merger", "multi_modal_projector", "mm_projector", "mlp1", "resampler"}
LARGEST_HEADER = 100_000_000

# Those that MLX has read.
loaded_names: set[str] = set()


def part_of(name: str) -> str:
    """By the words that models have for their encoders."""
    words = name.split(".")
    # Inside a block, such a word may name a path of the language model.
    upper = words[: next((place for place, word in enumerate(words) if word.isdigit()), len(words))]
    if any("audio" in word for word in upper):
        return "audio"
    is_vision = any(word in VISION or "vision" in word or word.startswith("image_") for word in upper)
    return "vision" if is_vision else "language"


def names_in_the_files_of(model: Any) -> set[str]:
    place = getattr(getattr(model, "config", None), "_name_or_path", None)
    if not isinstance(place, str) or not place:
        return set()
    names: set[str] = set()
    # Without them, the names in memory will do.
    with contextlib.suppress(Exception):
        folder = Path(place)
        if not folder.is_dir():
            folder = Path(sys.modules["huggingface_hub"].try_to_load_from_cache(place, "config.json")).parent
        for path in folder.glob("*.safetensors"):
            with path.open("rb") as file:
                names.update(json.loads(file.read(min(int.from_bytes(file.read(8), "little"), LARGEST_HEADER))))
    return names


def ending_of(words: list[str]) -> tuple[str, ...]:
    """What no engine changes: all from the block's number on, or else the layer's own name."""
    numbers = [place for place, word in enumerate(words) if word.isdigit()]
    return tuple(words[numbers[0] if numbers else -2 :])


def shared_end(one: list[str], other: list[str]) -> int:
    pairs = list(zip(reversed(one), reversed(other), strict=False))
    return next((place for place, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))


class Checkpoint:
    def __init__(self, model: Any) -> None:
        self.by_ending: dict[tuple[str, ...], list[list[str]]] = defaultdict(list)
        for name in names_in_the_files_of(model) or list(loaded_names):
            self.by_ending[ending_of(name.split("."))].append(name.split("."))

    def name_of(self, in_memory: str) -> str | None:
        """None unless one name fits best."""
        # An adapter wraps the layer.
        words = [word for word in in_memory.split(".") if word != "base_layer"]
        alike = [name for name in self.by_ending[ending_of(words)] if part_of(".".join(name)) == part_of(in_memory)]
        best = max((shared_end(words, name) for name in alike), default=0)
        fitting = [name for name in alike if shared_end(words, name) == best]
        return ".".join(fitting[0]) if len(fitting) == 1 else None
