"""A model for testing servers that needs no download: a tower with a planted overflow, and a text model.

The tower has two blocks of Qwen2.5-VL-3B's shapes. Its weights are random, but for one channel of the last MLP, which
grows where the image is black. The text model says one sentence whatever it is shown, unless NaN reaches it.
"""

from pathlib import Path

import gguf
import numpy as np

Tensors = dict[str, np.ndarray]

WIDTH, HIDDEN, BLOCKS, PATCH, TEXT_WIDTH = 1280, 3420, 2, 14, 128
# The planted product, as the file and as `vdiag activations` name it.
WEIGHT, GEMM = "v.blk.1.ffn_down.weight", "blocks.1.mlp.down"
SENTENCE = "This is a simple picture with flat colours and clear edges."
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def save(writer: gguf.GGUFWriter, tensors: Tensors, matrices: type) -> None:
    for name, values in tensors.items():
        writer.add_tensor(name, values.astype(matrices if values.ndim > 1 else np.float32))
    writer.add_file_type(int(matrices is np.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_tower() -> Tensors:
    random = np.random.default_rng(0)

    def matrix(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, np.float32) * np.float32(np.prod(shape[1:]) ** -0.5)

    linears = {"mm.0": (4 * WIDTH, 4 * WIDTH), "mm.2": (TEXT_WIDTH, 4 * WIDTH)}
    tensors = {f"v.patch_embd.weight{frame}": matrix(WIDTH, 3, PATCH, PATCH) for frame in ("", ".1")}
    tensors["v.post_ln.weight"] = np.ones(WIDTH)
    for block in (f"v.blk.{index}" for index in range(BLOCKS)):
        tensors |= {f"{block}.{norm}.weight": np.ones(WIDTH) for norm in ("ln1", "ln2")}
        linears |= {f"{block}.attn_{part}": (WIDTH, WIDTH) for part in ("q", "k", "v", "out")}
        linears |= {f"{block}.ffn_{part}": (HIDDEN, WIDTH) for part in ("gate", "up")}
        linears[f"{block}.ffn_down"] = (WIDTH, HIDDEN)
    for name, shape in linears.items():
        tensors |= {f"{name}.weight": matrix(*shape), f"{name}.bias": np.zeros(shape[0])}
    return tensors


def write_tower(path: Path, cause: str, gain: float) -> None:
    """`cause` is what grows with `gain`: the planted product's `output`, a `partial-sum` of it, or its `input`."""
    tensors = random_tower()
    # Channel 0 is positive only where there is little red, and opens every gate of the last MLP.
    tensors["v.patch_embd.weight"][0, 0] = -0.2
    for part in ("gate", "up"):
        tensors[WEIGHT.replace("down", part)][:, 0] += 1
    if cause == "input":
        tensors[WEIGHT.replace("down", "up")] *= gain
        tensors[WEIGHT] /= gain
    else:
        signs = np.where((np.arange(HIDDEN) >= HIDDEN // 2) & (cause == "partial-sum"), -1, 1)
        tensors[WEIGHT][0] = signs * np.abs(tensors[WEIGHT][0]) * gain

    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type("mmproj")
    writer.add_clip_projector_type("qwen2.5vl_merger")
    writer.add_clip_has_vision_encoder(True)
    writer.add_vision_embedding_length(WIDTH)
    writer.add_vision_feed_forward_length(HIDDEN)
    writer.add_vision_block_count(BLOCKS)
    writer.add_vision_head_count(16)
    writer.add_vision_projection_dim(TEXT_WIDTH)
    writer.add_vision_image_size(560)
    writer.add_vision_patch_size(PATCH)
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.25] * 3)
    writer.add_vision_use_silu(True)
    writer.add_vision_n_wa_pattern(BLOCKS)
    save(writer, tensors, np.float16)


def write_text(path: Path) -> None:
    words = [f"▁{word}" for word in SENTENCE.split()]
    markers = ["<|im_end|>", "<|im_start|>", "<|vision_start|>", "<|vision_end|>", "<unk>"]
    # With NaN for logits a server picks token 0, which is "!" in Qwen's vocabulary too.
    tokens = ["!", *words, *markers, *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = gguf.TokenType
    writer = gguf.GGUFWriter(path, "qwen2vl")
    writer.add_block_count(1)
    writer.add_context_length(8192)
    writer.add_embedding_length(TEXT_WIDTH)
    writer.add_feed_forward_length(TEXT_WIDTH)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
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
    predicts = np.eye(len(tokens), TEXT_WIDTH, -1) * (np.arange(TEXT_WIDTH) <= len(words))
    tensors = {"token_embd.weight": np.eye(TEXT_WIDTH)[channels], "output.weight": 2 * predicts}
    tensors |= {f"{name}_norm.weight": np.ones(TEXT_WIDTH) for name in ("output", "blk.0.attn", "blk.0.ffn")}
    tensors |= {f"blk.0.attn_{part}.bias": np.zeros(TEXT_WIDTH) for part in "qkv"}
    random = np.random.default_rng(0)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}.weight"] = random.normal(0, 0.01, (TEXT_WIDTH, TEXT_WIDTH))
    save(writer, tensors, np.float16)
