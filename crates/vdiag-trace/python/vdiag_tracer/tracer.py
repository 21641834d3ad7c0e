"""Follows each call of a module. Whatever fails in here ends the trace, and leaves the program running."""

import dataclasses
import json
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from . import blame, channel, engines, fingerprints
from .channel import Channel, bits, give_up
from .emulation import Emulator
from .framework import F16_MAX, Array, Framework, Module, dtype_of
from .layers import Layers
from .operations import flattened, mapped
from .passes import MOST_KEPT_BYTES, Call, Pass, Role, Sample

# The path of the module to look inside. It is in JSON, since that of the whole model is empty.
INSIDE: str | None = json.loads(os.environ.get("VDIAG_TRACE_INSIDE", "null"))
EMULATES = "VDIAG_TRACE_EMULATE" in os.environ
TAKES_FINGERPRINTS = "VDIAG_TRACE_FINGERPRINTS" in os.environ
# Nothing but a mask is so far below zero.
LOWEST_VALUE = -1e30


class Request:
    """What one thread has reported since vdiag last took a trace."""

    def __init__(self) -> None:
        self.passes = 0
        self.peaks: dict[str, list[int]] = {}
        self.faulty_part: str | None = None
        self.is_beyond_f16 = False


class PerThread(threading.local):
    def __init__(self) -> None:
        self.channel: Channel | None = None
        self.process = 0
        self.request = Request()
        self.run: Pass | None = None
        # While the tracer's own code runs.
        self.is_busy = False


