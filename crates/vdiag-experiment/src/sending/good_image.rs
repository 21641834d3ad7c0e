//! vdiag has drawn the usual good image, so it knows what a description of it must say.

use vdiag_probe::{ChatImage, ChatRequest, Error, ServerSession};
use vdiag_record::{Outcome, Reason, Reply, Step};

use super::controls::send_aside;
use crate::requests::marks::{self, RED_CIRCLE, ROOM_FOR_A_PREAMBLE, ROOM_TO_ANSWER};

const READ_IT: &str = "Read the text in the image.";

/// Judges the last step, which is the reply to `request`. Returns whether that description was right by itself.
///
/// A weak model describes vaguely and an OCR model only reads, so each gets a question that it can answer.
pub(super) fn judge(session: &mut ServerSession, request: &ChatRequest) -> Result<bool, Error> {
    let Some(description) = session.steps().last().and_then(answer_of) else { return Ok(false) };
    if is_right(&description) {
        return Ok(true);
    }
    let is_sound = |answer: &str| is_right(answer) || marks::is_unsure(answer);
    let names_another_colour = marks::colours(&description).iter().any(|colour| *colour != RED_CIRCLE.colour);
    if is_answered(session, request, ChatImage::red_circle()?, marks::PROMPT, is_sound)? == Some(false)
        && (names_another_colour
            || is_answered(session, request, ChatImage::line_of_text()?, READ_IT, |answer| {
                answer.contains("well done")
            })? != Some(true))
        && let Some(step) = session.steps_mut().last_mut()
    {
        step.overrule(Outcome::WrongAnswer, Reason::NotTheRedCircle);
    }
    Ok(false)
}

/// `None` if the model gives no answer to judge. It adds no step.
fn is_answered(
    session: &mut ServerSession,
    request: &ChatRequest,
    image: ChatImage,
    prompt: &str,
    is_right: impl Fn(&str) -> bool,
) -> Result<Option<bool>, Error> {
    let question = request.plain_control(Some(image.fresh_copy(u64::MAX)?), prompt);
    let mut verdict = None;
    for room in [ROOM_TO_ANSWER, ROOM_FOR_A_PREAMBLE] {
        let step = send_aside(session, &question.limited_to(room))?;
        // A weak model that is given more room may begin to loop.
        if step.loops_after_a_good_start() {
            session.mark_as_working();
        }
        let was_cut = step.reply.as_ref().is_some_and(Reply::was_cut);
        let has_thought = step.reply.as_ref().is_some_and(Reply::has_thought);
        verdict = answer_of(&step)
            .map(|answer| is_right(&answer))
            .filter(|&is_right| is_right || !(was_cut && has_thought))
            .or(verdict);
        if verdict == Some(true) || !was_cut {
            break;
        }
    }
    Ok(verdict)
}

/// In lower case. `None` unless the reply is healthy, has left its thinking, and is mostly in the question's script.
fn answer_of(step: &Step) -> Option<String> {
    let answer = step.reply.as_ref().filter(|_| step.outcome == Outcome::Healthy)?.answer();
    marks::is_in_latin_letters(answer).then(|| answer.to_lowercase())
}

fn is_right(answer: &str) -> bool {
    let colours = marks::colours(answer);
    colours.contains(&RED_CIRCLE.colour) || (colours.is_empty() && RED_CIRCLE.has_its_shape_in(answer))
}

#[cfg(test)]
mod tests {
    use super::is_right;

    #[test]
    fn a_description_needs_the_colour_or_the_shape_and_no_other_colour_in_its_place() {
        for right in [
            "a red dot on white.",
            "the flag of japan: a red disc",
            "a circle.",
            "a round, crimson spot",
            "red, not blue",
        ] {
            assert!(is_right(right), "{right}");
        }
        for wrong in ["a blue circle.", "a screenshot of a web page", "the 10 best books", "a coloured background"] {
            assert!(!is_right(wrong), "{wrong}");
        }
    }
}
