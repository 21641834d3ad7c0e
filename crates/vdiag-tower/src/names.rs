//! What files call each layer. Families ask by vdiag's names alone, and these tables translate.

/// Groups of stored names. Each has the prefixes that it may start with, and pairs of vdiag's name and the
/// stored one. `#` stands for a number, and `.weight` or `.bias` follows both.
#[derive(Clone, Copy)]
pub(crate) struct Names(pub(crate) &'static [(&'static [&'static str], Table)]);

pub(crate) type Table = &'static [(&'static str, &'static str)];

/// transformers' SigLIP and CLIP towers.
pub(crate) const SIGLIP: Table = &[
    ("patch_embed", "embeddings.patch_embedding"),
    ("positions", "embeddings.position_embedding"),
    ("class_row", "embeddings.class_embedding"),
    ("first_norm", "pre_layrnorm"),
    ("blocks.#.attn.norm", "encoder.layers.#.layer_norm1"),
    ("blocks.#.attn.q", "encoder.layers.#.self_attn.q_proj"),
    ("blocks.#.attn.k", "encoder.layers.#.self_attn.k_proj"),
    ("blocks.#.attn.v", "encoder.layers.#.self_attn.v_proj"),
    ("blocks.#.attn.out", "encoder.layers.#.self_attn.out_proj"),
    ("blocks.#.mlp.norm", "encoder.layers.#.layer_norm2"),
    ("blocks.#.mlp.up", "encoder.layers.#.mlp.fc1"),
    ("blocks.#.mlp.down", "encoder.layers.#.mlp.fc2"),
    ("last_norm", "post_layernorm"),
];

/// What transformers' Qwen towers have in common.
pub(crate) const QWEN: Table = &[
    ("patch_embed", "patch_embed.proj"),
    ("blocks.#.attn.norm", "blocks.#.norm1"),
    ("blocks.#.attn.qkv", "blocks.#.attn.qkv"),
    ("blocks.#.attn.out", "blocks.#.attn.proj"),
    ("blocks.#.mlp.norm", "blocks.#.norm2"),
];

/// How the names of such a tower start in transformers' files and in MLX's.
pub(crate) const VISUAL: &[&str] = &["visual.", "vision_tower."];

/// The gated MLP of Qwen2.5-VL and GLM.
pub(crate) const GATED_MLP: Table = &[
    ("blocks.#.mlp.gate", "blocks.#.mlp.gate_proj"),
    ("blocks.#.mlp.up", "blocks.#.mlp.up_proj"),
    ("blocks.#.mlp.down", "blocks.#.mlp.down_proj"),
];

/// Every family in GGUF. Ollama's newer converters mix the two styles.
pub(crate) const GGUF: Names = Names(&[(&[""], LLAMA_CPP), (&[""], OLLAMA)]);

const LLAMA_CPP: Table = &[
    ("patch_embed", "v.patch_embd"),
    ("second_frame", "v.patch_embd.weight.1"),
    ("positions", "v.position_embd"),
    ("class_row", "v.class_embd"),
    ("first_norm", "v.pre_ln"),
    ("pixel_norm", "v.patch_norm.1"),
    ("patch_norm", "v.patch_norm.2"),
    ("patch_norm", "v.norm_embd"),
    ("position_norm", "v.patch_norm.3"),
    ("blocks.#.attn.norm", "v.blk.#.ln1"),
    ("blocks.#.attn.qkv", "v.blk.#.attn_qkv"),
    ("blocks.#.attn.q", "v.blk.#.attn_q"),
    ("blocks.#.attn.k", "v.blk.#.attn_k"),
    ("blocks.#.attn.v", "v.blk.#.attn_v"),
    ("blocks.#.attn.out", "v.blk.#.attn_out"),
    ("blocks.#.attn.q_norm", "v.blk.#.attn_q_norm"),
    ("blocks.#.attn.k_norm", "v.blk.#.attn_k_norm"),
    ("blocks.#.attn.post_norm", "v.blk.#.attn_post_norm"),
    ("blocks.#.attn.scale", "v.blk.#.ls1"),
    ("blocks.#.mlp.post_norm", "v.blk.#.ffn_post_norm"),
    ("blocks.#.mlp.scale", "v.blk.#.ls2"),
    ("blocks.#.scale", "v.blk.#.out_scale"),
    ("blocks.#.mlp.norm", "v.blk.#.ln2"),
    ("blocks.#.mlp.gate", "v.blk.#.ffn_gate"),
    ("blocks.#.mlp.up", "v.blk.#.ffn_up"),
    ("blocks.#.mlp.down", "v.blk.#.ffn_down"),
    ("blocks.#.deepstack.norm", "v.deepstack.#.norm"),
    ("blocks.#.deepstack.up", "v.deepstack.#.fc1"),
    ("blocks.#.deepstack.down", "v.deepstack.#.fc2"),
    ("last_norm", "v.post_ln"),
    ("projector.norm", "mm.soft_emb_norm"),
    ("projector.0", "mm.0"),
    ("projector.0", "mm.model.fc"),
    ("projector.0", "mm.input_projection"),
    ("projector.0", "mm.1"),
    ("projector.1", "mm.2"),
    ("projector.norm", "mm.input_norm"),
    ("projector.norm", "mm.post_norm"),
    ("projector.downsample", "mm.patch_merger"),
    ("projector.gate", "mm.gate"),
    ("projector.up", "mm.up"),
    ("projector.down", "mm.down"),
    ("projector.mean", "v.std_bias"),
    ("projector.scale", "v.std_scale"),
];

const OLLAMA: Table = &[
    ("patch_embed", "v.patch_embd_0"),
    ("patch_embed", "v.patch_embed"),
    ("patch_embed", "v.patch_embedding"),
    ("second_frame", "v.patch_embd_1"),
    ("limits", "v.clamp_data"),
    ("positions", "v.pos_embed"),
    ("positions", "v.position_embedding"),
    ("blocks.#.attn.norm", "v.blk.#.norm1"),
    ("blocks.#.attn.norm", "v.blk.#.layer_norm1"),
    ("blocks.#.attn.out", "v.blk.#.attn_output"),
    ("blocks.#.mlp.norm", "v.blk.#.norm2"),
    ("blocks.#.mlp.norm", "v.blk.#.layer_norm2"),
    ("blocks.#.mlp.up", "v.blk.#.mlp.linear_fc1"),
    ("blocks.#.mlp.up", "v.blk.#.mlp.fc1"),
    ("blocks.#.mlp.down", "v.blk.#.mlp.linear_fc2"),
    ("blocks.#.mlp.down", "v.blk.#.mlp.fc2"),
    ("deepstack.#.norm", "v.deepstack_merger.#.norm"),
    ("deepstack.#.up", "v.deepstack_merger.#.linear_fc1"),
    ("deepstack.#.down", "v.deepstack_merger.#.linear_fc2"),
    ("last_norm", "v.merger.ln_q"),
    ("last_norm", "v.merger.norm"),
    ("last_norm", "v.post_layernorm"),
    ("projector.norm", "mm.mm_soft_emb_norm"),
    ("projector.0", "v.merger.mlp.0"),
    ("projector.0", "v.merger.linear_fc1"),
    ("projector.0", "mm.mm_input_projection"),
    ("projector.1", "v.merger.mlp.2"),
    ("projector.1", "v.merger.linear_fc2"),
];

impl Names {
    /// How the stored names start.
    pub(crate) fn prefixes(self) -> Vec<&'static str> {
        self.0.iter().flat_map(|(prefixes, _)| prefixes.iter().copied()).collect()
    }

    /// What `part` (`weight` or `bias`) of a layer may be called, the most usual first.
    pub(crate) fn candidates(self, layer: &str, part: &str) -> Vec<String> {
        let number = layer.split('.').find(|piece| piece.parse::<usize>().is_ok()).unwrap_or_default();
        let mut candidates = Vec::new();
        for (prefixes, table) in self.0 {
            for (_, stored) in table.iter().filter(|(own, _)| own.replace('#', number) == layer) {
                for name in prefixes.iter().map(|prefix| format!("{prefix}{}", stored.replace('#', number))) {
                    candidates.push(format!("{name}.{part}"));
                    // Gemma 4 wraps a linear layer to clip it.
                    candidates.extend((part == "weight").then(|| format!("{name}.linear.weight")));
                    // A parameter that belongs to no module has no suffix.
                    candidates.extend((part == "weight").then_some(name));
                }
            }
        }
        candidates
    }
}
