//! Applies a remedy to a server that vdiag starts. The user's files and Ollama's store are only read.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use vdiag_checkpoint::{Checkpoint, Draft, Hub, Stored};
use vdiag_predict::{RepairCheck, RepairOptions, TowerOptions};
use vdiag_probe::Interrupt;
use vdiag_record::diagnosis::{Diagnosis, Fix, Stage, Task};
use vdiag_record::{Attempt, Cell, Matrix, Record, Repair, RepairMethod};
use vdiag_remedy::{Remedy, Situation};

use super::run_files::free_name;
use super::tower::ImageFiles;
use crate::job::unless_raised;
use crate::{Error, Probe};

/// The server as a remedy changes it.
pub(super) struct Trial {
    pub(super) probe: Probe,
    pub(super) env: Vec<(String, String)>,
    pub(super) fix: Fix,
    pub(super) repair: Option<Repair>,
    /// A store for Ollama that has the repaired model alone.
    _store: Option<TempDir>,
}

/// What new weights are made from.
pub(super) enum Source<'a> {
    /// The weights that this trace blamed, and more.
    Trace(&'a Attempt, &'a [String]),
    Tower(Box<TowerOptions>, ImageFiles),
}

impl Trial {
    pub(super) fn of_a_setting(probe: &Probe, remedy: &Remedy) -> Result<Self, Error> {
        let arguments = &remedy.arguments[..];
        let has_the_arguments =
            arguments.is_empty() || probe.command.windows(arguments.len()).any(|words| words == arguments);
        let has_the_variables =
            remedy.env.iter().all(|(name, value)| std::env::var(name).is_ok_and(|set| set == *value));
        if has_the_arguments
            && has_the_variables
            && remedy.options.iter().all(|(name, value)| probe.options.get(name) == Some(value))
        {
            return Err(Error::Invalid("the server has this setting already".into()));
        }
        let mut probe = probe.clone();
        probe.command.extend_from_slice(arguments);
        probe.options.extend(remedy.options.clone());
        let variables = remedy.env.iter().map(|(name, value)| format!("{name}={value}"));
        let command = remedy.options.is_empty().then(|| variables.chain(probe.command.clone()).collect());
        let fix = Fix { remedy: remedy.id.clone(), commands: Vec::from_iter(command), ..Fix::default() };
        Ok(Self { probe, env: remedy.env.clone().into_iter().collect(), fix, repair: None, _store: None })
    }

    /// The new weights go into `out`.
    pub(super) fn of_new_weights(probe: &Probe, remedy: &Remedy, repair: Repair, out: &Path) -> Result<Self, Error> {
        let output = PathBuf::from(repair.output.as_ref().expect("only a repair that wrote something gets here"));
        let file = output.file_name().map(|name| name.to_string_lossy().into_owned());
        let fix = Fix { remedy: remedy.id.clone(), file, ..Fix::default() };
        let mut trial = Self { probe: probe.clone(), env: Vec::new(), fix, repair: None, _store: None };
        let served = match &repair.ollama_create {
            Some(create) => trial.serve_from_a_new_store(&repair, &output, out).map(|()| create.clone()),
            None => with_file(&probe.command, &repair.before.model.name, &output)
                .inspect(|words| trial.probe.command = words.clone()),
        };
        trial.fix.commands.push(served.inspect_err(|_| remove(&output))?);
        Ok(Self { repair: Some(repair), ..trial })
    }

    fn serve_from_a_new_store(&mut self, repair: &Repair, output: &Path, out: &Path) -> Result<(), Error> {
        let store = std::path::absolute(out).and_then(tempfile::tempdir_in);
        let store = store.map_err(|error| Error::Unsaved(format!("cannot write to {}: {error}", out.display())))?;
        let (name, hub) = (&repair.before.model.name, Hub::from_env());
        let source = Checkpoint::holding(name, &repair.tensors, &hub)
            .transpose()
            .unwrap_or_else(|| Checkpoint::find(name, &hub));
        let model = source.and_then(|source| source.write_ollama_store(output, store.path()));
        self.probe.model = Some(model.map_err(vdiag_tower::Error::from)?);
        self.env.push(("OLLAMA_MODELS".into(), store.path().display().to_string()));
        self._store = Some(store);
        Ok(())
    }

