//! A LoRA adapter as PEFT saves it, merged into the weights of its base as they are read.

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde_json::Value;

use crate::{Error, Tensor};

pub(crate) const ADAPTER_CONFIG: &str = "adapter_config.json";
pub(crate) const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";

/// These ways to begin training also change the base's weights, which the adapter's files do not hold.
const CHANGE_THE_BASE: [&str; 5] = ["pissa", "olora", "corda", "loftq", "lora_ga"];

/// What `adapter_config.json` says of the arithmetic.
#[derive(Clone, Debug)]
pub(crate) struct LoraConfig {
    alpha: f64,
    /// For the modules whose names end so.
    other_alphas: Vec<(String, f64)>,
    is_rank_stabilized: bool,
}

pub(crate) struct Lora {
    pub(crate) config: LoraConfig,
    pub(crate) tensors: BTreeMap<String, Tensor>,
}

impl LoraConfig {
    pub(crate) fn read(adapter: &str, json: &Value) -> Result<Self, Error> {
        let refused = |what: String| Err(Error::Adapter { adapter: adapter.into(), what });
        let start = json["init_lora_weights"].as_str().unwrap_or_default();
        if json["peft_type"] != "LORA" {
            return refused(format!("is of the type {}", json["peft_type"]));
        } else if CHANGE_THE_BASE.iter().any(|method| start.starts_with(method)) {
            return refused(format!("was begun with {start}, which changes the base's weights"));
        } else if let Some(key) =
            ["lora_bias", "fan_in_fan_out", "use_qalora"].into_iter().find(|&key| json[key] == true)
        {
            return refused(format!("sets {key}"));
        }
        let mut other_alphas = Vec::new();
        for (pattern, alpha) in json["alpha_pattern"].as_object().into_iter().flatten() {
            let ending = pattern.trim_start_matches('^').replace("\\.", ".");
            let is_a_name = ending.chars().all(|c| c.is_alphanumeric() || "._".contains(c));
            let Some(alpha) = alpha.as_f64().filter(|_| is_a_name) else {
                return refused(format!("has the alpha_pattern {pattern:?}, which is no plain name with a number"));
            };
            other_alphas.push((format!(".{ending}"), alpha));
        }
        let Some(alpha) = json.get("lora_alpha").map_or(Some(8.0), Value::as_f64) else {
            return refused("has a lora_alpha that is no number".into());
        };
        Ok(Self { alpha, other_alphas, is_rank_stabilized: json["use_rslora"] == true })
    }

    fn factor(&self, module: &str, rank: usize) -> f32 {
        let alpha =
            self.other_alphas.iter().find(|(ending, _)| module.ends_with(ending)).map_or(self.alpha, |own| own.1);
        (alpha / if self.is_rank_stabilized { (rank as f64).sqrt() } else { rank as f64 }) as f32
    }
}

impl Lora {
    /// What the merged weights depend on beside the tensors.
    pub(crate) fn settings(&self) -> String {
        let LoraConfig { alpha, other_alphas, is_rank_stabilized } = &self.config;
        serde_json::json!([alpha, other_alphas, is_rank_stabilized]).to_string()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.values().map(Tensor::name)
    }

    pub(crate) fn merge(&self, base: Tensor, names: &[String]) -> Result<(Tensor, Vec<&str>), Error> {
        let shape = base.shape().to_vec();
        let wrong = |tensor: &Tensor, expected| Error::Shape {
            name: tensor.name().into(),
            found: tensor.shape().into(),
            expected,
        };
        // A module that was trained in full is saved whole.
        let whole = |name: &String| {
            let wrapped = name.rsplit_once('.').map(|(module, part)| format!("{module}.base_layer.{part}"));
            self.tensors.get(name).or_else(|| self.tensors.get(&wrapped?))
        };
        let replacement = names.iter().find_map(whole);
        if let Some(other) = replacement.filter(|other| other.shape() != shape) {
            return Err(wrong(other, shape));
        }
        let base = replacement.cloned().unwrap_or(base);

        let part = |part: &str| {
            names.iter().find_map(|name| self.tensors.get(&format!("{}.{part}", name.strip_suffix(".weight")?)))
        };
        let Some((down, up)) = part("lora_A.weight").zip(part("lora_B.weight")) else {
            return Ok((base, replacement.map(Tensor::name).into_iter().collect()));
        };
        let lengths = part("lora_magnitude_vector").or_else(|| part("lora_magnitude_vector.weight"));
        let (rows, rank) = (shape[0], down.shape().first().copied().unwrap_or(1).max(1));
        let columns = base.count() / rows;
        let sizes = [(Some(down), [rank, columns]), (Some(up), [rows, rank]), (lengths, [rows, 1])];
        for (tensor, [rows, columns]) in sizes {
            if let Some(tensor) = tensor.filter(|tensor| tensor.count() != rows * columns) {
                return Err(wrong(tensor, vec![rows, columns]));
            }
        }
        let used = [replacement, Some(down), Some(up), lengths].into_iter().flatten().map(Tensor::name).collect();
        let factor = self.config.factor(down.name().trim_end_matches(".lora_A.weight"), rank);
        let (down, up, lengths) = (down.clone(), up.clone(), lengths.cloned());
        let merged = base.clone().computed(shape, move || {
            let (mut values, down, up) = (base.read()?, down.read()?, up.read()?);
            values.par_chunks_mut(columns).zip(up.par_chunks(rank)).for_each(|(row, up)| add(row, up, &down, factor));
            if let Some(lengths) = &lengths {
                values.chunks_mut(columns).zip(lengths.read()?).for_each(|(row, length)| set_length(row, length));
            }
            Ok(values)
        });
        Ok((merged, used))
    }
}

/// `row += factor · up · down`
fn add(row: &mut [f32], up: &[f32], down: &[f32], factor: f32) {
    for (up, down) in up.iter().zip(down.chunks(row.len())) {
        row.iter_mut().zip(down).for_each(|(value, down)| *value += factor * up * down);
    }
}

/// DoRA keeps a row's direction, and learns its length apart.
fn set_length(row: &mut [f32], length: f32) {
    let factor = length / row.iter().map(|value| value * value).sum::<f32>().sqrt();
    row.iter_mut().for_each(|value| *value *= factor);
}
