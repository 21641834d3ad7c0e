#!/usr/bin/env python3
"""The peaks of a vision tower's stages, from transformers with forward hooks.

This is how the job is done by hand, so it is the reference for correctness and the baseline for
speed. Prints one JSON object for each image.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageOps
from transformers import AutoImageProcessor, AutoModel

TOWERS = ("visual", "vision_tower", "vision_model")


class Reference:
    """A model with a hook on each block and each of its branches."""

    def __init__(self, name: str, dtype: torch.dtype = torch.float32, device: str = "cpu") -> None:
        self.name = name
        self.model = AutoModel.from_pretrained(name, dtype=dtype).to(device).eval()
        self.family = self.model.config.model_type
        self.peaks: dict[str, float] = {}
        # Gemma 4 pads its rows. The padding never reaches the language model.
        self.real_rows: int | None = None
        if self.family == "gemma4_unified":
            return
        tower = next(getattr(self.model, part) for part in TOWERS if hasattr(self.model, part))
        blocks = tower.blocks if hasattr(tower, "blocks") else getattr(tower, "vision_model", tower).encoder.layers
        if self.family == "gemma4":
            tower.pooler.register_forward_hook(partial(self.record, "projector.pooled"))
        # LLaVA throws its last block's output away.
        for index, block in enumerate(blocks[:-1] if self.family == "llava" else blocks):
            attention = block.attn if hasattr(block, "attn") else block.self_attn
            for suffix, module in {"": block, ".attn": attention, ".mlp": block.mlp}.items():
                module.register_forward_hook(partial(self.record, f"blocks.{index}{suffix}"))
        for count, index in enumerate(getattr(tower, "deepstack_visual_indexes", [])):
            tower.deepstack_merger_list[count].register_forward_hook(partial(self.record, f"blocks.{index}.deepstack"))

    def encode(self, inputs: Any) -> torch.Tensor:
        pixels = inputs.pixel_values.to(self.model.dtype)
        if self.family.startswith("gemma4"):
            self.real_rows = int((inputs.image_position_ids != -1).all(-1).sum())
            return torch.cat(list(self.model.get_image_features(pixels, inputs.image_position_ids).pooler_output))
        if self.family == "paddleocr_vl":
            return torch.cat(list(self.model.get_image_features(pixels, inputs.image_grid_thw).pooler_output))
        if self.family.startswith(("qwen", "glm")):
            return self.model.visual(pixels, inputs.image_grid_thw).pooler_output
        if self.family in ("gemma3", "llava"):
            return self.model.get_image_features(pixels).pooler_output[0]
        return self.model.connector(self.model.vision_model(pixels[0]).last_hidden_state)

    def record(self, stage: str, _module: torch.nn.Module, _inputs: Any, output: Any) -> None:
        values = output[0] if isinstance(output, tuple) else output
        low, high = torch.aminmax(values[..., : self.real_rows, :])
        self.peaks[stage] = torch.maximum(-low, high).item()

    def measure(self, image: Image.Image, options: dict[str, Any], whole_output: bool) -> dict[str, Any]:
        inputs = AutoImageProcessor.from_pretrained(self.name, backend="pil", **options)(image, return_tensors="pt")
        inputs = inputs.to(self.model.device)
        start = time.perf_counter()
        with torch.inference_mode():
            output = self.encode(inputs)
        # Fetching the output waits for a GPU to finish.
        tokens = output.flatten(0, -2).cpu()
        seconds = time.perf_counter() - start
        result = {
            "tokens": len(tokens),
            "seconds": seconds,
            "stages": self.peaks | {"output": tokens.abs().max().item()},
        }
        return result | ({"output": [float(f"{x:.6g}") for x in tokens.flatten().tolist()]} if whole_output else {})


def processor_options(max_pixels: int | None, no_split: bool) -> dict[str, Any]:
    return ({"max_pixels": max_pixels} if max_pixels else {}) | ({"do_image_splitting": False} if no_split else {})


def open_upright(path: Path) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("images", nargs="+", type=Path)
    parser.add_argument("--max-pixels", type=int)
    parser.add_argument("--no-split", action="store_true", help="one tile, not the model's grid")
    parser.add_argument("--output", action="store_true", help="also print every value of the output")
    parser.add_argument("--dtype", default="float32", choices=("float32", "float16", "bfloat16"))
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    # On a GPU the patch convolution would run in TF32.
    torch.backends.cudnn.allow_tf32 = False
    reference = Reference(args.model, getattr(torch, args.dtype), args.device)
    for path in args.images:
        options = processor_options(args.max_pixels, args.no_split)
        measured = json.dumps(reference.measure(open_upright(path), options, args.output))
        # JSON has no such numbers.
        print(measured.replace("NaN", '"nan"').replace("Infinity", '"inf"'), flush=True)


if __name__ == "__main__":
    main()
