//! What a prediction needs to know of a running server: its version, its hardware and its weights.

use std::collections::BTreeMap;

use serde_json::Value;
use vdiag_record::ServerKind;

#[derive(Default)]
pub struct ServerDescription {
    /// Its kind and the version that it claims, for people.
    pub title: String,
    pub kind: ServerKind,
    /// The name of its engine, as `--engine` takes it. `None` for an unknown kind of server.
    pub engine: Option<String>,
    /// Whether `engine` lacks a version because the server's own says nothing.
    pub is_of_unknown_version: bool,
    /// The model's name there.
    pub model: String,
    /// Where its vision weights may be, the likeliest first: files on its machine, or hub ids.
    pub weights: Vec<String>,
    /// Whether `weights` is only the folder of its text model.
    pub is_projector_assumed: bool,
    /// Whether it says that the model takes no images.
    pub is_text_only: bool,
    /// What its tower runs on, as `--emulate` takes it, and what shows that.
    pub hardware: Option<(String, String)>,
    /// Settings of llama-server that change a tower's pixels or arithmetic, by flag or variable.
    pub settings: BTreeMap<String, String>,
    /// That of a server on this machine, without its address and key, and with its files by their whole paths.
    pub command: Vec<String>,
    /// Where no process shows one, a command that would run the same files.
    pub likely_command: Vec<String>,
    /// The environment of that process, as `NAME=VALUE`. It may hold secrets.
    pub variables: Vec<String>,
    /// As Ollama names it.
    pub quantization: Option<String>,
    /// What could not be found out, or had to be done, in sentences.
    pub notes: Vec<String>,
}

impl ServerDescription {
    /// Adds `name` to the places where its weights may be, if it is text.
    pub(crate) fn add_weights(&mut self, name: &Value) {
        self.weights.extend(name.as_str().map(String::from));
    }

    /// For a server that runs the whole model in one type, which it may name as `dtype`.
    pub(crate) fn note_the_dtype(&mut self, dtype: &Value) {
        self.notes.push(match dtype.as_str() {
            None | Some("auto") => {
                "The server does not say whether it runs in float16. The verdict is for float16.".into()
            }
            Some(dtype) => format!("The server runs the model in {dtype}. The verdict is for float16."),
        });
    }
}
