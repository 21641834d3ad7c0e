//! From the facts about a node to what is to blame. It is a pure function.

use vdiag_numerics::{Cause, F16_MAX, F16_OVERFLOW, Overflow};
use vdiag_record::{Evidence, Fault, FaultCause, FaultKind, Hardware, ModelPart, Number};

use crate::event::{Bits, FaultEvent, Origin};

/// The weights whose GPU kernels store the sum of each block of the input in f16.
const KEEP_SUMS_ON_A_GPU: [&str; 8] = ["q4_0", "q4_1", "q5_0", "q5_1", "q2_K", "q4_K", "q5_K", "iq1_s"];
const KEEP_SUMS_ON_THE_CPU: [&str; 2] = ["q4_1", "q5_1"];
/// A kernel adds up rounded values, so its sum can overflow where the exact one falls just short.
const SUM_THAT_MAY_OVERFLOW: f32 = 0.97 * F16_MAX;

/// `overflow` is what the emulation of this node found.
pub(crate) fn judge(event: FaultEvent, overflow: Option<&Overflow>, part: ModelPart, evidence: Evidence) -> Fault {
    let overflow = overflow.filter(|_| event.emulated);
    // With the flag set, a backend that honours it neither overflows nor clamps.
    let wide_output = event.wide_output.map(Bits::value).filter(|wide| wide.is_finite() && *wide != F16_MAX);
    let kind = match &event.source {
        Some(source) if source.origin == Origin::State => FaultKind::StaleCache,
        _ if event.clamped => FaultKind::Clamped,
        _ => FaultKind::NonFinite,
    };
    let cause = cause_of(&event, overflow, wide_output);
    let promotion_helps = match (&event.weight, &event.source) {
        (None, _) => None,
        (Some(_), Some(_)) => Some(false),
        (Some(_), None) if event.emulated => Some(cause.is_some() && !event.ignores_the_flag),
        (Some(_), None) => event.wide_output.map(|_| wide_output.is_some() && !event.forced_to_f16),
    };
    let partial_sum = match cause {
        Some(FaultCause::BlockSum | FaultCause::AttentionSum) => event.hidden_sum.map(Bits::value),
        _ => overflow.filter(|overflow| overflow.cause == Cause::PartialSum).map(|overflow| overflow.size),
    };
    Fault {
        kind,
        evidence,
        part,
        cause,
        input_max: event.input.map(Bits::number),
        output_max: event.output.number(),
        true_result: overflow.and_then(|overflow| overflow.result).or(wide_output).map(Number),
        partial_sum: partial_sum.map(Number),
        promotion_helps,
        forced_to_f16: event.forced_to_f16,
        avoids_cublas: event.avoids_cublas
            && (event.emulated || Hardware::of_backend(&event.backend) == Hardware::Cuda),
        cells: event.source.as_ref().and_then(|source| source.cells),
        tensor: event.source.map(|source| source.tensor),
        op: event.op,
        node: event.node,
        weight: event.weight,
        nearest_weight: event.nearest_weight,
        backend: event.backend,
        error: None,
        wrong_result: None,
    }
}

fn cause_of(event: &FaultEvent, overflow: Option<&Overflow>, wide_output: Option<f32>) -> Option<FaultCause> {
    if let Some(source) = &event.source {
        return (source.origin == Origin::Weight).then_some(FaultCause::Weight);
    }
    let has_a_large_sum = event.hidden_sum.is_some_and(|sum| (SUM_THAT_MAY_OVERFLOW..=f32::MAX).contains(&sum.value()));
    // A quantized product that the flag cures has gone to cuBLAS, which keeps no such sums.
    if has_a_large_sum && wide_output.is_none() && keeps_block_sums(event) {
        return Some(FaultCause::BlockSum);
    }
    if event.input.is_some_and(|input| input.value() >= F16_OVERFLOW) && may_round_its_input_to_f16(event) {
        let is_a_conversion = event.output_type == "f16" && event.product_type.is_none();
        return Some(if is_a_conversion { FaultCause::Stored } else { FaultCause::Input });
    }
    if has_a_large_sum && event.op == Fault::FLASH_ATTENTION {
        return Some(FaultCause::AttentionSum);
    }
    match (overflow.map(|overflow| overflow.cause), wide_output) {
        (Some(Cause::Output), _) | (None, Some(F16_MAX..)) => Some(FaultCause::Output),
        (Some(Cause::PartialSum), _) | (None, Some(_)) => Some(FaultCause::PartialSum),
        // The input fits, and in a convolution the kernel takes its place in the product.
        (Some(Cause::Input | Cause::Weight), _) => Some(FaultCause::Weight),
        (None, None) => None,
    }
}

fn keeps_block_sums(event: &FaultEvent) -> bool {
    let is_on_the_cpu = Hardware::of_backend(&event.backend) == Hardware::Cpu;
    let types: &[&str] = if is_on_the_cpu { &KEEP_SUMS_ON_THE_CPU } else { &KEEP_SUMS_ON_A_GPU };
    event.product_type.as_deref().is_some_and(|stored| types.contains(&stored))
}

