//! What both tracers send: one line of JSON for each event. It holds names, shapes and peaks. Values follow only where they were asked for.

use serde::Deserialize;
use vdiag_record::{BeyondF16, Framework, ModelPart, Number, Unchecked};

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum TraceEvent {
    /// Some process has loaded the library.
    Loaded,
    /// A ggml has loaded it as a backend, and is itself no shared library.
    NoSharedGgml,
    Refused(String),
    /// The first event of the Python tracer on each connection.
    Attached {
        framework: Framework,
    },
    /// A graph that is not `whole` is one backend's part of one.
    Begin {
        whole: bool,
    },
    Product(ProductEvent),
    Fault(Box<FaultEvent>),
    Multiply(Operands),
    NotEmulated(Obstacle),
    Wrong(Box<WrongEvent>),
    /// So many bytes of the last wrong result's operand follow. The index of the result itself is -1.
    Operand {
        index: i8,
        bytes: u64,
    },
    Checked {
        products: u64,
        others: u64,
        closest: Bits,
    },
    Unchecked(Unchecked),
    /// So many ids follow, of 64 bits each.
    Tokens(u64),
    Pixels(PixelsEvent),
    Parameters {
        op: String,
        parameters: [i32; 16],
    },
    Parameter {
        name: ParameterName,
        value: f32,
    },
    Fingerprints(FingerprintsEvent),
    BeyondF16(BeyondF16),
    /// The module that is being looked into gives infinite values, and no operation in it has overflowed.
    Mask(String),
    Recomputed {
        op: String,
        weight: Option<String>,
    },
    /// So many more bytes of tensors have been read.
    Read(u64),
    End,
}

/// An absolute value as the bits of an f32, since JSON has no NaN.
#[derive(Clone, Copy, Deserialize)]
pub(crate) struct Bits(u32);

impl Bits {
    pub(crate) fn value(self) -> f32 {
        f32::from_bits(self.0)
    }

    pub(crate) fn number(self) -> Number {
        Number(self.value())
    }
}

#[derive(Deserialize)]
pub(crate) struct ProductEvent {
    pub(crate) weight: String,
    /// Where it is missing, here and in other events, the weight's name in GGUF shows it.
    pub(crate) part: Option<ModelPart>,
    pub(crate) stored: String,
    pub(crate) backend: String,
    /// The peak of all values, and that of the finite ones.
    pub(crate) input: [Bits; 2],
    pub(crate) output: [Bits; 2],
    pub(crate) clamped: bool,
    pub(crate) emulated: bool,
}

/// A graph's first node that was clamped, or its first that went non-finite.
#[derive(Deserialize)]
pub(crate) struct FaultEvent {
    pub(crate) op: String,
    pub(crate) part: Option<ModelPart>,
    pub(crate) rank: Option<u32>,
    /// Its pass in the request and its place in that, by which the faults of several ranks are ordered.
    #[serde(default)]
    pub(crate) place: [u64; 2],
    #[serde(default)]
    pub(crate) needs_a_closer_look: bool,
    pub(crate) node: String,
    pub(crate) backend: String,
    pub(crate) weight: Option<String>,
    pub(crate) nearest_weight: Option<String>,
    pub(crate) output_type: String,
    /// The type of a product's first operand, which decides its arithmetic. `None` for any other node.
    pub(crate) product_type: Option<String>,
    pub(crate) input: Option<Bits>,
    pub(crate) output: Bits,
    /// Its peak when it was run again without the limit of f16.
    pub(crate) wide_output: Option<Bits>,
    /// Whether that run was finite only once CUDA's variable, which beats the flag, no longer asked for f16.
    #[serde(default)]
    pub(crate) forced_to_f16: bool,
    /// Whether CUDA would give a product of this shape to one of ggml's own kernels.
    #[serde(default)]
    pub(crate) avoids_cublas: bool,
    /// Whether the emulated kernel rounds the input to f16 even with the flag.
    #[serde(default)]
    pub(crate) ignores_the_flag: bool,
    /// The largest sum of a block of a quantized product's input, or of flash attention's weighted values.
    pub(crate) hidden_sum: Option<Bits>,
    pub(crate) source: Option<Source>,
    pub(crate) clamped: bool,
    pub(crate) emulated: bool,
}

