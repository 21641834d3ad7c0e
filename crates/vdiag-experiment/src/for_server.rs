//! Makes a running server's version, hardware and weights the defaults of a prediction.

use std::path::Path;

use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_predict::{Device, TowerOptions};
use vdiag_probe::{ServerConfig, ServerDescription, describe_server, servers};
use vdiag_record::Architecture;
use vdiag_tower::{Engine, Model};

use crate::Error;

/// Fills in what `options` leave open. Returns what was taken from the server, and what was not, in sentences.
pub fn predict_for_server(server: &ServerConfig, options: &mut TowerOptions) -> Result<Vec<String>, Error> {
    let server = describe_server(server).map_err(|error| match error {
        vdiag_probe::Error::Invalid(_) => Error::Invalid(error.to_string()),
        _ => Error::Untestable(error.to_string()),
    })?;
    predict_as_described(&server, options)
}

/// The same for a server that has been asked already.
pub fn predict_as_described(server: &ServerDescription, options: &mut TowerOptions) -> Result<Vec<String>, Error> {
    if server.is_text_only {
        return Err(Error::Invalid(format!("{} takes no images, so it has no tower to predict", server.model)));
    }
    options.server_was_asked = true;
    let mut notes = vec![format!("The server is {}, with the model {}.", server.title, server.model)];
    if options.model.is_none() {
        let weights = options.model.insert(weights(server)?);
        notes.push(if server.is_projector_assumed {
            format!("The server does not name its projector, so the one beside its model is assumed, in {weights}.")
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
    let version = if is_placed { name } else { engine.name() };
    if let Some((profile, applied)) = servers::of(server.kind).profile_with(&server.settings, version, engine.name()) {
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

/// The first of the server's files that is on this machine and holds a tower, or else its hub id.
fn weights(server: &ServerDescription) -> Result<String, Error> {
    let hub = Hub::from_env();
    // Ollama names a blob by its hash, so one of that name in the store here is the same file.
    let in_store = server.kind.name_in_store(&server.model);
    let is_served = |file: &Path| {
        server
            .weights
            .iter()
            .any(|served| file.file_name().is_some_and(|name| served.ends_with(&*name.to_string_lossy())))
    };
    if let Some(name) = &in_store
        && Checkpoint::find(name, &hub)
            .is_ok_and(|found| server.weights.is_empty() || found.gguf_file().is_some_and(is_served))
    {
        return Ok(name.clone());
    }

    let mut first_error = None;
    for name in server.weights.iter().filter(|name| Path::new(name).exists()) {
        match Model::find(name, &hub) {
            Ok(_) => return Ok(name.clone()),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    let is_a_hub_id =
        |name: &&String| in_store.is_none() && name.split('/').count() == 2 && !name.starts_with(['/', '.', '~']);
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
