//! Carries out the planner's tasks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use vdiag_predict::{Budget, TowerOptions, TowerSession};
use vdiag_probe::{ChatImage, Interrupt, ServerConfig, ServerDescription, Timeouts};
use vdiag_record::diagnosis::{Diagnosis, Reproduction, Setup, Stage, Task};
use vdiag_record::{Attempt, Outcome, RepairMethod};
use vdiag_remedy::{Situation, remedies};

use super::deadline::Deadline;
use super::fix::{self, Source, Trial};
use super::scripts::Scripts;
use super::tower::{self, ImageFiles};
use super::{reproduction, setup};
use crate::job::unless_raised;
use crate::script::Script;
use crate::target::{Runner, Target};
use crate::{Error, Event, Probe, RunOptions, Tester, TraceOptions, find_trigger};

/// A trigger is a courtesy, and the user is waiting for the answer.
const LONGEST_HUNT: Duration = Duration::from_secs(90);
/// A reply is never taken for a hang before this, however quickly the good image was answered.
const SHORTEST_PATIENCE: f64 = 30.0;

pub(super) struct Bench<'a> {
    pub(super) probe: Probe,
    pub(super) scripts: Scripts,
    pub(super) deadline: Deadline,
    pub(super) out: &'a Path,
    /// Of a running server, from before anything could break it.
    pub(super) description: Option<ServerDescription>,
    pub(super) hunted: Option<ChatImage>,
    /// The file of each of the setup's weights, where that is one GGUF file on this machine.
    weight_files: Vec<Option<PathBuf>>,
    runner: Runner,
}

impl<'a> Bench<'a> {
    pub(super) fn new(probe: Probe, scripts: Scripts, deadline: Deadline, out: &'a Path) -> Self {
        let mut runner = Runner::new(out, &deadline.interrupt);
        // The planner decides when to reset.
        runner.servers.leave_resets_to_the_caller();
        Self { probe, scripts, deadline, out, description: None, hunted: None, weight_files: Vec::new(), runner }
    }

    pub(super) fn set_deadline(&mut self, deadline: Deadline) {
        self.runner.set_interrupt(&deadline.interrupt);
        self.deadline = deadline;
    }

    /// Whether the last request that a running server got has failed, in a stage that may have no result.
    pub(super) fn has_left_it_broken(&self) -> bool {
        !self.runner.servers.left_broken().is_empty()
    }

    pub(super) fn add_the_hashes(&self, setup: &mut Setup, stop: &Interrupt) {
        for (weights, file) in setup.weights.iter_mut().zip(&self.weight_files) {
            weights.sha256 = file.as_deref().and_then(|file| setup::hash_of(file, stop));
        }
    }

