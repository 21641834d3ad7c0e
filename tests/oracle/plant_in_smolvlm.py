"""Save SmolVLM with its last MLP 128 times larger, so that its output passes 65,504 on a page of text."""

import sys

import torch
from transformers import AutoImageProcessor, AutoModelForImageTextToText


def main() -> None:
    name, folder = sys.argv[1:]
    model = AutoModelForImageTextToText.from_pretrained(name, dtype=torch.bfloat16)
    model.model.vision_model.encoder.layers[-1].mlp.fc2.weight.data *= 128
    model.save_pretrained(folder)
    AutoImageProcessor.from_pretrained(name, backend="pil").save_pretrained(folder)


if __name__ == "__main__":
    main()
