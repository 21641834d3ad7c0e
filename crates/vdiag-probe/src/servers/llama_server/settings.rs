//! The settings of llama-server that change a tower's pixels or arithmetic, and the profile that follows from them.

use std::collections::BTreeMap;

use vdiag_record::build_number;

/// The spellings of each: its flags, and then its variable.
pub(super) const SETTINGS: [&[&str]; 9] = [
    &["--ubatch-size", "-ub", "LLAMA_ARG_UBATCH"],
    &["--image-min-tokens", "LLAMA_ARG_IMAGE_MIN_TOKENS"],
    &["--image-max-tokens", "LLAMA_ARG_IMAGE_MAX_TOKENS"],
    &["--flash-attn", "-fa", "LLAMA_ARG_FLASH_ATTN"],
    &["GGML_CUDA_CUBLAS_COMPUTE_TYPE"],
    &["GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F"],
    &["GGML_VK_DISABLE_F16"],
    &["GGML_VK_DISABLE_COOPMAT"],
    &["GGML_VK_DISABLE_COOPMAT2"],
];

/// The last build of llama.cpp that is known to read neither of CUDA's two variables.
const LAST_WITHOUT_A_VARIABLE: u64 = 8224;

pub(super) fn profile_with(
    settings: &BTreeMap<String, String>,
    version: &str,
    profile: &str,
) -> Option<(String, String)> {
    const CUDA: &str = r#"["pascal", "volta", "turing", "ampere", "ada", "hopper", "blackwell", "rocm", "cdna"]"#;
    let all_weights = |hardware: &str, arithmetic: &str| {
        let keys = ["f16_weights", "bf16_weights", "f32_weights", "convolutions"];
        format!("hardware = {hardware}\n{}", keys.map(|key| format!("arithmetic.{key} = {arithmetic:?}")).join("\n"))
    };
    // Each of CUDA's two variables is read by only some builds.
    let build = version.strip_prefix("llama.cpp-").and_then(build_number);
    let is_old = profile == "llama.cpp-b9222";
    let reads_neither = build.is_some_and(|build| build <= LAST_WITHOUT_A_VARIABLE);
    let has_no_coopmat =
        ["GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_COOPMAT2"].iter().all(|name| settings.contains_key(*name));
    let tokens_in = |name: &str| settings.get(name)?.parse::<u32>().ok().filter(|&tokens| tokens > 0);
    // From 1.0, Gemma 4's larger models take no more tokens than one batch holds.
    let capped = tokens_in("--image-max-tokens").unwrap_or(1120).min(tokens_in("--ubatch-size").unwrap_or(512));
    let cap = (profile == "llama.cpp-1.0").then(|| format!("non_causal = true\npixels.max_tokens = {capped}"));
    let and_the_cap = cap.as_ref().map_or(String::new(), |cap| format!("\n\n[[when]]\n{cap}"));
    let change = |name: &str, value: &str| {
        let tokens = tokens_in(name);
        match (name, value.to_lowercase().as_str()) {
            ("--image-min-tokens", _) => tokens.map(|tokens| format!("pixels.min_tokens = {tokens}")),
            ("--image-max-tokens", _) => tokens.map(|tokens| format!("pixels.max_tokens = {tokens}{and_the_cap}")),
            ("--ubatch-size", _) => cap.clone(),
            ("--flash-attn", "off" | "0" | "false" | "disabled") => {
                Some("arithmetic.flash_attention = false\nunmodelled.flash = \"\"".into())
            }
            ("GGML_CUDA_CUBLAS_COMPUTE_TYPE", "f32" | "fp32") if !is_old => Some(all_weights(CUDA, "f32")),
            ("GGML_CUDA_CUBLAS_COMPUTE_TYPE", "bf16") if !is_old => Some(all_weights(CUDA, "bf16")),
            ("GGML_CUDA_CUBLAS_COMPUTE_TYPE", "f16" | "fp16") if !is_old => Some(all_weights(CUDA, "f16")),
            ("GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F", _) if is_old && !reads_neither => {
                Some(format!("hardware = {CUDA}\narithmetic.f16_weights = \"f16-acc32\""))
            }
            ("GGML_VK_DISABLE_F16", _) if has_no_coopmat => Some(all_weights("\"vulkan\"", "f32")),
            // The cooperative-matrix shaders stay on, and their operands are f16.
            ("GGML_VK_DISABLE_F16", _) => Some("hardware = \"vulkan\"\narithmetic.f16_weights = \"f16-acc32\"".into()),
            _ => None,
        }
    };
    let changes = settings.iter().filter_map(|(name, value)| Some((format!("{name}={value}"), change(name, value)?)));
    let (applied, tables): (Vec<String>, Vec<String>) = changes.unzip();
    let tables: String = tables.iter().map(|table| format!("\n[[when]]\n{table}\n")).collect();
    let text = format!("about = \"{profile} with the server's own settings\"\nbased_on = {version:?}\n{tables}");
    (!applied.is_empty()).then(|| (text, applied.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(version: &str, variables: &[&str]) -> String {
        let settings = variables.iter().map(|&name| (name.to_owned(), "f32".to_owned())).collect();
        let profile = if version.ends_with("b9890") { version } else { "llama.cpp-b9222" };
        profile_with(&settings, version, profile).map(|(text, _)| text).unwrap_or_default()
    }

    #[test]
    fn a_variable_counts_only_in_the_builds_that_read_it() {
        let counts = |name: &str| {
            ["b8224", "b9889", "b9890"].map(|build| !profile(&format!("llama.cpp-{build}"), &[name]).is_empty())
        };
        assert_eq!(counts("GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F"), [false, true, false]);
        assert_eq!(counts("GGML_CUDA_CUBLAS_COMPUTE_TYPE"), [false, false, true]);
    }

    #[test]
    fn vulkan_leaves_f16_only_without_cooperative_matrices() {
        let all = ["GGML_VK_DISABLE_F16", "GGML_VK_DISABLE_COOPMAT", "GGML_VK_DISABLE_COOPMAT2"];
        assert!(profile("llama.cpp-b9222", &all).contains(r#"f16_weights = "f32""#));
        assert!(profile("llama.cpp-b9222", &all[..2]).contains(r#"f16_weights = "f16-acc32""#));
    }
}
