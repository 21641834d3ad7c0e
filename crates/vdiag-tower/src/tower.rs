//! Runs a loaded tower: all lanes together, block by block.

use std::collections::BTreeSet;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use vdiag_image::{RgbImage, Size};
use vdiag_record as record;

use crate::families::Weights;
use crate::hottest::hottest;
use crate::lane::{Lane, Meters, Shared, Step, attention_work, gemm_work};
use crate::layers::Linear;
use crate::layout::{Layout, Reach, Rows};
use crate::verdict::judge;
use crate::{Backend, Compute, Error, Model, Options};

/// A model with its weights checked and at hand.
pub struct Tower {
    pub(crate) model: Model,
    pub(crate) weights: Weights,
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
}

impl Tower {
    pub fn identity(&self) -> &record::Model {
        &self.identity
    }

    /// Refuses options that name a GEMM that this tower lacks.
    pub fn check_options(&self, options: &Options) -> Result<(), Error> {
        let is_known = |name: &str| self.gemms.iter().any(|gemm| gemm.name == name);
        let Some(unknown) = options.scales.iter().find(|scale| !is_known(&scale.gemm)) else { return Ok(()) };
        let last_block = self.model.design.reaches().len() - 1;
        let names = self.gemms.iter().map(|gemm| gemm.name.as_str());
        let in_blocks: BTreeSet<&str> = names.clone().filter_map(|name| name.strip_prefix("blocks.0.")).collect();
        let others: Vec<&str> = names.filter(|name| !name.starts_with("blocks.")).collect();
        let in_blocks = Vec::from_iter(in_blocks).join(",");
        let known = format!("{} and blocks.N.{{{in_blocks}}} for N from 0 to {last_block}", others.join(", "));
        Err(Error::UnknownGemm { model: self.identity.name.clone(), name: unknown.gemm.clone(), known })
    }

    /// What the amounts that [`Tower::run`] reports to `progress` add up to.
    pub fn work(&self, backend: &impl Backend, size: Size, options: &Options) -> Result<f64, Error> {
        let (layout, design) = (self.model.layout(size)?, &self.model.design);
        let attention = |reach: Reach| attention_work(&layout, reach, design.width());
        let rows =
            |gemm: &Linear| layout.count(if gemm.name.starts_with("projector") { Rows::Tokens } else { Rows::Patches });
        let of_lane = |compute: Compute| {
            let gemms = self.gemms.iter().map(|gemm| gemm_work(backend, compute, rows(gemm), gemm));
            gemms.chain(design.reaches().into_iter().map(attention)).sum::<f64>()
        };
        Ok(options.running_order().into_iter().map(of_lane).sum())
    }

    /// Runs every lane over `image`. `progress` gets each amount of work as it is done.
    pub fn run<B: Backend>(
        &self,
        backend: &B,
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64),
    ) -> Result<Run<B>, Error> {
        self.check_options(options)?;
        let (layout, design) = (self.model.layout(Size::of(image))?, &self.model.design);
        let rotation = match layout.angles() {
            Some(angles) => Some((backend.upload(angles.cos())?, backend.upload(angles.sin())?)),
            None => None,
        };

        let mut shared = Shared { backend, options, layout: &layout, width: design.width(), rotation, progress };
        let mut meters: Vec<Meters> = options.running_order().into_iter().map(Meters::new).collect();

        let forward = self.weights.forward::<B>();
        let mut xs = vec![backend.upload(layout.pixels(image, &self.model.preprocessor))?; meters.len()];
        xs = advance(&mut shared, &mut meters, "patch_embed".into(), xs, |lane, x| forward.embed(lane, x))?;
        for index in 0..design.reaches().len() {
            xs = advance(&mut shared, &mut meters, format!("blocks.{index}"), xs, |lane, x| {
                forward.block(lane, index, x)
            })?;
        }
        xs = advance(&mut shared, &mut meters, "output".into(), xs, |lane, x| forward.project(lane, x))?;

        let outputs = meters.iter().map(|meters| meters.compute).zip(xs).collect();
        Ok(Run { image: summarise(image, &layout, options, meters)?, outputs })
    }
}

/// Takes every lane through one stage. Its weights are read once for all of them, and then dropped.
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
    meters.iter_mut().zip(xs).map(through).collect()
}

fn summarise(
    pixels: &RgbImage,
    layout: &Layout,
    options: &Options,
    meters: Vec<Meters>,
) -> Result<record::Image, Error> {
    let canvas = layout.plan.canvas();
    let mut image = record::Image {
        size: pixels.dimensions().into(),
        resized: [canvas.width, canvas.height],
        tiles: layout.spans(Reach::Tile).len(),
        patches: layout.count(Rows::Patches),
        tokens: layout.count(Rows::Tokens),
        lanes: meters.iter().map(|meters| (meters.compute.name().into(), meters.record.clone())).collect(),
        preview: Some(BASE64_STANDARD.encode(vdiag_image::preview(pixels)?)),
        ..record::Image::default()
    };
    judge(&mut image, options.watched_level());
    image.hottest = image.tightest().zip(meters.first()).and_then(|(gemm, meters)| hottest(gemm, meters, layout));
    Ok(image)
}
