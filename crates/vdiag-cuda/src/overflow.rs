//! Meters a product with an f16 accumulator. cuBLAS shows no partial sums, so they are only bounded.

use vdiag_numerics::{Bound, Cause, F16_OVERFLOW, HalfMeter, Order, Overflow, Site, max_abs, may_reach};
use vdiag_tower::{Arithmetic, core_generation};

use crate::gemm::Weights;
use crate::kernels::{Binary, Matrix, Packing};
use crate::meters::{RowPeak, largest};
use crate::{Cuda, Error};

impl Cuda {
    /// The product in f16, and its meter.
    pub(crate) fn metered(&self, x: &Matrix, weights: &Weights, watch: f32) -> Result<(Matrix, HalfMeter), Error> {
        let (bound, out) = (self.bound_on_sums(x, weights, watch)?, self.product(x, weights, Arithmetic::F16)?);
        let overflow = self.explain(x, weights, &out)?;
        Ok((out, HalfMeter { bound, partial_max: None, exact_rows: 0, overflow }))
    }

    /// The meter alone. The product is made only if the bound leaves an overflow open.
    pub(crate) fn judged(&self, x: &Matrix, weights: &Weights, watch: f32) -> Result<HalfMeter, Error> {
        let mut meter = HalfMeter {
            bound: self.bound_on_sums(x, weights, watch)?,
            partial_max: None,
            exact_rows: 0,
            overflow: None,
        };
        if meter.may_overflow() {
            meter.overflow = self.explain(x, weights, &self.product(x, weights, Arithmetic::F16)?)?;
        }
        Ok(meter)
    }

    fn bound(&self, x: &Matrix) -> Bound {
        Bound::new(core_generation(self.architecture), x.columns)
    }

    /// By norms, and by the sums themselves for rows where those reach `watch`.
    fn bound_on_sums(&self, x: &Matrix, weights: &Weights, watch: f32) -> Result<f32, Error> {
        let (bound, weight_norm) = (self.bound(x), self.norm(weights)?);
        let mut bounds =
            Vec::from_iter(self.gpu.row_norms(x)?.into_iter().map(|norm| bound.by_norms(norm, weight_norm)));
        let is_loose = |bound: f32| bound.is_finite() && may_reach(bound, watch.min(F16_OVERFLOW));
        if bounds.iter().copied().any(is_loose) {
            let [sizes, sums] = [Packing::F16Size, Packing::F16]
                .map(|packing| self.packed_product(x, weights, packing, Arithmetic::F16Acc32));
            let one_sided = self.gpu.row_peaks(&self.gpu.binary(&sizes?, &sums?, Binary::OneSided)?)?;
            let loose = bounds.iter_mut().zip(one_sided).filter(|(bound, _)| is_loose(**bound));
            loose.for_each(|(loose, one_sided)| *loose = bound.on_partial_sums(one_sided.size));
        }
        Ok(bounds.into_iter().fold(0.0, max_abs))
    }

    /// Looks for non-finite values in `out` that were not inherited from `x`.
    fn explain(&self, x: &Matrix, weights: &Weights, out: &Matrix) -> Result<Option<Overflow>, Error> {
        let (gpu, outputs) = (&self.gpu, self.gpu.row_peaks(out)?);
        if outputs.iter().all(|row| row.non_finite == 0) {
            return Ok(None);
        }
        let inputs = gpu.row_peaks(x)?;
        let spoilt =
            || inputs.iter().enumerate().filter(|&(row, input)| input.size.is_finite() && outputs[row].non_finite > 0);
        let Some((row, input)) = largest(spoilt()) else { return Ok(None) };
        let (shape, outputs) = (weights.shape(x), spoilt().map(|(row, _)| outputs[row].non_finite).sum());

        if input.size >= F16_OVERFLOW {
            return Ok(Some(Overflow::of_operand(
                Cause::Input,
                Site { outputs, row, channel: input.column },
                input.size,
            )));
        }
        if !self.norm(weights)?.is_finite() {
            let rows = gpu.row_peaks(&weights.values)?;
            let of_weight = |(channel, weight): (usize, &RowPeak)| {
                Overflow::of_operand(
                    Cause::Weight,
                    Site { outputs, row, channel: channel % shape.columns },
                    weight.size,
                )
            };
            return Ok(largest(rows.iter().enumerate()).map(of_weight));
        }

        // Of the outputs that overflowed, the one with the largest true result shows the most.
        let results = self.product(x, weights, Arithmetic::F32)?;
        let (row, channel) = gpu.peaks(&gpu.binary(out, &results, Binary::WhereOverflowed)?)?.at;
        let (a, b) = (gpu.row(x, row)?, gpu.row(&weights.values, row / shape.rows * shape.columns + channel)?);
        Ok(Some(self.bound(x).explain([&a, &b], Site { outputs, row, channel }, Order::Unknown)))
    }
}
