//! What holding a server's results to their references has found.

use serde::{Deserialize, Serialize};

use crate::Number;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Unchecked {
    pub op: String,
    pub backend: String,
    pub why: WhyUnchecked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum WhyUnchecked {
    /// vdiag has none for that op, or for that form of it.
    NoReference,
    /// An operand cannot be read back, as repacked weights cannot.
    Unreadable,
    TooLarge,
    /// The server has not loaded ggml's CPU code as a library.
    NoCpuCode,
    /// There was no room for its weight's sketch, so it was checked only once for each shape.
    NoRoom,
    Emulated,
    /// It was checked alone, and the segment that it begins was not.
    SegmentTooLarge,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct WrongKernel {
    pub op: String,
    pub weight: Option<String>,
    pub backend: String,
    pub error: Number,
}

/// A result that is finite, and further from its reference than rounding explains.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct WrongResult {
    /// Of the fault's `error`.
    pub limit: Number,
    pub result: TensorShape,
    pub operands: Vec<TensorShape>,
    /// How many of its rows were compared with the reference.
    pub rows_compared: u64,
    /// Among those.
    pub wrong_rows: Extent,
    /// In the wrong rows.
    pub wrong_columns: Extent,
    /// Set if the wrong values are the right ones times this.
    pub factor: Option<Number>,
    /// If it is wrong only when the backend gets several nodes at once, the ops of those.
    pub fused: Vec<String>,
    /// For `--test-file` of ggml's `test-backend-ops`. Its numbers for ops and types are those of the server's build.
    pub test_line: Option<String>,
    /// The folder with the operands and the result, if they were asked for.
    pub saved_in: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TensorShape {
    pub name: String,
    /// ggml's name of its type.
    pub stored: String,
    /// In ggml's order, with the length of a row first.
    pub shape: [u64; 4],
}

/// Which rows or columns are wrong, and how many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case", tag = "kind", content = "count")]
pub enum Extent {
    /// For columns, any that are no edge.
    #[default]
    All,
    First(u64),
    Last(u64),
    Some(u64),
}
