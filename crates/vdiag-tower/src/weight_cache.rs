//! Weights that have been read, uploaded and packed, kept from one image to the next.

use std::collections::HashMap;

use vdiag_record::Scale;

use crate::Backend;

/// For one backend, and the tower that last ran with it. It never holds more than its budget between two stages of a run.
///
/// Every image passes the GEMMs in the same order, so evicting the oldest would evict each just before its next use.
/// The first that fit are kept instead.
pub struct WeightCache<B: Backend> {
    budget: u64,
    used: u64,
    /// The hash of the tensors that the weights were read from.
    source: String,
    /// By the name of the GEMM, each with its size in bytes.
    kept: HashMap<String, (PreparedWeights<B>, u64)>,
}

pub(crate) struct PreparedWeights<B: Backend> {
    pub(crate) weights: B::Weights,
    /// The what-ifs that they were multiplied by.
    pub(crate) scales: Vec<Scale>,
    /// Their largest absolute value.
    pub(crate) peak: f32,
    /// The output channel that the peak belongs to.
    pub(crate) channel: usize,
}

impl<B: Backend> WeightCache<B> {
    /// `budget` is in bytes of the backend's own memory.
    pub fn new(budget: u64) -> Self {
        Self { budget, used: 0, source: String::new(), kept: HashMap::new() }
    }

    /// How many bytes it holds.
    pub fn used(&self) -> u64 {
        self.used
    }

    /// Drops the weights of any other tower than the one whose tensors have this hash.
    pub(crate) fn keep_only(&mut self, sha256: &str) {
        if self.source != sha256 {
            *self = Self { source: sha256.into(), ..Self::new(self.budget) };
        }
    }

    /// A stage takes its weights out, since they grow when a lane needs another form of them.
    pub(crate) fn take(&mut self, gemm: &str) -> Option<PreparedWeights<B>> {
        let (prepared, bytes) = self.kept.remove(gemm)?;
        self.used -= bytes;
        Some(prepared)
    }

    pub(crate) fn keep_if_it_fits(&mut self, backend: &B, gemm: String, prepared: PreparedWeights<B>) {
        if let Some(bytes) = backend.bytes_of(&prepared.weights)
            && bytes <= self.budget - self.used
        {
            self.used += bytes;
            self.kept.insert(gemm, (prepared, bytes));
        }
    }
}
