//! Holds a language model's GGUF file to the checkpoint, for architectures whose converters change no values.

use std::path::PathBuf;

use ndarray::{Array2, Axis};
use serde_json::Value;
use vdiag_checkpoint::{Checkpoint, Hub, Tensor};
use vdiag_record::ModelPart;
use vdiag_record::comparison::Departure;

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

/// Each with its key in GGUF after the architecture, and where a config may have it.
const SETTINGS: [(&str, &[&str]); 5] = [
    ("block_count", &["/num_hidden_layers"]),
    ("attention.head_count", &["/num_attention_heads"]),
    ("attention.head_count_kv", &["/num_key_value_heads"]),
    ("attention.layer_norm_rms_epsilon", &["/rms_norm_eps"]),
    ("rope.freq_base", &["/rope_theta", "/rope_parameters/rope_theta"]),
];

pub(super) fn compare(original: &Checkpoint, files: &[PathBuf], notify: &mut Notify) -> Result<Vec<Departure>, Error> {
    let hub = Hub::from_env();
    let holding =
        |names: &[String]| files.iter().find_map(|file| Checkpoint::holding(file.to_str()?, names, &hub).ok()?);
    let unknown = |why: &str| Error::NotComparable(why.into());
    let settings =
        holding(&[EMBEDDINGS.into()]).ok_or_else(|| unknown("vdiag finds no GGUF file of it on this machine"))?;
    let metadata = settings.config();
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
    let file = holding(&Vec::from_iter(names.iter().map(|(own, _)| own.clone())))
        .ok_or_else(|| unknown("its file has a type that vdiag cannot read"))?;
    let own = file.tensors(&[], &mut |_, _| {})?;
    let wanted =
        Vec::from_iter(PREFIXES.iter().flat_map(|prefix| {
            ["layers.", "embed_tokens.", "norm.", "lm_head."].map(|name| format!("{prefix}{name}"))
        }));
    let theirs = original.tensors(&Vec::from_iter(wanted.iter().map(String::as_str)), &mut |fetched, total| {
        let _ = notify(Event::DownloadingTheRest { model: original.name(), cache: hub.cache(), fetched, total });
    })?;

    let mut compared = 0;
    for (name, its_name) in &names {
        tell(notify, Event::Progress { task: name, done: 0.0 })?;
        let its_names = PREFIXES.map(|prefix| format!("{prefix}{its_name}"));
        let found = its_names.iter().find_map(|name| theirs.get(name, theirs.shape(name)?).ok());
        let Some((tensor, other)) = own.shape(name).and_then(|shape| own.get(name, shape).ok()).zip(found) else {
            continue;
        };
        let mut values = matrix_of(&theirs.adapted(other, &its_names)?.0)?;
        let heads = [(".attn_q.", "attention.head_count"), (".attn_k.", "attention.head_count_kv")];
        if let Some((_, heads)) = heads.iter().find(|(part, _)| architecture == "llama" && name.contains(part)) {
            values = interleaved(values, count(heads));
        }
        departures.extend(tensors::compare(ModelPart::Language, &tensor, [matrix_of(&tensor)?, values]));
        compared += 1;
    }
    if compared == 0 { Err(unknown("the checkpoint has none of its tensors")) } else { Ok(departures) }
}

fn differing_settings(metadata: &Value, config: &Value, key: &dyn Fn(&str) -> String) -> Vec<Departure> {
    let differing = |(name, pointers): &(&str, &[&str])| {
        let stated = [&config["text_config"], config]
            .into_iter()
            .flat_map(|config| pointers.iter().filter_map(|pointer| config.pointer(pointer)?.as_f64()));
        let values = [metadata[key(name)].as_f64()?, stated.into_iter().next()?].map(|value| value as f32);
        let in_words = |value: f32| if value < 1e-3 { format!("{value:e}") } else { value.to_string() };
        (values[0] != values[1]).then(|| tensors::of_a_setting(ModelPart::Language, &key(name), values.map(in_words)))
    };
    SETTINGS.iter().filter_map(differing).collect()
}

/// In the order in which they run, and the embeddings first.
fn names_in_both(blocks: usize, architecture: &str) -> Vec<(String, String)> {
    let in_a_block = |block: usize| {
        IN_A_BLOCK.map(|(own, theirs)| (format!("blk.{block}.{own}"), format!("layers.{block}.{theirs}")))
    };
    let outside = |own: &str, theirs: &str| (own.to_owned(), theirs.to_owned());
    let layers = [outside("token_embd", "embed_tokens")].into_iter().chain((0..blocks).flat_map(in_a_block));
    let layers = layers.chain([outside("output_norm", "norm"), outside("output", "lm_head")]);
    // Gemma's converter adds 1 to each norm, and gives them other names.
    let layers = layers.filter(|(own, _)| !(architecture.starts_with("gemma") && own.ends_with("norm")));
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
