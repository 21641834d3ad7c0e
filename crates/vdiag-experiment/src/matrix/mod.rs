//! One script for each combination of settings.

mod effects;
mod experiment;
mod file;
mod plan;
mod probe_plan;
mod towers;

use vdiag_record::{Matrix, Origin, Record};

pub use self::experiment::Experiment;
pub(crate) use self::plan::CellPlan;
pub use self::plan::Plan;
use crate::{Error, JobEvent, RunOptions};

/// Runs the cells of `plan` that a `saved` run of it has not fully measured.
pub fn run_matrix(
    plan: &Plan,
    saved: Option<Matrix>,
    options: &RunOptions,
    notify: &mut dyn FnMut(JobEvent),
) -> Result<Matrix, Error> {
    let mut origin = Origin::now(plan.secrets().hide_in_words(&options.command));
    let mut experiment = Experiment::new(plan, &options.out, &options.interrupt);
    if let Some(saved) = saved {
        origin.started = saved.started.clone();
        experiment.resume(saved)?;
    }
    let source = plan.shown_source();
    let result = |experiment: &Experiment| {
        let Origin { version, started, command } = origin.clone();
        Matrix { version, started, command, source: source.clone(), ..experiment.result() }
    };

    let indexes = experiment.pending();
    let pending = indexes.len();
    for (done, index) in indexes.into_iter().enumerate() {
        let ran = if options.interrupt.is_raised() {
            Err(Error::Interrupted)
        } else {
            experiment.run(index, &mut |event| notify(JobEvent::InCell { event, done, pending })).cloned()
        };
        let cell = ran.map_err(|error| error.with_partial(Record::Matrix(result(&experiment))))?;
        notify(JobEvent::CellDone { cell: &cell, done: done + 1, pending, result: &|| result(&experiment) });
    }
    Ok(result(&experiment))
}
