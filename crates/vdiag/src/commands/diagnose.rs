//! `vdiag diagnose`

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args as _, FromArgMatches};
use indicatif::HumanDuration;
use vdiag_diagnose::{Diagnoser, DiagnosisEvent};
use vdiag_experiment::{Probe, RunOptions};
use vdiag_probe::Timeouts;
use vdiag_record::diagnosis::Diagnosis;
use vdiag_record::{Ending, Record};
use vdiag_report::{Format, Redactor, render};

use super::address_args::AddressArgs;
use super::against_args::AgainstArgs;
use super::model_name::NamedModel;
use super::page_args::PageArgs;
use super::trace_permit::TracePermit;
use crate::exit::{self, Failure, Status};
use crate::interrupt::Catch;
use crate::invocation::Invocation;
use crate::notices::Notices;
use crate::output::{note, print};
use crate::progress::Progress;
use crate::run_folder::{RunFolder, read_resumed};
use crate::saver::Saver;

const EXAMPLES: &str = "Examples:
  vdiag diagnose page.png -- llama-server -m model.gguf --mmproj mmproj.gguf
  vdiag diagnose page.png --served-model qwen2.5vl:3b -- ollama serve
  vdiag diagnose request.json --url 127.0.0.1:11434
  vdiag diagnose page.png --expect 'INVOICE 42' --url 127.0.0.1:8080
  vdiag diagnose --prompt 'What is two plus two?' --expect four -- llama-server -m model.gguf
  vdiag diagnose --resume reports/RUN";

/// Go from a bad reply to its cause, a confirmed fix and a bug report. Start here
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
#[command(mut_group("a_server", |group| group.arg("resume").required(true)))]
#[command(mut_arg("sequence", |arg| arg.hide(true)))]
pub struct Args {
    /// What gets the bad reply: images, PDFs, folders, or captured requests in JSON. Without one or --prompt, a check-up comes first
    #[arg(value_name = "IMAGE|REQUEST")]
    images: Vec<PathBuf>,
    /// The model's name on the server [default: its only one]
    #[arg(long, value_name = "NAME")]
    served_model: Option<String>,
    /// The model's weights, if vdiag cannot find them and cannot trace the server. A plain name is its name on the server
    #[arg(long, short, value_name = "WEIGHTS")]
    model: Option<String>,
    /// How long it may take. It then reports what it has. For a Python server the default is an hour
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = Timeouts::parse_seconds)]
    budget: Duration,
    /// Where to save the report, issue.md and any repaired weights [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Go on with the diagnosis that is saved there, with a new budget. Its images, options and server need not be repeated
    #[arg(long, value_name = "RUN_DIR", conflicts_with = "out")]
    resume: Option<PathBuf>,

    #[command(flatten)]
    server: AddressArgs,
    #[command(flatten)]
    against: AgainstArgs,
    #[command(flatten)]
    pages: PageArgs,
}

impl Args {
    /// `None` if no server is named.
    fn probe(&self) -> Option<Probe> {
        let model = NamedModel::of(self.model.as_deref(), self.served_model.as_deref());
        let mut probe = self.server.probe(model.served.as_ref())?;
        probe.requests.suspects = self.images.clone();
        probe.requests.resolution = self.pages.resolution();
        probe.requests.weights.model = model.weights;
        Some(probe)
    }
}

