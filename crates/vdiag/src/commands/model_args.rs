//! The options that choose a model and the engines that feed it.

use std::num::NonZeroU64;
use std::path::Path;

use vdiag_predict::{TowerOptions, find_engine};
use vdiag_tower::{Engine, Options};

use crate::exit::Failure;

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
        Engine::names().collect::<Vec<_>>().join(", ")
    )
}

impl PixelArgs {
    pub fn apply(&self, options: &mut Options) {
        options.max_pixels = self.max_pixels;
        options.single_tile = self.no_split;
    }
}

impl ModelArgs {
    pub fn options(&self) -> Result<TowerOptions, Failure> {
        let mut options = TowerOptions::default();
        options.model = self.model.clone();
        options.engines =
            self.engine.iter().map(|name| find_engine(name.trim(), Path::new(""))).collect::<Result<_, _>>()?;
        self.pixels.apply(&mut options.run);
        Ok(options)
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
