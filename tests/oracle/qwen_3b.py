#!/usr/bin/env python3
"""Write a random-weight checkpoint with Qwen2.5-VL-3B's tower, laid out as that model is published.

It has the older config and preprocessor keys, the older tensor names, and two shards with an index.
Time and memory are those of the real tower; the activations mean nothing. The text model is a token one.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from safetensors.torch import save_file

PREPROCESSOR = {
    "min_pixels": 3136,
    "max_pixels": 12845056,
    "patch_size": 14,
    "temporal_patch_size": 2,
    "merge_size": 2,
    "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "image_processor_type": "Qwen2VLImageProcessor",
    "processor_class": "Qwen2_5_VLProcessor",
}


def config(depth: int) -> dict[str, Any]:
    return {
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        "model_type": "qwen2_5_vl",
        "torch_dtype": "bfloat16",
        "hidden_size": 2048,
        "intermediate_size": 8,
        "num_attention_heads": 16,
        "num_hidden_layers": 1,
        "num_key_value_heads": 2,
        "vocab_size": 32,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "tie_word_embeddings": True,
        "rope_theta": 1000000.0,
        "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]},
        "vision_config": {
            "depth": depth,
            "hidden_act": "silu",
            "hidden_size": 1280,
            "intermediate_size": 3420,
            "num_heads": 16,
            "in_chans": 3,
            "out_hidden_size": 2048,
            "patch_size": 14,
            "spatial_merge_size": 2,
            "spatial_patch_size": 14,
            "window_size": 112,
            "fullatt_block_indexes": list(range(7, depth, 8)),
            "tokens_per_second": 2,
            "temporal_patch_size": 2,
        },
    }


def random_weight(name: str, shape: torch.Size) -> torch.Tensor:
    mean, spread = (float(name.endswith("weight")), 0.1) if len(shape) == 1 else (0.0, shape[1:].numel() ** -0.5)
    return torch.empty(shape).normal_(mean, spread).to(torch.bfloat16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--depth", type=int, default=32, help="a multiple of 8 keeps the mix of blocks")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "config.json").write_text(json.dumps(config(args.depth)))
    (args.out / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    with torch.device("meta"):
        model = hf.AutoModel.from_config(hf.AutoConfig.from_pretrained(args.out))
    shapes = {name.replace("language_model.", "model."): weight.shape for name, weight in model.named_parameters()}

    def shard_of(name: str) -> str:
        return f"model-0000{2 if name.startswith('model.layers') else 1}-of-00002.safetensors"

    torch.manual_seed(0)
    weight_map = {name: shard_of(name) for name in shapes}
    for shard in sorted(set(weight_map.values())):
        tensors = {name: random_weight(name, shape) for name, shape in shapes.items() if weight_map[name] == shard}
        save_file(tensors, args.out / shard, metadata={"format": "pt"})
    (args.out / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


if __name__ == "__main__":
    main()
