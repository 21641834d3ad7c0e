//! The options that say how to run a tower.

use std::ffi::OsStr;
use std::path::PathBuf;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use vdiag_predict::{Device, DeviceOptions, TowerOptions, TowerSession};
use vdiag_record::{Architecture, Scale, VariantArray};
use vdiag_tower::Options;

use super::model_args::ModelArgs;
use super::tower_notes::TowerNotes;
use crate::exit::Failure;

/// For commands that run one tower under one engine again and again, in lanes of their own choice.
#[derive(clap::Args)]
#[command(next_help_heading = "Tower")]
pub struct SessionArgs {
    #[command(flatten)]
    pub source: ModelArgs,
    #[command(flatten)]
    run: RunArgs,
}

#[derive(clap::Args)]
pub struct RunArgs {
    /// Where to run: cpu, cuda[:N], or auto for a GPU that passes its self-test and else the CPU
    #[arg(long, default_value = "auto")]
    device: Device,
    /// The cuBLAS library to use, or its folder [default: from a toolkit, a pip wheel or Ollama]
    #[arg(long, value_name = "PATH")]
    cublas: Option<PathBuf>,
    /// The hardware to predict for: a product such as rtx4090, t4 or cpu, or one of these. `activations` takes a list [default: ampere]
    #[arg(long, value_name = "HARDWARE", value_delimiter = ',', value_parser = HardwareParser)]
    pub emulate: Vec<Architecture>,
    /// Make every f16 product bit-exact per instruction, not only those that could overflow (slower)
    #[arg(long)]
    exact: bool,
    /// A what-if: multiply one GEMM's weights, as in blocks.11.mlp.down=128. May be repeated
    #[arg(long, value_name = "GEMM=FACTOR")]
    scale: Vec<Scale>,
    /// The fraction of the f16 ceiling from which an image is marginal
    #[arg(long, value_name = "SHARE", default_value_t = Options::default().margin, value_parser = Options::parse_margin)]
    margin: f32,
    /// The memory for weights that are kept between images [default: a quarter of what is free, on the CPU up to 2048]
    #[arg(long, value_name = "MIB")]
    weight_cache: Option<u32>,
}

impl SessionArgs {
    pub fn options(&self) -> Result<TowerOptions, Failure> {
        if self.run.emulate.len() > 1 {
            return Err(Failure::bad_input("this command takes one kind of hardware at a time in --emulate"));
        }
        self.run.options(&self.source)
    }
}

pub fn open_session(options: &TowerOptions) -> Result<TowerSession, Failure> {
    let mut notes = TowerNotes::default();
    Ok(TowerSession::open(options, &mut |event| notes.show(&event))?)
}

impl RunArgs {
    pub fn options(&self, source: &ModelArgs) -> Result<TowerOptions, Failure> {
        let mut device = DeviceOptions::default();
        device.device = self.device;
        device.emulate = self.emulate.first().copied();
        device.exact = self.exact;
        device.cublas = self.cublas.clone();
        device.weight_cache = self.weight_cache.map(|mebibytes| u64::from(mebibytes) << 20);
        let mut options = source.options(device)?;
        options.run.margin = self.margin;
        options.run.scales = self.scale.clone();
        Ok(options)
    }

    /// The arguments that make the same run again, on the `device` that it had.
    pub fn repeated(&self, device: &vdiag_record::Device) -> Vec<String> {
        let mut arguments = Vec::new();
        let mut add = |flag: &str, value: Option<String>| {
            arguments.extend(value.into_iter().flat_map(|value| [flag.into(), value]));
        };
        let listed = Vec::from_iter(self.emulate.iter().map(|hardware| hardware.name())).join(",");
        add("--emulate", if self.emulate.len() > 1 { Some(listed) } else { device.emulates.clone() });
        add("--device", device.gpu.as_ref().map(|gpu| format!("cuda:{}", gpu.index)));
        add("--cublas", self.cublas.as_ref().map(|path| path.display().to_string()));
        for scale in &self.scale {
            add("--scale", Some(format!("{}={}", scale.gemm, scale.factor)));
        }
        add("--margin", (self.margin != Options::default().margin).then(|| self.margin.to_string()));
        arguments.extend(self.exact.then(|| "--exact".into()));
        arguments
    }
}

/// It offers the generations and backends in help and completions, and takes products too.
#[derive(Clone)]
struct HardwareParser;

impl TypedValueParser for HardwareParser {
    type Value = Architecture;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Architecture, clap::Error> {
        StringValueParser::new().try_map(|name| name.parse::<Architecture>()).parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Architecture::VARIANTS.iter().map(|hardware| hardware.name().into())))
    }
}
