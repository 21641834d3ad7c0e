//! Holds a server to another one, or to a saved run.

use std::sync::Arc;
use vdiag_predict::original::Original;
use vdiag_probe::{ServerConfig, ServerPool};
use vdiag_process::Secrets;
use vdiag_record::comparison::{Agreement, Comparison, Grounds, Reference, ReferenceKind, Sample, Side};
use vdiag_record::{Reason, Reply, SettingChange, SettingId, Warning};

use super::comparer::{CompareEvent, Comparer};
use super::judge::why_a_distance_is_expected;
use super::questions::Question;
use crate::error::Error;
use crate::probe::Probe;

/// Something else to compare with.
#[derive(Clone)]
pub struct Other {
    /// As the user gave it, without any key.
    label: String,
    kind: ReferenceKind,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Server(Box<ServerConfig>),
    Saved(Box<Comparison>),
    Checkpoint(Arc<Original>),
}

impl Other {
    /// The variable with the key of a server that is compared with. It never gets that of the user's own.
    pub const KEY_VARIABLE: &str = "VDIAG_AGAINST_API_KEY";

    /// `own` gives the deadlines.
    pub fn url(url: &str, model: Option<String>, own: &Probe) -> Result<Self, Error> {
        let server = ServerConfig { url: url.into(), model, timeouts: own.server.timeouts, ..ServerConfig::default() };
        let config = Probe { server, ..Probe::default() }.config()?;
        let label = config.url.parse::<vdiag_probe::BaseUrl>().map_or_else(|_| url.into(), |url| url.to_string());
        Ok(Self::of_a_server(&label, ReferenceKind::Url, config))
    }

    /// `line` is split as a shell would, and may begin with variables.
    pub fn command(line: &str, model: Option<String>, own: &Probe) -> Result<Self, Error> {
        let invalid = |why: &str| Error::Invalid(format!("--against-command {why}"));
        // On Windows a backslash is part of a path.
        let escaped = if cfg!(windows) { line.replace('\\', "\0") } else { line.into() };
        let words = shlex::split(&escaped).map(|words| words.iter().map(|word| word.replace('\0', "\\")).collect());
        let mut command: Vec<String> = words.ok_or_else(|| invalid("has a quote that is not closed"))?;
        let program = command.iter().position(|word| !word.contains('=')).ok_or_else(|| invalid("names no program"))?;
        let mut server = ServerConfig { model, timeouts: own.server.timeouts, ..ServerConfig::default() };
        for assignment in command.drain(..program) {
            let (name, value) = assignment.split_once('=').expect("the program is the first word without one");
            server.env.insert(name.into(), Some(value.into()));
        }
        for word in &mut command {
            if word.starts_with("~/") {
                *word = vdiag_checkpoint::expand_home(&word).display().to_string();
            }
        }
        let config = Probe { server, command, ..Probe::default() }.config()?;
        Ok(Self::of_a_server(line, ReferenceKind::Command, config))
    }

    pub fn run(label: &str, saved: Comparison) -> Self {
        Self { label: label.into(), kind: ReferenceKind::Run, source: Source::Saved(saved.into()) }
    }

    /// Only its settings are read so far.
    pub fn model(name: &str) -> Result<Self, Error> {
        Ok(Self {
            label: name.into(),
            kind: ReferenceKind::Model,
            source: Source::Checkpoint(Original::find(name)?.into()),
        })
    }

    pub(crate) fn cell(label: &str, saved: Comparison) -> Self {
        Self { kind: ReferenceKind::Cell, ..Self::run(label, saved) }
    }

    fn of_a_server(label: &str, kind: ReferenceKind, mut config: ServerConfig) -> Self {
        config.given_key.get_or_insert(std::env::var(Self::KEY_VARIABLE).unwrap_or_default());
        Self { label: config.secrets().hide(label), kind, source: Source::Server(config.into()) }
    }

    /// `own`, and those of all the `others`.
    pub fn add_secrets(own: Secrets, others: &[Self]) -> Secrets {
        others.iter().fold(own, |all, other| match &other.source {
            Source::Server(config) => all.and(config.secrets()),
            Source::Saved(_) | Source::Checkpoint(_) => all,
        })
    }

    pub(super) fn saved_side(&self) -> Option<&Side> {
        if let Source::Saved(saved) = &self.source { Some(&saved.own) } else { None }
    }

    /// Refuses a saved run that cannot stand for these questions.
    pub(super) fn check(&self, questions: &[Question]) -> Result<(), Error> {
        let Some(side) = self.saved_side().filter(|_| self.kind == ReferenceKind::Run) else { return Ok(()) };
        let is_missing = |question: &&Question| side.sample(&question.key).is_none();
        let why = match questions.iter().filter(is_missing).find(|question| question.answer.is_none()) {
            _ if side.samples.iter().all(|sample| questions.iter().all(|question| question.key != sample.key)) => {
                "it holds no replies to compare with, as a run that failed or was redacted does not".to_owned()
            }
            Some(question) => format!(
                "it has no reply to {} with this prompt; give the images and requests that it was made with",
                question.request.name
            ),
            None => return Ok(()),
        };
        Err(Error::File { path: self.label.clone().into(), reason: why })
    }
}

