//! The commands in the manual and in the help parse as they stand, with no argument missing.

use std::ffi::OsString;

use clap::CommandFactory;

use super::root;
use crate::cli::{Cli, parse};

/// The commands of vdiag among some lines of shell.
fn commands(script: &str) -> Vec<Vec<OsString>> {
    let script =
        script.replace("\\\n", " ").replace("$TOWER", "--model m.gguf").replace("cargo run --release --", "vdiag");
    let commands = script.lines().flat_map(|line| line.split(['#', '>']).next().unwrap().split("&&"));
    let words = commands.map(|command| {
        let words = shlex::split(command).unwrap_or_else(|| command.split_whitespace().map(Into::into).collect());
        words.into_iter().map(OsString::from).collect::<Vec<_>>()
    });
    words.filter(|words| words.len() > 1 && words[0] == "vdiag").collect()
}

fn refusals(commands: &[Vec<OsString>]) -> Vec<String> {
    let refused =
        commands.iter().filter_map(|words| Some((words, parse(words).err().filter(clap::Error::use_stderr)?)));
    refused.map(|(words, error)| format!("{words:?}: {error}")).collect()
}

fn examples(command: &clap::Command) -> String {
    let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    help.replace("Example:", "") + "\n" + &command.get_subcommands().map(examples).collect::<String>()
}

#[test]
fn every_command_parses() {
    let mut pages: Vec<_> =
        walkdir::WalkDir::new(root().join("docs")).into_iter().map(|file| file.unwrap().into_path()).collect();
    pages.push(root().join("README.md"));
    let mut all = commands(&examples(&Cli::command()));
    assert!(all.len() > 20, "{}", all.len());
    for page in pages.iter().filter(|path| path.extension().is_some_and(|extension| extension == "md")) {
        let text = std::fs::read_to_string(page).unwrap();
        all.extend(
            text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix("sh\n")).flat_map(commands),
        );
    }
    assert!(all.len() > 55, "{}", all.len());
    assert_eq!(refusals(&all), Vec::<String>::new());
}

#[test]
fn a_missing_argument_is_noticed() {
    let incomplete = commands("vdiag activations --model m.gguf && vdiag probe page.png # no --url");
    assert_eq!(refusals(&incomplete).len(), 2);
}
