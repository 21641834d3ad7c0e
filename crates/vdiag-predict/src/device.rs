//! Where a tower should run.

use std::path::PathBuf;
use std::str::FromStr;

use vdiag_record::Architecture;

use crate::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// The first GPU that passes its self-test, or else the CPU.
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

/// Options of the CPU or of a GPU imply that device.
#[derive(Clone, Debug, Default)]
pub struct DeviceOptions {
    pub device: Device,
    /// The hardware that the CPU emulates. Without one, Ampere.
    pub emulate: Option<Architecture>,
    /// Whether every f16 product on the CPU is bit-exact per instruction, and not only those that could overflow.
    pub exact: bool,
    pub cublas: Option<PathBuf>,
    /// How many bytes of prepared weights are kept between images. Without one, a quarter of the free memory, and on
    /// the CPU at most 2 GiB.
    pub weight_cache: Option<u64>,
    /// Whether another program is about to need the GPU's memory. Then none of it is kept by default.
    pub gpu_is_shared: bool,
}

impl FromStr for Device {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        match (text.as_str(), text.strip_prefix("cuda:").and_then(|index| index.parse().ok())) {
            ("auto", _) => Ok(Self::Auto),
            ("cpu", _) => Ok(Self::Cpu),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, index) => index.map(Self::Cuda).ok_or("the devices are auto, cpu and cuda[:N]"),
        }
    }
}

impl DeviceOptions {
    /// The device that the options together ask for.
    pub fn implied_device(&self) -> Result<Device, Error> {
        let emulates = self.emulate.is_some() || self.exact;
        match (self.device, &self.cublas) {
            (Device::Cuda(_), _) | (_, Some(_)) if emulates => Err(Error::EmulationOnGpu),
            (Device::Cpu, Some(_)) => Err(Error::CublasOnCpu),
            (Device::Auto, Some(_)) => Ok(Device::Cuda(0)),
            (Device::Auto, None) if emulates => Ok(Device::Cpu),
            (device, _) => Ok(device),
        }
    }

    /// The same, for a job that takes a tower through `passes` images. After the only one, kept weights are of no use.
    pub(crate) fn for_passes(&self, passes: usize) -> Self {
        Self { weight_cache: if passes > 1 { self.weight_cache } else { Some(0) }, ..self.clone() }
    }
}
