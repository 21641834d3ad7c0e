//! The result of running a tower over images.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Basis, Gate, Model, Number, RepairMethod};

/// The largest finite f16. Shares are fractions of it.
pub const CEILING: f32 = 65_504.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Activations {
    /// The version of vdiag that made it.
    pub version: String,
    /// When the run began, in RFC 3339.
    pub started: String,
    /// The arguments that repeat the run, from `vdiag` on.
    pub command: Vec<String>,
    pub model: Model,
    /// The names of `engines`, joined by commas.
    pub engine: String,
    #[serde(default)]
    pub engines: Vec<Engine>,
    pub device: Device,
    /// The lanes, in the order asked for.
    pub compute: Vec<String>,
    pub margin: f32,
    /// What-ifs. With any, the figures are not those of the model as it is.
    pub scales: Vec<Scale>,
    /// One for each image under each engine, and in a gate on each kind of hardware.
    pub images: Vec<Image>,
    /// Images that the run had not finished when this was saved.
    pub not_measured: Vec<String>,
    /// The methods that take this model and can reach all that is at risk. `None` in results of the first release.
    #[serde(default)]
    pub repairs: Option<Vec<RepairMethod>>,
    /// Set for a run with the stress set, every engine, several kinds of hardware or a baseline.
    #[serde(default)]
    pub gate: Option<Gate>,
}

/// What decided the pixels, and where the lanes round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Engine {
    /// With its version.
    pub name: String,
    pub about: String,
    /// What was compared with a running build.
    pub checked: Option<String>,
    /// Where its arithmetic on this hardware is known from. `None` for `reference`, for a user's own profile, and in
    /// results of the first release.
    #[serde(default)]
    pub basis: Option<Basis>,
    /// Why it may not fit the server's version.
    #[serde(default)]
    pub warning: Option<String>,
    /// What the engine does to this model that the profile leaves out.
    pub unmodelled: Vec<String>,
    /// Whether the f16 lane keeps even the values between GEMMs in f16.
    pub narrow_stream: bool,
    /// The server's setting that takes whole GEMMs on a GPU off f16.
    pub widens_gemms: Option<String>,
    /// The one that does so for their sums alone.
    pub widens_sums: Option<String>,
    /// The text of the profile, if it is the user's own.
    pub profile: Option<String>,
}

