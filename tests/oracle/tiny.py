#!/usr/bin/env python3
"""Write a tiny random-weight checkpoint of each family, and what transformers makes of some images.

Each image is SOURCE resized with Pillow's bicubic filter. OUT_DIR/FAMILY/expected.json has the cases.
"""

import argparse
import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf
from PIL import Image

from hooks import Reference, open_upright, processor_options

# GLM-4V's first draws amplify f16's roundings so much that two orders of summation differ by over 3%.
SEED_OFFSETS = {"glm4v": 2}


class Case(NamedTuple):
    size: tuple[int, int]
    purpose: str
    max_pixels: int | None = None
    no_split: bool = False
    whole_output: bool = False


CASES = {
    "qwen2_5_vl": [
        Case((224, 112), "whole windows"),
        Case((210, 154), "ties that round up, and partial windows", whole_output=True),
        Case((182, 294), "ties that round down, and partial windows on both edges"),
        Case((30, 20), "below the least area"),
        Case((900, 700), "above the greatest area"),
        Case((600, 9), "a side that rounds to nothing"),
        Case((500, 333), "a limit of the user's", max_pixels=50_000),
    ],
    "idefics3": [
        Case((200, 90), "a wide grid", whole_output=True),
        Case((91, 400), "a tall grid, with an odd side made even"),
        Case((64, 64), "enlarged to a square grid"),
        Case((300, 170), "one tile", no_split=True),
    ],
    "qwen2_vl": [
        Case((210, 100), "both sides resized", whole_output=True),
        Case((500, 333), "a limit of the user's", max_pixels=50_000),
    ],
    "qwen3_vl": [
        Case((300, 90), "positions stretched one way and shrunk the other", whole_output=True),
        Case((192, 192), "the table's own size"),
        Case((20, 30), "below the least area"),
    ],
    "qwen3_5": [Case((300, 90), "resized positions", whole_output=True), Case((20, 30), "below the least area")],
    "gemma4": [
        Case((200, 90), "enlarged to fill its tokens", whole_output=True),
        Case((700, 1100), "shrunk to fill them"),
        Case((900, 9), "one row of tokens"),
    ],
    # transformers resizes these with torchvision alone, so each has a size that stays.
    "gemma4_unified": [Case((120, 84), "wide", whole_output=True), Case((60, 168), "tall")],
    "glm4v": [
        Case((300, 60), "positions stretched one way and shrunk the other", whole_output=True),
        Case((900, 700), "above the greatest area, which counts two time steps"),
        Case((155, 20), "a side shorter than a token"),
    ],
    "glm_ocr": [Case((210, 100), "both sides resized", whole_output=True), Case((30, 29), "below the least area")],
    "paddleocr_vl": [
        Case((300, 60), "positions stretched one way and shrunk the other", whole_output=True),
        Case((900, 700), "above the greatest area"),
        Case((20, 155), "a side shorter than a token"),
    ],
    "gemma3": [Case((200, 90), "stretched", whole_output=True), Case((112, 112), "the tower's own size")],
    "llava": [
        Case((201, 90), "a wide image, with an odd crop"),
        Case((50, 121), "a tall image, enlarged", whole_output=True),
    ],
}


