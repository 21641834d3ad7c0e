//! The options that choose a model and the engines that feed it, and the images that are fed.

use std::num::NonZeroU64;
use std::path::Path;

use indicatif::DecimalBytes;
use vdiag_checkpoint::Hub;
use vdiag_image::{ImageFile, RgbImage, Size};
use vdiag_record::Image;
use vdiag_tower::{Engine, Model, Options, Tower};

use crate::exit::Failure;
use crate::output::note;
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct ModelArgs {
    /// A hub id, a checkpoint folder, a GGUF file, or ollama:NAME[:TAG] [default: Qwen/Qwen2.5-VL-3B-Instruct]
    #[arg(long, short)]
    pub model: Option<String>,
    #[arg(long, short, value_name = "ENGINES", value_delimiter = ',', help = engine_help())]
    engine: Vec<String>,
    #[command(flatten)]
    pixels: PixelArgs,
}

#[derive(clap::Args)]
pub struct PixelArgs {
    /// Replace the engine's upper limit on an image's area, in pixels (the Qwen families)
    #[arg(long, value_name = "N")]
    max_pixels: Option<NonZeroU64>,
    /// Run one tile of the whole image, not the model's grid of tiles (SmolVLM)
    #[arg(long)]
    no_split: bool,
}

fn engine_help() -> String {
    format!(
        "What decides the pixels and where a lane rounds: profile files, or any of {}. A name without a version means \
         the newest [default: reference; llama.cpp for an mmproj file; ollama for Ollama's models and blobs]",
        Vec::from_iter(Engine::names()).join(", ")
    )
}

impl PixelArgs {
    pub fn apply(&self, options: &mut Options) {
        (options.max_pixels, options.single_tile) = (self.max_pixels, self.no_split);
    }
}

impl ModelArgs {
    /// `options` once for each engine.
    pub fn for_each_engine(&self, mut options: Options) -> Result<Vec<Options>, Failure> {
        self.pixels.apply(&mut options);
        let mut engines: Vec<Engine> = Vec::new();
        for name in &self.engine {
            let engine = vdiag_experiment::find_engine(name.trim(), Path::new(""))?;
            if engines.iter().all(|earlier| earlier.name() != engine.name()) {
                engines.push(engine);
            }
        }
        let with = |engine: Engine| {
            let mut options = options.clone();
            options.engine = Some(engine);
            options
        };
        Ok(if engines.is_empty() { vec![options] } else { engines.into_iter().map(with).collect() })
    }

    pub fn names_engines(&self) -> bool {
        !self.engine.is_empty()
    }

    /// The arguments, other than the model and the engines, that make the same run again.
    pub fn repeated(&self) -> Vec<String> {
        let limit = self.pixels.max_pixels.into_iter().flat_map(|limit| ["--max-pixels".into(), limit.to_string()]);
        limit.chain(self.pixels.no_split.then(|| "--no-split".into())).collect()
    }
}

/// An image that is known to decode. Only its file is kept, so that many images take little memory.
pub struct Input<'a> {
    path: &'a Path,
    file: ImageFile,
}

impl<'a> Input<'a> {
    pub fn read(path: &'a Path) -> Result<Self, Failure> {
        let read = || ImageFile::read(path).and_then(|file| file.decode().map(|_| Self { path, file }));
        read().map_err(|error| Failure::bad_file(path, error))
    }

    /// Its name and its bytes.
    pub fn into_parts(self) -> (String, ImageFile) {
        (self.path.display().to_string(), self.file)
    }

    pub fn pixels(&self, model: &Model, options: &Options) -> Result<RgbImage, Failure> {
        model.decode(&self.file, options).map_err(|error| Failure::bad_file(self.path, error))
    }

    /// `image` with this file's name and hash.
    pub fn named(&self, image: Image) -> Image {
        Image { path: self.path.display().to_string(), sha256: self.file.sha256(), ..image }
    }
}

/// The sizes of each input under each engine in turn. It warns of options that do not apply to the model.
pub fn sizes(model: &Model, inputs: &[Input], engines: &[Options]) -> Result<Vec<Image>, Failure> {
    model.warnings(&engines[0]).iter().for_each(|warning| note(&format!("warning: {warning}")));
    let of = |(input, options): (&Input, &Options)| {
        let sizes = model.sizes(Size::of(&input.pixels(model, options)?), options).map_err(|error| {
            if matches!(error, vdiag_tower::Error::Refused { .. }) {
                return error.into();
            }
            let engine = options.engine.as_ref().map(|engine| format!(" (engine {})", engine.name()));
            Failure::bad_file(input.path, format!("{error}{}", engine.unwrap_or_default()))
        });
        Ok(input.named(sizes?))
    };
    inputs.iter().flat_map(|input| engines.iter().map(move |options| (input, options))).map(of).collect()
}

pub fn download(model: Model, name: &str, hub: &Hub) -> Result<Tower, vdiag_tower::Error> {
    let mut progress: Option<Progress> = None;
    model.load(&mut |fetched, total| {
        let share = fetched as f64 / total as f64;
        let progress = progress.get_or_insert_with(|| {
            let verb = if fetched > 0 { "Resuming the download of" } else { "Downloading" };
            note(&format!(
                "{verb} the vision tensors of {name} ({}) to {}",
                DecimalBytes(total),
                hub.cache().display()
            ));
            Progress::new(share)
        });
        progress.set_task(&format!("{} of {}", DecimalBytes(fetched), DecimalBytes(total)));
        progress.set(share);
    })
}
