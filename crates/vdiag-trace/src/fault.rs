//! From the facts about a node to what is to blame. It is a pure function.

use vdiag_numerics::{Cause, F16_MAX, F16_OVERFLOW, Overflow};
use vdiag_record::{Evidence, Fault, FaultKind, ModelPart, Number, Part};

use crate::event::{Bits, FaultEvent, Origin};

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
        (Some(_), None) if event.emulated => Some(cause.is_some()),
        (Some(_), None) => event.wide_output.map(|_| wide_output.is_some()),
    };
    let partial_sum = overflow.filter(|overflow| overflow.cause == Cause::PartialSum).map(|overflow| overflow.size);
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
        cells: event.source.as_ref().and_then(|source| source.cells),
        tensor: event.source.map(|source| source.tensor),
        op: event.op,
        node: event.node,
        weight: event.weight,
        nearest_weight: event.nearest_weight,
        backend: event.backend,
    }
}

fn cause_of(event: &FaultEvent, overflow: Option<&Overflow>, wide_output: Option<f32>) -> Option<Part> {
    if let Some(source) = &event.source {
        return (source.origin == Origin::Weight).then_some(Part::Weight);
    }
    if event.input.is_some_and(|input| input.value() >= F16_OVERFLOW) && may_round_its_input_to_f16(event) {
        let is_a_conversion = event.output_type == "f16" && event.product_type.is_none();
        return Some(if is_a_conversion { Part::Stored } else { Part::Input });
    }
    match (overflow.map(|overflow| overflow.cause), wide_output) {
        (Some(Cause::Output), _) | (None, Some(F16_MAX..)) => Some(Part::Output),
        (Some(Cause::PartialSum), _) | (None, Some(_)) => Some(Part::PartialSum),
        // The input fits, and in a convolution the kernel takes its place in the product.
        (Some(Cause::Input | Cause::Weight), _) => Some(Part::Weight),
        (None, None) => None,
    }
}

/// In f32 and bf16 a large input is harmless, and some models have one in every block.
fn may_round_its_input_to_f16(event: &FaultEvent) -> bool {
    match event.product_type.as_deref() {
        Some("bf16") => false,
        Some("f32") => !["CPU", "BLAS"].contains(&event.backend.as_str()),
        Some(_) => true,
        // On the CPU, quick GELU looks its input up in a table of f16 values.
        None => event.output_type == "f16" || event.op == "FLASH_ATTN_EXT" || event.op.ends_with("_QUICK"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn judged(facts: Value) -> (FaultKind, Option<Part>, Option<bool>) {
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
            (json!({"wide_output": bits(7e4)}), (NonFinite, Some(Part::Output), Some(true))),
            (json!({"wide_output": bits(3e4)}), (NonFinite, Some(Part::PartialSum), Some(true))),
            (json!({"wide_output": bits(7e4), "clamped": true}), (Clamped, Some(Part::Output), Some(true))),
            (json!({"wide_output": bits(65_504.0), "clamped": true}), (Clamped, None, Some(false))),
            (json!({"wide_output": bits(f32::NAN)}), (NonFinite, None, Some(false))),
            (json!({"input": bits(7e4), "wide_output": bits(f32::NAN)}), (NonFinite, Some(Part::Input), Some(false))),
            (json!({"input": bits(7e4), "wide_output": bits(5.0)}), (NonFinite, Some(Part::Input), Some(true))),
            (json!({"source": from("weight")}), (NonFinite, Some(Part::Weight), Some(false))),
            (json!({"source": from("input"), "input": bits(f32::INFINITY)}), (NonFinite, None, Some(false))),
            (json!({"source": from("state"), "weight": null}), (StaleCache, None, None)),
            (
                json!({"input": bits(7e4), "output_type": "f16", "product_type": null, "weight": null}),
                (NonFinite, Some(Part::Stored), None),
            ),
            (json!({"op": "DIV", "input": bits(7e4), "product_type": null, "weight": null}), (NonFinite, None, None)),
            (json!({"input": bits(7e4), "product_type": "bf16"}), (NonFinite, None, None)),
        ] {
            assert_eq!(judged(facts.clone()), expected, "{facts}");
        }
    }
}
