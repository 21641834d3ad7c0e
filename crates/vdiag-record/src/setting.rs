//! A server's settings, as far as vdiag changes them or reads them in its log.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a setting controls, whichever server has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum SettingId {
    Fusion,
    Graphs,
    Slots,
    DraftModel,
    PrefixCaching,
    ChunkedPrefill,
    FlashAttention,
    MicroBatch,
    Repacking,
    Dtype,
    /// The backend of the vision encoder.
    Encoder,
    /// How many layers of the language model are on a GPU, its output layer included.
    GpuLayers,
    /// The same without the output layer.
    GpuBlocks,
    /// How many layers the model has, its output layer included.
    Layers,
    /// The GPU's name in ggml, such as `cuda0`.
    Device,
    /// The type that the KV cache is stored in.
    Cache,
    Context,
    Template,
    Rope,
    /// Any key of the file's metadata or config.
    Metadata,
}

/// How a server differs from the user's own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct SettingChange {
    /// The user's flags and variables that are taken away, as the user spells them.
    pub left_out: Vec<String>,
    /// Those that make way for `arguments`.
    pub replaced: Vec<String>,
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// For each request.
    pub options: BTreeMap<String, Value>,
    pub import: Option<Import>,
}

/// A model of Ollama's that is created anew with one change, since no flag or option makes that change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Import {
    /// The instruction of the Modelfile, or the key of the GGUF file.
    pub setting: String,
    /// `None` if it is left out.
    pub value: Option<f32>,
    /// The new model's name.
    pub model: String,
    pub modelfile: String,
}

impl Import {
    /// `ollama` is the words that run Ollama.
    pub fn command(&self, ollama: &[String]) -> Vec<String> {
        [ollama, &["create", &self.model, "-f", &self.modelfile].map(String::from)].concat()
    }
}

impl SettingChange {
    pub fn leaving_out(names: &[String]) -> Self {
        Self { left_out: names.into(), ..Self::default() }
    }

    /// Both changes at once.
    pub fn and(mut self, other: &Self) -> Self {
        self.left_out.extend_from_slice(&other.left_out);
        self.replaced.extend_from_slice(&other.replaced);
        self.arguments.extend_from_slice(&other.arguments);
        self.variables.extend(other.variables.clone());
        self.options.extend(other.options.clone());
        self.import = self.import.or(other.import.clone());
        self
    }

    pub fn needs_a_start(&self) -> bool {
        !self.left_out.is_empty() || !self.arguments.is_empty() || !self.variables.is_empty() || self.import.is_some()
    }

    /// The name of the first thing that it changes.
    pub fn name(&self) -> Option<&String> {
        let names = self.arguments.iter().chain(self.variables.keys()).chain(self.options.keys());
        names.chain(&self.left_out).chain(self.import.iter().map(|import| &import.setting)).next()
    }
}

/// As in `-fa off`, `num_gpu=0` or `without --rope-freq-base`.
impl fmt::Display for SettingChange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut words: Vec<String> = self.variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        words.extend_from_slice(&self.arguments);
        words.extend(self.options.iter().map(|(name, value)| format!("{name}={value}")));
        words.extend(self.import.iter().map(|Import { setting, value, .. }| match value {
            Some(value) => format!("{setting}={value}"),
            None => format!("without {setting}"),
        }));
        if !self.left_out.is_empty() {
            words.push("without".into());
            words.extend_from_slice(&self.left_out);
        }
        f.write_str(&words.join(" "))
    }
}

/// A flag or a variable of the server that takes the place of what the model's own files say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Override {
    pub name: String,
    pub of: SettingId,
}
