//! Chooses between the CPU and a card, and runs a tower on either.

use std::path::PathBuf;
use std::str::FromStr;

use vdiag_cuda::Cuda;
use vdiag_image::{RgbImage, Size};
use vdiag_record as record;
use vdiag_tower::{Architecture, Backend, Cpu, Options, Tower, Trail};

use crate::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Device {
    /// The first card that passes its self-test, or else the CPU.
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

/// Where a tower should run. Options of the CPU or of a card imply that device.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Choice {
    pub device: Device,
    pub emulate: Option<Architecture>,
    pub exact: bool,
    pub cublas: Option<PathBuf>,
}

pub struct Machine {
    backend: Chosen,
    why_not_a_card: Option<vdiag_cuda::Error>,
}

type Rerun<'a> = dyn FnMut(&RgbImage, &Options) -> Result<record::Image, vdiag_tower::Error> + 'a;

enum Chosen {
    Cpu(Cpu),
    Cuda(Box<Cuda>),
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

impl Choice {
    /// The device that the options together ask for.
    pub(crate) fn device(&self) -> Result<Device, &'static str> {
        let emulates = self.emulate.is_some() || self.exact;
        match (self.device, &self.cublas) {
            (Device::Cuda(_), _) | (_, Some(_)) if emulates => {
                Err("--emulate and --exact run on the CPU, so they cannot go with --device cuda or --cublas")
            }
            (Device::Cpu, Some(_)) => Err("--cublas runs on a GPU, so it cannot go with --device cpu"),
            (Device::Auto, Some(_)) => Ok(Device::Cuda(0)),
            (Device::Auto, None) if emulates => Ok(Device::Cpu),
            (device, _) => Ok(device),
        }
    }

    /// Opens the device. A card is tested first.
    pub fn open(&self) -> Result<Machine, Error> {
        let card = |index: usize| Cuda::open_tested(index, self.cublas.as_deref());
        let any_card =
            || (1..Cuda::count()?).fold(card(0), |found, index| found.or_else(|first| card(index).or(Err(first))));
        let on_cpu = |why_not_a_card| {
            let cpu = Cpu::new(self.emulate.unwrap_or(Architecture::Ampere), self.exact);
            Machine { backend: Chosen::Cpu(cpu), why_not_a_card }
        };
        let on_card = |cuda: Cuda| Machine { backend: Chosen::Cuda(Box::new(cuda)), why_not_a_card: None };
        Ok(match self.device().map_err(|reason| Error::Invalid(reason.into()))? {
            Device::Cpu => on_cpu(None),
            Device::Cuda(index) => on_card(card(index)?),
            Device::Auto => any_card().map_or_else(|error| on_cpu(Some(error)), on_card),
        })
    }
}

/// `Backend` has associated types, so it cannot be a trait object.
macro_rules! on_backend {
    ($machine:expr, |$backend:ident| $work:expr) => {
        match &$machine.backend {
            Chosen::Cpu($backend) => $work,
            Chosen::Cuda(cuda) => {
                let $backend = cuda.as_ref();
                $work
            }
        }
    };
}

impl Machine {
    /// Why `auto` took the CPU.
    pub fn why_not_a_card(&self) -> Option<&vdiag_cuda::Error> {
        self.why_not_a_card.as_ref()
    }

    pub fn device(&self) -> record::Device {
        on_backend!(self, |backend| backend.device())
    }

    pub fn architecture(&self) -> Architecture {
        on_backend!(self, |backend| backend.architecture())
    }

    /// As [`Tower::check_options`].
    pub fn check_options(&self, tower: &Tower, options: &Options) -> Result<(), vdiag_tower::Error> {
        on_backend!(self, |backend| tower.check_options(backend, options))
    }

    /// As [`Tower::work`].
    pub fn work(&self, tower: &Tower, size: Size, options: &Options) -> Result<f64, vdiag_tower::Error> {
        on_backend!(self, |backend| tower.work(backend, size, options))
    }

    /// Runs one image again and again, as [`Tower::run_along`] does.
    pub(crate) fn retracing<'a>(&'a self, tower: &'a Tower) -> Box<Rerun<'a>> {
        on_backend!(self, |backend| {
            let mut trail = Trail::default();
            Box::new(move |image, options| {
                tower.run_along(Some(&mut trail), backend, image, options, &mut |_| {}).map(|run| run.image)
            })
        })
    }

    /// As [`Tower::run`], without the outputs.
    pub fn run(
        &self,
        tower: &Tower,
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64),
    ) -> Result<record::Image, vdiag_tower::Error> {
        on_backend!(self, |backend| tower.run(backend, image, options, progress).map(|run| run.image))
    }
}
