//! Takes a diagnosis from stage to stage, within its budget.

use std::time::{Duration, Instant};

use vdiag_experiment::compare::Other;
use vdiag_experiment::{Activity, Deadline, Error, RunOptions};
use vdiag_probe::{Notice, SessionEvent};
use vdiag_process::Interrupt;
use vdiag_record::diagnosis::{Diagnosis, Stage, Task};
use vdiag_record::{Ending, Origin, Reason, Warning};

use crate::conclusion::conclude;
use crate::{Diagnoser, planner};

const GOOD_REQUESTS_TO_HEAL: u32 = 4;
/// The least and the most time that hashing the weights gets.
const HASHING: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(120)];

/// So much of the budget is `left`.
pub enum DiagnosisEvent<'a> {
    InStage {
        diagnosis: &'a Diagnosis,
        task: &'a Task,
        activity: Activity<'a>,
        left: Duration,
    },
    StageDone {
        diagnosis: &'a Diagnosis,
        left: Duration,
    },
    /// The answer is complete. All that is left is the search for an image to share.
    Answered(&'a Diagnosis),
}

impl Diagnoser {
    /// New weights, a trigger and the failing request are written under `options.out`.
    ///
    /// After an interrupt, or at the end of its budget, it heals a running server and gives what it has. `ending` says so.
    pub fn run(mut self, options: &RunOptions, notify: &mut dyn FnMut(DiagnosisEvent)) -> Diagnosis {
        let secrets = Other::add_secrets(self.probe.secrets(), &self.others);
        let mut diagnosis = std::mem::take(&mut self.blank);
        if diagnosis.resumed_at.is_none() {
            diagnosis.origin = Origin::now(secrets.hide_in_words(&options.command));
        }
        diagnosis.folder = Some(options.out.display().to_string());
        self.runner.servers.out = options.out.clone();
        self.set_deadline(Duration::from_secs_f64(diagnosis.budget), &options.interrupt);

        diagnosis.ending = loop {
            let Some(task) = planner::next_task(&diagnosis) else { break Ending::Finished };
            if task == Task::Hunt {
                notify(DiagnosisEvent::Answered(&diagnosis));
            }
            let started = Instant::now();
            let stage = match self.run_in_time(&task, &mut diagnosis, options, notify) {
                Ok(stage) => stage,
                Err(_) if options.interrupt.is_raised() => break Ending::Interrupted,
                Err(_) if self.deadline.left().is_zero() => break Ending::OutOfTime,
                Err(error) => {
                    Stage { skipped: Some(Reason::from(secrets.hide(&error.to_string())).into()), ..Stage::default() }
                }
            };
            if task == Task::Health && !diagnosis.setup.is_started {
                // Healing the server takes about as long as a few good requests, and is part of the budget.
                let left = self.deadline.left();
                let for_healing = (GOOD_REQUESTS_TO_HEAL * started.elapsed()).min(left / 4);
                self.set_deadline(left - for_healing, &options.interrupt);
            }
            diagnosis.stages.push(Stage { task, seconds: started.elapsed().as_secs_f64(), ..stage });
            conclude(&mut diagnosis);
            notify(DiagnosisEvent::StageDone { diagnosis: &diagnosis, left: self.deadline.left() });
        };

        let left = self.deadline.left();
        if diagnosis.ending != Ending::Finished && (diagnosis.is_left_broken() || self.has_left_it_broken()) {
            self.reset_regardless(&mut diagnosis, notify);
        }
        if diagnosis.symptom.is_some() {
            let deadline = Deadline::new(left.clamp(HASHING[0], HASHING[1]), &options.interrupt);
            self.add_the_hashes(&mut diagnosis.setup, &deadline.interrupt);
        }
        match self.save_a_request(&diagnosis) {
            Ok(reproduction) => diagnosis.reproduction = reproduction,
            Err(error) => diagnosis.warnings.push(Warning::RequestNotSaved { error: error.to_string() }.into()),
        }
        diagnosis
    }

    fn run_in_time(
        &mut self,
        task: &Task,
        diagnosis: &mut Diagnosis,
        options: &RunOptions,
        notify: &mut dyn FnMut(DiagnosisEvent),
    ) -> Result<Stage, Error> {
        let started = Instant::now();
        let at_the_start = self.deadline.left();
        if options.interrupt.is_raised() || at_the_start.is_zero() {
            return Err(Error::Interrupted);
        }
        let stage = self.run_stage(task, diagnosis, &mut |activity| {
            let left = at_the_start.saturating_sub(started.elapsed());
            notify(DiagnosisEvent::InStage { diagnosis, task, activity, left });
        })?;
        self.learn_from(&stage, diagnosis)?;
        Ok(stage)
    }

    /// For a run that ends before the reset that the planner would have asked for.
    fn reset_regardless(&mut self, diagnosis: &mut Diagnosis, notify: &mut dyn FnMut(DiagnosisEvent)) {
        let started = Instant::now();
        let timeouts = self.probe.server.timeouts;
        self.set_deadline(timeouts.startup + timeouts.reply, &Interrupt::default());
        let mut in_the_stage = |activity: Activity| {
            notify(DiagnosisEvent::InStage { diagnosis, task: &Task::Reset, activity, left: Duration::ZERO })
        };
        let url = diagnosis.server().map(|server| server.url.clone()).unwrap_or_default();
        in_the_stage(Activity::Server(SessionEvent::Notice(Notice::Healing { url })));
        if let Ok(stage) = self.run_stage(&Task::Reset, diagnosis, &mut in_the_stage) {
            diagnosis.stages.push(Stage { task: Task::Reset, seconds: started.elapsed().as_secs_f64(), ..stage });
            conclude(diagnosis);
        }
    }
}
