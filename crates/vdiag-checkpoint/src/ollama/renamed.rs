//! From 0.30, Ollama gives the weights of its own GGUF files llama.cpp's names as it loads them, and joins some. A
//! trace sees those names.

use std::collections::BTreeSet;

use serde_json::Value;

/// The end of the name that is loaded, and what the file has in its place.
type Renames = &'static [(&'static str, &'static [&'static str])];

const QWEN_3: Renames = &[
    (".ffn_up.weight", &[".mlp.linear_fc1.weight"]),
    (".ffn_down.weight", &[".mlp.linear_fc2.weight"]),
    (".attn_qkv.weight", &[".attn_q.weight", ".attn_k.weight", ".attn_v.weight"]),
    ("mm.0.weight", &["v.merger.linear_fc1.weight"]),
    ("mm.2.weight", &["v.merger.linear_fc2.weight"]),
    ("v.patch_embd.weight", &["v.patch_embed.weight"]),
    ("v.patch_embd.weight.1", &["v.patch_embed.weight"]),
];

const FRAMES: Renames =
    &[("v.patch_embd.weight", &["v.patch_embd_0.weight"]), ("v.patch_embd.weight.1", &["v.patch_embd_1.weight"])];

const OUTPUT_OF_ATTENTION: Renames = &[(".attn_out.weight", &[".attn_output.weight"])];

fn renames_of(architecture: &str) -> &'static [Renames] {
    match architecture {
        "qwen25vl" => {
            &[FRAMES, &[("mm.0.weight", &["v.merger.mlp.0.weight"]), ("mm.2.weight", &["v.merger.mlp.2.weight"])]]
        }
        "qwen3vl" | "qwen3vlmoe" | "qwen35" | "qwen35moe" => &[QWEN_3],
        // The first product is named down and the second up, as in llama.cpp's early files. Its loader swaps them back.
        "gemma3" => &[
            OUTPUT_OF_ATTENTION,
            &[
                (".ffn_down.weight", &[".mlp.fc1.weight"]),
                (".ffn_up.weight", &[".mlp.fc2.weight"]),
                ("v.patch_embd.weight", &["v.patch_embedding.weight"]),
                ("mm.input_projection.weight", &["mm.mm_input_projection.weight"]),
            ],
        ],
        "gemma4" => &[&[
            (".ffn_gate_up_exps.weight", &[".ffn_gate_exps.weight", ".ffn_up_exps.weight"]),
            (".attn_k_rel.weight", &[".linear_pos.weight"]),
            ("a.input_projection.weight", &["a.pre_encode.out.weight"]),
            // Older releases mean the file's own tensor by that name, so both are taken.
            ("a.pre_encode.out.weight", &["mm.a.fc.weight", "a.pre_encode.out.weight"]),
        ]],
        "deepseekocr" => &[&[
            (".attn_out.weight", &[".self_attn.out_proj.weight"]),
            (".attn_qkv.weight", &[".self_attn.qkv_proj.weight"]),
            (".ffn_up.weight", &[".mlp.fc1.weight"]),
            (".ffn_down.weight", &[".mlp.fc2.weight"]),
            (".attn.out.weight", &[".attn.proj.weight"]),
            ("mm.model.fc.weight", &["mm.layers.weight"]),
        ]],
        "llama4" => &[
            OUTPUT_OF_ATTENTION,
            &[
                (".ffn_up.weight", &[".mlp.fc1.weight"]),
                (".ffn_down.weight", &[".mlp.fc2.weight"]),
                ("mm.model.mlp.1.weight", &["v.vision_adapter.mlp.fc1.weight"]),
                ("mm.model.mlp.2.weight", &["v.vision_adapter.mlp.fc2.weight"]),
                ("mm.model.fc.weight", &["mm.linear_1.weight"]),
                ("v.patch_embd.weight", &["v.patch_embedding.weight"]),
            ],
        ],
        "mistral3" => &[
            OUTPUT_OF_ATTENTION,
            &[
                ("mm.1.weight", &["mm.linear_1.weight"]),
                ("mm.2.weight", &["mm.linear_2.weight"]),
                ("mm.patch_merger.weight", &["mm.patch_merger.merging_layer.weight"]),
                ("v.patch_embd.weight", &["v.patch_conv.weight"]),
            ],
        ],
        "glmocr" => &[
            FRAMES,
            &[
                (".attn_output.weight", &[".attn_out.weight"]),
                (".ffn_up.weight", &[".ffn_gate.weight", ".ffn_up.weight"]),
            ],
        ],
        "gptoss" => &[&[(".attn_output.weight", &[".attn_out.weight"])]],
        "nemotron_h_moe" | "nemotron_h_omni" => &[&[
            (".ffn_latent_down.weight", &[".ffn_latent_in.weight"]),
            (".ffn_latent_up.weight", &[".ffn_latent_out.weight"]),
            ("mm.model.mlp.1.weight", &["mm.1.weight"]),
            ("mm.model.mlp.3.weight", &["mm.2.weight"]),
        ]],
        _ => &[],
    }
}

