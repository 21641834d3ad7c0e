//! Asks whether a model is safe in f16 at all: on many images, under many engines and kinds of hardware.

mod baseline;
mod passes;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::rc::Rc;

use vdiag_record::{Activations, Architecture, Baseline, Gate, Origin};
use vdiag_tower::{Model, Options};

use self::passes::{Passes, Work};
use crate::activations::whole_or_partial;
use crate::assumptions::announce;
use crate::event::tell;
use crate::options::{load, open_device};
use crate::tokens::measurable_sizes;
use crate::{DeviceOptions, Error, Event, Notify, PatternSpec, TowerOptions, TowerSession, read_images, repair};

#[derive(Clone, Debug, Default)]
pub struct GateOptions {
    /// Whether the built-in stress set runs after the images.
    pub stress: bool,
    /// Each is emulated in turn. Without any, the tower's own device runs.
    pub hardware: Vec<Architecture>,
    /// The model that this one was made from, as [`Model::find`] takes it.
    pub baseline: Option<String>,
    /// Whether every lane runs for every image. If not, f16 runs only where the f32 lane leaves a doubt.
    pub runs_every_lane: bool,
}

/// As [`activations`](crate::activations()), with no fallback model. Passes that would be equal run once.
pub fn gate(
    images: &[PathBuf],
    tower: &TowerOptions,
    options: &GateOptions,
    notify: &mut Notify,
) -> Result<Activations, Error> {
    let Origin { version, started, .. } = Origin::now(Vec::new());
    let mut inputs = read_images(images, tower.resolution)?;
    if options.stress {
        inputs.extend(PatternSpec::built_in()?);
    }
    let mut backends = Vec::new();
    for device in devices(&tower.device, &options.hardware) {
        backends.push(Rc::new(open_device(&device, notify)?));
    }

    // Every image is checked before a download begins.
    let model = tower.find_model()?;
    let baseline = options.baseline.as_deref().map(|name| baseline::find(name, &model)).transpose()?;
    let mut tower = tower.clone();
    if options.stress {
        tower.assume_any_engine(&model)?;
    }
    let (mut engines, skipped) = tower.engines_for(&model);
    for backend in &backends {
        announce(&model, &engines, Some(backend), &tower, notify)?;
    }
    for engine in &mut engines {
        // The baseline may be a file of another kind, and must get the same engine.
        engine.engine.get_or_insert_with(|| model.usual_engine());
        if !options.runs_every_lane {
            engine.lanes = TowerSession::DECIDING_LANES.into();
        }
    }
    measurable_sizes(&model, &inputs, &engines, notify)?;

    let plan = |model: Model, engines: Vec<Options>, notify: &mut Notify| {
        Passes::plan(load(model, notify)?, &inputs, engines, &backends, options.runs_every_lane)
    };
    let passes = plan(model, engines.clone(), notify)?;
    let baseline = baseline.map(|model| {
        let engines = baseline::engines_for(&model, engines)?;
        let baseline = plan(model, engines, notify)?;
        baseline::check_shape(baseline.tower(), passes.tower()).map(|()| baseline)
    });
    let baseline = baseline.transpose()?;
    tell(notify, Event::Ready)?;

    let gate = Gate { stress: options.stress, skipped, baseline: None };
    let mut result = Activations { version, started, gate: Some(gate), ..passes.empty_record() };
    let mut work = Work::of([&passes].into_iter().chain(&baseline));
    let outcome = passes.run(&mut result, &mut work, notify).and_then(|()| {
        result.repairs = Some(repair::methods_for(passes.tower(), &result));
        let Some(baseline) = baseline else { return Ok(()) };
        let mut other = baseline.empty_record();
        result.not_measured.push(other.model.name.clone());
        // Only the model's own results are saved along the way.
        let mut only_progress = |event: Event| {
            if matches!(event, Event::Activations(_)) { ControlFlow::Continue(()) } else { notify(event) }
        };
        baseline.run(&mut other, &mut work, &mut only_progress)?;
        result.not_measured.clear();
        let shifts = baseline::shifts(&other, &result);
        result.gate.get_or_insert_default().baseline = Some(Baseline { model: other.model, shifts });
        Ok(())
    });
    whole_or_partial(result, outcome)
}

/// Each kind of hardware once.
fn devices(device: &DeviceOptions, hardware: &[Architecture]) -> Vec<DeviceOptions> {
    let distinct = hardware.iter().enumerate().filter(|&(index, kind)| !hardware[..index].contains(kind));
    let devices = Vec::from_iter(distinct.map(|(_, &kind)| DeviceOptions { emulate: Some(kind), ..device.clone() }));
    if devices.is_empty() { vec![device.clone()] } else { devices }
}
