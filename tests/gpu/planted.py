#!/usr/bin/env python3
"""Models for testing servers that need no download: a tower with a planted overflow, and a text model.

The tower's weights are random, but for one channel of its second MLP, which grows where the image is black. The text
model says one sentence whatever it is shown, unless NaN reaches it.

As a program, it writes text.gguf and tower.gguf with Qwen2.5-VL-3B's shapes and no fault.
"""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import gguf
import numpy as np

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Shape:
    width: int = 1280
    hidden: int = 3420
    heads: int = 16
    blocks: int = 2
    text_width: int = 128
    text_hidden: int = 128
    text_blocks: int = 1


# The tower's blocks are Qwen2.5-VL-3B's.
USUAL = Shape()
SMALL = Shape(width=128, hidden=256, heads=2)
QWEN_3B = Shape(blocks=32, text_width=2048, text_hidden=11_008, text_blocks=36)

PATCH, TEXT_HEAD = 14, 128
# The planted product, as the file and as `vdiag activations` name it, and that of the text model.
WEIGHT, GEMM, TEXT_WEIGHT = "v.blk.1.ffn_down.weight", "blocks.1.mlp.down", "blk.0.ffn_down.weight"
# It must fit the good image, or a healthy server would count as wrong.
SENTENCE = "This is a simple picture with one red circle and clear edges."
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save(writer: gguf.GGUFWriter, tensors: Tensors) -> None:
    for name, values in tensors.items():
        writer.add_tensor(name, values.astype(np.float16 if values.ndim > 1 else np.float32, copy=False))
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_tower(shape: Shape) -> Tensors:
    random, width, hidden = np.random.default_rng(0), shape.width, shape.hidden

    def matrix(*sizes: int) -> np.ndarray:
        return random.standard_normal(sizes, np.float32) * np.float32(np.prod(sizes[1:]) ** -0.5)

    linears = {"mm.0": (4 * width, 4 * width), "mm.2": (shape.text_width, 4 * width)}
    tensors = {f"v.patch_embd.weight{frame}": matrix(width, 3, PATCH, PATCH) for frame in ("", ".1")}
    tensors["v.post_ln.weight"] = np.ones(width)
    for block in (f"v.blk.{index}" for index in range(shape.blocks)):
        tensors |= {f"{block}.{norm}.weight": np.ones(width) for norm in ("ln1", "ln2")}
        linears |= {f"{block}.attn_{part}": (width, width) for part in ("q", "k", "v", "out")}
        linears |= {f"{block}.ffn_{part}": (hidden, width) for part in ("gate", "up")}
        linears[f"{block}.ffn_down"] = (width, hidden)
    for name, sizes in linears.items():
        tensors |= {f"{name}.weight": matrix(*sizes), f"{name}.bias": np.zeros(sizes[0])}
    return tensors


def write_tower(path: Path, cause: str, gain: float, shape: Shape = USUAL) -> None:
    """`cause` is what grows with `gain`: the planted product's `output`, a `partial-sum` of it, or its `input`."""
    tensors = random_tower(shape)
    # Channel 0 is positive only where there is little red, and opens every gate of the planted MLP.
    tensors["v.patch_embd.weight"][0, 0] = -0.2
    for part in ("gate", "up"):
        tensors[WEIGHT.replace("down", part)][:, 0] += 1
    if cause == "input":
        tensors[WEIGHT.replace("down", "up")] *= gain
        tensors[WEIGHT] /= gain
    else:
        signs = np.where((np.arange(shape.hidden) >= shape.hidden // 2) & (cause == "partial-sum"), -1, 1)
        tensors[WEIGHT][0] = signs * np.abs(tensors[WEIGHT][0]) * gain
    save_tower(path, tensors, shape)


def save_tower(path: Path, tensors: Tensors, shape: Shape) -> None:
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type("mmproj")
    writer.add_clip_projector_type("qwen2.5vl_merger")
    writer.add_clip_has_vision_encoder(True)
    writer.add_vision_embedding_length(shape.width)
    writer.add_vision_feed_forward_length(shape.hidden)
    writer.add_vision_block_count(shape.blocks)
    writer.add_vision_head_count(shape.heads)
    writer.add_vision_projection_dim(shape.text_width)
    writer.add_vision_image_size(560)
    writer.add_vision_patch_size(PATCH)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.25] * 3)
    writer.add_vision_use_silu(True)
    writer.add_vision_n_wa_pattern(min(shape.blocks, 8))
    save(writer, tensors)


def plant_in_the_text(tensors: Tensors, cause: str, channels: int) -> None:
    """Each fault overflows a sum that only one kind of kernel keeps in f16. In f32 it changes no reply.

    A token sets one of the first `channels`, which the norm scales to the root of the width.
    """
    width = len(tensors["output_norm.weight"])
    if cause.endswith("attention-sum"):
        # Every key gets the same weight, so the last value's sum grows with the prompt.
        tensors["blk.0.attn_q.weight"] *= 0
        tensors["blk.0.attn_v.bias"][-1] = 40_000
        tensors["blk.0.attn_output.weight"][:, -1] = 0
        return
    if cause == "cache-sum":
        # The Hadamard rotation of a quantized cache spreads this over blocks of one sign, whose sums pass the ceiling.
        tensors["blk.0.attn_q.bias"][32] = 28_000
        return
    # Every hidden unit is then about 4,000.
    for part in ("gate", "up"):
        tensors[TEXT_WEIGHT.replace("down", part)][:] = (np.arange(width) < channels) * (4000 / width) ** 0.5
    tensors[TEXT_WEIGHT] *= 0
    if cause == "partial-sum":
        tensors[TEXT_WEIGHT][-1] = np.resize([32, -32], tensors[TEXT_WEIGHT].shape[1])


