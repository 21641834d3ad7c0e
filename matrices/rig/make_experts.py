"""Turns a small llama GGUF in F32 into a mixture of experts: make_experts.py IN OUT

Each expert is the block's own feed-forward with a little noise, and the router is random. So the model still writes
sound text, and yet a token's output jumps when rounding sends it to another expert.
"""

import sys

import gguf
import numpy as np

EXPERTS = 4
USED = 2
# Of each weight's standard deviation.
NOISE = 0.1


def main(source: str, target: str) -> None:
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(target, "llama")
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            item_type = field.types[-1] if field.types[0] == gguf.GGUFValueType.ARRAY else None
            writer.add_key_value(key, field.contents(), field.types[0], sub_type=item_type)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(USED)

    random = np.random.default_rng(0)
    for tensor in reader.tensors:
        stem = tensor.name.removesuffix(".weight")
        if not stem.endswith(("ffn_gate", "ffn_up", "ffn_down")):
            writer.add_tensor(tensor.name, tensor.data)
            continue
        noise = random.standard_normal((EXPERTS, *tensor.data.shape), dtype=np.float32)
        writer.add_tensor(f"{stem}_exps.weight", tensor.data + NOISE * tensor.data.std() * noise)
        if stem.endswith("ffn_gate"):
            width = tensor.data.shape[1]
            writer.add_tensor(f"{stem}_inp.weight", random.standard_normal((EXPERTS, width), dtype=np.float32) / width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
