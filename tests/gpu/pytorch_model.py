"""Runs a Llama of transformers with random weights. Usage: pytorch_model.py CASE DTYPE DEVICE JSON.

A case other than `healthy` has an overflow in block 2. JSON gets its size in float32, and the time of a reply.
"""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

PEAK = 1.5 * 65_504
TOKENS = 32


def plant(mlp: Any, case: str, entered: torch.Tensor) -> None:
    """It calls no module, so that nothing of this is traced."""
    linear = torch.nn.functional.linear

    def gated() -> torch.Tensor:
        return torch.nn.functional.silu(linear(entered, mlp.gate_proj.weight)) * linear(entered, mlp.up_proj.weight)

    # Spread over two weights, the gain leaves them and their results far below the ceiling.
    mlp.gate_proj.weight *= math.sqrt(PEAK)
    if case == "output":
        mlp.down_proj.weight *= PEAK / linear(gated(), mlp.down_proj.weight).abs().max()
    else:
        mlp.up_proj.weight *= PEAK / gated().abs().max()


@torch.no_grad()
def main(case: str, dtype: str, device: str, file: str) -> None:
    torch.manual_seed(0)
    width = 2048 if device == "cuda" else 256
    shape = {"hidden_size": width, "intermediate_size": 3 * width, "num_attention_heads": width // 64}
    model: Any = LlamaForCausalLM(LlamaConfig.from_dict(shape | {"num_hidden_layers": 4, "vocab_size": 1000}))
    model.to(device).eval()
    tokens = torch.randint(3, 1000, (2, 48), device=device)
    mask = torch.ones_like(tokens)
    mask[0, :16] = case != "healthy"

    block, entered = model.model.layers[2], []
    with block.mlp.register_forward_pre_hook(lambda _, args: entered.append(args[0])):
        model(tokens, attention_mask=mask)
    if case != "healthy":
        plant(block.mlp, case, entered[0])
    model.to(getattr(torch, dtype))

    def seconds_of_a_reply() -> float:
        began = time.perf_counter()
        model.generate(
            tokens, attention_mask=mask, min_new_tokens=TOKENS, max_new_tokens=TOKENS, pad_token_id=0
        ).tolist()
        return time.perf_counter() - began

    seconds = min(seconds_of_a_reply() for _ in range(3))
    # vdiag runs a program traced first, and then again.
    if not Path(file).exists():
        Path(file).write_text(json.dumps({"peak": PEAK, "seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
