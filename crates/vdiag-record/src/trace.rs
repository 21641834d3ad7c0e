//! What was measured inside a server while it answered.

use serde::{Deserialize, Serialize};

use crate::{
    CEILING, Evidence, F16Value, Framework, Grades, Hardware, Number, Risk, Unchecked, Verdict, WrongKernel,
    WrongResult,
};

/// How an attempt was traced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Tracing {
    /// The GPU generation whose arithmetic replaced the server's f16 products.
    pub emulate: Option<String>,
    /// The weights whose products were given the flag for f32.
    pub promote: Vec<String>,
    /// The weights and ops whose results were replaced by their references.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recompute: Vec<String>,
    /// Whether its backends got several nodes at once too, so that they could fuse them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_segments: bool,
    /// The same requests on a server that was left alone. `None` if nothing could be traced.
    pub untraced: Option<Untraced>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Untraced {
    pub pattern: Grades,
    /// Whether each suspect got the same text as with tracing. A good image is never the same twice.
    pub same_replies: bool,
    /// The time of all replies together.
    pub seconds: f64,
}

/// The graphs of one request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Trace {
    #[serde(default, skip_serializing_if = "Framework::is_ggml")]
    pub framework: Framework,
    /// In Python, the outermost calls of modules.
    pub graphs: u64,
    /// Set if a graph did not come to its end, so that a fault may have been missed.
    pub cut_off: bool,
    /// How much of the server's tensors was read. On a GPU, all of that was copied.
    pub bytes_read: Option<u64>,
    pub first_fault: Option<Fault>,
    /// One for each weight, in the order of their first use.
    pub products: Vec<Product>,
    /// `None` if only finiteness was looked at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checks: Option<ResultChecks>,
    /// Only the Python tracer looks for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub beyond_f16: Option<BeyondF16>,
    /// A Python module whose infinite values were taken for a mask, after a look at its operations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask_in: Option<String>,
}

/// The first finite value that would not fit in f16.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct BeyondF16 {
    /// A product's weight, or the path of any other module.
    pub name: String,
    pub value: F16Value,
    pub peak: Number,
}

/// The first node that went wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Fault {
    pub kind: FaultKind,
    pub evidence: Evidence,
    #[serde(default, skip_serializing_if = "Framework::is_ggml")]
    pub framework: Framework,
    pub part: ModelPart,
    /// In Python, an operation or the class of a module.
    pub op: String,
    /// In Python, the path of a module.
    pub node: String,
    /// Of a program that has several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Set while its cause can be found only by another run, which looks inside the module `node`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_a_closer_look: bool,
    /// Set if the node is a product with a weight, or has a wrong result and any weight.
    pub weight: Option<String>,
    /// The last weight that the graph had used, which places a node that has none.
    pub nearest_weight: Option<String>,
    /// `None` where the operands fit and the node is not to blame.
    pub cause: Option<FaultCause>,
    pub backend: String,
    pub input_max: Option<Number>,
    pub output_max: Number,
    /// The absolute value that the product has in f32.
    pub true_result: Option<Number>,
    /// The sum that overflowed. That of a product with float weights is known only from an emulation.
    pub partial_sum: Option<Number>,
    /// Whether the product is sound with the flag for f32.
    pub promotion_helps: Option<bool>,
    /// Whether `GGML_CUDA_CUBLAS_COMPUTE_TYPE` held the product in f16, whatever its flag and its weight's type.
    #[serde(default)]
    pub forced_to_f16: bool,
    /// Whether it ran in one of ggml's CUDA kernels for a few tokens, which the variables for cuBLAS do not change.
    #[serde(default)]
    pub avoids_cublas: bool,
    /// The cache, weight or input that was non-finite before the node ran.
    pub tensor: Option<String>,
    /// The first and the last non-finite cell of that cache.
    pub cells: Option<[u64; 2]>,
    /// Of a wrong result: the worst row's squared error, over the energy of its reference.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Number>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrong_result: Option<Box<WrongResult>>,
}

/// The value that did not fit in f16.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum FaultCause {
    Input,
    Weight,
    PartialSum,
    Output,
    /// One that is converted to f16, as for the KV cache.
    Stored,
    /// The sum of one block of a quantized product's input.
    BlockSum,
    /// Flash attention's weighted sum of values, before it is normalised.
    AttentionSum,
    /// A weight that the program has changed to NaN or infinity, as training can.
    Update,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum FaultKind {
    #[default]
    NonFinite,
    /// The backend cut a product off at 65,504, which gives no NaN.
    Clamped,
    /// The node read what an earlier request left in the KV cache or a recurrent state.
    StaleCache,
    /// Its result is finite, and is not what its operands should give.
    WrongResult,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ModelPart {
    Vision,
    Audio,
    #[default]
    Language,
}

/// All products with one weight during a request. Those of the weight that went non-finite first end there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Product {
    pub weight: String,
    pub part: ModelPart,
    /// ggml's name of the weight's type. In Python, that of the type which the product is computed in.
    pub stored: String,
    pub backends: Vec<String>,
    pub input_max: Number,
    pub output_max: Number,
    /// The peaks of the finite values alone, which NaN from an earlier node does not hide.
    pub finite_input_max: Number,
    pub finite_output_max: Number,
    pub clamped: bool,
    pub emulated: bool,
}

