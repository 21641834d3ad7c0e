#!/usr/bin/env python3
"""Write a GGUF file with random bits in each stored type, beside the values that the `gguf` package reads in them.

The package on PyPI lacks Q1_0 and Q2_0, and leaves them out. llama.cpp 1.0.0's own copy, `gguf-py`, has them.
"""

import argparse
from pathlib import Path

import gguf
import numpy as np

from to_gguf import finish

WITH_CODEBOOKS = ["IQ1_S", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
TYPES = (
    "F16 BF16 Q1_0 Q2_0 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K TQ1_0 TQ2_0 MXFP4 NVFP4 IQ4_NL IQ4_XS IQ1_M"
)


def finite_blocks(kind: gguf.GGMLQuantizationType, count: int, random: np.random.Generator) -> np.ndarray:
    blocks = random.integers(0, 256, (2 * count + 8, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
    with np.errstate(all="ignore"):
        return blocks[np.isfinite(gguf.dequantize(blocks, kind)).all(axis=1)][:count]


def codebooks() -> bytes:
    books = [getattr(gguf.quants, name) for name in WITH_CODEBOOKS]
    for book in books:
        book.init_grid()
    return b"".join(book.grid.astype(np.int8).tobytes() for book in books)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, default=2)
    parser.add_argument("--codebooks", type=Path, help="also write the codebooks of the IQ types there")
    args = parser.parse_args()

    writer, random = gguf.GGUFWriter(args.out, "clip"), np.random.default_rng(0)
    for name in TYPES.split() + WITH_CODEBOOKS:
        if name in ("Q1_0", "Q2_0") and not hasattr(gguf.quants, name):
            continue
        kind = gguf.GGMLQuantizationType[name]
        rows = finite_blocks(kind, args.rows * 512 // gguf.GGML_QUANT_SIZES[kind][0], random).reshape(args.rows, -1)
        writer.add_tensor(f"v.{name}", rows, raw_dtype=kind)
        writer.add_tensor(f"v.{name}.values", gguf.dequantize(rows, kind))
    finish(writer)
    if args.codebooks:
        args.codebooks.write_bytes(codebooks())


if __name__ == "__main__":
    main()
