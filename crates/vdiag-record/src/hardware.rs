//! What a model runs on, at three levels of detail, and the names that people and ggml know it by.

use std::str::FromStr;

use regex::Regex;
use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

/// What a matrix can require of a server's vision encoder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Processor {
    Cpu,
    Gpu,
}

/// The kind of backend, which decides what remedies apply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Hardware {
    Cpu,
    Cuda,
    Rocm,
    Vulkan,
    Metal,
    /// Of another or an unknown kind.
    Gpu,
    #[default]
    Unknown,
}

impl Hardware {
    /// From ggml's name of a backend, such as `CUDA0`.
    pub fn of_backend(backend: &str) -> Self {
        match backend.trim_end_matches(char::is_numeric) {
            "CPU" | "BLAS" => Self::Cpu,
            "CUDA" => Self::Cuda,
            "ROCm" | "HIP" => Self::Rocm,
            "Vulkan" => Self::Vulkan,
            "Metal" | "MTL" => Self::Metal,
            other if ["SYCL", "MUSA", "OpenCL"].iter().any(|name| other.contains(name)) => Self::Gpu,
            _ => Self::Unknown,
        }
    }

    /// From a name that `--emulate` takes, or a driver's name of a GPU.
    pub fn of_product(name: &str) -> Self {
        match name.parse::<Architecture>() {
            Ok(architecture) => architecture.hardware(),
            Err(_) if name.starts_with("NVIDIA") => Self::Cuda,
            Err(_) => Self::Unknown,
        }
    }

    /// `self`, unless that is unknown.
    pub fn or(self, other: Self) -> Self {
        if self == Self::Unknown { other } else { self }
    }

    pub fn processor(self) -> Option<Processor> {
        match self {
            Self::Cpu => Some(Processor::Cpu),
            Self::Cuda | Self::Rocm | Self::Vulkan | Self::Metal | Self::Gpu => Some(Processor::Gpu),
            Self::Unknown => None,
        }
    }
}

/// What decides a GEMM's arithmetic: a generation of NVIDIA GPUs under CUDA, or another of ggml's backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Architecture {
    Volta,
    Turing,
    Ampere,
    Ada,
    Hopper,
    Blackwell,
    /// An x86 CPU.
    X86,
    /// Compute capability 6.1, which has no fast f16.
    Pascal,
    /// Any GPU with f16 arithmetic under Vulkan.
    Vulkan,
    Metal,
    /// RDNA 1 to 3 under ROCm.
    Rocm,
    /// CDNA and RDNA 4 under ROCm.
    Cdna,
}

/// The first that matches whole words of a name counts.
const PRODUCTS: [(&str, Architecture); 12] = [
    ("cpu|x86|x86 64|amd64|x64", Architecture::X86),
    ("vulkan", Architecture::Vulkan),
    ("ada|(rtx ?)?40[5-9]0(d|ti)?|l ?(4|20|40s?)", Architecture::Ada),
    (
        "blackwell|(rtx ?)?50[5-9]0(d|ti)?|g?b ?[123]00|gb ?10|rtx ?pro( ?[2-6][05]00)?|dgx ?spark",
        Architecture::Blackwell,
    ),
    ("g?h ?(20|[128]00)", Architecture::Hopper),
    ("(rtx ?)?30[5-9]0(ti)?|(rtx ?)?a ?(2|10g?|16|30|40|[18]00|[1-6][05]00)|orin", Architecture::Ampere),
    ("t ?4g?|(rtx ?)?20[6-8]0(ti)?|gtx ?16[356]0(ti)?|titan ?rtx|quadro ?rtx( ?[3-8]000)?", Architecture::Turing),
    ("g?v ?100s?|titan ?v", Architecture::Volta),
    ("gtx ?10[5-8]0(ti)?|p ?40?|titan ?xp", Architecture::Pascal),
    ("mi ?[1-3][0-9][0-9][ax]?|rdna ?4|rx ?9[0-9]{3}(xt)?|r ?9700", Architecture::Cdna),
    ("hip|rdna ?[123]|rx ?[567][0-9]{3}(xtx?)?|w ?[67][0-9]00", Architecture::Rocm),
    ("apple|mac|mps|m[1-9]", Architecture::Metal),
];

impl Architecture {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether vdiag has a model of its own f16 sums.
    pub fn has_tensor_cores(self) -> bool {
        matches!(self, Self::Volta | Self::Turing | Self::Ampere | Self::Ada | Self::Hopper | Self::Blackwell)
    }

    pub fn hardware(self) -> Hardware {
        match self {
            Self::Pascal | Self::Volta | Self::Turing | Self::Ampere | Self::Ada | Self::Hopper | Self::Blackwell => {
                Hardware::Cuda
            }
            Self::X86 => Hardware::Cpu,
            Self::Vulkan => Hardware::Vulkan,
            Self::Metal => Hardware::Metal,
            Self::Rocm | Self::Cdna => Hardware::Rocm,
        }
    }
}

impl FromStr for Architecture {
    type Err = &'static str;

    /// It takes products too, such as `rtx4090` or `Tesla T4`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_lowercase().replace(['-', '_'], " ");
        let names_it = |words: &str| Regex::new(&format!(r"(^| )({words})( |$)")).expect("it is fixed").is_match(&name);
        let by_product = || PRODUCTS.into_iter().find(|(words, _)| names_it(words)).map(|(_, hardware)| hardware);
        Self::VARIANTS.iter().copied().find(|hardware| hardware.name() == name).or_else(by_product).ok_or(
            "name a GPU (rtx4090, t4, a100), a generation (pascal, volta, turing, ampere, ada, hopper, blackwell), \
             or a backend (cpu, x86, vulkan, metal, rocm, cdna)",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn products_as_people_and_drivers_name_them() {
        for (names, hardware) in [
            ("CPU,x86_64,X86", "x86"),
            ("rtx4090,NVIDIA GeForce RTX 4060 Ti,4090,L4,NVIDIA L40S,NVIDIA RTX 5000 Ada Generation", "ada"),
            ("RTX-5090,B200,NVIDIA GB10,NVIDIA RTX PRO 6000 Blackwell Server Edition", "blackwell"),
            ("h100,NVIDIA H100 80GB HBM3,GH200", "hopper"),
            ("rtx3090ti,NVIDIA A100-SXM4-40GB,a10g,NVIDIA RTX A6000,RTX 3060 Laptop GPU", "ampere"),
            ("t4,Tesla T4,rtx 2080 ti,Quadro RTX 5000,GTX 1660", "turing"),
            ("Tesla V100-PCIE-16GB", "volta"),
            ("gtx1080ti,Tesla P40", "pascal"),
            ("AMD Radeon RX 7900 XTX,rdna3,hip", "rocm"),
            ("MI300X,rx9070xt", "cdna"),
            ("Apple M2 Max,m4,mac", "metal"),
            ("rtx 4090 vulkan", "vulkan"),
        ] {
            for name in names.split(',') {
                assert_eq!(name.parse::<Architecture>().map(Architecture::name), Ok(hardware), "{name}");
            }
        }
        for name in ["", "gpu", "Tesla P100", "Tesla M40", "gtx 980", "rtx 40900", "rx 580"] {
            assert!(name.parse::<Architecture>().is_err(), "{name}");
        }
    }
}
