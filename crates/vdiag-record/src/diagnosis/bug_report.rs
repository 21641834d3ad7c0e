//! What a maintainer needs of a diagnosis: the server's set-up, and a request that fails.

use crate::Override;
use serde::{Deserialize, Serialize};

/// How someone else can see the failure, without vdiag.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Reproduction {
    /// The body of the failing request, relative to the result's folder.
    pub file: String,
    /// The shell command that sends it from there.
    pub curl: Option<String>,
    /// Whether it holds an image or a captured request of the user's.
    pub is_private: bool,
    /// The pattern that takes the place of the user's image: its file, and the command that draws it.
    pub trigger: Option<(String, Vec<String>)>,
    /// A good request that fails if it is sent after that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second: Option<SecondRequest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct SecondRequest {
    pub file: String,
    pub curl: Option<String>,
}

/// What a bug report must say of the server, beyond what its replies show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Setup {
    /// Whether vdiag starts it.
    pub is_started: bool,
    pub has_reset_command: bool,
    /// As the user gave it, or as a running server on this machine has it.
    pub command: Vec<String>,
    /// For an app that shows no command, one that would run the same files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub likely_command: Vec<String>,
    /// Those of ggml, llama.cpp and Ollama that a server which vdiag starts inherits, as `NAME=VALUE`.
    pub variables: Vec<String>,
    /// These three are known only for a server on this machine.
    pub platform: Option<String>,
    pub cpu: Option<String>,
    pub gpu: Option<String>,
    /// What a running server's vision encoder is on, as `--emulate` takes it.
    pub hardware: Option<String>,
    pub weights: Vec<Weights>,
    /// The store of a running Ollama on this machine.
    pub ollama_store: Option<String>,
    /// The weights that can be read on this machine, as `--model` takes them.
    #[serde(default)]
    pub files: Vec<String>,
    #[serde(default)]
    pub overrides: Vec<Override>,
    /// Whether the model takes no images, so that a check-up asks it only for text.
    #[serde(default)]
    pub is_text_only: bool,
    /// Whether the user has named another server, or a saved run, to compare with.
    #[serde(default)]
    pub has_references: bool,
}

impl Setup {
    /// What `gpu` holds where Linux shows that there is none.
    pub const NO_GPU: &str = "none";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Weights {
    pub name: String,
    pub quantization: Option<String>,
    /// The model's name and architecture, as the file gives them.
    #[serde(default)]
    pub about: Option<String>,
    /// Of the whole file. It is worked out only for a server that fails.
    #[serde(default)]
    pub sha256: Option<String>,
}

/// The line that posts `file`, for this system's shell. `url` holds no quote, and `key_variable` is a plain name.
pub fn curl_command(url: &str, key_variable: Option<&str>, file: &str) -> String {
    // In PowerShell, `curl` is another command, and `@` is an operator.
    let (program, scope, quote) = if cfg!(windows) { ("curl.exe", "env:", "'") } else { ("curl", "", "") };
    let key = key_variable.map_or(String::new(), |name| format!(" -H \"Authorization: Bearer ${scope}{name}\""));
    format!("{program} '{url}' -H 'Content-Type: application/json'{key} --data-binary {quote}@{file}{quote}")
}
