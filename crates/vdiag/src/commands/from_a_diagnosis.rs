//! What a repair takes from a saved diagnosis.

use vdiag_predict::{RepairOptions, TowerOptions};
use vdiag_record::diagnosis::{Diagnosis, Task};
use vdiag_record::{Cell, Matrix, Record, RepairMethod};

use super::trace_permit::TracePermit;
use crate::exit::Failure;

/// Makes `options` those of a repair from its trace, or else from its prediction. Gives the permit to trace again.
pub(super) fn take_over(
    diagnosis: &Diagnosis,
    options: &mut RepairOptions,
    tower: &mut TowerOptions,
) -> Result<Option<TracePermit>, Failure> {
    let in_python = diagnosis
        .stage(&Task::Trace)
        .and_then(|stage| stage.attempt.as_ref())
        .filter(|trace| trace.ran_in_python() && trace.first_fault().is_some());
    if let Some(attempt) =
        diagnosis.blaming_trace().filter(|_| options.method != Some(RepairMethod::Rescale)).or(in_python)
    {
        // A trace sees nothing after a NaN, so the fixes that were tried may have found more.
        let tried = diagnosis.stages.iter().filter(|stage| stage.repair.is_some()).flat_map(|stage| &stage.attempt);
        options.more_weights = tried.flat_map(|attempt| attempt.blamed_weights()).map(String::from).collect();
        let command = vdiag_report::trace_command(diagnosis);
        let permit = command.as_ref().and_then(|_| TracePermit::of(&diagnosis.origin.command));
        let cells = vec![Cell { shown: attempt.clone(), ..Cell::default() }];
        options.from =
            Some(Record::Matrix(Matrix { command: command.unwrap_or_default(), cells, ..Matrix::default() }));
        return Ok(permit);
    }
    let prediction = diagnosis.stage(&Task::Predict).and_then(|stage| stage.activations.as_ref());
    let model = tower.model.clone().or(prediction.map(|run| run.model.name.clone()));
    let (Some(model), Some(file)) = (model, diagnosis.suspects_file()) else {
        return Err(Failure::bad_input(
            "the diagnosis blames no weight that a wider type would help, and has no tower to run; name one with --model, and give an image",
        ));
    };
    tower.model = Some(model);
    options.images.push(file.into());
    options.from = None;
    Ok(None)
}
