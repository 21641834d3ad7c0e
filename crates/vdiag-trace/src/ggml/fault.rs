//! Which of ggml's kernels keep what in f16, and so what is to blame for a node.

use vdiag_numerics::{Cause, F16_MAX, F16_OVERFLOW, Overflow};
use vdiag_record::{Fault, FaultCause, Hardware, Number};

use crate::event::{Bits, FaultEvent, Origin};

/// The weights whose GPU kernels store the sum of each block of the input in f16.
const KEEP_SUMS_ON_A_GPU: [&str; 8] = ["q4_0", "q4_1", "q5_0", "q5_1", "q2_K", "q4_K", "q5_K", "iq1_s"];
const KEEP_SUMS_ON_THE_CPU: [&str; 2] = ["q4_1", "q5_1"];
/// A kernel adds up rounded values, so its sum can overflow where the exact one falls just short.
const SUM_THAT_MAY_OVERFLOW: f32 = 0.97 * F16_MAX;

/// `overflow` is what the emulation of this node found.
pub(crate) fn explain(event: &FaultEvent, overflow: Option<&Overflow>) -> Fault {
    // With the flag set, a backend that honours it neither overflows nor clamps.
    let wide_output = event.wide_output.map(Bits::value).filter(|wide| wide.is_finite() && *wide != F16_MAX);
    let cause = cause_of(event, overflow, wide_output);
    let promotion_helps = match (&event.weight, &event.source) {
        (None, _) => None,
        (Some(_), Some(_)) => Some(false),
        (Some(_), None) if event.emulated => Some(cause.is_some() && !event.ignores_the_flag),
        (Some(_), None) => event.wide_output.map(|_| wide_output.is_some() && !event.forced_to_f16),
    };
    let has_a_hidden_sum = matches!(cause, Some(FaultCause::BlockSum | FaultCause::AttentionSum));
    Fault {
        cause,
        true_result: wide_output.map(Number),
        partial_sum: event.hidden_sum.filter(|_| has_a_hidden_sum).map(Bits::number),
        promotion_helps,
        forced_to_f16: event.forced_to_f16,
        avoids_cublas: event.avoids_cublas
            && (event.emulated || Hardware::of_backend(&event.backend) == Hardware::Cuda),
        ..Fault::default()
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
