//! A lane's weight GEMMs.

use std::collections::btree_map::Entry;

use vdiag_numerics::{F16_OVERFLOW, Narrow, peaks};
use vdiag_record::{CEILING, F16Value, Gemm, Number, Place, Scale};

use super::state::GemmDetail;
use super::{Lane, Shared};
use crate::check::{Limit, RangeCheck};
use crate::layers::Linear;
use crate::weight_cache::PreparedWeights;
use crate::{Arithmetic, Backend, Error};

/// Multiplications, weighted by how long each takes.
pub(crate) fn gemm_work(backend: &impl Backend, arithmetic: Arithmetic, rows: usize, layer: &Linear) -> f64 {
    backend.cost(arithmetic) * rows as f64 * (layer.inputs * layer.outputs) as f64
}

impl<B: Backend> Lane<'_, '_, B> {
    /// `x · weightᵀ` in the arithmetic that the engine gives it in this lane, plus the bias in f32.
    pub(crate) fn linear(&mut self, layer: &Linear, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let Shared { backend, options, maths, layout, .. } = *self.shared;
        let (compute, rows, judged_as) = (self.meters.compute, self.meters.rows, self.judged_as());
        let is_widened = options.widened.contains(&layer.name);
        let arithmetic_in = |lane| if is_widened { Arithmetic::F32 } else { maths.arithmetic(lane, layer) };
        let arithmetic = arithmetic_in(compute);
        let band = self.meters.band();
        let watch = band * options.watched_level();
        let clipped = layer.clip.map(|clip| backend.clip(x.clone(), clip.input)).transpose()?;
        let x = clipped.as_ref().unwrap_or(x);
        let prepared = self.prepared(layer)?;
        let (product, meter) = backend.matmul(x, &prepared.weights, arithmetic, watch)?;
        let product = match maths.result(arithmetic) {
            Some(format) => backend.round(product, format)?,
            None => product,
        };
        let detail = GemmDetail { rows, input: backend.peaks(x)?, output: backend.peaks(&product)? };
        let (input_max, output_max) = (detail.input.max_abs(), detail.output.max_abs());

        let (name, place) = (|| layer.name.clone(), |at| layout.place(rows, at));
        let mut check =
            match judged_as.map(arithmetic_in) {
                Some(Arithmetic::F16) => {
                    let meter = meter.map_or_else(|| backend.judge_in_f16(x, &prepared.weights, watch), Ok)?;
                    Some(RangeCheck::of_product(name(), [input_max, output_max], meter, place))
                }
                Some(Arithmetic::F16Acc32) => {
                    let non_finite_rows = detail.input.by_row.iter().filter(|&&peak| peak >= F16_OVERFLOW).count();
                    let non_finite = || Ok((non_finite_rows * layer.outputs) as u64);
                    let input =
                        RangeCheck::of_value(name(), F16Value::Input, input_max, place(detail.input.at), non_finite)?;
                    let at = Place { channel: prepared.channel, ..place((0, 0)) };
                    let weights = RangeCheck::of_value(name(), F16Value::Weight, prepared.peak, at, || {
                        Ok(layout.count(rows) as u64)
                    })?;
                    // Weights are the same for every image, so they count only if they overflow.
                    Some(if weights.overflow().is_some() { input.then(weights) } else { input })
                }
                Some(_) if layer.stored().is_quantized() && !is_widened => {
                    Some(RangeCheck::quantized(name(), [input_max, output_max], band))
                }
                Some(_) => Some(RangeCheck::wide(name(), [input_max, output_max])),
                None => None,
            };

        let saturates_in = |lane| maths.saturates() && arithmetic_in(lane) == Arithmetic::F16;
        if let Some(watch) = &mut self.shared.watch {
            watch(&layer.name, [x, &product]);
        }
        let product = if saturates_in(compute) { backend.clamp(product, CEILING)? } else { product };
        let output = self.add_bias(product, layer.bias.as_ref())?;
        if judged_as.and_then(|lane| maths.stream(lane)) == Some(Narrow::F16) {
            let kept = self.check(name(), F16Value::Output, &output)?;
            check = check.map(|check| check.then(kept));
        }
        // A limit mends an infinite sum, but not the NaN that an infinite operand leads to.
        let is_clipped = layer.clip.is_some_and(|clip| clip.output.iter().all(|limit| limit.abs() <= CEILING));
        let is_limited = is_clipped || judged_as.is_some_and(saturates_in);
        if let Some(check) =
            check.as_mut().filter(|check| matches!(check.part, F16Value::Output | F16Value::PartialSum))
        {
            let is_as_in_f32 = is_clipped && check.part == F16Value::Output;
            check.limit = is_limited.then_some(if is_as_in_f32 { Limit::Clip } else { Limit::Clamp });
            self.meters.has_clamped |= is_limited && check.overflow().is_some();
        }
        self.meters.record.gemms.push(Gemm {
            name: name(),
            compute: arithmetic.name().into(),
            stored: Some(layer.stored().name().into()),
            shape: [layout.count(rows), layer.inputs, layer.outputs],
            input_max: Number(input_max),
            output_max: Number(output_max),
            in_f16: check.as_ref().and_then(|check| check.in_f16.clone()),
        });
        self.meters.checks.extend(check);
        self.meters.details.insert(name(), detail);
        self.shared.report(self.meters.share_of_work * gemm_work(backend, arithmetic, layout.count(rows), layer))?;
        let output = self.rounded(output, maths.stream(compute))?;
        match layer.clip {
            Some(clip) => backend.clip(output, clip.output),
            None => Ok(output),
        }
    }

    /// From an earlier lane of this stage, or else from an earlier image, or else from the file.
    fn prepared(&mut self, layer: &Linear) -> Result<&PreparedWeights<B>, Error> {
        let entry = match self.step.weights.entry(layer.name.clone()) {
            Entry::Occupied(entry) => return Ok(entry.into_mut()),
            Entry::Vacant(entry) => entry,
        };
        let scales: Vec<Scale> =
            self.shared.options.scales.iter().filter(|scale| scale.gemm == layer.name).cloned().collect();
        if let Some(cached) = self.shared.weight_cache.take(&layer.name).filter(|cached| cached.scales == scales) {
            return Ok(entry.insert(cached));
        }
        let mut values = layer.read()?;
        for scale in &scales {
            values *= scale.factor;
        }
        let peaks = peaks(values.view());
        let weights = self.shared.backend.upload_weights(values)?;
        Ok(entry.insert(PreparedWeights { weights, scales, peak: peaks.max_abs(), channel: peaks.at.0 }))
    }
}
