//! `vdiag report`

use std::fs;
use std::path::PathBuf;

use clap::ValueEnum;
use vdiag_report::render;

use crate::exit::{Failure, Status};
use crate::output::{announce, print};
use crate::run_folder::{read_result, write_whole};

/// Show saved runs as HTML, Markdown or CSV
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag report reports/20260101-120000-matrix --format markdown")]
pub struct Args {
    /// Folders that hold a result.json
    #[arg(required = true, value_name = "RUN_DIR")]
    runs: Vec<PathBuf>,
    /// HTML is written into each run's folder. The others are printed
    #[arg(long, value_enum, default_value = "html", ignore_case = true)]
    format: Format,
    /// Write report.html, report.md or report.csv into this folder instead
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Html,
    #[value(alias = "md")]
    Markdown,
    Csv,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let (format, file) = match args.format {
        Format::Html => (vdiag_report::Format::Html, "report.html"),
        Format::Markdown => (vdiag_report::Format::Markdown, "report.md"),
        Format::Csv => (vdiag_report::Format::Csv, "report.csv"),
    };
    let mut outputs = Vec::<(Option<PathBuf>, String)>::new();
    for run in &args.runs {
        let (folder, record) = read_result(run)?;
        if json {
            print(&record.to_json())?;
            continue;
        }
        let text =
            render(&record, format).ok_or_else(|| Failure::bad_file(run, "this kind of result has no report"))?;
        let place = args.out.clone().or((args.format == Format::Html).then_some(folder));
        match (outputs.iter_mut().find(|(earlier, _)| *earlier == place), args.format) {
            (None, _) => outputs.push((place, text)),
            (Some((_, all)), Format::Markdown) => *all += &format!("\n{text}"),
            (Some((_, all)), Format::Csv) if all.lines().next() == text.lines().next() => {
                *all += text.split_once('\n').unwrap_or_default().1
            }
            (Some(_), _) => {
                return Err(Failure::bad_file(
                    run,
                    "this run cannot share one file with those before it; report it alone",
                ));
            }
        }
    }
    for (place, text) in outputs {
        let Some(folder) = place else { return print(&text).map(|()| Status::NothingFound) };
        let written = fs::create_dir_all(&folder).and_then(|()| write_whole(&folder.join(file), text.as_bytes()));
        written.map_err(|error| Failure::bad_file(&folder, format!("cannot save there ({error})")))?;
        announce(&folder.join(file), false)?;
    }
    Ok(Status::NothingFound)
}
