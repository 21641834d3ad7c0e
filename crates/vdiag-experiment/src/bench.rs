//! A loaded tower on its machine, for work that runs it again and again.

use serde_json::json;
use vdiag_image::{ImageFile, RgbImage};
use vdiag_record::{CEILING, Headroom, Image, PredictingTower, Verdict};
use vdiag_tower::{Compute, Options, Tower};

use crate::tower_target::describe;
use crate::{Error, Machine, hash};

/// Rounding moves an f16 lane's peaks a little from the f32 lane's, so one this close to a limit is emulated.
const CLOSE: f32 = 0.9;

pub struct Bench {
    pub(crate) tower: Tower,
    pub(crate) machine: Machine,
    pub(crate) options: Options,
}

impl Bench {
    /// The lanes of `options` do not matter: each job picks its own.
    pub fn new(tower: Tower, machine: Machine, mut options: Options) -> Result<Self, Error> {
        options.lanes = vec![Compute::F16, Compute::F32];
        options.engine.get_or_insert_with(|| tower.model().usual_engine());
        machine.check_options(&tower, &options)?;
        Ok(Self { tower, machine, options })
    }

    fn with_lane(&self, lane: Compute) -> Options {
        let mut options = self.options.clone();
        options.lanes = vec![lane];
        options
    }

    pub(crate) fn in_f16(&self) -> Options {
        self.with_lane(Compute::F16)
    }

    pub(crate) fn decode(&self, file: &ImageFile) -> Result<RgbImage, Error> {
        Ok(self.tower.model().decode(file, &self.options)?)
    }

    /// The verdict of an f16 and an f32 lane, from the f32 lane alone where its bound clears the image.
    pub(crate) fn screen(&self, pixels: &RgbImage) -> Result<Image, vdiag_tower::Error> {
        let image = self.machine.run(&self.tower, pixels, &self.with_lane(Compute::F32), &mut |_| {})?;
        let is_clear = |place: &Headroom| {
            !place.is_in_f16()
                || (place.max_abs.0 < CLOSE * self.options.margin * CEILING && place.bound.0 < CLOSE * CEILING)
        };
        if image.verdict == Some(Verdict::Safe) && image.headroom.iter().all(is_clear) {
            return Ok(image);
        }
        self.machine.run(&self.tower, pixels, &self.options, &mut |_| {})
    }

    pub(crate) fn describe(&self, options: &Options) -> PredictingTower {
        describe(&self.tower.identity().name, Some(&self.tower), Some(&self.machine), options)
    }

    /// A hash of all that a verdict depends on. Names, paths and thread counts are no part of it.
    pub(crate) fn key(&self) -> String {
        let (PredictingTower { model, engine, device, scales, .. }, options) =
            (self.describe(&self.options), &self.options);
        let engine = engine.map(|engine| engine.profile.unwrap_or(engine.name));
        let hardware = (self.machine.architecture().name(), device.kind, device.exact);
        hash(
            &json!([model.sha256, engine, hardware, scales, options.margin, options.max_pixels, options.single_tile])
                .to_string(),
        )
    }
}
