//! From the facts about a node to what is to blame. It is a pure function.

use vdiag_numerics::{Cause, Overflow};
use vdiag_record::{Evidence, Fault, FaultKind, Framework, ModelPart, Number};

use crate::event::{Bits, FaultEvent, Origin};
use crate::{ggml, python};

/// `overflow` is what the emulation of this node found.
pub(crate) fn judge(
    event: FaultEvent,
    framework: Framework,
    overflow: Option<&Overflow>,
    part: ModelPart,
    evidence: Evidence,
) -> Fault {
    let overflow = overflow.filter(|_| event.emulated);
    let explained = match framework {
        Framework::Ggml => ggml::fault::explain(&event, overflow),
        Framework::Pytorch | Framework::Mlx => python::explain(&event, overflow),
    };
    let kind = match &event.source {
        Some(source) if source.origin == Origin::State => FaultKind::StaleCache,
        _ if event.clamped => FaultKind::Clamped,
        _ => FaultKind::NonFinite,
    };
    let emulated_sum =
        overflow.filter(|overflow| overflow.cause == Cause::PartialSum).map(|overflow| Number(overflow.size));
    Fault {
        kind,
        evidence,
        framework,
        part,
        input_max: event.input.map(Bits::number),
        output_max: event.output.number(),
        true_result: overflow.and_then(|overflow| overflow.result).map(Number).or(explained.true_result),
        partial_sum: explained.partial_sum.or(emulated_sum),
        cells: event.source.as_ref().and_then(|source| source.cells),
        tensor: event.source.map(|source| source.tensor),
        op: event.op,
        node: event.node,
        rank: event.rank,
        needs_a_closer_look: event.needs_a_closer_look,
        weight: event.weight,
        nearest_weight: event.nearest_weight,
        backend: event.backend,
        ..explained
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use vdiag_record::FaultCause;

    fn judged(facts: Value) -> (FaultKind, Option<FaultCause>, Option<bool>) {
        let mut event = json!({
            "op": "MUL_MAT", "node": "ffn_out-3", "backend": "CUDA0", "weight": "blk.3.ffn_down.weight",
            "output_type": "f32", "product_type": "f16", "input": 900f32.to_bits(), "output": f32::INFINITY.to_bits(),
            "clamped": false, "emulated": false,
        });
        event.as_object_mut().unwrap().extend(facts.as_object().unwrap().clone());
        let fault = judge(
            serde_json::from_value(event).unwrap(),
            Framework::Ggml,
            None,
            ModelPart::Language,
            Evidence::Measured,
        );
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
