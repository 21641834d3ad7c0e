//! What the steps of one comparison share: the servers, the budget and the result so far.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use vdiag_probe::setting::{Purpose, overrides};
use vdiag_probe::{ServerConfig, ServerPool, servers};
use vdiag_record::comparison::{Agreement, Comparison, Difference, Grounds, Reference, ReferenceKind, Sample, Side};
use vdiag_record::{Ending, Reason, SettingChange, SettingId, Warning};

use super::candidates::{self, Candidate, candidates};
use super::limits::{Limits, noise_of};
use super::questions::Question;
use super::sampling::{self, Errand, Sampled};
use super::{distance, judge};
use crate::changed::config_with;
use crate::deadline::Deadline;
use crate::error::Error;
use crate::job::Activity;
use crate::weights::hash_of;

/// The noise is measured on so many requests at the most.
const REQUESTS_FOR_THE_NOISE: usize = 3;

pub enum CompareEvent<'a> {
    /// `change` is empty for the user's own server.
    Waiting { change: &'a str, activity: Activity<'a>, left: Duration },
    /// A reference has been added.
    Compared(&'a Comparison),
}

pub(super) struct Comparer<'a> {
    pub(super) pool: &'a mut ServerPool,
    pub(super) config: ServerConfig,
    pub(super) questions: Vec<Question>,
    pub(super) result: Comparison,
    /// Those of the user's weights.
    pub(super) files: Vec<PathBuf>,
    pub(super) hashes: HashMap<PathBuf, Option<String>>,
    pub(super) is_against_itself: bool,
    /// Whether it traces the sides to see where they part.
    pub(super) looks_inside: bool,
    pub(super) end: Instant,
    /// The logs are named after it.
    pub(super) name: &'a str,
    pub(super) notify: &'a mut dyn FnMut(CompareEvent),
}

