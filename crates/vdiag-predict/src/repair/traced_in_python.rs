//! Rescales the checkpoint of a Python server in which a trace has found an overflow.

use vdiag_record::{Attempt, Matrix, ModelPart, Repair};

use super::blamed::trace_again;
use super::options::RepairOptions;
use crate::error::Error;
use crate::options::TowerOptions;

/// The first attempt of `run` that has a fault in PyTorch or MLX.
pub(super) fn faulty_attempt(run: &Matrix) -> Option<&Attempt> {
    run.cells
        .iter()
        .flat_map(|cell| cell.attempts())
        .find(|attempt| attempt.ran_in_python() && attempt.first_fault().is_some())
}

/// `rescale` gets the server's checkpoint, and the images that overflowed.
pub(super) fn repair(
    (run, attempt): (&Matrix, &Attempt),
    mut tower: TowerOptions,
    mut options: RepairOptions,
    rescale: impl FnOnce(TowerOptions, &RepairOptions) -> Result<Repair, Error>,
) -> Result<Repair, Error> {
    if attempt.first_fault().is_some_and(|fault| fault.part != ModelPart::Vision) {
        return Err(Error::NothingToGoBy(
            "its fault is outside the vision encoder, which is all that can be rescaled; use bfloat16 or float32",
        ));
    }
    let given = attempt.server.as_ref().and_then(|server| server.checkpoint());
    tower.model = tower.model.or(given.map(Into::into));
    let faulty =
        run.cells.iter().flat_map(|cell| &cell.shown.steps).filter(|step| step.is_suspect() && step.fault().is_some());
    let files = faulty.filter(|step| !step.request.captured).filter_map(|step| step.request.image.as_ref());
    options.images.extend(files.map(Into::into));
    let result = rescale(tower, &options)?;
    let again = given.zip(result.output.as_ref()).and_then(|(old, new)| trace_again(&run.command, old, new));
    Ok(Repair { trace_again: again, ..result })
}
