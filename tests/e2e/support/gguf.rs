//! The tiny Qwen2.5-VL tower as a GGUF file in memory, to be changed and damaged.

use std::collections::BTreeMap;

use half::{bf16, f16};
use ndarray::{ArrayD, Axis};
use serde_json::{Value, json};

use super::Sandbox;
use super::checkpoint::Tiny;

pub const F32: u32 = 0;
pub const F16: u32 = 1;
pub const Q8_0: u32 = 8;
pub const BF16: u32 = 30;

#[derive(Clone)]
pub struct Gguf {
    pub metadata: Value,
    /// Each with ggml's number for its type.
    pub tensors: BTreeMap<String, (u32, ArrayD<f32>)>,
}

impl Gguf {
    /// In llama.cpp's layout, with matrices in f16.
    pub fn mmproj(tiny: &Tiny) -> Self {
        let metadata = json!({
            "general.architecture": "clip", "clip.projector_type": "qwen2.5vl_merger", "clip.use_silu": true,
            "clip.vision.block_count": 3, "clip.vision.attention.head_count": 2, "clip.vision.n_wa_pattern": 2,
        });
        let mut tensors = BTreeMap::new();
        for (name, x) in tiny.tensors.iter().filter(|(name, _)| name.starts_with("visual.")) {
            let parts = match name {
                _ if x.ndim() == 5 => ["v.patch_embd.weight", "v.patch_embd.weight.1"]
                    .map(String::from)
                    .into_iter()
                    .zip(x.axis_iter(Axis(2)))
                    .collect(),
                _ if name.contains("qkv") => {
                    let names = ["_q", "_k", "_v"].map(|part| name.replace(".qkv", part));
                    names.into_iter().zip(x.axis_chunks_iter(Axis(0), 32)).collect()
                }
                _ => vec![(name.clone(), x.view())],
            };
            tensors.extend(
                parts.into_iter().map(|(name, x)| (name, (if x.ndim() > 1 { F16 } else { F32 }, x.to_owned()))),
            );
        }
        Self { metadata, tensors }.renamed(&[
            ("visual.blocks", "v.blk"),
            ("attn.proj", "attn_out"),
            ("norm", "ln"),
            ("mlp.gate_proj", "ffn_gate"),
            ("mlp.up_proj", "ffn_up"),
            ("mlp.down_proj", "ffn_down"),
            ("visual.merger.ln_q", "v.post_ln"),
            ("visual.merger.mlp", "mm"),
        ])
    }

    /// In Ollama's layout, after a text tensor of a type that vdiag does not read.
    pub fn combined(tiny: &Tiny) -> Self {
        let mut file = Self::mmproj(tiny).renamed(&[
            ("v.patch_embd.weight.1", "v.patch_embd_1.weight"),
            ("v.patch_embd.weight", "v.patch_embd_0.weight"),
            ("v.post_ln", "v.merger.ln_q"),
            ("mm.", "v.merger.mlp."),
        ]);
        file.metadata = json!({
            "general.architecture": "qwen25vl", "qwen25vl.vision.block_count": 3,
            "qwen25vl.vision.attention.head_count": 2, "qwen25vl.vision.fullatt_block_indexes": [1],
            "tokenizer.ggml.tokens": vec!["word"; 1000], "tokenizer.ggml.token_type": vec![1; 1000],
        });
        file.tensors.insert("blk.0.ffn_down.weight".into(), (13, ArrayD::from_elem(vec![2, 256], f32::NAN)));
        file
    }

    pub fn renamed(mut self, pairs: &[(&str, &str)]) -> Self {
        let rename = |name: String| pairs.iter().fold(name, |name, (old, new)| name.replace(old, new));
        self.tensors = self.tensors.into_iter().map(|(name, tensor)| (rename(name), tensor)).collect();
        self
    }

    pub fn storing(mut self, tensor: &str, stored: u32) -> Self {
        self.tensors.get_mut(tensor).unwrap().0 = stored;
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let metadata = self.metadata.as_object().unwrap();
        let mut bytes = [*b"GGUF", 3u32.to_le_bytes()].concat();
        bytes.extend([self.tensors.len(), metadata.len()].into_iter().flat_map(count));
        for (key, value) in metadata {
            let (kind, value) = typed(value);
            bytes.extend([string(key), kind.to_le_bytes().into(), value].concat());
        }
        let mut data = Vec::new();
        for (name, (stored, x)) in &self.tensors {
            bytes.extend(string(name).into_iter().chain((x.ndim() as u32).to_le_bytes()));
            bytes.extend(x.shape().iter().rev().flat_map(|&size| count(size)));
            bytes.extend(stored.to_le_bytes().into_iter().chain(count(data.len())));
            data.extend(narrowed(*stored, &Vec::from_iter(x.iter().copied())));
            data.resize(data.len().next_multiple_of(32), 0);
        }
        bytes.resize(bytes.len().next_multiple_of(32), 0);
        [bytes, data].concat()
    }

    /// Puts the file into the sandbox's Ollama store, as the layer of one `kind` in the manifest at `path`.
    pub fn install(&self, sandbox: &Sandbox, path: &str, kind: &str) {
        let hash = format!("{:064x}", path.bytes().map(u64::from).sum::<u64>());
        sandbox.write(&format!("store/blobs/sha256-{hash}"), self.bytes());
        let layer = |kind, hash| json!({"mediaType": format!("application/vnd.ollama.image.{kind}"), "digest": format!("sha256:{hash}")});
        // A projector's model has a text layer too, which need not be there.
        let layers =
            Vec::from_iter((kind == "projector").then(|| layer("model", "0")).into_iter().chain([layer(kind, &hash)]));
        sandbox.write(&format!("store/manifests/{path}"), json!({"layers": layers}).to_string());
    }
}

fn count(count: usize) -> [u8; 8] {
    (count as u64).to_le_bytes()
}

fn string(text: &str) -> Vec<u8> {
    [&count(text.len()), text.as_bytes()].concat()
}

fn typed(value: &Value) -> (u32, Vec<u8>) {
    match value {
        Value::Bool(flag) => (7, vec![u8::from(*flag)]),
        Value::String(text) => (8, string(text)),
        Value::Array(items) => {
            let start = typed(&items[0]).0.to_le_bytes().into_iter().chain(count(items.len()));
            (9, start.chain(items.iter().flat_map(|item| typed(item).1)).collect())
        }
        number if number.is_u64() => (4, (number.as_u64().unwrap() as u32).to_le_bytes().into()),
        number => (6, (number.as_f64().unwrap() as f32).to_le_bytes().into()),
    }
}

fn narrowed(stored: u32, values: &[f32]) -> Vec<u8> {
    let in_8_bits = |block: &[f32]| {
        let scale = block.iter().fold(0.0, |peak: f32, x| peak.max(x.abs())) / 127.0;
        let levels = block.iter().map(|x| (x / scale).round() as i8 as u8);
        Vec::from_iter(f16::from_f32(scale).to_le_bytes().into_iter().chain(levels))
    };
    match stored {
        F16 => values.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect(),
        BF16 => values.iter().flat_map(|&x| bf16::from_f32(x).to_le_bytes()).collect(),
        Q8_0 => values.chunks(32).flat_map(in_8_bits).collect(),
        _ => values.iter().flat_map(|x| x.to_le_bytes()).collect(),
    }
}
