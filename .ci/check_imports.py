"""Fails if Rust modules import one another in a circle, or if architecture.md misstates what a crate uses."""

import graphlib
import re
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

Module = tuple[str, ...]

# Each is one type or trait in its `mod.rs`, with a file for each implementation, so the files may use it.
ONE_UNIT = {
    ("vdiag-image", "decode"),
    ("vdiag-image", "resize"),
    ("vdiag-numerics", "half_gemm"),
    ("vdiag-numerics", "simd"),
    ("vdiag-tower", "families"),
}


def expanded(tree: str) -> Iterator[Module]:
    """The paths in a `use` tree such as `a::{b, c::{d, e}}`."""
    prefixes: list[Module] = [()]
    path: Module = ()
    for token in re.findall(r"\w+ as \w+|\w+|[{},*]", tree + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in ",}":
            if path:
                yield prefixes[-1] + path
            if token == "}":
                prefixes.pop()
        else:
            path += (token.split()[0],)
            continue
        path = ()


def code_of(file: Path) -> str:
    """The file without its comments and its tests, which may use anything."""
    code = re.split(r"#\[cfg\(test\)\]\nmod \w+ \{", file.read_text())[0]
    return re.sub(r"^\s*//.*", "", code, flags=re.MULTILINE)


class Crate:
    def __init__(self, source: Path) -> None:
        self.name = source.parent.name
        self.code: dict[Module, str] = {}
        for file in source.rglob("*.rs"):
            parts = file.relative_to(source).with_suffix("").parts
            self.code[parts[:-1] if parts[-1] in ("mod", "lib", "main") else parts] = code_of(file)
        self.reexports: dict[Module, Module] = {}
        for module, code in self.code.items():
            for tree in re.findall(r"^pub(?:\(\w+\))? use ([^;]+);", code, flags=re.MULTILINE):
                for path in expanded(tree):
                    if absolute := self.absolute(module, path):
                        for name in self.names(absolute):
                            self.reexports[(*module, name)] = (*absolute[:-1], name)

    def names(self, path: Module) -> list[str]:
        """What a `use` of this path brings in."""
        if path[-1] != "*":
            return [path[-1]]
        return re.findall(r"^pub (?:struct|enum|trait|type|const|fn) (\w+)", self.code[path[:-1]], flags=re.MULTILINE)

    def absolute(self, module: Module, path: Module) -> Module | None:
        """None for a path into another crate."""
        if path[0] == "crate":
            return path[1:]
        if path[0] == "super":
            return self.absolute(module[:-1], path[1:] if path[1:2] == ("super",) else ("self", *path[1:]))
        if path[0] == "self":
            return module + path[1:]
        return module + path if module + path[:1] in self.code else None

    def definer(self, path: Module) -> Module:
        """The module that defines what `path` names."""
        length = max(length for length in range(len(path) + 1) if path[:length] in self.code)
        reexported = self.reexports.get(path[: length + 1])
        return self.definer(reexported) if reexported else path[:length]

    def imports(self) -> Iterator[tuple[Module, Module]]:
        for module, code in self.code.items():
            code = re.sub(r"^pub(?:\(\w+\))? use [^;]+;", "", code, flags=re.MULTILINE)
            trees = re.findall(r"^\s*use ([^;]+);", code, flags=re.MULTILINE)
            inline = re.findall(r"\b\w+(?:::\w+)+", re.sub(r"^\s*use [^;]+;", "", code, flags=re.MULTILINE))
            for path in (path for tree in trees + inline for path in expanded(tree)):
                absolute = self.absolute(module, path)
                if absolute is not None and self.definer(absolute) != module:
                    yield module, self.definer(absolute)

    def circles(self) -> Iterator[str]:
        """Among the files of one folder. A folder in it counts as one, and so does the folder's own `mod.rs`."""
        graphs: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for user, used in self.imports():
            if user[:-1] == used and (self.name, *used) in ONE_UNIT:
                continue
            depth = next(depth for depth in range(len(user) + 1) if user[depth : depth + 1] != used[depth : depth + 1])
            names = ["::".join(module[: depth + 1]) or "the root" for module in (user, used)]
            graphs[user[:depth]][names[0]].add(names[1])
        for graph in graphs.values():
            try:
                graphlib.TopologicalSorter(graph).prepare()
            except graphlib.CycleError as error:
                yield " uses ".join(reversed(error.args[1]))


def problems() -> Iterator[str]:
    manual = (ROOT / "docs/development/architecture.md").read_text()
    for folder in sorted((ROOT / "crates").iterdir()):
        for circle in Crate(folder / "src").circles():
            yield f"{folder.name}: {circle}"
        dependencies = tomllib.loads((folder / "Cargo.toml").read_text())["dependencies"]
        used = sorted(name.removeprefix("vdiag-") for name in dependencies if name.startswith("vdiag-"))
        row = re.search(rf"^\| `{folder.name}` \|[^|]*\|([^|]*)\|", manual, flags=re.MULTILINE)
        if row is None or sorted(re.findall(r"\w+", row[1])) != used:
            yield f"docs/development/architecture.md must say that {folder.name} uses: {', '.join(used)}"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or None)