impl Engine {
    /// PyTorch and MLX sum in f32 wherever they run.
    pub fn depends_on_the_hardware(&self) -> bool {
        !self.narrow_stream || self.basis.is_none()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Device {
    pub kind: String,
    /// The hardware whose arithmetic was emulated. Without one, the figures were measured.
    pub emulates: Option<String>,
    /// Whether every f16 product was exact, and not only those that could overflow.
    pub exact: bool,
    pub kernels: String,
    pub threads: usize,
    pub platform: String,
    #[serde(default)]
    pub gpu: Option<Gpu>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Gpu {
    /// The N of `cuda:N`.
    pub index: usize,
    pub name: String,
    pub architecture: String,
    pub compute_capability: String,
    /// In bytes.
    pub memory: u64,
    /// The newest CUDA that the driver supports.
    pub driver: String,
    pub cublas: String,
    pub cublas_path: String,
    /// The types that the GPU lacks. Operands were rounded to them, and multiplied in f32.
    pub rounded_only: Vec<String>,
}

/// One GEMM's weights multiplied by a factor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Scale {
    pub gemm: String,
    pub factor: f32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Image {
    pub path: String,
    pub sha256: String,
    #[serde(default)]
    pub engine: String,
    /// Set in a gate, whose `device` is only its first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware: Option<String>,
    /// The index of an earlier image with the same pixels and arithmetic. Only that has lanes and a preview.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub same_as: Option<usize>,
    /// Width and height, after any EXIF rotation that the engine applies.
    pub size: [u32; 2],
    /// Width and height as the tower gets it, before any cutting into tiles.
    pub resized: [u32; 2],
    /// The size of the picture itself, where it has bars around it or is cropped.
    #[serde(default)]
    pub content: Option<[u32; 2]>,
    /// The resolution at which vdiag rendered it, if it is a page of a PDF.
    #[serde(default)]
    pub dpi: Option<f32>,
    pub tiles: usize,
    pub patches: usize,
    pub tokens: usize,
    /// `None` where the run cannot tell: a stand-in model, or no lane that judges f16.
    pub verdict: Option<Verdict>,
    /// The lane that the verdict comes from.
    #[serde(default)]
    pub judged_in: Option<String>,
    pub first_overflow: Option<Overflow>,
    /// An overflow that reaches the language model as finite values, or not at all.
    #[serde(default)]
    pub contained: Option<Overflow>,
    /// Whether it is a clamp that keeps it finite.
    #[serde(default)]
    pub clamped: bool,
    /// How each GEMM fares in f16, and each other place where the engine rounds to f16, in the order that they run.
    pub headroom: Vec<Headroom>,
    pub hottest: Option<Hottest>,
    pub lanes: BTreeMap<String, Lane>,
    /// A small JPEG of the image, in base64.
    pub preview: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Safe,
    Marginal,
    Overflows,
}

/// One of the values that must fit in f16.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum F16Value {
    Input,
    Weight,
    PartialSum,
    #[default]
    Output,
    /// One that the engine keeps in f16 between GEMMs.
    Stored,
}

/// The worst overflow of one GEMM.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Overflow {
    pub gemm: String,
    pub cause: F16Value,
    /// The size of the value that did not fit, computed in wide arithmetic.
    pub size: Number,
    /// The size of that output's true result, where the cause is a sum.
    pub result: Option<Number>,
    /// Whether it is proven that no summation order avoids it.
    pub every_order: bool,
    /// How many of the GEMM's outputs became non-finite.
    pub outputs: u64,
    pub at: Place,
}

/// Where a value lies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Place {
    pub channel: usize,
    /// Counted along the rows of each tile in turn. From the projector on it counts tokens.
    pub patch: usize,
    /// The patch's centre, in the image's pixels.
    pub x: u32,
    pub y: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Headroom {
    pub gemm: String,
    pub status: Status,
    /// Which value comes closest to the ceiling.
    pub part: F16Value,
    pub max_abs: Number,
    /// No partial sum exceeds this in any summation order.
    pub bound: Number,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// No lane brought it finite input.
    #[default]
    NotMeasured,
    /// The engine holds none of its values in f16.
    Wide,
    Fits,
    /// A quantized GEMM whose input is large enough for an overflow that is not modelled.
    NotModelled,
    /// A value reaches the margin.
    NearCeiling,
    /// It fits in the emulated order, but the bound does not clear every order.
    DependsOnOrder,
    Overflows,
}

/// The GEMM that overflows first, or else is most at risk, by patch and by channel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Hottest {
    pub gemm: String,
    /// The lane that the figures come from.
    pub lane: String,
    /// Whether `patches` ranks the GEMM's input or its output.
    pub part: F16Value,
    pub patches: Vec<HotPatch>,
    pub median_patch: Number,
    pub input: Outliers,
    pub output: Outliers,
}

