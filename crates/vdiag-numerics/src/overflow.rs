//! What is said of an f16 product that overflowed.

use crate::Bound;
use crate::format::{F16_OVERFLOW, round_f16};

/// Which value did not fit in f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Input,
    Weight,
    /// Only a sum on the way: the result would have fitted.
    PartialSum,
    Output,
}

/// The worst overflow of one GEMM.
#[derive(Clone, Debug, PartialEq)]
pub struct Overflow {
    pub cause: Cause,
    /// How many outputs of finite rows are non-finite.
    pub outputs: u64,
    pub row: usize,
    /// The input's channel for [`Cause::Input`], otherwise the output's.
    pub channel: usize,
    /// The size of the value that did not fit, computed in wide arithmetic. For a partial sum in an unknown order,
    /// its peak in rising k, or the least value that overflows if that is larger.
    pub size: f32,
    /// The size of that output's true result, for the two causes that are sums.
    pub result: Option<f32>,
    /// Whether it is proven that no summation order avoids the overflow.
    pub every_order: bool,
}

/// The fields of an [`Overflow`] that say where it is.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    pub outputs: u64,
    pub row: usize,
    pub channel: usize,
}

/// How a sum was added up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    RisingK,
    Unknown,
}

impl Overflow {
    pub fn of_operand(cause: Cause, Site { outputs, row, channel }: Site, size: f32) -> Self {
        Self { cause, outputs, row, channel, size, result: None, every_order: true }
    }
}

impl Bound {
    /// Why the sum of the products of `a` and `b` came out non-finite, although each value fits.
    pub fn explain(&self, [a, b]: [&[f32]; 2], Site { outputs, row, channel }: Site, order: Order) -> Overflow {
        let (mut sum, mut sum_of_sizes, mut partial_max) = (0f64, 0f64, 0f64);
        for (a, b) in a.chunks(self.block()).zip(b.chunks(self.block())) {
            for product in a.iter().zip(b).map(|(&a, &b)| f64::from(round_f16(a) * round_f16(b))) {
                sum += product;
                sum_of_sizes += product.abs();
            }
            partial_max = partial_max.max(sum.abs());
        }
        let (cause, size) = match order {
            _ if sum.abs() >= f64::from(F16_OVERFLOW) => (Cause::Output, sum.abs() as f32),
            Order::RisingK => (Cause::PartialSum, partial_max as f32),
            Order::Unknown => (Cause::PartialSum, (partial_max as f32).max(F16_OVERFLOW)),
        };
        let every_order = self.overflows_in_every_order(sum, sum_of_sizes);
        Overflow { cause, outputs, row, channel, size, result: Some(sum.abs() as f32), every_order }
    }
}
