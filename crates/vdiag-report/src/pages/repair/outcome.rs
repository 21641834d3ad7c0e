//! Whether a repair worked, in a sentence.

use vdiag_record::{Grades, Repair, Traced};

use crate::document::Tone;
use crate::format::percent;

/// What running the new weights showed.
pub(crate) fn outcome(result: &Repair) -> String {
    let is_judged = result.after.images.iter().all(|image| image.verdict.is_some());
    match (&result.traced, result.unexplained_error) {
        (Some(traced), _) if traced.has_fault => {
            format!("It is not enough: traced again, the server still has a fault ({}).", patterns(traced))
        }
        (Some(traced), _) => {
            format!("Traced again with it, the server has no fault ({}).", patterns(traced))
        }
        (_, Some(error)) => {
            format!("It is not safe: in f16, the tower's output is {} from the f32 one.", percent(error))
        }
        _ if result.clean => "Every image is safe with it.".into(),
        _ if result.has_fault() || !is_judged => "It is not enough.".into(),
        _ if result.before.images.is_empty() => "It has not been run yet, so it may still overflow.".into(),
        _ => "It is not confirmed: vdiag's copy of the tower does not show the overflow that the trace found.".into(),
    }
}

pub(super) fn tone(result: &Repair) -> Tone {
    match (result.clean, result.has_fault()) {
        (true, _) => Tone::Good,
        (false, true) => Tone::Bad,
        (false, false) => Tone::Warning,
    }
}

fn patterns(traced: &Traced) -> String {
    traced.patterns.iter().map(Grades::to_string).collect::<Vec<_>>().join(", ")
}
