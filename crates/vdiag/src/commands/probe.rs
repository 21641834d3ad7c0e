//! `vdiag probe`

use std::path::PathBuf;

use vdiag_experiment::Plan;
use vdiag_probe::HostAddress;

use super::cells;
use super::model_args::PixelArgs;
use super::probe_args::ProbeArgs;
use crate::exit::{self, Failure, Status};
use crate::invocation::Invocation;

const EXAMPLES: &str = "Examples:
  vdiag probe --url 127.0.0.1:8080
  vdiag probe page.png --url 127.0.0.1:11434 --served-model qwen2.5vl:3b
  vdiag probe request.json --url 127.0.0.1:11434
  vdiag probe page.png --url 127.0.0.1:8080 --sequence token-count --weights mmproj.gguf";

/// Send good, suspect, good to a running server for each image, or with no image give it a check-up
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
pub struct Args {
    /// The suspects: images, PDFs, folders, or captured requests in JSON. Images and requests are sent as they are
    #[arg(value_name = "IMAGE|REQUEST")]
    images: Vec<PathBuf>,
    /// A server to start, in place of a running one. vdiag gives llama-server and `ollama serve` a port, and fills in
    /// {port} for others
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    /// The server's address
    #[arg(long, required_unless_present = "command")]
    url: Option<String>,
    #[command(flatten)]
    shared: ProbeArgs,
    /// The address on which images are served [default: 127.0.0.1, on a free port]
    #[arg(long, value_name = "IP[:PORT]", help_heading = "For delivery")]
    serve_on: Option<String>,
    /// The name by which the server reaches that address, if it has another
    #[arg(long, value_name = "HOST", help_heading = "For delivery")]
    serve_as: Option<String>,
    /// The served model, as `vdiag tokens --model` takes it. Only its settings are read
    #[arg(long, value_name = "MODEL", help_heading = "For token-count")]
    weights: Option<String>,
    /// The profile that the counts are held to [default: whichever of the server's own fits best]
    #[arg(long, short, help_heading = "For token-count")]
    engine: Option<String>,
    #[command(flatten, next_help_heading = "For token-count")]
    pixels: PixelArgs,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let mut probe = args.shared.probe(&args.images, args.url.as_deref(), &args.command);
    probe.requests.image_host =
        HostAddress::parse(args.serve_on.as_deref(), args.serve_as.as_deref()).map_err(Failure::bad_input)?;
    probe.requests.weights.model = args.weights.clone();
    probe.requests.weights.options.engine =
        args.engine.as_ref().map(|name| vdiag_predict::find_engine(name.trim(), "".as_ref())).transpose()?;
    args.pixels.apply(&mut probe.requests.weights.options);
    cells::run(&Plan::probe(&probe)?, args.shared.out.as_deref(), None, invocation)
}
