//! Activations kept from earlier runs on one image, so that a run with other GEMMs widened need not start over.

use std::collections::BTreeSet;

use crate::Backend;
use crate::lane::Meters;

/// For one image, and options that differ only in [`Options::widened`](crate::Options::widened).
///
/// It keeps the input of each stage in which something overflowed, since only those are worth changing.
pub struct ActivationCache<B: Backend>(Vec<StageInput<B>>);

/// Every lane as it entered a stage.
pub(crate) struct StageInput<B: Backend> {
    pub(crate) stage: usize,
    pub(crate) widened: BTreeSet<String>,
    pub(crate) xs: Vec<B::Tensor>,
    pub(crate) meters: Vec<Meters>,
}

impl<B: Backend> Default for ActivationCache<B> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<B: Backend> ActivationCache<B> {
    /// The furthest stage up to which nothing would run differently.
    pub(crate) fn latest(&self, widened: &BTreeSet<String>) -> Option<&StageInput<B>> {
        let is_unchanged = |input: &&StageInput<B>| {
            let mut behind = input.meters.iter().flat_map(|lane| &lane.record.gemms);
            behind.all(|gemm| input.widened.contains(&gemm.name) == widened.contains(&gemm.name))
        };
        self.0.iter().filter(is_unchanged).max_by_key(|input| input.stage)
    }

    pub(crate) fn keep(&mut self, input: StageInput<B>) {
        self.0.retain(|earlier| earlier.stage != input.stage);
        self.0.push(input);
    }
}
