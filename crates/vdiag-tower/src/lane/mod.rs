//! The operations that a family's forward pass is written in. Every GEMM and stage passes a meter here.

mod attention;
mod gemm;
mod state;

use std::collections::hash_map::Entry;

use ndarray::Array2;
use vdiag_checkpoint::Tensor;
use vdiag_numerics::{Activation, Narrow};
use vdiag_record::{F16Value, Number, Stage};

pub(crate) use self::attention::{Heads, attention_work};
pub(crate) use self::gemm::gemm_work;
pub(crate) use self::state::{Meters, Shared, Step, Truth, overflows};
use crate::check::{Limit, RangeCheck};
use crate::layers::{Norm, read_matrix};
use crate::layout::Rows;
use crate::positions::Positions;
use crate::{Backend, Compute, Error};

/// One lane during one step.
pub(crate) struct Lane<'a, 'b, B: Backend> {
    pub(crate) shared: &'a mut Shared<'b, B>,
    pub(crate) step: &'a mut Step<B>,
    pub(crate) meters: &'a mut Meters,
}

impl<B: Backend> Lane<'_, '_, B> {
    pub(crate) fn norm(&self, norm: &Norm, x: &B::Tensor) -> Result<B::Tensor, Error> {
        let weight = self.shared.backend.upload(norm.read()?)?;
        self.add_bias(self.shared.backend.normalise(x, norm.kind, &weight, norm.epsilon.value)?, norm.bias.as_ref())
    }

    pub(crate) fn optional_norm(&self, norm: &Option<Norm>, x: B::Tensor) -> Result<B::Tensor, Error> {
        match norm {
            Some(norm) => self.norm(norm, &x),
            None => Ok(x),
        }
    }

    /// Normalises each head by itself.
    pub(crate) fn norm_heads(&self, norm: &Option<Norm>, x: B::Tensor) -> Result<B::Tensor, Error> {
        let Some(norm) = norm else { return Ok(x) };
        let Shared { backend, width, .. } = *self.shared;
        backend.reshape(self.norm(norm, &backend.reshape(x, norm.width)?)?, width)
    }

    /// Multiplies by one factor, or by one for each channel.
    pub(crate) fn layer_scale(&self, scale: &Option<Tensor>, x: B::Tensor) -> Result<B::Tensor, Error> {
        match scale {
            Some(scale) => self.times(x, &scale.read()?),
            None => Ok(x),
        }
    }

    /// `factors` repeat along a row of the stream's width.
    pub(crate) fn times(&self, x: B::Tensor, factors: &[f32]) -> Result<B::Tensor, Error> {
        let Shared { backend, width, .. } = *self.shared;
        backend.multiply(x, &backend.upload(Array2::from_shape_fn((1, width), |(_, at)| factors[at % factors.len()]))?)
    }

    pub(crate) fn subtract(&self, x: B::Tensor, row: &Tensor) -> Result<B::Tensor, Error> {
        self.shared.backend.add(x, &self.shared.backend.upload(-read_matrix(row)?)?)
    }

    fn add_bias(&self, x: B::Tensor, bias: Option<&Tensor>) -> Result<B::Tensor, Error> {
        match bias {
            Some(bias) => self.shared.backend.add(x, &self.shared.backend.upload(read_matrix(bias)?)?),
            None => Ok(x),
        }
    }

