//! What an experiment will do, checked whole before any of it is done.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use vdiag_probe::{Dialect, HostAddress, Launch, Program, Secrets, Timeouts};
use vdiag_record::{Processor, Request, Step};
use vdiag_tower::Options;

use crate::checks::CheckPlan;
use crate::picture::Picture;
use crate::sequence::{Sequence, SequenceStep, TEXT};
use crate::{Choice, Error, file};

/// Stands for `{port}` until a cell has one. No argument or URL can hold this character.
pub(crate) const PORT: &str = "\0";
pub(crate) const KEY_VARIABLE: &str = "VDIAG_API_KEY";

/// After a suspect, replies are this short at most, so that they overwrite little of what it left behind.
const SHORT_REPLY: u32 = 24;

/// The cells of an experiment.
pub struct Plan {
    pub(crate) title: String,
    pub(crate) axes: Vec<String>,
    pub(crate) cells: Vec<CellPlan>,
    pub(crate) warnings: Vec<String>,
    /// Commands run here.
    pub(crate) folder: PathBuf,
    /// Its cells all ask one model, so none is run once that is found to ignore images.
    pub(crate) is_check_up: bool,
}

#[derive(Default)]
pub(crate) struct CellPlan {
    pub(crate) axes: BTreeMap<String, Value>,
    pub(crate) key: String,
    /// Empty if there is a check.
    pub(crate) steps: Vec<StepPlan>,
    pub(crate) check: Option<CheckPlan>,
    pub(crate) server: Option<ServerPlan>,
    pub(crate) tower: Option<TowerPlan>,
    pub(crate) expect: Option<String>,
    pub(crate) repeats: u32,
}

pub(crate) struct StepPlan {
    pub(crate) picture: Option<Arc<Picture>>,
    /// The step before it is measured.
    pub(crate) record: Step,
}

#[derive(Clone, Default)]
pub(crate) struct ServerPlan {
    pub(crate) url: String,
    pub(crate) program: Option<Program>,
    pub(crate) env: BTreeMap<String, Option<String>>,
    pub(crate) before: Vec<Vec<String>>,
    pub(crate) setup: Vec<Vec<String>>,
    pub(crate) stop: Vec<Vec<String>>,
    pub(crate) reset: Vec<Vec<String>>,
    /// The log of a server that vdiag does not start.
    pub(crate) log: Option<PathBuf>,
    pub(crate) dialect: Option<Dialect>,
    pub(crate) model: Option<String>,
    pub(crate) key_variable: Option<String>,
    pub(crate) require: Option<Processor>,
    pub(crate) timeouts: Timeouts,
    pub(crate) image_host: HostAddress,
}

#[derive(Clone, Debug)]
pub(crate) struct TowerPlan {
    pub(crate) model: String,
    pub(crate) choice: Choice,
    pub(crate) options: Options,
}

/// What one cell would do.
#[non_exhaustive]
pub struct Rehearsal {
    pub axes: BTreeMap<String, Value>,
    /// A variable without a value is unset.
    pub env: BTreeMap<String, Option<String>>,
    /// In order, each with its purpose.
    pub commands: Vec<(&'static str, Vec<String>)>,
    pub url: Option<String>,
    pub tower: Option<String>,
    pub steps: Vec<Step>,
    /// The check that would choose the steps.
    pub check: Option<&'static str>,
}

impl Plan {
    /// Reads a matrix file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        file::read_matrix(path)
    }

    /// The names that tell the cells apart, in the file's order.
    pub fn axes(&self) -> &[String] {
        &self.axes
    }

    /// `text` without the keys of the first cell's server, for a command line that is saved.
    pub fn hide_secrets(&self, text: &str) -> String {
        let server = self.cells.first().and_then(|cell| cell.server.as_ref());
        server.map_or_else(|| text.into(), |server| server.launch(&self.folder).secrets.hide(text))
    }

    /// A cell's values, of which one may be a key.
    pub(crate) fn shown_axes(&self, cell: &CellPlan) -> BTreeMap<String, Value> {
        let mut axes = cell.axes.clone();
        if let Some(launch) = cell.server.as_ref().map(|server| server.launch(&self.folder)) {
            axes.values_mut().for_each(|value| launch.secrets.hide_in(value));
        }
        axes
    }

