//! What to do about a trace's findings. Settings stand between backticks.

use vdiag_record::{Attempt, Evidence, Fault, FaultKind, Part, Product, Step};

use super::finding::is_wholly_traced;
use crate::document::Block;
use crate::format::command_line;

pub(crate) fn advice(attempt: &Attempt) -> Vec<String> {
    let mut steps = attempt.first_fault().map(|fault| for_the_fault(attempt, fault)).unwrap_or_default();
    let mut faults = attempt.steps.iter().filter_map(Step::fault);
    if faults.any(|fault| fault.kind == FaultKind::StaleCache) {
        steps.push(
            "Restart the server or reload the model after a garbled reply, since its cache keeps the NaN.".into(),
        );
    }
    steps
}

/// A name could otherwise start a code span.
fn plain(name: &str) -> String {
    name.replace('`', "'")
}

fn for_the_fault(attempt: &Attempt, fault: &Fault) -> Vec<String> {
    match (fault.cause, &fault.weight) {
        (Some(Part::Weight), _) => vec!["Download or convert the weights file again, with BF16 or F32 weights.".into()],
        (Some(Part::Stored), _) => vec![
            "Keep these values in f32. For attention, turn flash attention off and give the KV cache that type: \
             `-fa off -ctk f32 -ctv f32` for llama.cpp."
                .into(),
        ],
        (Some(_), Some(weight)) => for_a_product(attempt, fault, weight),
        _ => Vec::new(),
    }
}

/// `None` if `repair --from` would refuse the run.
fn repair_step(attempt: &Attempt, fault: &Fault, weight: &str) -> Option<String> {
    // These two round the input of a product with f32 weights to f16 as well.
    let is_under = |names: &[&str]| names.iter().any(|name| fault.backend.starts_with(name));
    let needs_bf16 = is_under(&["Metal", "MTL"]) || (is_under(&["Vulkan"]) && fault.cause == Some(Part::Input));
    let (types, flag) = if needs_bf16 { ("BF16", " --type bf16") } else { ("F32 or BF16", "") };
    let names_its_file = attempt
        .server
        .as_ref()
        .is_some_and(|server| server.dialect.as_deref() == Some("ollama") || server.gguf_files().next().is_some());
    let model = if names_its_file { "" } else { " --model FILE" };
    attempt.blamed_weights().contains(&weight).then(|| {
        format!(
            "Store {} as {types} in the GGUF file, and trace again. `vdiag repair --from RUN{model}{flag} -o fixed.gguf` \
             writes such a file, where RUN is this run's folder.",
            plain(weight)
        )
    })
}

fn for_a_product(attempt: &Attempt, fault: &Fault, weight: &str) -> Vec<String> {
    let mut steps = Vec::from_iter(repair_step(attempt, fault, weight));
    if fault.evidence == Evidence::Emulated || fault.backend.starts_with("CUDA") || fault.backend.starts_with("ROCm") {
        let step = "Start the server on the GPU with `GGML_CUDA_CUBLAS_COMPUTE_TYPE=f32`. Older builds ignore it.";
        steps.push(step.into());
    } else if fault.backend.starts_with("Vulkan") {
        steps.push("Start the server with `GGML_VK_DISABLE_F16=1`, which is slower.".into());
    }
    if fault.promotion_helps == Some(false) {
        steps.push(format!(
            "`--promote` is useless here: on {} this product was run again with the flag for f32, and still failed.",
            plain(&fault.backend)
        ));
    }
    steps
}

/// The same `vdiag trace` command with one more option, where that would show more.
pub(crate) fn next_command(command: &[String], attempt: &Attempt) -> Vec<Block> {
    let ([program, name, rest @ ..], Some(tracing)) = (command, &attempt.tracing) else { return Vec::new() };
    let is_on_a_cpu =
        attempt.steps.iter().flat_map(Step::products).all(Product::ran_on_the_cpu) && tracing.emulate.is_none();
    let (purpose, option, value) = match attempt.first_fault() {
        _ if name != "trace" => return Vec::new(),
        Some(Fault { weight: Some(weight), promotion_helps: Some(true), .. }) => {
            ("To confirm that this product alone is to blame, run it in f32:", "--promote", weight.as_str())
        }
        None if is_on_a_cpu && is_wholly_traced(attempt) && !attempt.fails_only_untraced() => {
            ("This ran on the CPU, and a GPU may sum in f16. To see what one would do, run:", "--emulate", "ampere")
        }
        _ => return Vec::new(),
    };
    let words = [&[program.clone(), name.clone(), option.into(), value.into()], rest].concat();
    vec![Block::Text(purpose.into()), Block::Code(command_line(&words))]
}
