//! Makes a running server's version, hardware and weights the defaults of a prediction.

use std::collections::BTreeMap;
use std::path::Path;

use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_predict::{Device, TowerOptions};
use vdiag_probe::{ServerConfig, ServerDescription};
use vdiag_record::build_number;
use vdiag_tower::{Architecture, Engine, Model};

use crate::Error;

/// The last build of llama.cpp that is known to read neither of CUDA's two variables.
const LAST_WITHOUT_A_VARIABLE: u64 = 8224;

/// Fills in what `options` leave open. Returns what was taken from the server, and what was not, in sentences.
pub fn predict_for_server(server: &ServerConfig, options: &mut TowerOptions) -> Result<Vec<String>, Error> {
    let server = ServerDescription::ask(server).map_err(|error| match error {
        vdiag_probe::Error::Address(_) | vdiag_probe::Error::Model(_) => Error::Invalid(error.to_string()),
        _ => Error::Untestable(error.to_string()),
    })?;
    fill_in(&server, options)
}

pub(crate) fn fill_in(server: &ServerDescription, options: &mut TowerOptions) -> Result<Vec<String>, Error> {
    options.server_was_asked = true;
    let mut notes = vec![format!("The server is {}, with the model {}.", server.title, server.model)];
    if options.model.is_none() {
        let weights = options.model.insert(weights(server)?);
        notes.push(if server.is_projector_assumed {
            format!("llama-server does not name its projector, so the one beside its model is assumed, in {weights}.")
        } else {
            format!("Its vision weights are {weights}.")
        });
    }

    let device = &mut options.device;
    if device.emulate.is_none() && device.cublas.is_none() && !matches!(device.device, Device::Cuda(_)) {
        device.emulate = server.hardware.as_ref().and_then(|(name, _)| name.parse::<Architecture>().ok());
        notes.push(match (&server.hardware, device.emulate) {
            (Some((name, evidence)), Some(_)) => format!("Its tower runs on: {name} ({evidence})."),
            (Some((name, _)), None) => {
                format!("vdiag does not know its GPU, {name}. Name its generation with --emulate.")
            }
            (None, _) => {
                "It does not say which hardware its tower runs on. Name that with --emulate, as in rtx4090 or cpu."
                    .into()
            }
        });
    }

    if options.engines.is_empty() && options.run.engine.is_none() {
        options.engines.extend(engine(server, &mut notes)?);
    }
    notes.extend(server.notes.clone());
    Ok(notes)
}

fn engine(server: &ServerDescription, notes: &mut Vec<String>) -> Result<Option<Engine>, Error> {
    let Some(name) = &server.engine else {
        notes.push(
            "vdiag has no profile for this kind of server. Name the engine that it is built on with --engine.".into(),
        );
        return Ok(None);
    };
    let found = Engine::find(name);
    let is_placed = found.is_ok() && !server.is_of_unknown_version;
    let mut engine = found.or_else(|_| Engine::find(name.split('-').next().unwrap_or_default()))?;
    if let Some((profile, applied)) =
        with_settings(if is_placed { name } else { engine.name() }, engine.name(), &server.settings)
    {
        notes.push(format!("Its settings count too: {applied}."));
        engine = Engine::parse(engine.name(), &profile)?;
    }
    if is_placed {
        return Ok(Some(engine));
    }
    let warning = format!(
        "The version that the server gives does not show how old it is, so this prediction uses {} and may be wrong. \
         Name the version with `--engine`",
        engine.name()
    );
    Ok(Some(engine.with_warning(warning)))
}

