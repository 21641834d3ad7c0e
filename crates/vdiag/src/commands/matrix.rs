//! `vdiag matrix`

use std::path::{Path, PathBuf};

use serde_json::json;
use vdiag_experiment::{Plan, Rehearsal};
use vdiag_record::{Record, SCHEMA, label};
use vdiag_report::{command_line, printable};

use super::drive::drive;
use crate::exit::{self, Failure, Status};
use crate::output::{note, print};
use crate::run_folder::read_result;
use crate::whole_file::write_whole;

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

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let file = args.file.as_deref().unwrap_or(Path::new("matrix.toml"));
    if args.init {
        return init(file);
    }
    let plan = Plan::read(file)?;
    if args.dry_run {
        plan.warnings().iter().for_each(|warning| note(&format!("warning: {warning}")));
        print(&if json {
            rehearsal_json(&plan)
        } else {
            plan.rehearse().zip(1..).map(|(cell, number)| describe(&plan, &cell, number)).collect()
        })?;
        return Ok(Status::NothingFound);
    }
    let resumed = match args.resume.as_deref().map(read_result).transpose()? {
        Some((folder, Record::Matrix(saved))) => Some((folder, saved)),
        Some((folder, _)) => return Err(Failure::bad_file(&folder, "this is not the result of a matrix")),
        None => None,
    };
    let command = vec!["vdiag".into(), "matrix".into(), file.display().to_string()];
    drive(&plan, command, args.out.as_deref(), resumed, json)
}

fn init(file: &Path) -> Result<Status, Failure> {
    if file.symlink_metadata().is_ok() {
        return Err(Failure::bad_file(file, "this exists already; name another file"));
    }
    let written = write_whole(file, include_bytes!("../../templates/matrix.toml"));
    written.map_err(|error| Failure::bad_file(file, format!("cannot be written: {error}")))?;
    let next = command_line(&["vdiag", "matrix", &file.display().to_string(), "--dry-run"].map(String::from));
    note(&format!("Wrote {}. Edit it, and check it with: {next}", file.display()));
    Ok(Status::NothingFound)
}

fn describe(plan: &Plan, cell: &Rehearsal, number: usize) -> String {
    let labels: Vec<String> =
        plan.axes().iter().filter_map(|axis| Some(format!("{axis} = {}", label(cell.axes.get(axis)?)))).collect();
    let mut lines = vec![format!("Cell {number}: {}", labels.join(", "))];
    let mut add = |purpose: &str, text: String| lines.push(format!("  {purpose:<7}{text}"));
    for (name, value) in &cell.env {
        match value {
            Some(value) => add("env", command_line(&[format!("{name}={value}")])),
            None => add("unset", name.clone()),
        }
    }
    cell.commands.iter().for_each(|(purpose, words)| add(purpose, command_line(words)));
    cell.url.iter().for_each(|url| add("url", url.clone()));
    cell.tower.iter().for_each(|model| add("tower", model.clone()));
    let images = cell.steps.iter().map(|step| step.request.image.as_deref().unwrap_or("text"));
    add("send", cell.check.map_or(Vec::from_iter(images).join("; "), |check| format!("the requests of {check}")));
    if let Some(step) = cell.steps.first() {
        add("ask", format!("{:?} with {}", step.request.prompt, json!(step.request.options)));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn rehearsal_json(plan: &Plan) -> String {
    let cell = |cell: Rehearsal| {
        let commands: Vec<_> =
            cell.commands.iter().map(|(purpose, words)| json!({"purpose": purpose, "command": words})).collect();
        let requests: Vec<_> = cell.steps.iter().map(|step| &step.request).collect();
        json!({"axes": cell.axes, "env": cell.env, "commands": commands, "url": cell.url, "tower": cell.tower, "requests": requests, "check": cell.check})
    };
    format!(
        "{:#}\n",
        json!({"schema": SCHEMA, "kind": "dry-run", "cells": plan.rehearse().map(cell).collect::<Vec<_>>()})
    )
}
