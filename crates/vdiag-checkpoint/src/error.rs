use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{name} {reason}; a model is a checkpoint folder, a GGUF file, ollama:NAME, or a hub id like \
         Qwen/Qwen2.5-VL-3B-Instruct"
    )]
    NotAModel { name: String, reason: &'static str },
    #[error("{place} has no {what}")]
    Lacks { place: String, what: String },
    #[error("cannot read {path}: {reason}")]
    Unreadable { path: PathBuf, reason: io::Error },
    #[error("the new file cannot be written: {0}")]
    Unwritable(io::Error),
    #[error("replacing the output folder would delete {0}; choose another name, or move that away")]
    WouldBeLost(PathBuf),
    #[error(
        "tensor {name} is quantized as {stored}, which vdiag cannot rescale; rescale the model that it was made from, and \
         quantize that again"
    )]
    NotScalable { name: String, stored: &'static str },
    #[error("tensor {name} cannot be multiplied by {factor}, since {stored} does not hold the result")]
    ScaledTooFar { name: String, factor: f32, stored: &'static str },
    #[error("{file} is damaged: {reason}")]
    Damaged { file: String, reason: String },
    #[error("the check of the weights was stopped")]
    Stopped,
    #[error("tensor {name} has the shape {found:?}, but the model's config calls for {expected:?}")]
    Shape { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("tensor {name} is stored as {stored}; vdiag reads {known}")]
    StoredType { name: String, stored: String, known: &'static str },
    #[error(
        "the vision tower is quantized with {method} (tensor {tensor}), which vdiag does not read; give the model that \
         it was made from"
    )]
    Quantized { tensor: String, method: String },
    #[error("vdiag merges plain LoRA and DoRA adapters, and {adapter} {what}; merge it with PEFT first")]
    Adapter { adapter: String, what: String },
    #[error(
        "{adapter} is an adapter, and its base cannot be had: {reason}. Name the base as in --model BASE+{adapter}"
    )]
    NoBase { adapter: String, reason: Box<Error> },
    #[error("{model} {reason}; it has {}", if present.is_empty() { "no GGUF file".into() } else { present.join(", ") })]
    NoSuchFile { model: String, reason: String, present: Vec<String> },
    #[error(
        "{model} is a text-only model ({architecture}): it has no vision tensors. llama.cpp keeps those in a \
         second file, mmproj-*.gguf"
    )]
    NoVision { model: String, architecture: String },
    #[error("there is no Ollama store at {0}; set OLLAMA_MODELS to the folder that holds manifests and blobs")]
    NoOllamaStore(PathBuf),
    #[error(
        "Ollama has no model {name} in {store}; it has {}{}",
        if present.is_empty() { "none".into() } else { present.join(", ") },
        if *others > 0 { format!(" and {others} more, which `ollama list` shows") } else { String::new() }
    )]
    NotInOllama { name: String, store: String, present: Vec<String>, others: usize },
    #[error("cannot get {model}: {reason}")]
    Hub { model: String, reason: HubError },
}

impl Error {
    pub(crate) fn unreadable(path: &Path) -> impl Fn(io::Error) -> Self {
        move |reason| Self::Unreadable { path: path.to_owned(), reason }
    }

    pub(crate) fn damaged(file: impl std::fmt::Display, reason: impl ToString) -> Self {
        Self::Damaged { file: file.to_string(), reason: reason.to_string() }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum HubError {
    #[error("there is no such folder, and the hub has no such model or revision (if it is private, set HF_TOKEN)")]
    NoSuchModel,
    #[error("the hub refused it with HTTP {status} ({message}); a gated model needs HF_TOKEN")]
    Refused { status: u16, message: String },
    #[error("the hub cannot be reached ({0}); check the network, HF_ENDPOINT and the proxy settings")]
    Unreachable(String),
    #[error("the hub's rate limit is used up; try again in {} s, or set HF_TOKEN for a higher limit", .0.as_secs())]
    RateLimited(std::time::Duration),
    #[error("the hub's answer makes no sense ({0})")]
    Nonsense(String),
    #[error("HF_TOKEN, or the saved token, holds characters that no token has")]
    MalformedToken,
    #[error("it is not in the cache, and HF_HUB_OFFLINE is set")]
    Offline,
    #[error("cannot write {path} ({reason}); HF_HOME moves the cache")]
    Cache { path: PathBuf, reason: io::Error },
}

impl HubError {
    pub(crate) fn cache(path: &Path) -> impl Fn(io::Error) -> Self {
        move |reason| Self::Cache { path: path.to_owned(), reason }
    }
}
