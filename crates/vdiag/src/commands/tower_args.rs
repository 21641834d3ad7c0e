//! The options that say how to run a tower.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use vdiag_record::Scale;
use vdiag_tower::{Architecture, Compute, Cpu, Options};

use crate::exit::Failure;

#[derive(clap::Args)]
pub struct TowerArgs {
    /// The lanes to run: f16, bf16, f32, f16-forced, f16-acc32 or tf32
    #[arg(long, value_name = "TYPES", value_delimiter = ',', default_value = "f16,bf16,f32")]
    compute: Vec<Compute>,
    /// Where to run: auto, cpu or cuda[:N]. This release runs only on the CPU
    #[arg(long, default_value = "auto", value_parser = device)]
    device: Device,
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

#[derive(Clone, Copy, PartialEq)]
enum Device {
    Auto,
    Cpu,
    Cuda,
}

impl TowerArgs {
    pub fn options(&self) -> Options {
        let mut options = Options::default();
        let is_first = |&(index, compute): &(usize, &Compute)| !self.compute[..index].contains(compute);
        options.lanes = self.compute.iter().enumerate().filter(is_first).map(|(_, &compute)| compute).collect();
        options.margin = self.margin;
        options.scales = self.scale.clone();
        options
    }

    pub fn backend(&self) -> Result<Cpu, Failure> {
        match (self.device, self.emulate) {
            (Device::Cuda, Some(_)) => {
                Err(Failure::bad_input("--emulate runs on the CPU, so it cannot go with --device cuda"))
            }
            (Device::Cuda, None) => Err(Failure::could_not_test("this release cannot run on a GPU; use --device cpu")),
            (Device::Auto | Device::Cpu, emulate) => Ok(Cpu::new(emulate.unwrap_or(Architecture::Ampere), self.exact)),
        }
    }

    /// The arguments that make the same run again.
    pub fn repeated(&self) -> Vec<String> {
        let (options, usual) = (self.options(), Options::default());
        let mut arguments = Vec::new();
        let mut add = |flag: &str, value: Option<String>| {
            arguments.extend(value.into_iter().flat_map(|value| [flag.into(), value]))
        };
        let lanes: Vec<&str> = options.lanes.iter().map(|lane| lane.name()).collect();
        add("--compute", (options.lanes != usual.lanes).then(|| lanes.join(",")));
        add("--emulate", Some(self.emulate.unwrap_or(Architecture::Ampere).name().into()));
        self.scale.iter().for_each(|scale| add("--scale", Some(format!("{}={}", scale.gemm, scale.factor))));
        add("--margin", (options.margin != usual.margin).then(|| options.margin.to_string()));
        arguments.extend(self.exact.then(|| "--exact".into()));
        arguments
    }
}

fn device(text: &str) -> Result<Device, &'static str> {
    match text.to_lowercase().as_str() {
        "auto" => Ok(Device::Auto),
        "cpu" => Ok(Device::Cpu),
        "cuda" => Ok(Device::Cuda),
        other if other.strip_prefix("cuda:").is_some_and(|index| index.parse::<u32>().is_ok()) => Ok(Device::Cuda),
        _ => Err("the devices are auto, cpu and cuda[:N]"),
    }
}

fn architecture() -> impl TypedValueParser<Value = Architecture> {
    let names = Architecture::ALL.iter().map(|architecture| architecture.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Architecture>())
}
