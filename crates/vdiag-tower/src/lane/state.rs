//! What a run keeps: for one image, for one step, and for one lane.

use std::collections::{BTreeMap, HashMap};
use std::ops::ControlFlow;

use vdiag_numerics::Peaks;
use vdiag_record as record;

use crate::check::RangeCheck;
use crate::engine::Maths;
use crate::layout::{Layout, Rows};
use crate::weight_cache::PreparedWeights;
use crate::{Backend, Compute, Error, Options, WeightCache};

/// What the lanes of one image share.
pub(crate) struct Shared<'a, B: Backend> {
    pub(crate) backend: &'a B,
    pub(crate) options: &'a Options,
    pub(crate) maths: Maths,
    pub(crate) layout: &'a Layout,
    pub(crate) width: usize,
    /// The cosines and sines of the rotary angles.
    pub(crate) rotation: Option<[B::Tensor; 2]>,
    /// What the f32 lane has handed to the language model beside the tower's output.
    pub(crate) side_outputs: Vec<B::Tensor>,
    pub(crate) weight_cache: &'a mut WeightCache<B>,
    pub(crate) progress: &'a mut dyn FnMut(f64) -> ControlFlow<()>,
    pub(crate) watch: Option<&'a mut Watch<'a, B>>,
}

/// Gets each GEMM's name, its input, and its product before the bias.
pub(crate) type Watch<'a, B> = dyn FnMut(&str, [&<B as Backend>::Tensor; 2]) + 'a;

impl<B: Backend> Shared<'_, B> {
    /// Reports a finished product, in the units of [`gemm_work`](super::gemm_work). The caller may stop the run.
    pub(crate) fn report(&mut self, work: f64) -> Result<(), Error> {
        if (self.progress)(work).is_break() { Err(Error::Stopped) } else { Ok(()) }
    }
}

/// What the lanes share until all have passed one stage.
pub(crate) struct Step<B: Backend> {
    pub(crate) stage: String,
    pub(crate) weights: BTreeMap<String, PreparedWeights<B>>,
    /// The f32 lane's stages by name, and the position table.
    pub(crate) tensors: HashMap<String, B::Tensor>,
}

/// What one lane has measured so far.
#[derive(Clone)]
pub(crate) struct Meters {
    pub(crate) compute: Compute,
    pub(crate) record: record::Lane,
    /// In the order that they were made.
    pub(crate) checks: Vec<RangeCheck>,
    /// By the name of the GEMM.
    pub(crate) details: HashMap<String, GemmDetail>,
    pub(crate) has_clamped: bool,
    /// What its work counts for in the progress.
    pub(crate) share_of_work: f64,
    pub(super) rows: Rows,
}

#[derive(Clone)]
pub(crate) struct GemmDetail {
    pub(crate) rows: Rows,
    pub(crate) input: Peaks,
    pub(crate) output: Peaks,
}

impl<B: Backend> Step<B> {
    pub(crate) fn new(stage: String, tensors: HashMap<String, B::Tensor>) -> Self {
        Self { stage, weights: BTreeMap::new(), tensors }
    }
}

impl Meters {
    pub(crate) fn new(compute: Compute) -> Self {
        let (record, checks, details) = Default::default();
        Self { compute, record, checks, details, has_clamped: false, share_of_work: 1.0, rows: Rows::Patches }
    }
}
