//! `vdiag scan`

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use vdiag_experiment::{Scanner, Shard, ranked_rows};
use vdiag_record::{Counts, Record, Scan, Scanned};
use vdiag_report::ScanCsv;

use super::bench_args::BenchArgs;
use crate::exit::{self, Failure, Status};
use crate::progress::Progress;
use crate::run_folder::{RunFolder, origin};
use crate::whole_file::stream_whole;

/// How often the summary is saved. Each image is in the journal at once.
const SAVES_APART: Duration = Duration::from_secs(30);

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
    tower: BenchArgs,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    if !args.folder.is_dir() {
        let reason =
            if args.folder.exists() { "this is no folder; `vdiag activations` takes files" } else { "no such folder" };
        return Err(Failure::bad_file(&args.folder, reason));
    }
    let (started, bench) = (Timestamp::now(), args.tower.open(args.tower.find()?)?);
    let folder =
        RunFolder::resume(args.resume.as_deref().or(args.out.as_deref()), args.resume.as_deref(), "scan", started)?;
    let shard = args.shard.unwrap_or(Shard::WHOLE);
    let mut scanner = Scanner::new(&bench, &args.folder, shard, folder.path(), args.resume.is_some())?;
    let record = |scanner: &mut Scanner| Record::Scan(Scan { origin: origin(started), ..scanner.result() });

    folder.keep(&record(&mut scanner))?;
    let (pending, mut progress, mut saved, mut done) = (scanner.pending(), Progress::new(0.0), Instant::now(), 0);
    while let Some(name) = scanner.step()? {
        done += 1;
        progress.set_task(&format!("file {done} of {pending}, {name}"));
        progress.set(done as f64 / pending.max(done) as f64);
        if saved.elapsed() >= SAVES_APART {
            folder.keep(&record(&mut scanner))?;
            saved = Instant::now();
        }
    }
    drop(progress);

    let csv = folder.path().join("images.csv");
    stream_whole(&csv, |file| write_csv(&[folder.path().into()], file, &mut |row| row))
        .map_err(|error| Failure::could_not_test(format!("cannot write {}: {error}", csv.display())))?;
    folder.conclude(&record(&mut scanner), json)?;
    let Counts { safe, marginal, overflows, not_measured, .. } = scanner.result().counts;
    // A shard may be empty by chance. A whole folder without an image is a mistake.
    Ok(Status::of(overflows > 0, not_measured > 0 || (safe + marginal == 0 && shard == Shard::WHOLE)))
}

/// Every image of the scans in `folders`, the worst first.
pub fn write_csv(folders: &[PathBuf], out: impl Write, shown: &mut dyn FnMut(Scanned) -> Scanned) -> io::Result<()> {
    let mut csv = ScanCsv::new(out)?;
    ranked_rows(folders, &mut |row| csv.add(&shown(row)))?;
    csv.finish()
}
