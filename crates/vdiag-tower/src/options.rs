use std::collections::BTreeSet;
use std::num::NonZeroU64;

use vdiag_record::{CEILING, Scale};

use crate::{Compute, Engine};

/// How to run a tower.
#[derive(Clone, Debug)]
pub struct Options {
    /// One lane runs for each of these types.
    pub lanes: Vec<Compute>,
    /// The fraction of the ceiling from which a value makes an image marginal.
    pub margin: f32,
    /// What-ifs. Each multiplies one GEMM's weights, and leaves its bias as it is.
    pub scales: Vec<Scale>,
    /// GEMMs that run in f32 in every lane.
    pub widened: BTreeSet<String>,
    /// Without one, the engine that usually serves the model's kind of file.
    pub engine: Option<Engine>,
    /// Replaces the engine's limit on the resized area.
    pub max_pixels: Option<NonZeroU64>,
    /// One tile of the whole image, in place of a grid.
    pub single_tile: bool,
    /// The bf16 lane is judged in f16 as the f32 lane is, within [`Options::BF16_BAND`].
    pub judges_bf16: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            lanes: vec![Compute::F16, Compute::Bf16, Compute::F32],
            margin: 0.75,
            scales: Vec::new(),
            widened: BTreeSet::new(),
            engine: None,
            max_pixels: None,
            single_tile: false,
            judges_bf16: false,
        }
    }
}

impl Options {
    /// Up to this share of a limit, the bf16 lane shows that the f32 lane stays below it too. docs/reference/evidence.md
    /// has how far the two were measured to differ.
    pub const BF16_BAND: f32 = 0.7;

    /// Reads a margin as users write it.
    pub fn parse_margin(text: &str) -> Result<f32, &'static str> {
        text.parse().ok().filter(|share| *share > 0.0 && *share <= 1.0).ok_or("it must be above 0 and at most 1")
    }

    pub(crate) fn watched_level(&self) -> f32 {
        self.margin * CEILING
    }

    /// Each lane once, with f32 ahead of those that are compared with it.
    pub(crate) fn running_order(&self) -> Vec<Compute> {
        Compute::ALL.into_iter().filter(|compute| self.lanes.contains(compute)).collect()
    }

    /// The f16 lane that gives the verdict.
    pub fn deciding_lane(&self) -> Option<Compute> {
        self.running_order().into_iter().find(|lane| lane.is_f16())
    }
}
