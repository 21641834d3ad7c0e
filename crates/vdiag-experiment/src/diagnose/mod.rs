//! From a symptom to a cause and a confirmed fix. `planner` chooses each step, and `stages` carries it out.

mod cause;
mod conclusion;
mod deadline;
mod fix;
mod planner;
mod reproduction;
mod run_files;
mod scripts;
mod setup;
mod stages;
mod symptom;
#[cfg(test)]
mod tests;
mod tower;

use std::time::{Duration, Instant};

use vdiag_checkpoint::Hub;
use vdiag_record::Origin;
use vdiag_record::diagnosis::{Diagnosis, Ending, Setup, Stage};
use vdiag_tower::Model;

use self::deadline::Deadline;
use self::scripts::Scripts;
use self::stages::Bench;
use crate::{Error, Event, JobEvent, Probe, RunOptions};

/// A diagnosis whose input has been read and checked. Nothing has been started or sent.
pub struct Case {
    probe: Probe,
    scripts: Scripts,
    diagnosis: Diagnosis,
}

impl Case {
    /// The probe's `weights` are those of the server's tower, where vdiag cannot find them. It takes no sequence.
    pub fn new(probe: &Probe, budget: Duration) -> Result<Self, Error> {
        if probe.sequence.is_some() || probe.trace.is_some() {
            return Err(Error::Invalid("a diagnosis chooses its own requests, so it takes no --sequence".into()));
        }
        let secrets = probe.server()?.secrets();
        let (scripts, warnings) = Scripts::read(probe)?;
        probe.weights.iter().try_for_each(|name| Model::find(name, &Hub::from_env()).map(drop))?;
        let setup = Setup {
            is_started: !probe.command.is_empty(),
            has_reset_command: !probe.reset.is_empty(),
            command: secrets.hide_in_words(&probe.command),
            variables: secrets.hide_in_words(&setup::inherited_variables(probe)),
            ..Setup::default()
        };
        let (budget, suspects) = (budget.as_secs_f64(), scripts.suspects()?);
        let diagnosis = Diagnosis { budget, setup, suspects, warnings, ..Diagnosis::default() };
        Ok(Self { probe: probe.clone(), scripts, diagnosis })
    }
}

/// New weights, a trigger and the failing request are written under `options.out`.
///
/// After an interrupt, or at the end of its budget, it gives what it has. `ending` says so.
pub fn diagnose(case: Case, options: &RunOptions, notify: &mut dyn FnMut(JobEvent)) -> Diagnosis {
    let Case { probe, scripts, mut diagnosis } = case;
    diagnosis.origin = Origin::now(options.command.iter().map(|word| probe.hide_secrets(word)).collect());
    let deadline = Deadline::new(Duration::from_secs_f64(diagnosis.budget), &options.interrupt);
    let mut bench = Bench { probe, scripts, deadline, out: &options.out, description: None, hunted: None };

    diagnosis.ending = loop {
        let Some(task) = planner::next_task(&diagnosis) else { break Ending::Finished };
        let (started, left) = (Instant::now(), bench.deadline.left());
        let mut in_the_stage = |event: Event| {
            notify(JobEvent::InStage {
                diagnosis: &diagnosis,
                task: &task,
                event,
                left: left.saturating_sub(started.elapsed()),
            })
        };
        let is_over = options.interrupt.is_raised() || left.is_zero();
        let ran = if is_over { Err(Error::Interrupted) } else { bench.run(&task, &diagnosis, &mut in_the_stage) };
        let stage = match ran.and_then(|stage| bench.learn_from(&stage, &mut diagnosis).map(|()| stage)) {
            Ok(stage) => stage,
            Err(_) if options.interrupt.is_raised() => break Ending::Interrupted,
            Err(_) if is_over || bench.deadline.interrupt.is_raised() => break Ending::OutOfTime,
            Err(error) => Stage { skipped: Some(bench.probe.hide_secrets(&error.to_string())), ..Stage::default() },
        };
        diagnosis.stages.push(Stage { task, seconds: started.elapsed().as_secs_f64(), ..stage });
        conclusion::conclude(&mut diagnosis);
        notify(JobEvent::StageDone { diagnosis: &diagnosis, left: bench.deadline.left() });
    };
    match bench.save_a_request(&diagnosis) {
        Ok(reproduction) => diagnosis.reproduction = reproduction,
        Err(error) => diagnosis.warnings.push(format!("The failing request was not saved: {error}.")),
    }
    diagnosis
}
