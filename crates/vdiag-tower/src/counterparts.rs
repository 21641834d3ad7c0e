//! Pairs the settings and tensors of one tower with those of another file of the same model.

use ndarray::Array2;
use vdiag_checkpoint::Tensor;
use vdiag_numerics::Activation;

use crate::layers::read_matrix;
use crate::{Error, Model, Tower};

/// Gets one of a tower's tensors with its values, and the values that the original has for it in the same layout.
pub type Pairs<'a> = dyn FnMut(&Tensor, [Array2<f32>; 2]) -> Result<(), Error> + 'a;

impl Model {
    /// What decides its function besides the tensors and the pixels, by name.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        let (encoder, geometry) = (self.design.encoder(), self.design.geometry());
        let activation = match encoder.activation {
            // llama.cpp has only the second, and the two are within rounding.
            Activation::Gelu | Activation::GeluTanh => "GELU",
            Activation::QuickGelu => "quick GELU",
            Activation::Silu => "SiLU",
        };
        let mut settings = vec![
            ("family", self.family.name.into()),
            ("blocks", encoder.depth().to_string()),
            ("heads", encoder.heads.to_string()),
            ("activation", activation.into()),
            ("norm epsilon", format!("{:e}", encoder.epsilon.value)),
            ("patch size", geometry.patch.to_string()),
            ("patches per side of a token", geometry.merge.to_string()),
        ];
        settings.extend(geometry.rope.map(|rope| ("RoPE base", rope.base.to_string())));
        let whole = encoder.reaches.iter().enumerate().filter(|(_, reach)| **reach == crate::layout::Reach::Tile);
        let whole = Vec::from_iter(whole.map(|(block, _)| block.to_string())).join(" ");
        settings.extend(geometry.window.map(|_| ("blocks with full attention", whole)));
        settings
    }
}

impl Tower {
    /// Visits each tensor that `original` has too, in the order in which they run.
    pub fn pair_tensors(&self, original: &Self, visit: &mut Pairs) -> Result<(), Error> {
        let has_channels_last =
            original.model.design.geometry().channels_last && !self.model.design.geometry().channels_last;
        let by_channel = |values: Array2<f32>, layer: &str| {
            let pixels = values.ncols() / 3;
            match has_channels_last
                && ["patch_embed", "pixel_norm"].contains(&layer)
                && values.ncols().is_multiple_of(3)
            {
                true => Array2::from_shape_fn(values.dim(), |(row, at)| values[(row, at % pixels * 3 + at / pixels)]),
                false => values,
            }
        };
        for gemm in &self.gemms {
            let Some(other) = original.gemms.iter().find(|other| other.name == gemm.name) else { continue };
            visit(gemm.weight.first(), [gemm.read()?, by_channel(other.read()?, &gemm.name)])?;
            if let Some((own, other)) = gemm.bias.as_ref().zip(other.bias.as_ref()) {
                visit(own, [read_matrix(own)?, read_matrix(other)?])?;
            }
        }

        let is_of_a_gemm = |tensor: &Tensor| {
            self.gemms
                .iter()
                .flat_map(|gemm| gemm.tensors().iter().chain(&gemm.bias))
                .any(|own| own.name() == tensor.name())
        };
        // A limit may be infinite, and is one number.
        let others = self
            .parts
            .iter()
            .filter(|(_, _, tensor)| !is_of_a_gemm(tensor) && tensor.shape().iter().product::<usize>() > 1);
        for (layer, part, own) in others {
            let Some((.., other)) =
                original.parts.iter().find(|(its_layer, its_part, _)| (its_layer, its_part) == (layer, part))
            else {
                continue;
            };
            let mut values = read_matrix(other)?;
            if let ([first, second, _], [its_first, its_second, _]) = (own.shape(), other.shape())
                && first != its_first
                && (first, second) == (its_second, its_first)
            {
                // Converters put the axis of a table of positions first.
                values =
                    Array2::from_shape_fn(values.dim(), |(row, at)| values[(row % second * first + row / second, at)]);
            } else if self.model.family.name == "gemma3"
                && layer == "projector.norm"
                && !original.model.checkpoint().is_gguf()
            {
                // They add the 1 that this norm adds to its weights.
                values += 1.0;
            }
            let values = if layer == "pixel_norm" { by_channel(values, layer) } else { values };
            visit(own, [read_matrix(own)?, values])?;
        }
        Ok(())
    }
}
