//! `vdiag activations`

use std::ops::ControlFlow;
use std::path::PathBuf;

use clap::ValueEnum;
use vdiag_predict::{Error, Event, FALLBACK_MODEL, GateOptions};
use vdiag_process::Interrupt;
use vdiag_record::{Activations, Record, Verdict};
use vdiag_tower::{Compute, Options};

use super::model_args::ModelArgs;
use super::page_args::PageArgs;
use super::tower_args::RunArgs;
use super::tower_notes::TowerNotes;
use crate::exit::{self, Failure, Status};
use crate::invocation::Invocation;
use crate::output::{self, print};
use crate::progress::Progress;
use crate::run_folder::RunFolder;
use crate::saver::Saver;

/// Run a vision tower under f16, bf16 and f32, and find the GEMM that overflows
#[derive(clap::Args)]
#[command(after_help = format!("Examples:\n  vdiag activations page.png --model {FALLBACK_MODEL} --no-split\n  \
    vdiag activations --stress --engine all --emulate turing,ampere --model my-fine-tune\n\n{}", exit::HELP))]
pub struct Args {
    /// PNG, JPEG, WebP, GIF, BMP, TIFF or PDF files, a page as in file.pdf#3, or folders
    #[arg(required_unless_present = "stress", value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// Run the built-in stress set of pages and patterns, and give one table of worst cases
    #[arg(long)]
    stress: bool,
    /// Also run the model that this one was made from, and show which products have grown
    #[arg(long, value_name = "MODEL")]
    baseline: Option<String>,
    #[command(flatten)]
    source: ModelArgs,
    /// The lanes to run: f16, bf16, f32, f16-forced, f16-acc32 or tf32
    #[arg(long, value_name = "TYPES", value_delimiter = ',', default_value = "f16,bf16,f32")]
    compute: Vec<Compute>,
    #[command(flatten)]
    run: RunArgs,
    /// The verdict from which the exit status is 1
    #[arg(long, value_enum, value_name = "VERDICT", default_value_t, ignore_case = true)]
    fail_on: FailOn,
    /// Where to save result.json and report.html [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    pages: PageArgs,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum FailOn {
    #[default]
    Overflows,
    Marginal,
}

/// A job that has passed its checks.
struct Running {
    saver: Saver,
    progress: Progress,
    /// The result before any image.
    heading: Activations,
    /// What has been printed of the image that is running.
    early_verdict: String,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let mut options = args.run.options(&args.source)?;
    options.run.lanes = args.lanes();
    options.resolution = args.pages.resolution();
    let interrupt = Interrupt::default();
    let mut notes = TowerNotes::default();
    let mut running = None;
    let mut notify = |event: Event| {
        notes.show(&event)?;
        match (event, &mut running) {
            (Event::Ready, _) => {
                let folder = RunFolder::create(args.out.as_deref(), "activations");
                running = Some(folder.map(|folder| Running {
                    saver: Saver::new(folder, &interrupt),
                    progress: Progress::new(0.0),
                    heading: Activations::default(),
                    early_verdict: String::new(),
                }));
            }
            (event, Some(Ok(running))) => running.show(event, args, invocation),
            _ => {}
        }
        let must_stop = interrupt.is_raised() || matches!(running, Some(Err(_)));
        if must_stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let outcome = match args.gate(invocation) {
        Some(gate) => vdiag_predict::gate(&args.images, &options, &gate, &mut notify),
        None => vdiag_predict::activations(&args.images, &options, &mut notify),
    };
    let Some(mut saver) = running.transpose()?.map(|running| running.saver) else {
        return Err(outcome.expect_err("a job that ends well has been ready").into());
    };

    let (result, cause) = match outcome {
        Ok(result) => (result, None),
        Err(Error::Unfinished { cause, partial }) => {
            let Record::Activations(result) = *partial else { unreachable!("a job gives its own kind of record") };
            (result, Some(*cause))
        }
        Err(cause) => return Err(saver.take_failure().unwrap_or_else(|| cause.into())),
    };
    let record = with_command(&result, args, invocation);
    if let Err(failure) = saver.folder.save(&record) {
        // What cannot be saved is still shown.
        return print(&if invocation.json { record.to_json() } else { String::new() }).and(Err(failure));
    }
    match (saver.take_failure(), cause) {
        (Some(failure), _) => return Err(failure),
        (None, Some(_)) if interrupt.is_raised() => return Err(Failure::interrupted("what was finished is saved")),
        (None, Some(cause)) => return Err(cause.into()),
        (None, None) => {}
    }

    print(&match &record {
        _ if invocation.json => record.to_json(),
        Record::Activations(result) if result.gate.is_none() => invocation.terminal().summary(result),
        _ => invocation.terminal().page(&record),
    })?;
    output::announce(&saver.folder.report(), invocation.json)?;
    let level = if args.fail_on == FailOn::Marginal { Verdict::Marginal } else { Verdict::Overflows };
    let verdicts = || result.images.iter().map(|image| image.verdict);
    Ok(Status::of(verdicts().any(|verdict| verdict >= Some(level)), verdicts().any(|verdict| verdict.is_none())))
}

impl Running {
    fn show(&mut self, event: Event, args: &Args, invocation: &Invocation) {
        match event {
            Event::Progress { task, done } => {
                self.progress.set_task(task);
                self.progress.set(done);
            }
            Event::Settled(image) if !invocation.json => {
                self.early_verdict = invocation.terminal().verdict(&self.heading, image);
                self.saver.stop_if_failed(self.progress.aside(|| print(&self.early_verdict)));
            }
            Event::Activations(result) => {
                if !invocation.json && result.gate.is_none() {
                    let terminal = invocation.terminal();
                    let text = match result.images.last() {
                        None => {
                            self.heading = result.clone();
                            terminal.heading(result)
                        }
                        Some(image) => {
                            let verdict = terminal.verdict(result, image);
                            let is_said = verdict == std::mem::take(&mut self.early_verdict);
                            (if is_said { String::new() } else { verdict }) + &terminal.figures(result, image)
                        }
                    };
                    self.saver.stop_if_failed(self.progress.aside(|| print(&text)));
                }
                if !result.images.is_empty() && !result.not_measured.is_empty() {
                    self.saver.save_if_due(|| with_command(result, args, invocation));
                }
            }
            _ => {}
        }
    }
}

impl Args {
    /// `None` for a run that shows each image block by block.
    fn gate(&self, invocation: &Invocation) -> Option<GateOptions> {
        let gate = GateOptions {
            stress: self.stress,
            hardware: self.run.emulate.clone(),
            baseline: self.baseline.clone(),
            runs_every_lane: names_lanes(invocation),
        };
        (self.stress || self.baseline.is_some() || gate.hardware.len() > 1 || self.source.names_every_engine())
            .then_some(gate)
    }