impl From<F16Value> for FaultCause {
    fn from(value: F16Value) -> Self {
        match value {
            F16Value::Input => Self::Input,
            F16Value::Weight => Self::Weight,
            F16Value::PartialSum => Self::PartialSum,
            F16Value::Output => Self::Output,
            F16Value::Stored => Self::Stored,
        }
    }
}

impl Fault {
    /// ggml's name of that op.
    pub const FLASH_ATTENTION: &str = "FLASH_ATTN_EXT";
}

impl Tracing {
    /// Whether the server was meant to compute something else than it does untraced.
    pub fn changes_the_server(&self) -> bool {
        self.emulate.is_some() || !self.promote.is_empty() || !self.recompute.is_empty()
    }
}

impl Trace {
    /// The product that went wrong first, or else the one with the highest peak in f16. From `margin` on, that is marginal.
    pub fn risk(&self, margin: f32) -> Risk {
        // NaN ranks above infinity in these bits.
        let peak = |product: &Product| product.input_max.0.abs().to_bits().max(product.output_max.0.abs().to_bits());
        let highest =
            self.products.iter().filter(|product| !product.is_wide(self.framework)).max_by_key(|product| peak(product));
        let highest = highest.map(|product| (product.weight.clone(), f32::from_bits(peak(product))));
        let (verdict, (gemm, peak)) =
            match (self.first_fault.as_ref().filter(|fault| fault.kind != FaultKind::WrongResult), highest) {
                (Some(fault), _) => {
                    let sizes = [fault.partial_sum, fault.true_result, fault.input_max].into_iter().flatten();
                    let known =
                        sizes.map(|size| size.0).filter(|size| size.is_finite() && *size >= CEILING).reduce(f32::max);
                    let name = fault.weight.as_ref().unwrap_or(&fault.node);
                    (Verdict::Overflows, (name.clone(), known.unwrap_or(fault.output_max.0)))
                }
                (None, Some(highest)) if !self.cut_off && self.first_fault.is_none() => {
                    (if highest.1 < margin * CEILING { Verdict::Safe } else { Verdict::Marginal }, highest)
                }
                (None, _) => return Risk::default(),
            };
        Risk { verdict: Some(verdict), gemm: Some(gemm), share: Some(Number(peak / CEILING)) }
    }
}

impl Product {
    /// Whether all of it ran on ggml's CPU code or on BLAS.
    pub fn ran_on_the_cpu(&self) -> bool {
        self.backends.iter().all(|backend| Hardware::of_backend(backend) == Hardware::Cpu)
    }

    /// Whether none of its values must fit in f16. ggml's Vulkan and Metal kernels round to f16 whatever the stored type.
    fn is_wide(&self, framework: Framework) -> bool {
        let is_on_cublas = |backend: &String| matches!(Hardware::of_backend(backend), Hardware::Cuda | Hardware::Rocm);
        let follows_the_type = !framework.is_ggml() || self.ran_on_the_cpu() || self.backends.iter().all(is_on_cublas);
        follows_the_type && ["f32", "bf16"].contains(&self.stored.to_lowercase().as_str())
    }

    /// `name` may leave out `.weight`.
    pub fn is_named(&self, name: &str) -> bool {
        self.weight.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest == ".weight")
    }
}

/// `v.blk` and 11 for `v.blk.11.ffn_down.weight`, and `model.layers` and 3 for `model.layers.3.mlp.up_proj.weight`.
pub fn block_of(weight: &str) -> Option<(&str, usize)> {
    /// A larger number in a weight's name is not taken for that of a block.
    const MOST_BLOCKS: usize = 1024;
    const LISTS_OF_BLOCKS: [&str; 7] = ["blk", "layers", "layer", "blocks", "block", "resblocks", "h"];
    weight.match_indices('.').find_map(|(end, _)| {
        let number = weight[end + 1..].split('.').next()?.parse().ok().filter(|&number| number < MOST_BLOCKS)?;
        LISTS_OF_BLOCKS.contains(&weight[..end].rsplit('.').next()?).then_some((&weight[..end], number))
    })
}

/// The checks of one request.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct ResultChecks {
    /// How many products with a weight were checked, and how many other nodes.
    pub products: u64,
    pub others: u64,
    /// The largest share of its limit that the error of a sound result has reached, where that was worked out exactly.
    pub closest: Number,
    pub unchecked: Vec<Unchecked>,
    /// Each op and weight that had a wrong result, in the order in which they ran. Those that were recomputed are left out.
    pub wrong: Vec<WrongKernel>,
    /// The first wrong result that the reference was written over.
    pub recomputed: Option<Fault>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_that_is_stored_wide_is_not_at_risk() {
        let risk = |stored: &str, backend: &str| {
            let product = |stored: &str, peak| Product {
                stored: stored.into(),
                backends: vec![backend.into()],
                input_max: Number(peak),
                ..Product::default()
            };
            Trace { products: vec![product("f16", 10.0), product(stored, 6e4)], ..Trace::default() }.risk(0.75).verdict
        };
        assert_eq!([risk("f32", "CPU"), risk("bf16", "CUDA0")], [Some(Verdict::Safe); 2]);
        assert_eq!([risk("f16", "CPU"), risk("f32", "Vulkan0")], [Some(Verdict::Marginal); 2]);
    }
}
