#!/usr/bin/env python3
"""Write a checkpoint's tower as an f32 mmproj file, and a text model just good enough for llama.cpp to load it.

The `gguf` package chooses the tensor names and writes the files. OUT_DIR gets mmproj.gguf and text.gguf.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors.torch import load_file

PROJECTORS = {
    "qwen2_vl": "qwen2vl_merger",
    "qwen2_5_vl": "qwen2.5vl_merger",
    "qwen3_vl": "qwen3vl_merger",
    "qwen3_5": "qwen3vl_merger",
    "gemma3": "gemma3",
    "gemma4": "gemma4v",
    "gemma4_unified": "gemma4uv",
    "glm4v": "glm4v",
    "glm_ocr": "glm4v",
    "paddleocr_vl": "paddleocr",
    "idefics3": "idefics3",
    "llava": "mlp",
}
# What llama.cpp's converter renames by hand.
RENAMED = {
    "visual.merger.norm": "v.post_ln",
    "visual.merger.linear_fc1": "mm.0",
    "visual.merger.linear_fc2": "mm.2",
    "multi_modal_projector.linear_1": "mm.0",
    "multi_modal_projector.linear_2": "mm.2",
    "multi_modal_projector.mm_input_projection_weight": "mm.input_projection.weight",
    "visual.pos_embed": "v.position_embd",
    "vision_tower.patch_embedder.position_embedding_table": "v.position_embd.weight",
    "vision_embedder.patch_ln": "v.patch_norm.",
    "vision_embedder.pos_norm": "v.patch_norm.3",
    "vision_embedder.patch_dense": "v.patch_embd",
    "vision_embedder.pos_embedding": "v.position_embd.weight",
}
SUFFIXES = (".weight", ".bias", ".input_min", ".input_max", ".output_min", ".output_max")


def as_llama_cpp_lays_out(name: str, data: np.ndarray) -> np.ndarray:
    """Gemma 4 keeps a patch's values pixel by pixel, and llama.cpp takes them channel by channel."""
    if name.endswith(("input_proj.weight", "patch_dense.weight", "patch_ln1.weight", "patch_ln1.bias")):
        side = int((data.shape[-1] // 3) ** 0.5)
        by_channel = np.moveaxis(data.reshape(*data.shape[:-1], side, side, 3), -1, -3)
        return by_channel if "input_proj" in name else by_channel.reshape(data.shape)
    if name.endswith("pos_embedding"):
        return data.swapaxes(0, 1)
    return np.atleast_1d(data + ("soft_emb_norm" in name))


def tower_tensors(source: Path, config: dict[str, Any]) -> Iterator[tuple[str, np.ndarray]]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 64)
    family, renamed = config["model_type"], dict(RENAMED)
    for count, block in enumerate(config["vision_config"].get("deepstack_visual_indexes", [])):
        for old, new in {"norm": "norm", "linear_fc1": "fc1", "linear_fc2": "fc2"}.items():
            renamed[f"visual.deepstack_merger_list.{count}.{old}"] = f"v.deepstack.{block}.{new}"

    def mapped(name: str) -> str:
        by_hand = (name.replace(old, new) for old, new in renamed.items() if name.startswith(old))
        inner = name if "vision_model" in name else name.replace("vision_tower.", "vision_tower.vision_model.")
        if family == "gemma4":
            inner = name.replace("vision_tower.encoder.", "vision_model.model.").replace(".linear.", ".")
        elif family == "paddleocr_vl":
            inner = name.removeprefix("visual.")
        found = (names.get_name(prefix + inner, SUFFIXES) for prefix in ("", "model."))
        return next(filter(None, [*by_hand, *found]))

    for key, tensor in load_file(source / "model.safetensors").items():
        name, data = key.removeprefix("model."), tensor.float().numpy()
        is_vision = name.startswith(("vis", "connector", "multi_modal", "embed_vision", "mlp_AR"))
        if not is_vision or (family == "llava" and "post_layernorm" in name):
            continue
        if data.ndim == 5:
            yield "v.patch_embd.weight", data[:, :, 0]
            yield "v.patch_embd.weight.1", data[:, :, 1]
        elif ".qkv." in name and family.startswith("qwen2"):
            yield from zip((mapped(name.replace("qkv", part)) for part in "qkv"), np.split(data, 3), strict=True)
        else:
            yield mapped(name), as_llama_cpp_lays_out(name, data)


def describe(writer: gguf.GGUFWriter, config: dict[str, Any], processor: dict[str, Any]) -> None:
    family, vision = config["model_type"], config["vision_config"]
    writer.add_clip_projector_type(PROJECTORS[family])
    writer.add_clip_has_vision_encoder(True)
    writer.add_vision_embedding_length(
        next(vision[key] for key in ("embed_dim", "mm_embed_dim", "hidden_size") if key in vision)
    )
    writer.add_vision_feed_forward_length(vision.get("intermediate_size", 3072))
    writer.add_vision_block_count(
        vision.get("depth", vision.get("num_hidden_layers", 0 if "unified" in family else 12))
    )
    writer.add_vision_head_count(vision.get("num_heads", vision.get("num_attention_heads", 0)))
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_image_size(vision.get("image_size", 560))
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_attention_layernorm_eps(vision.get("layer_norm_eps", vision.get("rms_norm_eps", 1e-6)))
    writer.add_vision_image_mean(processor["image_mean"])
    writer.add_vision_image_std(processor["image_std"])
    if family == "qwen2_5_vl":
        writer.add_vision_use_silu(True)
        writer.add_vision_n_wa_pattern(vision["fullatt_block_indexes"][0] + 1)
    elif family.startswith("glm"):
        writer.add_vision_use_silu(True)
    elif family not in ("qwen2_vl", "llava"):
        writer.add_vision_use_gelu(True)
    if family == "paddleocr_vl":
        writer.add_vision_min_pixels(processor["size"]["shortest_edge"])
        writer.add_vision_max_pixels(processor["size"]["longest_edge"])
    if family == "idefics3":
        writer.add_vision_projector_scale_factor(config["scale_factor"])
        writer.add_vision_preproc_image_size(processor["size"]["longest_edge"])


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_text(path: Path, width: int) -> None:
    """One random block and a vocabulary of bytes and of the markers between SmolVLM's tiles."""
    markers = ["\n\n", "<fake_token_around_image>", "<global-img>"]
    tokens = ["<unk>", "<s>", "</s>", *markers, *(f"<0x{byte:02X}>" for byte in range(256))]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(1)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL] * 3 + [gguf.TokenType.USER_DEFINED] * 3 + [gguf.TokenType.BYTE] * 256
    )
    shapes = {"token_embd": (len(tokens), width)}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (width,))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        shapes[f"blk.0.{name}"] = (width, width)
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(np.float32))
    finish(writer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a checkpoint folder")
    parser.add_argument("out", type=Path)
    parser.add_argument("--f16", action="store_true", help="store the GEMMs' weights in f16")
    parser.add_argument("--layer-scales", action="store_true", help="add a random scale to each block and branch")
    parser.add_argument("--limits", nargs=2, type=int, metavar=("MIN", "MAX"), help="state limits on the area")
    parser.add_argument("--unnamed-activation", action="store_true", help="as Gemma 4's first files")
    args = parser.parse_args()
    config, processor = (json.loads((args.source / f"{name}config.json").read_text()) for name in ("", "preprocessor_"))

    args.out.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(args.out / "mmproj.gguf", "clip")
    describe(writer, config, processor)
    for name, data in tower_tensors(args.source, config):
        writer.add_tensor(name, np.ascontiguousarray(data, np.float16 if args.f16 and data.ndim == 2 else None))
    if args.layer_scales:
        random, vision = np.random.default_rng(0), config["vision_config"]
        for block in range(vision["num_hidden_layers"]):
            for name, count in {"ls1": vision["hidden_size"], "ls2": vision["hidden_size"], "out_scale": 1}.items():
                writer.add_tensor(f"v.blk.{block}.{name}.weight", random.uniform(0.3, 2, count).astype(np.float32))
    if args.limits:
        writer.add_vision_min_pixels(args.limits[0])
        writer.add_vision_max_pixels(args.limits[1])
    if args.unnamed_activation:
        del writer.kv_data[0]["clip.use_gelu"]
    finish(writer)
    outputs = 1 + len(config["vision_config"].get("deepstack_visual_indexes", []))
    write_text(args.out / "text.gguf", config["text_config"]["hidden_size"] * outputs)


if __name__ == "__main__":
    main()
