//! `vdiag scan`

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use vdiag_predict::{Event, ScanOptions, Shard, ranked_rows};
use vdiag_record::{Counts, Record, Scan, Scanned};
use vdiag_report::ScanCsv;

use super::tower_args::{SessionArgs, open_session};
use crate::exit::{self, Failure, Status};
use crate::invocation::Invocation;
use crate::progress::Progress;
use crate::run_folder::RunFolder;

/// Screen every image in a folder before it is served
#[derive(clap::Args)]
#[command(after_help = format!("Example: vdiag scan pages/ --model ollama:qwen2.5vl:3b\n\n{}", exit::HELP))]
pub struct Args {
    /// The folder. Those below it are scanned too
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Take only the Ith of N parts, counted from 1. `vdiag report` merges them
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Go on with the scan saved in this folder, or start one there
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    resume: Option<PathBuf>,
    /// Where to save result.json, report.html and images.csv [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    tower: SessionArgs,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    if !args.folder.is_dir() {
        let reason =
            if args.folder.exists() { "this is no folder; `vdiag activations` takes files" } else { "no such folder" };
        return Err(Failure::bad_file(&args.folder, reason));
    }
    let session = open_session(&args.tower.options()?)?;
    let folder = RunFolder::resume(args.out.as_deref(), args.resume.as_deref(), "scan")?;
    let mut options = ScanOptions::new(&args.folder, folder.path());
    options.shard = args.shard.unwrap_or(Shard::WHOLE);
    options.resume = args.resume.is_some();
    let with_command = |mut result: Scan| {
        result.origin.command = invocation.command.clone();
        Record::Scan(result)
    };

    let mut progress: Option<Progress> = None;
    let mut saved = Ok(());
    let outcome = vdiag_predict::scan(&session, &options, &mut |event| {
        // The clock starts only once the journal of an earlier run has been read.
        let progress = progress.get_or_insert_with(|| Progress::new(0.0));
        match event {
            Event::Scan(result) => saved = folder.save(&with_command(result.clone())),
            Event::Progress { task, done } => {
                progress.set_task(task);
                progress.set(done);
            }
            _ => {}
        }
        if saved.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    drop(progress);
    saved?;
    let result = outcome?;

    let Counts { safe, marginal, overflows, not_measured, .. } = result.counts;
    // A shard may be empty by chance. A whole folder without an image is a mistake.
    let status = Status::of(overflows > 0, not_measured > 0 || (safe + marginal == 0 && options.shard == Shard::WHOLE));
    folder.stream("images.csv", |file| write_csv(&[folder.path().into()], file, &mut |row| row))?;
    folder.conclude(&with_command(result), invocation.json).map(|()| status)
}

/// Every image of the scans in `folders`, the worst first.
pub fn write_csv(folders: &[PathBuf], out: impl Write, shown: &mut dyn FnMut(Scanned) -> Scanned) -> io::Result<()> {
    let mut csv = ScanCsv::new(out)?;
    ranked_rows(folders, &mut |row| csv.add(&shown(row)))?;
    csv.finish()
}
