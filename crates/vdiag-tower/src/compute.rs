//! Lanes, and the arithmetic of single GEMMs.

use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use vdiag_numerics::CoreGeneration;
use vdiag_record::Architecture;

/// A lane: one whole run of the tower under one compute type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compute {
    /// What the engine does by default with half-precision weights.
    F16,
    /// bf16 operands, summed in f32.
    Bf16,
    F32,
    /// f16 operands and an f16 accumulator whatever the stored type, in attention too.
    F16Forced,
    /// f16 operands, summed in f32.
    F16Acc32,
    /// tf32 operands, summed in f32.
    Tf32,
}

/// The arithmetic of one GEMM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Arithmetic {
    /// f16 operands, accumulator and output. All the others sum in f32.
    F16,
    F16Acc32,
    Bf16,
    Tf32,
    F32,
}

impl Compute {
    /// With f32 ahead of those that are compared with it, and the f16 lanes in the order that they give the verdict.
    pub(crate) const ALL: [Self; 6] = [Self::F32, Self::Tf32, Self::Bf16, Self::F16, Self::F16Forced, Self::F16Acc32];

    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F16Forced => "f16-forced",
            Self::F16Acc32 => "f16-acc32",
            Self::Tf32 => "tf32",
        }
    }

    pub fn is_f16(self) -> bool {
        matches!(self, Self::F16 | Self::F16Forced | Self::F16Acc32)
    }
}

impl FromStr for Compute {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().to_lowercase().replace("float", "f").replace("fp", "f").replace('_', "-");
        let found = Self::ALL.into_iter().find(|compute| compute.name() == name);
        found.ok_or("the types are f16, bf16, f32, f16-forced, f16-acc32 and tf32")
    }
}

impl fmt::Display for Compute {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Arithmetic {
    pub fn name(self) -> &'static str {
        match self {
            Self::F16 => "f16",
            Self::F16Acc32 => "f16-acc32",
            Self::Bf16 => "bf16",
            Self::Tf32 => "tf32",
            Self::F32 => "f32",
        }
    }
}

/// Its kind of tensor core. Other hardware that sums in f16 borrows Ampere's, and x86 is refused such sums.
pub fn core_generation(architecture: Architecture) -> CoreGeneration {
    match architecture {
        Architecture::Volta => CoreGeneration::Volta,
        Architecture::Hopper | Architecture::Blackwell => CoreGeneration::Hopper,
        _ => CoreGeneration::Ampere,
    }
}
