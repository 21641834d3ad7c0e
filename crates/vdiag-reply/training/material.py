#!/usr/bin/env python3
"""Write train.jsonl and held-out.jsonl for train.rs: passages with the label `healthy` or `bad`.

Usage: material.py FOLDER. README.md says what the folder holds. Each label follows from how its passage was made.
"""

import json
import random
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from faker import Faker  # type: ignore[import-not-found]
from human_text import documents
from ocr_text import Transcriptions
from salad import Salads

# How many passages are taken from each kind of human text.
PASSAGES = {"declaration": 110_000, "handbook": 70_000, "sayings": 70_000, "chinese": 20_000, "glosses": 50_000}
PASSAGES |= {
    "translations": 50_000,
    "rare translations": 70_000,
    "markdown": 30_000,
    "code": 40_000,
    "other code": 25_000,
}
TRANSCRIPTIONS, SALADS = 300_000, 500_000
HELD_OUT_VOCABULARIES = ("command-r", "falcon", "phi-3")
# In nats for each token, under the undamaged model. What lies between is neither clearly language nor clearly not.
MOST_SURPRISE_OF_LANGUAGE, LEAST_SURPRISE_OF_SALAD = 2.5, 5.0

# Whether it is held out, its label, its kind, and its text.
Passage = tuple[bool, str, str, str]


def passage(text: str) -> str:
    start = random.randrange(max(1, len(text) - 240))
    return text[start : start + 240]


def as_read_from_a_page(text: str) -> str:
    """In capitals, in short lines, or with an OCR model's slips."""
    case = random.random()
    if case < 0.05:
        return text.upper()
    if case < 0.09:
        return "".join("\n" if letter == " " and random.random() < 0.3 else letter for letter in text)
    if case < 0.13:
        return "".join(
            random.choice("lI1o0rnec") if letter.isascii() and random.random() < 0.02 else letter for letter in text
        )
    if case < 0.15:
        return text.title()
    if case < 0.2:
        return " ".join(f"**{word}**" if random.random() < 0.1 else word for word in text.split(" "))
    return text


def passages(folder: Path) -> Iterator[Passage]:
    by_kind = defaultdict(list)
    for kind, name, text in documents(folder / "packages"):
        if len(text) > 500:
            by_kind[kind].append((zlib.crc32(name.encode()) % 10 == 0, text))
    transcriptions = Transcriptions(folder / "packages")
    for kind, count in PASSAGES.items():
        for is_held_out, text in random.choices(by_kind[kind], k=count):
            text = passage(text)
            if "code" not in kind and random.random() < 0.3:
                text = random.choice(
                    [transcriptions.about_everyday_things, transcriptions.in_parallel, transcriptions.with_identifiers]
                )(text)
            yield is_held_out, "healthy", kind, as_read_from_a_page(text[:240])

    for _ in range(TRANSCRIPTIONS):
        kind, text = transcriptions.any()
        yield random.random() < 0.05, "healthy", kind, text[:240] if random.random() < 0.5 else passage(text)

    vocabularies = sorted(path for path in folder.glob("vocabularies/*.gguf") if "bert" not in path.name)
    prose = [
        text for kind in ("handbook", "handbook", "sayings", "glosses") for _, text in random.sample(by_kind[kind], 200)
    ]
    for is_held_out, count in [(False, SALADS), (True, SALADS // 20)]:
        salads = Salads([path for path in vocabularies if path.stem.endswith(HELD_OUT_VOCABULARIES) == is_held_out])
        for _ in range(count):
            kind, text = salads.any(passage(random.choice(prose)))
            yield is_held_out, "bad", kind, text[:240]

    for line in (line for path in sorted(folder.glob("replies/*.jsonl")) for line in path.open()):
        reply = json.loads(line)
        is_varied = len(set(reply["tokens"])) > len(reply["tokens"]) / 2
        if reply["surprise"] < MOST_SURPRISE_OF_LANGUAGE and is_varied:
            yield from [(False, "healthy", "reply", passage(reply["text"])) for _ in range(15)]
        elif reply["surprise"] > LEAST_SURPRISE_OF_SALAD:
            yield from [(False, "bad", "reply", passage(reply["text"])) for _ in range(40)]


if __name__ == "__main__":
    random.seed(0)
    Faker.seed(0)
    folder = Path(sys.argv[1])
    with (folder / "train.jsonl").open("w") as train, (folder / "held-out.jsonl").open("w") as held_out:
        for is_held_out, label, kind, text in passages(folder):
            line = {"label": label, "kind": kind, "text": text, "finish_reason": "length"}
            (held_out if is_held_out else train).write(json.dumps(line) + "\n")