/// The loader numbers these by the block that they follow, and the file by their order.
fn deepstack_merger(loaded: &str, architecture: &str, metadata: &Value) -> Option<String> {
    let (block, rest) = loaded.strip_prefix("v.deepstack.")?.split_once('.')?;
    let block: u64 = block.parse().ok()?;
    let blocks = metadata[format!("{architecture}.vision.deepstack_visual_indexes")].as_array()?;
    let order = blocks.iter().position(|own| own.as_u64() == Some(block))?;
    Some(format!("v.deepstack_merger.{order}.linear_{rest}"))
}

/// The tensors among `held` that the weight named `loaded` is made of. Empty if the file does not have it.
pub(crate) fn names_in_the_file(loaded: &str, metadata: &Value, held: &BTreeSet<String>) -> Vec<String> {
    let architecture = metadata["general.architecture"].as_str().unwrap_or_default();
    // DeepSeek-OCR's first encoder.
    let name = loaded.strip_prefix("v.sam.").map_or(loaded.into(), |rest| format!("s.{rest}"));
    let renamed = renames_of(architecture).iter().copied().flatten().filter_map(|(ending, stored)| {
        let start = name.strip_suffix(ending)?;
        Some(stored.iter().map(|stored| format!("{start}{stored}")).collect::<Vec<_>>())
    });
    let merger = deepstack_merger(loaded, architecture, metadata).map(|name| vec![name]);
    let mut candidates = renamed.chain(merger).chain([vec![name.clone()], vec![loaded.into()]]);
    candidates.find(|names| names.iter().all(|name| held.contains(name))).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_loaded_name_leads_to_the_tensors_behind_it() {
        for (architecture, loaded, stored, others) in [
            ("gemma3", "v.blk.2.ffn_up.weight", "v.blk.2.mlp.fc2.weight", "v.blk.2.mlp.fc1.weight"),
            ("gemma3", "blk.2.ffn_up.weight", "blk.2.ffn_up.weight", "v.blk.2.mlp.fc2.weight"),
            ("llama4", "v.blk.2.ffn_up.weight", "v.blk.2.mlp.fc1.weight", "v.blk.2.mlp.fc2.weight"),
            ("qwen35", "blk.2.attn_qkv.weight", "blk.2.attn_qkv.weight", "blk.3.attn_q.weight"),
            ("qwen3vl", "v.deepstack.16.fc2.weight", "v.deepstack_merger.1.linear_fc2.weight", ""),
            ("glmocr", "blk.0.ffn_up.weight", "blk.0.ffn_gate.weight blk.0.ffn_up.weight", ""),
            ("deepseekocr", "v.sam.blk.1.attn.out.weight", "s.blk.1.attn.proj.weight", ""),
            ("mistral3", "mm.2.weight", "mm.linear_2.weight", "mm.linear_1.weight"),
            ("clip", "v.blk.2.ffn_up.weight", "", "v.blk.2.mlp.fc1.weight"),
        ] {
            let metadata =
                json!({"general.architecture": architecture, "qwen3vl.vision.deepstack_visual_indexes": [8, 16, 24]});
            let held = stored.split(' ').chain(others.split(' ')).map(Into::into).collect();
            assert_eq!(names_in_the_file(loaded, &metadata, &held).join(" "), stored, "{architecture}");
        }
    }
}
