//! Carries out the planner's tasks.

use std::path::{Path, PathBuf};
use std::time::Duration;

use vdiag_experiment::compare::{CompareJob, Other};
use vdiag_experiment::{
    Activity, Deadline, Error, HuntEvent, Probe, RunOptions, Runner, Script, Tester, TraceOptions, find_trigger,
    hash_of, unless_raised,
};
use vdiag_predict::{Budget, TowerOptions, TowerSession};
use vdiag_probe::{ChatImage, ServerConfig, ServerDescription, Timeouts, describe_server};
use vdiag_process::Interrupt;
use vdiag_record::diagnosis::{Diagnosis, Fix, Reproduction, Setup, Stage, Task};
use vdiag_record::{Attempt, Outcome, SettingChange, Worded};

use crate::requests::StageRequests;
use crate::tower::{self, ImageFiles};
use crate::{files, reproduction, setup};

/// A trigger is a courtesy, and the user is waiting for the answer.
const LONGEST_HUNT: Duration = Duration::from_secs(90);
/// A reply is never taken for a hang before this, however quickly the good image was answered.
const SHORTEST_PATIENCE: f64 = 30.0;

/// A diagnosis whose input has been read and checked.
pub struct Diagnoser {
    pub(crate) probe: Probe,
    /// What the user has named to compare with.
    pub(crate) others: Vec<Other>,
    /// The result before any stage has run.
    pub(crate) blank: Diagnosis,
    pub(crate) deadline: Deadline,
    pub(crate) runner: Runner,
    pub(crate) stage_requests: StageRequests,
    /// Of a running server, from before anything could break it.
    description: Option<ServerDescription>,
    hunted: Option<ChatImage>,
    /// The file of each of the setup's weights, where that is one GGUF file on this machine.
    weight_files: Vec<Option<PathBuf>>,
}

impl Diagnoser {
    /// Nothing is started or sent yet. The probe's weights are those of the server's tower, where vdiag cannot find them.
    pub fn new(probe: Probe, others: Vec<Other>, budget: Duration) -> Result<Self, Error> {
        if probe.requests.sequence.is_some() || probe.trace.is_some() {
            return Err(Error::Invalid("a diagnosis chooses its own requests, so it takes no --sequence".into()));
        }
        let secrets = probe.config()?.secrets();
        let (stage_requests, warnings) = StageRequests::read(&probe)?;
        probe.requests.weights.named()?;
        let inherited = ServerConfig { env: Default::default(), ..probe.config()? };
        let setup = Setup {
            is_started: !probe.command.is_empty(),
            has_references: !others.is_empty(),
            has_reset_command: !probe.server.reset.is_empty(),
            command: secrets.hide_in_words(&probe.command),
            variables: secrets.hide_in_words(&inherited.settings_in_variables()),
            files: files::before_the_start(&probe),
            ..Setup::default()
        };
        let blank = Diagnosis {
            budget: budget.as_secs_f64(),
            setup,
            suspects: stage_requests.suspects()?,
            warnings: warnings.into_iter().map(Worded::from).collect(),
            ..Diagnosis::default()
        };
        if !others.is_empty() {
            // A saved run that does not fit is refused before anything is started.
            CompareJob::of_requests(&probe, &stage_requests.to_compare(&blank)?, others.clone())?;
        }
        let deadline = Deadline::new(budget, &Interrupt::default());
        let mut runner = Runner::new(Path::new(""), &deadline.interrupt);
        // The planner decides when to reset.
        runner.servers.leaves_resets_to_its_caller = true;
        Ok(Self {
            probe,
            others,
            blank,
            deadline,
            runner,
            stage_requests,
            description: None,
            hunted: None,
            weight_files: Vec::new(),
        })
    }

    /// Work stops after `time`, or as soon as `parent` is raised.
    pub(crate) fn set_deadline(&mut self, time: Duration, parent: &Interrupt) {
        self.deadline = Deadline::new(time, parent);
        self.runner.servers.interrupt = self.deadline.interrupt.clone();
    }

    pub(crate) fn out(&self) -> &Path {
        &self.runner.servers.out
    }

    /// Whether the last request that a running server got has failed, in a stage that may have no result.
    pub(crate) fn has_left_it_broken(&self) -> bool {
        !self.runner.servers.left_broken().is_empty()
    }