    /// What is allowed but probably not meant.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Each cell's commands, with `{port}` left as it is.
    pub fn rehearse(&self) -> impl Iterator<Item = Rehearsal> {
        self.cells.iter().map(|cell| {
            let server = cell.server.as_ref().map(|server| server.on_port("{port}")).unwrap_or_default();
            let launch = server.launch(&self.folder);
            let container =
                if let Some(Program::Container(container)) = &server.program { Some(container) } else { None };
            let stages = [
                ("reset", server.reset.clone()),
                ("pull", container.iter().map(|container| container.pull_command(&launch)).collect()),
                ("before", server.before.clone()),
                ("start", server.program.iter().map(|program| program.command(&launch)).collect()),
                ("setup", server.setup.clone()),
                ("stop", server.stop.clone()),
                ("remove", container.iter().map(|container| container.remove_command(&launch)).collect()),
            ];
            let hide = |text: &String| launch.secrets.hide(text);
            let commands = stages
                .iter()
                .flat_map(|(stage, all)| all.iter().map(|words| (*stage, words.iter().map(hide).collect())));
            let shown = |step: &StepPlan| {
                let mut step = step.record.clone();
                step.request.options.values_mut().for_each(|value| launch.secrets.hide_in(value));
                step.request.prompt = hide(&step.request.prompt);
                step
            };
            Rehearsal {
                axes: self.shown_axes(cell),
                env: server.env.iter().map(|(name, value)| (name.clone(), value.as_ref().map(hide))).collect(),
                commands: commands.collect(),
                url: cell.server.is_some().then_some(server.url),
                tower: cell.tower.as_ref().map(|tower| tower.model.clone()),
                steps: cell.steps.iter().map(shown).collect(),
                check: cell.check.as_ref().map(|plan| plan.check.name),
            }
        })
    }
}

/// The request that steps start from.
pub(crate) fn request(
    sequence: &Sequence,
    prompt: Option<String>,
    max_tokens: Option<u32>,
    options: BTreeMap<String, Value>,
) -> Result<Request, String> {
    if let Some(name) = ["stream", "messages", "model"].into_iter().find(|&name| options.contains_key(name)) {
        return Err(format!("the option {name} cannot be passed through, since vdiag sets it"));
    }
    let usual = sequence.check().and_then(|check| check.request).unwrap_or(("Describe the image.", 40));
    let (prompt, max_tokens) = (prompt.unwrap_or(usual.0.into()), max_tokens.unwrap_or(usual.1));
    Ok(Request { prompt, max_tokens, options, ..Request::default() })
}

pub(crate) fn steps(
    sequence: &[SequenceStep],
    pictures: &BTreeMap<String, Arc<Picture>>,
    usual: &Request,
) -> Result<Vec<StepPlan>, String> {
    let mut steps = Vec::<StepPlan>::new();
    for SequenceStep { image: name, prompt, max_tokens } in sequence {
        let picture = pictures.get(name).cloned();
        if picture.is_none() && name != TEXT {
            let hint = file::did_you_mean(name, pictures.keys().map(String::as_str).chain([TEXT]));
            return Err(format!("the sequence needs an image named {name:?}, and there is none; {hint}"));
        }
        let request = Request {
            image: picture.as_ref().map(|picture| picture.label.clone()),
            image_sha256: picture.as_ref().map(|picture| picture.sha256.clone()),
            prompt: prompt.as_ref().unwrap_or(&usual.prompt).clone(),
            ..usual.clone()
        };
        let mut record = Step { name: name.clone(), request, ..Step::default() };
        let is_after_suspect = !record.is_suspect() && steps.iter().any(|step| step.record.is_suspect());
        record.request.max_tokens =
            max_tokens.unwrap_or(usual.max_tokens.min(if is_after_suspect { SHORT_REPLY } else { u32::MAX }));
        steps.push(StepPlan { picture, record });
    }
    if steps.is_empty() { Err("the sequence has no steps".into()) } else { Ok(steps) }
}

impl ServerPlan {
    pub(crate) fn check(&self) -> Result<(), String> {
        self.url
            .replace(PORT, "1")
            .parse::<vdiag_probe::BaseUrl>()
            .map_err(|error| format!("the server's URL: {error}"))?;
        match &self.key_variable {
            // The name is not repeated, in case it is the key itself.
            Some(_) if self.key().is_none() => Err("the variable that should hold the API key is not set".into()),
            _ => Ok(()),
        }
    }

    pub(crate) fn key(&self) -> Option<String> {
        let key = std::env::var(self.key_variable.as_deref().unwrap_or(KEY_VARIABLE)).ok()?;
        Some(key.trim().to_owned()).filter(|key| !key.is_empty())
    }

    /// The variables of `env` that have a value.
    pub(crate) fn set_variables(&self) -> impl Iterator<Item = (String, String)> {
        self.env.iter().filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
    }

    pub(crate) fn launch(&self, folder: &Path) -> Launch {
        let inherited =
            std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));

        let secrets = Secrets::new(self.key().as_deref(), inherited.chain(self.set_variables()));
        Launch { folder: folder.to_owned(), env: self.env.clone(), secrets, ..Launch::default() }
    }

    pub(crate) fn on_port(&self, port: &str) -> Self {
        let mut plan = self.clone();
        let mut texts: Vec<&mut String> = vec![&mut plan.url];
        texts.extend(plan.env.values_mut().flatten());
        texts.extend([&mut plan.before, &mut plan.setup, &mut plan.stop].into_iter().flatten().flatten());
        match &mut plan.program {
            Some(Program::Command(words)) => texts.extend(words),
            Some(Program::Container(container)) => {
                texts.extend(
                    container.args.iter_mut().chain(&mut container.command).chain([&mut container.published_port]),
                );
            }
            None => {}
        }
        texts.into_iter().for_each(|text| *text = text.replace(PORT, port));
        plan
    }
}
