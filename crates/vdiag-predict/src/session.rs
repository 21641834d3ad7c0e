//! A loaded tower on its device. Every job runs its images through one.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::ControlFlow;
use std::rc::Rc;

use serde_json::json;
use sha2::{Digest, Sha256};
use vdiag_image::{ImageFile, RgbImage, Size};
use vdiag_record::{Activations, CEILING, Headroom, Image, PredictingTower, Step, Verdict};
use vdiag_tower::{Compute, Model, Options, Tower};

use crate::assumptions::announce;
use crate::backend::{Outputs, Rerun};
use crate::options::{load, open_device, warn_of_unused};
use crate::{AnyBackend, Error, Notify, Progress, TowerOptions, memory, predicted_step};

/// Rounding moves an f16 lane's peaks a little from the f32 lane's, so one this close to a limit is emulated.
const CLOSE: f32 = 0.9;
/// The stored pixels, and their copy in RGB.
const BYTES_TO_DECODE_A_PIXEL: u64 = 7;

/// Sessions may share a tower or a device. Prepared weights stay on the device, within its budget.
pub struct TowerSession {
    tower: Rc<Tower>,
    backend: Rc<AnyBackend>,
    options: Options,
    /// By options and the image's hash.
    predictions: RefCell<HashMap<(String, String), Step>>,
}

impl TowerSession {
    /// The lanes that a verdict needs.
    pub(crate) const DECIDING_LANES: [Compute; 2] = [Compute::F16, Compute::F32];

    /// Finds the model, opens the device and gets the weights.
    ///
    /// There is no fallback model: work on another one would say nothing about this one.
    pub fn open(options: &TowerOptions, notify: &mut Notify) -> Result<Self, Error> {
        let (model, engines) = (options.find_model()?, options.for_each_engine());
        if engines.len() > 1 { Err(Error::SeveralEngines) } else { Self::open_under(model, &engines, options, notify) }
    }

    /// Its own options are the first of `engines`.
    pub(crate) fn open_under(
        model: Model,
        engines: &[Options],
        options: &TowerOptions,
        notify: &mut Notify,
    ) -> Result<Self, Error> {
        warn_of_unused(&model, &engines[0], notify)?;
        let backend = open_device(&options.device, notify)?;
        announce(&model, engines, Some(&backend), options, notify)?;
        Self::new(load(model, notify)?, backend).with_options(engines[0].clone())
    }

    pub fn new(tower: impl Into<Rc<Tower>>, backend: impl Into<Rc<AnyBackend>>) -> Self {
        Self {
            tower: tower.into(),
            backend: backend.into(),
            options: Options::default(),
            predictions: RefCell::default(),
        }
    }

    /// Sets what scans, hunts, repairs and searches run with. The lanes of `options` do not matter: each picks its own.
    pub fn with_options(self, mut options: Options) -> Result<Self, Error> {
        options.lanes = Self::DECIDING_LANES.into();
        options.engine.get_or_insert_with(|| self.tower.model().usual_engine());
        self.backend.check_options(&self.tower, &options)?;
        Ok(Self { options, ..self })
    }

    /// Another tower on the same device, with the same options.
    pub(crate) fn with_tower(&self, tower: Tower) -> Self {
        Self { options: self.options.clone(), ..Self::new(tower, self.backend.clone()) }
    }

    pub fn tower(&self) -> &Tower {
        &self.tower
    }

    pub fn backend(&self) -> &AnyBackend {
        &self.backend
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The session's options with one lane.
    pub fn in_lane(&self, lane: Compute) -> Options {
        let mut options = self.options.clone();
        options.lanes = vec![lane];
        options
    }

    /// Runs the lanes of `options` over `pixels`, as [`Model::decode`] gives them.
    pub fn run(
        &self,
        pixels: &RgbImage,
        options: &Options,
        progress: &mut Progress,
    ) -> Result<Image, vdiag_tower::Error> {
        self.require_memory(pixels, options)?;
        self.backend.run(&self.tower, pixels, options, progress)
    }

    /// The same, but `settled` gets the verdict as soon as a wide lane has shown what the f16 lane will do.
    pub(crate) fn run_with_an_early_verdict(
        &self,
        pixels: &RgbImage,
        options: &Options,
        settled: &mut dyn FnMut(&Image),
        progress: &mut Progress,
    ) -> Result<Image, vdiag_tower::Error> {
        self.require_memory(pixels, options)?;
        let mut preview = |image: &Image| {
            if !is_clearly_safe(image, options) && !clearly_overflows(image) {
                return ControlFlow::Continue(());
            }
            settled(&Image { judged_in: options.deciding_lane().map(|lane| lane.name().into()), ..image.clone() });
            ControlFlow::Break(())
        };
        self.backend.run_with_a_preview(&self.tower, pixels, options, (&mut preview, progress))
    }

    /// The same, with what the f32 lane gives the language model.
    pub(crate) fn run_with_outputs(
        &self,
        pixels: &RgbImage,
        options: &Options,
        progress: &mut Progress,
    ) -> Result<(Image, Outputs), vdiag_tower::Error> {
        self.require_memory(pixels, options)?;
        self.backend.run_with_outputs(&self.tower, pixels, options, progress)
    }

    fn require_memory(&self, pixels: &RgbImage, options: &Options) -> Result<(), vdiag_tower::Error> {
        if self.backend.device().gpu.is_none() {
            memory::require(self.tower.model().memory(Size::of(pixels), options)?)?;
        }
        Ok(())
    }

    /// For running one image under options that differ only in [`Options::widened`]. It repeats no stage needlessly.
    pub fn rerunner(&self) -> Box<Rerun<'_>> {
        self.backend.rerunner(&self.tower)
    }

