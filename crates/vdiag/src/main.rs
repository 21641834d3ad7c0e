//! The `vdiag` command: arguments, progress and exit statuses.

mod commands;
mod exit;
mod output;
mod progress;
mod run_folder;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{
    activations, bisect, classify, doctor, hunt, matrix, pattern, probe, repair, report, scan, tokens,
};

/// A tower frees and asks for large buffers all the time. The system's allocator hands each back to the
/// kernel, and the page faults then cost a tenth of the run.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Finds the f16 matrix product that makes a vision-language model answer garbage.
#[derive(Parser)]
#[command(version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON, and nothing else
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    Activations(activations::Args),
    Tokens(tokens::Args),
    Probe(Box<probe::Args>),
    Matrix(matrix::Args),
    Bisect(Box<bisect::Args>),
    Hunt(Box<hunt::Args>),
    Scan(scan::Args),
    Repair(repair::Args),
    Classify(classify::Args),
    Pattern(pattern::Args),
    Report(report::Args),
    Doctor(doctor::Args),
}

fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse();
    let outcome = match command {
        Command::Activations(args) => activations::run(&args, json),
        Command::Tokens(args) => tokens::run(&args, json),
        Command::Probe(args) => probe::run(&args, json),
        Command::Matrix(args) => matrix::run(&args, json),
        Command::Bisect(args) => bisect::run(&args, json),
        Command::Hunt(args) => hunt::run(&args, json),
        Command::Scan(args) => scan::run(&args, json),
        Command::Repair(args) => repair::run(&args, json),
        Command::Classify(args) => classify::run(&args, json),
        Command::Report(args) => report::run(&args, json),
        Command::Pattern(args) => pattern::run(&args, json),
        Command::Doctor(args) => doctor::run(&args, json),
    };
    let status = outcome.unwrap_or_else(|failure| {
        output::note(&format!("error: {}", failure.message));
        failure.status
    });
    ExitCode::from(status as u8)
}