def make_undecided(tensors: Tensors, blocks: int) -> None:
    """Gives the blocks a say and the other tokens a chance, so that rounding moves the log-probabilities."""
    random = np.random.default_rng(1)
    width = len(tensors["output_norm.weight"])
    for name, values in tensors.items():
        if name.startswith("blk.") and values.ndim == 2:
            gain = 0.8 / (2 * blocks) ** 0.5 if "attn_output" in name or "ffn_down" in name else 1
            tensors[name] = random.normal(0, gain / values.shape[1] ** 0.5, values.shape).astype(np.float16)
    tensors["token_embd.weight"] *= width**0.5
    rivals = random.normal(0, 1.5, tensors["output.weight"].shape)
    tensors["output.weight"] = (5 * tensors["output.weight"] + rivals) / width**0.5


def write_text(path: Path, cause: str | None = None, shape: Shape = USUAL, quantized_as: str | None = None) -> None:
    """`cause` is a `block-sum`, a `cache-sum` for a Q4_1 cache, an `attention-sum` or a vector's `partial-sum`.

    Or it is `undecided`, which is no fault. A `last-attention-sum` has no later block to keep its NaN in the KV cache.
    A GPU may sum in f32 for a single token, and then only the reply's first token is spoilt.
    """
    if cause == "attention-sum":
        shape = replace(shape, text_blocks=2)
    words = [f"▁{word}" for word in SENTENCE.split()]
    markers = ["<|im_end|>", "<|im_start|>", "<|vision_start|>", "<|vision_end|>", "<unk>"]
    # With NaN for logits a server picks token 0, which is "!" in Qwen's vocabulary too.
    tokens = ["!", *words, *markers, *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds, width, hidden = gguf.TokenType, shape.text_width, shape.text_hidden
    cached = min(width, 2 * TEXT_HEAD)
    writer = gguf.GGUFWriter(path, "qwen2vl")
    writer.add_block_count(shape.text_blocks)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(width // TEXT_HEAD)
    writer.add_head_count_kv(cached // TEXT_HEAD)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_dimension_sections([16, 24, 24, 0])
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.NORMAL] * (1 + len(words)) + [kinds.CONTROL] * len(markers) + [kinds.BYTE] * 256)
    writer.add_eos_token_id(tokens.index("<|im_end|>"))
    writer.add_bos_token_id(tokens.index("<|im_start|>"))
    writer.add_unk_token_id(tokens.index("<unk>"))
    writer.add_add_bos_token(False)
    writer.add_chat_template(CHATML)

    # Word n sets channel n, and any other token channel 0. Channel n predicts the token after word n.
    channels = [index if token in words else 0 for index, token in enumerate(tokens)]
    predicts = np.eye(len(tokens), width, -1) * (np.arange(width) <= len(words))
    tensors = {"token_embd.weight": np.eye(width)[channels], "output.weight": 2 * predicts}
    tensors["output_norm.weight"] = np.ones(width)

    # The blocks add next to nothing to the stream, so they may all be alike.
    random = np.random.default_rng(0)
    block = {f"{name}_norm.weight": np.ones(width) for name in ("attn", "ffn")}
    linears = {"attn_q": (width, width), "attn_k": (cached, width), "attn_v": (cached, width)}
    block |= {f"{name}.bias": np.zeros(sizes[0]) for name, sizes in linears.items()}
    linears |= {"attn_output": (width, width), "ffn_down": (width, hidden)}
    linears |= {f"ffn_{part}": (hidden, width) for part in ("gate", "up")}
    for name, sizes in linears.items():
        block[f"{name}.weight"] = random.normal(0, 1.28 / width, sizes).astype(np.float16)
    tensors |= {f"blk.{index}.{name}": values for index in range(shape.text_blocks) for name, values in block.items()}

    if cause == "undecided":
        make_undecided(tensors, shape.text_blocks)
    elif cause:
        plant_in_the_text(tensors, cause, 1 + len(words))
    matrices = [name for name, values in tensors.items() if name.startswith("blk.") and values.ndim == 2]
    types = dict.fromkeys(matrices, quantized_as) if quantized_as else {}
    if cause == "block-sum":
        # This type's kernels keep such sums on a CPU too.
        types[TEXT_WEIGHT] = "Q4_1"
    for name, type_name in types.items():
        stored = gguf.GGMLQuantizationType[type_name]
        writer.add_tensor(name, gguf.quants.quantize(tensors.pop(name).astype(np.float32), stored), raw_dtype=stored)
    save(writer, tensors)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--blocks", type=int, default=QWEN_3B.blocks, help="the text model keeps its 9 to every 8")
    args = parser.parse_args()
    shape = replace(QWEN_3B, blocks=args.blocks, text_blocks=args.blocks * QWEN_3B.text_blocks // QWEN_3B.blocks)
    args.folder.mkdir(parents=True, exist_ok=True)
    write_text(args.folder / "text.gguf", None, shape)
    write_tower(args.folder / "tower.gguf", "output", 1, shape)


if __name__ == "__main__":
    main()
