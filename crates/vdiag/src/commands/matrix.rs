//! `vdiag matrix`

use std::io::Write;
use std::path::{Path, PathBuf};

use vdiag_checkpoint::write_whole;
use vdiag_experiment::Plan;
use vdiag_record::Record;
use vdiag_record::printed::Printed;
use vdiag_report::command_line;

use super::cells;
use crate::exit::{self, Failure, Status};
use crate::invocation::Invocation;
use crate::output::{note, show};
use crate::run_folder::read_resumed;

/// Send good, suspect, good to a fresh server for each combination of settings
#[derive(clap::Args)]
#[command(after_help = format!("Examples:\n  vdiag matrix --init\n  vdiag matrix matrix.toml\n\n{}", exit::HELP))]
pub struct Args {
    /// The matrix, in TOML
    #[arg(required_unless_present = "init")]
    file: Option<PathBuf>,
    /// Write a commented file to start from, as FILE or matrix.toml, and run nothing
    #[arg(long, conflicts_with_all = ["dry_run", "resume", "out"])]
    init: bool,
    /// Check the file and print each cell's commands, and run nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on with the run saved in this folder. Fully measured cells are kept
    #[arg(long, value_name = "DIR", conflicts_with = "dry_run")]
    resume: Option<PathBuf>,
    /// Where to save result.json, report.html and the logs [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let file = args.file.as_deref().unwrap_or(Path::new("matrix.toml"));
    if args.init {
        return init(file);
    }
    let plan = Plan::read(file)?;
    if args.dry_run {
        plan.warnings().iter().for_each(|warning| note(&format!("warning: {warning}")));
        show(&Printed::DryRun(plan.dry_run()), invocation.json)?;
        return Ok(Status::NothingFound);
    }
    let resumed = match read_resumed(args.resume.as_deref())? {
        (Some(folder), Some(Record::Matrix(saved))) => Some((folder, Some(saved))),
        (Some(folder), Some(_)) => return Err(Failure::bad_file(&folder, "this is not the result of a matrix")),
        (folder, _) => folder.map(|folder| (folder, None)),
    };
    let command = vec!["vdiag".into(), "matrix".into(), file.display().to_string()];
    cells::run(&plan, args.out.as_deref(), resumed, &Invocation { command, ..*invocation })
}

fn init(file: &Path) -> Result<Status, Failure> {
    if file.symlink_metadata().is_ok() {
        return Err(Failure::bad_file(file, "this exists already; name another file"));
    }
    let written = write_whole(file, |file| file.write_all(include_bytes!("../../templates/matrix.toml")));
    written.map_err(|error| Failure::bad_file(file, format!("cannot be written: {error}")))?;
    let next = command_line(&["vdiag", "matrix", &file.display().to_string(), "--dry-run"].map(String::from));
    note(&format!("Wrote {}. Edit it, and check it with: {next}", file.display()));
    Ok(Status::NothingFound)
}
