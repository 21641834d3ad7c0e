//! `vdiag tokens`

use std::path::PathBuf;

use serde_json::{Value, json};
use vdiag_checkpoint::Hub;
use vdiag_record::{Image, SCHEMA};
use vdiag_tower::{DEFAULT_MODEL, Model, Options};

use super::model_args::{Input, ModelArgs, sizes};
use crate::exit::{Failure, Status};
use crate::output::{self, print};

/// Show what an engine resizes each image to, and how many tokens that makes, without reading any weights
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag tokens page.png --model ollama:qwen2.5vl:3b --engine ollama,ollama-0.24")]
pub struct Args {
    /// PNG, JPEG, WebP, GIF, BMP or TIFF files
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    #[command(flatten)]
    source: ModelArgs,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let engines = args.source.for_each_engine(Options::default())?;
    let inputs = args.images.iter().map(|path| Input::read(path)).collect::<Result<Vec<_>, _>>()?;
    let model = Model::find(args.source.model.as_deref().unwrap_or(DEFAULT_MODEL), &Hub::from_env())?;
    let (images, identity) = (sizes(&model, &inputs, &engines)?, model.identity());
    if !json {
        return print(&output::terminal().tokens(&identity, &images)).map(|()| Status::NothingFound);
    }

    let entry = |Image { path, engine, size, resized, content, tiles, patches, tokens, .. }: &Image| {
        json!({
            "path": path, "engine": engine, "size": size, "resized": resized, "content": content,
            "tiles": tiles, "patches": patches, "tokens": tokens,
        })
    };
    let result = json!({
        "schema": SCHEMA, "kind": "tokens", "version": env!("CARGO_PKG_VERSION"),
        "model": {"name": identity.name, "family": identity.family, "revision": identity.revision},
        "engine": Vec::from_iter(images[..engines.len()].iter().map(|image| image.engine.as_str())).join(","),
        "images": images.iter().map(entry).collect::<Vec<Value>>(),
    });
    print(&format!("{result:#}\n")).map(|()| Status::NothingFound)
}
