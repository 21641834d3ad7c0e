//! What rescaling did, and why it could do no more.

use vdiag_record::{Image, Lowered, Number, Obstacle, Repair, RepairMethod, Rescaled};

use super::outcome::{outcome, tone};
use crate::document::Block;
use crate::format::{count_of, listed_briefly, percent};
use crate::pages::activations::advice;
use crate::pages::words::part_name;

/// NaN is not within it.
fn is_too_different(rescaled: &Rescaled) -> bool {
    rescaled.change.is_some_and(|Number(change)| change.is_nan() || change > rescaled.tolerance)
}

fn in_words(value: &Lowered) -> String {
    match value.is_the_stream {
        true => format!("the residual stream divided by {}", value.divisor),
        false => format!("the {} of {} divided by {}", part_name(value.part), value.gemm, value.divisor),
    }
}

pub(super) fn what_was_done(result: &Repair, rescaled: &Rescaled) -> Vec<Block> {
    let lowered = listed_briefly(&Vec::from_iter(rescaled.lowered.iter().map(in_words)));
    let (change, tolerance) = (rescaled.change.unwrap_or_default().0, rescaled.tolerance);
    let headline = match (&result.output, result.clean) {
        (Some(output), _) => format!("Wrote {output}, with {lowered}. {}", outcome(result)),
        (None, true) => "Every image is safe already, so nothing was written.".into(),
        (None, false) if is_too_different(rescaled) => format!(
            "Nothing was written: with {lowered}, the tower's f32 output changes by {change:.1e}, and the tolerance is {tolerance:e}."
        ),
        (None, false) => match result.unexplained_error.map(percent) {
            Some(error) if rescaled.lowered.is_empty() => {
                format!("Nothing was written. In f16, the tower's output is {error} from the f32 one.")
            }
            Some(error) => format!(
                "Nothing was written: with {lowered}, small values underflow in f16, and the tower's output there is \
                 {error} from the f32 one."
            ),
            None => "Rescaling does not help, so nothing was written.".into(),
        },
    };
    let mut blocks = vec![Block::finding(tone(result), headline)];
    if let Some(note) = &rescaled.note {
        let epsilon = rescaled.epsilon.as_ref().map_or(String::new(), |epsilon| {
            format!(" and {} went from {:e} to {:e}", epsilon.key, epsilon.old, epsilon.new)
        });
        let change = if change == 0.0 {
            "does not change at all".into()
        } else {
            format!("changes by {change:.1e} of its norm")
        };
        blocks.push(Block::Text(format!(
            "The tower's f32 output {change}, and the tolerance is {tolerance:e}. Powers of two went into {}{epsilon}; {note} \
             lists them. A divisor also keeps the partial sums of every summation order under the ceiling.",
            count_of(result.tensors.len() as u64, "tensor")
        )));
        blocks.extend(error_in_f16(result));
    }
    blocks
}

/// Values that are divided too far lose their digits in f16, which the f32 lane cannot show.
fn error_in_f16(result: &Repair) -> Option<Block> {
    let error = result.after.images.iter().filter_map(Image::error_in_f16).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let text = format!("In f16, the new weights give an output that is up to {} from the f32 one.", percent(error));
    Some(if error.0 > Image::LARGE_ERROR {
        Block::notice(text + " That is too much to rely on.")
    } else {
        Block::Text(text)
    })
}

pub(super) fn what_is_left(result: &Repair, rescaled: &Rescaled) -> Vec<Block> {
    if result.beyond_repair.is_empty() {
        return Vec::new();
    }
    let mut kinds: Vec<Obstacle> = Vec::new();
    for &obstacle in rescaled.obstacles.values() {
        kinds.extend((!kinds.contains(&obstacle)).then_some(obstacle));
    }
    let notice = |kind: Obstacle| {
        let places = rescaled.obstacles.iter().filter(|&(_, &own)| own == kind).map(|(place, _)| place);
        Block::notice(format!("Rescaling cannot help {}: {}.", listed_briefly(&Vec::from_iter(places)), reason(kind)))
    };
    let mut steps = Vec::new();
    if is_too_different(rescaled) {
        let is_of_a_fixed_epsilon =
            rescaled.epsilon.is_none() && rescaled.lowered.iter().any(|value| value.is_the_stream);
        let cause = match is_of_a_fixed_epsilon {
            true => "This model's files do not state its norms' epsilon, so that cannot follow the stream.",
            false => "The smallest weights lose digits in their stored type.",
        };
        // Rounded to two digits, that is still more than the change.
        let enough = 1.06 * rescaled.change.unwrap_or_default().0;
        steps.push(format!("{cause} If you can accept this change, add `--tolerance {enough:.1e}`."));
    }
    if result.before.allows(RepairMethod::Promote) {
        steps.push("`vdiag repair --method promote` stores the GEMMs at risk in a wider type instead.".into());
    }
    steps.extend(advice(&result.after, false));
    kinds.into_iter().map(notice).chain([Block::Subheading("What to do".into()), Block::Advice(steps)]).collect()
}

fn reason(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::Activation => "the value goes into or comes out of an activation function, which no factor can pass",
        Obstacle::LanguageModel => "the value goes to the language model, which needs it as it is",
        Obstacle::Pixels => "the value is a pixel",
        Obstacle::Norm => "a norm or a bias decides the value's size",
        Obstacle::QueriesAndKeys => "the queries and the keys are both too large, and their product must stay",
        Obstacle::NotFinite => "the value is not finite in f32 either",
    }
}
