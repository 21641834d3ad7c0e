"""Prints every key and tensor in which two GGUF files differ, as the gguf package reads them."""

import sys

import numpy as np
from gguf import GGUFReader, dequantize


def main() -> None:
    old, new = (GGUFReader(path) for path in sys.argv[1:3])
    for before, after in zip(old.fields.values(), new.fields.values(), strict=True):
        if (before.name, before.types, before.contents()) != (after.name, after.types, after.contents()):
            print(f"the key {before.name}")
    for before, after in zip(old.tensors, new.tensors, strict=True):
        if before.name != after.name or before.data.tobytes() != after.data.tobytes():
            same = np.array_equal(*(dequantize(tensor.data, tensor.tensor_type) for tensor in (before, after)))
            values = "same values" if same else "other values"
            print(f"{before.name}: {before.tensor_type.name} to {after.tensor_type.name}, {values}")


if __name__ == "__main__":
    main()
