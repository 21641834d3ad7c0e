//! From what a tower made of an image to the letter that a server is predicted to give.

use vdiag_record::{Image, Number, Outcome, Risk, Step, Verdict};
use vdiag_tower::Options;

/// Released results call a predicted overflow this. An attempt's evidence tells it from a reply that was seen.
const OVERFLOW: Outcome = Outcome::GlyphRun;

/// `image` was run with `options`. The step has no name or request yet.
pub fn predicted_step(image: &Image, options: &Options) -> Step {
    if options.lanes.iter().any(|lane| lane.is_f16()) { in_f16(image) } else { in_wide_lanes(image) }
}

fn in_f16(image: &Image) -> Step {
    let (outcome, verb) = match image.verdict {
        Some(Verdict::Overflows) if image.clamped => (OVERFLOW, "overflows f16 and is clamped to wrong values"),
        Some(Verdict::Overflows) => (OVERFLOW, "overflows f16"),
        Some(_) if image.contained.is_some() => (Outcome::Healthy, "overflows f16 without spoiling the output"),
        Some(_) => (Outcome::Healthy, "comes closest"),
        None => {
            let reason = Some("the tower went non-finite outside its GEMMs".into());
            return Step { outcome: Outcome::NotMeasured, reason, ..Step::default() };
        }
    };
    let Risk { gemm, share, .. } = Risk::of(image);
    let reason = gemm.zip(share).map(|(gemm, Number(share))| format!("{gemm} {verb}, at {share:.3} of the ceiling"));
    Step { outcome, verdict: image.verdict, share, reason, ..Step::default() }
}

/// Without an f16 lane, the question is whether the wider lanes heal it.
fn in_wide_lanes(image: &Image) -> Step {
    match image.lanes.iter().find_map(|(name, lane)| Some((name, lane.first_non_finite()?))) {
        Some((lane, stage)) => {
            let reason = Some(format!("the {lane} lane goes non-finite at {}", stage.name));
            Step { outcome: OVERFLOW, reason, ..Step::default() }
        }
        None => Step { outcome: Outcome::Healthy, ..Step::default() },
    }
}
