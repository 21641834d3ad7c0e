//! Holds a language model's GGUF file to the checkpoint, for architectures whose converters change little.

use std::collections::HashSet;
use std::path::PathBuf;

use ndarray::{Array2, Axis};
use serde_json::Value;
use vdiag_checkpoint::{Checkpoint, Hub, Tensor};
use vdiag_record::comparison::Departure;
use vdiag_record::{ModelPart, Number};

use super::tensors;
use crate::error::Error;
use crate::event::{Event, Notify, tell};

const ARCHITECTURES: [&str; 8] = ["llama", "qwen2", "qwen2vl", "qwen25vl", "qwen3", "qwen3vl", "gemma2", "gemma3"];
/// How the language model's names begin in a checkpoint, after any `model.`.
const PREFIXES: [&str; 4] = ["", "text_model.", "language_model.", "language_model.model."];
const EMBEDDINGS: &str = "token_embd.weight";

/// GGUF's names, and transformers'.
const IN_A_BLOCK: [(&str, &str); 11] = [
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];

/// These take the place of `ffn_norm`.
const IN_GEMMAS_BLOCK: [(&str, &str); 3] = [
    ("post_attention_norm", "post_attention_layernorm"),
    ("ffn_norm", "pre_feedforward_layernorm"),
    ("post_ffw_norm", "post_feedforward_layernorm"),
];

/// Each with its key in GGUF after the architecture, and where a config may have it.
const SETTINGS: [(&str, &[&str]); 5] = [
    ("block_count", &["/num_hidden_layers"]),
    ("attention.head_count", &["/num_attention_heads"]),
    ("attention.head_count_kv", &["/num_key_value_heads"]),
    ("attention.layer_norm_rms_epsilon", &["/rms_norm_eps"]),
    ("rope.freq_base", &["/rope_theta", "/rope_parameters/rope_theta"]),
];

pub struct ComparedFile {
    pub departures: Vec<Departure>,
    /// The server's tensors that have no counterpart, or cannot be read.
    pub left_out: Vec<String>,
}

/// The first of `files` that has a language model is the server's own.
pub(super) fn compare(original: &Checkpoint, files: &[PathBuf], notify: &mut Notify) -> Result<ComparedFile, Error> {
    let hub = Hub::from_env();
    let unknown = |why: &str| Error::NotComparable(why.into());
    let mut opened = Vec::new();
    for (file, unreadable) in files.iter().filter_map(|file| Checkpoint::whole_gguf(file).ok()) {
        let tensors = file.tensors(&[], &mut |_, _| {})?;
        let names = Vec::from_iter(tensors.names().map(String::from).chain(unreadable));
        opened.push((file, tensors, names));
    }
    let (file, own, all_names) = opened
        .iter()
        .find(|(.., names)| names.iter().any(|name| name == EMBEDDINGS))
        .ok_or_else(|| unknown("vdiag finds no GGUF file of it on this machine"))?;
    let metadata = file.config();
    let architecture = metadata["general.architecture"].as_str().unwrap_or_default();
    if !ARCHITECTURES.contains(&architecture) || original.is_gguf() {
        return Err(unknown(&format!(
            "vdiag compares only {} with a checkpoint in safetensors",
            ARCHITECTURES.join(", ")
        )));
    }
    let key = |name: &str| format!("{architecture}.{name}");
    let mut departures = differing_settings(metadata, original.config(), &key);

    let count = |name: &str| metadata[key(name)].as_u64().unwrap_or(0).min(1024) as usize;
    let names = names_in_both(count("block_count"), architecture);

    let wanted =
        Vec::from_iter(PREFIXES.iter().flat_map(|prefix| {
            ["layers.", "embed_tokens.", "norm.", "lm_head."].map(|name| format!("{prefix}{name}"))
        }));
    let theirs = original.tensors(&Vec::from_iter(wanted.iter().map(String::as_str)), &mut |fetched, total| {
        let _ = notify(Event::DownloadingTheRest { model: original.name(), cache: hub.cache(), fetched, total });
    })?;

    let mut compared = HashSet::new();
    for (name, its_name) in &names {
        tell(notify, Event::Progress { task: name, done: 0.0 })?;
        // A checkpoint with tied weights has only the embeddings.
        let tied = (name == "output.weight").then_some("embed_tokens.weight");
        let its_names = Vec::from_iter(
            [its_name.as_str()]
                .into_iter()
                .chain(tied)
                .flat_map(|name| PREFIXES.map(|prefix| format!("{prefix}{name}"))),
        );
        let found = its_names.iter().find_map(|name| theirs.get(name, theirs.shape(name)?).ok());
        let Some((tensor, other)) = own.shape(name).and_then(|shape| own.get(name, shape).ok()).zip(found) else {
            continue;
        };
        let mut values = matrix_of(&theirs.adapted(other, &its_names)?.0)?;
        let heads = [(".attn_q.", "attention.head_count"), (".attn_k.", "attention.head_count_kv")];
        if let Some((_, heads)) = heads.iter().find(|(part, _)| architecture == "llama" && name.contains(part)) {
            values = interleaved(values, count(heads));
        } else if architecture.starts_with("gemma") && name.ends_with("norm.weight") {
            // The converter adds the 1 that these norms add to their weights.
            values += 1.0;
        }
        departures.extend(tensors::compare(ModelPart::Language, &tensor, [matrix_of(&tensor)?, values]));
        compared.insert(name);
    }
    if compared.is_empty() {
        return Err(unknown("the checkpoint has none of its tensors"));
    }
    // Ollama keeps the encoders in the same file.
    let is_left_out =
        |name: &&String| !compared.contains(name) && !["v.", "a.", "mm."].iter().any(|start| name.starts_with(start));
    let of_adapters = opened.iter().flat_map(|(.., names)| names).filter(|name| name.ends_with(".lora_a"));
    let left_out = all_names.iter().filter(is_left_out).chain(of_adapters).cloned().collect();
    Ok(ComparedFile { departures, left_out })
}

