//! The operations that a family's forward pass is written in. Every GEMM and stage passes a meter here.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use vdiag_checkpoint::Tensor;
use vdiag_numerics::{Activation, Cause, HalfMeter, Peaks};
use vdiag_record::{self as record, Gemm, InF16, Number, Overflow, Part, Stage};

use crate::layers::{Linear, Norm, read_matrix};
use crate::layout::{Layout, Reach, Rows};
use crate::{Backend, Compute, Error, Options};

/// What the lanes of one image share.
pub(crate) struct Shared<'a, B: Backend> {
    pub(crate) backend: &'a B,
    pub(crate) options: &'a Options,
    pub(crate) layout: &'a Layout,

    pub(crate) width: usize,
    /// The cosines and sines of the rotary angles.
    pub(crate) rotation: Option<(B::Tensor, B::Tensor)>,
    /// Gets the work of each finished product, in the units of [`gemm_work`].
    pub(crate) progress: &'a mut dyn FnMut(f64),
}

/// What the lanes share until all have passed one stage.
pub(crate) struct Step<B: Backend> {
    pub(crate) stage: String,
    weights: HashMap<String, B::Weights>,
    f32_stages: HashMap<String, B::Tensor>,
}

/// What one lane has measured so far.
pub(crate) struct Meters {
    pub(crate) compute: Compute,
    pub(crate) record: record::Lane,
    /// One for each of the record's GEMMs.
    pub(crate) details: Vec<GemmDetail>,
    rows: Rows,
}

pub(crate) struct GemmDetail {
    pub(crate) rows: Rows,
    pub(crate) input: Peaks,
    pub(crate) output: Peaks,
}

/// One lane during one step.
pub(crate) struct Lane<'a, 'b, B: Backend> {
    pub(crate) shared: &'a mut Shared<'b, B>,
    pub(crate) step: &'a mut Step<B>,
    pub(crate) meters: &'a mut Meters,
}

/// Multiplications, weighted by how long each takes.
pub(crate) fn gemm_work(backend: &impl Backend, compute: Compute, rows: usize, layer: &Linear) -> f64 {
    backend.cost(compute) * rows as f64 * (layer.inputs() * layer.outputs()) as f64
}

pub(crate) fn attention_work(layout: &Layout, reach: Reach, width: usize) -> f64 {
    layout.spans(reach).iter().map(|span| 2.5 * (span.len() as f64).powi(2) * width as f64).sum()
}

impl<B: Backend> Step<B> {
    pub(crate) fn new(stage: String) -> Self {
        Self { stage, weights: HashMap::new(), f32_stages: HashMap::new() }
    }
}

impl Meters {
    pub(crate) fn new(compute: Compute) -> Self {
        Self { compute, record: record::Lane::default(), details: Vec::new(), rows: Rows::Patches }
    }
}

impl<B: Backend> Lane<'_, '_, B> {
    /// `x · weightᵀ` in the lane's compute type, plus the bias in f32.
    pub(crate) fn linear(&mut self, layer: &Linear, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let (Shared { backend, options, layout, .. }, Meters { compute, rows, .. }) = (&*self.shared, &*self.meters);
        let (backend, compute, rows) = (*backend, *compute, *rows);
        let weights = match self.step.weights.entry(layer.name.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut values = read_matrix(&layer.weight)?;
                options.scales.iter().filter(|scale| scale.gemm == layer.name).for_each(|scale| values *= scale.factor);
                entry.insert(backend.upload_weights(values)?)
            }
        };
        let (product, mut meter) = backend.matmul(x, weights, compute, options.watched_level())?;
        if compute == Compute::F32 {
            meter = Some(backend.judge_in_f16(x, weights, options.watched_level())?);
        }

