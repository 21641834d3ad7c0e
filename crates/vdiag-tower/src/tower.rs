//! Runs a loaded tower: all lanes together, block by block.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use vdiag_image::{RgbImage, Size};
use vdiag_record as record;

use crate::activation_cache::StageInput;
use crate::check::Check;
use crate::engine::Setup;
use crate::families::Weights;
use crate::hottest::hottest;
use crate::lane::{Lane, Meters, Shared, Step, attention_work, gemm_work};
use crate::layers::Linear;
use crate::layout::{Reach, Rows};
use crate::loader::Loader;
use crate::verdict::judge;
use crate::{ActivationCache, Architecture, Arithmetic, Backend, Compute, Error, Model, Options, WeightCache, names};

/// A model with its weights checked and at hand.
pub struct Tower {
    pub(crate) model: Model,
    pub(crate) weights: Box<Weights>,
    pub(crate) gemms: Vec<Linear>,
    pub(crate) identity: record::Model,
}

/// What a tower made of one image.
#[non_exhaustive]
pub struct Run<B: Backend> {
    /// Complete but for the file's `path` and `sha256`.
    pub image: record::Image,
    /// What each lane would feed to the language model: a row for each token.
    pub outputs: Vec<(Compute, B::Tensor)>,
    /// What the f32 lane would feed it besides, from the stages that ran.
    pub side_outputs: Vec<B::Tensor>,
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
        Ok(Tower { gemms: loader.gemms, model: self, weights, identity })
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

    fn set_up(&self, backend: &impl Backend, options: &Options) -> Result<Setup, Error> {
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

    /// Runs every lane over `image`, as [`Model::decode`] gives it. `progress` gets each amount of work as it is done.
    pub fn run<B: Backend>(
        &self,
        backend: &B,
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Run<B>, Error> {
        self.run_to_the_end(None, backend, image, options, progress)
    }

    /// It keeps no weights, and cannot be stopped.
    pub(crate) fn run_to_the_end<B: Backend>(
        &self,
        activations: Option<&mut ActivationCache<B>>,
        backend: &B,
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Run<B>, Error> {
        self.run_cached(backend, &mut WeightCache::new(0), activations, image, options, &mut |work| {
            progress(work);
            ControlFlow::Continue(())
        })
    }

    /// As [`Tower::run`], with what earlier runs left in the caches. `progress` may stop it, with [`Error::Stopped`].
    ///
    /// With `activations`, it starts at the latest stage that they allow.
    pub fn run_cached<B: Backend>(
        &self,
        backend: &B,
        weight_cache: &mut WeightCache<B>,
        mut activations: Option<&mut ActivationCache<B>>,
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Run<B>, Error> {
        let setup = self.set_up(backend, options)?;
        let encoder = self.model.design.encoder();
        self.model.check_size(Size::of(image))?;
        let layout = self.model.layout(Size::of(image), &setup)?;
        let maths = setup.maths;
        let rotation = match layout.angles() {
            Some(angles) => Some((backend.upload(angles.cos())?, backend.upload(angles.sin())?)),
            None => None,
        };

        weight_cache.keep_only(&self.identity.sha256);
        let width = encoder.width;
        let mut shared = Shared {
            backend,
            options,
            maths,
            layout: &layout,
            width,
            rotation,
            side_outputs: Vec::new(),
            weight_cache,
            progress,
        };
        let (first, mut xs, mut meters) = match activations.as_ref().and_then(|cache| cache.latest(&options.widened)) {
            Some(input) => (input.stage, input.xs.clone(), input.meters.clone()),
            None => {
                let meters: Vec<Meters> = options.running_order().into_iter().map(Meters::new).collect();
                (0, vec![backend.upload(layout.pixels(image, &setup.preprocessor))?; meters.len()], meters)
            }
        };

        let forward = self.weights.forward::<B>();
        let depth = encoder.depth();
        let overflows =
            |meters: &[Meters]| meters.iter().flat_map(|lane| &lane.checks).filter_map(Check::overflow).count();
        for stage in first..depth + 2 {
            let entered = activations.is_some().then(|| StageInput {
                stage,
                widened: options.widened.clone(),
                xs: xs.clone(),
                meters: meters.clone(),
            });
            xs = match stage.checked_sub(1) {
                None => advance(&mut shared, &mut meters, "patch_embed".into(), xs, |lane, x| forward.embed(lane, x)),
                Some(index) if index < depth => {
                    advance(&mut shared, &mut meters, format!("blocks.{index}"), xs, |lane, x| {
                        let x = forward.block(lane, index, x)?;
                        if index + 1 == depth { lane.clamp(x) } else { Ok(x) }
                    })
                }
                Some(_) => advance(&mut shared, &mut meters, "output".into(), xs, |lane, x| forward.project(lane, x)),
            }?;
            if let (Some(cache), Some(entered)) = (&mut activations, entered)
                && overflows(&meters) > overflows(&entered.meters)
            {
                cache.keep(entered);
            }
        }

        let mut record = record::Image {
            engine: setup.record.name,
            lanes: meters.iter().map(|meters| (meters.compute.name().into(), meters.record.clone())).collect(),
            preview: Some(BASE64_STANDARD.encode(vdiag_image::preview(image)?)),
            ..layout.sizes()
        };
        judge(&mut record, &meters, options.deciding_lane(), options.watched_level());
        record.hottest =
            record.tightest().zip(meters.first()).and_then(|(gemm, meters)| hottest(gemm, meters, &layout));
        let outputs = meters.iter().map(|meters| meters.compute).zip(xs).collect();
        Ok(Run { image: record, outputs, side_outputs: shared.side_outputs })
    }
}

/// Takes every lane through one stage. Its weights are read once for all of them, and then cached or dropped.
fn advance<B: Backend>(
    shared: &mut Shared<B>,
    meters: &mut [Meters],
    stage: String,
    xs: Vec<B::Tensor>,
    forward: impl Fn(&mut Lane<B>, B::Tensor) -> Result<B::Tensor, Error>,
) -> Result<Vec<B::Tensor>, Error> {
    let mut step = Step::new(stage);
    let through = |(meters, x): (&mut Meters, B::Tensor)| {
        let start = Instant::now();
        let mut lane = Lane { shared, step: &mut step, meters };
        let x = forward(&mut lane, x)?;
        lane.meter(lane.step.stage.clone(), &x)?;
        meters.record.seconds += start.elapsed().as_secs_f64();
        Ok(x)
    };
    let outputs = meters.iter_mut().zip(xs).map(through).collect();
    for (gemm, prepared) in step.weights {
        shared.weight_cache.keep_if_it_fits(shared.backend, gemm, prepared);
    }
    outputs
}
