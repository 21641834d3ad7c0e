//! A loaded tower, and what it can be asked before it runs.

use std::collections::{BTreeMap, BTreeSet};

use vdiag_checkpoint::Tensor;
use vdiag_image::Size;
use vdiag_record as record;
use vdiag_record::Architecture;

use crate::engine::Setup;
use crate::families::Weights;
use crate::lane::{attention_work, gemm_work};
use crate::layers::Linear;
use crate::layout::{Reach, Rows};
use crate::loader::Loader;
use crate::{Arithmetic, Backend, Compute, Error, Model, Options, names};

/// A model with its weights checked and at hand.
pub struct Tower {
    pub(crate) model: Model,
    pub(crate) weights: Box<Weights>,
    pub(crate) gemms: Vec<Linear>,
    /// Every tensor, with its layer and its part of that.
    pub(crate) parts: Vec<(String, String, Tensor)>,
    pub(crate) identity: record::Model,
}

impl Model {
    /// Gets the weights and checks them. If they must be downloaded, `progress` gets the bytes so far and the total.
    pub fn load(self, progress: &mut dyn FnMut(u64, u64)) -> Result<Tower, Error> {
        let names = if self.checkpoint().is_gguf() { names::GGUF } else { self.family.names };
        let tensors = self.checkpoint().tensors(&names.prefixes(), progress)?;
        let mut loader = Loader::new(&tensors, names);
        let weights = Box::new(self.design.load(&mut loader)?);
        let mut stored = BTreeMap::new();
        loader.gemms.iter().for_each(|gemm| *stored.entry(gemm.stored().name().into()).or_default() += 1);
        let identity = record::Model {
            sha256: tensors.sha256().into(),
            settings_sha256: Some(self.checkpoint().settings_sha256()),
            unused_tensors: loader.unused.iter().map(|&name| name.into()).collect(),
            stored,
            ..self.identity()
        };
        Ok(Tower { gemms: loader.gemms, parts: loader.parts, model: self, weights, identity })
    }
}

impl Tower {
    pub fn identity(&self) -> &record::Model {
        &self.identity
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Each weight GEMM in the order that they run, with the names of the tensors that hold its weights.
    pub fn gemms(&self) -> impl Iterator<Item = (&str, Vec<&str>)> {
        self.gemms.iter().map(|gemm| (gemm.name.as_str(), gemm.tensors().iter().map(|tensor| tensor.name()).collect()))
    }

    /// Refuses options that name a GEMM that this tower lacks, or a lane that the hardware cannot run.
    pub fn check_options(&self, backend: &impl Backend, options: &Options) -> Result<(), Error> {
        self.set_up(backend, options).map(drop)
    }

    pub(crate) fn set_up(&self, backend: &impl Backend, options: &Options) -> Result<Setup, Error> {
        self.check_scales(options)?;
        let setup = self.model.set_up(options, Some(backend.architecture()));
        // The f32 lane is judged as the f16 lane would run.
        let judged = options.deciding_lane().is_none().then_some(Compute::F16);
        let sums_in_f16 =
            |&lane: &Compute| self.gemms.iter().any(|gemm| setup.maths.arithmetic(lane, gemm) == Arithmetic::F16);
        match options.lanes.iter().copied().chain(judged).find(sums_in_f16) {
            Some(lane) if backend.architecture() == Architecture::X86 => Err(Error::NoF16Accumulator(lane)),
            _ => Ok(setup),
        }
    }

    fn check_scales(&self, options: &Options) -> Result<(), Error> {
        let is_known = |name: &str| self.gemms.iter().any(|gemm| gemm.name == name);
        let Some(unknown) = options.scales.iter().find(|scale| !is_known(&scale.gemm)) else { return Ok(()) };
        let names = self.gemms.iter().map(|gemm| gemm.name.as_str());
        let in_blocks: BTreeSet<&str> = names
            .clone()
            .filter_map(|name| name.strip_prefix("blocks.0."))
            .filter(|name| !name.contains("deepstack"))
            .collect();
        let others: Vec<&str> =
            names.filter(|name| !name.starts_with("blocks.") || name.contains("deepstack")).collect();
        let in_blocks = in_blocks.into_iter().collect::<Vec<_>>().join(",");
        let mut known = others.join(", ");
        if let Some(last_block) = self.model.design.encoder().depth().checked_sub(1) {
            known += &format!(" and blocks.N.{{{in_blocks}}} for N from 0 to {last_block}");
        }
        Err(Error::UnknownGemm { model: self.identity.name.clone(), name: unknown.gemm.clone(), known })
    }

    /// What the amounts that [`Tower::run`] reports to `progress` add up to.
    pub fn work(&self, backend: &impl Backend, size: Size, options: &Options) -> Result<f64, Error> {
        let setup = self.set_up(backend, options)?;
        let encoder = self.model.design.encoder();
        let layout = self.model.layout(size, &setup)?;
        let is_on_tokens = |gemm: &Linear| gemm.name.starts_with("projector") || gemm.name.contains("deepstack");
        let of_lane = |lane: Compute| {
            let gemm = |gemm: &Linear| {
                let rows = layout.count(if is_on_tokens(gemm) { Rows::Tokens } else { Rows::Patches });
                gemm_work(backend, setup.maths.arithmetic(lane, gemm), rows, gemm)
            };
            let attention = |&reach: &Reach| attention_work(backend, lane, &layout, reach, encoder.width);
            self.gemms.iter().map(gemm).chain(encoder.reaches.iter().map(attention)).sum::<f64>()
        };
        Ok(options.running_order().into_iter().map(of_lane).sum())
    }
}
