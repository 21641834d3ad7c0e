//! Applies a remedy to a server that vdiag starts. The user's files and Ollama's store are only read.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use vdiag_checkpoint::{Checkpoint, Draft, Hub, Stored, free_name};
use vdiag_experiment::{Error, Probe, checkpoint_folder, command_with, unless_raised, without_a_free_port};
use vdiag_predict::{RepairCheck, RepairOptions, TowerOptions};
use vdiag_process::{Interrupt, Wrapper};
use vdiag_record::diagnosis::{Diagnosis, Fix, Stage};
use vdiag_record::{Attempt, Cell, FaultId, Grade, Matrix, Record, Repair, RepairMethod, Server, SettingChange};
use vdiag_remedy::{Remedy, Situation};

use crate::tower::ImageFiles;

/// The server as a remedy changes it.
pub(crate) struct FixTrial {
    pub(crate) probe: Probe,
    pub(crate) fix: Fix,
    pub(crate) repair: Option<Repair>,
    /// Why the remedy may not have reached the server.
    doubt: Option<String>,
    /// The new weights.
    written: Option<PathBuf>,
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
        Ok(Self { probe, fix, repair: None, doubt, written: None, _store: None })
    }

    /// The new weights go into `out`. `server` is as the user runs it.
    pub(crate) fn of_new_weights(
        probe: &Probe,
        remedy: &Remedy,
        repair: Repair,
        server: &Server,
        out: &Path,
    ) -> Result<Self, Error> {
        let output = PathBuf::from(repair.output.as_ref().expect("only a repair that wrote something gets here"));
        let mut probe = probe.clone();
        let store = probe.serve_in_ollama(&repair, server.version.as_deref(), out).inspect_err(|_| remove(&output))?;
        if store.is_none() {
            serve_instead(&mut probe, server, &repair.before.model.name, &output)?;
        }
        let mut trial = Self { _store: store, ..Self::of_written(probe, remedy, output) };
        trial.fix.commands = repair.ollama_create.clone().map_or(trial.fix.commands, |create| vec![create]);
        Ok(Self { repair: Some(repair), ..trial })
    }

    /// Writes the server's checkpoint into `out` anew, in bfloat16.
    pub(crate) fn in_bfloat16(probe: &Probe, remedy: &Remedy, server: &Server, out: &Path) -> Result<Self, Error> {
        let folder = server.checkpoint().and_then(|name| checkpoint_folder(name, &server.command));
        let folder = folder
            .ok_or_else(|| Error::Invalid("vdiag does not find the server's checkpoint on this machine".into()))?;
        let (old, output) = (folder.display().to_string(), out.join(free_name(out, "fixed", "")));
        let write = || Checkpoint::find(&old, &Hub::from_env())?.draft(&output, &mut |_, _| {})?.publish_in_bfloat16();
        write().map_err(vdiag_tower::Error::from)?;
        let mut probe = probe.clone();
        serve_instead(&mut probe, server, &old, &output)?;
        Ok(Self::of_written(probe, remedy, output))
    }

    fn of_written(probe: Probe, remedy: &Remedy, output: PathBuf) -> Self {
        let fix = Fix {
            remedy: remedy.id.clone(),
            file: output.file_name().map(|name| name.to_string_lossy().into_owned()),
            commands: vec![without_a_free_port(&probe.command)],
            ..Fix::default()
        };
        Self { probe, fix, repair: None, doubt: None, written: Some(output), _store: None }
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
            self.written.iter().for_each(|output| remove(output));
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

/// Gives the server the weights `new` in place of `old`. They are deleted if that cannot be done.
fn serve_instead(probe: &mut Probe, server: &Server, old: &str, new: &Path) -> Result<(), Error> {
    // Its command may name the model by its id on the hub.
    let given = server.checkpoint();
    probe.command = with_file(&probe.command, given.unwrap_or(old), new).inspect_err(|_| remove(new))?;
    if given.is_some() && given == server.model.as_deref() {
        probe.server.model = Some(new.display().to_string());
    }
    Ok(())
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
        None if repair.clean => {
            Err(Error::Invalid("vdiag's copy of the vision encoder finds nothing to repair".into()))
        }
        None => Err(Error::Invalid("it cannot reach the place that overflows".into())),
    }
}
