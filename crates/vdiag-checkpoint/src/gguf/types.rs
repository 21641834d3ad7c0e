//! The numbers that GGUF gives to types.

use crate::Stored;

/// ggml's types, by number. A gap is a number that is no longer used.
const TYPE_NAMES: &str = "F32 F16 Q4_0 Q4_1 - - Q5_0 Q5_1 Q8_0 Q8_1 Q2_K Q3_K Q4_K Q5_K Q6_K Q8_K IQ2_XXS IQ2_XS \
                          IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ2_S IQ4_XS I8 I16 I32 I64 F64 IQ1_M BF16 - - - TQ1_0 TQ2_0 \
                          - - - MXFP4 NVFP4 Q1_0 Q2_0 F8_E4M3";

pub(super) fn type_number(stored: Stored) -> u32 {
    TYPE_NAMES.split(' ').position(|name| name == stored.name()).expect("ggml has every stored type") as u32
}

pub(super) fn type_name(number: u32) -> Option<&'static str> {
    TYPE_NAMES.split(' ').nth(number as usize).filter(|&name| name != "-")
}
