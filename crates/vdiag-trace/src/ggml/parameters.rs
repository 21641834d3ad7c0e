//! The settings of a model that its operations' parameters show.

use vdiag_record::Number;

use crate::event::ParameterName;

/// Keeps those that say the same in every build, whichever kernels it takes.
pub(crate) fn of(op: &str, parameters: [i32; 16]) -> Vec<(&'static str, String)> {
    let float = |index: usize| Number(f32::from_bits(parameters[index].cast_unsigned())).as_a_setting();
    let activation = |name: &str| vec![("activation", name.to_owned())];
    match op {
        "NORM" | "RMS_NORM" => vec![(ParameterName::NormEpsilon.into(), float(0))],
        "ROPE" => {
            vec![
                (ParameterName::RopeBase.into(), float(5)),
                ("RoPE scale", float(6)),
                ("RoPE dimensions", parameters[1].to_string()),
            ]
        }
        "SILU" | "SWIGLU" => activation("SiLU"),
        "GELU" | "GEGLU" | "GELU_ERF" | "GEGLU_ERF" => activation("GELU"),
        "GELU_QUICK" | "GEGLU_QUICK" => activation("quick GELU"),
        "RELU" | "REGLU" => activation("ReLU"),
        _ => Vec::new(),
    }
}
