#!/usr/bin/env python3
"""Convert google/flan-t5-small to an F16 GGUF file. It overflows f16 with nothing planted.

Usage: make_t5.py SNAPSHOT_DIR OUT_FILE. It needs gguf and safetensors.
"""

import base64
import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors.numpy import load_file


def add_sizes(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["d_model"])
    writer.add_feed_forward_length(config["d_ff"])
    writer.add_block_count(config["num_layers"])
    writer.add_head_count(config["num_heads"])
    writer.add_key_length(config["d_kv"])
    writer.add_value_length(config["d_kv"])
    writer.add_layer_norm_rms_eps(config["layer_norm_epsilon"])
    writer.add_relative_attn_buckets_count(config["relative_attention_num_buckets"])
    writer.add_decoder_start_token_id(config["decoder_start_token_id"])


def add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], rows: int) -> None:
    """The embedding has more `rows` than the vocabulary has tokens."""
    special = {token["content"] for token in tokenizer["added_tokens"]}
    vocabulary = tokenizer["model"]["vocab"]
    kinds = [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token, _ in vocabulary]
    spare = range(len(vocabulary), rows)
    normalizer = tokenizer["normalizer"]
    writer.add_tokenizer_model("t5")
    writer.add_token_list([token for token, _ in vocabulary] + [f"[PAD{row}]" for row in spare])
    writer.add_token_scores([score for _, score in vocabulary] + [-1000.0 for _ in spare])
    writer.add_token_types(kinds + [gguf.TokenType.UNUSED for _ in spare])
    writer.add_precompiled_charsmap(
        base64.b64decode(normalizer.get("normalizers", [normalizer])[0]["precompiled_charsmap"])
    )
    writer.add_add_space_prefix(True)
    writer.add_eos_token_id(1)
    writer.add_add_eos_token(True)
    writer.add_add_bos_token(False)


def main() -> None:
    source, out = map(Path, sys.argv[1:])
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(out, "t5")
    add_sizes(writer, config)
    add_tokenizer(writer, json.loads((source / "tokenizer.json").read_text()), config["vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.T5, config["num_layers"])
    for name, values in load_file(source / "model.safetensors").items():
        if name.endswith("embed_tokens.weight"):
            continue  # copies of `shared`
        is_matrix = values.ndim > 1 and "relative_attention_bias" not in name
        new_name = names.get_name(name, try_suffixes=[".weight"])
        assert new_name, name
        writer.add_tensor(new_name, values.astype(np.float16 if is_matrix else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