    pub(crate) fn add_the_hashes(&self, setup: &mut Setup, stop: &Interrupt) {
        for (weights, file) in setup.weights.iter_mut().zip(&self.weight_files) {
            weights.sha256 = file.as_deref().and_then(|file| hash_of(file, stop));
        }
    }

    pub(crate) fn run_stage(
        &mut self,
        task: &Task,
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Stage, Error> {
        match task {
            Task::Predict => tower::predict(
                &self.tower(diagnosis)?,
                &self.failing_images(diagnosis)?,
                &self.deadline.interrupt,
                notify,
            ),
            Task::Without { settings } => self.try_a_change(&SettingChange::leaving_out(settings), diagnosis, notify),
            Task::Fix { remedy, .. } if remedy == Fix::OF_A_SETTING => self.try_a_change(
                &diagnosis.blamed_setting().expect("the planner has seen one").change,
                diagnosis,
                notify,
            ),
            Task::Compare => self.compare(Vec::new(), diagnosis, notify),
            Task::CompareWithOthers => self.compare(self.others.clone(), diagnosis, notify),
            Task::Fix { remedy, weights } => self.try_a_fix(remedy, weights, diagnosis, notify),
            Task::TraceTheDifference => self.trace_the_difference(diagnosis, notify),
            Task::Recompute => self.recompute(diagnosis, notify),
            Task::Hunt => self.hunt(diagnosis, notify),
            Task::ReadFiles => {
                notify(Activity::Computing);
                // The rest of the budget is for the server.
                let deadline = Deadline::new(self.deadline.left() / 2, &self.deadline.interrupt);
                files::read(&diagnosis.setup.files, &deadline.interrupt)
            }
            _ => {
                let mut config = self.probe.config()?;
                let trace = (*task == Task::Trace).then(|| {
                    let sent = diagnosis.symptom_stage().filter(|stage| matches!(stage.task, Task::Send { .. }));
                    TraceOptions {
                        known_untraced: sent.and_then(|stage| stage.attempt.clone()),
                        ..TraceOptions::default()
                    }
                });
                if trace.is_none() {
                    config.timeouts = self.patience(task, diagnosis);
                }
                let script = self.stage_requests.of(task, diagnosis)?;
                let (attempt, left_broken) = self.send(config, &script, trace, diagnosis, notify)?;
                let stage = Stage { attempt: Some(attempt), left_broken, ..Stage::default() };
                if *task == Task::Health && stage.passes().is_none() && !self.stage_requests.is_text_only {
                    self.stage_requests.learn_from(&stage)?;
                    if self.stage_requests.is_text_only {
                        return self.run_stage(task, diagnosis, notify);
                    }
                }
                Ok(stage)
            }
        }
    }

    /// Returns whether a running server was left failing too.
    pub(crate) fn send(
        &mut self,
        mut config: ServerConfig,
        script: &Script,
        trace: Option<TraceOptions>,
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<(Attempt, bool), Error> {
        config.model = config.model.or(script.model().or(self.stage_requests.model()).map(Into::into));
        if matches!(script, Script::AfterReset(_)) {
            // A server that is down cannot be opened until its command has run.
            config.before = std::mem::take(&mut config.reset);
        }

        let name = format!("stage-{}", diagnosis.stages.len() + 1);
        let attempt = self.runner.attempt(&config, trace.as_ref(), script, &name, notify)?;
        let has_reached_it = attempt.steps.iter().any(|step| step.outcome != Outcome::NotMeasured);
        Ok((attempt, has_reached_it && self.has_left_it_broken()))
    }

    /// The usual five minutes for a hang would spend the budget, so the good image's time sets the deadline.
    pub(crate) fn patience(&self, task: &Task, diagnosis: &Diagnosis) -> Timeouts {
        let usual = self.probe.server.timeouts;
        let good = diagnosis.stages.iter().filter(|stage| matches!(stage.task, Task::Health | Task::Reset));
        let replies =
            good.flat_map(|stage| &stage.attempt).flat_map(|attempt| &attempt.steps).flat_map(|step| &step.reply);
        let seconds = replies.filter_map(|reply| reply.first_token_seconds).reduce(f64::max);
        if usual != (Timeouts { startup: usual.startup, ..Timeouts::default() }) {
            return usual;
        }
        let Some(seconds) = seconds else { return usual };
        // In units of the good request. A check sends images of up to 4,096 tokens, and prompts as long.
        let suspect = task.suspect().map_or(diagnosis.suspect(), |suspect| diagnosis.suspects.get(suspect));
        let size = match suspect {
            Some(suspect) if !matches!(task, Task::Check { .. }) => {
                let [width, height] = suspect.size.unwrap_or([1792; 2]).map(f64::from);
                (suspect.images as f64 * width * height / (448.0 * 448.0) + suspect.words as f64 / 200.0).max(1.0)
            }
            _ => 16.0,
        };
        let patience = Duration::from_secs_f64((10.0 * size * seconds).clamp(SHORTEST_PATIENCE, 1e6).ceil());
        Timeouts { first_token: patience.min(usual.first_token), ..usual }
    }

    /// After the first request, when the model is loaded.
    pub(crate) fn learn_from(&mut self, stage: &Stage, diagnosis: &mut Diagnosis) -> Result<(), Error> {
        let server = stage.attempt.as_ref().and_then(|attempt| attempt.server.as_ref());
        let Some(server) = server
            .filter(|server| server.kind.is_some() && diagnosis.server().is_none_or(|known| known.kind.is_none()))
        else {
            return Ok(());
        };
        self.stage_requests.learn_from(stage)?;
        diagnosis.setup.is_text_only = self.stage_requests.is_text_only;
        let mut config = self.probe.config()?;
        config.model = server.model.clone();
        if !diagnosis.setup.is_started && stage.passes().is_some() {
            self.description = describe_server(&config).ok();
        }
        self.weight_files = setup::fill_in(&mut diagnosis.setup, &config, server, self.description.as_ref());
        if diagnosis.setup.files.is_empty() {
            diagnosis.setup.files = files::of_a_server(&self.probe, server, self.description.as_ref());
        }
        Ok(())
    }

    pub(crate) fn tower(&self, diagnosis: &Diagnosis) -> Result<TowerOptions, Error> {
        tower::options(diagnosis, self.probe.requests.weights.model.as_deref(), self.description.as_ref())
    }

    pub(crate) fn failing_images(&self, diagnosis: &Diagnosis) -> Result<ImageFiles, Error> {
        ImageFiles::of(self.stage_requests.failing_request(diagnosis)?.as_ref())
    }

    fn hunt(&mut self, diagnosis: &Diagnosis, notify: &mut dyn FnMut(Activity)) -> Result<Stage, Error> {
        notify(Activity::Computing);
        let time = LONGEST_HUNT.min(self.deadline.left() / 2);
        let deadline = Deadline::new(time, &self.deadline.interrupt);
        let options = RunOptions { interrupt: deadline.interrupt.clone(), ..RunOptions::new(self.out()) };
        let mut probe = self.probe.clone();
        probe.server.model = diagnosis.server().and_then(|server| server.model.clone());
        // The trigger is for sharing, and the user's prompt is not.
        probe.requests.prompt = None;
        probe.requests.expect.clear();
        let budget = Budget { time: time / 2, enough: 1.1, ..Budget::default() };

        let mut hunt = || {
            let session = TowerSession::open(&self.tower(diagnosis)?, &mut |_| unless_raised(&deadline.interrupt))?;
            // Only the tower is short of time. A request that is broken off would leave the server in an unknown state.
            let mut server = Tester::on_server(&probe, &self.deadline.interrupt)?;
            let server = (!diagnosis.is_left_broken()).then_some(&mut server);
            find_trigger(&session, budget, server, &options, &mut |event| {
                if let HuntEvent::Activity(activity) = event {
                    notify(activity);
                }
            })
        };
        let (mut result, pixels) = hunt().map_err(|error| match error {
            Error::Interrupted if !self.deadline.interrupt.is_raised() => {
                Error::Untestable("vdiag's copy of the vision encoder is too slow on this machine".into())
            }
            other => other,
        })?;
        result.file = None;
        self.hunted = Some(ChatImage::drawn("trigger.png", &pixels)?);
        Ok(Stage { left_broken: !result.left_broken.is_empty(), hunt: Some(result), ..Stage::default() })
    }

    pub(crate) fn save_a_request(&self, diagnosis: &Diagnosis) -> Result<Option<Reproduction>, Error> {
        reproduction::save(diagnosis, &self.stage_requests, self.hunted.as_ref(), &self.probe.config()?, self.out())
    }
}