    /// Weights that did not help are deleted, since they are large and look like a fix.
    pub(super) fn into_stage(mut self, attempt: Result<Attempt, Error>) -> Result<Stage, Error> {
        let is_healed = |attempt: &Attempt| {
            let untraced = attempt.tracing.as_ref().and_then(|tracing| tracing.untraced.as_ref());
            // More tries are not measured where a server answers them from its cache.
            attempt.letters().chars().enumerate().all(|(index, letter)| letter == 'H' || (index > 2 && letter == '-'))
                && attempt.first_fault().is_none()
                && untraced.is_none_or(|untraced| untraced.pattern == attempt.pattern)
        };
        self.fix.confirmed = attempt.as_ref().is_ok_and(is_healed);
        if !self.fix.confirmed {
            self.repair.iter().flat_map(|repair| &repair.output).for_each(|output| remove(output.as_ref()));
            self.fix = Fix { remedy: self.fix.remedy, ..Fix::default() };
        }
        Ok(Stage { attempt: Some(attempt?), fix: Some(self.fix), repair: self.repair, ..Stage::default() })
    }
}

/// With what a repair writes beside it.
fn remove(output: &Path) {
    // What cannot be removed is only left over.
    _ = fs::remove_dir_all(output).or_else(|_| fs::remove_file(output));
    [output.with_added_extension("Modelfile"), Draft::note_beside(output)]
        .iter()
        .for_each(|file| _ = fs::remove_file(file));
}

/// `command` with `new` wherever it names `old`.
fn with_file(command: &[String], old: &str, new: &Path) -> Result<Vec<String>, Error> {
    let whole = |path: &str| Path::new(path).canonicalize().ok();
    let replaced = |word: &String| {
        let at = word.find('=').filter(|_| whole(word).is_none()).map_or(0, |at| at + 1);
        let is_old = word[at..] == *old || whole(&word[at..]).is_some_and(|file| Some(file) == whole(old));
        if is_old { format!("{}{}", &word[..at], new.display()) } else { word.clone() }
    };
    let words = Vec::from_iter(command.iter().map(replaced));
    if words == command {
        return Err(Error::Invalid(format!(
            "the server's command does not name {old}, so vdiag cannot give it another file"
        )));
    }
    Ok(words)
}

/// Writes new weights into `out`. It is an error if none were written.
pub(super) fn repair(
    diagnosis: &Diagnosis,
    method: RepairMethod,
    source: Source,
    out: &Path,
    interrupt: &Interrupt,
) -> Result<Repair, Error> {
    let is_a_folder =
        matches!(&source, Source::Tower(tower, _) if tower.model.as_ref().is_some_and(|name| Path::new(name).is_dir()));
    let mut options = RepairOptions::new(out.join(free_name(out, "fixed", if is_a_folder { "" } else { ".gguf" })));
    options.method = Some(method);
    let is_an_input = diagnosis.cause.as_ref().is_some_and(|cause| cause.fault == "f16-input");
    if method == RepairMethod::Promote && Situation::of_diagnosis(diagnosis).rounds_f32_weights(is_an_input) {
        options.stored = Stored::Bf16;
    }
    let mut go_on = |_: vdiag_predict::Event| unless_raised(interrupt);
    let repair = match source {
        Source::Trace(attempt, more) => {
            let cells = vec![Cell { shown: attempt.clone(), ..Cell::default() }];
            options.from = Some(Record::Matrix(Matrix { cells, ..Matrix::default() }));
            options.more_weights = more.into();
            options.check = RepairCheck::Caller;
            vdiag_predict::repair(&TowerOptions::default(), &options, &mut go_on)?
        }
        Source::Tower(tower, images) => {
            options.images = images.paths.clone();
            let mut repair = vdiag_predict::repair(&tower, &options, &mut go_on)?;
            [&mut repair.before, &mut repair.after].into_iter().for_each(|run| images.relabel(run));
            repair
        }
    };
    match repair.output {
        Some(_) => Ok(repair),
        None if repair.clean => Err(Error::Invalid("vdiag's copy of the tower finds nothing to repair".into())),
        None => Err(Error::Invalid("it cannot reach the place that overflows".into())),
    }
}

/// The trace whose blame a promotion can follow.
pub(super) fn blaming_trace(diagnosis: &Diagnosis) -> Option<&Attempt> {
    diagnosis.stage(&Task::Trace)?.attempt.as_ref().filter(|attempt| !attempt.blamed_weights().is_empty())
}
