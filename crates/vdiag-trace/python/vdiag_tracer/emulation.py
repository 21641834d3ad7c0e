"""Has vdiag make a Linear's product with an f16 accumulator, as `--emulate` asks."""

import math
from typing import Any

from .channel import Channel
from .framework import F16_MAX, Array, Framework, dtype_of
from .passes import Call, Pass

# Rounding can take a sum of f16 values a little past the bound on the exact one.
LIMIT = 0.9 * F16_MAX


def matrix_of(framework: Framework, call: Call, inputs: int, outputs: int) -> Array | None:
    """With a row for each output. None if the weight is packed or quantized."""
    weight = getattr(call.module, "weight", None)
    if weight is None or not framework.can_measure(weight) or weight.ndim != 2 or hasattr(weight, "to_local"):
        return None
    # GPT-2's layer keeps it the other way round.
    weight = weight.T if call.layer.kind == "Conv1D" else weight
    return weight if tuple(weight.shape) == (outputs, inputs) else None


def norms_of(rows: Array) -> list[float]:
    return list(((rows * rows).sum(-1) ** 0.5).tolist())


class Emulator:
    def __init__(self, framework: Framework) -> None:
        self.framework = framework
        # For each weight, of its rows.
        self.largest_norms: dict[tuple[int, int | None], float] = {}

    def emulate(self, channel: Channel, run: Pass, call: Call, operand: Array, result: Any) -> Any:
        """Gives `result` with the rows replaced in which a sum could overflow."""
        framework = self.framework
        is_a_convolution = call.layer.kind.startswith("Conv") and call.layer.kind != "Conv1D"
        if is_a_convolution or run.has_overflowed_in_emulation:
            return result
        inputs, outputs = operand.shape[-1], result.shape[-1]
        weight = matrix_of(framework, call, inputs, outputs)
        if weight is None:
            channel.put({"not-emulated": "packed"})
            return result
        key = (id(call.layer), framework.version_of(call.module.weight))
        if key not in self.largest_norms:
            self.largest_norms[key] = max(norms_of(framework.converted(weight, "float32")))
        # The input must fit too, however small the weights are.
        gain = max(self.largest_norms[key], 1)
        rows = framework.converted(operand, "float32").reshape(-1, inputs)
        norms = norms_of(rows)
        call.is_emulated = all(map(math.isfinite, [gain, *norms]))
        at_risk = [row for row, norm in enumerate(norms) if norm * gain >= LIMIT]
        if not at_risk or not call.is_emulated:
            return result
        sizes = {"k": inputs, "columns": outputs, "rows": len(at_risk)}
        operands = map(framework.to_bytes, [framework.converted(weight, "float16"), rows[at_risk]])
        channel.put({"multiply": sizes | {"input_type": "f32", "kernel": "f16-sums"}}, *operands)
        products = framework.from_bytes(channel.receive(4 * len(at_risk) * outputs), rows).reshape(-1, outputs)
        run.has_overflowed_in_emulation = not framework.measure(products).is_finite
        bias = getattr(call.module, "bias", None)
        if framework.can_measure(bias) and not getattr(call.module, "skip_bias_add", False):
            products = products + framework.converted(bias, "float32")
        replaced = framework.converted(result, dtype_of(result)).reshape(-1, outputs)
        replaced[at_risk] = framework.converted(products, dtype_of(result))
        return replaced.reshape(result.shape)
