#!/usr/bin/env python3
"""Copy a GGUF file, and damage each tensor whose name has PART. Usage: damage.py IN OUT zero|shuffle PART"""

import shutil
import sys

import gguf
import numpy as np

source, out, how, part = sys.argv[1:]
shutil.copy(source, out)
file = gguf.GGUFReader(out, "r+")
random = np.random.default_rng(0)
for tensor in file.tensors:
    if part in tensor.name:
        tensor.data[:] = 0 if how == "zero" else random.permutation(tensor.data)
file.data.flush()
