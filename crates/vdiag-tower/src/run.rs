//! Runs a tower: all lanes together, stage by stage, unless a wide lane goes ahead for an early verdict.

use std::ops::ControlFlow;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use vdiag_image::{RgbImage, Size};
use vdiag_record as record;

use crate::activation_cache::StageInput;
use crate::ahead::{Kept, Preview};
use crate::hottest::hottest;
use crate::lane::{Lane, Meters, Shared, Step, Truth, overflows};
use crate::layout::Layout;
use crate::verdict::judge;
use crate::{ActivationCache, Backend, Compute, Error, Options, Tower, WeightCache};

/// What a tower made of one image.
pub struct Run<B: Backend> {
    /// Complete but for the file's `path` and `sha256`.
    pub image: record::Image,
    /// What each lane would feed to the language model: a row for each token.
    pub outputs: Vec<(Compute, B::Tensor)>,
    /// What the f32 lane would feed it besides, from the stages that ran.
    pub side_outputs: Vec<B::Tensor>,
}

/// What may spare a run work, or bring its verdict forward.
enum Shortcut<'a, 'b, B: Backend> {
    None,
    Activations(&'a mut ActivationCache<B>),
    Ahead { room: u64, preview: &'a mut Preview<'b> },
}

impl Tower {
    /// Runs every lane over `image`, as [`Model::decode`](crate::Model::decode) gives it. `progress` gets each amount of
    /// work as it is done.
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
        activations: Option<&mut ActivationCache<B>>,
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Run<B>, Error> {
        let shortcut = activations.map_or(Shortcut::None, Shortcut::Activations);
        self.run_with(backend, weight_cache, shortcut, image, options, progress)
    }

    /// Gives the result of [`Tower::run_cached`], but the f32 lane runs first if it can foretell the verdict. On a backend
    /// that screens in bf16, that lane tries before it.
    ///
    /// Up to `room` bytes of their values are kept for the other lanes. The rest are computed a second time.
    pub fn run_with_a_preview<B: Backend>(
        &self,
        backend: &B,
        weight_cache: &mut WeightCache<B>,
        (room, preview): (u64, &mut Preview),
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Run<B>, Error> {
        // The f32 lane does not judge the products of attention.
        let can_foretell = options.lanes.contains(&Compute::F32)
            && options.deciding_lane().is_some_and(|lane| lane != Compute::F16Forced);
        let shortcut = if can_foretell { Shortcut::Ahead { room, preview } } else { Shortcut::None };
        self.run_with(backend, weight_cache, shortcut, image, options, progress)
    }

    fn run_with<B: Backend>(
        &self,
        backend: &B,
        weight_cache: &mut WeightCache<B>,
        mut shortcut: Shortcut<B>,
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64) -> ControlFlow<()>,
    ) -> Result<Run<B>, Error> {
        let setup = self.set_up(backend, options)?;
        self.model.check_size(Size::of(image))?;
        let layout = self.model.layout(Size::of(image), &setup)?;
        let rotation = rotation_for(backend, &layout)?;

        weight_cache.keep_only(&self.identity.sha256);
        let mut shared = Shared {
            backend,
            options,
            maths: setup.maths,
            layout: &layout,
            width: self.model.design.encoder().width,
            rotation,
            side_outputs: Vec::new(),
            weight_cache,
            progress,
            watch: None,
        };
        let latest = if let Shortcut::Activations(cache) = &shortcut { cache.latest(&options.widened) } else { None };
        let (first, mut xs, mut meters) = match latest {
            Some(input) => (input.stage, input.xs.clone(), input.meters.clone()),
            None => {
                let mut meters: Vec<Meters> = options.running_order().into_iter().map(Meters::new).collect();
                for lane in meters.iter_mut().filter(|lane| lane.compute == Compute::Bf16) {
                    lane.is_judged_in_f16 = options.judges_bf16;
                }
                (0, vec![backend.upload(layout.pixels(image, &setup.preprocessor))?; meters.len()], meters)
            }
        };
        let mut kept = match &mut shortcut {
            Shortcut::Ahead { room, preview } => self.run_ahead(&mut shared, &mut meters, &mut xs, *room, preview)?,
            _ => Kept::default(),
        };

        for stage in first..self.stages() {
            let entered = matches!(shortcut, Shortcut::Activations(_)).then(|| StageInput {
                stage,
                widened: options.widened.clone(),
                xs: xs.clone(),
                meters: meters.clone(),
            });
            let truth = kept.in_f32.pop_front().unwrap_or_default();
            let (outputs, truth) = self.advance(&mut shared, &mut meters, stage, xs, truth)?;
            xs = outputs;
            kept.add_the_errors_of_bf16(backend, &mut meters, &truth)?;
            if let (Shortcut::Activations(cache), Some(entered)) = (&mut shortcut, entered)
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

    /// The patch embedding, the blocks, and the projector.
    pub(crate) fn stages(&self) -> usize {
        self.model.design.encoder().depth() + 2
    }

    /// Takes lanes through one stage. Its weights are read once for all of them, and then cached or dropped.
    ///
    /// A lane that has gone ahead is passed over.
    pub(crate) fn advance<B: Backend>(
        &self,
        shared: &mut Shared<B>,
        meters: &mut [Meters],
        stage: usize,
        xs: Vec<B::Tensor>,
        truth: Truth<B>,
    ) -> Result<(Vec<B::Tensor>, Truth<B>), Error> {
        let (forward, depth) = (self.weights.forward::<B>(), self.model.design.encoder().depth());
        let name = match stage.checked_sub(1) {
            None => "patch_embed".into(),
            Some(index) if index < depth => format!("blocks.{index}"),
            Some(_) => "output".into(),
        };
        let mut step = Step::new(name, truth);
        let through = |(meters, x): (&mut Meters, B::Tensor)| {
            if meters.stages_done > stage {
                return Ok(x);
            }
            let start = Instant::now();
            let mut lane = Lane { shared, step: &mut step, meters };
            let x = match stage.checked_sub(1) {
                None => forward.embed(&mut lane, x),
                Some(index) if index + 1 < depth => forward.block(&mut lane, index, x),
                Some(index) if index < depth => forward.block(&mut lane, index, x).and_then(|x| lane.clamp(x)),
                Some(_) => forward.project(&mut lane, x),
            }?;
            lane.meter(lane.step.stage.clone(), &x)?;
            meters.record.seconds += start.elapsed().as_secs_f64();
            meters.stages_done = stage + 1;
            Ok(x)
        };
        let outputs: Result<_, Error> = meters.iter_mut().zip(xs).map(through).collect();
        for (gemm, prepared) in step.weights {
            shared.weight_cache.keep_if_it_fits(shared.backend, gemm, prepared);
        }
        Ok((outputs?, step.tensors))
    }
}

/// The cosines and sines of the rotary angles.
pub(crate) fn rotation_for<B: Backend>(backend: &B, layout: &Layout) -> Result<Option<[B::Tensor; 2]>, Error> {
    layout.angles().map(|angles| Ok([backend.upload(angles.cos())?, backend.upload(angles.sin())?])).transpose()
}