/// A rectangle in the image's pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct HotPatch {
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
    pub max_abs: Number,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Outliers {
    pub channels: Vec<Channel>,
    /// The median of all channels' peaks.
    pub median: Number,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Channel {
    pub channel: usize,
    pub max_abs: Number,
}

/// One whole run of the tower under one compute type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Lane {
    /// The forward pass, meters included.
    pub seconds: f64,
    pub stages: Vec<Stage>,
    pub gemms: Vec<Gemm>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Stage {
    pub name: String,
    pub max_abs: Number,
    pub non_finite: u64,
    pub at: Place,
    /// `‖lane − f32‖ / ‖f32‖` over the whole tensor, if there is an f32 lane and this is another.
    pub error: Option<Number>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Gemm {
    pub name: String,
    /// The arithmetic that it ran in.
    pub compute: String,
    /// The type of its weights in the file. Attention's products have none.
    #[serde(default)]
    pub stored: Option<String>,
    /// Rows, k and columns.
    pub shape: [usize; 3],
    pub input_max: Number,
    /// Before the bias.
    pub output_max: Number,
    /// In an f16 lane, what happened. In the f32 lane, what f16 would make of the same input. `None` if it is wide.
    pub in_f16: Option<InF16>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct InF16 {
    /// `None` where the bound made emulation needless.
    pub partial_max: Option<Number>,
    pub bound: Number,
    /// Whether the bound leaves an overflow open in some summation order.
    pub may_overflow: bool,
    pub exact_rows: usize,
    pub overflow: Option<Overflow>,
}

impl std::str::FromStr for Scale {
    type Err = &'static str;

    /// Reads `GEMM=FACTOR`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (gemm, factor) = text.split_once('=').ok_or("write it as GEMM=FACTOR, as in blocks.11.mlp.down=128")?;
        let factor = factor.trim().parse().ok().filter(|factor: &f32| factor.is_finite());
        Ok(Self { gemm: gemm.trim().into(), factor: factor.ok_or("the factor must be a finite number")? })
    }
}

impl Activations {
    /// The image's path, and its engine if the run has several. In a gate, its hardware too.
    pub fn title(&self, image: &Image) -> String {
        match &image.hardware {
            Some(hardware) => format!("{} under {} on {hardware}", image.path, image.engine),
            None if self.engines.len() > 1 => format!("{} under {}", image.path, image.engine),
            None => image.path.clone(),
        }
    }

    /// Whether `method` is among its `repairs`.
    pub fn allows(&self, method: RepairMethod) -> bool {
        self.repairs.as_ref().is_some_and(|methods| methods.contains(&method))
    }

    pub fn engine_of(&self, image: &Image) -> Option<&Engine> {
        self.engines.iter().find(|engine| engine.name == image.engine)
    }
}

impl Image {
    /// A share of the f32 output's norm. Rounding alone keeps a tower in f16 far below it.
    pub const LARGE_ERROR: f32 = 0.1;

    /// The overflow that the verdict is about, if that is [`Verdict::Overflows`].
    pub fn overflow(&self) -> Option<&Overflow> {
        self.first_overflow.as_ref().or(self.contained.as_ref()).filter(|_| self.verdict == Some(Verdict::Overflows))
    }

    /// `‖f16 − f32‖ / ‖f32‖` of what the language model gets, if both lanes ran and stayed finite.
    pub fn error_in_f16(&self) -> Option<Number> {
        let lane = self.lanes.get(self.judged_in.as_deref().unwrap_or("f16"))?;
        lane.stage("output")?.error.filter(|error| error.0.is_finite())
    }

    /// The error, if nothing overflows and the output is far off all the same, as when small values underflow.
    pub fn unexplained_error(&self) -> Option<Number> {
        self.error_in_f16().filter(|error| error.0 > Self::LARGE_ERROR && self.verdict != Some(Verdict::Overflows))
    }

    /// The GEMM that overflows first, or else the one most at risk.
    pub fn tightest(&self) -> Option<&Headroom> {
        match self.first_overflow.as_ref().or(self.contained.as_ref()) {
            Some(overflow) => self.headroom.iter().find(|headroom| headroom.gemm == overflow.gemm),
            None => Headroom::tightest(&self.headroom),
        }
    }
}

impl Headroom {
    /// Whether it was measured, and something of it must fit in f16.
    pub fn is_in_f16(&self) -> bool {
        self.status > Status::Wide
    }

    /// The measured GEMM with the worst status, and among those the largest value.
    pub fn tightest<'a>(among: impl IntoIterator<Item = &'a Self>) -> Option<&'a Self> {
        let measured = among.into_iter().filter(|headroom| headroom.status != Status::NotMeasured);
        measured.max_by(|a, b| a.status.cmp(&b.status).then(a.max_abs.0.total_cmp(&b.max_abs.0)))
    }
}

impl Lane {
    pub fn stage(&self, name: &str) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.name == name)
    }

    pub fn gemm(&self, name: &str) -> Option<&Gemm> {
        self.gemms.iter().find(|gemm| gemm.name == name)
    }

    /// How many non-finite values it hands to the language model.
    pub fn non_finite_outputs(&self) -> u64 {
        let is_fed = |stage: &&Stage| stage.name == "output" || stage.name.ends_with(".deepstack");
        self.stages.iter().filter(is_fed).map(|stage| stage.non_finite).sum()
    }

    /// The first stage that holds a non-finite value.
    pub fn first_non_finite(&self) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.non_finite > 0)
    }
}
