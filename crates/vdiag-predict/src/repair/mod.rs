//! Writes weights that do not overflow, and what Ollama needs to take them.

mod blamed;
mod measured;
mod methods;
mod options;
mod output;
mod promote;
mod rescale;
mod scanned;
mod traced_in_python;
mod trial;

use vdiag_checkpoint::Stored;
use vdiag_record::{Origin, Record, Repair, RepairMethod, Scan};

use self::blamed::Blame;
use self::measured::measured;
use self::methods::check_method;
pub(crate) use self::methods::methods_for;
pub use self::options::{RepairCheck, RepairOptions};
use self::output::Output;
use crate::{Error, Notify, TowerOptions, read_images};

/// The record's `command` is left empty.
pub fn repair(tower: &TowerOptions, options: &RepairOptions, notify: &mut Notify) -> Result<Repair, Error> {
    let origin = Origin::now(Vec::new());
    if !tower.run.scales.is_empty() {
        return Err(Error::ScaledRepair);
    }
    let options = &RepairOptions { output: output::resolved(&options.output)?, ..options.clone() };
    if let Some(Record::Matrix(run)) = &options.from
        && let Some(attempt) = traced_in_python::faulty_attempt(run)
    {
        let rescale = |tower, options: &RepairOptions| on_the_tower(tower, None, options, notify);
        return Ok(Repair {
            origin,
            ..traced_in_python::repair((run, attempt), tower.clone(), options.clone(), rescale)?
        });
    }
    let (blame, scan) = match &options.from {
        None => (None, None),
        Some(Record::Scan(scan)) => {
            (Blame::of_scan(scan).filter(|_| options.method != Some(RepairMethod::Rescale)), Some(scan))
        }
        Some(Record::Matrix(run)) => (Some(Blame::of_trace(run)?), None),
        Some(_) => return Err(Error::NothingToGoBy("it is neither a scan nor a trace")),
    };
    let result = match blame {
        Some(blame) => blamed::promote(blame, tower, options, notify)?,
        None => on_the_tower(tower.clone(), scan, options, notify)?,
    };
    Ok(Repair { origin, ..result })
}

fn on_the_tower(
    mut tower: TowerOptions,
    scan: Option<&Scan>,
    options: &RepairOptions,
    notify: &mut Notify,
) -> Result<Repair, Error> {
    let mut images = Vec::new();
    if let Some(scan) = scan {
        scanned::take_its_settings(scan, &mut tower)?;
        images = scanned::worst_images(scan)?;
    }
    if tower.model.is_none() {
        return Err(Error::NothingToRepair);
    }
    let model = tower.find_model()?;
    let method = options.method_for(model.checkpoint());
    check_method(model.checkpoint(), method)?;
    if method == RepairMethod::Rescale && options.stored != Stored::F32 {
        return Err(Error::TypeForRescaling);
    }
    let output = Output::check(options, model.checkpoint())?;
    images.extend(read_images(&options.images, tower.resolution)?);
    output.finish(measured(model, tower, images, &[], options, notify)?)
}