    /// The step that a server is predicted to give for `file`, without a name or a request. Each is worked out once.
    pub fn predict(&self, file: &ImageFile, options: &Options, progress: &mut Progress) -> Result<Step, Error> {
        let key = (format!("{options:?}"), file.sha256());
        if let Some(step) = self.predictions.borrow().get(&key) {
            return Ok(step.clone());
        }
        self.backend.check_options(&self.tower, options)?;
        let step = match self.run(&self.tower.model().decode(file, options)?, options, progress) {
            Ok(image) => predicted_step(&image, options),
            Err(vdiag_tower::Error::Stopped) => return Err(Error::STOPPED),
            Err(error) => Step::skipped("", error.to_string().into()),
        };
        self.predictions.borrow_mut().insert(key, step.clone());
        Ok(step)
    }

    /// The verdict of an f16 and an f32 lane, from one wide lane where its bound clears the image.
    pub(crate) fn screen(&self, file: &ImageFile) -> Result<Image, vdiag_tower::Error> {
        if let Some(size) = file.stored_size() {
            memory::require(size.within_limit()?.area() * BYTES_TO_DECODE_A_PIXEL)?;
        }
        self.screen_pixels(&self.tower.model().decode(file, &self.options)?, &self.options, &mut to_the_end)
    }

    pub(crate) fn screen_pixels(
        &self,
        pixels: &RgbImage,
        options: &Options,
        progress: &mut Progress,
    ) -> Result<Image, vdiag_tower::Error> {
        let quick = self.backend.screens_in_bf16().then_some(Compute::Bf16);
        for lane in quick.into_iter().chain([Compute::F32]) {
            let image =
                self.run(pixels, &Options { lanes: vec![lane], judges_bf16: true, ..options.clone() }, progress)?;
            if is_clearly_safe(&image, options) {
                return Ok(image);
            }
        }
        self.run(pixels, options, progress)
    }

    /// What a prediction with `options` comes from.
    pub fn describe(&self, options: &Options) -> PredictingTower {
        PredictingTower {
            engine: Some(self.tower.model().engine(options, Some(self.backend.architecture()))),
            model: self.tower.identity().clone(),
            device: self.backend.device(),
            why_not_a_card: self.backend.why_not_a_gpu(),
            compute: options.lanes.iter().map(ToString::to_string).collect(),
            scales: options.scales.clone(),
        }
    }

    /// A record without images or an origin. `engines` differ in nothing but their engine.
    pub(crate) fn empty_record(&self, engines: &[Options]) -> Activations {
        let PredictingTower { model, device, compute, scales, .. } = self.describe(&engines[0]);
        let margin = engines[0].margin;
        let engines: Vec<_> = engines.iter().filter_map(|options| self.describe(options).engine).collect();
        let engine = engines.iter().map(|engine| engine.name.as_str()).collect::<Vec<_>>().join(",");
        Activations { model, engine, engines, device, compute, margin, scales, ..Activations::default() }
    }

    /// A hash of the weights and the options that a verdict depends on. Names, paths and thread counts are no part of it.
    pub fn key(&self) -> String {
        let PredictingTower { model, engine, device, scales, .. } = self.describe(&self.options);
        let Options { margin, max_pixels, single_tile, .. } = self.options;
        let engine = engine.map(|engine| engine.profile.unwrap_or(engine.name));
        let hardware = (self.backend.architecture().name(), device.kind, device.exact);
        let all = json!([model.sha256, engine, hardware, scales, margin, max_pixels, single_tile]);
        hex::encode(Sha256::digest(all.to_string()))
    }
}

/// Up to which share of a limit the one wide lane of `image` can speak for the f16 lane.
fn trusted_share(image: &Image) -> f32 {
    if image.judged_in.as_deref() == Some(Compute::Bf16.name()) { Options::BF16_BAND } else { CLOSE }
}

fn is_clearly_safe(image: &Image, options: &Options) -> bool {
    let limit = trusted_share(image) * CEILING;
    let is_clear =
        |place: &Headroom| !place.is_in_f16() || (place.max_abs.0 < options.margin * limit && place.bound.0 < limit);
    image.verdict == Some(Verdict::Safe) && image.headroom.iter().all(is_clear)
}

/// Whether the f16 lane must overflow where this one first does, and nowhere earlier.
fn clearly_overflows(image: &Image) -> bool {
    let Some(overflow) = &image.first_overflow else { return false };
    let share = trusted_share(image);
    let mut earlier = image.headroom.iter().take_while(|place| place.gemm != overflow.gemm);
    overflow.every_order
        && share * overflow.size.0 > CEILING
        && earlier.all(|place| !place.is_in_f16() || place.max_abs.0 < share * CEILING)
}

/// For a run that nobody watches or stops.
fn to_the_end(_work: f64) -> ControlFlow<()> {
    ControlFlow::Continue(())
}