    pub(crate) fn add_positions(&mut self, x: B::Tensor, positions: &Positions) -> Result<B::Tensor, Error> {
        let Shared { backend, layout, maths, .. } = *self.shared;
        let table = match self.step.tensors.entry("positions".into()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(backend.upload(positions.fitted(layout, maths.antialiased_positions())?)?)
            }
        };
        let sum = backend.add(x, table)?;
        self.keep_in_stream("positions", sum)
    }

    pub(crate) fn activate(&mut self, activation: Activation, x: B::Tensor) -> Result<B::Tensor, Error> {
        let maths = self.shared.maths;
        let name = if self.step.stage == "output" {
            "projector.activation".into()
        } else {
            self.within_step("mlp.activation")
        };
        let x = self.keep(name, x, |lane| maths.activation_input(lane, activation))?;
        self.shared.backend.activate(x, maths.activation(activation))
    }

    pub(crate) fn multiply(&self, x: B::Tensor, y: B::Tensor) -> Result<B::Tensor, Error> {
        self.shared.backend.multiply(x, &y)
    }

    /// Joins each square of patches into the row of one token.
    pub(crate) fn merge_patches(&mut self, x: &B::Tensor) -> Result<B::Tensor, Error> {
        self.meters.rows = Rows::Tokens;
        self.shared.backend.regroup(x, &self.shared.layout.rows_by_token(), self.shared.layout.patches_per_token())
    }

    /// Makes the mean of each square of patches the row of one token.
    pub(crate) fn average_patches(&mut self, x: &B::Tensor) -> Result<B::Tensor, Error> {
        self.meters.rows = Rows::Tokens;
        let Shared { backend, layout, .. } = *self.shared;
        let (order, count) = (layout.rows_by_token(), layout.patches_per_token());
        let nth_of_each =
            |nth: usize| backend.regroup(x, &Vec::from_iter(order.chunks(count).map(|rows| rows[nth])), 1);
        let sum = (1..count).try_fold(nth_of_each(0)?, |sum, nth| backend.add(sum, &nth_of_each(nth)?))?;
        self.times(sum, &[1.0 / count as f32])
    }

    /// Meters what `branch` gives as the stage `name` of this block.
    pub(crate) fn branch(
        &mut self,
        name: &str,
        branch: impl FnOnce(&mut Self) -> Result<B::Tensor, Error>,
    ) -> Result<B::Tensor, Error> {
        let output = branch(self)?;
        self.meter(self.within_step(name), &output)?;
        Ok(output)
    }

    /// `x + branch`, where the branch is the one of that `name`.
    pub(crate) fn add_to_stream(&mut self, name: &str, x: B::Tensor, branch: &B::Tensor) -> Result<B::Tensor, Error> {
        let sum = self.shared.backend.add(x, branch)?;
        self.keep_in_stream(&format!("{name}.residual"), sum)
    }

    /// Meters Gemma 4's pooled tokens, and rounds them if the engine pools in its narrow type.
    pub(crate) fn keep_pooled(&mut self, x: B::Tensor) -> Result<B::Tensor, Error> {
        let maths = self.shared.maths;
        let x = self.keep("projector.pooled".into(), x, |lane| maths.pooler(lane))?;
        self.meter("projector.pooled".into(), &x)?;
        Ok(x)
    }

    /// Rounds what enters the projector, if the engine keeps its values narrow.
    pub(crate) fn keep_projector_input(&mut self, x: B::Tensor) -> Result<B::Tensor, Error> {
        let maths = self.shared.maths;
        self.keep("projector.input".into(), x, |lane| maths.stream(lane))
    }

    /// Meters something that goes to the language model beside the tower's output, as the stage `name` of this block.
    pub(crate) fn side_output(
        &mut self,
        name: &str,
        branch: impl FnOnce(&mut Self) -> Result<B::Tensor, Error>,
    ) -> Result<(), Error> {
        let rows = self.meters.rows;
        let output = self.branch(name, branch)?;
        self.shared.side_outputs.extend((self.meters.compute == Compute::F32).then_some(output));
        self.meters.rows = rows;
        Ok(())
    }

    /// Applies the engine's clamp, if it has one, to the last block's output.
    pub(crate) fn clamp(&mut self, x: B::Tensor) -> Result<B::Tensor, Error> {
        let Shared { backend, maths, .. } = *self.shared;
        let Some(limit) = self.judged_as().and_then(|lane| maths.clamp(lane)) else { return Ok(x) };
        // The clamp mends an infinity in what is added last, but not the NaN that anything earlier turns into.
        let last = [("mlp.down", F16Value::Output), ("mlp.residual", F16Value::Stored)];
        let last = last.map(|(name, part)| (self.within_step(name), part));
        for check in &mut self.meters.checks {
            if last.contains(&(check.name.clone(), check.part)) {
                check.limit = Some(Limit::Clamp);
            }
        }
        if self.meters.is_judged_in_f16 {
            return Ok(x);
        }
        self.meters.has_clamped |= backend.peaks(&x)?.non_finite > 0;
        backend.clamp(x, limit)
    }

    pub(crate) fn meter(&mut self, name: String, x: &B::Tensor) -> Result<(), Error> {
        let backend = self.shared.backend;
        let peaks = backend.peaks(x)?;
        let error = self.step.tensors.get(&name).map(|truth| backend.relative_error(x, truth)).transpose()?;
        if self.meters.is_judged_in_f16 {
            self.step.tensors.insert(name.clone(), x.clone());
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

    fn within_step(&self, name: &str) -> String {
        format!("{}.{name}", self.step.stage)
    }

    /// The f16 lane whose limits this lane's values are held against: its own, or for a wide lane the one that decides.
    fn judged_as(&self) -> Option<Compute> {
        match self.meters.compute {
            _ if self.meters.is_judged_in_f16 => Some(self.shared.options.deciding_lane().unwrap_or(Compute::F16)),
            lane => Some(lane).filter(|lane| lane.is_f16()),
        }
    }

    fn rounded(&self, x: B::Tensor, format: Option<Narrow>) -> Result<B::Tensor, Error> {
        match format {
            Some(format) => self.shared.backend.round(x, format),
            None => Ok(x),
        }
    }

    /// Whether `x` would fit in f16.
    fn check(&self, name: String, part: F16Value, x: &B::Tensor) -> Result<RangeCheck, Error> {
        let backend = self.shared.backend;
        let peaks = backend.peaks(x)?;
        let at = self.shared.layout.place(self.meters.rows, peaks.at);
        RangeCheck::of_value(name, part, peaks.max_abs(), at, || {
            Ok(backend.peaks(&backend.round(x.clone(), Narrow::F16)?)?.non_finite)
        })
    }

    /// Rounds the residual stream, if the engine keeps it narrow.
    fn keep_in_stream(&mut self, name: &str, x: B::Tensor) -> Result<B::Tensor, Error> {
        let maths = self.shared.maths;
        self.keep(self.within_step(name), x, |lane| maths.stream(lane))
    }

    /// Rounds `x` to the type that `format` gives for this lane, with a check if that is judged as f16.
    fn keep(
        &mut self,
        name: String,
        x: B::Tensor,
        format: impl Fn(Compute) -> Option<Narrow>,
    ) -> Result<B::Tensor, Error> {
        if self.judged_as().and_then(&format) == Some(Narrow::F16) {
            let check = self.check(name, F16Value::Stored, &x)?;
            self.meters.checks.push(check);
        }
        self.rounded(x, format(self.meters.compute))
    }
}
