//! What the servers that are written in Python share.

use serde_json::Value;
use vdiag_record::Server;

use crate::adapter::{Adapter, ServedWeights, listed_root, place_of, value_of};
use crate::address::BaseUrl;
use crate::connection::Connection;
use crate::description::ServerDescription;
use crate::local_process::LocalProcess;

/// Whether `words` have Python run one of `modules`, or a script of that name.
pub(super) fn runs_one_of(words: &[String], modules: &[&str]) -> bool {
    modules.iter().any(|module| place_of(words, module, None).is_some())
}

/// `None` unless it is on this machine.
fn process_of(adapter: &dyn Adapter, url: &BaseUrl) -> Option<LocalProcess> {
    url.is_local().then(|| LocalProcess::find(|process| adapter.port_of(process) == Some(url.port())))?
}

/// The folder or the hub's id of its model. `command` is empty unless vdiag has started it.
fn checkpoint(
    adapter: &dyn Adapter,
    server: &Connection,
    command: &[String],
    process: Option<&LocalProcess>,
) -> Option<String> {
    let command = process.map_or(command.into(), LocalProcess::command);
    // A relative path has been resolved in the command of a process.
    let folder = process.map(|process| process.resolve(&server.model)).filter(|folder| folder.is_dir());
    let model = Some(folder.map_or(server.model.clone(), |folder| folder.display().to_string()));
    let given = Server { kind: Some(adapter.kind()), command, model, ..Server::default() };
    given.checkpoint().map(Into::into).or(listed_root(server).as_str().map(Into::into)).or(given.model)
}

pub(super) fn served_weights(
    adapter: &dyn Adapter,
    server: &Connection,
    url: &BaseUrl,
    command: &[String],
) -> ServedWeights {
    let process = command.is_empty().then(|| process_of(adapter, url)).flatten();
    // Another machine may have other files under the same name.
    let is_here = !command.is_empty() || process.is_some();
    ServedWeights {
        checkpoint: checkpoint(adapter, server, command, process.as_ref()).filter(|_| is_here),
        ..ServedWeights::default()
    }
}

/// Adds its weights, its dtype and its command.
pub(super) fn describe(adapter: &dyn Adapter, server: &Connection, url: &BaseUrl, description: &mut ServerDescription) {
    let process = process_of(adapter, url);

    description.weights.extend(checkpoint(adapter, server, &[], process.as_ref()));
    let given = process.as_ref().and_then(|process| value_of(&process.arguments, "--dtype"));
    description.note_the_dtype(&server.identity.about["dtype"].as_str().or(given).map_or(Value::Null, Value::from));
    if let Some(process) = process {
        description.command = process.command();
        description.variables = process.variables;
    }
}

/// These servers list every model in the hub's cache.
pub(super) fn loaded_or_else_all<'a>(
    entries: impl Iterator<Item = &'a Value>,
    is_loaded: fn(&Value) -> bool,
) -> Vec<String> {
    let (loaded, others): (Vec<&Value>, Vec<&Value>) = entries.partition(|entry| is_loaded(entry));
    let chosen = if loaded.is_empty() { others } else { loaded };
    chosen.iter().filter_map(|entry| entry["id"].as_str()).map(String::from).collect()
}
