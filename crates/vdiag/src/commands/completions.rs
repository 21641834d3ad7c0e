//! `vdiag completions`

use clap_complete::Shell;

use crate::exit::{Failure, Status};
use crate::output::print;

/// Print a script that lets a shell complete vdiag's commands and options
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag completions bash > ~/.local/share/bash-completion/completions/vdiag")]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args, mut vdiag: clap::Command) -> Result<Status, Failure> {
    // Given standard output itself, the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut vdiag, "vdiag", &mut script);
    print(&String::from_utf8_lossy(&script)).map(|()| Status::NothingFound)
}
