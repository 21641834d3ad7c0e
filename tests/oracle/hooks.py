#!/usr/bin/env python3
"""The peaks of a vision tower's stages, from transformers in f32 with forward hooks.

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


class Reference:
    """A model with a hook on each block and each of its branches."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        self.is_qwen = self.model.config.model_type == "qwen2_5_vl"
        self.peaks: dict[str, float] = {}
        blocks = self.model.visual.blocks if self.is_qwen else self.model.vision_model.encoder.layers
        for index, block in enumerate(blocks):
            attention = block.attn if self.is_qwen else block.self_attn
            for suffix, module in {"": block, ".attn": attention, ".mlp": block.mlp}.items():
                module.register_forward_hook(partial(self.record, f"blocks.{index}{suffix}"))

    def record(self, stage: str, _module: torch.nn.Module, _inputs: Any, output: Any) -> None:
        low, high = torch.aminmax(output[0] if isinstance(output, tuple) else output)
        self.peaks[stage] = torch.maximum(-low, high).item()

    def measure(self, image: Image.Image, options: dict[str, Any], whole_output: bool) -> dict[str, Any]:
        inputs = AutoImageProcessor.from_pretrained(self.name, backend="pil", **options)(image, return_tensors="pt")
        start = time.perf_counter()
        with torch.inference_mode():
            if self.is_qwen:
                output = self.model.visual(inputs.pixel_values, inputs.image_grid_thw).pooler_output
            else:
                output = self.model.connector(self.model.vision_model(inputs.pixel_values[0]).last_hidden_state)
        seconds = time.perf_counter() - start
        tokens = output.flatten(0, -2)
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
    args = parser.parse_args()

    reference = Reference(args.model)
    for path in args.images:
        options = processor_options(args.max_pixels, args.no_split)
        print(json.dumps(reference.measure(open_upright(path), options, args.output)), flush=True)


if __name__ == "__main__":
    main()