    pub(super) fn run(
        &mut self,
        task: &Task,
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Event),
    ) -> Result<Stage, Error> {
        match task {
            Task::Predict => tower::predict(
                &self.tower(diagnosis)?,
                &self.failing_images(diagnosis)?,
                &self.deadline.interrupt,
                notify,
            ),
            Task::Fix { remedy, weights } => self.try_a_fix(remedy, weights, diagnosis, notify),
            Task::Hunt => self.hunt(diagnosis, notify),
            _ => {
                let mut config = self.probe.server()?;
                if *task != Task::Trace {
                    config.timeouts = self.patience(task, diagnosis);
                }
                let script = self.scripts.of(task, diagnosis)?;
                let (attempt, left_broken) = self.send(config, &script, *task == Task::Trace, diagnosis, notify)?;
                Ok(Stage { attempt: Some(attempt), left_broken, ..Stage::default() })
            }
        }
    }

    /// Returns whether a running server was left failing too.
    fn send(
        &mut self,
        mut config: ServerConfig,
        script: &Script,
        is_traced: bool,
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Event),
    ) -> Result<(Attempt, bool), Error> {
        config.model = config.model.or(script.model().or(self.scripts.model()).map(Into::into));
        if matches!(script, Script::AfterReset(_)) {
            // A server that is down cannot be opened until its command has run.
            config.before = std::mem::take(&mut config.reset);
        }
        let target = match is_traced {
            true => Target::Traced(config.into(), TraceOptions::default()),
            false => Target::Server(config.into()),
        };
        let name = format!("stage-{}", diagnosis.stages.len() + 1);
        let attempt = self.runner.attempt(&target, script, &name, notify)?;
        let has_reached_it = attempt.steps.iter().any(|step| step.outcome != Outcome::NotMeasured);
        Ok((attempt, has_reached_it && self.has_left_it_broken()))
    }

    /// The usual five minutes for a hang would spend the budget, so the good image's time sets the deadline.
    fn patience(&self, task: &Task, diagnosis: &Diagnosis) -> Timeouts {
        let usual = self.probe.timeouts;
        let good = diagnosis.stages.iter().filter(|stage| matches!(stage.task, Task::Health | Task::Reset));
        let replies =
            good.flat_map(|stage| &stage.attempt).flat_map(|attempt| &attempt.steps).flat_map(|step| &step.reply);
        let seconds = replies.filter_map(|reply| reply.first_token_seconds).reduce(f64::max);
        let Some(seconds) = seconds.filter(|_| usual == Timeouts::default()) else { return usual };
        // In units of the good request. A check sends images of up to 4,096 tokens, and prompts as long.
        let suspect = task.suspect().map_or(diagnosis.suspect(), |suspect| diagnosis.suspects.get(suspect));
        let size = match suspect.filter(|_| !matches!(task, Task::Check { .. })) {
            Some(suspect) => {
                let [width, height] = suspect.size.unwrap_or([1792; 2]).map(f64::from);
                (suspect.images as f64 * width * height / (448.0 * 448.0) + suspect.words as f64 / 200.0).max(1.0)
            }
            None => 16.0,
        };
        let patience = Duration::from_secs_f64((10.0 * size * seconds).clamp(SHORTEST_PATIENCE, 1e6).ceil());
        Timeouts { first_token: patience.min(usual.first_token), ..usual }
    }

    /// After the first request, when the model is loaded.
    pub(super) fn learn_from(&mut self, stage: &Stage, diagnosis: &mut Diagnosis) -> Result<(), Error> {
        let server = stage.attempt.as_ref().and_then(|attempt| attempt.server.as_ref());
        let Some(server) = server.filter(|server| {
            server.dialect.is_some() && diagnosis.server().is_none_or(|known| known.dialect.is_none())
        }) else {
            return Ok(());
        };
        self.scripts.learn_from(stage)?;
        let mut config = self.probe.server()?;
        config.model = server.model.clone();
        if !diagnosis.setup.is_started && stage.passes().is_some() {
            self.description = ServerDescription::ask(&config).ok();
        }
        self.weight_files = setup::fill_in(&mut diagnosis.setup, &config, server, self.description.as_ref());
        Ok(())
    }

    fn tower(&self, diagnosis: &Diagnosis) -> Result<TowerOptions, Error> {
        tower::options(diagnosis, self.probe.weights.as_deref(), self.description.as_ref())
    }

    fn failing_images(&self, diagnosis: &Diagnosis) -> Result<ImageFiles, Error> {
        ImageFiles::of(self.scripts.failing_request(diagnosis)?.as_ref())
    }

    fn try_a_fix(
        &mut self,
        id: &str,
        weights: &[String],
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Event),
    ) -> Result<Stage, Error> {
        let situation = Situation::of_diagnosis(diagnosis).for_trying();
        let fitting = remedies(diagnosis.cause.as_ref().map_or("", |cause| &cause.fault), &situation);
        let remedy = fitting.into_iter().find(|remedy| remedy.id == id).expect("the planner names a remedy that fits");
        let trial = match remedy.repair {
            None => Trial::of_a_setting(&self.probe, remedy)?,
            Some(method) => {
                notify(Event::Computing);
                let source = match fix::blaming_trace(diagnosis).filter(|_| method == RepairMethod::Promote) {
                    Some(attempt) => Source::Trace(attempt, weights),
                    None => Source::Tower(self.tower(diagnosis)?.into(), self.failing_images(diagnosis)?),
                };
                let repair = fix::repair(diagnosis, method, source, self.out, &self.deadline.interrupt)?;
                let version = diagnosis.server().and_then(|server| server.version.as_deref());
                Trial::of_new_weights(&self.probe, remedy, repair, version, self.out)?
            }
        };

        let mut config = trial.probe.server()?;
        if diagnosis.symptom.as_ref().is_some_and(|symptom| symptom.outcome == Outcome::Hang) {
            config.timeouts = self.patience(&Task::Again, diagnosis);
        }
        // A reply can read well over a clamp, and the next product to overflow must be named.
        let evidence = diagnosis.cause.as_ref().and_then(|cause| diagnosis.stages[cause.stage].attempt.as_ref());
        let is_traced = evidence.is_some_and(|attempt| attempt.first_fault().is_some());
        let script = if is_traced { Scripts::failing_script } else { Scripts::insistent_script };
        let script = script(&self.scripts, diagnosis)?.with_options(&remedy.options);
        let secrets = config.secrets();
        let sent = self.send(config, &script, is_traced, diagnosis, notify);
        let mut stage = trial.into_stage(sent.map(|(attempt, _)| attempt))?;
        stage.fix.iter_mut().flat_map(|fix| &mut fix.commands).for_each(|words| *words = secrets.hide_in_words(words));
        Ok(stage)
    }

    fn hunt(&mut self, diagnosis: &Diagnosis, notify: &mut dyn FnMut(Event)) -> Result<Stage, Error> {
        notify(Event::Computing);
        let time = LONGEST_HUNT.min(self.deadline.left() / 2);
        let deadline = Deadline::new(time, &self.deadline.interrupt);
        let mut options = RunOptions::new(self.out);
        options.interrupt = deadline.interrupt.clone();
        let mut probe = self.probe.clone();
        probe.model = diagnosis.server().and_then(|server| server.model.clone());
        // The trigger is for sharing, and the user's prompt is not.
        probe.prompt = None;
        let mut budget = Budget::default();
        (budget.time, budget.enough) = (time / 2, 1.1);

        let mut hunt = || {
            let session = TowerSession::open(&self.tower(diagnosis)?, &mut |_| unless_raised(&deadline.interrupt))?;
            // Only the tower is short of time. A request that is broken off would leave the server in an unknown state.
            let mut server = Tester::on_server(&probe, &self.deadline.interrupt, notify)?;
            let server = (!diagnosis.is_left_broken()).then_some(&mut server);
            find_trigger(&session, budget, server, &options, &mut |_| {})
        };
        let (mut result, pixels) = hunt().map_err(|error| match error {
            Error::Interrupted if !self.deadline.interrupt.is_raised() => {
                Error::Untestable("the tower is too slow on this machine".into())
            }
            other => other,
        })?;
        result.file = None;
        self.hunted = Some(ChatImage::drawn("trigger.png", &pixels)?);
        Ok(Stage { left_broken: !result.left_broken.is_empty(), hunt: Some(result), ..Stage::default() })
    }

    pub(super) fn save_a_request(&self, diagnosis: &Diagnosis) -> Result<Option<Reproduction>, Error> {
        reproduction::save(diagnosis, &self.scripts, self.hunted.as_ref(), &self.probe.server()?, self.out)
    }
}
