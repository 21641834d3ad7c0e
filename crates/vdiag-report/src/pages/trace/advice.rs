//! What to do about a trace's findings. Settings stand between backticks.

use vdiag_record::{Attempt, Evidence, Fault, FaultCause, FaultKind, Framework, Product, RepairMethod, Step};
use vdiag_remedy::{Remedy, Situation, faults_of, remedies};

use super::finding::is_wholly_traced;
use crate::document::Block;
use crate::pages::shared::distinct;
use crate::shell::command_line;

pub(crate) fn advice(attempt: &Attempt) -> Vec<String> {
    let Some(fault) = attempt.first_fault() else { return Vec::new() };
    let situation = Situation::of(attempt);
    let step = |remedy: &Remedy| {
        match remedy.repair {
        Some(RepairMethod::Promote) => repair_step(attempt, fault, fault.weight.as_ref()?),
        Some(RepairMethod::Rescale) if attempt.server.as_ref().is_some_and(|server| server.checkpoint().is_some()) => Some(
            "For hardware with no bfloat16, use weights that compute the same with smaller values. `vdiag repair --from RUN -o fixed` \
             writes them for the vision encoders that vdiag knows, where RUN is this run's folder.".into(),
        ),
        // It needs a tower that vdiag knows, and a trace takes any.
        Some(_) => None,
        None => Some(remedy.text.clone()),
    }
    };
    let mut steps =
        distinct(faults_of(attempt).into_iter().flat_map(|fault| remedies(fault, &situation)).filter_map(step));
    steps.extend(keeping_in_f32(fault));
    if fault.promotion_helps == Some(false) && fault.weight.is_some() {
        steps.push(format!(
            "`--promote` is useless here: on {} this product was run again with the flag for f32, and still failed.",
            plain(&fault.backend)
        ));
    }
    steps
}

/// Only the ways that have been seen to heal a model.
fn keeping_in_f32(fault: &Fault) -> Option<String> {
    let module = plain(&fault.node);
    match (fault.framework, fault.cause?, &fault.weight) {
        _ if fault.evidence == Evidence::Emulated => None,
        (Framework::Pytorch, FaultCause::Output, Some(_)) => Some(format!(
            "If you can change the model's code, keep everything from {module} through the next norm in float32. That layer alone \
             is not enough, since its result does not fit in float16."
        )),
        (Framework::Mlx, FaultCause::Output, Some(_)) => Some(format!(
            "If you can change the model's code, run {module} in float32, and do not cast its result back."
        )),
        (Framework::Pytorch, FaultCause::Output, None) if fault.op == "aten.mul" && module.ends_with("mlp") => {
            Some(format!(
                "If you can change the model's code, keep all of {module} in float32. Its last Linear alone is not enough, since that is \
             handed infinity."
            ))
        }
        _ => None,
    }
}

/// A name could otherwise start a code span.
fn plain(name: &str) -> String {
    name.replace('`', "'")
}

/// `None` if `repair --from` would refuse the run.
fn repair_step(attempt: &Attempt, fault: &Fault, weight: &str) -> Option<String> {
    let needs_bf16 = Situation::of(attempt).rounds_f32_weights(fault.cause == Some(FaultCause::Input));
    let (types, flag) = if needs_bf16 { ("BF16", " --type bf16") } else { ("F32 or BF16", "") };
    let names_its_file =
        attempt.server.as_ref().is_some_and(|server| server.is_ollama() || server.gguf_files().next().is_some());
    let model = if names_its_file { "" } else { " --model FILE" };
    attempt.blamed_weights().contains(&weight).then(|| {
        format!(
            "Store {} as {types} in the GGUF file, and trace again. `vdiag repair --from RUN{model}{flag} -o fixed.gguf` \
             writes such a file, where RUN is this run's folder.",
            plain(weight)
        )
    })
}

/// The same `vdiag trace` command with one more option, where that would show more.
pub(crate) fn next_command(command: &[String], attempt: &Attempt) -> Vec<Block> {
    let ([program, name, rest @ ..], Some(tracing)) = (command, &attempt.tracing) else { return Vec::new() };
    let is_on_a_cpu = attempt.steps.iter().flat_map(Step::products).all(Product::ran_on_the_cpu)
        && tracing.emulate.is_none()
        && tracing.recompute.is_empty();
    let wrong = attempt.to_recompute().join(",");
    let (purpose, option, value) = match attempt.first_fault() {
        _ if name != "trace" => return Vec::new(),
        Some(fault) if fault.kind == FaultKind::WrongResult && attempt.pattern.any_failed() => (
            "To confirm that this is why the request fails, write the reference over it:",
            "--recompute",
            wrong.as_str(),
        ),
        Some(fault) if fault.kind == FaultKind::WrongResult => {
            ("To see the reply without it, write the reference over it:", "--recompute", wrong.as_str())
        }
        Some(Fault { weight: Some(weight), promotion_helps: Some(true), .. }) => {
            ("To confirm that this product alone is to blame, run it in f32:", "--promote", weight.as_str())
        }
        None if is_on_a_cpu
            && !attempt.ran_in_python()
            && is_wholly_traced(attempt)
            && !attempt.fails_only_untraced() =>
        {
            ("This ran on the CPU, and a GPU may sum in f16. To see what one would do, run:", "--emulate", "ampere")
        }
        _ => return Vec::new(),
    };
    let words = [&[program.clone(), name.clone(), option.into(), value.into()], rest].concat();
    vec![Block::Text(purpose.into()), Block::Code(command_line(&words))]
}