def families() -> dict[str, tuple[Any, Any]]:
    """Each family's model config and image processor. An MLP of 68, like Qwen's 3420, is no multiple of 8."""
    text = {"vocab_size": 32, "hidden_size": 24, "intermediate_size": 8, "num_hidden_layers": 1}
    text |= {
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    mrope = text | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 2, 2]}}
    tower = {"hidden_size": 32, "intermediate_size": 68, "patch_size": 14}
    qwen = tower | {"depth": 3, "num_heads": 2, "out_hidden_size": 24, "fullatt_block_indexes": [1]}
    # 88 is no multiple of the patch, like SmolVLM 2.2B's 384.
    siglip = tower | {"num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 88}
    square = tower | {"num_hidden_layers": 3, "num_attention_heads": 2}
    qwen2 = {"embed_dim": 16, "mlp_ratio": 3, "depth": 3, "num_heads": 2, "hidden_size": 24}
    small = {"hidden_size": 16, "intermediate_size": 36, "depth": 3, "num_heads": 2, "out_hidden_size": 24}
    qwen3 = small | {"num_position_embeddings": 144, "deepstack_visual_indexes": [0, 2]}
    areas = {"shortest_edge": 56 * 56, "longest_edge": 640 * 640}
    gemma4 = {"hidden_size": 32, "intermediate_size": 68, "num_hidden_layers": 3, "patch_size": 8, "head_dim": 16}
    gemma4 |= {"num_attention_heads": 2, "num_key_value_heads": 2, "position_embedding_size": 256}
    gemma4 |= {"standardize": True, "use_clipped_linears": True}
    gemma4_text = text | {"head_dim": 12, "global_head_dim": 12}
    unified = {"patch_size": 4, "mm_embed_dim": 32, "output_proj_dims": 32, "mm_posemb_size": 128}
    return {
        "qwen3_5": (
            hf.Qwen3_5Config(
                text_config=mrope | {"head_dim": 12, "layer_types": ["full_attention"]},
                vision_config=small | {"num_position_embeddings": 144},
            ),
            hf.Qwen2VLImageProcessor(size=areas, patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3),
        ),
        "gemma4": (
            hf.Gemma4Config(text_config=gemma4_text | {"hidden_size_per_layer_input": 0}, vision_config=gemma4),
            hf.Gemma4ImageProcessor(max_soft_tokens=70, patch_size=8),
        ),
        "gemma4_unified": (
            hf.Gemma4UnifiedConfig(text_config=gemma4_text, vision_config=unified),
            hf.Gemma4UnifiedImageProcessor(max_soft_tokens=70, patch_size=4),
        ),
        "glm4v": (
            hf.Glm4vConfig(text_config=mrope, vision_config=small | {"image_size": 112}),
            hf.Glm4vImageProcessor(size=areas),
        ),
        "glm_ocr": (hf.GlmOcrConfig(text_config=mrope, vision_config=small), hf.Glm46VImageProcessor(size=areas)),
        "paddleocr_vl": (
            hf.PaddleOCRVLConfig(text_config=mrope | {"head_dim": 12}, vision_config=siglip),
            hf.PaddleOCRVLImageProcessor(size=areas),
        ),
        "qwen2_vl": (hf.Qwen2VLConfig(text_config=mrope, vision_config=qwen2), hf.Qwen2VLImageProcessor(size=areas)),
        "qwen3_vl": (
            hf.Qwen3VLConfig(text_config=mrope | {"head_dim": 12}, vision_config=qwen3),
            hf.Qwen2VLImageProcessor(size=areas, patch_size=16, image_mean=[0.5] * 3, image_std=[0.5] * 3),
        ),
        "gemma3": (
            hf.Gemma3Config(
                text_config=text | {"head_dim": 12},
                vision_config=square | {"image_size": 112, "vision_use_head": False},
                mm_tokens_per_image=4,
            ),
            hf.Gemma3ImageProcessor(size={"height": 112, "width": 112}),
        ),
        "llava": (
            hf.LlavaConfig(
                text_config=text | {"model_type": "llama"},
                vision_config=square | {"model_type": "clip_vision_model", "image_size": 84, "num_hidden_layers": 4},
            ),
            hf.CLIPImageProcessor(size={"shortest_edge": 84}, crop_size={"height": 84, "width": 84}),
        ),
        "qwen2_5_vl": (
            hf.Qwen2_5_VLConfig(text_config=mrope, vision_config=qwen),
            hf.Qwen2VLImageProcessor(size=areas),
        ),
        "idefics3": (
            hf.Idefics3Config(text_config=text, vision_config=siglip, scale_factor=3, pad_token_id=0),
            hf.Idefics3ImageProcessor(size={"longest_edge": 264}, max_image_size={"longest_edge": 88}),
        ),
    }


def randomise(model: torch.nn.Module) -> None:
    """Default weights leave norms at 1, biases at 0 and attention flat, which would hide most mistakes."""
    for key, weight in model.named_parameters():
        if weight.dim() == 1:
            weight.data.normal_(1.0 if key.endswith("weight") else 0.0, 0.3)
        else:
            weight.data.normal_(0.0, 1.5 * weight[0].numel() ** -0.5)
    # Gemma 4's limits and statistics are buffers. These limits cut off some of the values, more on one side.
    for key, buffer in model.named_buffers():
        if key.endswith(("input_min", "input_max")):
            # Linears that share an input have the same limits, as calibration gives them. Old ggml clips it in place.
            buffer.fill_(-2.0 if key.endswith("min") else 3.0)
        elif key.endswith(("output_min", "output_max")):
            buffer.uniform_(*((-3.0, -2.0) if key.endswith("min") else (3.0, 5.0)))
        elif key.endswith(("std_bias", "std_scale")):
            buffer.normal_(1.0, 0.3)


def expected(reference: Reference, source: Image.Image, case: Case) -> dict[str, Any]:
    image = source.resize(case.size, Image.Resampling.BICUBIC)
    measured = reference.measure(image, processor_options(case.max_pixels, case.no_split), case.whole_output)
    del measured["seconds"]
    flags = (["--max-pixels", str(case.max_pixels)] if case.max_pixels else []) + ["--no-split"] * case.no_split
    return {"purpose": case.purpose, "size": "{}x{}".format(*case.size), "flags": flags} | measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--families", nargs="+", default=list(CASES))
    args = parser.parse_args()

    for name in args.families:
        config, processor = families()[name]
        folder = args.out / name
        torch.manual_seed(args.seed + SEED_OFFSETS.get(name, 0))
        model = hf.AutoModelForImageTextToText.from_config(config)
        randomise(model)
        model.to(torch.bfloat16).save_pretrained(folder)
        processor.save_pretrained(folder)
        (folder / "generation_config.json").unlink()
        reference = Reference(str(folder))
        cases = [json.dumps(expected(reference, open_upright(args.source), case)) for case in CASES[name]]
        (folder / "expected.json").write_text("[\n" + ",\n".join(cases) + "\n]\n")


if __name__ == "__main__":
    main()
