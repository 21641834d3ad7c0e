//! What a run keeps: for one image, for one step, and for one lane.

use std::collections::HashMap;

use vdiag_numerics::Peaks;
use vdiag_record as record;

use crate::check::Check;
use crate::engine::Maths;
use crate::layout::{Layout, Rows};
use crate::{Backend, Compute, Options};

/// What the lanes of one image share.
pub(crate) struct Shared<'a, B: Backend> {
    pub(crate) backend: &'a B,
    pub(crate) options: &'a Options,
    pub(crate) maths: Maths,
    pub(crate) layout: &'a Layout,
    pub(crate) width: usize,
    /// The cosines and sines of the rotary angles.
    pub(crate) rotation: Option<(B::Tensor, B::Tensor)>,
    /// Gets the work of each finished product, in the units of [`gemm_work`](super::gemm_work).
    pub(crate) progress: &'a mut dyn FnMut(f64),
}

/// What the lanes share until all have passed one stage.
pub(crate) struct Step<B: Backend> {
    pub(crate) stage: String,
    pub(super) weights: HashMap<String, Uploaded<B>>,
    /// The f32 lane's stages by name, and the position table.
    pub(super) tensors: HashMap<String, B::Tensor>,
}

pub(super) struct Uploaded<B: Backend> {
    pub(super) weights: B::Weights,
    pub(super) peak: f32,
    /// The output channel that the peak belongs to.
    pub(super) channel: usize,
}

/// What one lane has measured so far.
#[derive(Clone)]
pub(crate) struct Meters {
    pub(crate) compute: Compute,
    pub(crate) record: record::Lane,
    /// In the order that they were made.
    pub(crate) checks: Vec<Check>,
    /// By the name of the GEMM.
    pub(crate) details: HashMap<String, GemmDetail>,
    pub(crate) has_clamped: bool,
    pub(super) rows: Rows,
}

#[derive(Clone)]
pub(crate) struct GemmDetail {
    pub(crate) rows: Rows,
    pub(crate) input: Peaks,
    pub(crate) output: Peaks,
}

impl<B: Backend> Step<B> {
    pub(crate) fn new(stage: String) -> Self {
        Self { stage, weights: HashMap::new(), tensors: HashMap::new() }
    }
}

impl Meters {
    pub(crate) fn new(compute: Compute) -> Self {
        let (record, checks, details) = Default::default();
        Self { compute, record, checks, details, has_clamped: false, rows: Rows::Patches }
    }
}
