"""Print the largest absolute output of flan-t5-small's encoder MLP 6 for a prompt, by transformers in f32."""

import sys

import torch
from transformers import AutoTokenizer, T5EncoderModel

MODEL = "google/flan-t5-small"

encoder = T5EncoderModel.from_pretrained(MODEL, dtype=torch.float32)
down = encoder.encoder.block[6].layer[-1].DenseReluDense.wo
down.register_forward_hook(lambda _module, _inputs, output: print(output.abs().max().item()))
with torch.no_grad():
    encoder(**AutoTokenizer.from_pretrained(MODEL)(sys.argv[1], return_tensors="pt"))
