//! Where inside the model two sides part, and how a server departs from the original checkpoint.

use serde::{Deserialize, Serialize};

use crate::{ModelPart, Number};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Divergence {
    pub stage: DivergenceStage,
    pub part: ModelPart,
    /// The product's weight. For parameters, that of the last product before the op.
    pub weight: Option<String>,
    /// The relative error there, and how many times the worst earlier one that is.
    pub error: Option<Number>,
    pub jump: Option<Number>,
    /// The parameter, or for tokens the place of the first that differs.
    pub name: Option<String>,
    /// What your server and the reference have there. Token ids are left out, since they spell the prompt.
    pub values: Option<[String; 2]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum DivergenceStage {
    Tokens,
    Pixels,
    /// Of an operation.
    Parameters,
    Weights,
    /// Of a product.
    Input,
    #[default]
    Output,
}

/// The largest relative error of any product: before the blocks, in each block, and after them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct BlockErrors {
    pub part: ModelPart,
    pub errors: Vec<Option<Number>>,
}

/// One way in which a server is not as the original checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Departure {
    pub kind: DepartureKind,
    pub part: ModelPart,
    /// The setting or the tensor.
    pub name: Option<String>,
    /// What your server and the original have.
    pub values: Option<[String; 2]>,
    /// The relative error of a tensor's worst row, of a product, or of the pixels.
    pub error: Option<Number>,
    /// How many of a tensor's rows are wrong, and of how many.
    pub wrong_rows: Option<[usize; 2]>,
    /// How far it moves the vision encoder's output, relative to that.
    pub effect: Option<Number>,
}

/// The faults come first, and then what engines are known to do in their own way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum DepartureKind {
    /// The mean or the deviation by which pixels are normalised.
    Normalisation,
    #[default]
    Setting,
    Weights,
    /// A product's input or output, on the server's own pixels.
    Computation,
    /// Pixels that no known preprocessing gives.
    Pixels,
    /// Bars, stretching or cropping.
    Fit,
    Filter,
    /// Of transparency, or of the EXIF orientation.
    Decoding,
    Size,
}

impl DepartureKind {
    pub fn is_a_fault(self) -> bool {
        self <= Self::Pixels
    }
}

impl Departure {
    /// Whether the two are of one kind, and in one part of the model.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.kind, self.part) == (other.kind, other.part)
    }
}
