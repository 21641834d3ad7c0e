//! Runs a tower: all lanes together, stage by stage, unless the f32 lane goes ahead for an early verdict.

use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use vdiag_image::{RgbImage, Size};
use vdiag_record as record;

use crate::activation_cache::StageInput;
use crate::check::RangeCheck;
use crate::hottest::hottest;
use crate::lane::{Lane, Meters, Shared, Step};
use crate::layout::{Layout, Rows};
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

/// Gets the f32 lane's own verdict at its first overflow and at its end. With `Break`, that lane waits for the others.
pub type Preview<'a> = dyn FnMut(&record::Image) -> ControlFlow<()> + 'a;

/// What may spare a run work, or bring its verdict forward.
enum Shortcut<'a, 'b, B: Backend> {
    None,
    Activations(&'a mut ActivationCache<B>),
    F32First { room: u64, preview: &'a mut Preview<'b> },
}

/// The f32 lane's values in one stage, by name. The other lanes' errors are measured against them.
type Truth<B> = HashMap<String, <B as Backend>::Tensor>;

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

    /// Gives the result of [`Tower::run_cached`], but the f32 lane runs first if it can foretell the verdict.
    ///
    /// Up to `room` bytes of its values are kept for the other lanes. The rest are computed a second time.
    pub fn run_f32_first<B: Backend>(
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
        let shortcut = if can_foretell { Shortcut::F32First { room, preview } } else { Shortcut::None };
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
                let meters: Vec<Meters> = options.running_order().into_iter().map(Meters::new).collect();
                (0, vec![backend.upload(layout.pixels(image, &setup.preprocessor))?; meters.len()], meters)
            }
        };
        let mut truths = match &mut shortcut {
            Shortcut::F32First { room, preview } => {
                self.run_ahead(&mut shared, &mut meters[0], &mut xs, *room, preview)?
            }
            _ => VecDeque::new(),
        };

        for stage in first..self.stages() {
            let entered = matches!(shortcut, Shortcut::Activations(_)).then(|| StageInput {
                stage,
                widened: options.widened.clone(),
                xs: xs.clone(),
                meters: meters.clone(),
            });
            let waiting = usize::from(!truths.is_empty());
            let (inputs, truth) = (xs.split_off(waiting), truths.pop_front().unwrap_or_default());
            xs.extend(self.advance(&mut shared, &mut meters[waiting..], stage, inputs, truth)?.0);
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

    /// Runs the f32 lane, which is the first of `xs`, alone. It is left after the last stage whose values are returned.
    fn run_ahead<B: Backend>(
        &self,
        shared: &mut Shared<B>,
        meters: &mut Meters,
        xs: &mut [B::Tensor],
        room: u64,
        preview: &mut Preview,
    ) -> Result<VecDeque<Truth<B>>, Error> {
        let stream_bytes = (shared.layout.count(Rows::Patches) * shared.width * size_of::<f32>()) as u64;
        let (mut truths, mut bytes, mut side_outputs) = (VecDeque::new(), 0, 0);
        let (mut ahead, mut x) = ([meters.clone()], vec![xs[0].clone()]);
        for stage in 0..self.stages() {
            let (overflows_before, truth) = (overflows(&ahead), Truth::<B>::new());
            let (outputs, truth) = self.advance(shared, &mut ahead, stage, x, truth)?;
            (x, bytes) = (outputs, bytes + stream_bytes * truth.len() as u64);
            if bytes <= room {
                truths.push_back(truth);
                (*meters, xs[0], side_outputs) = (ahead[0].clone(), x[0].clone(), shared.side_outputs.len());
            } else {
                // What runs twice counts half each time.
                (meters.share_of_work, ahead[0].share_of_work) = (0.5, 0.5);
            }
            let first_overflows = overflows_before == 0 && overflows(&ahead) > 0;
            // A class row is dropped after the last block, and an overflow may go with it. Only the f16 lane can tell.
            if first_overflows && stage + 2 == self.stages() && shared.layout.class_row().is_some() {
                break;
            }
            if first_overflows || stage + 1 == self.stages() {
                let mut so_far = shared.layout.sizes();
                judge(&mut so_far, &ahead, None, shared.options.watched_level());
                if preview(&so_far).is_break() {
                    break;
                }
            }
        }
        shared.side_outputs.truncate(side_outputs);
        Ok(truths)
    }

    /// Takes lanes through one stage. Its weights are read once for all of them, and then cached or dropped.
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
            Ok(x)
        };
        let outputs: Result<_, Error> = meters.iter_mut().zip(xs).map(through).collect();
        for (gemm, prepared) in step.weights {
            shared.weight_cache.keep_if_it_fits(shared.backend, gemm, prepared);
        }
        Ok((outputs?, step.tensors))
    }
}

fn overflows(meters: &[Meters]) -> usize {
    meters.iter().flat_map(|lane| &lane.checks).filter_map(RangeCheck::overflow).count()
}

/// The cosines and sines of the rotary angles.
pub(crate) fn rotation_for<B: Backend>(backend: &B, layout: &Layout) -> Result<Option<[B::Tensor; 2]>, Error> {
    layout.angles().map(|angles| Ok([backend.upload(angles.cos())?, backend.upload(angles.sin())?])).transpose()
}
