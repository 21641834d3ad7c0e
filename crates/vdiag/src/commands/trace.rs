//! `vdiag trace`

use std::path::PathBuf;

use vdiag_experiment::{Checks, Plan, Probe, TraceOptions};
use vdiag_record::Architecture;

use super::cells;
use super::probe_args::ProbeArgs;
use super::trace_permit::TracePermit;
use crate::exit::{self, Failure, Status};
use crate::invocation::Invocation;
use crate::output::note;

const EXAMPLES: &str = "Examples:
  vdiag trace page.png -- llama-server -m model.gguf --mmproj mmproj.gguf
  vdiag trace page.png --served-model qwen2.5vl:3b -- ollama serve
  vdiag trace page.png --emulate ampere --promote v.blk.31.ffn_down -- llama-server -m model.gguf --mmproj mmproj.gguf
  vdiag trace -- llama-completion -m model.gguf -p Hello -n 20
  vdiag trace page.png -- vllm serve MODEL --dtype float16
  vdiag trace -- python caption.py";

/// Start a server, send good, suspect, good, and find the first tensor that overflows or is wrong inside it
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
pub struct Args {
    /// The suspects: images, PDFs, folders, or captured requests in JSON. Without one, the prompt is sent alone
    #[arg(value_name = "IMAGE|REQUEST")]
    images: Vec<PathBuf>,
    /// The server to start. vdiag gives the servers that it knows a port, and fills in {port} for others. Any
    /// other command is traced until it ends
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<String>,
    /// On a CPU server or in Python, compute f16 products as this GPU would: volta, turing, ampere, ada, hopper or blackwell
    #[arg(long, value_name = "GPU")]
    emulate: Option<Architecture>,
    /// Run this weight's product in f32, to confirm a fix without writing a file. May be repeated
    #[arg(long, value_name = "WEIGHT", value_delimiter = ',')]
    promote: Vec<String>,
    /// Replace the result of this weight or op by its reference, to confirm that a wrong kernel is to blame. May be repeated
    #[arg(long, value_name = "WEIGHT|OP", value_delimiter = ',')]
    recompute: Vec<String>,

    /// How results are held to their references. By default node by node, and in segments if the untraced server answers otherwise
    #[arg(long, value_name = "HOW")]
    check: Option<Check>,

    /// Save the operands of the first wrong result in the run's folder. They are computed from your request
    #[arg(long)]
    save_operands: bool,

    /// Where the command listens, if it chooses its own address
    #[arg(long)]
    url: Option<String>,
    #[command(flatten)]
    shared: ProbeArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Check {
    /// Look only for values that are not finite
    Off,
    /// Let the backends fuse nodes too, and compute everything twice
    Segments,
}

impl Args {
    pub(super) fn probe(&self) -> Probe {
        let trimmed = |names: &[String]| names.iter().map(|name| name.trim().into()).collect();
        let trace = Some(TraceOptions {
            known_untraced: None,
            emulate: self.emulate,
            promote: trimmed(&self.promote),
            checks: match self.check {
                None => Checks::NodeByNode,
                Some(Check::Off) => Checks::Off,
                Some(Check::Segments) => Checks::InSegments,
            },
            recompute: trimmed(&self.recompute),
            saves_operands: self.save_operands,
            inside: None,
        });
        Probe { trace, ..self.shared.probe(&self.images, self.url.as_deref(), &self.command) }
    }
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let probe = args.probe();
    let plan = Plan::probe(&probe)?;
    if probe.runs_once() {
        note(&format!(
            "Running {} to its end, once traced, once not, and again if a fault needs a closer look. If it is a server, put {{port}} where it takes its port.",
            args.command[0]
        ));
    }
    TracePermit::grant(&invocation.command);
    cells::run(&plan, args.shared.out.as_deref(), None, invocation)
}
