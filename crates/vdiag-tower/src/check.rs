//! What one lane found at one place where the engine holds values in f16: a GEMM, or a rounding between GEMMs.

use vdiag_numerics::{Cause, F16_OVERFLOW, HalfMeter, max_abs};
use vdiag_record::{F16Value, InF16, Number, Overflow, Place};

use crate::Error;

/// A partial sum is named only if it is clearly above the result. By rounding alone it is often a little above.
const CLEARLY_ABOVE: f32 = 1.02;

/// ggml cuts the input of a quantized GEMM into blocks of so many values, and may keep each one's sum in f16.
pub(crate) const QUANTIZED_BLOCK: f32 = 32.0;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Limit {
    /// The model's own, which cuts the true result to the same value.
    Clip,
    /// One that leaves a wrong value.
    Clamp,
}

#[derive(Clone)]
pub(crate) struct RangeCheck {
    pub(crate) name: String,
    /// Which value overflows, or else comes closest.
    pub(crate) part: F16Value,
    pub(crate) peak: f32,
    /// `None` if nothing here is held in f16.
    pub(crate) in_f16: Option<InF16>,
    /// What keeps an overflow here finite.
    pub(crate) limit: Option<Limit>,
    /// Whether an overflow that is not modelled is possible here.
    pub(crate) is_open: bool,
}

impl RangeCheck {
    fn new(name: String, part: F16Value, peak: f32, in_f16: Option<InF16>) -> Self {
        Self { name, part, peak, in_f16, limit: None, is_open: false }
    }

    /// A GEMM in a wider type.
    pub(crate) fn wide(name: String, [input, output]: [f32; 2]) -> Self {
        Self::new(name, if input > output { F16Value::Input } else { F16Value::Output }, max_abs(input, output), None)
    }

    /// A GEMM on quantized weights. A block's sum counts from `band` times the ceiling.
    pub(crate) fn quantized(name: String, [input, output]: [f32; 2], band: f32) -> Self {
        match input.is_finite() && QUANTIZED_BLOCK * input >= band * F16_OVERFLOW {
            true => Self { is_open: true, ..Self::new(name, F16Value::Input, input, None) },
            false => Self::wide(name, [input, output]),
        }
    }

    /// A GEMM with an f16 accumulator. `place` locates a row and a channel.
    pub(crate) fn of_product(
        name: String,
        [input, output]: [f32; 2],
        meter: HalfMeter,
        place: impl Fn((usize, usize)) -> Place,
    ) -> Self {
        let may_overflow = meter.may_overflow();
        let overflow = meter.overflow.map(|overflow| Overflow {
            gemm: name.clone(),
            cause: match overflow.cause {
                Cause::Input => F16Value::Input,
                Cause::Weight => F16Value::Weight,
                Cause::PartialSum => F16Value::PartialSum,
                Cause::Output => F16Value::Output,
            },
            size: Number(overflow.size),
            result: overflow.result.map(Number),
            every_order: overflow.every_order,
            outputs: overflow.outputs,
            at: place((overflow.row, overflow.channel)),
        });
        let sums = max_abs(output, meter.partial_max.unwrap_or_default());
        let (part, peak) = match &overflow {
            Some(overflow) => (overflow.cause, overflow.size.0),
            None if !input.is_finite() || input > sums => (F16Value::Input, input),
            None if sums > output * CLEARLY_ABOVE => (F16Value::PartialSum, sums),
            None => (F16Value::Output, sums),
        };
        let (partial_max, bound) = (meter.partial_max.map(Number), Number(meter.bound));
        Self::new(
            name,
            part,
            peak,
            Some(InF16 { partial_max, bound, may_overflow, exact_rows: meter.exact_rows, overflow }),
        )
    }

    /// Values that are only converted to f16. If they overflow, `spoilt` counts the values that this makes non-finite.
    pub(crate) fn of_value(
        name: String,
        part: F16Value,
        peak: f32,
        at: Place,
        spoilt: impl FnOnce() -> Result<u64, Error>,
    ) -> Result<Self, Error> {
        let outputs = (peak.is_finite() && peak >= F16_OVERFLOW).then(spoilt).transpose()?;
        let overflow = outputs.map(|outputs| Overflow {
            gemm: name.clone(),
            cause: part,
            size: Number(peak),
            result: None,
            every_order: true,
            outputs,
            at,
        });
        let in_f16 = InF16 { bound: Number(peak), may_overflow: overflow.is_some(), overflow, ..InF16::default() };
        Ok(Self::new(name, part, peak, Some(in_f16)))
    }

    pub(crate) fn overflow(&self) -> Option<&Overflow> {
        self.in_f16.as_ref()?.overflow.as_ref()
    }

    /// Whether the values were finite when they came here. If not, it shows nothing.
    pub(crate) fn is_evidence(&self) -> bool {
        self.peak.is_finite() || self.overflow().is_some()
    }

    /// This check and another of the same place as one: the first overflow, or else the larger value.
    pub(crate) fn then(self, other: Self) -> Self {
        let (Some(own), Some(others)) = (&self.in_f16, &other.in_f16) else {
            return if self.in_f16.is_some() || (self.is_open && other.in_f16.is_none()) { self } else { other };
        };
        let in_f16 = InF16 {
            partial_max: own.partial_max.or(others.partial_max),
            bound: Number(max_abs(own.bound.0, others.bound.0)),
            may_overflow: own.may_overflow || others.may_overflow,
            exact_rows: own.exact_rows.max(others.exact_rows),
            overflow: own.overflow.clone().or(others.overflow.clone()),
        };
        let is_worse =
            own.overflow.is_none() && (others.overflow.is_some() || other.peak.total_cmp(&self.peak).is_gt());
        Self { in_f16: Some(in_f16), ..if is_worse { other } else { self } }
    }
}
