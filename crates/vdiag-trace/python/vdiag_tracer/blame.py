"""Finds the first non-finite value of a pass, and gathers the facts that src/python.rs draws its cause from."""

import math
from collections.abc import Iterator
from typing import Any

from . import engines
from .channel import bits
from .framework import Array, Framework, Module
from .operations import Origin, flattened
from .passes import Call, Pass, Role, Sample

Json = dict[str, Any]

# A product is run again on an input that is so many times smaller. That serves for packed and quantized weights too.
SHRINK = 256
PRODUCTS = ("mm", "matmul", "linear", "einsum", "conv")


def is_a_result(sample: Sample) -> bool:
    return sample.role is Role.OUTPUT and sample.call.parent is None


def may_be_an_overflow_downwards(run: Pass, sample: Sample) -> bool:
    return is_a_result(sample) and sample.dtype == "f16" and run.extremes[sample.real].may_be_a_mask


def is_cleared(run: Pass, sample: Sample) -> bool:
    """Whether its infinities, which only a look inside can tell from an overflow, have proved to be none."""
    found, origin = run.extremes[sample.padded], sample.origin
    if not run.watcher or sample.weight or found.peak != math.inf or found.high == -math.inf:
        return False
    if found.may_be_a_mask:
        return may_be_an_overflow_downwards(run, sample) and (not origin or origin.may_be_a_mask)
    return origin is not None and origin.is_a_fill


def first_fault(run: Pass, earlier_parts: set[str], inside: str | None) -> Json | None:
    """`earlier_parts` went non-finite in earlier requests. `inside` is the module that is being looked into."""

    def is_broken(sample: Sample, place: int) -> bool:
        found = run.extremes[place]
        if found.is_finite or is_cleared(run, sample):
            return False
        is_no_mask = sample.weight is not None or (is_a_result(sample) and found.high == -math.inf)
        can_be_settled = inside is None or run.watcher is not None
        return found.is_broken or is_no_mask or (can_be_settled and may_be_an_overflow_downwards(run, sample))

    results = list(filter(is_a_result, run.samples))
    # What may be a mask shows nothing about an earlier NaN. If it is an overflow, it counts as that below.
    telling = [sample for sample in results if not may_be_an_overflow_downwards(run, sample)]
    has_recovered = bool(results) and not any(is_broken(sample, sample.real) for sample in telling)

    def is_a_fault(sample: Sample, place: int) -> bool:
        if not is_broken(sample, place):
            return False
        # A model may drop NaN on purpose, as that of masked rows. An overflow that it clamps still gives wrong numbers.
        is_an_overflow = sample.dtype == "f16" and run.extremes[place].peak == math.inf
        return not has_recovered or (is_an_overflow and sample.role is not Role.HANDED_IN)

    if not any(is_a_fault(sample, sample.real) for sample in run.samples):
        return None
    # It has reached a real token, and may have begun in the padding.
    place = next(place for place, sample in enumerate(run.samples) if is_a_fault(sample, sample.padded))
    sample = run.samples[place]
    weights = [earlier.weight.name for earlier in run.samples[: place + 1] if earlier.weight]
    fault: Json = {
        "op": sample.call.layer.kind,
        "node": sample.call.layer.path,
        "part": sample.call.layer.part,
        "backend": sample.device,
        "nearest_weight": weights[-1] if weights else None,
        "output_type": sample.dtype,
        "output": bits(run.extremes[sample.padded].peak),
        "place": place,
        "clamped": False,
        "emulated": False,
    }
    if sample.role is Role.HANDED_IN:
        is_cached = sample.call.layer.part == "language" and bool(earlier_parts - {"language"})
        source = ("the encoder's cache", "state") if is_cached else (sample.name, "input")
        return fault | {"source": dict(zip(("tensor", "origin"), source, strict=True))}
    product_input = sample.call.input
    if sample.weight and product_input and run.extremes[product_input.padded].is_finite:
        return fault | of_a_product(run, sample, run.extremes[product_input.padded].peak, inside)
    if sample.role is Role.OUTPUT and (source_of_it := held_by(run.framework, sample.call, bool(earlier_parts))):
        return fault | source_of_it
    if sample.origin and not sample.origin.may_be_a_mask:
        return fault | of_an_operation(run.framework, sample.origin)
    layer = enclosing_call(run, place).layer
    return fault | {"op": layer.kind, "node": layer.path, "needs_a_closer_look": inside is None}


def of_a_product(run: Pass, sample: Sample, input_peak: float, inside: str | None) -> Json:
    call, weight = sample.call, sample.weight
    assert weight
    facts: Json = {"weight": weight.name, "product_type": sample.dtype, "input": bits(input_peak)}
    if call.is_emulated:
        return facts | {"output_type": "f16", "emulated": True}
    if damaged := held_by(run.framework, call, may_be_stale=False):
        return facts | damaged
    if sample.dtype != "f16":
        return facts
    if not run.has_its_input_still(call):
        return facts | {"needs_a_closer_look": inside is None}
    if is_from_a_hook(run.framework, call):
        return {"op": "forward hook of"}
    result = true_result(run.framework, call)
    if result is not None:
        result = run.without_the_engines_padding(call, result)
        peak = run.framework.measure(result[..., weight.columns] if weight.columns else result).peak
        facts["wide_output"] = bits(peak) if math.isfinite(peak) else None
    return facts


