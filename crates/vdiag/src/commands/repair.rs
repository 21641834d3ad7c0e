//! `vdiag repair`

use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::ValueEnum;
use vdiag_checkpoint::Stored;
use vdiag_predict::{Event, RepairOptions};
use vdiag_probe::Interrupt;
use vdiag_record::{Record, RepairMethod};

use super::page_args::PageArgs;
use super::tower_args::SessionArgs;
use super::tower_notes::TowerNotes;
use crate::exit::{Failure, Status};
use crate::interrupt::{Catch, exit_now};
use crate::invocation::Invocation;
use crate::output::note;
use crate::run_folder::{RunFolder, read_result};

/// Write weights that do not overflow: some in a wider type, or all rescaled by powers of two
#[derive(clap::Args)]
#[command(after_help = "Examples:
  vdiag repair page.png --model mmproj.gguf -o fixed.gguf
  vdiag repair page.png --model my-fine-tune -o my-fine-tune-f16
  vdiag repair --from reports/20260101-120000-trace -o fixed.gguf\n\n\
    Exit status: 0 every image is safe now, 1 not all are, 2 bad arguments or input, 125 could not test.")]
pub struct Args {
    /// The images that must pass [default: the stress set]
    #[arg(value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// The stress set must pass as well as the images
    #[arg(long)]
    stress: bool,
    /// The new GGUF file, or the new folder for any other model
    #[arg(long, short, value_name = "FILE|DIR")]
    output: PathBuf,
    /// Replace that even if it is not one of this model
    #[arg(long)]
    force: bool,
    /// [default: promote for a GGUF file, rescale for any other model]
    #[arg(long, value_enum, ignore_case = true)]
    method: Option<Method>,
    /// A saved run: take the worst images of a scan, or promote the weights that a trace blamed
    #[arg(long, value_name = "RUN_DIR")]
    from: Option<PathBuf>,
    /// Write nothing if rescaling changes the tower's f32 output by more than this share of its norm
    #[arg(long, value_name = "SHARE", default_value_t = RepairOptions::new("").tolerance, value_parser = tolerance)]
    tolerance: f32,
    /// The type to promote to. f32 keeps every weight as it is. bf16 adds no bytes, and rounds them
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

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    /// Store the GEMMs at risk in a wider type
    Promote,
    /// Multiply weights by powers of two, so that the tower computes the same with smaller values
    Rescale,
}

fn tolerance(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|share: &f32| (0.0..=1.0).contains(share)).ok_or("it must be from 0 to 1, as in 1e-3")
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let mut options = RepairOptions::new(&args.output);
    options.images = args.images.clone();
    options.stress = args.stress;
    options.force = args.force;
    options.stored = if args.stored == Wide::F32 { Stored::F32 } else { Stored::Bf16 };
    options.method = args.method.map(|method| match method {
        Method::Promote => RepairMethod::Promote,
        Method::Rescale => RepairMethod::Rescale,
    });
    options.tolerance = args.tolerance;
    options.from = args.from.as_deref().map(read_result).transpose()?.map(|(_, record)| record);

    let mut tower = args.tower.options()?;
    tower.resolution = args.pages.resolution();

    let mut notes = TowerNotes::default();
    let interrupt = Interrupt::default();
    let mut running = None;
    let outcome = vdiag_predict::repair(&tower, &options, &mut |event| {
        notes.show(&event)?;
        match event {
            Event::Ready => {
                // From here on there may be a large copy to delete.
                let start = |folder| Ok((folder, Catch::new(&interrupt)?));
                running = Some(RunFolder::create(args.out.as_deref(), "repair").and_then(start));
            }
            Event::Repairing { image, is_new_file } => {
                note(&format!("Running the {} weights on {image}", if is_new_file { "new" } else { "old" }));
            }
            // A download cannot be stopped, and nothing has been copied yet.
            Event::DownloadingTheRest { .. } if interrupt.is_raised() => exit_now(),
            _ => {}
        }
        let must_stop = interrupt.is_raised() || matches!(running, Some(Err(_)));
        if must_stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let folder = running.transpose()?.map(|(folder, _)| folder);
    if outcome.is_err() && interrupt.is_raised() {
        return Err(Failure::interrupted("nothing was written"));
    }
    let mut result = outcome?;
    result.origin.command = invocation.command.clone();

    let is_unjudged = result.after.images.iter().any(|image| image.verdict.is_none());
    let status = Status::of(!result.beyond_repair.is_empty(), is_unjudged);
    let folder = folder.expect("a job that ends well has been ready");
    folder.conclude(&Record::Repair(result), invocation).map(|()| status)
}
