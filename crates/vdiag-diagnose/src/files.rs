//! Finds the server's weights on this machine, and has them read for damage.

use std::path::Path;

use vdiag_checkpoint::{Hub, check_files};
use vdiag_experiment::{Error, Probe};
use vdiag_probe::{BaseUrl, ServerDescription, servers};
use vdiag_process::{Interrupt, Wrapper};
use vdiag_record::diagnosis::Stage;
use vdiag_record::{Server, ServerKind};

use crate::setup::weights_of;

/// Those that the server's command and the model's name give away.
pub(crate) fn before_the_start(probe: &Probe) -> Vec<String> {
    let kind = servers::ollama::program_in(&probe.command)
        .map(|_| ServerKind::Ollama)
        .or(servers::python_server_in(&probe.command));
    of_a_server(
        probe,
        &Server { kind, command: probe.command.clone(), model: probe.server.model.clone(), ..Server::default() },
        None,
    )
}

/// Only files that are surely the server's count, since damage in any other would be blamed on it.
pub(crate) fn of_a_server(probe: &Probe, server: &Server, description: Option<&ServerDescription>) -> Vec<String> {
    let mut names = match description {
        Some(description) if probe.server.url.parse::<BaseUrl>().is_ok_and(|url| url.is_local()) => {
            let process = Server { command: description.command.clone(), ..Server::default() };
            let are_weights = |name: &String| {
                let path = Path::new(name);
                path.is_absolute()
                    && (path.is_file() || (!description.is_projector_assumed && path.join("config.json").is_file()))
            };
            process.gguf_files().map(String::from).chain(description.weights.clone()).filter(are_weights).collect()
        }
        _ if probe.command.is_empty() || Wrapper::of(&probe.command, Path::new(".")).is_some() => Vec::new(),
        _ if probe.command.iter().any(|word| word.starts_with("OLLAMA_MODELS=")) => Vec::new(),
        _ => weights_of(server),
    };
    names.sort();
    names.dedup();
    names
}

/// Damage in one file is worth more than why another could not be read.
pub(crate) fn read(names: &[String], stop: &Interrupt) -> Result<Stage, Error> {
    let hub = Hub::from_env();
    let mut stage = Stage::default();
    for name in names {
        match check_files(name, &hub, &|| stop.is_raised()) {
            Ok(files) => stage.files.extend(files),
            Err(_) if stop.is_raised() && stage.damage().is_none() => {
                return Err(Error::Untestable("reading them would take over half of the budget".into()));
            }
            Err(error) => stage.skipped = Some(vdiag_record::Reason::from(error.to_string()).into()),
        }
    }
    Ok(stage)
}
