//! Repairs a model whose tower vdiag can run.

use vdiag_image::ImageFile;
use vdiag_record::{Repair, RepairMethod};
use vdiag_tower::Model;

use super::options::RepairOptions;
use super::trial::Trial;
use super::{promote, rescale};
use crate::event::tell;
use crate::inputs::warn_about;
use crate::{Error, Event, Notify, PatternSpec, TowerOptions, TowerSession};

/// Repairs `model` until `images` pass. `blamed` tensors are promoted whether or not they are at risk.
pub(super) fn measured(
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
        RepairMethod::Rescale => rescale::rescale(&trial, options, notify),
    }
}
