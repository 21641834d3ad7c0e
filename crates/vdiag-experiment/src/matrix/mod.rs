//! One script for each combination of settings.

mod effects;
mod experiment;
mod file;
mod plan;
mod probe_plan;
mod towers;

use vdiag_record::{Cell, Matrix, Origin, Record};

pub use self::experiment::Experiment;
pub(crate) use self::plan::CellPlan;
pub use self::plan::Plan;
use crate::{Activity, Error, RunOptions};

/// `done` of the `pending` cells are finished.
pub enum MatrixEvent<'a> {
    InCell { activity: Activity<'a>, done: usize, pending: usize },
    CellDone { cell: &'a Cell, done: usize, pending: usize, experiment: &'a Experiment<'a> },
}

/// Runs the cells of `plan` that a `saved` run of it has not fully measured.
pub fn run_matrix(
    plan: &Plan,
    saved: Option<Matrix>,
    options: &RunOptions,
    notify: &mut dyn FnMut(MatrixEvent),
) -> Result<Matrix, Error> {
    let mut experiment = Experiment::new(plan, &options.out, &options.interrupt);
    experiment.origin = Origin::now(plan.secrets().hide_in_words(&options.command));
    if let Some(saved) = saved {
        experiment.origin.started = saved.started.clone();
        experiment.resume(saved)?;
    }

    let indexes = experiment.pending();
    let pending = indexes.len();
    for (done, index) in indexes.into_iter().enumerate() {
        let ran = if options.interrupt.is_raised() {
            Err(Error::Interrupted)
        } else {
            experiment.run(index, &mut |activity| notify(MatrixEvent::InCell { activity, done, pending })).cloned()
        };
        let cell = ran.map_err(|error| error.with_partial(Record::Matrix(experiment.result())))?;
        notify(MatrixEvent::CellDone { cell: &cell, done: done + 1, pending, experiment: &experiment });
    }
    Ok(experiment.result())
}
