//! `vdiag repair`

use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::ValueEnum;
use vdiag_checkpoint::Stored;
use vdiag_predict::{Event, RepairOptions};
use vdiag_record::Record;

use super::page_args::PageArgs;
use super::tower_args::SessionArgs;
use super::tower_notes::TowerNotes;
use crate::exit::{Failure, Status};
use crate::invocation::Invocation;
use crate::output::note;
use crate::run_folder::RunFolder;

/// Write a GGUF file in which the GEMMs that overflow are stored in a wider type
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag repair page.png --model mmproj.gguf -o fixed.gguf\n\n\
    Exit status: 0 every image is safe now, 1 not all are, 2 bad arguments or input, 125 could not test.")]
pub struct Args {
    /// The images that must pass [default: built-in patterns]
    #[arg(value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// The new GGUF file
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Replace that file even if it is not one of this model
    #[arg(long)]
    force: bool,
    /// f32 keeps every weight as it is. bf16 adds no bytes, and rounds them
    #[arg(long = "type", value_enum, value_name = "TYPE", default_value = "f32", ignore_case = true)]
    stored: Wide,
    /// Where to save result.json and report.html [default: a new folder under reports/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    tower: SessionArgs,
    #[command(flatten)]
    pages: PageArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Wide {
    F32,
    Bf16,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let mut options = RepairOptions::new(&args.output);
    options.images = args.images.clone();
    options.force = args.force;
    options.stored = if args.stored == Wide::F32 { Stored::F32 } else { Stored::Bf16 };

    let mut tower = args.tower.options()?;
    tower.resolution = args.pages.resolution();

    let mut notes = TowerNotes::default();
    let mut folder = None;
    let outcome = vdiag_predict::repair(&tower, &options, &mut |event| {
        notes.show(&event)?;
        match event {
            Event::Ready => folder = Some(RunFolder::create(args.out.as_deref(), "repair")),
            Event::Repairing { image, is_new_file } => {
                note(&format!("Running the {} file on {image}", if is_new_file { "new" } else { "old" }));
            }
            _ => {}
        }
        if matches!(folder, Some(Err(_))) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let folder = folder.transpose()?;
    let mut result = outcome?;
    result.origin.command = invocation.command.clone();

    let is_unjudged = result.after.images.iter().any(|image| image.verdict.is_none());
    let status = Status::of(!result.beyond_repair.is_empty(), is_unjudged);
    let folder = folder.expect("a job that ends well has been ready");
    folder.conclude(&Record::Repair(result), invocation.json).map(|()| status)
}
