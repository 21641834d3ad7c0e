//! Writes weights that do not overflow, and what Ollama needs to take them.

mod blamed;
mod measure;
mod methods;
mod options;
mod output;
mod promote;
mod rescale;
mod scanned;

use vdiag_checkpoint::Stored;
use vdiag_image::ImageFile;
use vdiag_record::{Origin, Record, Repair, RepairMethod, Scan};
use vdiag_tower::Model;

use self::blamed::Blame;
use self::measure::Trial;
use self::methods::check_method;
pub(crate) use self::methods::methods_for;
pub use self::options::{Check, RepairOptions};
use self::output::Output;
use crate::event::tell;
use crate::inputs::warn_about;
use crate::{Error, Event, Notify, PatternSpec, TowerOptions, TowerSession, read_images};

/// The record's `command` is left empty.
pub fn repair(tower: &TowerOptions, options: &RepairOptions, notify: &mut Notify) -> Result<Repair, Error> {
    let origin = Origin::now(Vec::new());
    if !tower.run.scales.is_empty() {
        return Err(Error::ScaledRepair);
    }
    let options = &RepairOptions { output: output::resolved(&options.output)?, ..options.clone() };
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

/// Repairs `model` until `images` pass. `blamed` tensors are promoted whether or not they are at risk.
fn measured(
    model: Model,
    mut tower: TowerOptions,
    mut images: Vec<(String, ImageFile)>,
    blamed: &[String],
    options: &RepairOptions,
    notify: &mut Notify,
) -> Result<Repair, Error> {
    let method = options.method_for(model.checkpoint());
    if images.is_empty() || options.stress {
        images.extend(PatternSpec::built_in()?);
    }
    warn_about(&images, notify)?;
    tower.assume_any_engine(&model)?;
    let (engines, _) = tower.engines_for(&model);
    tower.device = tower.device.for_passes(images.len() * engines.len());
    let session = TowerSession::open_under(model, &engines, &tower, notify)?;
    let trial = Trial::new(&session, &images, engines)?;
    tell(notify, Event::Ready)?;

    match method {
        RepairMethod::Promote => promote::promote(&trial, blamed, options.stored, &options.output, notify),
        _ => rescale::rescale(&trial, options, notify),
    }
}
