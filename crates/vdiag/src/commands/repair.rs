//! `vdiag repair`

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use vdiag_checkpoint::Stored;
use vdiag_predict::{Event, RepairCheck, RepairOptions, TowerOptions};
use vdiag_process::Interrupt;
use vdiag_record::{Attempt, Cell, Matrix, Outcome, Record, Repair, RepairMethod, Traced, Warning};

use super::from_a_diagnosis;
use super::page_args::PageArgs;
use super::retrace::trace_again;
use super::tower_args::SessionArgs;
use super::tower_notes::TowerNotes;
use super::trace_permit::TracePermit;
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
    Exit status: 0 the weights were run and are safe, 1 they are not, 2 bad arguments or input, 125 could not test.")]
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
    /// Replace that even if it is not an earlier repair of these weights
    #[arg(long)]
    force: bool,
    /// [default: promote for a GGUF file, rescale for any other model]
    #[arg(long, value_enum, ignore_case = true)]
    method: Option<Method>,
    /// A saved run: take the worst images of a scan, or promote the weights that a trace or a diagnosis blamed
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

    let permit = match &options.from {
        Some(Record::Matrix(trace)) => TracePermit::of(&trace.command),
        Some(Record::Diagnosis(diagnosis)) => {
            from_a_diagnosis::take_over(&diagnosis.clone(), &mut options, &mut tower)?
        }
        _ => None,
    };
    let mut job = Job { tower, out: args.out.as_deref(), interrupt: Interrupt::default(), running: None };
    let mut result = match permit {
        Some(permit) => job.repair_and_trace(options, &permit)?,
        None => job.repair(&options)?,
    };
    result.origin.command = invocation.command.clone();
    let status = Status::of(result.has_fault(), !result.clean);
    job.folder().conclude(&Record::Repair(result), invocation).map(|()| status)
}

/// A trace sees nothing after a NaN, so each round may blame another weight.
const MOST_ROUNDS: usize = 8;

fn first_gap(trace: &Matrix) -> &str {
    let steps = trace.cells.iter().flat_map(Cell::attempts).flat_map(|attempt| &attempt.steps);
    let mut gaps = steps.filter(|step| step.outcome == Outcome::NotMeasured);
    gaps.find_map(|step| step.reason.as_deref()).unwrap_or("not every request was measured")
}

struct Job<'a> {
    tower: TowerOptions,
    out: Option<&'a Path>,
    interrupt: Interrupt,
    /// Set once the input has been found good.
    running: Option<(RunFolder, Catch)>,
}

impl Job<'_> {
    fn folder(&self) -> &RunFolder {
        &self.running.as_ref().expect("a repair that ends well has been ready").0
    }

    fn repair(&mut self, options: &RepairOptions) -> Result<Repair, Failure> {
        let (mut notes, mut failure) = (TowerNotes::default(), None);
        let outcome = vdiag_predict::repair(&self.tower, options, &mut |event| {
            notes.show(&event)?;
            match event {
                // From here on there may be a large copy to delete.
                Event::Ready if self.running.is_none() => {
                    match RunFolder::create(self.out, "repair")
                        .and_then(|folder| Ok((folder, Catch::new(&self.interrupt)?)))
                    {
                        Ok(running) => self.running = Some(running),
                        Err(error) => failure = Some(error),
                    }
                }
                Event::Repairing { image, is_new_file } => {
                    note(&format!("Running the {} weights on {image}", if is_new_file { "new" } else { "old" }));
                }
                // A download cannot be stopped, and nothing has been copied yet.
                Event::DownloadingTheRest { .. } if self.interrupt.is_raised() => exit_now(),
                _ => {}
            }
            let must_stop = self.interrupt.is_raised() || failure.is_some();
            if must_stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        match (failure, outcome) {
            (Some(failure), _) => Err(failure),
            (None, Err(_)) if self.interrupt.is_raised() => Err(Failure::interrupted("nothing was written")),
            (None, outcome) => Ok(outcome?),
        }
    }

    /// Promotes what the server blames until it has no fault. If the server cannot tell, the tower is asked.
    fn repair_and_trace(&mut self, mut options: RepairOptions, permit: &TracePermit) -> Result<Repair, Failure> {
        options.check = RepairCheck::TraceAgain;
        let version = match &options.from {
            Some(Record::Matrix(trace)) => {
                trace.cells.iter().find_map(|cell| cell.shown.server.as_ref()?.version.clone())
            }
            _ => None,
        };
        let mut result = self.repair(&options)?;
        for round in 1.. {
            let Some(command) =
                result.trace_again.as_ref().filter(|_| result.before.images.is_empty() || result.rescaled.is_some())
            else {
                break;
            };
            note("Tracing the server with the new file");
            let traced =
                trace_again(permit, command, &result, version.as_deref(), self.folder().path(), &self.interrupt);
            if self.interrupt.is_raised() {
                return Err(Failure::interrupted("the new file is written, and has not been checked"));
            }
            let has_fault = traced.as_ref().is_ok_and(|trace| trace.cells.iter().any(Cell::has_fault));
            let trace = match traced {
                Ok(trace) if has_fault || !trace.cells.iter().any(Cell::has_gaps) => trace,
                unknown => {
                    let why = unknown.map_or_else(|failure| failure.message, |trace| first_gap(&trace).into());
                    result = self.repair(&RepairOptions { check: RepairCheck::Tower, ..options })?;
                    result.warnings.push(Warning::NotTracedAgain { why }.into());
                    break;
                }
            };
            let attempts = || trace.cells.iter().flat_map(Cell::attempts);
            let is_new = |weight: &&str| !options.more_weights.iter().any(|known| known == weight);
            let blamed = Vec::from_iter(attempts().flat_map(Attempt::blamed_weights).filter(is_new).map(String::from));
            if blamed.is_empty() || round == MOST_ROUNDS {
                let patterns = attempts().map(|attempt| attempt.pattern.clone()).collect();
                return Ok(Repair { clean: !has_fault, traced: Some(Traced { patterns, has_fault }), ..result });
            }
            options.more_weights.extend(blamed);
            result = self.repair(&options)?;
        }
        Ok(result)
    }
}
