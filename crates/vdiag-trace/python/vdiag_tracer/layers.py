"""What the tracer knows of each module. A server may call a model's parts directly, so they are named from its root."""

import functools
import itertools
import re
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .checkpoint import Checkpoint, part_of
from .framework import Framework, Module

PRODUCT = re.compile(r"Linear|^Conv(Transpose)?\d")
# Their modules without weights prepare inputs and draw tokens, which is no pass of a model.
AROUND_A_MODEL = ("vllm", "sglang", "torchvision", "torchaudio")


class Weight(NamedTuple):
    name: str
    # Of the product's output. None for all.
    columns: slice | None


@dataclass
class Model:
    checkpoint: Checkpoint
    # Where vLLM and SGLang multiply by several weights at once, the names of those.
    packed: dict[str, list[str]]
    # The paths of its encoders, where it lists them.
    towers: tuple[str, ...]
    # For a model that is no language model at all.
    part: str | None
    head_size: int | None
    is_encoder_decoder: bool


@dataclass
class Layer:
    path: str
    kind: str
    part: str
    model: Model
    # Empty unless it is a product with a weight.
    weights: list[Weight]
    # Of its own weights, when it first gave a finite result.
    sound_versions: dict[str, int | None] | None = None

    def name_of(self, weight: str) -> str:
        in_memory = f"{self.path}.{weight}".lstrip(".")
        return self.model.checkpoint.name_of(in_memory) or in_memory


def model_of(root: Module, configured: Module) -> Model:
    config = getattr(configured, "config", None)
    text = getattr(config, "text_config", None) or config or getattr(root, "args", None)
    width, heads = (getattr(text, name, None) for name in ("hidden_size", "num_attention_heads"))
    by_division = width // heads if isinstance(width, int) and isinstance(heads, int) and heads else None
    takes_only_pixels = getattr(configured, "main_input_name", None) == "pixel_values"
    return Model(
        Checkpoint(configured),
        getattr(root, "packed_modules_mapping", None) or {},
        tuple(f"{path}." for path in getattr(root, "_tower_model_names", None) or []),
        "vision" if takes_only_pixels and not hasattr(configured, "decoder") else None,
        getattr(text, "head_dim", None) or by_division,
        bool(getattr(config, "is_encoder_decoder", False)),
    )


class Layers:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        # By id, since a module of MLX has no hash. None for one that is not traced.
        self.known: dict[int, Layer | None] = {}
        self.unnamed: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self.lock = threading.RLock()

    def note_those_made_by(self, kind: Any, method: str) -> None:
        make = getattr(kind, method)

        @functools.wraps(make)
        def noting(module: Module, /, *args: object, **kwargs: object) -> None:
            make(module, *args, **kwargs)
            with self.lock:
                self.unnamed[id(module)] = module

        setattr(kind, method, noting)

    def of(self, module: Module, caller: tuple[Module, Layer] | None) -> Layer | None:
        if id(module) not in self.known:
            with self.lock:
                self.find_a_name(module, caller)
        return self.known[id(module)]

    def find_a_name(self, module: Module, caller: tuple[Module, Layer] | None) -> None:
        if caller:
            # It has been swapped in since, as an adapter is.
            self.name_all_below(caller[0], caller[1].path, caller[1].model)
        if id(module) in self.known:
            return
        modules = [*self.unnamed.values(), module]
        children = {id(child) for one in modules for _, child in self.framework.children_of(one)}
        trees = [list(self.walk(root, "", set())) for root in modules if id(root) not in children]
        holding_it = [tree for tree in trees if any(one is module for _, one in tree)]
        tree = max(holding_it, key=len, default=[("", module)])
        root = tree[0][1]
        model = functools.partial(model_of, root, next((one for _, one in tree if hasattr(one, "config")), root))
        if any(self.framework.weights_of(one) for _, one in tree):
            self.name_all_below(root, "", model())
        elif type(root).__module__.partition(".")[0] in AROUND_A_MODEL:
            self.remember(module, None)
        else:
            # Such as a loss, which is not to be taken for the model.
            self.name_all_below(root, type(root).__name__, model())

    def walk(self, module: Module, path: str, seen: set[int]) -> Iterator[tuple[str, Module]]:
        if id(module) not in seen:
            seen.add(id(module))
            yield path, module
            for name, child in self.framework.children_of(module):
                yield from self.walk(child, f"{path}.{name}".lstrip("."), seen)

    def name_all_below(self, top: Module, top_path: str, model: Model) -> None:
        for path, module in self.walk(top, top_path, set()):
            if self.known.get(id(module)) is None:
                part = part_of(path)
                if part == "language":
                    part = model.part or ("vision" if f"{path}.".startswith(model.towers) else part)
                layer = Layer(path, type(module).__name__, part, model, [])
                layer.weights = self.weights_of(module, layer)
                self.remember(module, layer)

    def remember(self, module: Module, layer: Layer | None) -> None:
        self.known[id(module)] = layer
        self.unnamed.pop(id(module), None)
        weakref.finalize(module, self.known.pop, id(module), None)

    def weights_of(self, module: Module, layer: Layer) -> list[Weight]:
        is_a_product = any(PRODUCT.search(kind.__name__) for kind in type(module).__mro__)
        # Quantizers have names of their own for it. It is not read, since that would run a parametrization.
        held = [*dir(module), *self.framework.weights_of(module)] if is_a_product else []
        name = next((name for name in ("weight", "qweight", "weight_packed") if name in held), None)
        has_layers = any(name != "parametrizations" for name, _ in self.framework.children_of(module))
        if not name or has_layers:
            return []
        parent, _, own = layer.path.rpartition(".")
        checkpoint = layer.model.checkpoint
        parts = [checkpoint.name_of(f"{parent}.{part}.{name}") for part in layer.model.packed.get(own, [])]
        sizes = getattr(module, "output_partition_sizes", [])
        if len(parts) < 2 or len(parts) != len(sizes) or None in parts:
            return [Weight(layer.name_of(name), None)]
        edges = itertools.pairwise([0, *itertools.accumulate(sizes)])
        return [Weight(str(part), slice(*columns)) for part, columns in zip(parts, edges, strict=True)]