fn differing_settings(metadata: &Value, config: &Value, key: &dyn Fn(&str) -> String) -> Vec<Departure> {
    let differing = |(name, pointers): &(&str, &[&str])| {
        let stated = [&config["text_config"], config]
            .into_iter()
            .flat_map(|config| pointers.iter().filter_map(|pointer| config.pointer(pointer)?.as_f64()));
        let values = [metadata[key(name)].as_f64()?, stated.into_iter().next()?].map(|value| value as f32);
        let in_words = |value: f32| Number(value).as_a_setting();
        (values[0] != values[1]).then(|| tensors::of_a_setting(ModelPart::Language, &key(name), values.map(in_words)))
    };
    SETTINGS.iter().filter_map(differing).collect()
}

/// In the order in which they run, and the embeddings first.
fn names_in_both(blocks: usize, architecture: &str) -> Vec<(String, String)> {
    let mut parts = IN_A_BLOCK.to_vec();
    if architecture.starts_with("gemma") {
        parts.retain(|(own, _)| *own != "ffn_norm");
        parts.extend(IN_GEMMAS_BLOCK);
    }
    let in_a_block = |block: usize| {
        parts.iter().map(move |(own, theirs)| (format!("blk.{block}.{own}"), format!("layers.{block}.{theirs}")))
    };
    let outside = |own: &str, theirs: &str| (own.to_owned(), theirs.to_owned());
    let layers = [outside("token_embd", "embed_tokens")].into_iter().chain((0..blocks).flat_map(in_a_block));
    let layers = layers.chain([outside("output_norm", "norm"), outside("output", "lm_head")]);

    layers
        .flat_map(|(own, theirs)| ["weight", "bias"].map(|part| (format!("{own}.{part}"), format!("{theirs}.{part}"))))
        .collect()
}

fn matrix_of(tensor: &Tensor) -> Result<Array2<f32>, Error> {
    let (values, columns) = (tensor.read()?, tensor.shape().last().map_or(1, |&columns| columns.max(1)));
    Ok(Array2::from_shape_vec((values.len() / columns, columns), values).expect("a tensor fills its shape"))
}

/// Llama's converter takes turns between the two halves of each head, for GGUF's form of RoPE.
fn interleaved(values: Array2<f32>, heads: usize) -> Array2<f32> {
    let axis = Axis(usize::from(values.nrows() == 1));
    let size = values.len_of(axis) / heads.max(1);
    if size == 0 || !size.is_multiple_of(2) || size * heads != values.len_of(axis) {
        return values;
    }
    let order = (0..values.len_of(axis)).map(|row| row / size * size + row % 2 * (size / 2) + row % size / 2);
    values.select(axis, &Vec::from_iter(order))
}
