//! The options that say how to run a tower.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use vdiag_experiment::{Choice, Device, Machine};
use vdiag_record::Scale;
use vdiag_tower::{Architecture, Compute, Options};

use crate::exit::Failure;
use crate::output::note;

#[derive(clap::Args)]
pub struct TowerArgs {
    /// The lanes to run: f16, bf16, f32, f16-forced, f16-acc32 or tf32
    #[arg(long, value_name = "TYPES", value_delimiter = ',', default_value = "f16,bf16,f32")]
    compute: Vec<Compute>,
    #[command(flatten)]
    pub rest: MachineArgs,
}

/// All but the lanes, for commands that choose their own.
#[derive(clap::Args)]
pub struct MachineArgs {
    /// Where to run: cpu, cuda[:N], or auto for a GPU that passes its self-test and else the CPU
    #[arg(long, default_value = "auto")]
    device: Device,
    /// The cuBLAS library to use, or its folder [default: from a toolkit, a pip wheel or Ollama]
    #[arg(long, value_name = "PATH")]
    cublas: Option<PathBuf>,
    /// The GPU generation that the CPU emulates, or x86 for ggml's CPU path [default: ampere]
    #[arg(long, value_name = "HARDWARE", ignore_case = true, value_parser = architecture())]
    emulate: Option<Architecture>,
    /// Make every f16 product bit-exact per instruction, not only those that could overflow (slower)
    #[arg(long)]
    exact: bool,
    /// A what-if: multiply one GEMM's weights, as in blocks.11.mlp.down=128. May be repeated
    #[arg(long, value_name = "GEMM=FACTOR")]
    scale: Vec<Scale>,
    /// The share of the f16 ceiling from which an image is marginal
    #[arg(long, value_name = "SHARE", default_value_t = Options::default().margin, value_parser = Options::parse_margin)]
    margin: f32,
}

impl MachineArgs {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        (options.margin, options.scales) = (self.margin, self.scale.clone());
        options
    }

    /// Opens the device, and says what `auto` chose.
    pub fn machine(&self) -> Result<Machine, Failure> {
        let mut choice = Choice::default();
        (choice.device, choice.emulate, choice.exact, choice.cublas) =
            (self.device, self.emulate, self.exact, self.cublas.clone());
        let machine = choice.open()?;
        match (machine.why_not_a_card(), machine.device().gpu) {
            (Some(reason), _) => note(&format!("Using the CPU, since {reason}")),
            (None, Some(gpu)) => note(&format!("Using cuda:{}, {}, which passed its self-test", gpu.index, gpu.name)),
            (None, None) => {}
        }
        Ok(machine)
    }
}

impl TowerArgs {
    pub fn options(&self) -> Options {
        let mut options = self.rest.options();
        let is_first = |&(index, compute): &(usize, &Compute)| !self.compute[..index].contains(compute);
        options.lanes = self.compute.iter().enumerate().filter(is_first).map(|(_, &compute)| compute).collect();
        options
    }

    /// The arguments that make the same run again.
    pub fn repeated(&self, device: &vdiag_record::Device) -> Vec<String> {
        let (options, usual) = (self.options(), Options::default());
        let mut arguments = Vec::new();
        let mut add = |flag: &str, value: Option<String>| {
            arguments.extend(value.into_iter().flat_map(|value| [flag.into(), value]))
        };
        let lanes: Vec<&str> = options.lanes.iter().map(|lane| lane.name()).collect();
        add("--compute", (options.lanes != usual.lanes).then(|| lanes.join(",")));
        add("--emulate", device.emulates.clone());
        add("--device", device.gpu.as_ref().map(|gpu| format!("cuda:{}", gpu.index)));
        add("--cublas", self.rest.cublas.as_ref().map(|path| path.display().to_string()));
        self.rest.scale.iter().for_each(|scale| add("--scale", Some(format!("{}={}", scale.gemm, scale.factor))));
        add("--margin", (options.margin != usual.margin).then(|| options.margin.to_string()));
        arguments.extend(self.rest.exact.then(|| "--exact".into()));
        arguments
    }
}

fn architecture() -> impl TypedValueParser<Value = Architecture> {
    let names = Architecture::ALL.iter().map(|architecture| architecture.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Architecture>())
}
