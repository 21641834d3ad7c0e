//! Finds a family's layers in a checkpoint, checks their shapes, and keeps a list of the GEMMs.

use std::collections::{BTreeSet, HashMap};

use vdiag_checkpoint::{Tensor, Tensors};
use vdiag_numerics::NormKind;

use crate::Error;
use crate::layers::{Linear, Norm, Weight};
use crate::layout::Geometry;
use crate::names::Names;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bias {
    With,
    Without,
}

pub(crate) struct Loader<'a> {
    tensors: &'a Tensors,
    names: Names,
    /// Layers that this file has under another of vdiag's names.
    aliases: HashMap<String, String>,
    /// Families load their GEMMs in the order that they run.
    pub(crate) gemms: Vec<Linear>,
    pub(crate) unused: BTreeSet<&'a str>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(tensors: &'a Tensors, names: Names) -> Self {
        Self { tensors, names, aliases: HashMap::new(), gemms: Vec::new(), unused: tensors.names().collect() }
    }

    pub(crate) fn alias(&mut self, layer: String, stored_as: String) {
        self.aliases.insert(layer, stored_as);
    }

    /// The name that the file has for it, or else the usual one.
    fn stored_name(&self, layer: &str, part: &str) -> String {
        let candidates = self.names.candidates(self.aliases.get(layer).map_or(layer, String::as_str), part);
        let present = candidates.iter().find(|name| self.tensors.shape(name).is_some());
        present.or(candidates.first()).cloned().unwrap_or_else(|| format!("for {layer}"))
    }

    /// The shape of a layer's weights, if the file has them.
    pub(crate) fn shape(&self, layer: &str) -> Option<&'a [usize]> {
        self.tensors.shape(&self.stored_name(layer, "weight"))
    }

    fn part(&mut self, layer: &str, part: &str, shape: &[usize]) -> Result<Tensor, Error> {
        let name = self.stored_name(layer, part);
        self.unused.remove(name.as_str());
        Ok(self.tensors.get(&name, shape)?)
    }

    pub(crate) fn tensor(&mut self, layer: &str, shape: &[usize]) -> Result<Tensor, Error> {
        self.part(layer, "weight", shape)
    }

    fn bias(&mut self, layer: &str, outputs: usize, bias: Bias) -> Result<Option<Tensor>, Error> {
        (bias == Bias::With).then(|| self.part(layer, "bias", &[outputs])).transpose()
    }

    fn gemm(&mut self, name: &str, [outputs, inputs]: [usize; 2], weight: Weight, bias: Option<Tensor>) -> Linear {
        let linear = Linear { name: name.into(), outputs, inputs, weight, bias };
        self.gemms.push(linear.clone());
        linear
    }

    /// `shape` is `[outputs, inputs]`.
    pub(crate) fn linear(&mut self, name: &str, shape: [usize; 2], bias: Bias) -> Result<Linear, Error> {
        let (weight, bias) = (self.tensor(name, &shape)?, self.bias(name, shape[0], bias)?);
        Ok(self.gemm(name, shape, Weight::Plain(weight), bias))
    }

    /// A GEMM without a bias whose weights are stored as `[inputs, outputs]`.
    pub(crate) fn transposed(&mut self, name: &str, [outputs, inputs]: [usize; 2]) -> Result<Linear, Error> {
        let weight = self.tensor(name, &[inputs, outputs])?;
        Ok(self.gemm(name, [outputs, inputs], Weight::Transposed(weight), None))
    }

    /// The three GEMMs before `attention`, stored apart or one after another.
    pub(crate) fn qkv(&mut self, attention: &str, width: usize) -> Result<[Linear; 3], Error> {
        let [q, k, v, fused] = ["q", "k", "v", "qkv"].map(|part| format!("{attention}.{part}"));
        if self.shape(&fused).is_none() && !self.names.candidates(&q, "weight").is_empty() {
            let mut apart = |name: &str| self.linear(name, [width, width], Bias::With);
            return Ok([apart(&q)?, apart(&k)?, apart(&v)?]);
        }
        let (weight, bias) = (self.tensor(&fused, &[3 * width, width])?, self.part(&fused, "bias", &[3 * width])?);
        Ok([(q, 0), (k, width), (v, 2 * width)].map(|(name, start)| {
            let rows = start..start + width;
            self.gemm(&name, [width, width], Weight::Plain(weight.rows(rows.clone())), Some(bias.rows(rows)))
        }))
    }

    pub(crate) fn patch_embed(&mut self, width: usize, geometry: Geometry, bias: Bias) -> Result<Linear, Error> {
        const NAME: &str = "patch_embed";
        let Geometry { patch, frames, .. } = geometry;
        let one_frame = [width, 3, patch, patch];
        // GGUF has at most four dimensions, so it splits the time steps or joins the first two dimensions.
        let joined = [width * 3, frames, patch, patch];
        let weight = match self.shape(NAME) {
            Some(shape) if shape == joined => Weight::Plain(self.tensor(NAME, &joined)?),
            Some([_, _, _, _]) if frames == 2 => {
                Weight::Frames([self.tensor(NAME, &one_frame)?, self.tensor("second_frame", &one_frame)?])
            }
            Some([_, _, _, _]) if frames == 1 => Weight::Plain(self.tensor(NAME, &one_frame)?),
            _ => Weight::Plain(self.tensor(NAME, &[width, 3, frames, patch, patch])?),
        };
        let bias = self.bias(NAME, width, bias)?;
        Ok(self.gemm(NAME, [width, 3 * frames * patch * patch], weight, bias))
    }

    pub(crate) fn norm(&mut self, kind: NormKind, name: &str, width: usize, epsilon: f32) -> Result<Norm, Error> {
        let weight = self.tensor(name, &[width])?;
        let bias = self.bias(name, width, if kind == NormKind::Layer { Bias::With } else { Bias::Without })?;
        Ok(Norm { kind, weight, offset: 0.0, bias, epsilon })
    }

    /// Takes layers that a checkpoint may hold but never runs off the list of unused tensors.
    pub(crate) fn pass_over<T>(&mut self, load: impl FnOnce(&mut Self) -> Result<T, Error>) {
        let gemms = self.gemms.len();
        drop(load(self));
        self.gemms.truncate(gemms);
    }
}
