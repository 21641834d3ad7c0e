//! `vdiag compare`

use std::path::PathBuf;
use std::time::Duration;

use vdiag_experiment::RunOptions;
use vdiag_experiment::compare::{CompareEvent, CompareJob};
use vdiag_probe::Timeouts;
use vdiag_record::comparison::Agreement;
use vdiag_record::{Ending, Record};

use super::address_args::ServedArgs;
use super::against_args::AgainstArgs;
use super::page_args::PageArgs;
use crate::exit::{self, Failure, Status};
use crate::interrupt::Catch;
use crate::invocation::Invocation;
use crate::notices::Notices;
use crate::output::note;
use crate::progress::Progress;
use crate::run_folder::RunFolder;

const EXAMPLES: &str = "Examples:
  vdiag compare page.png -- llama-server -m model.gguf --mmproj mmproj.gguf
  vdiag compare request.json --url 127.0.0.1:11434 --against-url 127.0.0.1:8000
  vdiag compare --against-run reports/RUN -- llama-server -m model.gguf";

/// Find the setting, release or engine that changes the answer, by comparing log-probabilities
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
#[command(mut_group("a_server", |group| group.required(true)))]
#[command(mut_arg("sequence", |arg| arg.hide(true)), mut_arg("good", |arg| arg.hide(true)))]
pub struct Args {
    /// What to ask, besides four built-in questions: images, PDFs, folders, or captured requests in JSON
    #[arg(value_name = "IMAGE|REQUEST")]
    images: Vec<PathBuf>,
    /// How long it may take. It then reports what it has. For a Python server the default is an hour
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = Timeouts::parse_seconds)]
    budget: Duration,
    /// Where to save result.json, report.html and the servers' logs [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    server: ServedArgs,
    #[command(flatten)]
    against: AgainstArgs,
    #[command(flatten)]
    pages: PageArgs,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let mut probe =
        args.server.probe().ok_or_else(|| Failure::bad_input("name a server with --url or `-- COMMAND`"))?;
    probe.requests.suspects = args.images.clone();
    probe.requests.resolution = args.pages.resolution();
    let job = CompareJob::new(&probe, args.against.others(&probe, args.out.as_deref())?)?;

    let folder = RunFolder::create(args.out.as_deref(), "compare")?;
    let mut options = RunOptions::new(folder.path());
    options.command = invocation.command.clone();
    let _catch = Catch::new(&options.interrupt)?;
    let mut progress = Progress::new(0.0);
    let mut notices = Notices::new(&options.interrupt);
    let terminal = invocation.terminal();
    let budget = invocation.budget(args.budget, &probe.command);
    let result = job.run(budget, &options, &mut |event| match event {
        CompareEvent::Waiting { change, activity, left } => {
            if let Some(notice) = notices.in_activity(&activity) {
                progress.aside(|| note(&notice));
            }
            progress.count_down(if change.is_empty() { "your server" } else { change }, left, budget);
        }
        CompareEvent::Compared(so_far) => progress.aside(|| note(&terminal.last_reference(so_far))),
    });
    drop(progress);

    let status = match result.ending {
        Ending::Interrupted => Status::Interrupted,
        _ => Status::of(result.has_fault(), result.verdict == Agreement::Unsure),
    };
    folder.conclude(&Record::Comparison(result), invocation).map(|()| status)
}
