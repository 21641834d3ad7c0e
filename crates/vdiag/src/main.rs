//! The `vdiag` command: arguments, progress and exit statuses.

mod commands;
mod exit;
mod output;
mod progress;
#[cfg(test)]
mod released_flags;
mod run_folder;
mod whole_file;

use std::process::ExitCode;

use clap::builder::{PathBufValueParser, TypedValueParser, ValueParser};
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    activations, bisect, classify, completions, doctor, hunt, matrix, pattern, probe, repair, report, scan, tokens,
};

/// A tower frees and asks for large buffers all the time. The system's allocator hands each back to the
/// kernel, and the page faults then cost a tenth of the run.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Finds the f16 matrix product that makes a vision-language model answer garbage.
#[derive(Parser)]
#[command(version, after_help = format!("Example: vdiag activations page.png --model ollama:qwen2.5vl:3b\n\n{}", exit::HELP))]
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
    Completions(completions::Args),
}

/// Lets every path start with `~`.
fn with_home_in_paths(command: clap::Command) -> clap::Command {
    let expand = |arg: Arg| match arg.get_value_parser().type_id() == ValueParser::path_buf().type_id() {
        true => arg.value_parser(PathBufValueParser::new().map(vdiag_checkpoint::expand_home)),
        false => arg,
    };
    command.mut_args(expand).mut_subcommands(with_home_in_paths)
}

fn main() -> ExitCode {
    let matches = with_home_in_paths(Cli::command()).get_matches();
    let Cli { command, json } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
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
        Command::Completions(args) => completions::run(&args, Cli::command()),
    };
    let status = outcome.unwrap_or_else(|failure| {
        output::note(&format!("error: {}", failure.message));
        failure.status
    });
    ExitCode::from(status as u8)
}
