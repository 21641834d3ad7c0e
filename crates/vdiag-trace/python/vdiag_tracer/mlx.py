"""The tracer's way into MLX, which has no hooks."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from . import checkpoint
from .framework import Array, Extremes, Framework, Module
from .operations import Operation, Watcher
from .tracer import Tracer

OPERATORS = [f"__{name}__" for name in "add iadd radd sub mul imul rmul truediv matmul pow".split()] + ["astype"]
FUNCTIONS = "add subtract multiply divide power square exp sum mean matmul addmm where full".split()


class Mlx(Framework):
    name = "mlx"

    def __init__(self, nn: Any) -> None:
        self.mx: Any = sys.modules["mlx.core"]
        self.nn = nn
        self.floats = [self.mx.float16, self.mx.bfloat16, self.mx.float32]

    def is_array(self, value: object) -> bool:
        return isinstance(value, self.mx.array)

    def can_measure(self, value: Any) -> bool:
        return isinstance(value, self.mx.array) and value.dtype in self.floats and value.size > 0

    def extremes(self, array: Array) -> tuple[Array, Array]:
        # Some releases drop NaN from a maximum.
        return array.min(), self.mx.where(self.mx.isnan(array).any(), math.nan, array.max())

    def read(self, pairs: Sequence[tuple[Array, Array]]) -> list[Extremes]:
        values = self.mx.stack([value for pair in pairs for value in pair]).tolist() if pairs else []
        return list(map(Extremes, values[::2], values[1::2]))

    def device_of(self, array: Array) -> str:
        if self.mx.default_device() == self.mx.cpu:
            return "CPU"
        return "Metal" if sys.platform == "darwin" else "CUDA"

    def version_of(self, array: Array) -> int | None:
        return None

    def identity_of(self, array: Array) -> int:
        return id(array)

    def is_another_handle_to(self, array: Array, other: Array) -> bool:
        # `mx.compile` hands out new objects, even while it is turned off.
        return array.dtype == other.dtype and bool(self.mx.array_equal(array, other, equal_nan=True))

    def converted(self, array: Array, dtype: str) -> Array:
        return self.mx.array(array, dtype=getattr(self.mx, dtype))

    def zero_unless(self, condition: Array, array: Array) -> Array:
        return self.mx.where(condition, array, 0)

    def as_columns(self, arrays: Sequence[Array]) -> Array:
        return self.mx.stack(arrays, -1)

    def to_bytes(self, array: Array) -> bytes:
        return bytes(memoryview(self.mx.contiguous(array)))

    def from_bytes(self, floats: bytearray, beside: Array) -> Array:
        return self.mx.array(memoryview(floats).cast("f"))

    def children_of(self, module: Module) -> Iterable[tuple[str, Module]]:
        def below(name: str, value: object) -> Iterator[tuple[str, Module]]:
            if isinstance(value, self.nn.Module):
                yield name, value
            elif isinstance(value, dict | list | tuple):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    yield from below(f"{name}.{key}", item)

        return [child for name, value in dict.items(module) for child in below(name, value)]

    def weights_of(self, module: Module) -> dict[str, Array]:
        return {name: value for name, value in dict.items(module) if self.is_array(value) and name[:1] != "_"}

    def channels_first(self, pixels: Array) -> Array:
        return pixels.transpose(0, 3, 1, 2)

    def forward(self, module: Module, *args: object, **kwargs: object) -> object:
        return module(*args, **kwargs)

    @contextlib.contextmanager
    def watching(self, watcher: Watcher) -> Iterator[None]:
        def watched(name: str, function: Callable[..., object]) -> Callable[..., object]:
            operation = functools.partial(Operation, f"mx.{name.strip('_')}", [], name != "astype", False)
            return lambda *args, **kwargs: watcher.run(operation, function, args, kwargs)

        places = [(self.mx.array, name) for name in OPERATORS] + [(self.mx.fast, "scaled_dot_product_attention")]
        places += [(self.mx, name) for name in FUNCTIONS]
        originals = [(owner, name, getattr(owner, name)) for owner, name in places]
        for owner, name, function in originals:
            setattr(owner, name, watched(name, function))
        try:
            yield
        finally:
            for owner, name, function in originals:
                setattr(owner, name, function)


def attach(nn: Any) -> None:
    framework = Mlx(nn)
    tracer, load = Tracer(framework), framework.mx.load

    def wrap(kind: Any) -> None:
        call = vars(kind).get("__call__")
        if call:

            @functools.wraps(call)
            def traced(self: Module, /, *args: object, **kwargs: object) -> object:
                return tracer.call(self, call, args, kwargs)

            kind.__call__ = traced
        for subclass in kind.__subclasses__():
            # One with two bases is wrapped twice, and the inner call is then ignored.
            wrap(subclass)

    def init_subclass(kind: Any, /, **kwargs: object) -> None:
        super(nn.Module, kind).__init_subclass__(**kwargs)
        wrap(kind)

    @functools.wraps(load)
    def noting_the_names(*args: object, **kwargs: object) -> object:
        loaded = load(*args, **kwargs)
        checkpoint.loaded_names.update(loaded if isinstance(loaded, dict) else [])
        return loaded

    wrap(nn.Module)
    nn.Module.__init_subclass__ = classmethod(init_subclass)
    framework.mx.load = noting_the_names
    tracer.layers.note_those_made_by(nn.Module, "__init__")
