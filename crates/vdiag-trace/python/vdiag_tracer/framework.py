"""All that differs between PyTorch and MLX. Arithmetic, `reshape` and indexing are the same in both."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

Array = Any
Module = Any

F16_MAX = 65504.0


class Extremes(NamedTuple):
    low: float
    high: float

    @property
    def peak(self) -> float:
        return math.nan if math.isnan(self.low) or math.isnan(self.high) else max(-self.low, self.high)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def may_be_a_mask(self) -> bool:
        return self.low == -math.inf and self.high < math.inf

    @property
    def is_broken(self) -> bool:
        return not self.is_finite and not self.may_be_a_mask


class Framework(ABC):
    name: str

    @abstractmethod
    def is_array(self, value: object) -> bool: ...

    @abstractmethod
    def can_measure(self, value: object) -> bool:
        """Whether it is an array of floats that has values."""

    @abstractmethod
    def extremes(self, array: Array) -> tuple[Array, Array]:
        """The least and the largest value, which are NaN if any is. They stay on the device."""

    @abstractmethod
    def read(self, pairs: Sequence[tuple[Array, Array]]) -> list[Extremes]:
        """Waits for each device once."""

    @abstractmethod
    def device_of(self, array: Array) -> str:
        """As ggml would name it."""

    @abstractmethod
    def version_of(self, array: Array) -> int | None:
        """It changes when the array is written to. None if that cannot be known."""

    @abstractmethod
    def identity_of(self, array: Array) -> int:
        """The same for arrays that share their values."""

    def is_another_handle_to(self, array: Array, other: Array) -> bool:
        """Whether they are one array, although their identities differ."""
        return False

    @abstractmethod
    def converted(self, array: Array, dtype: str) -> Array:
        """`dtype` is spelt as in float32."""

    @abstractmethod
    def zero_unless(self, condition: Array, array: Array) -> Array: ...

    @abstractmethod
    def as_columns(self, arrays: Sequence[Array]) -> Array: ...

    @abstractmethod
    def to_bytes(self, array: Array) -> bytes: ...

    @abstractmethod
    def from_bytes(self, floats: bytearray, beside: Array) -> Array: ...

    @abstractmethod
    def children_of(self, module: Module) -> Iterable[tuple[str, Module]]: ...

    @abstractmethod
    def weights_of(self, module: Module) -> dict[str, Array]:
        """Its own, without those of its children."""

    @abstractmethod
    def forward(self, module: Module, *args: object, **kwargs: object) -> object:
        """Runs it without any hook."""

    def in_f16(self, module: Module, array: Array) -> AbstractContextManager[object]:
        """Has a product with wider weights computed in f16 again, as it was."""
        return nullcontext()

    @abstractmethod
    def watching(self, watcher: Any) -> AbstractContextManager[object]:
        """Has each operation run through `watcher`."""

    def state_of(self, module: Module) -> dict[str, Array]:
        """What it keeps from one call to the next."""
        return {}

    def channels_first(self, pixels: Array) -> Array:
        return pixels

    def is_recording(self) -> bool:
        """Whether the calls are being turned into a graph, which must not have the tracer in it."""
        return False

    def rank(self) -> int | None:
        """None unless the program has several."""
        return None

    def measure(self, array: Array) -> Extremes:
        return self.read([self.extremes(array)])[0]


def dtype_of(array: Array) -> str:
    return str(array.dtype).rpartition(".")[2]


def short_dtype_of(array: Array) -> str:
    return dtype_of(array).replace("float", "f")
