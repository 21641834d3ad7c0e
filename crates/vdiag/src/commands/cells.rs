//! Shows and saves the cells of `matrix` and `probe` as they are run.

use std::path::{Path, PathBuf};

use vdiag_experiment::{Activity, Error, MatrixEvent, Plan, RunOptions, run_matrix};
use vdiag_probe::SessionEvent;
use vdiag_record::{Attempt, Cell, Matrix, Record};

use crate::exit::{Failure, Status};
use crate::interrupt::Catch;
use crate::invocation::Invocation;
use crate::notices::Notices;
use crate::output::{self, note};
use crate::progress::Progress;
use crate::run_folder::RunFolder;
use crate::saver::Saver;

/// `resumed` is the folder of an earlier run of `plan`, with what that had saved.
pub fn run(
    plan: &Plan,
    out: Option<&Path>,
    resumed: Option<(PathBuf, Option<Matrix>)>,
    invocation: &Invocation,
) -> Result<Status, Failure> {
    let (resumed, saved) = resumed.unzip();
    let folder = RunFolder::resume(out, resumed.as_deref(), &invocation.command[1])?;
    let mut options = RunOptions::new(folder.path());
    options.command = invocation.command.clone();
    let _catch = Catch::new(&options.interrupt)?;
    let mut saver = Saver::new(folder, &options.interrupt);

    let mut progress = Progress::new(0.0);
    let mut notices = Notices::new(&options.interrupt);
    let outcome = run_matrix(plan, saved.flatten(), &options, &mut |event| match event {
        MatrixEvent::InCell { activity, done, pending } => {
            if let Some(notice) = notices.in_activity(&activity) {
                progress.aside(|| note(&notice));
            }
            progress.set_task(&format!("cell {} of {pending}, {}", done + 1, task(&activity)));
            progress.set(done as f64 / pending as f64);
        }
        MatrixEvent::CellDone { cell, done, pending, experiment } => {
            progress.aside(|| note(&format!("{done}/{pending}  {}", output::terminal().cell(plan.axes(), cell))));
            if done < pending {
                saver.save_if_due(|| Record::Matrix(experiment.result()));
            }
        }
    });
    drop(progress);

    match outcome {
        Ok(result) => {
            let is_left_running = |attempt: &Attempt| attempt.server.as_ref().is_some_and(|server| server.left_running);
            let is_unfinished = result.cells.iter().any(|cell| cell.has_gaps() || cell.attempts().any(is_left_running));
            let status = Status::of(result.cells.iter().any(Cell::has_fault), is_unfinished);
            saver.folder.conclude(&Record::Matrix(result), invocation).map(|()| status)
        }
        Err(Error::Unfinished { cause, partial }) => {
            if matches!(&*partial, Record::Matrix(result) if result.cells.is_empty()) {
                // It is only there to be resumed, and the cause matters more than whether that is possible.
                let _ = saver.folder.save(&partial);
            } else {
                saver.folder.conclude(&partial, invocation)?;
            }
            Err(saver.take_failure().unwrap_or_else(|| match *cause {
                // Only `matrix` has --resume.
                Error::Interrupted if invocation.command[1] != "matrix" => {
                    Failure::interrupted("what was finished is saved")
                }
                cause => cause.into(),
            }))
        }
        Err(error) => Err(error.into()),
    }
}

fn task(activity: &Activity) -> String {
    match activity {
        Activity::Server(SessionEvent::Sending(step)) => format!("sending {}", step.name),
        Activity::Server(_) => "waiting for the server".into(),
        Activity::Computing => "running the tower".into(),
        Activity::Downloading => "downloading the tower".into(),
    }
}
