//! One script for each combination of settings.

mod effects;
mod experiment;
mod file;
mod judged;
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

    let mut indexes = experiment.pending();
    let mut done = 0;
    while let Some(&index) = indexes.get(done) {
        let pending = indexes.len();
        let ran = if options.interrupt.is_raised() {
            Err(Error::Interrupted)
        } else {
            experiment.run(index, &mut |activity| notify(MatrixEvent::InCell { activity, done, pending })).cloned()
        };
        let cell = ran.map_err(|error| error.with_partial(Record::Matrix(experiment.result())))?;
        done += 1;
        if plan.is_check_up && index == 0 {
            // It has shown whether the model takes images.
            indexes.splice(done.., experiment.pending().into_iter().filter(|&later| later > index));
        }
        notify(MatrixEvent::CellDone { cell: &cell, done, pending: indexes.len(), experiment: &experiment });
    }
    Ok(experiment.result())
}
