//! Holds the commands and flags to the list that the release had.

use std::collections::BTreeSet;

use clap::{Arg, Command, CommandFactory};

use super::root;
use crate::cli::Cli;

/// A line with one of these words forbids something. Any other line allows something.
const RESTRICTIONS: [&str; 2] = [" is required", " conflicts with "];

fn name_of(arg: &Arg) -> String {
    match (arg.get_long(), arg.get_index()) {
        (Some(long), _) => format!("--{long}"),
        (None, index) => format!("argument-{}", index.unwrap_or_default()),
    }
}

fn describe_arg(command: &Command, arg: &Arg) -> Vec<String> {
    let values = arg.get_num_args().expect("the command is built");
    let mut facts = vec![if values.takes_values() { "takes a value" } else { "is a switch" }.to_owned()];
    if values.max_values() > 1 || matches!(arg.get_action(), clap::ArgAction::Append) {
        facts.push("may be repeated".into());
    }
    if arg.is_required_set() {
        facts.push("is required".into());
    }
    facts.extend(arg.get_short().map(|short| format!("is also -{short}")));
    facts.extend(arg.get_all_aliases().into_iter().flatten().map(|alias| format!("is also --{alias}")));
    facts.extend(arg.get_value_delimiter().map(|delimiter| format!("is split at {delimiter}")));
    facts.extend(arg.get_default_values().iter().map(|value| format!("is {} by default", value.display())));
    for value in arg.get_possible_values() {
        facts.extend(value.get_name_and_aliases().map(|name| format!("may be {name}")));
    }
    if !arg.is_global_set() {
        let conflicts = command.get_arg_conflicts_with(arg);
        facts.extend(conflicts.into_iter().map(|other| format!("conflicts with {}", name_of(other))));
    }
    facts
}

fn describe(path: &str, command: &Command, lines: &mut BTreeSet<String>) {
    lines.insert(format!("{path} exists"));
    lines.extend(command.get_all_aliases().map(|alias| format!("{path} is also {alias}")));
    for arg in command.get_arguments() {
        lines.extend(describe_arg(command, arg).iter().map(|fact| format!("{path} {} {fact}", name_of(arg))));
    }
    for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
        describe(&format!("{path} {}", inner.get_name()), inner, lines);
    }
}

#[test]
fn every_released_command_and_flag_is_still_taken() {
    let mut command = Cli::command();
    command.build();
    let mut today = BTreeSet::new();
    describe("vdiag", &command, &mut today);

    let file = root().join("tests/fixtures/released/commands.txt");
    if std::env::var_os("VDIAG_RECORD_RELEASE").is_some() {
        std::fs::write(&file, today.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
        panic!("recorded; run this again without VDIAG_RECORD_RELEASE");
    }
    let released: BTreeSet<String> = std::fs::read_to_string(file).unwrap().lines().map(Into::into).collect();
    let is_restriction = |line: &str| RESTRICTIONS.iter().any(|words| line.contains(words));
    let was_released = |subject: &str| released.iter().any(|line| line.starts_with(&format!("{subject} ")));
    // A new command may demand what it likes, and a new flag may conflict with any other.
    let binds_the_release = |line: &str| {
        let command = line.split(" --").next().unwrap().split(" argument-").next().unwrap();
        match line.split_once(" conflicts with ") {
            Some((flag, other)) => was_released(flag) && was_released(&format!("{command} {other}")),
            None => was_released(command),
        }
    };

    let lost: Vec<_> = released.difference(&today).filter(|line| !is_restriction(line)).collect();
    assert!(lost.is_empty(), "no longer true: {lost:#?}");
    let added: Vec<_> =
        today.difference(&released).filter(|line| is_restriction(line) && binds_the_release(line)).collect();
    assert!(added.is_empty(), "new restrictions: {added:#?}");
}
