//! Where an engine rounds, and where its maths departs from the checkpoint's.

use std::num::NonZeroU16;

use serde::Deserialize;
use vdiag_checkpoint::Stored;
use vdiag_numerics::{Activation, Narrow};

use crate::layers::Linear;
use crate::{Arithmetic, Compute};

/// A profile's `[arithmetic]` table. What no layer sets is as in the `reference` engine.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MathsChanges {
    f16_weights: Option<Arithmetic>,
    bf16_weights: Option<Arithmetic>,
    f32_weights: Option<Arithmetic>,
    quantized_weights: Option<Arithmetic>,
    convolutions: Option<Arithmetic>,
    qkv_stored_as: Option<Conversion>,
    saturating_sums: Option<bool>,
    bf16_results: Option<bool>,
    narrow_pooler: Option<bool>,
    f16_patch_buffer: Option<bool>,
    flash_attention: Option<bool>,
    f16_queries: Option<bool>,
    f16_quick_gelu: Option<bool>,
    narrow_stream: Option<bool>,
    clamp_last_block: Option<NonZeroU16>,
    tanh_gelu: Option<bool>,
    norm_after_patches: Option<bool>,
    norm_after_projector: Option<bool>,
    quick_gelu: Option<bool>,
    class_row_last: Option<bool>,
    antialiased_positions: Option<bool>,
}

/// A type that weights are converted to as they are loaded.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Conversion {
    F16,
    F32,
}

#[derive(Clone, Copy)]
pub(crate) struct Maths {
    set: MathsChanges,
    /// Whether the weights are in the types that are served. A checkpoint is converted to f16 first.
    is_served: bool,
}

impl Maths {
    pub(super) fn new(is_served: bool) -> Self {
        Self { set: MathsChanges::default(), is_served }
    }

    pub(super) fn change(&mut self, changes: &MathsChanges) {
        let set = self.set;
        self.set = MathsChanges {
            f16_weights: changes.f16_weights.or(set.f16_weights),
            bf16_weights: changes.bf16_weights.or(set.bf16_weights),
            f32_weights: changes.f32_weights.or(set.f32_weights),
            quantized_weights: changes.quantized_weights.or(set.quantized_weights),
            convolutions: changes.convolutions.or(set.convolutions),
            qkv_stored_as: changes.qkv_stored_as.or(set.qkv_stored_as),
            saturating_sums: changes.saturating_sums.or(set.saturating_sums),
            bf16_results: changes.bf16_results.or(set.bf16_results),
            narrow_pooler: changes.narrow_pooler.or(set.narrow_pooler),
            f16_patch_buffer: changes.f16_patch_buffer.or(set.f16_patch_buffer),
            flash_attention: changes.flash_attention.or(set.flash_attention),
            f16_queries: changes.f16_queries.or(set.f16_queries),
            f16_quick_gelu: changes.f16_quick_gelu.or(set.f16_quick_gelu),
            narrow_stream: changes.narrow_stream.or(set.narrow_stream),
            clamp_last_block: changes.clamp_last_block.or(set.clamp_last_block),
            quick_gelu: changes.quick_gelu.or(set.quick_gelu),
            norm_after_projector: changes.norm_after_projector.or(set.norm_after_projector),
            norm_after_patches: changes.norm_after_patches.or(set.norm_after_patches),
            tanh_gelu: changes.tanh_gelu.or(set.tanh_gelu),
            class_row_last: changes.class_row_last.or(set.class_row_last),
            antialiased_positions: changes.antialiased_positions.or(set.antialiased_positions),
        };
    }

    pub(crate) fn arithmetic(&self, lane: Compute, layer: &Linear) -> Arithmetic {
        match lane {
            Compute::F16 => self.by_default(layer),
            Compute::F16Forced => Arithmetic::F16,
            Compute::F16Acc32 => Arithmetic::F16Acc32,
            Compute::Bf16 => Arithmetic::Bf16,
            Compute::Tf32 => Arithmetic::Tf32,
            Compute::F32 => Arithmetic::F32,
        }
    }

