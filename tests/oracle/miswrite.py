"""Copy a GGUF file with the mistakes that converters make, all of which leave its numbers finite.

Usage: miswrite.py IN OUT MISTAKE... Each is KEY=NUMBER[,NUMBER...], or one of these, with names that lack `.weight`:
swapped:ONE:OTHER, transposed:NAME, unpermuted:NAME (for heads of 64), damaged:NAME (4,096 bytes of zeros).
"""

import shutil
import sys

import gguf
import numpy as np

source, out, *mistakes = sys.argv[1:]
file = gguf.GGUFReader(shutil.copyfile(source, out), "r+")
weights = {tensor.name.removesuffix(".weight"): tensor.data for tensor in file.tensors}

for mistake in mistakes:
    match mistake.split(":"):
        case ["swapped", one, other]:
            kept = np.array(weights[one])
            np.copyto(weights[one], weights[other])
            np.copyto(weights[other], kept)
        case ["transposed", name]:
            np.copyto(weights[name], np.array(weights[name].T))
        case ["unpermuted", name]:
            in_a_head = [*range(0, 64, 2), *range(1, 64, 2)]
            rows = [head + row for head in range(0, len(weights[name]), 64) for row in in_a_head]
            np.copyto(weights[name], weights[name][rows])
        case ["damaged", name]:
            start = weights[name].nbytes // 2
            weights[name].view(np.uint8).flat[start : start + 4096] = 0
        case _:
            key, numbers = mistake.split("=")
            for place, number in zip(file.fields[key].data, numbers.split(","), strict=True):
                file.fields[key].parts[place].fill(float(number))
file.data.flush()
