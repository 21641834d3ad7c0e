//! Results that are printed and not saved: those of `tokens`, `classify`, `doctor`, `pattern` and a dry run.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

pub use crate::classification::{Classification, Classified, FailureRun};
use crate::schema::{SCHEMA, Versioned};
use crate::{CheckId, Gpu, Request, Tracing};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Printed {
    Tokens(Tokens),
    Doctor(Doctor),
    DryRun(DryRun),
    Pattern { path: String, size: [u32; 2] },
}

impl Printed {
    pub fn to_json(&self) -> String {
        let versioned = serde_json::to_value(Versioned { schema: SCHEMA, body: self });
        format!("{:#}\n", versioned.expect("a result holds only what JSON can"))
    }
}

/// What each engine makes of each image, before any tower runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Tokens {
    pub version: String,
    pub model: ModelName,
    /// The engines' names, joined by commas.
    pub engine: String,
    pub images: Vec<ImageSizes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ModelName {
    pub name: String,
    pub family: String,
    pub revision: Option<String>,
}

/// These fields are as in [`Image`](crate::Image).
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ImageSizes {
    pub path: String,
    pub engine: String,
    pub size: [u32; 2],
    pub resized: [u32; 2],
    pub content: Option<[u32; 2]>,
    pub tiles: usize,
    pub patches: usize,
    pub tokens: usize,
}

/// What this machine can do.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Doctor {
    pub version: String,
    pub platform: String,
    /// The CPU's vector instructions.
    pub features: Vec<String>,
    pub kernels: String,
    pub threads: usize,
    /// Where downloaded weights are kept.
    pub cache: String,
    #[serde(rename = "cards")]
    pub gpus: Vec<GpuTest>,
    pub vectors: Option<VectorReplay>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GpuTest {
    pub gpu: Option<Gpu>,
    /// Why it could not be opened, or its test could not be finished.
    pub error: Option<String>,
    pub trials: Vec<GpuTrial>,
    pub observations: Option<GpuObservations>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GpuTrial {
    pub name: String,
    pub failure: Option<String>,
}

/// What cuBLAS did, where it promises nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct GpuObservations {
    pub partial_sum_overflows: bool,
    /// In a product whose k is 3,420, where cuBLAS may sum in another order than the emulator.
    pub equal_to_emulator: usize,
    /// In one whose k is 1,280.
    pub equal_where_aligned: usize,
    pub compared: usize,
    pub products_per_rounding: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct VectorReplay {
    pub rows: usize,
    pub matched: usize,
    pub files: Vec<VectorFile>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct VectorFile {
    pub name: String,
    /// `hardware` or `simulator`.
    pub origin: String,
    pub rows: usize,
    /// Rows on which the scalar model, and for an f16 accumulator the fast kernel too, gave the stored bits.
    pub matched: usize,
    pub first_mismatch: Option<usize>,
}

/// What a matrix would do, with `{port}` left as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct DryRun {
    /// The names that tell the cells apart, in the file's order.
    pub axes: Vec<String>,
    pub cells: Vec<PlannedCell>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PlannedCell {
    pub axes: BTreeMap<String, Value>,
    /// A variable without a value is unset.
    pub env: BTreeMap<String, Option<String>>,
    /// In the order that they would run.
    pub commands: Vec<PlannedCommand>,
    pub url: Option<String>,
    pub tower: Option<String>,
    pub requests: Vec<Request>,
    /// The check that would choose the requests.
    pub check: Option<CheckId>,
    pub tracing: Option<Tracing>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PlannedCommand {
    pub purpose: &'static str,
    pub command: Vec<String>,
}

impl From<&crate::Image> for ImageSizes {
    fn from(image: &crate::Image) -> Self {
        let crate::Image { size, resized, content, tiles, patches, tokens, .. } = *image;
        Self { path: image.path.clone(), engine: image.engine.clone(), size, resized, content, tiles, patches, tokens }
    }
}
