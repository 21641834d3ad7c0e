"""Looks inside one module, and follows each non-finite value back to the operation that made it.

That waits for the device after every operation, so it is done only where an earlier run has blamed the module.
"""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .channel import give_up
from .framework import Array, Framework, dtype_of, short_dtype_of


class Operation(NamedTuple):
    name: str
    # The operands that it writes to.
    written: list[Array]
    # Whether it can be run again on copies of its operands in f32.
    takes_f32: bool
    leaves_its_result_unwritten: bool


@dataclass
class Origin:
    """An operation whose result is not finite, through no fault of its operands."""

    op: str
    order: int
    # The call of a module that it ran in.
    place: Any
    dtype: str
    device: str
    input: float
    output: float
    in_f32: float | None
    # The identities of its operands.
    operands: list[int]
    may_be_a_mask: bool
    # Whether it was told to write +inf, as into the diagonal of a table of distances.
    is_a_fill: bool


def mapped(value: Any, change: Callable[[Any], object]) -> Any:
    if isinstance(value, dict):
        return {key: mapped(item, change) for key, item in value.items()}
    return type(value)(mapped(item, change) for item in value) if type(value) in (list, tuple) else change(value)


def flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from flattened(item)
    else:
        yield value


class Watcher:
    def __init__(self, framework: Framework, place: Callable[[], Any]) -> None:
        self.framework, self.place = framework, place
        # With the array, so that its identity is not given to another. No origin means that it came from outside.
        self.origins: dict[int, tuple[Array, Origin | None]] = {}
        self.count = 0
        self.has_seen_a_fill = False
        self.thread = threading.get_ident()
        # While the tracer itself computes.
        self.is_paused = False

    def origin_of(self, array: Array) -> Origin | None:
        known = self.known_of(array)
        return known[1] if known else None

    def known_of(self, array: Array) -> tuple[Array, Origin | None] | None:
        framework = self.framework
        alike = (known for known in self.origins.values() if framework.is_another_handle_to(array, known[0]))
        return self.origins.get(framework.identity_of(array)) or next(alike, None)

    def run(
        self,
        describe: Callable[[], Operation | None],
        function: Callable[..., object],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> object:
        if self.is_paused or threading.get_ident() != self.thread:
            return function(*args, **kwargs)
        self.is_paused = True
        try:
            judge = self.guarded(lambda: self.prepare(describe(), function, args, kwargs))
            result = function(*args, **kwargs)
            if judge:
                self.guarded(lambda: judge(result))
            return result
        finally:
            self.is_paused = False

    def guarded(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            give_up(f"the Python tracer failed inside a module ({error!r})")
            return None

    def prepare(
        self, operation: Operation | None, function: Callable[..., object], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Callable[[object], None] | None:
        if operation is None or operation.leaves_its_result_unwritten:
            return None
        framework = self.framework
        operands = [one for one in flattened([args, kwargs]) if framework.can_measure(one)]
        identities = [framework.identity_of(one) for one in operands]
        inherited = [known[1] for known in map(self.known_of, operands) if known]
        written = [one for one in flattened(operation.written) if framework.can_measure(one)]
        # In MLX, `+=` gives the same object new values.
        overwritten = operands[:1] if operation.name in ("mx.iadd", "mx.imul") else written
        copies = {id(one): framework.converted(one, dtype_of(one)) for one in overwritten}

        def in_f32() -> float | None:
            def widened(one: Any) -> object:
                return framework.converted(copies.get(id(one), one), "float32") if framework.can_measure(one) else one

            again = function(*mapped(args, widened), **mapped(kwargs, widened))
            peaks = [framework.measure(one).peak for one in flattened(again) if framework.can_measure(one)]
            return peaks[0] if peaks and math.isfinite(peaks[0]) else None

        def judge(result: object) -> None:
            for array in [*written, *(one for one in flattened(result) if framework.can_measure(one))]:
                found, identity = framework.measure(array), framework.identity_of(array)
                faults = [origin for origin in inherited if origin is None or not origin.may_be_a_mask]
                fills = [origin for origin in inherited if origin and origin.is_a_fill and found.peak == math.inf]
                if found.is_finite:
                    self.origins.pop(identity, None)
                elif faults or fills or (inherited and found.may_be_a_mask):
                    earliest = min(faults or fills or inherited, key=lambda origin: origin.order if origin else -1)
                    self.origins[identity] = (array, earliest)
                else:
                    # A kernel's buffer for its result holds anything before it runs.
                    read = [one for one in operands if operation.takes_f32 or id(one) not in copies]
                    before = [framework.measure(copies.get(id(one), one)) for one in read]
                    broken = [one for one, extremes in zip(read, before, strict=True) if extremes.is_broken]
                    numbers = [one for one in flattened([args, kwargs]) if isinstance(one, float)]
                    is_given_infinity = all(one.ndim == 0 for one in broken) if broken else math.inf in numbers
                    is_a_fill = is_given_infinity and found.peak == math.inf
                    self.has_seen_a_fill |= is_a_fill
                    wide = in_f32() if operation.takes_f32 and dtype_of(array) == "float16" else None
                    self.count += 1
                    origin = Origin(
                        operation.name,
                        self.count,
                        self.place(),
                        short_dtype_of(array),
                        framework.device_of(array),
                        max((one.peak for one in before if one.is_finite), default=0),
                        found.peak,
                        wide,
                        identities,
                        is_a_fill or (found.may_be_a_mask and wide is None),
                        is_a_fill,
                    )
                    self.origins[identity] = (array, None if broken and not is_a_fill else origin)

        return judge
