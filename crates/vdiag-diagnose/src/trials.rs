//! The stages that run the server with a change: a remedy, a setting left out, or a comparison.

use std::collections::BTreeMap;

use serde_json::Value;
use vdiag_experiment::compare::{CompareEvent, CompareJob, Other};
use vdiag_experiment::{Activity, Checks, Error, Script, TraceOptions};
use vdiag_record::diagnosis::{Diagnosis, Stage, Task};
use vdiag_record::{Attempt, Ending, FaultId, Outcome, RepairMethod, SettingChange};
use vdiag_remedy::{Situation, remedies};

use crate::fix::{self, FixTrial, Source};
use crate::requests::StageRequests;
use crate::stages::Diagnoser;

impl Diagnoser {
    pub(crate) fn try_a_fix(
        &mut self,
        id: &str,
        weights: &[String],
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Stage, Error> {
        let situation = Situation::of_diagnosis(diagnosis).for_trying();
        let mut fitting = diagnosis.cause.iter().flat_map(|cause| remedies(cause.fault, &situation));
        let remedy = fitting.find(|remedy| remedy.id == id).expect("the planner names a remedy that fits");
        let server = diagnosis.server().cloned().unwrap_or_default();
        let trial = match remedy.repair {
            None if remedy.stores_bfloat16 => {
                notify(Activity::Computing);
                FixTrial::in_bfloat16(&self.probe, remedy, &server, self.out())?
            }
            None => FixTrial::of_a_remedy(&self.probe, remedy)?,
            Some(method) => {
                notify(Activity::Computing);
                let source = match diagnosis.blaming_trace() {
                    Some(attempt) if method == RepairMethod::Promote => Source::Trace(attempt, weights),
                    _ => Source::Tower(self.tower(diagnosis)?.into(), self.failing_images(diagnosis)?),
                };
                let repair = fix::repair(diagnosis, method, source, self.out(), &self.deadline.interrupt)?;
                FixTrial::of_new_weights(&self.probe, remedy, repair, &server, self.out())?
            }
        };

        self.run_the_trial(trial, &remedy.options, diagnosis, notify)
    }

    pub(crate) fn try_a_change(
        &mut self,
        change: &SettingChange,
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Stage, Error> {
        self.run_the_trial(FixTrial::of_a_change(&self.probe, change)?, &change.options, diagnosis, notify)
    }

    /// Sends the failing requests, with more `options`, to the server of `trial`.
    fn run_the_trial(
        &mut self,
        trial: FixTrial,
        options: &BTreeMap<String, Value>,
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Stage, Error> {
        let mut config = trial.probe.config()?;
        if diagnosis.symptom.as_ref().is_some_and(|symptom| symptom.outcome == Outcome::Hang) {
            config.timeouts = self.patience(&Task::Again, diagnosis);
        }
        // A reply can read well over a clamp, and the next product to overflow must be named.
        let evidence = diagnosis.cause.as_ref().and_then(|cause| diagnosis.stages[cause.stage].attempt.as_ref());
        let is_traced = evidence.is_some_and(|attempt| attempt.first_fault().is_some());
        let script = if is_traced { StageRequests::failing_script } else { StageRequests::insistent_script };
        let script = script(&self.stage_requests, diagnosis)?.with_options(options);
        let secrets = config.secrets();
        self.runner.servers.unloads_after_a_session = !options.is_empty();
        let sent = self.send(config, &script, is_traced.then(|| traced_as(evidence)), diagnosis, notify);
        self.runner.servers.unloads_after_a_session = false;
        let mut stage = trial.into_stage(sent.map(|(attempt, _)| attempt))?;
        stage.fix.iter_mut().flat_map(|fix| &mut fix.commands).for_each(|words| *words = secrets.hide_in_words(words));
        Ok(stage)
    }

    pub(crate) fn recompute(
        &mut self,
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Stage, Error> {
        let (_, trace) = diagnosis.trace_with_a_wrong_result().expect("the planner has seen one");
        let options = TraceOptions { recompute: trace.to_recompute(), ..traced_as(Some(trace)) };
        let script = self.stage_requests.failing_script(diagnosis)?;
        let (attempt, _) = self.send(self.probe.config()?, &script, Some(options), diagnosis, notify)?;
        Ok(Stage { attempt: Some(attempt), ..Stage::default() })
    }

    pub(crate) fn trace_the_difference(
        &mut self,
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Stage, Error> {
        let (index, _) = diagnosis.blaming_comparison().expect("the planner has seen one");
        let job = CompareJob::of_requests(&self.probe, &self.stage_requests.to_compare(diagnosis)?, Vec::new())?;
        let request =
            diagnosis.stages[index].comparison.as_ref().and_then(|comparison| job.furthest_apart_in(comparison));
        let script = request.map_or_else(
            || self.stage_requests.failing_script(diagnosis),
            |request| Ok(Script::Fixed(vec![request])),
        )?;
        let options = TraceOptions { checks: Checks::InSegments, ..TraceOptions::default() };
        let (attempt, _) = self.send(self.probe.config()?, &script, Some(options), diagnosis, notify)?;
        Ok(Stage { attempt: Some(attempt), ..Stage::default() })
    }

    pub(crate) fn compare(
        &mut self,
        others: Vec<Other>,
        diagnosis: &Diagnosis,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Stage, Error> {
        let mut probe = self.probe.clone();
        probe.server.model = diagnosis.server().and_then(|server| server.model.clone());
        let mut job = CompareJob::of_requests(&probe, &self.stage_requests.to_compare(diagnosis)?, others)?;
        job.as_part_of_a_diagnosis(diagnosis.stages.iter().any(|stage| matches!(stage.task, Task::Without { .. })));
        let name = format!("stage-{}", diagnosis.stages.len() + 1);
        // The rest is for trying what it finds.
        let budget = self.deadline.left() * 3 / 4;
        let comparison = job.run_in(&mut self.runner.servers, budget, &name, &mut |event| {
            if let CompareEvent::Waiting { activity, .. } = event {
                notify(activity);
            }
        });
        if comparison.ending == Ending::Interrupted {
            return Err(Error::Interrupted);
        }
        Ok(Stage { comparison: Some(comparison), left_broken: self.has_left_it_broken(), ..Stage::default() })
    }
}

/// A fault of a fused kernel shows only in segments.
fn traced_as(earlier: Option<&Attempt>) -> TraceOptions {
    let is_fused =
        earlier.and_then(Attempt::first_fault).is_some_and(|fault| FaultId::of_traced(fault) == FaultId::WrongFusion);
    TraceOptions { checks: if is_fused { Checks::InSegments } else { Checks::NodeByNode }, ..TraceOptions::default() }
}
