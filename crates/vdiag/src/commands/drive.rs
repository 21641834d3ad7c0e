//! Takes a plan through its cells, for `matrix` and `probe`: progress, saving, Ctrl-C and the exit status.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use vdiag_experiment::{Error, Event, Experiment, Plan};
use vdiag_probe::Interrupt;
use vdiag_record::{Matrix, Record};

use crate::exit::{Failure, Status};
use crate::output::{self, note, print};
use crate::progress::Progress;
use crate::run_folder::{RunFolder, recorded_time};

/// A result that takes longer than this to write is saved less often, so that saving stays a tenth of the run.
const QUICK_SAVE: Duration = Duration::from_millis(40);

/// From here on, Ctrl-C and SIGTERM only raise what this returns.
pub fn catch_interrupt() -> Result<Interrupt, Failure> {
    let interrupt = Interrupt::default();
    let raised = interrupt.clone();
    ctrlc::set_handler(move || raised.raise())
        .map_err(|error| Failure::could_not_test(format!("cannot catch Ctrl-C: {error}")))?;
    Ok(interrupt)
}

pub fn drive(
    plan: &Plan,
    command: Vec<String>,
    out: Option<&Path>,
    resumed: Option<(PathBuf, Matrix)>,
    json: bool,
) -> Result<Status, Failure> {
    let (now, (resumed, saved)) = (Timestamp::now(), resumed.unzip());
    let started = saved.as_ref().map_or_else(|| recorded_time(now), |saved| saved.started.clone());
    let folder = RunFolder::resume(out, resumed.as_deref(), &command[1], now)?;
    let command: Vec<String> = command.iter().map(|word| plan.hide_secrets(word)).collect();
    let interrupt = catch_interrupt()?;
    let mut experiment = Experiment::new(plan, folder.path(), &interrupt);
    saved.map(|saved| experiment.resume(saved)).transpose()?;

    let save = |experiment: &Experiment| {
        let (version, started, command) = (env!("CARGO_PKG_VERSION").into(), started.clone(), command.clone());
        let result = Matrix { version, started, command, ..experiment.result() };
        let json = Record::Matrix(result.clone()).to_json();
        (folder.save(&json, &vdiag_report::matrix_html(&result)), result, json)
    };
    let (terminal, pending) = (output::terminal(), experiment.pending());
    let (mut progress, mut next_save, mut stopped_by) = (Progress::new(0.0), Instant::now(), None);
    for (done, &index) in pending.iter().enumerate() {
        let mut notify = |event: Event| {
            let task = match event {
                Event::Sending(step) => format!("sending {}", step.name),
                // A tower cannot be stopped midway, and no server is running.
                Event::Computing if interrupt.is_raised() => std::process::exit(Status::Interrupted as i32),
                Event::Computing => "running the tower".into(),
                _ => "waiting for the server".into(),
            };
            progress.set_task(&format!("cell {} of {}, {task}", done + 1, pending.len()));
            progress.set(done as f64 / pending.len() as f64);
        };
        match if interrupt.is_raised() { Err(Error::Interrupted) } else { experiment.run(index, &mut notify) } {
            Ok(cell) => progress
                .aside(|| note(&format!("{}/{}  {}", done + 1, pending.len(), terminal.cell(plan.axes(), cell)))),
            Err(error) => {
                stopped_by = Some(Failure::from(error));
                break;
            }
        }
        let saving = Instant::now();
        if saving >= next_save && done + 1 < pending.len() {
            if let (Err(failure), ..) = save(&experiment) {
                stopped_by = Some(failure);
                break;
            }
            next_save = if saving.elapsed() < QUICK_SAVE { saving } else { saving + 10 * saving.elapsed() };
        }
    }
    drop(progress);

    // What cannot be saved is still shown.
    let (saved, result, saved_json) = save(&experiment);
    if stopped_by.is_none() || !result.cells.is_empty() {
        print(&if json { saved_json } else { terminal.matrix(&result) })?;
        saved.and_then(|()| output::announce(&folder.report(), json))?;
    }
    match stopped_by {
        Some(failure) => Err(failure),
        None => Ok(Status::of(
            result.cells.iter().any(|cell| cell.has_fault()),
            result.cells.iter().any(|cell| cell.has_gaps()),
        )),
    }
}
