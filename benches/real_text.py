#!/usr/bin/env python3
"""Print passages of real files as replies that a token limit has cut, in JSON Lines, for classifier.py.

Usage: real_text.py SEED FOLDER... > real.jsonl
Even and odd seeds draw on different files, so that one half can be held out. Every passage is labelled healthy.
"""

import json
import random
import sys
import zlib
from collections import defaultdict
from pathlib import Path

KINDS = {
    "log": ".log .out",
    "code": ".py .rs .c .h .hpp .js .ts .sh .pl .pm .tcl .java .css .sql .cmake",
    "data": ".json .yaml .yml .toml .xml .csv .ini .cfg .conf .html",
    "prose": ".md .rst .txt .pod",
}
PASSAGES_PER_KIND = 1500
# In characters: about 40, 64, 128, 256 and 512 tokens.
LENGTHS = (160, 250, 500, 1000, 2000)


def files_by_kind(folders: list[str], half: int) -> dict[str, list[Path]]:
    kind_of = {suffix: kind for kind, suffixes in KINDS.items() for suffix in suffixes.split()}
    found = defaultdict(list)
    for path in sorted(path for folder in folders for path in Path(folder).rglob("*")):
        is_wanted = path.suffix in kind_of and zlib.crc32(path.name.encode()) % 2 == half
        if is_wanted and path.is_file() and max(LENGTHS) < path.stat().st_size < 4 << 20:
            found[kind_of[path.suffix]].append(path)
    return found


def passage(path: Path, draw: random.Random) -> str:
    """It begins with a line, and ends anywhere."""
    text = path.read_text(errors="replace")
    length = draw.choice(LENGTHS)
    start = text.rfind("\n", 0, draw.randrange(max(1, len(text) - length))) + 1
    return text[start : start + length]


def main() -> None:
    seed = int(sys.argv[1])
    draw = random.Random(seed)
    for kind, paths in files_by_kind(sys.argv[2:], seed % 2).items():
        for number in range(PASSAGES_PER_KIND):
            path = draw.choice(paths)
            text = passage(path, draw)
            if text.strip() and "\ufffd" not in text and "\0" not in text:
                name = f"{kind}-{number} {path.name}"
                print(json.dumps({"id": name, "label": "healthy", "text": text, "finish_reason": "length"}))


if __name__ == "__main__":
    main()
