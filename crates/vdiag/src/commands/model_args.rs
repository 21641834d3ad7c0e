//! The options that choose a model and the engines that feed it.

use std::num::NonZeroU64;
use std::path::Path;

use vdiag_experiment::predict_for_server;
use vdiag_predict::{DeviceOptions, TowerOptions, find_engine};
use vdiag_probe::ServerConfig;
use vdiag_tower::{Engine, Options};

use crate::exit::Failure;
use crate::output::note;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("any_server").arg("for_server").multiple(true))]
pub struct ModelArgs {
    /// A hub id (OWNER/REPO[:FILE]), a checkpoint folder, a GGUF file, ollama:NAME[:TAG], or a LoRA adapter
    /// ([BASE+]ADAPTER) [default: Qwen/Qwen2.5-VL-3B-Instruct]
    #[arg(long, short)]
    pub model: Option<String>,
    #[arg(long, short, value_name = "ENGINES", value_delimiter = ',', help = engine_help())]
    engine: Vec<String>,
    /// Ask this running server for its version, hardware and weights, and predict for those. It is sent no image
    #[arg(long, value_name = "URL")]
    pub for_server: Option<String>,
    /// The model's name on the server [default: its only one]
    #[arg(long, value_name = "NAME", requires = "any_server")]
    pub served_model: Option<String>,
    #[command(flatten)]
    pixels: PixelArgs,
}

#[derive(clap::Args)]
pub struct PixelArgs {
    /// Replace the engine's upper limit on an image's area, in pixels (families that keep its shape)
    #[arg(long, value_name = "N")]
    max_pixels: Option<NonZeroU64>,
    /// Run one tile of the whole image, not the model's grid of tiles (SmolVLM)
    #[arg(long)]
    no_split: bool,
}

fn engine_help() -> String {
    format!(
        "What decides the pixels and where a lane rounds: profile files, all, or any of {}. Any other version finds its profile \
         (ollama-0.9.6, llama.cpp-b7167), and none means the newest [default: reference; llama.cpp for an mmproj file; ollama for Ollama's models and blobs]",
        Engine::names().collect::<Vec<_>>().join(", ")
    )
}

fn is_all(engine: &str) -> bool {
    engine.trim().eq_ignore_ascii_case("all")
}

impl PixelArgs {
    pub fn apply(&self, options: &mut Options) {
        options.max_pixels = self.max_pixels;
        options.single_tile = self.no_split;
    }
}

impl ModelArgs {
    /// `device` is what the command's other options ask for.
    pub fn options(&self, device: DeviceOptions) -> Result<TowerOptions, Failure> {
        let mut options = TowerOptions { device, model: self.model.clone(), ..TowerOptions::default() };
        for name in self.engine.iter().map(|name| name.trim()) {
            let names = if is_all(name) { Engine::names().collect() } else { vec![name] };
            for name in names {
                options.engines.push(find_engine(name, Path::new(""))?);
            }
        }
        options.skips_refusals = self.names_every_engine();
        self.pixels.apply(&mut options.run);
        if let Some(url) = &self.for_server {
            let server = ServerConfig { url: url.clone(), model: self.served_model.clone(), ..ServerConfig::default() };
            predict_for_server(&server, &mut options)?.iter().for_each(|sentence| note(sentence));
        }
        Ok(options)
    }

    pub fn names_engines(&self) -> bool {
        !self.engine.is_empty()
    }

    pub fn names_every_engine(&self) -> bool {
        self.engine.iter().any(|name| is_all(name))
    }

    /// As they were typed.
    pub fn engines(&self) -> String {
        self.engine.join(",")
    }

    /// Whether `engine` is a version that the options leave open.
    pub fn allows(&self, engine: &str) -> bool {
        self.for_server.is_none() && self.engine.iter().all(|name| engine.starts_with(&format!("{}-", name.trim())))
    }

    /// The arguments, other than the model and the engines, that make the same run again.
    pub fn repeated(&self) -> Vec<String> {
        let limit = self.pixels.max_pixels.into_iter().flat_map(|limit| ["--max-pixels".into(), limit.to_string()]);
        limit.chain(self.pixels.no_split.then(|| "--no-split".into())).collect()
    }
}
