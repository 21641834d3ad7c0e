"""Text that people wrote, in some 500 languages and in code, from the packages that `download` unpacks."""

import html
import re
import struct
import sysconfig
from collections.abc import Iterator
from pathlib import Path

# A kind of source, the name of one document or language, and its text.
Document = tuple[str, str, str]
RARE_IN_THE_OTHER_TEXT = ("zh", "ja", "ko", "th", "hi", "mr", "ne", "bn", "ta", "ar", "fa")


def read(path: Path) -> str:
    return path.read_text(errors="ignore")


def without_markup(page: str) -> str:
    body = re.sub(r"\s+", " ", page.split("<body", 1)[-1].split(">", 1)[-1])
    lines = re.sub(r"</(p|div|h\d|li|tr|pre)>", "\n", body)
    return re.sub(r"\s*\n\s*", "\n", re.sub(r" +", " ", html.unescape(re.sub(r"<[^>]*>", "", lines))))


def translations(path: Path) -> list[str]:
    """Those of a gettext catalogue, but for its header. Python's own reader refuses some headers."""
    data = path.read_bytes()
    count, _, table = struct.unpack_from("<3I", data, 8)
    places = (struct.unpack_from("<2I", data, table + 8 * number) for number in range(1, count))
    return [data[start : start + length].decode(errors="ignore").split("\0")[0] for length, start in places]


def documents(packages: Path) -> Iterator[Document]:
    share = packages / "x/usr/share"
    for path in sorted((packages / "package/declaration").glob("*.html")):
        yield "declaration", path.stem, without_markup(read(path))
    for path in sorted(share.glob("doc/debian-handbook/html/*/*.html")):
        yield "handbook", path.name, without_markup(read(path))
        if path.parent.name == "en-US":
            yield "code", path.name, read(path)
    for path in sorted(share.glob("games/fortunes/**/*")):
        if path.is_file() and not path.is_symlink() and path.suffix != ".dat":
            kind = "chinese" if path.name in ("chinese", "tang300", "song100") else "sayings"
            text = re.sub(r"\x1b\[[\d;]*m", "", read(path)).replace("\n%\n", "\n\n")
            for start in range(0, len(text), 20_000):
                yield kind, f"{path.name} {start}", text[start : start + 20_000]
    for path in sorted(share.rglob("*.mo")):
        if not path.name.startswith("iso"):
            messages = translations(path)
            language = path.parent.parent.name
            kind = "rare translations" if language[:2] in RARE_IN_THE_OTHER_TEXT else "translations"
            yield (
                kind,
                f"{language} {path.name}",
                "".join(text + (" " if len(text) > 30 else "\n") for text in messages),
            )
    definitions = glosses(packages)
    for start in range(0, len(definitions), 300):
        yield "glosses", str(start), ". ".join(definitions[start : start + 300])

    # The libraries beside torch have code, tables and Markdown of every kind.
    for path in sorted(Path(sysconfig.get_paths()["stdlib"]).rglob("*")):
        is_markdown = path.name == "METADATA" or path.suffix in (".md", ".rst")
        if (is_markdown or path.suffix in (".py", ".h", ".js", ".css", ".json", ".yaml")) and path.is_file():
            kind = "markdown" if is_markdown else "code" if path.suffix == ".py" else "other code"
            yield kind, str(path.parent.name + path.name), read(path)[:30_000]


def keywords(packages: Path) -> dict[str, dict[str, list[str]]]:
    """Unicode's keywords for each emoji, by language."""
    found = {}
    for path in sorted(packages.glob("x/usr/share/unicode/cldr/common/annotations/*.xml")):
        entries = re.findall(r'<annotation cp="([^"]+)">([^<]+)<', read(path))
        if len(entries) > 800:
            found[path.stem] = {emoji: html.unescape(words).split(" | ") for emoji, words in entries}
    return found


def english_words(packages: Path) -> list[str]:
    indexes = (read(packages / "x/usr/share/wordnet" / name) for name in ("index.noun", "index.adj"))
    return [word.replace("_", " ") for index in indexes for word in re.findall(r"(?m)^([a-z_-]{3,}) ", index)]


def glosses(packages: Path) -> list[str]:
    data = (read(packages / "x/usr/share/wordnet" / name) for name in ("data.noun", "data.adj"))
    return [gloss.strip() for text in data for gloss in re.findall(r"\| (.*)", text)]


def place_names(packages: Path) -> list[str]:
    return re.findall(r'"name": "([^"]+)"', read(packages / "x/usr/share/iso-codes/json/iso_3166-2.json"))