impl Comparer<'_> {
    pub(super) fn left(&self) -> Duration {
        self.end.saturating_duration_since(Instant::now())
    }

    pub(super) fn warn(&mut self, warning: Warning) {
        if self.result.warnings.iter().all(|known| known.meaning() != warning) {
            self.result.warnings.push(warning.into());
        }
    }

    /// `label` says which side it is. Only an interrupt is an error.
    pub(super) fn sample(&mut self, label: &str, mut errand: Errand) -> Result<Sampled, Error> {
        self.result.starts += 1;
        errand.name = format!("{}-{}", self.name, self.result.starts);
        let end = self.end;
        let notify = &mut self.notify;
        let mut sampled = sampling::sample(self.pool, &errand, &mut |event| {
            notify(CompareEvent::Waiting {
                change: label,
                activity: Activity::Server(event),
                left: end.saturating_duration_since(Instant::now()),
            })
        });
        if self.pool.interrupt.is_raised() {
            return Err(Error::Interrupted);
        }
        sampled.warnings.drain(..).for_each(|warning| self.warn(warning));
        Ok(sampled)
    }

    /// A server as it is, with half of the time that is left.
    pub(super) fn sample_a_server(
        &mut self,
        label: &str,
        config: &ServerConfig,
        guide: Option<&Side>,
    ) -> Result<Sampled, Error> {
        let mut config = config.clone();
        config
            .program_env
            .extend(servers::all().flat_map(|server| server.variables_for_a_comparison(&Default::default())));
        let questions = self.questions.clone();
        let change = &SettingChange::default();
        let time = self.left() / 2;
        self.sample(
            label,
            Errand {
                config: &config,
                change,
                questions: &questions,
                guide,
                is_thorough: true,
                needs_options: self.is_against_itself,
                tracer: None,
                time,
                name: String::new(),
            },
        )
    }

    pub(super) fn sample_the_users_server(&mut self, guide: Option<&Side>) -> Result<(), Error> {
        let Sampled { side, files, .. } = self.sample_a_server("", &self.config.clone(), guide)?;
        let settings = servers::of(side.server.kind.unwrap_or_default()).settings();
        self.result.overrides = overrides(settings, &self.config.settings_in_variables(), self.config.command());
        self.questions.retain(|question| side.sample(&question.key).is_some_and(Sample::is_measured));
        // Ollama would not know which of its models is meant, once none is loaded.
        self.config.model = side.server.model.clone();
        if is_out_of_time(&side) {
            self.result.ending = Ending::OutOfTime;
        }
        self.result.noise = noise_of(
            None,
            Vec::from_iter(
                side.repeat.iter().filter_map(|repeat| Some(distance::between(side.sample(&repeat.key)?, repeat))),
            ),
        );
        self.result.own = side;
        self.files = files;
        Ok(())
    }

    /// `config`, whose server gave `known`, held to what that chose for itself.
    pub(super) fn pinned(&self, config: &ServerConfig, known: &Side) -> ServerConfig {
        let mut config = config.clone();
        let mut logged = known.logged.clone();
        if self.result.overrides.iter().any(|setting| setting.of == SettingId::Context) {
            logged.remove(&SettingId::Context);
        }
        config
            .program_env
            .extend(servers::of(known.server.kind.unwrap_or_default()).variables_for_a_comparison(&logged));
        config
    }

    fn sample_with(
        &mut self,
        config: &ServerConfig,
        change: &SettingChange,
        questions: &[Question],
        time: Duration,
    ) -> Result<Side, Error> {
        let own = self.result.own.clone();
        let errand = Errand {
            config,
            change,
            questions,
            guide: Some(&own),
            is_thorough: false,
            needs_options: self.is_against_itself,
            tracer: None,
            time,
            name: String::new(),
        };
        Ok(self.sample(&change.to_string(), errand)?.side)
    }

    /// The user's server with a change.
    pub(super) fn try_a_change(
        &mut self,
        change: &SettingChange,
        questions: &[Question],
        time: Duration,
    ) -> Result<Side, Error> {
        self.sample_with(&self.pinned(&self.config, &self.result.own), change, questions, time)
    }

    /// Starts the unchanged server again, and returns whether it still differs from `healed`, which has a change.
    ///
    /// If it does not, the fault comes and goes, and any change may have seemed to help.
    pub(super) fn is_steady(
        &mut self,
        healed: &Side,
        questions: &[Question],
        expected: Option<Grounds>,
    ) -> Result<bool, Error> {
        let again = self.try_a_change(&SettingChange::default(), questions, self.left())?;
        if is_out_of_time(&again) {
            self.result.ending = Ending::OutOfTime;
            self.warn(Warning::SearchUnfinished);
            return Ok(false);
        }
        let healed = narrowed_to(healed, &again);
        let is_steady = self.difference(&again, &healed, expected).verdict != Agreement::Same
            && (self.result.own.failure().is_none_or(|failure| again.sample(&failure.key).is_none())
                || again.failure().is_some());
        if !is_steady {
            self.warn(Warning::DiffersFromItself);
        }
        Ok(is_steady)
    }

    /// Runs `side` again with a setting that only rounds differently. `base` is the change that gave it.
    pub(super) fn measure_the_noise(
        &mut self,
        (config, side): (&ServerConfig, &Side),
        base: &SettingChange,
        worst: &Difference,
    ) -> Result<(), Error> {
        // The new flag must take the place of one that `base` has added.
        let config = config_with(config, base);
        let Some(Candidate { change, .. }) = candidates(&config, side, Purpose::Noise).into_iter().next() else {
            return Ok(());
        };
        let keys: Vec<&String> =
            worst.requests.iter().map(|request| &request.key).take(REQUESTS_FOR_THE_NOISE).collect();
        let questions: Vec<Question> =
            self.questions.iter().filter(|question| keys.contains(&&question.key)).cloned().collect();
        let with_its_options = SettingChange { options: base.options.clone(), ..SettingChange::default() }.and(&change);
        let other = self.sample_with(&self.pinned(&config, side), &with_its_options, &questions, self.left() / 3)?;
        let is_sound = |sample: &&Sample| !sample.is_broken() && !judge::prompts_differ(side, &other);
        let requests = other
            .samples
            .iter()
            .filter(is_sound)
            .filter_map(|sample| Some(distance::between(side.sample(&sample.key)?, sample)));
        if let Some(noise) = noise_of(Some(change.to_string()), requests.collect()) {
            self.result.noise = Some(noise);
        }
        Ok(())
    }

    pub(super) fn difference(&self, one: &Side, other: &Side, expected: Option<Grounds>) -> Difference {
        judge::difference(one, other, &Limits::new(self.result.noise.as_ref(), &self.result.own), expected)
    }

    /// The user's server with the `settings`, as it differs from that without them.
    pub(super) fn reference(&self, kind: ReferenceKind, settings: &[Candidate], side: Side) -> Reference {
        Reference {
            change: candidates::all_of(settings).to_string(),
            kind,
            difference: self.difference(&self.result.own, &side, None),
            settings: candidates::tried(settings, &side),
            side,
            ..Reference::default()
        }
    }

    /// Returns its index.
    pub(super) fn add(&mut self, reference: Reference) -> usize {
        self.result.references.push(reference);
        (self.notify)(CompareEvent::Compared(&self.result));
        self.result.references.len() - 1
    }

    pub(super) fn decide_by(&mut self, index: usize) {
        self.result.decisive = Some(index);
        self.result.verdict = self.result.references[index].difference.verdict;
    }

    /// Sorted, and empty unless all can be read in `time`.
    pub(super) fn hashes_of(&mut self, files: &[PathBuf], time: Duration) -> Vec<String> {
        let deadline = Deadline::new(time, &self.pool.interrupt);
        let hash = |file: &PathBuf| {
            self.hashes.entry(file.clone()).or_insert_with(|| hash_of(file, &deadline.interrupt)).clone()
        };
        let mut hashes = files.iter().map(hash).collect::<Option<Vec<_>>>().unwrap_or_default();
        hashes.sort();
        hashes.dedup();
        hashes
    }
}

/// `side`, with only the requests that `other` was asked too.
pub(super) fn narrowed_to(side: &Side, other: &Side) -> Side {
    let mut side = side.clone();
    side.samples.retain(|sample| other.sample(&sample.key).is_some());
    side
}

pub(super) fn is_out_of_time(side: &Side) -> bool {
    side.error.as_ref().is_some_and(|error| matches!(error.meaning(), Reason::OutOfItsTime { .. }))
}
