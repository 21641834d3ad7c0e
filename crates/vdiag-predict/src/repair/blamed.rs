//! Stores the weights that a trace blamed in a wide type. It runs no tower, so it takes any GGUF file.

use std::collections::HashSet;
use std::path::Path;

use vdiag_checkpoint::{Checkpoint, Hub, Stored};
use vdiag_record::{Activations, Matrix, Model, Repair, RepairMethod, Scan, Server, Verdict};

use super::options::RepairOptions;
use super::output::{Output, publish, temporary_beside};
use crate::event::tell;
use crate::{Error, Event, Notify};

/// What a traced run found.
pub(super) struct Blame<'a> {
    /// There is at least one.
    weights: Vec<String>,
    server: Option<&'a Server>,
    command: &'a [String],
}

impl<'a> Blame<'a> {
    /// That of the first attempt with any.
    pub(super) fn of_trace(run: &'a Matrix) -> Result<Self, Error> {
        let attempts = || run.cells.iter().flat_map(|cell| cell.attempts());
        let Some(attempt) = attempts().find(|attempt| !attempt.blamed_weights().is_empty()) else {
            return Err(Error::NothingToGoBy(match attempts().any(|attempt| attempt.tracing.is_some()) {
                true => "the trace blames no weight that a wider type would help",
                false => "its server was not traced, so it blames no weight (`vdiag trace` does that)",
            }));
        };
        let weights = attempt.blamed_weights().into_iter().map(String::from).collect();
        Ok(Self { weights, server: attempt.server.as_ref(), command: &run.command })
    }

    /// `None` unless its server was traced, and a product overflowed there.
    pub(super) fn of_scan(scan: &'a Scan) -> Option<Self> {
        let overflows =
            scan.worst.iter().filter(|row| scan.tracing.is_some() && row.risk.verdict == Some(Verdict::Overflows));
        let mut seen = HashSet::new();
        // A fault outside a product has the name of its node.
        let is_a_new_weight = |name: &String| name.ends_with(".weight") && seen.insert(name.clone());
        let weights = Vec::from_iter(overflows.filter_map(|row| row.risk.gemm.clone()).filter(is_a_new_weight));
        (!weights.is_empty()).then_some(Self { weights, server: scan.server.as_ref(), command: &scan.origin.command })
    }
}

/// `model` names the file where the run does not.
pub(super) fn promote(
    blame: Blame,
    model: Option<&str>,
    options: &RepairOptions,
    notify: &mut Notify,
) -> Result<Repair, Error> {
    if options.method == Some(RepairMethod::Rescale) || !options.images.is_empty() || options.stress {
        return Err(Error::NothingToGoBy(
            "the weights that a trace blames can only be promoted, and that takes no image",
        ));
    }
    let Blame { weights: mut blamed, server, command } = blame;
    blamed.extend(Vec::from_iter(options.more_weights.iter().filter(|name| !blamed.contains(name)).cloned()));
    let names = model.map(|name| vec![name.into()]).or_else(|| Some(models_of(server?, command))).unwrap_or_default();
    let found = names.iter().find_map(|name| Checkpoint::holding(name, &blamed, &Hub::from_env()).transpose());
    let source = found.transpose()?.ok_or_else(|| Error::NotHeld { tensor: blamed[0].clone(), files: names })?;
    let output = Output::check(options, &source, &blamed)?;

    let held = source.tensors(&[], &mut |_, _| {})?;
    let (mut tensors, mut warnings) = (Vec::new(), Vec::new());
    for name in blamed {
        match held.shape(&name).map(|shape| held.get(&name, shape)).transpose()?.map(|tensor| tensor.stored()) {
            Some(Stored::F32 | Stored::Bf16) => warnings.push(format!("{name} is in a wide type already.")),
            Some(_) => tensors.push(name),
            None => warnings.push(format!(
                "{name} is in another file, and was left as it is. Trace the new file, and repair from that."
            )),
        }
    }
    if tensors.is_empty() {
        return Err(Error::NothingToGoBy("this file has the blamed weights in a wide type already"));
    }
    if source.config()["split.count"].as_u64() > Some(1) {
        let part = source.gguf_file().unwrap_or(Path::new("")).display();
        warnings.push(format!("The model is split. The new file replaces only {part}, and must get that name."));
    }
    tell(notify, Event::Ready)?;

    let mut file = temporary_beside(&options.output)?;
    source.write_widened(&tensors, options.stored, file.as_file_mut())?;
    let named = |name: String| Activations { model: Model { name, ..Model::default() }, ..Activations::default() };
    let mut result = Repair {
        stored_as: options.stored.name().into(),
        promote: tensors.clone(),
        tensors,
        before: named(source.name().into()),
        after: named(options.output.display().to_string()),
        warnings,
        ..Repair::default()
    };
    publish(file, &source, &options.output, &mut result)?;
    let result = output.finish(result)?;
    Ok(Repair { trace_again: trace_again(command, &result), ..result })
}

/// The server's model in Ollama, or the files that its command and variables name.
fn models_of(server: &Server, command: &[String]) -> Vec<String> {
    if let Some(model) = server.model.as_ref().filter(|_| server.dialect.as_deref() == Some("ollama")) {
        return vec![format!("ollama:{model}")];
    }
    // A matrix runs its servers in its own folder.
    let folder = match command {
        [_, job, file, ..] if job == "matrix" => Path::new(file).parent(),
        _ => None,
    };
    let files = server.gguf_files().map(|file| folder.map_or(file.into(), |folder| folder.join(file)));
    files.filter(|file| file.is_file()).map(|file| file.display().to_string()).collect()
}

/// Without `--promote`, which would hide whether the file is enough.
fn trace_again(command: &[String], result: &Repair) -> Option<Vec<String>> {
    let old = result.before.model.name.trim_start_matches("ollama:").trim_end_matches(":latest");
    let new = result.ollama_create.as_ref().map_or(result.output.as_ref(), |create| create.get(2))?;
    let (mut words, mut again, mut is_replaced) = (command.iter(), Vec::new(), false);
    while let Some(word) = words.next() {
        match word
            .trim_end_matches(":latest")
            .strip_suffix(old)
            .filter(|start| start.is_empty() || start.ends_with('='))
        {
            _ if word == "--promote" => _ = words.next(),
            _ if word.starts_with("--promote=") => {}
            Some(start) => {
                again.push(format!("{start}{new}"));
                is_replaced = true;
            }
            None => again.push(word.clone()),
        }
    }
    (is_replaced && command.get(1)? != "matrix").then_some(again)
}
