//! Which ways to repair a model can work.

use vdiag_checkpoint::Checkpoint;
use vdiag_record::{Activations, RepairMethod};
use vdiag_tower::{Rescaling, Tower};

use crate::Error;

pub(super) fn check_method(checkpoint: &Checkpoint, method: RepairMethod) -> Result<(), Error> {
    match checkpoint.base() {
        _ if checkpoint.is_gguf() && checkpoint.gguf_file().is_none() => Err(Error::SplitGguf),
        _ if method == RepairMethod::Promote && !checkpoint.is_gguf() => Err(Error::NotGguf),
        Some(_) => Err(Error::AdapterRepair),
        None => Ok(()),
    }
}

/// The methods that would take `tower` and could reach what `run` found at risk.
pub(crate) fn methods_for(tower: &Tower, run: &Activations) -> Vec<RepairMethod> {
    let is_as_it_is = run.scales.is_empty() && run.model.stand_in_for.is_none();
    let can_be_lowered = || {
        let mut rescaling = Rescaling::new(tower);
        rescaling.lower(run).is_ok_and(|changes| changes) && rescaling.record().obstacles.is_empty()
    };
    let would_work = |&method: &RepairMethod| {
        check_method(tower.model().checkpoint(), method).is_ok()
            && (method == RepairMethod::Promote || can_be_lowered())
    };
    [RepairMethod::Promote, RepairMethod::Rescale].into_iter().filter(|_| is_as_it_is).filter(would_work).collect()
}
