//! docs/reference/commands.md is made from the parser. `VDIAG_WRITE_REFERENCE=1` makes this test write it anew.

use clap::{Arg, Command, CommandFactory};

use super::root;
use crate::cli::Cli;

const HEADING: &str = "# Commands and options

<!-- Made from the parser by: VDIAG_WRITE_REFERENCE=1 cargo test --bin vdiag reference -->

This page has what `vdiag COMMAND --help` prints. `RAYON_NUM_THREADS` limits the threads of any command.

| Exit status | Meaning |
|---|---|
| 0 | Nothing was found |
| 1 | A fault was found. That outranks a part that could not be tested |
| 2 | Bad arguments or input |
| 125 | Could not test, which `git bisect run` skips |
| 130 | Interrupted |

Every command takes these:
";

fn as_typed(arg: &Arg) -> String {
    let mut words = Vec::from_iter(arg.get_long().map(|long| format!("--{long}")));
    if arg.is_last_set() {
        words.push("--".into());
    }
    if arg.get_action().takes_values() {
        words.extend(arg.get_value_names().into_iter().flatten().map(ToString::to_string));
    }
    let short = arg.get_short().map_or(String::new(), |short| format!(", `-{short}`"));
    format!("`{}`{short}", words.join(" "))
}

fn row(arg: &Arg) -> String {
    let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
    let (mut meaning, mut default) = match help.split_once(" [default: ") {
        Some((meaning, default)) => (meaning.to_owned(), default.trim_end_matches(']').to_owned()),
        None => (help, String::new()),
    };
    if arg.get_action().takes_values() {
        let choices = Vec::from_iter(arg.get_possible_values().iter().map(|value| format!("`{}`", value.get_name())));
        if !choices.is_empty() {
            meaning += &format!(". One of {}", choices.join(", "));
        }
        default.extend(arg.get_default_values().iter().map(|value| format!("`{}`", value.display())));
    }
    let cells = [as_typed(arg), default, meaning].map(|cell| cell.replace('|', "\\|"));
    format!("| {} |\n", cells.join(" | "))
}

fn table<'a>(args: impl Iterator<Item = &'a Arg>) -> String {
    let rows = String::from_iter(args.filter(|arg| !arg.is_hide_set() && arg.get_id() != "help").map(row));
    if rows.is_empty() { rows } else { format!("\n| Argument | Default | Meaning |\n|---|---|---|\n{rows}") }
}

fn sections(parent: &Command, prefix: &str) -> String {
    let section = |command: &Command| {
        let name = format!("{prefix} {}", command.get_name());
        let about = command.get_about().map(ToString::to_string).unwrap_or_default();
        let own = command.get_arguments().filter(|arg| !arg.is_global_set());
        format!("\n## `{name}`\n\n{about}.\n{}{}", table(own), sections(command, &name))
    };
    parent.get_subcommands().filter(|command| command.get_name() != "help").map(section).collect()
}

#[test]
fn the_reference_of_commands_is_current() {
    let mut cli = Cli::command();
    cli.build();
    let page =
        HEADING.to_owned() + &table(cli.get_arguments().filter(|arg| arg.is_global_set())) + &sections(&cli, "vdiag");
    let path = root().join("docs/reference/commands.md");
    if std::env::var_os("VDIAG_WRITE_REFERENCE").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "run this test with VDIAG_WRITE_REFERENCE=1");
}
