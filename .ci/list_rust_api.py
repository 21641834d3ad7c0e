"""Writes Rust code that uses every public item of a release, and so stops compiling if one is removed or changed.

Usage: list_rust_api.py CHECKOUT_OF_THE_RELEASE > tests/e2e/released/rust_api.rs
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = Any

HEADER = """\
//! Every public Rust item of the release, with its types. If this compiles, none has been removed or changed.
//!
//! Written by .ci/list_rust_api.py. Write it again at a release, and never by hand.
#![allow(deprecated, unused, clippy::all)]

fn any<T>() -> T { unimplemented!("nothing here is run") }
"""

# rustdoc names the module that defines a type, which is often private.
PRELUDE = {
    "Option", "Result", "String", "Vec", "Box", "Clone", "Copy", "Default", "PartialEq", "Eq", "PartialOrd", "Ord",
    "From", "TryFrom", "Into", "AsRef", "Iterator", "IntoIterator", "Fn", "FnMut", "FnOnce", "Send", "Sync", "Sized",
}  # fmt: skip
PUBLIC_PATHS = {
    "BTreeMap": "std::collections::BTreeMap",
    "BTreeSet": "std::collections::BTreeSet",
    "VecDeque": "std::collections::VecDeque",
    "Range": "std::ops::Range",
    "NonZeroU64": "std::num::NonZeroU64",
    "FromStr": "std::str::FromStr",
    "DriverError": "cudarc::driver::DriverError",
    "RgbImage": "vdiag_image::RgbImage",
}
# What the compiler implements for its own use, and what says nothing to a caller.
IGNORED_TRAITS = {"Freeze", "UnsafeUnpin", "Unpin", "UnwindSafe", "RefUnwindSafe", "StructuralPartialEq", "Drop"}


class Crate:
    """One crate's rustdoc JSON."""

    def __init__(self, name: str, document: Json) -> None:
        self.name = name
        self.index: dict[str, Json] = document["index"]
        self.paths: dict[str, Json] = document["paths"]
        self.root: int = document["root"]
        self.self_type = "Self"

    def items(self, ids: list[int | None]) -> list[Json]:
        return [self.index[str(one)] for one in ids if one is not None]

    def path_of(self, reference: Json) -> str:
        parts: list[str] = self.paths[str(reference["id"])]["path"]
        crate, name = parts[0], parts[-1]
        if crate not in ("std", "core", "alloc"):
            return PUBLIC_PATHS.get(name, f"{crate.removesuffix('_core')}::{name}")
        if name in PRELUDE and parts[1] not in ("io", "fmt"):
            return name
        return PUBLIC_PATHS.get(name, f"std::{parts[1]}::{name}")

    def path(self, reference: Json) -> str:
        arguments = reference["args"] or {"angle_bracketed": {"args": [], "constraints": []}}
        if call := arguments.get("parenthesized"):
            output = f" -> {self.type(call['output'])}" if call["output"] else ""
            return f"{self.path_of(reference)}({', '.join(map(self.type, call['inputs']))}){output}"
        angled = arguments["angle_bracketed"]
        written = [one.get("lifetime") or self.type(one["type"]) for one in angled["args"]]
        written += [f"{one['name']} = {self.type(one['binding']['equality']['type'])}" for one in angled["constraints"]]
        return self.path_of(reference) + (f"<{', '.join(written)}>" if written else "")

    def bounds(self, bounds: list[Json]) -> str:
        return " + ".join(one.get("outlives") or self.path(one["trait_bound"]["trait"]) for one in bounds)

    def type(self, described: Json) -> str:
        [(kind, inner)] = described.items()
        match kind:
            case "primitive":
                return str(inner)
            case "generic":
                return self.self_type if inner == "Self" else str(inner)
            case "resolved_path":
                return self.path(inner)
            case "borrowed_ref":
                lifetime = f"{inner['lifetime']} " if inner["lifetime"] else ""
                return f"&{lifetime}{'mut ' * inner['is_mutable']}{self.type(inner['type'])}"
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "tuple":
                return f"({', '.join(map(self.type, inner))})"
            case "impl_trait":
                return f"impl {self.bounds(inner)}"
            case "dyn_trait":
                return "dyn " + " + ".join(self.path(one["trait"]) for one in inner["traits"])
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}"
        raise NotImplementedError(f"a type of the kind {kind}")

    def parameters(self, *all_generics: Json) -> str:
        """The generic parameters of a function that stands for an item with `all_generics`."""
        written = []
        for one in (parameter for generics in all_generics for parameter in generics["params"]):
            kind = one["kind"].get("type")
            if kind is None:
                written.append(one["name"])
            elif not kind["is_synthetic"]:
                written.append(f"{one['name']}: {self.bounds(kind['bounds'])}".removesuffix(": "))
        return f"<{', '.join(written)}>" if written else ""

    def call(self, path: str, function: Json, *outer_generics: Json) -> str:
        inputs = [self.type(described) for _, described in function["sig"]["inputs"]]
        declared = ", ".join(f"a{number}: {written}" for number, written in enumerate(inputs))
        call = f"{path}({', '.join(f'a{number}' for number in range(len(inputs)))})"
        output = function["sig"]["output"] or {"tuple": []}
        if "impl_trait" in output:
            body = f"let _: &dyn {self.bounds(output['impl_trait'])} = &{call};"
        else:
            body = f"let _: {self.type(output)} = {call};"
        return f"{self.parameters(*outer_generics, function['generics'])}({declared}) {{ {body} }}"

    def fields(self, kind: Json) -> list[tuple[str, str]]:
        """The public fields of a struct or a variant, each with its type."""
        if isinstance(kind, str):
            return []
        [inner] = kind.values()
        ids = inner if isinstance(inner, list) else inner["fields"]
        return [(field["name"], self.type(field["inner"]["struct_field"])) for field in self.items(ids)]

    def use_struct(self, path: str, item: Json) -> Iterator[str]:
        struct = item["inner"]["struct"]
        fields = self.fields(struct["kind"])
        parameters = self.parameters(struct["generics"])
        for name, written in fields:
            yield f"{parameters}(it: {self.self_type}) {{ let _: {written} = it.{name}; }}"
        [shape] = struct["kind"].values()
        is_all_public = None not in shape if isinstance(shape, list) else not shape["has_stripped_fields"]
        if not is_all_public or "non_exhaustive" in item["attrs"]:
            return
        # A record may gain fields, as its documentation says.
        if self.name == "vdiag_record" and not isinstance(shape, list):
            yield f"() {{ let _ = {path} {{ ..Default::default() }}; }}"
        else:
            values = ", ".join(f"{name}: any()" for name, _ in fields)
            yield f"{parameters}() {{ let _: {self.self_type} = {path} {{ {values} }}; }}"

    def use_enum(self, path: str, item: Json) -> Iterator[str]:
        variants = self.items(item["inner"]["enum"]["variants"])
        parameters = self.parameters(item["inner"]["enum"]["generics"])
        for variant in variants:
            fields = self.fields(variant["inner"]["variant"]["kind"])
            declared = ", ".join(f"f{name}: {written}" for name, written in fields)
            values = ", ".join(f"{name}: f{name}" for name, _ in fields)
            yield f"{parameters}({declared}) {{ let _ = {path}::{variant['name']} {{ {values} }}; }}"
        if "non_exhaustive" not in item["attrs"]:
            patterns = " | ".join(f"{path}::{variant['name']} {{ .. }}" for variant in variants)
            yield f"{parameters}(it: {self.self_type}) {{ match it {{ {patterns} => {{}} }} }}"

    def use_impls(self, path: str, ids: list[int | None]) -> Iterator[str]:
        traits = []
        for block in (item["inner"]["impl"] for item in self.items(ids)):
            if block["blanket_impl"] or block["is_negative"]:
                continue
            self.self_type = self.type(block["for"])
            if block["trait"] is None:
                for member in self.items(block["items"]):
                    name = f"{path}::{member['name']}"
                    if function := member["inner"].get("function"):
                        yield self.call(name, function, block["generics"])
                    else:
                        yield f"() {{ const _: {self.type(member['inner']['assoc_const']['type'])} = {name}; }}"
            elif block["trait"]["path"] not in IGNORED_TRAITS and not block["generics"]["where_predicates"]:
                bound = self.path(block["trait"]).replace("serde::Deserialize<'de>", "serde::de::DeserializeOwned")
                if bound == PUBLIC_PATHS["FromStr"]:
                    members = [member["inner"] for member in self.items(block["items"])]
                    [error] = [member["assoc_type"]["type"] for member in members if "assoc_type" in member]
                    bound += f"<Err = {self.type(error)}>"
                parameters = self.parameters(block["generics"]).replace("<'de>", "")
                traits.append((parameters, self.self_type, bound))
        for parameters, implementor in sorted({(parameters, implementor) for parameters, implementor, _ in traits}):
            bounds = " + ".join(sorted(bound for *key, bound in traits if key == [parameters, implementor]))
            yield f"{parameters}() {{ fn has<T: {bounds}>() {{}} has::<{implementor}>(); }}"

    def use_trait(self, path: str, item: Json) -> Iterator[str]:
        """Implements it with the released members alone, so a new one needs a default."""
        self.self_type = "Self"
        yield f"() {{ struct Own; impl {path} for Own {{"
        for member in self.items(item["inner"]["trait"]["items"]):
            if function := member["inner"].get("function"):
                inputs = [(name, self.type(described)) for name, described in function["sig"]["inputs"]]
                declared = ", ".join(f"{name}: {written}" for name, written in inputs)
                yield f"    fn {member['name']}({declared}) -> {self.type(function['sig']['output'])} {{ any() }}"
            else:
                yield f"    type {member['name']} = ();"
        yield "} }"

    def exports(self, module: int) -> Iterator[tuple[str, Json | None]]:
        """Each public name with its item, or with None if another crate defines it."""
        for item in self.items(self.index[str(module)]["inner"]["module"]["items"]):
            use = item["inner"].get("use")
            if use is None:
                yield item["name"], item
            elif use["is_glob"]:
                yield from self.exports(use["id"])
            else:
                yield use["name"], self.index.get(str(use["id"]))

    def uses(self, name: str, item: Json | None) -> Iterator[str]:
        """Functions without their names, which together use all of one item."""
        path = f"{self.name}::{name}"
        if item is None:
            yield f"() {{ use {path}; }}"
            return
        [(kind, inner)] = item["inner"].items()
        match kind:
            case "function":
                yield self.call(path, inner)
            case "constant":
                yield f"() {{ const _: {self.type(inner['type'])} = {path}; }}"
            case "trait":
                yield "\n".join(self.use_trait(path, item))
            case "struct" | "enum":
                names = [parameter["name"] for parameter in inner["generics"]["params"]]
                self.self_type = path + (f"<{', '.join(names)}>" if names else "")
                yield from self.use_struct(path, item) if kind == "struct" else self.use_enum(path, item)
                yield from self.use_impls(path, inner["impls"])
            case _:
                raise NotImplementedError(f"{path} is a {kind}")


def documented_crates(checkout: Path) -> Iterator[Crate]:
    target = Path(os.environ.get("CARGO_TARGET_DIR", checkout / "target"))
    unstable = {"RUSTC_BOOTSTRAP": "1", "RUSTDOCFLAGS": "-Z unstable-options --output-format json"}
    command = ["cargo", "doc", "--quiet", "--locked", "--no-deps", "--workspace", "--exclude", "vdiag"]
    subprocess.run(command, cwd=checkout, env=os.environ | unstable, check=True)
    for folder in sorted((checkout / "crates").glob("vdiag-*")):
        name = folder.name.replace("-", "_")
        yield Crate(name, json.loads((target / "doc" / f"{name}.json").read_bytes()))


def main() -> None:
    print(HEADER, end="")
    for crate in documented_crates(Path(sys.argv[1]).resolve()):
        print(f"\nmod uses_{crate.name} {{\nuse super::any;")
        for name, item in sorted(crate.exports(crate.root), key=lambda export: export[0]):
            for number, function in enumerate(crate.uses(name, item), 1):
                print(f"fn {'type_' * name[0].isupper()}{name.lower()}_{number}{function}")
        print("}")


if __name__ == "__main__":
    main()