/// An operand from outside the graph that was non-finite already.
#[derive(Deserialize)]
pub(crate) struct Source {
    pub(crate) tensor: String,
    pub(crate) origin: Origin,
    pub(crate) cells: Option<[u64; 2]>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Origin {
    Weight,
    /// A weight that the program has changed since its module gave a finite result.
    Update,
    /// The KV cache or a recurrent state.
    State,
    Input,
}

/// A request to emulate one product. Its f16 weights follow, and then its input. The answer is the result in f32.
#[derive(Deserialize)]
pub(crate) struct Operands {
    pub(crate) k: u32,
    pub(crate) columns: u32,
    pub(crate) rows: u32,
    pub(crate) input_type: FloatType,
    pub(crate) kernel: Kernel,
}

/// What ggml's CUDA backend would run. library/cuda_kernels.h describes each.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kernel {
    Cublas,
    Vector,
    SmallBatch,
    F32,
    /// No choice of ggml's: cuBLAS with an f16 accumulator, on any GPU.
    F16Sums,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FloatType {
    F16,
    F32,
}

/// Why a product that the GPU would sum in f16 was left as the server made it.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Obstacle {
    NotOnTheCpu,
    Repacked,
    /// In Python.
    Packed,
}

/// A result that is further from its reference than the limit. library/deviation.h describes the counts.
#[derive(Deserialize)]
pub(crate) struct WrongEvent {
    pub(crate) op: String,
    pub(crate) node: String,
    pub(crate) backend: String,
    pub(crate) weight: Option<String>,
    pub(crate) nearest_weight: Option<String>,
    pub(crate) op_number: u32,
    pub(crate) parameters: Vec<i32>,
    pub(crate) result: TensorEvent,
    pub(crate) operands: Vec<Option<TensorEvent>>,
    pub(crate) output: Bits,
    pub(crate) error: Bits,
    pub(crate) limit: Bits,
    /// Its size, and whether it is negative.
    pub(crate) factor: Option<(Bits, bool)>,
    pub(crate) rows: u64,
    pub(crate) wrong_rows: u64,
    pub(crate) first_rows: u64,
    pub(crate) last_rows: u64,
    pub(crate) first_columns: u64,
    pub(crate) last_columns: u64,
    #[serde(default)]
    pub(crate) fused: Vec<String>,
    pub(crate) replaced: bool,
}

#[derive(Deserialize)]
pub(crate) struct TensorEvent {
    pub(crate) name: String,
    #[serde(rename = "type")]
    pub(crate) stored: String,
    pub(crate) type_number: u32,
    pub(crate) shape: [u64; 4],
    pub(crate) strides: [u64; 4],
}

/// Three channels of f32 follow for each tile.
#[derive(Deserialize)]
pub(crate) struct PixelsEvent {
    pub(crate) width: u32,
    pub(crate) height: u32,
    pub(crate) tiles: u32,
}

/// The prints of so many rows of a product's input follow, and then those of its output.
#[derive(Deserialize)]
pub(crate) struct FingerprintsEvent {
    pub(crate) weight: String,
    pub(crate) stored: String,
    pub(crate) widths: [usize; 2],
    pub(crate) rows: u64,
    pub(crate) part: Option<ModelPart>,
    /// Whether the output follows once more, in the order that GGUF gives Llama's heads.
    #[serde(default)]
    pub(crate) is_interleaved_too: bool,
}

/// The settings that both tracers report.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ParameterName {
    NormEpsilon,
    RopeBase,
}

impl From<ParameterName> for &'static str {
    fn from(name: ParameterName) -> Self {
        match name {
            ParameterName::NormEpsilon => "norm epsilon",
            ParameterName::RopeBase => "RoPE base",
        }
    }
}