/// In f32 and bf16 a large input is harmless, and some models have one in every block.
fn may_round_its_input_to_f16(event: &FaultEvent) -> bool {
    match event.product_type.as_deref() {
        _ if event.forced_to_f16 => true,
        Some("bf16") => false,
        // CUDA's TF32 has the range of f32.
        Some("f32") => ["Vulkan", "Metal", "MTL"].iter().any(|name| event.backend.starts_with(name)),
        Some(_) => true,
        // On the CPU, quick GELU looks its input up in a table of f16 values.
        None => event.output_type == "f16" || event.op == Fault::FLASH_ATTENTION || event.op.ends_with("_QUICK"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn judged(facts: Value) -> (FaultKind, Option<FaultCause>, Option<bool>) {
        let mut event = json!({
            "op": "MUL_MAT", "node": "ffn_out-3", "backend": "CUDA0", "weight": "blk.3.ffn_down.weight",
            "output_type": "f32", "product_type": "f16", "input": 900f32.to_bits(), "output": f32::INFINITY.to_bits(),
            "clamped": false, "emulated": false,
        });
        event.as_object_mut().unwrap().extend(facts.as_object().unwrap().clone());
        let fault = judge(serde_json::from_value(event).unwrap(), None, ModelPart::Language, Evidence::Measured);
        (fault.kind, fault.cause, fault.promotion_helps)
    }

    #[test]
    fn each_set_of_facts_has_its_cause() {
        use FaultKind::{Clamped, NonFinite, StaleCache};
        let bits = f32::to_bits;
        let from = |origin: &str| json!({"tensor": "t", "origin": origin});
        for (facts, expected) in [
            (json!({"wide_output": bits(7e4)}), (NonFinite, Some(FaultCause::Output), Some(true))),
            (json!({"wide_output": bits(3e4)}), (NonFinite, Some(FaultCause::PartialSum), Some(true))),
            (json!({"wide_output": bits(7e4), "clamped": true}), (Clamped, Some(FaultCause::Output), Some(true))),
            (json!({"wide_output": bits(65_504.0), "clamped": true}), (Clamped, None, Some(false))),
            (json!({"wide_output": bits(f32::NAN)}), (NonFinite, None, Some(false))),
            (
                json!({"input": bits(7e4), "wide_output": bits(f32::NAN)}),
                (NonFinite, Some(FaultCause::Input), Some(false)),
            ),
            (json!({"input": bits(7e4), "wide_output": bits(5.0)}), (NonFinite, Some(FaultCause::Input), Some(true))),
            (json!({"source": from("weight")}), (NonFinite, Some(FaultCause::Weight), Some(false))),
            (json!({"source": from("input"), "input": bits(f32::INFINITY)}), (NonFinite, None, Some(false))),
            (json!({"source": from("state"), "weight": null}), (StaleCache, None, None)),
            (
                json!({"input": bits(7e4), "output_type": "f16", "product_type": null, "weight": null}),
                (NonFinite, Some(FaultCause::Stored), None),
            ),
            (json!({"op": "DIV", "input": bits(7e4), "product_type": null, "weight": null}), (NonFinite, None, None)),
            (json!({"input": bits(7e4), "product_type": "bf16"}), (NonFinite, None, None)),
        ] {
            assert_eq!(judged(facts.clone()), expected, "{facts}");
        }
    }

    #[test]
    fn a_block_sum_is_blamed_only_where_it_is_large_and_the_kernel_keeps_it() {
        let cause = |stored: &str, backend: &str, sum: f32, wide: f32| {
            let facts = json!({"product_type": stored, "backend": backend, "input": 3000f32.to_bits(),
                               "hidden_sum": sum.to_bits(), "wide_output": wide.to_bits()});
            judged(facts).1
        };
        for (stored, backend) in [("q4_K", "CUDA0"), ("q4_0", "ROCm0"), ("q4_1", "CPU")] {
            assert_eq!(cause(stored, backend, 9e4, f32::NAN), Some(FaultCause::BlockSum), "{stored}");
            assert_eq!(cause(stored, backend, 3e4, f32::NAN), None, "{stored}");
        }
        assert_eq!([cause("q8_0", "CUDA0", 9e4, f32::NAN), cause("q4_K", "CPU", 9e4, f32::NAN)], [None; 2]);
        assert_eq!(cause("q4_K", "CUDA0", 9e4, 7e4), Some(FaultCause::Output));
    }

    #[test]
    fn flash_attention_is_blamed_for_a_sum_only_if_that_is_large() {
        let cause = |input: f32, sum: f32| {
            let facts = json!({"op": "FLASH_ATTN_EXT", "weight": null, "product_type": null, "input": input.to_bits(),
                               "hidden_sum": sum.to_bits()});
            judged(facts).1
        };
        assert_eq!(cause(900.0, 6e5), Some(FaultCause::AttentionSum));
        assert_eq!(cause(7e4, 6e5), Some(FaultCause::Input));
        assert_eq!([cause(900.0, 2e3), cause(900.0, f32::NAN)], [None; 2]);
    }

    #[test]
    fn wide_weights_round_their_input_only_on_some_backends_or_when_forced() {
        let cause = |backend: &str, forced: bool| {
            let facts = json!({"product_type": "f32", "backend": backend, "input": 7e4f32.to_bits(),
                               "forced_to_f16": forced});
            judged(facts).1
        };
        assert_eq!(["CUDA0", "ROCm1", "CPU"].map(|backend| cause(backend, false)), [None; 3]);
        assert_eq!([cause("Vulkan0", false), cause("MTL0", false), cause("CUDA0", true)], [Some(FaultCause::Input); 3]);
        let forced = judged(json!({"wide_output": 7e4f32.to_bits(), "forced_to_f16": true}));
        assert_eq!(forced, (FaultKind::NonFinite, Some(FaultCause::Output), Some(false)));
    }
}
