//! `vdiag probe`

use std::path::PathBuf;

use vdiag_experiment::Plan;

use super::drive::drive;
use super::server_args::ServerArgs;
use crate::exit::{self, Failure, Status};
use crate::run_folder::typed_command;

/// Send good, suspect, good to a running server, for each image
#[derive(clap::Args)]
#[command(after_help = format!("Example: vdiag probe page.png --url 127.0.0.1:11434 --served-model qwen2.5vl:3b\n\n{}", exit::HELP))]
pub struct Args {
    /// The suspects. Their bytes are sent as they are
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// The server's address
    #[arg(long)]
    url: String,
    /// The model's name on the server [default: its only one]
    #[arg(long, short = 'm', value_name = "NAME", visible_alias = "model")]
    served_model: Option<String>,
    /// Where to save result.json and report.html [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let mut probe = args.server.probe(&args.url, args.served_model.as_ref());
    probe.suspects = args.images.clone();
    drive(&Plan::probe(&probe)?, typed_command(), args.out.as_deref(), None, json)
}
