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
use vdiag_probe::{Interrupt, Notice};
use vdiag_record::Origin;
use vdiag_record::diagnosis::{Diagnosis, Ending, Setup, Stage, Task};
use vdiag_tower::Model;

use self::deadline::Deadline;
use self::scripts::Scripts;
use self::stages::Bench;
use crate::{Error, Event, JobEvent, Probe, RunOptions};

const GOOD_REQUESTS_TO_HEAL: u32 = 4;
/// The least and the most time that hashing the weights gets.
const HASHING: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(120)];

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
/// After an interrupt, or at the end of its budget, it heals a running server and gives what it has. `ending` says so.
pub fn diagnose(case: Case, options: &RunOptions, notify: &mut dyn FnMut(JobEvent)) -> Diagnosis {
    let Case { probe, scripts, mut diagnosis } = case;
    diagnosis.origin = Origin::now(options.command.iter().map(|word| probe.hide_secrets(word)).collect());
    let deadline = Deadline::new(Duration::from_secs_f64(diagnosis.budget), &options.interrupt);
    let mut bench = Bench::new(probe, scripts, deadline, &options.out);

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
        if task == Task::Health && !diagnosis.setup.is_started {
            // Healing the server takes about as long as a few good requests, and is part of the budget.
            let left = bench.deadline.left();
            let for_healing = (GOOD_REQUESTS_TO_HEAL * started.elapsed()).min(left / 4);
            bench.set_deadline(Deadline::new(left - for_healing, &options.interrupt));
        }
        diagnosis.stages.push(Stage { task, seconds: started.elapsed().as_secs_f64(), ..stage });
        conclusion::conclude(&mut diagnosis);
        notify(JobEvent::StageDone { diagnosis: &diagnosis, left: bench.deadline.left() });
    };
    let left = bench.deadline.left();
    if diagnosis.ending != Ending::Finished && (diagnosis.is_left_broken() || bench.has_left_it_broken()) {
        reset_regardless(&mut bench, &mut diagnosis, notify);
    }
    if diagnosis.symptom.is_some() {
        let deadline = Deadline::new(left.clamp(HASHING[0], HASHING[1]), &options.interrupt);
        bench.add_the_hashes(&mut diagnosis.setup, &deadline.interrupt);
    }
    match bench.save_a_request(&diagnosis) {
        Ok(reproduction) => diagnosis.reproduction = reproduction,
        Err(error) => diagnosis.warnings.push(format!("The failing request was not saved: {error}.")),
    }
    diagnosis
}

/// For a run that ends before the reset that the planner would have asked for.
fn reset_regardless(bench: &mut Bench, diagnosis: &mut Diagnosis, notify: &mut dyn FnMut(JobEvent)) {
    let started = Instant::now();
    let timeouts = bench.probe.timeouts;
    bench.set_deadline(Deadline::new(timeouts.startup + timeouts.reply, &Interrupt::default()));
    let mut in_the_stage =
        |event: Event| notify(JobEvent::InStage { diagnosis, task: &Task::Reset, event, left: Duration::ZERO });
    let url = diagnosis.server().map(|server| server.url.clone()).unwrap_or_default();
    in_the_stage(Event::Notice(Notice::Healing { url }));
    if let Ok(stage) = bench.run(&Task::Reset, diagnosis, &mut in_the_stage) {
        diagnosis.stages.push(Stage { task: Task::Reset, seconds: started.elapsed().as_secs_f64(), ..stage });
        conclusion::conclude(diagnosis);
    }
}
