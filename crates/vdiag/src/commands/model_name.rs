//! What `-m` means beside a server, in every command: the model, by its name there or by its weights.

use std::path::Path;

pub struct NamedModel {
    pub served: Option<String>,
    /// Set if it is a file, a folder, a hub id or `ollama:NAME`.
    pub weights: Option<String>,
}

impl NamedModel {
    /// For a command that can use weights. `--served-model` settles the name, so that `-m` is then always weights.
    pub fn of(model: Option<&str>, served_model: Option<&str>) -> Self {
        let is_weights = |name: &&str| {
            let is_a_path =
                name.contains(['/', '\\']) || name.to_lowercase().ends_with(".gguf") || Path::new(name).exists();
            is_a_path || name.starts_with("ollama:") || served_model.is_some()
        };
        let weights = model.filter(is_weights);
        let name = model.filter(|name| weights.is_none() || name.starts_with("ollama:"));
        Self { served: served_model.map(Into::into).or(name.map(served_name)), weights: weights.map(Into::into) }
    }
}

/// For a command that only sends requests. A server may well call its model by a path.
pub fn served_name(model: &str) -> String {
    model.strip_prefix("ollama:").unwrap_or(model).into()
}