/// The arguments of the command that began the `saved` diagnosis.
fn as_it_was_saved(saved: Option<&Diagnosis>, invocation: &Invocation) -> Result<Args, Failure> {
    let refused = |why: &str| Failure::bad_input(format!("{why}. Give the whole command again, with --resume added"));
    let is_of_the_budget = |word: &String| word.starts_with("--budget") || word.parse::<f64>().is_ok();
    if !invocation.command.iter().skip(2).all(is_of_the_budget) {
        return Err(refused("without its server, a diagnosis that goes on takes only --budget"));
    }
    let command = &saved.ok_or_else(|| refused("no server is named"))?.origin.command;
    if TracePermit::of(command).is_none() {
        return Err(refused(
            "vdiag runs a saved command only if you gave it in this folder, and if it has no credentials",
        ));
    }

    let matches = Args::augment_args(clap::Command::new("diagnose")).try_get_matches_from(command.iter().skip(1));
    matches
        .and_then(|matches| Args::from_arg_matches(&matches))
        .map_err(|_| refused("the saved command cannot be read"))
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let (resumed, saved) = match read_resumed(args.resume.as_deref())? {
        (folder, Some(Record::Diagnosis(saved))) => (folder, Some(saved)),
        (Some(folder), Some(_)) => return Err(Failure::bad_file(&folder, "this is not the result of a diagnosis")),
        (folder, _) => (folder, None),
    };
    let earlier = if args.probe().is_none() { Some(as_it_was_saved(saved.as_ref(), invocation)?) } else { None };
    let given = earlier.as_ref().unwrap_or(args);
    let probe = given.probe().ok_or_else(|| Failure::bad_input("the saved command names no server"))?;
    let others = given.against.others(&probe, args.out.as_deref())?;
    let budget = invocation.budget(args.budget, &probe.command);
    let mut diagnoser = Diagnoser::new(probe, others, budget)?;
    match saved {
        Some(saved) => diagnoser.resume(saved)?,
        None => TracePermit::grant(&invocation.command),
    }
    let folder = RunFolder::resume(args.out.as_deref(), resumed.as_deref(), "diagnose")?;
    let mut options = RunOptions::new(folder.path());
    options.command = invocation.command.clone();
    let _catch = Catch::new(&options.interrupt)?;
    let mut saver = Saver::new(folder, &options.interrupt);
    let (mut progress, terminal) = (Progress::new(0.0), invocation.terminal());
    let mut notices = Notices::new(&options.interrupt);
    let mut answered = None;
    let result = diagnoser.run(&options, &mut |event| match event {
        DiagnosisEvent::InStage { diagnosis, task, activity, left } => {
            if let Some(notice) = notices.in_activity(&activity) {
                progress.aside(|| note(&notice));
            }
            progress.count_down(&terminal.task(diagnosis, task), left, budget);
        }
        DiagnosisEvent::Answered(diagnosis) if !invocation.json => {
            let so_far = Diagnosis { ending: Ending::Finished, ..diagnosis.clone() };
            let page = terminal.page(&Record::Diagnosis(so_far.clone()));
            saver.stop_if_failed(progress.aside(|| print(&page)));
            progress.aside(|| {
                note("vdiag now searches for an image that you can share in place of yours. Ctrl-C skips that.")
            });
            answered = Some(so_far);
        }
        DiagnosisEvent::Answered(_) => {}
        DiagnosisEvent::StageDone { diagnosis, left } => {
            progress
                .aside(|| note(&format!("{}  [{} left at most]", terminal.last_stage(diagnosis), HumanDuration(left))));
            saver.save_if_due(|| Record::Diagnosis(diagnosis.clone()));
        }
    });
    drop(progress);

    let (is_interrupted, has_a_symptom) = (result.ending == Ending::Interrupted, result.symptom.is_some());
    let status = Status::of(has_a_symptom, !result.is_healthy());
    let rest = answered.and_then(|earlier| terminal.since_the_answer(&earlier, &result));
    let record = Record::Diagnosis(result);
    let saved = saver.folder.write("issue.md", issue(&record).as_bytes());
    match rest {
        Some(rest) => saver.folder.conclude_printing(&record, &rest, invocation),
        None => saver.folder.conclude(&record, invocation),
    }
    .and(saved)?;
    if has_a_symptom {
        note(&format!(
            "Bug report, without your images, prompts, replies and paths: {}",
            saver.folder.path().join("issue.md").display()
        ));
    }
    saver.take_failure().map_or(Ok(if is_interrupted { Status::Interrupted } else { status }), Err)
}

/// It is written to be posted, so it keeps only what is known to be safe.
fn issue(record: &Record) -> String {
    let shown = Redactor::new(None, true).records(std::slice::from_ref(record));
    shown.iter().filter_map(|record| render(record, Format::Markdown)).collect()
}
