"""One outermost call of a module, and the peaks that were taken in it. They stay on the device until it ends."""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from . import engines
from .framework import Array, Extremes, Framework, Module, short_dtype_of
from .layers import Layer, Weight
from .operations import Origin, Watcher

# So much of the products' inputs is kept, to run one that overflows again.
MOST_KEPT_BYTES = 256 << 20


class Role(Enum):
    HANDED_IN = auto()
    INPUT = auto()
    OUTPUT = auto()


@dataclass
class Call:
    module: Module
    layer: Layer
    parent: "Call | None"
    # Of a product.
    input: "Sample | None" = None
    arguments: tuple[Sequence[Any], dict[str, Any]] | None = None
    # Of its input then.
    version: int | None = None
    is_emulated: bool = False


@dataclass
class Sample:
    call: Call
    role: Role
    dtype: str
    device: str
    # Places among the pass's extremes: of the real tokens, and of those and the padding of a batch.
    real: int
    padded: int
    origin: Origin | None
    weight: Weight | None = None
    # Of an argument.
    name: str = ""


@dataclass
class Pass:
    framework: Framework
    # The innermost one that is running.
    call: Call | None = None
    samples: list[Sample] = field(default_factory=list)
    watcher: Watcher | None = None
    # The call with which the watcher began, for as long as it watches.
    watched: Call | None = None
    watching: ExitStack = field(default_factory=ExitStack)
    kept_bytes: int = 0
    has_overflowed_in_emulation: bool = False
    # The length that an engine has padded the batch to.
    padded_length: int | None = None
    # Those that leave some token out. Only a model with an encoder and a decoder has two.
    encoder_mask: Array | None = None
    decoder_mask: Array | None = None
    pending: list[tuple[Array, Array]] = field(default_factory=list)
    recent: deque[tuple[Array, int | None, Sample]] = field(default_factory=lambda: deque(maxlen=3))
    extremes: list[Extremes] = field(default_factory=list)

    def watch(self, call: Call) -> None:
        if not self.watched:
            self.watcher = self.watcher or Watcher(self.framework, lambda: self.call)
            self.watching.enter_context(self.framework.watching(self.watcher))
            self.watched = call

    def stop_watching_after(self, call: Call) -> None:
        """A deliberate +inf is followed to the end of the pass, since nothing else tells it from a later overflow."""
        if call.parent is None or (call is self.watched and self.watcher and not self.watcher.has_seen_a_fill):
            self.watching.close()
            self.watched = None

    def note_the_padding(self, call: Call, arguments: dict[str, Any]) -> None:
        if self.framework.is_array(arguments.get("positions")) and engines.real_tokens:
            length = arguments["positions"].shape[-1]
            self.padded_length = length if length > engines.real_tokens else None
        self.encoder_mask = self.decoder_mask = self.if_it_has_padding(arguments.get("attention_mask"))
        has_both = call.layer.model.is_encoder_decoder or any(name.startswith("decoder_") for name in arguments)
        if has_both and "decoder" not in call.layer.path.split("."):
            self.decoder_mask = self.if_it_has_padding(arguments.get("decoder_attention_mask"))

    def if_it_has_padding(self, mask: Any) -> Array | None:
        if not self.framework.is_array(mask) or mask.ndim != 2:
            return None
        floats = self.framework.converted(mask, "float32")
        # In a mask that is added to the scores, zero marks a real token.
        return mask if self.framework.can_measure(floats) and self.framework.measure(floats) == (0, 1) else None

    def without_the_engines_padding(self, call: Call, array: Array) -> Array:
        """No kernel need write those rows."""
        is_padded = self.padded_length and call.layer.part == "language" and array.shape[:1] == (self.padded_length,)
        return array[: engines.real_tokens] if is_padded else array

    def measure(self, call: Call, role: Role, array: Array, weight: Weight | None = None, name: str = "") -> Sample:
        framework, version = self.framework, self.framework.version_of(array)
        columns = weight and weight.columns
        for earlier, its_version, sample in self.recent:
            # Without a version it may have been written to since, but not between the q, k and v products.
            is_unchanged = its_version == version if version is not None else sample.role is role is Role.INPUT
            if earlier is array and is_unchanged and not columns and not (sample.weight and sample.weight.columns):
                real, padded, dtype, device = sample.real, sample.padded, sample.dtype, sample.device
                break
        else:
            real, padded = self.take_peaks(call, array[..., columns] if columns else array)
            dtype, device = short_dtype_of(array), framework.device_of(array)
        origin = self.watcher.origin_of(array) if self.watcher else None
        sample = Sample(call, role, dtype, device, real, padded, origin, weight, name)
        self.samples.append(sample)
        self.recent.append((array, version, sample))
        return sample

    def take_peaks(self, call: Call, array: Array) -> tuple[int, int]:
        padded = len(self.pending)
        mask = self.encoder_mask if "encoder" in call.layer.path.split(".") else self.decoder_mask
        self.pending.append(self.framework.extremes(self.without_the_engines_padding(call, array)))
        if mask is not None and call.layer.part == "language" and array.ndim == 3 and array.shape[:2] == mask.shape:
            self.pending.append(self.framework.extremes(self.framework.zero_unless(mask[..., None] != 0, array)))
        return len(self.pending) - 1, padded

    def has_its_input_still(self, call: Call) -> bool:
        """The program may have written to it since the call."""
        if not call.arguments or not call.input:
            return False
        array = call.arguments[0][0]
        now = self.framework.measure(self.without_the_engines_padding(call, array))
        return self.framework.version_of(array) == call.version and now == self.extremes[call.input.padded]

    def read(self) -> None:
        self.extremes = self.framework.read(self.pending)
        self.recent.clear()
