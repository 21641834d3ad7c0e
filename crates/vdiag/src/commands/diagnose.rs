//! `vdiag diagnose`

use std::path::PathBuf;
use std::time::Duration;

use indicatif::HumanDuration;
use vdiag_diagnose::{Diagnoser, DiagnosisEvent};
use vdiag_experiment::RunOptions;
use vdiag_probe::Timeouts;
use vdiag_record::Record;
use vdiag_record::diagnosis::Ending;
use vdiag_report::{Format, Redactor, render};

use super::address_args::AddressArgs;
use super::model_name::NamedModel;
use super::page_args::PageArgs;
use crate::exit::{self, Failure, Status};
use crate::interrupt::Catch;
use crate::invocation::Invocation;
use crate::notices::Notices;
use crate::output::note;
use crate::progress::Progress;
use crate::run_folder::RunFolder;
use crate::saver::Saver;

const EXAMPLES: &str = "Examples:
  vdiag diagnose page.png -- llama-server -m model.gguf --mmproj mmproj.gguf
  vdiag diagnose page.png --served-model qwen2.5vl:3b -- ollama serve
  vdiag diagnose request.json --url 127.0.0.1:11434";

/// Go from a bad reply to its cause, a confirmed fix and a bug report. Start here
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
#[command(mut_group("a_server", |group| group.required(true)))]
#[command(mut_arg("sequence", |arg| arg.hide(true)))]
pub struct Args {
    /// What gets the bad reply: images, PDFs, folders, or captured requests in JSON. Without one, a check-up comes first
    #[arg(value_name = "IMAGE|REQUEST")]
    images: Vec<PathBuf>,
    /// The model's name on the server [default: its only one]
    #[arg(long, value_name = "NAME")]
    served_model: Option<String>,
    /// The model's weights, if vdiag cannot find them and cannot trace the server. A plain name is its name on the server
    #[arg(long, short, value_name = "WEIGHTS")]
    model: Option<String>,
    /// How long it may take. It then reports what it has
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = Timeouts::parse_seconds)]
    budget: Duration,
    /// Where to save the report, issue.md and any repaired weights [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    server: AddressArgs,
    #[command(flatten)]
    pages: PageArgs,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let model = NamedModel::of(args.model.as_deref(), args.served_model.as_deref());
    let mut probe = args.server.probe(model.served.as_ref()).expect("a server is required");
    probe.requests.suspects = args.images.clone();
    probe.requests.resolution = args.pages.resolution();
    probe.requests.weights.model = model.weights;
    let diagnoser = Diagnoser::new(probe, args.budget)?;

    let folder = RunFolder::create(args.out.as_deref(), "diagnose")?;
    let mut options = RunOptions::new(folder.path());
    options.command = invocation.command.clone();
    let _catch = Catch::new(&options.interrupt)?;
    let mut saver = Saver::new(folder, &options.interrupt);
    let (mut progress, terminal) = (Progress::new(0.0), invocation.terminal());
    let mut notices = Notices::new(&options.interrupt);
    let result = diagnoser.run(&options, &mut |event| match event {
        DiagnosisEvent::InStage { diagnosis, task, activity, left } => {
            if let Some(notice) = notices.in_activity(&activity) {
                progress.aside(|| note(&notice));
            }
            progress.count_down(&terminal.task(diagnosis, task), left, args.budget);
        }
        DiagnosisEvent::StageDone { diagnosis, left } => {
            progress
                .aside(|| note(&format!("{}  [{} left at most]", terminal.last_stage(diagnosis), HumanDuration(left))));
            saver.save_if_due(|| Record::Diagnosis(diagnosis.clone()));
        }
    });
    drop(progress);

    let (is_interrupted, has_a_symptom) = (result.ending == Ending::Interrupted, result.symptom.is_some());
    let status = Status::of(has_a_symptom, !result.is_healthy());
    let record = Record::Diagnosis(result);
    let saved = saver.folder.write("issue.md", issue(&record).as_bytes());
    saver.folder.conclude(&record, invocation).and(saved)?;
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