    /// Each once, in the order given.
    fn lanes(&self) -> Vec<Compute> {
        let is_first = |&(index, lane): &(usize, &Compute)| !self.compute[..index].contains(lane);
        self.compute.iter().enumerate().filter(is_first).map(|(_, &lane)| lane).collect()
    }
}

fn names_lanes(invocation: &Invocation) -> bool {
    invocation.command.iter().any(|word| word.split('=').next() == Some("--compute"))
}

/// `result` with the command that makes the same run, without the options that only say where its output goes.
fn with_command(result: &Activations, args: &Args, invocation: &Invocation) -> Record {
    let not_a_flag = |text: String| if text.starts_with('-') { format!("./{text}") } else { text };
    let mut command = vec!["vdiag".to_owned(), "activations".to_owned()];
    command.extend(args.images.iter().map(|path| not_a_flag(path.display().to_string())));
    // An unnamed model stays unnamed: naming the fallback model would turn its figures into a verdict.
    if let Some(model) = args.source.model.as_ref().or(args.source.for_server.as_ref().and(Some(&result.model.name))) {
        command.extend(["--model".into(), not_a_flag(result.model.pinned().unwrap_or(model.clone()))]);
    }
    command.extend(args.stress.then(|| "--stress".into()));
    if let Some(name) = &args.baseline {
        let pinned = result.gate.as_ref().and_then(|gate| gate.baseline.as_ref()?.model.pinned());
        command.extend(["--baseline".into(), not_a_flag(pinned.unwrap_or(name.clone()))]);
    }
    // With its version, which a later release would not choose by itself.
    let has_its_settings = !args.source.names_engines() && result.engines.iter().any(|engine| engine.profile.is_some());
    if let Some(url) = args.source.for_server.as_ref().filter(|_| has_its_settings) {
        command.extend(["--for-server".into(), url.clone()]);
        command.extend(args.source.served_model.iter().flat_map(|name| ["--served-model".into(), name.clone()]));
    } else if args.source.names_every_engine() {
        command.extend(["--engine".into(), args.source.engines()]);
    } else if result.engine != "reference" || args.source.names_engines() {
        command.extend(["--engine".into(), result.engine.clone()]);
    }
    if args.lanes() != Options::default().lanes || (result.gate.is_some() && names_lanes(invocation)) {
        command.extend(["--compute".into(), result.compute.join(",")]);
    }
    command.extend(args.run.repeated(&result.device));
    command.extend(args.source.repeated());
    command.extend(args.pages.repeated());
    if args.fail_on == FailOn::Marginal {
        command.extend(["--fail-on".into(), "marginal".into()]);
    }
    Record::Activations(Activations { command, ..result.clone() })
}
