"""Write three tiny language models with random weights as GGUF. Their tokens are bytes.

Usage: tiny_text_models.py FOLDER

mamba.gguf has a recurrent state and no KV cache, and the embedding of `#` is NaN. experts.gguf is a mixture in which
the second block's `ffn_up_exps` has outputs past 65,504, and the first block's attention values for `#` are far below
-65,504. softmax.gguf scales its attention's scores past the range of f32.
"""

import sys
from pathlib import Path

import gguf
import numpy as np

Tensors = dict[str, np.ndarray]

WIDTH, BLOCKS = 64, 3
TOKENS = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
ONES = np.ones(WIDTH, np.float32)

random = np.random.default_rng(0)


def noise(*shape: int) -> np.ndarray:
    return random.normal(0, 0.1, shape).astype(np.float32)


def save(writer: gguf.GGUFWriter, embedding: np.ndarray, blocks: list[Tensors]) -> None:
    writer.add_context_length(16384)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(BLOCKS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_scores([0.0] * len(TOKENS))
    writer.add_token_types([gguf.TokenType.UNKNOWN] + [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.BYTE] * 256)

    # Only lower-case letters can win, so that every reply is text.
    output = np.zeros((len(TOKENS), WIDTH), np.float32)
    output[TOKENS.index("<0x61>") :][:26] = noise(26, WIDTH)
    tensors = {"token_embd.weight": embedding, "output.weight": output, "output_norm.weight": ONES}
    for number, block in enumerate(blocks):
        tensors |= {f"blk.{number}.{name}": values for name, values in block.items()}
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_mamba(path: Path) -> None:
    inner, state, rank, kernel = 2 * WIDTH, 16, 2, 4
    writer = gguf.GGUFWriter(path, "mamba")
    writer.add_feed_forward_length(0)
    writer.add_head_count(0)
    writer.add_ssm_conv_kernel(kernel)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)

    def block() -> Tensors:
        return {
            "attn_norm.weight": ONES,
            "ssm_in.weight": noise(2 * inner, WIDTH),
            "ssm_conv1d.weight": noise(inner, kernel),
            "ssm_conv1d.bias": noise(inner),
            "ssm_x.weight": noise(rank + 2 * state, inner),
            "ssm_dt.weight": noise(inner, rank),
            "ssm_dt.bias": noise(inner),
            "ssm_a": -np.exp(noise(inner, state)),
            "ssm_d": noise(inner),
            "ssm_out.weight": noise(WIDTH, inner),
        }

    embedding = noise(len(TOKENS), WIDTH)
    embedding[TOKENS.index("<0x23>")] = np.nan
    save(writer, embedding, [block() for _ in range(BLOCKS)])


def write_experts(path: Path) -> None:
    experts, hidden = 4, 1088
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_feed_forward_length(hidden)
    writer.add_head_count(1)
    writer.add_expert_count(experts)
    writer.add_expert_used_count(2)

    def block(gain: float) -> Tensors:
        return {
            "attn_norm.weight": ONES,
            **{f"attn_{name}.weight": noise(WIDTH, WIDTH) for name in ("q", "k", "v", "output")},
            "ffn_norm.weight": ONES,
            "ffn_gate_inp.weight": noise(experts, WIDTH),
            "ffn_gate_exps.weight": noise(experts, hidden, WIDTH).astype(np.float16),
            "ffn_up_exps.weight": (gain * noise(experts, hidden, WIDTH)).astype(np.float16),
            "ffn_down_exps.weight": noise(experts, WIDTH, hidden) / gain,
        }

    # The last block sees only the last token, so it cannot hold the overflow.
    blocks = [block(1), block(32768), block(1)]
    embedding = noise(len(TOKENS), WIDTH)
    embedding[:, 0] = 0
    embedding[TOKENS.index("<0x23>"), 0] = 1
    blocks[0]["attn_v.weight"][5, 0] = -1e5
    save(writer, embedding, blocks)


def write_softmax(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "granite")
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(1)
    writer.add_logit_scale(1)
    writer.add_attention_scale(3e38)
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    block = {f"{name}.weight": noise(WIDTH, WIDTH) for name in matrices}
    save(writer, noise(len(TOKENS), WIDTH), [block | {"attn_norm.weight": ONES, "ffn_norm.weight": ONES}] * BLOCKS)


write_mamba(Path(sys.argv[1], "mamba.gguf"))
write_experts(Path(sys.argv[1], "experts.gguf"))
write_softmax(Path(sys.argv[1], "softmax.gguf"))
