//! The Modelfile that makes an installed model again, with one change.

use std::fs;
use std::path::Path;

use super::Manifest;
use crate::Error;
use crate::folder::parse_json;

#[derive(Clone, Copy, PartialEq)]
pub enum ModelEdit<'a> {
    File { replaced: &'a Path, replacement: &'a Path },
    NoTemplate,
}

pub struct Modelfile {
    pub text: String,
    /// The model's name, without its host, namespace or tag.
    pub model: String,
    pub tag: String,
    /// What the model has and a Modelfile cannot say.
    pub left_out: Vec<String>,
}

impl Modelfile {
    fn add(&mut self, instruction: &str, text: &str) {
        // Ollama's parser knows no escapes.
        if text.contains("\"\"\"") {
            self.left_out.push(format!("{instruction}, which holds three quotes in a row"));
        } else if text.is_empty() || text.contains(|c: char| c.is_whitespace() || c == '"') {
            self.text += &format!("{instruction} \"\"\"{text}\"\"\"\n");
        } else {
            self.text += &format!("{instruction} {text}\n");
        }
    }
}

pub(super) fn modelfile(manifest: &Manifest, edit: ModelEdit) -> Result<Modelfile, Error> {
    let (model, tag) = (manifest.parts[2].clone(), manifest.parts[3].clone());
    let mut file = Modelfile { text: String::new(), model, tag, left_out: Vec::new() };
    let read = |path: &Path| fs::read(path).map_err(Error::unreadable(path));
    let json = |path: &Path| parse_json(&read(path)?, path.display());
    let whole = |path: &Path| std::path::absolute(path).unwrap_or(path.into()).display().to_string();

    let mut layers = Vec::from_iter(manifest.layers());
    layers.sort_by_key(|&(kind, _)| (kind != "model", kind != "projector"));
    for (kind, layer) in layers {
        let blob = manifest.blob(layer)?;
        match kind {
            "model" | "projector" => match edit {
                ModelEdit::File { replaced, replacement } if blob == replaced => file.add("FROM", &whole(replacement)),
                _ => file.add("FROM", &whole(&blob)),
            },
            "template" if edit == ModelEdit::NoTemplate => {}
            "adapter" => file.add("ADAPTER", &whole(&blob)),
            "template" | "system" | "license" => {
                file.add(&kind.to_uppercase(), &String::from_utf8_lossy(&read(&blob)?))
            }
            "params" => {
                for (name, value) in json(&blob)?.as_object().into_iter().flatten() {
                    for value in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                        file.add(&format!("PARAMETER {name}"), &value.as_str().map_or(value.to_string(), Into::into));
                    }
                }
            }
            "messages" => {
                for message in json(&blob)?.as_array().into_iter().flatten() {
                    let [role, content] = ["role", "content"].map(|key| message[key].as_str().unwrap_or_default());
                    file.add(&format!("MESSAGE {role}"), content);
                }
            }
            other => file.left_out.push(format!("its {other} layer")),
        }
    }
    let config = manifest.config()?;
    for key in ["renderer", "parser"] {
        config[key].as_str().filter(|name| !name.is_empty()).inspect(|name| file.add(&key.to_uppercase(), name));
    }
    Ok(file)
}
