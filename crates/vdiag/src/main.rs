//! The `vdiag` command: arguments, progress, output files and exit statuses. The libraries do the work.

#![allow(rustdoc::broken_intra_doc_links, reason = "the comments on arguments are their help, with brackets as typed")]

mod allocator;
mod cli;
mod commands;
mod exit;
mod interrupt;
mod invocation;
mod no_server;
mod notices;
mod output;
mod progress;
mod run_folder;
mod saver;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

fn main() -> ExitCode {
    allocator::keep_freed_memory_for_a_while();
    ExitCode::from(cli::run(std::env::args_os().collect()) as u8)
}
