//! `vdiag report`

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use clap::ValueEnum;
use vdiag_checkpoint::write_whole;
use vdiag_record::Record;
use vdiag_report::{Redactor, join, render};

use super::scan::write_csv;
use crate::exit::{Failure, Status};
use crate::invocation::Invocation;
use crate::output::{self, announce, note, print};
use crate::run_folder::{RunFolder, read_result};

/// Show saved runs as HTML, Markdown, CSV or JUnit XML. Several are joined into one page: symptom, cause, fix
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag report reports/*-probe reports/*-activations --format markdown --redact")]
pub struct Args {
    /// Folders that hold a result.json. The shards of a scan are merged
    #[arg(required = true, value_name = "RUN_DIR")]
    runs: Vec<PathBuf>,
    /// HTML is saved, and the others are printed. Markdown and JUnit leave out pictures, and what looks like a secret or a home path
    #[arg(long, value_enum, default_value = "html", ignore_case = true)]
    format: Format,
    /// Keep only what is known to be safe to post: figures, letters, and the names of tensors, servers and settings
    #[arg(long)]
    redact: bool,
    /// Write report.html, report.md, report.csv or report.xml into this folder
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
    Csv,
    Junit,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let (folders, mut records) = read_runs(&args.runs)?;
    // No single shard can tell that all of them together found nothing.
    let is_an_empty_set = |record: &Record| matches!(record, Record::Scan(scan) if scan.shard_count > 1 && scan.is_empty() && scan.missing_shards().next().is_none());
    let status = Status::of(false, records.iter().any(is_an_empty_set));
    let home = std::env::home_dir().map(|home| home.to_string_lossy().into_owned());
    let mut redactor = Redactor::new(home.as_deref(), args.redact);
    if args.redact || (matches!(args.format, Format::Markdown | Format::Junit) && !invocation.json) {
        records = redactor.records(&records);
    }
    if invocation.json {
        return records.iter().try_for_each(|record| print(&record.to_json())).map(|()| status);
    }

    let (format, name) = match args.format {
        Format::Html => (vdiag_report::Format::Html, "report.html"),
        Format::Markdown => (vdiag_report::Format::Markdown, "report.md"),
        Format::Csv => (vdiag_report::Format::Csv, "report.csv"),
        Format::Junit => (vdiag_report::Format::Junit, "report.xml"),
    };
    // A scan's CSV is too long to hold in memory.
    let text = match &records[..] {
        [Record::Scan(_)] if args.format == Format::Csv => None,
        [only] => render(only, format),
        several => Some(
            join(several, format)
                .ok_or_else(|| Failure::bad_input("these runs have different columns; make a CSV of each alone"))?,
        ),
    };
    let mut write = |out: &mut dyn Write| match (&text, &records[..]) {
        (None, [Record::Scan(scan)]) => {
            write_csv(scan, &folders, out, &mut |row| if args.redact { redactor.row(row) } else { row })
        }
        _ => out.write_all(text.as_deref().unwrap_or_default().as_bytes()),
    };

    let path = match (&args.out, &folders[..]) {
        (Some(folder), _) => folder.join(name),
        _ if args.format != Format::Html => return output::stream(write).map(|()| status),
        (None, [own]) => own.join(if args.redact { "report-redacted.html" } else { name }),
        (None, _) => RunFolder::create(None, "report")?.report(),
    };
    let folder = path.parent().expect("it has a file name");
    let written = fs::create_dir_all(folder).and_then(|()| write_whole(&path, |file| write(file)));
    written.map_err(|error| Failure::bad_file(folder, format!("cannot save there ({error})")))?;
    announce(&path, false).map(|()| status)
}

/// Every folder, and the records with the shards of a scan merged.
fn read_runs(runs: &[PathBuf]) -> Result<(Vec<PathBuf>, Vec<Record>), Failure> {
    let mut folders = Vec::new();
    let mut records = Vec::new();
    for run in runs {
        let (folder, record) = read_result(run)?;
        folders.push(folder);
        let sharded = records.iter_mut().find_map(|earlier| match earlier {
            Record::Scan(scan) if scan.shard_count > 1 => Some(scan),
            _ => None,
        });
        match (record, sharded) {
            (Record::Scan(shard), Some(scan)) if shard.shard_count > 1 => {
                scan.merge(shard).map_err(|reason| Failure::bad_file(run, reason))?
            }
            (record, _) => records.push(record),
        }
    }
    for record in &records {
        if let Record::Scan(scan) = record {
            output::terminal().gaps(scan).iter().for_each(|gap| note(&format!("warning: {gap}")));
        }
    }
    Ok((folders, records))
}
