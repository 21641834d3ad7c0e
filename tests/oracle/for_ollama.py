#!/usr/bin/env python3
"""Rewrite a tiny checkpoint in the published layout, with a vocabulary, so that `ollama create` converts it.

With --gain, a Qwen2.5-VL checkpoint gets a text model that Ollama can run, and its last MLP is that much larger
before the down projection.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]


def make_runnable(config: dict[str, Any], tensors: Tensors, gain: float) -> None:
    """Ollama has built in the size of a text head, the image markers, and the blocks with full attention."""
    text = config["text_config"]
    wider = {text["hidden_size"]: 128, text["vocab_size"]: 151_936}
    text |= {"hidden_size": 128, "vocab_size": 151_936, "num_attention_heads": 1, "num_key_value_heads": 1}
    text |= {"rope_theta": 1e6, "rope_scaling": {"type": "mrope", "mrope_section": [16, 24, 24]}}
    config["vision_config"]["fullatt_block_indexes"] = [7, 15, 23, 31]
    torch.manual_seed(0)
    for name, tensor in tensors.items():
        if not name.startswith("visual.") or "merger.mlp.2" in name:
            shape = [
                size if "visual" in name and axis else wider.get(size, size) for axis, size in enumerate(tensor.shape)
            ]
            tensors[name] = torch.randn(shape) / 10
        elif "blocks.2.mlp.up_proj" in name:
            tensors[name] = tensor.float() * gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--gain", type=float)
    args = parser.parse_args()

    config = json.loads((args.source / "config.json").read_text())
    stored = load_file(args.source / "model.safetensors").items()
    tower = "vision_tower.vision_model." if config["model_type"] == "gemma3" else "vision_tower."
    tensors = {name.replace("vision_tower.", tower): tensor for name, tensor in stored}
    if args.gain:
        make_runnable(config, tensors, args.gain)
    text = config["text_config"]
    if config["model_type"] == "qwen3_5":
        # The converter wants both kinds of layer. This text model is never run.
        text |= {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
        # It would keep bfloat16, which needs no repair.
        tensors = {name: tensor.half() for name, tensor in tensors.items()}
    if config["model_type"] == "qwen2_5_vl":
        config["vision_config"]["in_chans"] = 3
        config = text | config

    args.out.mkdir(parents=True, exist_ok=True)
    save_file(tensors, args.out / "model.safetensors")
    letters = [chr(code) for code in range(33, 127)][: text["vocab_size"]]
    words = [*letters, *(f"word{index}" for index in range(text["vocab_size"] - len(letters)))]
    vocabulary = {"type": "BPE", "vocab": {word: index for index, word in enumerate(words)}, "merges": ["! #"]}
    (args.out / "tokenizer.json").write_text(json.dumps({"model": vocabulary}))
    (args.out / "config.json").write_text(json.dumps(config))
    (args.out / "preprocessor_config.json").write_text((args.source / "preprocessor_config.json").read_text())
    (args.out / "Modelfile").write_text("FROM .\n")


if __name__ == "__main__":
    main()
