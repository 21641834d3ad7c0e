//! Finds a family's layers in a checkpoint, checks their shapes, and keeps a list of the GEMMs.

use std::collections::{BTreeSet, HashMap};

use vdiag_checkpoint::{Tensor, Tensors};
use vdiag_numerics::NormKind;

use crate::Error;
use crate::layers::{Clip, Epsilon, Linear, Norm, Weight};
use crate::layout::Geometry;
use crate::names::Names;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bias {
    With,
    Without,
    /// For families whose members differ in it.
    IfStored,
}

pub(crate) struct Loader<'a> {
    tensors: &'a Tensors,
    names: Names,
    /// Layers that this file has under another of vdiag's names.
    aliases: HashMap<String, String>,
    /// Families load their GEMMs in the order that they run.
    pub(crate) gemms: Vec<Linear>,
    /// Every tensor that was loaded, with its layer and its part of that.
    pub(crate) parts: Vec<(String, String, Tensor)>,
    pub(crate) unused: BTreeSet<&'a str>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(tensors: &'a Tensors, names: Names) -> Self {
        Self {
            tensors,
            names,
            aliases: HashMap::new(),
            gemms: Vec::new(),
            parts: Vec::new(),
            unused: tensors.names().collect(),
        }
    }

    pub(crate) fn alias(&mut self, layer: String, stored_as: String) {
        self.aliases.insert(layer, stored_as);
    }

    fn candidates(&self, layer: &str, part: &str) -> Vec<String> {
        self.names.candidates(self.aliases.get(layer).map_or(layer, String::as_str), part)
    }

    /// The name that the file has for it, or else the usual one.
    fn stored_name(&self, layer: &str, part: &str) -> String {
        let candidates = self.candidates(layer, part);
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
        let (tensor, adapters) =
            self.tensors.adapted(self.tensors.get(&name, shape)?, &self.candidates(layer, part))?;
        for name in adapters {
            self.unused.remove(name);
        }
        self.parts.push((layer.into(), part.into(), tensor.clone()));
        Ok(tensor)
    }

    /// A part that a file may lack, in whatever shape holds one of the `counts` of values.
    pub(crate) fn optional(&mut self, layer: &str, part: &str, counts: &[usize]) -> Result<Option<Tensor>, Error> {
        let Some(shape) = self.tensors.shape(&self.stored_name(layer, part)) else { return Ok(None) };
        let fits = shape.len() <= 1 && counts.contains(&shape.iter().product());
        self.part(layer, part, if fits { shape } else { &counts[..1] }).map(Some)
    }

    pub(crate) fn tensor(&mut self, layer: &str, shape: &[usize]) -> Result<Tensor, Error> {
        self.part(layer, "weight", shape)
    }

    fn bias(&mut self, layer: &str, outputs: usize, bias: Bias) -> Result<Option<Tensor>, Error> {
        match bias {
            Bias::With => self.part(layer, "bias", &[outputs]).map(Some),
            Bias::Without => Ok(None),
            Bias::IfStored => self.optional(layer, "bias", &[outputs]),
        }
    }

    fn gemm(&mut self, name: &str, [outputs, inputs]: [usize; 2], weight: Weight, bias: Option<Tensor>) -> Linear {
        let is_convolution = weight.first().shape().len() > 2;
        let linear = Linear {
            name: name.into(),
            outputs,
            inputs,
            weight,
            bias,
            is_convolution,
            clip: None,
            limits: Default::default(),
        };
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
    pub(crate) fn qkv(&mut self, attention: &str, width: usize, bias: Bias) -> Result<[Linear; 3], Error> {
        let [q, k, v, fused] = ["q", "k", "v", "qkv"].map(|part| format!("{attention}.{part}"));
        if self.shape(&fused).is_none() && !self.names.candidates(&q, "weight").is_empty() {
            let mut apart = |name: &str| self.linear(name, [width, width], bias);
            return Ok([apart(&q)?, apart(&k)?, apart(&v)?]);
        }
        let (weight, bias) = (self.tensor(&fused, &[3 * width, width])?, self.bias(&fused, 3 * width, bias)?);
        Ok([(q, 0), (k, width), (v, 2 * width)].map(|(name, start)| {
            let rows = start..start + width;
            self.gemm(
                &name,
                [width, width],
                Weight::Plain(weight.rows(rows.clone())),
                bias.as_ref().map(|bias| bias.rows(rows)),
            )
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
            // MLX puts the channels last.
            Some(shape)
                if shape == [width, frames, patch, patch, 3]
                    || (frames == 1 && patch != 3 && shape == [width, patch, patch, 3]) =>
            {
                Weight::Swapped(self.tensor(NAME, shape)?, frames * patch * patch)
            }
            Some([_, _, _, _]) if frames == 2 => {
                Weight::Frames([self.tensor(NAME, &one_frame)?, self.tensor("second_frame", &one_frame)?])
            }
            Some([_, _, _, _]) if frames == 1 => Weight::Plain(self.tensor(NAME, &one_frame)?),
            _ => Weight::Plain(self.tensor(NAME, &[width, 3, frames, patch, patch])?),
        };
        let bias = self.bias(NAME, width, bias)?;
        Ok(self.gemm(NAME, [width, 3 * frames * patch * patch], weight, bias))
    }

    /// A convolution over each square of `side` patches, as a GEMM on the rows of merged patches.
    pub(crate) fn merging_convolution(
        &mut self,
        name: &str,
        [outputs, width]: [usize; 2],
        side: usize,
    ) -> Result<Linear, Error> {
        let weight = match self.shape(name) {
            Some(shape) if shape == [outputs, side, side, width] => Weight::Plain(self.tensor(name, shape)?),
            _ => Weight::Swapped(self.tensor(name, &[outputs, width, side, side])?, width),
        };
        let bias = self.bias(name, outputs, Bias::With)?;
        Ok(self.gemm(name, [outputs, width * side * side], weight, bias))
    }

    /// Gives each of `linears` the limits that the file has for it. Ollama's old files list them all in one tensor.
    pub(crate) fn clip<'l>(&mut self, linears: impl Iterator<Item = &'l mut Linear>) -> Result<(), Error> {
        let list = self.shape("limits").map(|shape| self.tensor("limits", &[shape.iter().product()])).transpose()?;
        linears.enumerate().try_for_each(|(index, linear)| {
            let listed = list.as_ref().filter(|list| 4 * index + 4 <= list.shape()[0]);
            self.clip_one(linear, listed.map(|list| list.rows(4 * index..4 * index + 4)))
        })
    }

    fn clip_one(&mut self, linear: &mut Linear, listed: Option<Tensor>) -> Result<(), Error> {
        let mut limits = [f32::NEG_INFINITY, f32::INFINITY, f32::NEG_INFINITY, f32::INFINITY];
        for (index, part) in ["input_min", "input_max", "output_min", "output_max"].into_iter().enumerate() {
            let own = self.optional(&linear.name, part, &[1])?;
            for tensor in own.into_iter().chain(listed.as_ref().map(|listed| listed.rows(index..index + 1))) {
                limits[index] = tensor.read()?[0];
                linear.limits[index / 2].push(tensor);
            }
        }
        let [input_min, input_max, output_min, output_max] = limits;
        if input_min > input_max || output_min > output_max {
            return Err(Error::Config(format!("a lower limit of {} is above its upper limit", linear.name)));
        }
        let clips = [input_min, input_max, output_min, output_max].iter().any(|limit| limit.is_finite());
        linear.clip = clips.then_some(Clip { input: [input_min, input_max], output: [output_min, output_max] });
        Ok(())
    }

    pub(crate) fn norm(&mut self, kind: NormKind, name: &str, width: usize, epsilon: Epsilon) -> Result<Norm, Error> {
        let weight = self.tensor(name, &[width])?;
        let bias = self.bias(name, width, if kind == NormKind::Layer { Bias::With } else { Bias::Without })?;
        Ok(Norm { kind, width, weight: Some(weight), offset: 0.0, bias, epsilon })
    }

    /// Takes layers that a checkpoint may hold but never runs off the list of unused tensors.
    pub(crate) fn pass_over<T>(&mut self, load: impl FnOnce(&mut Self) -> Result<T, Error>) {
        let gemms = self.gemms.len();
        drop(load(self));
        self.gemms.truncate(gemms);
    }
}
