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

/// A wide lane's values in one stage, by name. The other lanes' errors are measured against those of f32.
pub(crate) type Truth<B> = HashMap<String, <B as Backend>::Tensor>;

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
    /// Whether this wide lane's values are held to the limits of the f16 lane.
    pub(crate) is_judged_in_f16: bool,
    /// How many stages it has been through.
    pub(crate) stages_done: usize,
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
        Self {
            compute,
            record: record::Lane::default(),
            checks: Vec::new(),
            details: HashMap::new(),
            has_clamped: false,
            is_judged_in_f16: compute == Compute::F32,
            stages_done: 0,
            share_of_work: 1.0,
            rows: Rows::Patches,
        }
    }

    /// The share of a limit from which this lane's values are looked at closely.
    pub(crate) fn band(&self) -> f32 {
        if self.compute == Compute::Bf16 { Options::BF16_BAND } else { 1.0 }
    }

    /// Leaves the bf16 lane as if it had never been judged in f16.
    pub(crate) fn forget_the_judgement(&mut self) {
        self.is_judged_in_f16 = false;
        self.has_clamped = false;
        self.checks.clear();
        self.record.gemms.iter_mut().for_each(|gemm| gemm.in_f16 = None);
    }
}

pub(crate) fn overflows(meters: &[Meters]) -> usize {
    meters.iter().flat_map(|lane| &lane.checks).filter_map(RangeCheck::overflow).count()
}