        let detail = GemmDetail { rows, input: backend.peaks(x)?, output: backend.peaks(&product)? };
        let row_count = layout.count(rows);
        self.meters.record.gemms.push(Gemm {
            name: layer.name.clone(),
            compute: compute.name().into(),
            shape: [row_count, layer.inputs(), layer.outputs()],
            input_max: Number(detail.input.max_abs()),
            output_max: Number(detail.output.max_abs()),
            in_f16: meter.map(|meter| recorded(meter, &layer.name, layout, rows)),
        });
        self.meters.details.push(detail);
        (self.shared.progress)(gemm_work(backend, compute, row_count, layer));
        self.add_bias(product, layer.bias.as_ref())
    }

    pub(crate) fn norm(&self, norm: &Norm, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let weight = self.shared.backend.upload(read_matrix(&norm.weight)?)?;
        self.add_bias(self.shared.backend.normalise(x, norm.kind, &weight, norm.epsilon)?, norm.bias.as_ref())
    }

    /// `x + weights`, where the rows of `weights` repeat.
    pub(crate) fn add_weights(&self, x: B::Tensor, weights: &Tensor) -> Result<B::Tensor, Error> {
        self.shared.backend.add(x, &self.shared.backend.upload(read_matrix(weights)?)?)
    }

    fn add_bias(&self, x: B::Tensor, bias: Option<&Tensor>) -> Result<B::Tensor, Error> {
        match bias {
            Some(bias) => self.add_weights(x, bias),
            None => Ok(x),
        }
    }

    pub(crate) fn activate(&self, activation: Activation, x: B::Tensor) -> Result<B::Tensor, Error> {
        self.shared.backend.activate(x, activation)
    }

    pub(crate) fn multiply(&self, x: B::Tensor, y: B::Tensor) -> Result<B::Tensor, Error> {
        self.shared.backend.multiply(x, &y)
    }

    /// Turns each head by its patch's position.
    pub(crate) fn rotate(&self, x: B::Tensor) -> Result<B::Tensor, Error> {
        let (cos, sin) = self.shared.rotation.as_ref().expect("a family that rotates has RoPE in its geometry");
        self.shared.backend.rotate(x, cos, sin)
    }

    pub(crate) fn attention(&mut self, qkv: [B::Tensor; 3], heads: usize, reach: Reach) -> Result<B::Tensor, Error> {
        let mixed = self.shared.backend.attention(qkv.each_ref(), heads, self.shared.layout.spans(reach))?;
        (self.shared.progress)(attention_work(self.shared.layout, reach, self.shared.width));
        Ok(mixed)
    }

    /// Joins each square of patches into the row of one token.
    pub(crate) fn merge_patches(&mut self, x: B::Tensor) -> Result<B::Tensor, Error> {
        self.meters.rows = Rows::Tokens;
        self.shared.backend.regroup(&x, &self.shared.layout.rows_by_token(), self.shared.layout.patches_per_token())
    }

    /// `x + branch(x)`. The branch's output is metered as the stage `name` of this block.
    pub(crate) fn residual(
        &mut self,
        name: &str,
        x: B::Tensor,
        branch: impl FnOnce(&mut Self, &B::Tensor) -> Result<B::Tensor, Error>,
    ) -> Result<B::Tensor, Error> {
        let output = branch(self, &x)?;
        self.meter(format!("{}.{name}", self.step.stage), &output)?;
        self.shared.backend.add(x, &output)
    }

    pub(crate) fn meter(&mut self, name: String, x: &B::Tensor) -> Result<(), Error> {
        let backend = self.shared.backend;
        let peaks = backend.peaks(x)?;
        let error = self.step.f32_stages.get(&name).map(|truth| backend.relative_error(x, truth)).transpose()?;
        if self.meters.compute == Compute::F32 {
            self.step.f32_stages.insert(name.clone(), x.clone());
        }
        self.meters.record.stages.push(Stage {
            name,
            max_abs: Number(peaks.max_abs()),
            non_finite: peaks.non_finite,
            at: self.shared.layout.place(self.meters.rows, peaks.at),
            error: error.map(Number),
        });
        Ok(())
    }
}

fn recorded(meter: HalfMeter, gemm: &str, layout: &Layout, rows: Rows) -> InF16 {
    InF16 {
        partial_max: meter.partial_max.map(Number),
        bound: Number(meter.bound),
        may_overflow: meter.may_overflow(),
        exact_rows: meter.exact_rows,
        overflow: meter.overflow.map(|overflow| Overflow {
            gemm: gemm.to_owned(),
            cause: match overflow.cause {
                Cause::Input => Part::Input,
                Cause::Weight => Part::Weight,
                Cause::PartialSum => Part::PartialSum,
                Cause::Output => Part::Output,
            },
            size: Number(overflow.size),
            result: overflow.result.map(Number),
            every_order: overflow.every_order,
            outputs: overflow.outputs,
            at: layout.place(rows, (overflow.row, overflow.channel)),
        }),
    }
}
