#!/usr/bin/env python3
"""Write a GGUF file with random bits in each stored type, beside the values that the `gguf` package reads in them."""

import argparse
from pathlib import Path

import gguf
import numpy as np

from to_gguf import finish

# Where each type's block has an f16, which must be finite.
HALVES = {"F16": [0], "BF16": [0], "Q8_0": [0], "Q4_K": [0, 2], "Q6_K": [208]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=2)
    args = parser.parse_args()

    writer, random = gguf.GGUFWriter(args.out, "clip"), np.random.default_rng(0)
    for name, halves in HALVES.items():
        kind = gguf.GGMLQuantizationType[name]
        values, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random.integers(0, 256, (args.rows * 512 // values, size), np.uint8)
        blocks[:, np.add(halves, 1)] &= 0b1011_1111
        rows = blocks.reshape(args.rows, -1)
        writer.add_tensor(f"v.{name}", rows, raw_dtype=kind)
        writer.add_tensor(f"v.{name}.values", gguf.dequantize(rows, kind))
    finish(writer)


if __name__ == "__main__":
    main()
