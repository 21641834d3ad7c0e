//! A model before its weights are read, and what each engine would make of an image for it.

use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_image::{Changes, ImageFile, Preprocessor, RgbImage, Size};
use vdiag_record as record;
use vdiag_record::{Architecture, Warning};

use crate::engine::{Facts, File, Setup};
use crate::families::{Design, Family};
use crate::layout::Layout;
use crate::metadata::Metadata;
use crate::{Engine, Error, Options};

/// The model to use where none is named.
pub const DEFAULT_MODEL: &str = "Qwen/Qwen2.5-VL-3B-Instruct";

/// Twice what Qwen2.5-VL's own pixel limit allows.
const MAX_PATCHES: u64 = 131_072;

/// A checkpoint of a known family. Only its settings have been read, so nothing large has been downloaded.
pub struct Model {
    checkpoint: Checkpoint,
    pub(crate) family: &'static Family,
    pub(crate) design: Box<dyn Design>,
    /// The checkpoint's own.
    preprocessor: Preprocessor,
}

impl Model {
    /// `name` is a checkpoint folder, a GGUF file, `ollama:NAME[:TAG]` or a hub id.
    pub fn find(name: &str, hub: &Hub) -> Result<Self, Error> {
        let checkpoint = Checkpoint::find(name, hub)?;
        let family = Family::of(&checkpoint)?;
        let (design, preprocessor) = family.read(&checkpoint)?;
        Ok(Self { checkpoint, family, design, preprocessor })
    }

    /// What is known of the model without its weights.
    pub fn identity(&self) -> record::Model {
        record::Model {
            name: self.checkpoint.name().into(),
            family: self.family.name.into(),
            revision: self.checkpoint.revision().map(Into::into),
            ..record::Model::default()
        }
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    fn file(&self) -> File {
        match self.checkpoint.is_gguf() {
            true if Metadata(&self.checkpoint).is_mmproj() => File::Mmproj,
            true => File::Combined,
            false => File::Safetensors,
        }
    }

    /// The engine that usually serves this kind of file.
    pub fn usual_engine(&self) -> Engine {
        let name = match self.file() {
            File::Safetensors => "reference",
            File::Mmproj if !self.checkpoint.is_in_ollama() => "llama.cpp",
            File::Mmproj | File::Combined => "ollama",
        };
        Engine::find(name).expect("it is built in")
    }

    pub(crate) fn set_up(&self, options: &Options, hardware: Option<Architecture>) -> Setup {
        let engine = options.engine.clone().unwrap_or_else(|| self.usual_engine());
        let metadata = Metadata(&self.checkpoint);
        let facts = Facts {
            family: self.family.name,
            file: self.file(),
            longest_edge: self.preprocessor.has_longest_edge(),
            quantized: self.checkpoint.is_quantized(),
            non_causal: self.design.is_non_causal(),
            names_its_activation: metadata.uses("gelu") || metadata.uses("silu"),
            stated_limits: metadata.stated_limits(),
            hardware,
        };
        let mut setup = engine.set_up(facts, self.preprocessor.clone());
        let mut asked_for = Changes::default();
        (asked_for.max_pixels, asked_for.split) = (options.max_pixels, options.single_tile.then_some(false));
        setup.preprocessor.change(&asked_for);
        setup
    }

    /// The engine that `options` choose, as it applies to this model and `hardware`.
    pub fn engine(&self, options: &Options, hardware: Option<Architecture>) -> record::Engine {
        self.set_up(options, hardware).record
    }

    /// One for each of `options` that means nothing to this model, and for a file that was one of several.
    pub fn warnings(&self, options: &Options) -> Vec<Warning> {
        let has_limits = self.preprocessor.has_pixel_limits();
        let has_tiles = self.preprocessor.has_tiles();
        let mut warnings = Vec::new();
        if self.checkpoint.is_assumed() {
            warnings.push(Warning::ProjectorAssumed { file: self.checkpoint.name().into() });
        }
        if options.max_pixels.is_some() && !has_limits {
            warnings.push(if has_tiles { Warning::MaxPixelsWithTiles } else { Warning::MaxPixelsWithFixedSize });
        }
        if options.single_tile && !has_tiles {
            warnings.push(if has_limits { Warning::NoSplitWithPixelLimits } else { Warning::NoSplitWithFixedSize });
        }
        warnings
    }

    /// The pixels that the engine gets out of `file`.
    pub fn decode(&self, file: &ImageFile, options: &Options) -> Result<RgbImage, Error> {
        Ok(file.decode_with(self.set_up(options, None).preprocessor.decoding())?)
    }

    /// The engine, sizes and counts for an image of `size`. It refuses one that the tower cannot take.
    pub fn sizes(&self, size: Size, options: &Options) -> Result<record::Image, Error> {
        let setup = self.set_up(options, None);
        Ok(record::Image { engine: setup.record.name.clone(), ..self.layout(size, &setup)?.sizes() })
    }

    /// About how many bytes the activations of a run on the CPU take at their peak.
    pub fn memory(&self, size: Size, options: &Options) -> Result<u64, Error> {
        let (encoder, lanes) = (self.design.encoder(), options.lanes.len());
        let geometry = self.design.geometry();
        // The first GEMM makes a copy of its input.
        let pixels = 2 * 3 * geometry.frames * geometry.patch.pow(2);
        let per_patch = pixels.max(encoder.width * (lanes + 3) + 2 * encoder.hidden) * size_of::<f32>();
        Ok(self.sizes(size, options)?.patches as u64 * per_patch as u64)
    }

    /// Refuses an image in which there is nothing to measure.
    pub fn check_size(&self, size: Size) -> Result<(), Error> {
        let patch = self.design.geometry().patch;
        if (size.width.max(size.height) as usize) < patch { Err(Error::TooSmall { size, patch }) } else { Ok(()) }
    }

    pub(crate) fn layout(&self, size: Size, setup: &Setup) -> Result<Layout, Error> {
        let geometry = self.design.geometry();
        if size.area() == 0 {
            return Err(Error::TooSmall { size, patch: geometry.patch });
        }
        if let Some(reason) = &setup.refusal {
            return Err(Error::Refused { engine: setup.record.name.clone(), reason: reason.clone() });
        }
        let plan = setup.preprocessor.plan(size)?;
        let patches = plan.canvas().area() / (geometry.patch as u64).pow(2);
        if patches > MAX_PATCHES {
            return Err(Error::TooManyPatches { size: plan.canvas(), patches, limit: MAX_PATCHES });
        }
        Ok(Layout::new(size, plan, geometry, setup.maths.class_row_last()))
    }
}
