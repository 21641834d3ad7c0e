"""What two runs are compared by. A row is summed as `fingerprint.rs` in `vdiag-numerics` does it."""

import functools
import struct
from collections.abc import Sequence
from typing import Any

from .channel import Channel
from .framework import Array, Framework, dtype_of, short_dtype_of
from .passes import Call

BUCKETS = 8
TOKEN_TABLES = {"embed_tokens", "wte", "word_embeddings", "tok_embeddings", "embed_in", "shared"}


@functools.cache
def seeded_signs(count: int) -> bytes:
    def sign_at(place: int) -> float:
        number = (place + 0x9E3779B97F4A7C15) % 2**64
        number = (number ^ number >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        number = (number ^ number >> 27) * 0x94D049BB133111EB % 2**64
        return -1 if number >> 63 else 1

    return struct.pack(f"{count}f", *map(sign_at, range(count)))


def prints_of(framework: Framework, rows: Array) -> bytes:
    signed = rows * framework.from_bytes(bytearray(seeded_signs(rows.shape[1])), rows)
    buckets = [signed[:, bucket::BUCKETS].sum(-1) for bucket in range(BUCKETS)]
    return framework.to_bytes(framework.as_columns([*buckets, (rows * rows).sum(-1)]))


def send_what_goes_in(framework: Framework, channel: Channel, call: Call, args: Sequence[Any]) -> None:
    module, layer = call.module, call.layer
    first = args[0] if args and framework.is_array(args[0]) else None
    if layer.path.rpartition(".")[2] in TOKEN_TABLES and first is not None and "int" in dtype_of(first):
        tokens = framework.converted(first, "int64").reshape(-1)
        channel.put({"tokens": tokens.shape[0]}, framework.to_bytes(tokens))
    elif layer.kind.startswith("Conv2d") and layer.part == "vision" and first is not None and first.ndim == 4:
        pixels = framework.channels_first(framework.converted(first, "float32"))
        tiles, channels, height, width = pixels.shape
        if channels == 3:
            channel.put({"pixels": {"width": width, "height": height, "tiles": tiles}}, framework.to_bytes(pixels))
    elif "Norm" in layer.kind:
        send_a_parameter(channel, "norm-epsilon", getattr(module, "variance_epsilon", getattr(module, "eps", None)))
    elif "Rotary" in layer.kind or "RoPE" in layer.kind:
        settings = getattr(getattr(module, "config", None), "rope_parameters", None) or {}
        send_a_parameter(channel, "rope-base", getattr(module, "base", settings.get("rope_theta")))


def send_a_parameter(channel: Channel, name: str, value: object) -> None:
    if isinstance(value, int | float):
        channel.put({"parameter": {"name": name, "value": value}})


def send_a_product(framework: Framework, channel: Channel, call: Call, operand: Array, result: Array) -> None:
    module, layer = call.module, call.layer
    if operand.shape[:-1] != result.shape[:-1] or (layer.kind.startswith("Conv") and layer.kind != "Conv1D"):
        return
    inputs, outputs = (framework.converted(one, "float32").reshape(-1, one.shape[-1]) for one in (operand, result))
    # ggml adds the bias in a later operation.
    bias = getattr(module, "bias", None)
    if framework.can_measure(bias) and not getattr(module, "skip_bias_add", False):
        outputs = outputs - framework.converted(bias, "float32")
    weight = getattr(module, "weight", None)
    is_quantized = weight is None or short_dtype_of(weight) not in ("f16", "bf16", "f32", "f64")
    of_the_input = prints_of(framework, inputs)
    for name, columns in layer.weights:
        part = outputs[:, columns] if columns else outputs
        (rows, width), head = part.shape, layer.model.head_size
        prints = [of_the_input, prints_of(framework, part)]
        # For Llama and its kin, GGUF takes turns between the two halves of each head.
        if name.split(".")[-2:-1] in (["q_proj"], ["k_proj"]) and head and head % 2 == width % head == 0:
            prints.append(prints_of(framework, part.reshape(rows, -1, 2, head // 2).swapaxes(2, 3).reshape(rows, -1)))
        event = {
            "weight": name,
            "part": layer.part,
            "stored": "quantized" if is_quantized else short_dtype_of(result),
            "widths": [inputs.shape[1], width],
            "rows": rows,
            "is_interleaved_too": len(prints) == 3,
        }
        channel.put({"fingerprints": event}, *prints)
    channel.flush()
