//! Writes weights that do not overflow, and what Ollama needs to take them.

mod blamed;
mod measure;
mod output;
mod promote;
mod rescale;
mod scanned;

use std::path::PathBuf;

use vdiag_checkpoint::{Checkpoint, Stored};
use vdiag_record::{Activations, Origin, Record, Repair, RepairMethod, Scan};
use vdiag_tower::{Rescaling, Tower};

use self::blamed::Blame;
use self::measure::Trial;
use self::output::Output;
use crate::event::tell;
use crate::inputs::warn_about;
use crate::{Error, Event, Notify, PatternSpec, TowerOptions, TowerSession, read_images};

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RepairOptions {
    /// The images that must pass. Without any, and without `from`, the stress set.
    pub images: Vec<PathBuf>,
    /// Whether the stress set must pass besides.
    pub stress: bool,
    /// The new GGUF file, or the new folder for a checkpoint in transformers' layout.
    pub output: PathBuf,
    /// Whether an output that is not one of this model may be replaced.
    pub force: bool,
    /// The wide type: F32 or BF16.
    pub stored: Stored,
    /// Without one, a GGUF file is promoted and any other model rescaled.
    pub method: Option<RepairMethod>,
    /// The relative change of the f32 output that rescaling may make.
    pub tolerance: f32,
    /// A scan, whose worst images must pass, or a trace, whose blamed weights are promoted.
    pub from: Option<Record>,
}

impl RepairOptions {
    pub fn new(output: impl Into<PathBuf>) -> Self {
        let output = output.into();
        Self {
            images: Vec::new(),
            stress: false,
            output,
            force: false,
            stored: Stored::F32,
            method: None,
            tolerance: 1e-3,
            from: None,
        }
    }

    fn method_for(&self, checkpoint: &Checkpoint) -> RepairMethod {
        self.method.unwrap_or(if checkpoint.is_gguf() { RepairMethod::Promote } else { RepairMethod::Rescale })
    }
}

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
        Some(blame) => blamed::promote(blame, tower.model.as_deref(), options, notify)?,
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
    let output = Output::check(options, model.checkpoint(), &[])?;
    images.extend(read_images(&options.images, tower.resolution)?);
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

    let result = match method {
        RepairMethod::Promote => promote::promote(&trial, options.stored, &options.output, notify)?,
        _ => rescale::rescale(&trial, options, notify)?,
    };
    output.finish(result)
}

fn check_method(checkpoint: &Checkpoint, method: RepairMethod) -> Result<(), Error> {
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