impl Comparer<'_> {
    pub(super) fn against_others(&mut self, others: &[Other]) -> Result<(), Error> {
        self.result.own.weights_sha256 = self.hashes_of(&self.files.clone(), self.left() / 4);
        for other in others {
            let index = match &other.source {
                Source::Checkpoint(original) => self.against_the_original(&other.label, original)?,
                Source::Saved(saved) => {
                    let side = self.saved_side(other, saved);
                    self.against_a_server(other, side, None)?
                }
                Source::Server(config) => {
                    let (side, config) = self.sample_another(other, (**config).clone())?;
                    self.against_a_server(other, side, Some(config))?
                }
            };
            if self.result.decisive.is_none() || self.result.references[index].difference.verdict > self.result.verdict
            {
                self.decide_by(index);
            }
        }
        self.try_the_references_rope_base()
    }

    /// `config` gave its `side`, unless that was saved. Returns the index of the new reference.
    fn against_a_server(&mut self, other: &Other, side: Side, config: Option<ServerConfig>) -> Result<usize, Error> {
        let config = config.filter(|config| config.program.is_some());
        let expected = why_a_distance_is_expected(&self.result.own, &side);
        let first_look = self.difference(&self.result.own, &side, expected);
        let is_measured = self.result.noise.as_ref().is_some_and(|noise| noise.change.is_some());
        if first_look.verdict != Agreement::Same
            && first_look.grounds == Grounds::Distance
            && !first_look.prompts_differ
            && !is_measured
        {
            // A fault could make the user's own server noisier.
            let (config, known) = config
                .clone()
                .map_or_else(|| (self.config.clone(), self.result.own.clone()), |config| (config, side.clone()));
            self.measure_the_noise((&config, &known), &SettingChange::default(), &first_look)?;
        }
        let difference = self.difference(&self.result.own, &side, expected);
        // A wrong epsilon hardly moves the answer.
        let is_settled = difference.verdict == Agreement::Same
            && difference.grounds != Grounds::Texts
            && expected.is_none()
            && self.result.overrides.iter().all(|setting| setting.of == SettingId::Context);
        let index = self.result.references.len();
        self.result.references.push(Reference {
            change: other.label.clone(),
            kind: other.kind,
            difference,
            side,
            ..Reference::default()
        });
        if let Some(config) = config.filter(|_| !is_settled) {
            self.look_inside(index, &config, &SettingChange::default())?;
        }
        (self.notify)(CompareEvent::Compared(&self.result));
        Ok(index)
    }

    fn saved_side(&mut self, other: &Other, saved: &Comparison) -> Side {
        if other.kind == ReferenceKind::Run
            && saved.has_fault()
            && saved.references.iter().all(|reference| !reference.kind.is_another_server())
        {
            self.warn(Warning::SavedRunHadAFault);
        }
        if saved.own.samples.iter().any(|sample| !sample.is_built_in && self.result.own.sample(&sample.key).is_none()) {
            self.warn(Warning::SavedRunHasMore);
        }
        let is_shorter = |theirs: &Sample| {
            let was_cut = theirs.step.reply.as_ref().is_some_and(Reply::was_cut);
            was_cut
                && self
                    .result
                    .own
                    .sample(&theirs.key)
                    .is_some_and(|ours| ours.step.request.max_tokens > theirs.step.request.max_tokens)
        };
        if saved.own.samples.iter().any(is_shorter) {
            self.warn(Warning::SavedRunIsShorter);
        }
        let mut side = saved.own.clone();
        side.samples.retain(|sample| self.result.own.sample(&sample.key).is_some());
        side
    }

    /// With the config that gave it.
    fn sample_another(&mut self, other: &Other, mut config: ServerConfig) -> Result<(Side, ServerConfig), Error> {
        // What happens to that server says nothing of how the user's was left.
        let mut pool = ServerPool::new(&self.pool.out, &self.pool.interrupt);
        std::mem::swap(self.pool, &mut pool);
        let own = self.result.own.clone();
        let mut sampled = self.sample_a_server(&other.label, &config, Some(&own));
        let needs_a_name = |side: &Side| {
            side.error.as_ref().is_some_and(|error| matches!(error.meaning(), Reason::SeveralModels { .. }))
        };
        if sampled.as_ref().is_ok_and(|sampled| needs_a_name(&sampled.side)) {
            config.model = own.server.model.clone();
            sampled = self.sample_a_server(&other.label, &config, Some(&own));
        }
        std::mem::swap(self.pool, &mut pool);
        self.result.left_broken.extend(pool.left_broken());
        let mut sampled = sampled?;
        sampled.side.weights_sha256 = self.hashes_of(&sampled.files, self.left() / 4);
        config.model = sampled.side.server.model.clone();
        Ok((sampled.side, config))
    }
}
