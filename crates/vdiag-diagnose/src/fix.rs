//! Applies a remedy to a server that vdiag starts. The user's files and Ollama's store are only read.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use vdiag_checkpoint::free_name;
use vdiag_checkpoint::{Draft, Stored};
use vdiag_experiment::{Error, Probe, command_with, unless_raised};
use vdiag_predict::{RepairCheck, RepairOptions, TowerOptions};
use vdiag_process::{Interrupt, Wrapper};
use vdiag_record::diagnosis::{Diagnosis, Fix, Stage};
use vdiag_record::{Attempt, Cell, FaultId, Grade, Matrix, Record, Repair, RepairMethod, SettingChange};
use vdiag_remedy::{Remedy, Situation};

use crate::tower::ImageFiles;

/// The server as a remedy changes it.
pub(crate) struct FixTrial {
    pub(crate) probe: Probe,
    pub(crate) fix: Fix,
    pub(crate) repair: Option<Repair>,
    /// Why the remedy may not have reached the server.
    doubt: Option<String>,
    /// A store for Ollama that has the repaired model alone.
    _store: Option<TempDir>,
}

/// What new weights are made from.
pub(crate) enum Source<'a> {
    /// The weights that this trace blamed, and more.
    Trace(&'a Attempt, &'a [String]),
    Tower(Box<TowerOptions>, ImageFiles),
}

impl FixTrial {
    pub(crate) fn of_a_remedy(original: &Probe, remedy: &Remedy) -> Result<Self, Error> {
        let change = SettingChange {
            arguments: remedy.arguments.clone(),
            variables: remedy.env.clone(),
            options: remedy.options.clone(),
            ..SettingChange::default()
        };
        let mut trial = Self::of_a_change(original, &change)?;
        trial.fix = Fix { remedy: remedy.id.clone(), change: None, ..trial.fix };
        Ok(trial)
    }

    pub(crate) fn of_a_change(original: &Probe, change: &SettingChange) -> Result<Self, Error> {
        let probe = original.with(change);
        let outside = probe.server.env.iter().filter(|(name, _)| !original.server.env.contains_key(*name));
        let is_inherited = |(name, value): (&String, &Option<String>)| std::env::var(name).ok() == *value;
        if change.import.is_none()
            && probe.command == original.command
            && probe.requests.options == original.requests.options
            && outside.clone().all(is_inherited)
        {
            return Err(Error::Invalid("the server has this setting already".into()));
        }
        let may_be_dropped = Wrapper::of(&original.command, Path::new(".")).is_some();
        let doubt = outside.into_iter().find(|(_, value)| may_be_dropped && value.is_some()).map(|(name, _)| {
            format!("the command uses sudo or a container in a way that vdiag cannot pass {name} through; set it there")
        });
        let command = command_with(&original.command, change);
        let fix = Fix {
            remedy: Fix::OF_A_SETTING.into(),
            commands: if command.is_empty() { Vec::new() } else { vec![command] },
            change: Some(change.clone()),
            ..Fix::default()
        };
        Ok(Self { probe, fix, repair: None, doubt, _store: None })
    }

    /// The new weights go into `out`. `version` is the server's.
    pub(crate) fn of_new_weights(
        probe: &Probe,
        remedy: &Remedy,
        repair: Repair,
        version: Option<&str>,
        out: &Path,
    ) -> Result<Self, Error> {
        let output = PathBuf::from(repair.output.as_ref().expect("only a repair that wrote something gets here"));
        let mut probe = probe.clone();
        let store = probe.serve_in_ollama(&repair, version, out).inspect_err(|_| remove(&output))?;
        if store.is_none() {
            probe.command =
                with_file(&probe.command, &repair.before.model.name, &output).inspect_err(|_| remove(&output))?;
        }
        let fix = Fix {
            remedy: remedy.id.clone(),
            file: output.file_name().map(|name| name.to_string_lossy().into_owned()),
            commands: vec![repair.ollama_create.clone().unwrap_or(probe.command.clone())],
            ..Fix::default()
        };
        Ok(Self { probe, fix, repair: Some(repair), doubt: None, _store: store })
    }

    /// Weights that did not help are deleted, since they are large and look like a fix.
    pub(crate) fn into_stage(mut self, attempt: Result<Attempt, Error>) -> Result<Stage, Error> {
        let is_healed = |attempt: &Attempt| {
            let untraced = attempt.tracing.as_ref().and_then(|tracing| tracing.untraced.as_ref());
            // More tries are not measured where a server answers them from its cache.
            attempt
                .grades()
                .iter()
                .enumerate()
                .all(|(index, &grade)| grade == Grade::Passed || (index > 2 && grade == Grade::NotMeasured))
                && attempt.first_fault().is_none()
                && untraced.is_none_or(|untraced| untraced.pattern == attempt.pattern)
        };
        self.fix.confirmed = attempt.as_ref().is_ok_and(is_healed);
        if !self.fix.confirmed {
            self.repair.iter().flat_map(|repair| &repair.output).for_each(|output| remove(output.as_ref()));
            self.fix = Fix { remedy: self.fix.remedy, change: self.fix.change, ..Fix::default() };
        }
        let attempt = attempt?;
        if !self.fix.confirmed
            && let Some(doubt) = self.doubt
        {
            return Err(Error::Untestable(doubt));
        }
        Ok(Stage { attempt: Some(attempt), fix: Some(self.fix), repair: self.repair, ..Stage::default() })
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
        let at = if whole(word).is_some() { 0 } else { word.find('=').map_or(0, |at| at + 1) };
        let is_old = word[at..] == *old || whole(&word[at..]).is_some_and(|file| Some(file) == whole(old));
        if is_old { format!("{}{}", &word[..at], new.display()) } else { word.clone() }
    };
    let words: Vec<_> = command.iter().map(replaced).collect();
    if words == command {
        return Err(Error::Invalid(format!(
            "the server's command does not name {old}, so vdiag cannot give it another file"
        )));
    }
    Ok(words)
}

/// Writes new weights into `out`. It is an error if none were written.
pub(crate) fn repair(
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
    let is_an_input = diagnosis.cause.as_ref().is_some_and(|cause| cause.fault == FaultId::F16Input);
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
