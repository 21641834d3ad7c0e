//! From what a tower made of an image to the letter that a server is predicted to give.

use vdiag_record::{Image, Outcome, Reason, Risk, Step, Verdict, Worded};
use vdiag_tower::Options;

/// Released results call a predicted overflow this. An attempt's evidence tells it from a reply that was seen.
const OVERFLOW: Outcome = Outcome::GlyphRun;

/// `image` was run with `options`. The step has no name or request yet.
pub fn predicted_step(image: &Image, options: &Options) -> Step {
    if options.lanes.iter().any(|lane| lane.is_f16()) { in_f16(image) } else { in_wide_lanes(image) }
}

fn in_f16(image: &Image) -> Step {
    let Some(verdict) = image.verdict else { return Step::skipped("", Reason::NonFiniteOutsideGemms) };
    let Risk { gemm, share, .. } = Risk::of(image);
    let reason = gemm.zip(share).map(|(gemm, share)| match verdict {
        Verdict::Overflows if image.clamped => Reason::OverflowsClamped { gemm, share },
        Verdict::Overflows => Reason::Overflows { gemm, share },
        _ if image.contained.is_some() => Reason::OverflowsHarmlessly { gemm, share },
        _ => Reason::ComesClosest { gemm, share },
    });
    let outcome = if verdict == Verdict::Overflows { OVERFLOW } else { Outcome::Healthy };
    Step { outcome, verdict: image.verdict, share, reason: reason.map(Worded::from), ..Step::default() }
}

/// Without an f16 lane, the question is whether the wider lanes heal it.
fn in_wide_lanes(image: &Image) -> Step {
    match image.lanes.iter().find_map(|(name, lane)| Some((name, lane.first_non_finite()?))) {
        Some((lane, stage)) => {
            let reason = Some(Reason::NonFiniteLane { lane: lane.clone(), stage: stage.name.clone() }.into());
            Step { outcome: OVERFLOW, reason, ..Step::default() }
        }
        None => Step { outcome: Outcome::Healthy, ..Step::default() },
    }
}
