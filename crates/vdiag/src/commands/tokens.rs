//! `vdiag tokens`

use std::path::PathBuf;

use vdiag_predict::DeviceOptions;
use vdiag_record::printed::Printed;

use super::model_args::ModelArgs;
use super::page_args::PageArgs;
use super::tower_notes::TowerNotes;
use crate::exit::{Failure, Status};
use crate::invocation::Invocation;
use crate::output::show;

/// Show what an engine resizes each image to, and how many tokens that makes, without reading any weights
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag tokens page.png --model ollama:qwen2.5vl:3b --engine ollama,ollama-0.24")]
pub struct Args {
    /// PNG, JPEG, WebP, GIF, BMP, TIFF or PDF files, a page as in file.pdf#3, or folders
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    #[command(flatten)]
    source: ModelArgs,
    #[command(flatten)]
    pages: PageArgs,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let mut notes = TowerNotes::default();
    let mut options = args.source.options(DeviceOptions::default())?;
    options.resolution = args.pages.resolution();
    let result = vdiag_predict::tokens(&args.images, &options, &mut |event| notes.show(&event))?;
    show(&Printed::Tokens(result), invocation.json).map(|()| Status::NothingFound)
}
