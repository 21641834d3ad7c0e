#!/usr/bin/env python3
"""Write a tiny checkpoint again as PEFT, compressed-tensors and mlx-vlm publish one.

Each folder under OUT_DIR has a twin, NAME.plain, with the weights that the same library computes from it.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForImageTextToText


def load(source: Path) -> Any:
    return AutoModelForImageTextToText.from_pretrained(source, dtype=torch.float32)


def with_settings(source: Path, folder: Path, config: dict[str, Any]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(source / "preprocessor_config.json", folder)
    (folder / "config.json").write_text(json.dumps(json.loads((source / "config.json").read_text()) | config))
    return folder


def adapters(source: Path, out: Path) -> None:
    import peft

    kinds: dict[str, dict[str, Any]] = {
        "lora": {"alpha_pattern": {"down_proj": 3}, "rank_pattern": {"qkv": 2}, "modules_to_save": ["merger"]},
        "rslora": {"use_rslora": True},
        "dora": {"use_dora": True},
    }
    for name, options in kinds.items():
        config = peft.LoraConfig(r=4, lora_alpha=6, target_modules=["qkv", "down_proj", "up_proj"], **options)
        model = peft.get_peft_model(load(source), config)
        for weight in model.parameters():
            weight.data += 0.1 * weight.requires_grad * torch.randn_like(weight)
        model.save_pretrained(out / name)
        model.merge_and_unload().save_pretrained(with_settings(source, out / f"{name}.plain", {}))


def eight_bits(source: Path, out: Path) -> None:
    from compressed_tensors.quantization import QuantizationArgs, dequantize, quantize

    kinds: dict[str, dict[str, Any]] = {
        "fp8-tensor": {"type": "float", "strategy": "tensor"},
        "fp8-channel": {"type": "float", "strategy": "channel"},
        "fp8-block": {"type": "float", "strategy": "block", "block_structure": [16, 16]},
        "int8": {"type": "int", "strategy": "channel"},
    }
    for name, options in kinds.items():
        arguments = QuantizationArgs(num_bits=8, **options)
        plain = {key: tensor.float() for key, tensor in load_file(source / "model.safetensors").items()}
        packed = dict(plain)
        for key in [key for key in plain if key.startswith("visual.blocks") and plain[key].dim() == 2]:
            rows, columns = plain[key].shape
            shapes = {"tensor": (1,), "channel": (rows, 1), "block": (-(-rows // 16), -(-columns // 16))}
            scale = 0.01 + 0.01 * torch.rand(shapes[options["strategy"]])
            packed[key] = quantize(plain[key], scale, None, arguments, dtype=arguments.pytorch_dtype()).contiguous()
            packed[f"{key}_scale"] = scale
            plain[key] = dequantize(packed[key], scale, None, arguments).contiguous()
        config = {"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": options}}}
        save_file(packed, with_settings(source, out / name, {"quantization_config": config}) / "model.safetensors")
        save_file(plain, with_settings(source, out / f"{name}.plain", {}) / "model.safetensors")


def in_mlx(source: Path, out: Path) -> None:
    import mlx.core as mx
    from mlx import nn
    from mlx.utils import tree_flatten
    from mlx_vlm.utils import load_model

    def save(name: str, weights: dict[str, Any], config: dict[str, Any]) -> None:
        mx.save_safetensors(with_settings(source, out / name, config) / "model.safetensors", weights, {"format": "mlx"})

    # It takes a checkpoint as transformers 4 wrote it.
    config = json.loads((source / "config.json").read_text())
    text, vision = config["text_config"], config["vision_config"]
    if config["model_type"] == "qwen3_vl":
        text |= {"rope_theta": 1e4, "rope_scaling": {"type": "default", "mrope_section": [2, 2, 2]}}
    if config["model_type"].startswith(("qwen2", "qwen3_vl", "paddleocr")):
        vision["model_type"] = config["model_type"]
        config = text | config
    older = with_settings(source, out / "older", config)
    weights = load_file(source / "model.safetensors")
    if config["model_type"] == "llava":
        weights = {key.replace("vision_tower.", "vision_tower.vision_model."): x for key, x in weights.items()}
    save_file(weights, older / "model.safetensors", {"format": "pt"})
    model = load_model(older, strict=False)
    shutil.rmtree(older)
    save("mlx", dict(tree_flatten(model.parameters())), {})
    shutil.copytree(source, out / "mlx.plain")

    model.set_dtype(mx.float32)
    nn.quantize(
        model, 32, 3, class_predicate=lambda _, layer: type(layer) is nn.Linear and layer.weight.shape[1] % 32 == 0
    )
    weights = dict(tree_flatten(model.parameters()))
    save("mlx-3bit", weights, {"quantization": {"group_size": 32, "bits": 3}})
    for module in [key.removesuffix(".scales") for key in weights if key.endswith(".scales")]:
        parts = (weights.pop(f"{module}.{part}") for part in ("weight", "scales", "biases"))
        weights[f"{module}.weight"] = mx.dequantize(*parts, group_size=32, bits=3)
    save("mlx-3bit.plain", weights, {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("sources", nargs="+", type=Path, help="checkpoint folders; only MLX writes more than the first")
    args = parser.parse_args()

    torch.manual_seed(0)
    adapters(args.sources[0], args.out / args.sources[0].name)
    eight_bits(args.sources[0], args.out / args.sources[0].name)
    for source in args.sources:
        in_mlx(source, args.out / source.name)


if __name__ == "__main__":
    main()
