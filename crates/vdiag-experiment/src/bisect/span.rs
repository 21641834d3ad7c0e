//! A range of whole numbers to search.

use crate::Error;

/// Whole numbers from `from` to `to`, both included.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) from: u32,
    pub(super) to: u32,
    pub(super) step: u32,
}

impl Span {
    pub(super) fn new(from: u32, to: u32, step: u32) -> Result<Self, Error> {
        if from >= to || step == 0 {
            return Err(Error::Invalid(format!("there is nothing to search from {from} to {to}; see --from and --to")));
        }
        Ok(Self { from, to, step })
    }

    pub(super) fn points(self) -> usize {
        (self.to - self.from).div_ceil(self.step) as usize + 1
    }

    /// The first point that is no less than `value`, if that lies in the span.
    pub(super) fn first_from(self, value: u32) -> Option<usize> {
        (self.from..=self.to).contains(&value).then(|| (value - self.from).div_ceil(self.step) as usize)
    }

    pub(super) fn at(self, point: usize) -> u32 {
        self.from.saturating_add(self.step.saturating_mul(point as u32)).min(self.to)
    }
}