def is_from_a_hook(framework: Framework, call: Call) -> bool:
    """A product's output is measured after the program's own hooks, which may have changed it."""
    if not call.arguments or not vars(call.module).get("_forward_hooks") or framework.rank() is not None:
        return False
    with framework.in_f16(call.module, call.arguments[0][0]):
        bare = framework.forward(call.module, *call.arguments[0], **call.arguments[1])
    return framework.measure(next(flattened(bare))).is_finite


def true_result(framework: Framework, call: Call) -> Array | None:
    assert call.arguments
    (array, *args), kwargs = call.arguments
    module = call.module
    # Running such a layer again would wait for the other ranks.
    if framework.rank() is not None and type(module).__name__ != "Linear" and getattr(module, "tp_size", 1) > 1:
        if getattr(module, "reduce_results", False) or getattr(module, "gather_output", False):
            return None

    def times(factor: float) -> Array:
        with framework.in_f16(module, array):
            result = framework.forward(module, array * factor, *args, **kwargs)
        return framework.converted(next(flattened(result)), "float32")

    bias = times(0)
    return (times(1 / SHRINK) - bias) * SHRINK + bias


def held_by(framework: Framework, call: Call, may_be_stale: bool) -> Json | None:
    """A weight or a cache of the module that is not finite."""

    def is_broken(array: object) -> bool:
        return framework.can_measure(array) and framework.measure(array).is_broken

    for name, weight in framework.weights_of(call.module).items():
        found = framework.measure(weight) if framework.can_measure(weight) else None
        # A model may keep a mask among its parameters.
        if found and not found.is_finite and (found.is_broken or call.layer.weights or name == "weight"):
            origin = "update" if was_finite_once(framework, call, name) else "weight"
            return {"source": {"tensor": call.layer.name_of(name), "origin": origin}}
    if may_be_stale:
        caches = [("kv_cache", cache) for cache in engines.kv_cache_of(call.module)]
        for name, state in [*caches, *framework.state_of(call.module).items()]:
            if is_broken(state):
                return {"source": {"tensor": f"{call.layer.path}.{name}".lstrip("."), "origin": "state"}}
    return None


def versions_of(framework: Framework, module: Module) -> dict[str, int | None]:
    weights = framework.weights_of(module).items()
    return {name: framework.version_of(weight) for name, weight in weights if framework.can_measure(weight)}


def was_finite_once(framework: Framework, call: Call, name: str) -> bool:
    """A product uses all of its weight each time. An embedding or a set of experts may reach a bad row late."""
    then = call.layer.sound_versions
    if then is None:
        return False
    return bool(call.layer.weights) or then.get(name) != versions_of(framework, call.module)[name]


def of_an_operation(framework: Framework, origin: Origin) -> Json:
    call: Call = origin.place
    is_a_product = any(word in origin.op for word in PRODUCTS)
    weights = [
        call.layer.name_of(name)
        for name, weight in framework.weights_of(call.module).items()
        if is_a_product and framework.can_measure(weight) and framework.identity_of(weight) in origin.operands
    ]
    in_f32 = origin.in_f32 if origin.in_f32 is not None else by_plain_pytorch(framework, call)
    return {
        "op": origin.op,
        "node": call.layer.path,
        "weight": weights[0] if weights else None,
        "product_type": origin.dtype if is_a_product else None,
        "output_type": origin.dtype,
        "backend": origin.device,
        "input": bits(origin.input),
        "output": bits(origin.output),
        "wide_output": None if in_f32 is None else bits(in_f32),
    }


def has_a_plain_form(module: Module) -> bool:
    """Beside each fused kernel, vLLM and SGLang have the same in plain PyTorch."""
    return hasattr(module, "forward_native") and not any(True for _ in module.children())


def by_plain_pytorch(framework: Framework, call: Call) -> float | None:
    if not call.arguments or not has_a_plain_form(call.module):
        return None
    results = flattened(call.module.forward_native(*call.arguments[0], **call.arguments[1]))
    peaks = [framework.measure(array).peak for array in results if framework.can_measure(array)]
    return max(peaks) if peaks and all(map(math.isfinite, peaks)) else None


def enclosing_call(run: Pass, place: int) -> Call:
    """The innermost call that ran all the way from the last finite value to the sample at `place`."""

    def outwards(call: Call | None) -> Iterator[Call]:
        while call:
            yield call
            call = call.parent

    sample = run.samples[place]
    around = list(outwards(sample.call if sample.role is Role.OUTPUT else sample.call.parent or sample.call))
    # What looked like a mask may have been the overflow.
    last = next((one for one in reversed(run.samples[:place]) if run.extremes[one.padded].is_finite), None)
    then = list(outwards(last.call.parent if last.role is Role.OUTPUT else last.call)) if last else []
    return next((call for call in around if any(call is other for other in then)), around[-1])