class Tracer:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        self.layers = Layers(framework)
        self.emulator = Emulator(framework)
        self.thread = PerThread()
        # The parts of the model that went non-finite in earlier requests.
        self.earlier_parts: set[str] = set()

    def call(self, module: Module, forward: Callable[..., object], args: Sequence[Any], kwargs: Any) -> object:
        if channel.has_given_up or engines.is_warming_up or self.thread.is_busy:
            return forward(module, *args, **kwargs)
        call: Call | None = self.guarded(self.enter, module, args, kwargs)
        run, result = self.thread.run, None
        if call is None or run is None:
            return forward(module, *args, **kwargs)
        try:
            if call.layer.path == INSIDE and not call.layer.weights and not self.thread.request.faulty_part:
                self.guarded(run.watch, call)
            result = forward(module, *args, **kwargs)
        finally:
            run.stop_watching_after(call)
            # A program may fail on its own NaN, which must still be reported.
            replaced = self.guarded(self.leave, call, args, kwargs, result)
        return result if replaced is None else replaced

    def guarded(self, work: Callable[..., Any], *args: object) -> Any:
        thread = self.thread
        watcher = thread.run and thread.run.watcher
        thread.is_busy = True
        if watcher:
            watcher.is_paused = True
        try:
            return None if channel.has_given_up else work(*args)
        except Exception as error:
            give_up(f"the Python tracer failed ({error!r})")
            return None
        finally:
            thread.is_busy = False
            if watcher:
                watcher.is_paused = False
            if channel.has_given_up:
                # vdiag would wait for the end of this pass.
                thread.channel = thread.run = None

    def enter(self, module: Module, args: Sequence[Any], kwargs: dict[str, Any]) -> Call | None:
        framework, run = self.framework, self.thread.run
        parent = run.call if run else None
        # The second is a call of its base class.
        if (not run and framework.is_recording()) or (parent and parent.module is module):
            return None
        layer = self.layers.of(module, (parent.module, parent.layer) if parent else None)
        if layer is None:
            return None
        call = Call(module, layer, parent)
        run = run or self.begin(call, args, kwargs)
        run.call = call
        operand = first_of(args, kwargs)
        if layer.weights and framework.can_measure(operand):
            call.input = run.measure(call, Role.INPUT, operand)
            is_there_room = run.kept_bytes + operand.nbytes <= MOST_KEPT_BYTES
            if args and (is_there_room or layer.path == INSIDE):
                run.kept_bytes += operand.nbytes
                kept = framework.converted(operand, dtype_of(operand)) if layer.path == INSIDE else operand
                call.arguments, call.version = ((kept, *args[1:]), kwargs), framework.version_of(kept)
        elif run.watcher and blame.has_a_plain_form(module):
            call.arguments = mapped((args, kwargs), self.in_f32)
        if TAKES_FINGERPRINTS:
            fingerprints.send_what_goes_in(framework, self.channel(), call, args)
        return call

    def in_f32(self, value: object) -> object:
        return self.framework.converted(value, "float32") if self.framework.can_measure(value) else value

    def channel(self) -> Channel:
        thread = self.thread
        # A forked process must not write into its parent's connection.
        if thread.channel is None or thread.process != os.getpid():
            thread.channel, thread.process = Channel(), os.getpid()
            thread.channel.put({"attached": {"framework": self.framework.name}})
        return thread.channel

    def begin(self, call: Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Pass:
        thread, framework = self.thread, self.framework
        if TAKES_FINGERPRINTS and framework.rank() is not None:
            give_up("its model is split over several ranks, whose products cannot be compared with whole ones")
        self.channel().put({"begin": {"whole": True}})
        is_a_new_request = self.channel().receive(1) == b"\x01"
        if is_a_new_request:
            self.earlier_parts.update(filter(None, [thread.request.faulty_part]))
            thread.request = Request()
        run = thread.run = Pass(framework)
        # SGLang passes the positions second.
        run.note_the_padding(call, dict(zip(("input_ids", "positions"), args, strict=False)) | kwargs)
        embeddings = [(name, value) for name, value in kwargs.items() if "embeds" in name or "pixel_values" in name]
        for name, value in [("its first argument", first_of(args, kwargs)), *embeddings]:
            if framework.can_measure(value):
                run.measure(
                    call, Role.HANDED_IN, value, name=next((key for key, one in embeddings if one is value), name)
                )
        return run

    def leave(self, call: Call, args: Sequence[Any], kwargs: dict[str, Any], result: object) -> object:
        """Gives what is to take the place of `result`, if anything."""
        run, replaced = self.thread.run, None
        assert run
        outputs = self.outputs_in(result) if call.input or call.parent else []
        if call.input and outputs:
            operand, output = first_of(args, kwargs), outputs[0]
            if EMULATES:
                output = self.emulator.emulate(self.channel(), run, call, operand, output)
            if output is not outputs[0]:
                replaced = (output, *result[1:]) if isinstance(result, tuple) else output
            for weight in call.layer.weights:
                run.measure(call, Role.OUTPUT, output, weight)
            if TAKES_FINGERPRINTS:
                real = (run.without_the_engines_padding(call, array) for array in (operand, output))
                fingerprints.send_a_product(self.framework, self.channel(), call, *real)
        else:
            for output in outputs if call.parent else self.results_in(result):
                run.measure(call, Role.OUTPUT, output)
        run.call = call.parent
        if call.parent is None:
            self.thread.run = None
            self.end(run)
        return replaced

    def outputs_in(self, result: Any) -> list[Array]:
        """The hidden states, and a second result of their kind such as the residual. What follows may be a mask."""
        framework = self.framework
        if framework.is_array(result):
            return [result] if framework.can_measure(result) else []
        if isinstance(result, dict | list | tuple):
            values = list(result.values() if isinstance(result, dict) else result)[:2]
        else:
            values = [getattr(result, name, None) for name in ("logits", "next_token_logits")]
        arrays = [value for value in values if framework.can_measure(value)]
        # A loss comes before the logits.
        return [array for array in arrays if arrays[0].ndim in (0, array.ndim)]

    def results_in(self, result: object) -> list[Array]:
        """All that the program is handed. Inside the model, each is measured by the module that takes it."""

        def arrays_in(value: object, is_the_whole: bool = False) -> Iterator[Array]:
            for item in flattened(value):
                if self.framework.is_array(item):
                    yield item
                # Any other object among them, such as a cache, is the model's state.
                elif dataclasses.is_dataclass(item) and not isinstance(item, type):
                    yield from arrays_in([getattr(item, field.name, None) for field in dataclasses.fields(item)])
                elif is_the_whole and item is value:
                    yield from arrays_in(getattr(item, "__dict__", None))

        return list(filter(self.framework.can_measure, arrays_in(result, is_the_whole=True)))

    def end(self, run: Pass) -> None:
        request, events = self.thread.request, self.channel()
        run.read()
        request.passes += 1
        self.report_the_peaks(run)
        fault = None if request.faulty_part else blame.first_fault(run, self.earlier_parts, INSIDE)
        if fault:
            request.faulty_part = fault["part"]
            events.put({"fault": fault | {"rank": self.framework.rank(), "place": [request.passes, fault["place"]]}})
        elif not request.faulty_part:
            self.note_a_sound_pass(run)
        events.put("end")
        events.flush()
        # Calls and samples refer to each other, and would hold the inputs until the next garbage collection.
        for sample in run.samples:
            sample.call.arguments = sample.call.input = None
        run.watcher = None

    def note_a_sound_pass(self, run: Pass) -> None:
        if run.watcher and any(blame.is_cleared(run, sample) for sample in run.samples):
            self.channel().put({"mask": INSIDE})
        for sample in run.samples:
            layer = sample.call.layer
            if layer.sound_versions is None and sample.role is Role.OUTPUT and run.extremes[sample.padded].is_finite:
                layer.sound_versions = blame.versions_of(self.framework, sample.call.module)

    def report_the_peaks(self, run: Pass) -> None:
        request, events = self.thread.request, self.channel()
        for sample in run.samples:
            found = run.extremes[sample.real]
            peak = found.peak
            if peak > F16_MAX and not request.is_beyond_f16 and peak < math.inf and found.low > LOWEST_VALUE:
                request.is_beyond_f16 = True
                name = sample.weight.name if sample.weight else sample.call.layer.path or sample.call.layer.kind
                value = "output" if sample.role is Role.OUTPUT else "input"
                events.put({"beyond-f16": {"name": name, "value": value, "peak": min(peak, channel.F32_MAX)}})
            if sample.weight and sample.call.input:
                self.report_a_product(sample.weight.name, sample, run.extremes[sample.call.input.real].peak, peak)

    def report_a_product(self, weight: str, sample: Sample, *found: float) -> None:
        """Only if one of its peaks has risen in this request."""
        peaks = [bits(value) for peak in found for value in (peak, peak if math.isfinite(peak) else 0)]
        known = self.thread.request.peaks.get(weight)
        highest = list(map(max, peaks, known or peaks))
        if highest != known:
            self.thread.request.peaks[weight] = highest
            event: blame.Json = {
                "weight": weight,
                "part": sample.call.layer.part,
                "stored": sample.dtype,
                "backend": sample.device,
            }
            event |= {"input": peaks[:2], "output": peaks[2:], "clamped": False, "emulated": sample.call.is_emulated}
            self.channel().put({"product": event})


def first_of(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else next(iter(kwargs.values()), None)