/// A profile for `version` under llama-server's `settings`, and those that it holds. `None` if none changes anything.
fn with_settings(version: &str, profile: &str, settings: &BTreeMap<String, String>) -> Option<(String, String)> {
    const CUDA: &str = r#"["pascal", "volta", "turing", "ampere", "ada", "hopper", "blackwell", "rocm", "cdna"]"#;
    let all_weights = |hardware: &str, arithmetic: &str| {
        let keys = ["f16_weights", "bf16_weights", "f32_weights", "convolutions"];
        format!("hardware = {hardware}\n{}", keys.map(|key| format!("arithmetic.{key} = {arithmetic:?}")).join("\n"))
    };
    // Each of CUDA's two variables is read by only some builds.
    let build = version.strip_prefix("llama.cpp-").and_then(build_number);
    let is_old = profile == "llama.cpp-b9222";
    let reads_neither = build.is_some_and(|build| build <= LAST_WITHOUT_A_VARIABLE);
    let has_no_coopmat =
        ["GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_COOPMAT2"].iter().all(|name| settings.contains_key(*name));
    let tokens_in = |name: &str| settings.get(name)?.parse::<u32>().ok().filter(|&tokens| tokens > 0);
    // From 1.0, Gemma 4's larger models take no more tokens than one batch holds.
    let capped = tokens_in("--image-max-tokens").unwrap_or(1120).min(tokens_in("--ubatch-size").unwrap_or(512));
    let cap = (profile == "llama.cpp-1.0").then(|| format!("non_causal = true\npixels.max_tokens = {capped}"));
    let and_the_cap = cap.as_ref().map_or(String::new(), |cap| format!("\n\n[[when]]\n{cap}"));
    let change = |name: &str, value: &str| {
        let tokens = tokens_in(name);
        match (name, value.to_lowercase().as_str()) {
            ("--image-min-tokens", _) => tokens.map(|tokens| format!("pixels.min_tokens = {tokens}")),
            ("--image-max-tokens", _) => tokens.map(|tokens| format!("pixels.max_tokens = {tokens}{and_the_cap}")),
            ("--ubatch-size", _) => cap.clone(),
            ("--flash-attn", "off" | "0" | "false" | "disabled") => {
                Some("arithmetic.flash_attention = false\nunmodelled.flash = \"\"".into())
            }
            ("GGML_CUDA_CUBLAS_COMPUTE_TYPE", "f32" | "fp32") if !is_old => Some(all_weights(CUDA, "f32")),
            ("GGML_CUDA_CUBLAS_COMPUTE_TYPE", "bf16") if !is_old => Some(all_weights(CUDA, "bf16")),
            ("GGML_CUDA_CUBLAS_COMPUTE_TYPE", "f16" | "fp16") if !is_old => Some(all_weights(CUDA, "f16")),
            ("GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F", _) if is_old && !reads_neither => {
                Some(format!("hardware = {CUDA}\narithmetic.f16_weights = \"f16-acc32\""))
            }
            ("GGML_VK_DISABLE_F16", _) if has_no_coopmat => Some(all_weights("\"vulkan\"", "f32")),
            // The cooperative-matrix shaders stay on, and their operands are f16.
            ("GGML_VK_DISABLE_F16", _) => Some("hardware = \"vulkan\"\narithmetic.f16_weights = \"f16-acc32\"".into()),
            _ => None,
        }
    };
    let changes = settings.iter().filter_map(|(name, value)| Some((format!("{name}={value}"), change(name, value)?)));
    let (applied, tables): (Vec<String>, Vec<String>) = changes.unzip();
    let tables: String = tables.iter().map(|table| format!("\n[[when]]\n{table}\n")).collect();
    let text = format!("about = \"{profile} with the server's own settings\"\nbased_on = {version:?}\n{tables}");
    (!applied.is_empty()).then(|| (text, applied.join(", ")))
}

/// The first of the server's files that is on this machine and holds a tower, or else its hub id.
fn weights(server: &ServerDescription) -> Result<String, Error> {
    let hub = Hub::from_env();
    let is_ollama = server.engine.as_deref().is_some_and(|engine| engine.starts_with("ollama"));
    // Ollama names a blob by its hash, so one of that name in the store here is the same file.
    let in_store = format!("ollama:{}", server.model);
    let is_served = |file: &Path| {
        server
            .weights
            .iter()
            .any(|served| file.file_name().is_some_and(|name| served.ends_with(&*name.to_string_lossy())))
    };
    if is_ollama
        && Checkpoint::find(&in_store, &hub)
            .is_ok_and(|found| server.weights.is_empty() || found.gguf_file().is_some_and(is_served))
    {
        return Ok(in_store);
    }

    let mut first_error = None;
    for name in server.weights.iter().filter(|name| Path::new(name).exists()) {
        match Model::find(name, &hub) {
            Ok(_) => return Ok(name.clone()),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    let is_a_hub_id = |name: &&String| !is_ollama && name.split('/').count() == 2 && !name.starts_with(['/', '.', '~']);
    match (first_error, server.weights.iter().find(is_a_hub_id)) {
        (Some(error), _) => Err(error.into()),
        (None, Some(id)) => Ok(id.clone()),
        (None, None) => Err(Error::Invalid(format!(
            "vdiag cannot read the weights of {} on this machine{}; give it a copy with --model",
            server.model,
            server.weights.first().map_or(String::new(), |file| format!(" (the server has them in {file})")),
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(version: &str, variables: &[&str]) -> String {
        let settings = variables.iter().map(|&name| (name.to_owned(), "f32".to_owned())).collect();
        with_settings(version, Engine::find(version).unwrap().name(), &settings)
            .map(|(text, _)| text)
            .unwrap_or_default()
    }

    #[test]
    fn a_variable_counts_only_in_the_builds_that_read_it() {
        let counts = |name: &str| {
            ["b8224", "b9889", "b9890"].map(|build| !profile(&format!("llama.cpp-{build}"), &[name]).is_empty())
        };
        assert_eq!(counts("GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F"), [false, true, false]);
        assert_eq!(counts("GGML_CUDA_CUBLAS_COMPUTE_TYPE"), [false, false, true]);
    }

    #[test]
    fn vulkan_leaves_f16_only_without_cooperative_matrices() {
        let all = ["GGML_VK_DISABLE_F16", "GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_COOPMAT2"];
        assert!(profile("llama.cpp-b9222", &all).contains(r#"f16_weights = "f32""#));
        assert!(profile("llama.cpp-b9222", &all[..2]).contains(r#"f16_weights = "f16-acc32""#));
    }
}
