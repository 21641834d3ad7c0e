//! The options that choose a model and say how to run it.

use clap::ValueEnum;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use vdiag_record::Scale;
use vdiag_tower::{Architecture, Compute, Cpu, Model, Options};

use crate::exit::Failure;
use crate::output::note;

#[derive(clap::Args)]
pub struct TowerArgs {
    /// A hub id or a checkpoint folder [default: Qwen/Qwen2.5-VL-3B-Instruct]
    #[arg(long, short)]
    pub model: Option<String>,
    /// The lanes to run
    #[arg(long, value_name = "TYPES", value_delimiter = ',', default_value = "f16,bf16,f32")]
    compute: Vec<Compute>,
    /// What decides the pixels and where a lane rounds
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    engine: Engine,
    /// Where to run: auto, cpu or cuda[:N]. This release runs only on the CPU
    #[arg(long, default_value = "auto", value_parser = device)]
    device: Device,
    /// The GPU generation whose tensor cores the CPU emulates [default: ampere]
    #[arg(long, value_name = "GPU", ignore_case = true, value_parser = architecture())]
    emulate: Option<Architecture>,
    /// Make every f16 product bit-exact per instruction, not only those that could overflow (slower)
    #[arg(long)]
    exact: bool,
    /// Shrink images to at most this many pixels (Qwen2.5-VL)
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_pixels: Option<u64>,
    /// Run one tile of the whole image, not the model's grid of tiles (SmolVLM)
    #[arg(long)]
    no_split: bool,
    /// A what-if: multiply one GEMM's weights, as in blocks.11.mlp.down=128. May be repeated
    #[arg(long, value_name = "GEMM=FACTOR")]
    scale: Vec<Scale>,
    /// The share of the f16 ceiling from which an image is marginal
    #[arg(long, value_name = "SHARE", default_value_t = Options::default().margin, value_parser = Options::parse_margin)]
    margin: f32,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Engine {
    /// The checkpoint's own preprocessing, the lane's type inside each GEMM, and f32 between them
    #[default]
    Reference,
}

#[derive(Clone, Copy, PartialEq)]
enum Device {
    Auto,
    Cpu,
    Cuda,
}

impl TowerArgs {
    pub fn engine(&self) -> &'static str {
        match self.engine {
            Engine::Reference => "reference",
        }
    }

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

    /// Changes the model's preprocessing as asked, and warns of what does not apply to it.
    pub fn adjust(&self, model: &mut Model) {
        if self.max_pixels.is_some_and(|limit| !model.preprocessor_mut().set_max_pixels(limit)) {
            note("warning: --max-pixels does nothing for a model that cuts tiles; --no-split makes it one tile");
        }
        if self.no_split && !model.preprocessor_mut().set_single_tile() {
            note("warning: --no-split does nothing for a model that cuts no tiles; --max-pixels shrinks its images");
        }
    }

    /// The arguments, other than the model, that make the same run again.
    pub fn repeated(&self) -> Vec<String> {
        let (options, usual) = (self.options(), Options::default());
        let mut arguments = Vec::new();
        let mut add = |flag: &str, value: Option<String>| {
            arguments.extend(value.into_iter().flat_map(|value| [flag.into(), value]))
        };
        let lanes: Vec<&str> = options.lanes.iter().map(|lane| lane.name()).collect();
        add("--compute", (options.lanes != usual.lanes).then(|| lanes.join(",")));
        add("--emulate", Some(self.emulate.unwrap_or(Architecture::Ampere).name().into()));
        add("--max-pixels", self.max_pixels.map(|limit| limit.to_string()));
        self.scale.iter().for_each(|scale| add("--scale", Some(format!("{}={}", scale.gemm, scale.factor))));
        add("--margin", (options.margin != usual.margin).then(|| options.margin.to_string()));
        arguments.extend(self.no_split.then(|| "--no-split".into()));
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
