//! A whole comparison, from its input to its record.

use std::time::{Duration, Instant};

use vdiag_probe::{ChatRequest, ServerConfig, ServerPool};
use vdiag_record::comparison::{Agreement, Comparison, Sample};
use vdiag_record::{Ending, Origin, Warning, Worded};

use super::comparer::{CompareEvent, Comparer};
use super::others::Other;
use super::questions::{Question, questions};
use crate::changed::command_with;
use crate::error::Error;
use crate::job::RunOptions;
use crate::probe::Probe;

/// The hashes only let a later run know that it has the same weights.
const LONGEST_HASHING: Duration = Duration::from_secs(30);

/// A comparison whose input has been read and checked.
pub struct CompareJob {
    config: ServerConfig,
    /// As the user typed it.
    command: Vec<String>,
    questions: Vec<Question>,
    references: References,
    warnings: Vec<Warning>,
}

enum References {
    Itself {
        leaves_overrides_out: bool,
        /// That looks for the kernel itself.
        is_in_a_diagnosis: bool,
    },
    /// With none, the replies are only gathered.
    Others(Vec<Other>),
}

impl CompareJob {
    /// With no `others`, the server is compared with itself.
    pub fn new(probe: &Probe, others: Vec<Other>) -> Result<Self, Error> {
        if probe.requests.sequence.is_some() {
            return Err(Error::Invalid("a comparison chooses its own requests, so it takes no --sequence".into()));
        }
        let (builder, mut reader) = probe.requests.read()?;
        let mut requests = Vec::new();
        for suspect in probe.requests.suspects(&builder, &mut reader)? {
            let sequence = builder.requests(Some(&suspect)).map_err(Error::Invalid)?;
            requests.extend(
                sequence.into_iter().filter(ChatRequest::is_suspect).map(|request| request.named(suspect.label())),
            );
        }
        Ok(Self { warnings: reader.take_warnings(), ..Self::of_requests(probe, &requests, others)? })
    }

    /// The probe's own suspects are not used.
    pub fn of_requests(probe: &Probe, requests: &[ChatRequest], others: Vec<Other>) -> Result<Self, Error> {
        let mut blank = ChatRequest::new("", None, "", 1);
        blank.options = probe.requests.options.clone();
        let mut job = Self::of_a_server(probe.config()?, requests, requests.first().unwrap_or(&blank), others)?;
        job.command = probe.command.clone();
        if matches!(&job.references, References::Others(others) if others.is_empty()) {
            job.references = References::Itself { leaves_overrides_out: true, is_in_a_diagnosis: false };
        }
        Ok(job)
    }

    /// The built-in questions get the options of `plain`.
    pub(crate) fn of_a_server(
        mut config: ServerConfig,
        requests: &[ChatRequest],
        plain: &ChatRequest,
        others: Vec<Other>,
    ) -> Result<Self, Error> {
        config.model = config.model.or(requests.iter().find_map(ChatRequest::model).map(Into::into));
        let questions = questions(requests, plain)?;
        others.iter().try_for_each(|other| other.check(&questions))?;
        Ok(Self {
            config,
            command: Vec::new(),
            questions,
            references: References::Others(others),
            warnings: Vec::new(),
        })
    }

    /// The request on which the sides of `comparison`, a run of this job, differ most.
    pub fn furthest_apart_in(&self, comparison: &Comparison) -> Option<ChatRequest> {
        let key = &comparison.decisive_reference()?.difference.requests.first()?.key;
        Some(self.questions.iter().find(|question| question.key == *key)?.request.clone())
    }

    /// A diagnosis may have tried the server without its overrides already.
    pub fn as_part_of_a_diagnosis(&mut self, has_left_them_out: bool) {
        if let References::Itself { .. } = self.references {
            self.references = References::Itself { leaves_overrides_out: !has_left_them_out, is_in_a_diagnosis: true };
        }
    }

    /// After an interrupt, or at the end of its budget, it gives what it has. `ending` says so.
    pub fn run(self, budget: Duration, options: &RunOptions, notify: &mut dyn FnMut(CompareEvent)) -> Comparison {
        let others = if let References::Others(others) = &self.references { &others[..] } else { &[] };
        let origin = Origin::now(Other::add_secrets(self.config.secrets(), others).hide_in_words(&options.command));
        let mut pool = ServerPool::new(&options.out, &options.interrupt);
        let mut result = self.run_in(&mut pool, budget, "start", notify);
        result.left_broken.extend(pool.left_broken());
        Comparison { origin, folder: Some(options.out.display().to_string()), ..result }
    }

    /// As a part of another job, whose `pool` has the interrupt. The servers' logs are named after `name`.
    pub fn run_in(
        self,
        pool: &mut ServerPool,
        budget: Duration,
        name: &str,
        notify: &mut dyn FnMut(CompareEvent),
    ) -> Comparison {
        let secrets = self.config.secrets();
        let asked = self.questions.iter().filter(|question| question.answer.is_none()).count();
        let mut comparer = Comparer {
            pool,
            config: self.config,
            questions: self.questions,
            result: Comparison {
                warnings: self.warnings.into_iter().map(Worded::from).collect(),
                ..Comparison::default()
            },
            files: Vec::new(),
            hashes: Default::default(),
            is_against_itself: matches!(self.references, References::Itself { .. }),
            looks_inside: !matches!(self.references, References::Itself { is_in_a_diagnosis: true, .. }),
            end: Instant::now() + budget,
            name,
            notify,
        };
        let ended = compare(&mut comparer, &self.references);
        if comparer.result.own.weights_sha256.is_empty() {
            comparer.result.own.weights_sha256 =
                comparer.hashes_of(&comparer.files.clone(), LONGEST_HASHING.min(comparer.left()));
        }

        let mut result = comparer.result;
        if ended.is_err() {
            result.ending = Ending::Interrupted;
        } else if result.ending == Ending::Unfinished {
            result.ending = Ending::Finished;
        }
        let answered = result
            .own
            .samples
            .iter()
            .filter(|sample| !sample.is_built_in && sample.is_measured() && !sample.is_an_error())
            .count();
        if result.verdict == Agreement::Same && (answered < asked || result.own.error.is_some() || ended.is_err()) {
            result.verdict = Agreement::Unsure;
        }
        if let Some(blamed) = &mut result.blamed {
            blamed.command = secrets.hide_in_words(&command_with(&self.command, &blamed.change));
        }
        secrets.hide_in_warnings(&mut result.warnings);
        result
    }
}

fn compare(comparer: &mut Comparer, references: &References) -> Result<(), Error> {
    let saved = match references {
        References::Others(others) => others.iter().find_map(Other::saved_side),
        References::Itself { .. } => None,
    };
    comparer.sample_the_users_server(saved)?;
    match references {
        _ if !comparer.result.own.samples.iter().any(Sample::is_measured) => Ok(()),
        References::Itself { leaves_overrides_out, .. } => {
            comparer.against_itself(*leaves_overrides_out)?;
            let blamed = comparer
                .result
                .blamed
                .as_ref()
                .map(|blamed| blamed.change.clone())
                .filter(|change| change.import.is_none());
            let is_with_it = |index: &usize| {
                blamed.as_ref().is_some_and(|change| comparer.result.references[*index].change == change.to_string())
            };
            match comparer.result.decisive.filter(is_with_it).zip(blamed) {
                Some((index, change)) => comparer.look_inside(index, &comparer.config.clone(), &change),
                None => Ok(()),
            }
        }
        References::Others(others) => comparer.against_others(others),
    }
}
