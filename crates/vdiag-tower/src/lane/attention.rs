//! A lane's attention.

use vdiag_numerics::{Cause, Narrow, max_abs};
use vdiag_record::{F16Value, Gemm, Number};

use super::{Lane, Shared};
use crate::check::RangeCheck;
use crate::layout::{Layout, Reach, Rows};
use crate::{Arithmetic, Backend, Compute, Error};

/// A block's attention.
#[derive(Clone, Copy)]
pub(crate) struct Heads {
    pub(crate) count: usize,
    pub(crate) reach: Reach,
    pub(crate) scales_scores: bool,
}

/// In the units of [`gemm_work`](super::gemm_work).
pub(crate) fn attention_work(
    backend: &impl Backend,
    lane: Compute,
    layout: &Layout,
    reach: Reach,
    width: usize,
) -> f64 {
    let cost = backend.cost(if lane == Compute::F16Forced { Arithmetic::F16 } else { Arithmetic::F32 });
    layout.spans(reach).iter().map(|span| 2.5 * cost * (span.len() as f64).powi(2) * width as f64).sum()
}

impl<B: Backend> Lane<'_, '_, B> {
    /// Turns each head by its patch's position, in a family that has RoPE.
    pub(crate) fn rotate(&self, x: B::Tensor) -> Result<B::Tensor, Error> {
        let Shared { backend, layout, width, .. } = *self.shared;
        match (&self.shared.rotation, layout.rotated_width()) {
            (Some([cos, sin]), None) => backend.rotate(x, cos, sin),
            (Some([cos, sin]), Some(part)) => {
                backend.reshape(backend.rotate(backend.reshape(x, part)?, cos, sin)?, width)
            }
            (None, _) => Ok(x),
        }
    }

    pub(crate) fn attention(&mut self, qkv: [B::Tensor; 3], heads: Heads) -> Result<B::Tensor, Error> {
        let Shared { backend, maths, layout, width, .. } = *self.shared;
        let held = self.judged_as().map_or([None; 3], |lane| maths.attention_inputs(lane));
        let in_f16 = qkv.iter().zip(held).filter(|(_, format)| *format == Some(Narrow::F16));
        let checks = in_f16.map(|(x, _)| self.check(self.within_step("attn.inputs"), F16Value::Stored, x));
        let check = checks.collect::<Result<Vec<_>, _>>()?.into_iter().reduce(RangeCheck::then);
        self.meters.checks.extend(check);

        let compute = self.meters.compute;
        let ([q, k, v], formats) = (qkv, maths.attention_inputs(compute));
        let (q, k, v) = (self.rounded(q, formats[0])?, self.rounded(k, formats[1])?, self.rounded(v, formats[2])?);
        let Heads { count, reach, scales_scores } = heads;
        let mixed = if compute == Compute::F16Forced {
            self.attention_in_f16([&q, &k, &v], heads)?
        } else {
            // A backend always divides the scores by this root.
            let q = if scales_scores { q } else { self.times(q, &[((width / count) as f32).sqrt()])? };
            backend.attention([&q, &k, &v], count, layout.spans(reach))?
        };
        self.shared.report(self.meters.share_of_work * attention_work(backend, compute, layout, reach, width))?;
        Ok(mixed)
    }

    /// Its two products are recorded as the GEMMs `attn.scores` and `attn.mix`.
    fn attention_in_f16(&mut self, qkv: [&B::Tensor; 3], heads: Heads) -> Result<B::Tensor, Error> {
        let Shared { backend, options, layout, width, .. } = *self.shared;
        let Heads { count: heads, reach, scales_scores } = heads;
        let attend = if scales_scores { B::attention_in_f16 } else { B::unscaled_attention_in_f16 };
        let (mixed, meters) = attend(backend, qkv, heads, layout.spans(reach), options.watched_level())?;
        let peak = |x: &B::Tensor| backend.peaks(x).map(|peaks| peaks.max_abs());
        let (rows, head_size) = (layout.count(Rows::Patches), width / heads);
        let span = layout.spans(reach).iter().map(|span| span.len()).max().unwrap_or(0);
        let products = [
            ("attn.scores", [rows, head_size, span], max_abs(peak(qkv[0])?, peak(qkv[1])?)),
            ("attn.mix", [rows, span, head_size], peak(qkv[2])?),
        ];
        for ((name, shape, input_max), mut meter) in products.into_iter().zip(meters) {
            // Keys and values take the place of weights here, but they are inputs, and may come spoilt.
            meter.half.overflow = meter.half.overflow.filter(|_| input_max.is_finite());
            meter
                .half
                .overflow
                .iter_mut()
                .filter(|at| at.cause == Cause::Weight)
                .for_each(|at| at.cause = Cause::Input);
            let (name, place) = (self.within_step(name), |at| layout.place(Rows::Patches, at));
            let check = RangeCheck::of_product(name.clone(), [input_max, meter.output_max], meter.half, place);
            self.meters.record.gemms.push(Gemm {
                name,
                compute: Arithmetic::F16.name().into(),
                stored: None,
                shape,
                input_max: Number(input_max),
                output_max: Number(meter.output_max),
                in_f16: check.in_f16.clone(),
            });
            self.meters.checks.push(check);
        }
        Ok(mixed)
    }
}
