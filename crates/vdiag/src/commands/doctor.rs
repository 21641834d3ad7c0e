//! `vdiag doctor`

use std::path::PathBuf;

use vdiag_predict::{Device, DeviceOptions};
use vdiag_record::printed::Printed;

use crate::exit::{Failure, Status};
use crate::invocation::Invocation;
use crate::output::show;

/// Show what this machine can do, test its GPUs, and check the arithmetic against stored vectors
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag doctor --vectors vectors/")]
pub struct Args {
    /// Replay the tensor-core vectors (.safetensors) in this folder, and compare bit for bit
    #[arg(long, value_name = "DIR")]
    vectors: Option<PathBuf>,
    /// Which GPUs to test: auto for all that there are, cuda[:N] for one that must be there, or cpu for none
    #[arg(long, default_value = "auto")]
    device: Device,
    /// The cuBLAS library to test, or its folder
    #[arg(long, value_name = "PATH")]
    cublas: Option<PathBuf>,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let options = DeviceOptions { device: args.device, cublas: args.cublas.clone(), ..DeviceOptions::default() };
    let result = vdiag_predict::doctor(&options, args.vectors.as_deref())?;

    // A machine without a GPU is in order, unless one was asked for.
    let is_wanted = matches!(args.device, Device::Cuda(_)) || args.cublas.is_some();
    let is_untested = result.gpus.iter().any(|test| test.error.is_some() && (is_wanted || test.gpu.is_some()));
    let has_failed = result.gpus.iter().flat_map(|test| &test.trials).any(|trial| trial.failure.is_some());
    let differs = result.vectors.as_ref().is_some_and(|vectors| vectors.matched < vectors.rows);
    show(&Printed::Doctor(result), invocation.json).map(|()| Status::of(differs || has_failed, is_untested))
}
