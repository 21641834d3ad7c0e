//! From a command line to the command that runs it.

use std::ffi::OsString;

use clap::builder::{PathBufValueParser, TypedValueParser, ValueParser};
use clap::error::ErrorKind;
use clap::{Arg, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::commands::{
    activations, bisect, classify, compare, completions, diagnose, doctor, guard, hunt, matrix, pattern, probe, repair,
    report, scan, tokens, trace,
};
use crate::exit::{self, Status};
use crate::invocation::Invocation;
use crate::no_server;
use crate::output::note;

/// Finds out why a model server answers garbage or wrongly, down to the f16 matrix product that overflows.
#[derive(Parser)]
#[command(version, after_help = format!("Example: vdiag diagnose page.png -- llama-server -m model.gguf --mmproj mmproj.gguf\n\n{}", exit::HELP))]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON, and nothing else
    #[arg(long, global = true)]
    json: bool,
    /// Show every row of each table, and every request and reply
    #[arg(long, global = true)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    Diagnose(Box<diagnose::Args>),
    Guard(guard::Args),
    Compare(Box<compare::Args>),
    Activations(activations::Args),
    Tokens(tokens::Args),
    Probe(Box<probe::Args>),
    Trace(Box<trace::Args>),
    Matrix(matrix::Args),
    Bisect(Box<bisect::Args>),
    Hunt(Box<hunt::Args>),
    Scan(Box<scan::Args>),
    Repair(repair::Args),
    Classify(classify::Args),
    Pattern(pattern::Args),
    Report(report::Args),
    Doctor(doctor::Args),
    Completions(completions::Args),
}

/// The help lists the commands by what a person wants to do.
const GROUPS: [(&str, &[&str]); 6] = [
    ("Commands for a server that answers garbage:", &["diagnose", "guard"]),
    ("Commands to find out which images fail:", &["probe", "scan", "classify"]),
    ("Commands to find the cause, step by step:", &["compare", "trace", "activations", "bisect", "matrix", "tokens"]),
    ("Commands to fix it:", &["repair"]),
    ("Commands to report it:", &["report", "hunt", "pattern"]),
    ("Commands to set vdiag up:", &["doctor", "completions"]),
];

/// clap has one heading for all subcommands, so it lists each group by itself.
fn with_grouped_help(command: clap::Command) -> clap::Command {
    let header = *command.get_styles().get_header();
    let list = |(title, names): &(&str, &[&str])| {
        let members = names.iter().filter_map(|name| command.find_subcommand(name)).zip(0..);
        let members = members.map(|(member, place)| member.clone().display_order(place));
        let mut group = clap::Command::new("vdiag").subcommands(members).disable_help_subcommand(true);
        group = group.help_template("{subcommands}");
        format!("{header}{title}{header:#}\n{}\n", group.render_help().ansi())
    };
    let groups = String::from_iter(GROUPS.iter().map(list));
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{groups}{header}Options:{header:#}\n{{options}}{{after-help}}"
    ))
}

/// Lets every path start with `~`.
fn with_home_in_paths(command: clap::Command) -> clap::Command {
    let expand = |arg: Arg| {
        let is_path = arg.get_value_parser().type_id() == ValueParser::path_buf().type_id();
        if is_path { arg.value_parser(PathBufValueParser::new().map(vdiag_checkpoint::expand_home)) } else { arg }
    };
    command.mut_args(expand).mut_subcommands(with_home_in_paths)
}

/// `arguments` start with the program's name.
pub fn parse(arguments: &[OsString]) -> Result<Cli, clap::Error> {
    Cli::from_arg_matches(&with_home_in_paths(with_grouped_help(Cli::command())).try_get_matches_from(arguments)?)
}

/// It leaves nothing behind in the process, so one job can follow another.
pub fn run(arguments: Vec<OsString>) -> Status {
    let Cli { command, json, verbose } = match parse(&arguments) {
        Ok(cli) => cli,
        Err(error) => {
            if error.kind() == ErrorKind::MissingRequiredArgument
                && let Some(advice) = no_server::advice(&arguments, |words| parse(words).is_ok())
            {
                format!("error: {advice}").lines().for_each(note);
                return Status::BadInput;
            }
            // There is nowhere left to report a failure to.
            let _ = error.print();
            return if error.use_stderr() { Status::BadInput } else { Status::NothingFound };
        }
    };
    let invocation = Invocation::new(&arguments, json, verbose);
    let outcome = match command {
        Command::Guard(args) => guard::run(&args, &invocation),
        Command::Compare(args) => compare::run(&args, &invocation),
        Command::Diagnose(args) => diagnose::run(&args, &invocation),
        Command::Activations(args) => activations::run(&args, &invocation),
        Command::Tokens(args) => tokens::run(&args, &invocation),
        Command::Probe(args) => probe::run(&args, &invocation),
        Command::Trace(args) => trace::run(&args, &invocation),
        Command::Matrix(args) => matrix::run(&args, &invocation),
        Command::Bisect(args) => bisect::run(&args, &invocation),
        Command::Hunt(args) => hunt::run(&args, &invocation),
        Command::Scan(args) => scan::run(&args, &invocation),
        Command::Repair(args) => repair::run(&args, &invocation),
        Command::Classify(args) => classify::run(&args, &invocation),
        Command::Report(args) => report::run(&args, &invocation),
        Command::Pattern(args) => pattern::run(&args, &invocation),
        Command::Doctor(args) => doctor::run(&args, &invocation),
        Command::Completions(args) => completions::run(&args, Cli::command()),
    };
    outcome.unwrap_or_else(|failure| {
        note(&format!("error: {}", failure.message));
        failure.status
    })
}
