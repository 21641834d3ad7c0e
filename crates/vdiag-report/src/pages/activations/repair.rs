//! The `vdiag repair` command that goes on from a run.

use vdiag_record::{Activations, F16Value, Headroom, RepairMethod, Status, Verdict};
use vdiag_remedy::Situation;

use crate::document::Block;
use crate::pages::next_command::without;
use crate::shell::command_line;

/// Nothing unless an image is at risk, and a method can reach the places.
pub(super) fn offer(result: &Activations) -> Vec<Block> {
    let is_at_risk = result.images.iter().any(|image| image.verdict > Some(Verdict::Safe));
    // A what-if is not the model as it is, so there is nothing to repair.
    if !is_at_risk || !result.scales.is_empty() {
        return Vec::new();
    }
    let hardware = result.device.emulates.as_deref().unwrap_or_default();
    let places = || result.images.iter().flat_map(|image| &image.headroom).filter(|place| place.status > Status::Fits);
    // The patch convolution's input is f16 whatever the file stores.
    let follows_its_weights = |place: &Headroom| place.part != F16Value::Stored && place.gemm != "patch_embed";
    let (purpose, command) = if result.allows(RepairMethod::Promote) && places().all(follows_its_weights) {
        let is_an_input = places().any(|place| !matches!(place.part, F16Value::PartialSum | F16Value::Output));
        let mut command = repair_command(result, hardware, RepairMethod::Promote);
        if Situation::of_engine("", hardware).rounds_f32_weights(is_an_input) {
            command.extend(["--type", "bf16"].map(String::from));
        }
        ("To write a file that stores these weights in a wider type, run:", command)
    } else if result.allows(RepairMethod::Rescale) {
        let purpose = "Where a wider type is slow or missing, as bfloat16 is on a T4, this writes weights that compute the \
                       same with smaller values:";
        (purpose, repair_command(result, hardware, RepairMethod::Rescale))
    } else {
        return Vec::new();
    };
    vec![Block::Text(purpose.into()), Block::Code(command_line(&command))]
}

/// For the same images, model and engines, on `hardware`.
pub(crate) fn repair_command(result: &Activations, hardware: &str, method: RepairMethod) -> Vec<String> {
    let own = without(&result.command, &["--baseline", "--compute", "--fail-on", "--emulate"]);
    let mut command = vec!["vdiag", "repair"];
    command.extend(own.iter().skip(2).map(String::as_str));
    if result.device.gpu.is_none() {
        command.extend(["--emulate", hardware]);
    }
    if !command.contains(&"--model") {
        command.extend(["--model", &result.model.name]);
    }
    command.extend(match method {
        RepairMethod::Promote => &["-o", "fixed.gguf"][..],
        RepairMethod::Rescale if result.allows(RepairMethod::Promote) => {
            &["--method", "rescale", "-o", "rescaled.gguf"]
        }
        RepairMethod::Rescale => &["--method", "rescale", "-o", "rescaled"],
    });
    command.into_iter().map(String::from).collect()
}