    fn by_default(&self, layer: &Linear) -> Arithmetic {
        // ggml copies the patches into a buffer, and the convolution follows that buffer's type.
        let follows_buffer = layer.is_convolution && self.set.f16_patch_buffer == Some(true);
        let is_qkv = [".attn.q", ".attn.k", ".attn.v"].iter().any(|ending| layer.name.ends_with(ending));
        let stored = match self.set.qkv_stored_as.filter(|_| is_qkv) {
            Some(Conversion::F16) => Stored::F16,
            Some(Conversion::F32) => Stored::F32,
            None => layer.stored(),
        };
        let of_type = match stored {
            Stored::Bf16 if follows_buffer && self.is_served => self.set.f32_weights,
            _ if follows_buffer => self.set.convolutions,
            _ if !self.is_served => None,
            Stored::F16 => None,
            Stored::Bf16 => self.set.bf16_weights,
            Stored::F32 => self.set.f32_weights,
            _ => self.set.quantized_weights,
        };
        of_type.or(self.set.f16_weights).unwrap_or(Arithmetic::F16)
    }

    /// All that it decides besides [`Maths::arithmetic`], as text that is equal where that is.
    pub(crate) fn between_gemms(&self, has_a_pooler: bool) -> String {
        let others = MathsChanges {
            f16_weights: None,
            bf16_weights: None,
            f32_weights: None,
            quantized_weights: None,
            convolutions: None,
            qkv_stored_as: None,
            f16_patch_buffer: None,
            narrow_pooler: self.set.narrow_pooler.filter(|_| has_a_pooler),
            ..self.set
        };
        format!("{others:?}").replace("Some(false)", "None")
    }

    /// The type that GEMM outputs and the residual stream are kept in, if it is not f32.
    pub(crate) fn stream(&self, lane: Compute) -> Option<Narrow> {
        match lane {
            _ if self.set.narrow_stream != Some(true) => None,
            _ if lane.is_f16() => Some(Narrow::F16),
            Compute::Bf16 => Some(Narrow::Bf16),
            _ => None,
        }
    }

    /// The same for Gemma 4's pooler, which newer engines run in f32.
    pub(crate) fn pooler(&self, lane: Compute) -> Option<Narrow> {
        self.stream(lane).filter(|_| self.set.narrow_pooler == Some(true))
    }

    /// Whether an f16 sum that has become infinite is stored as the largest finite value.
    pub(crate) fn saturates(&self) -> bool {
        self.set.saturating_sums == Some(true)
    }

    /// The type that a GEMM writes its result in before the bias, where its arithmetic alone would keep f32.
    pub(crate) fn result(&self, arithmetic: Arithmetic) -> Option<Narrow> {
        (arithmetic == Arithmetic::Bf16 && self.set.bf16_results == Some(true)).then_some(Narrow::Bf16)
    }

    /// The type that attention's queries, keys and values are each converted to.
    pub(crate) fn attention_inputs(&self, lane: Compute) -> [Option<Narrow>; 3] {
        let is_fused = self.set.flash_attention == Some(true) && !matches!(lane, Compute::F32 | Compute::F16Forced);
        let others = if is_fused { Some(Narrow::F16) } else { self.stream(lane) };
        [if self.set.f16_queries == Some(true) { others } else { self.stream(lane) }, others, others]
    }

    /// The type that an activation's input is converted to, to look the result up in a table.
    pub(crate) fn activation_input(&self, lane: Compute, activation: Activation) -> Option<Narrow> {
        let has_table = self.activation(activation) == Activation::QuickGelu && self.set.f16_quick_gelu == Some(true);
        (has_table && lane != Compute::F32).then_some(Narrow::F16)
    }

    /// The size that the last block's output is limited to.
    pub(crate) fn clamp(&self, lane: Compute) -> Option<f32> {
        self.set.clamp_last_block.filter(|_| lane.is_f16()).map(|limit| limit.get().into())
    }

    pub(crate) fn activation(&self, activation: Activation) -> Activation {
        match activation {
            Activation::GeluTanh if self.set.quick_gelu == Some(true) => Activation::QuickGelu,
            Activation::Gelu if self.set.tanh_gelu == Some(true) => Activation::GeluTanh,
            _ => activation,
        }
    }

    pub(crate) fn norm_after_projector(&self) -> bool {
        self.set.norm_after_projector == Some(true)
    }

    pub(crate) fn norm_after_patches(&self) -> bool {
        self.set.norm_after_patches == Some(true)
    }

    pub(crate) fn class_row_last(&self) -> bool {
        self.set.class_row_last == Some(true)
    }

    pub(crate) fn antialiased_positions(&self) -> bool {
        self.set.antialiased_positions == Some(true)
    }
}
