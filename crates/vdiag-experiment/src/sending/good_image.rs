//! vdiag has drawn the usual good image, so it knows what a description of it must say.

use vdiag_probe::{ChatImage, ChatRequest, Error, ServerSession};
use vdiag_record::{Outcome, Reason, Step};

use super::controls::send_aside;
use crate::requests::marks::{self, RED_CIRCLE, ROOM_TO_ANSWER};

const READ_IT: &str = "Read the text in the image.";

/// Judges the last step, which is the reply to `request`. Returns whether that description was right by itself.
///
/// A weak model describes vaguely and an OCR model only reads, so each gets a question that it can answer.
pub(super) fn judge(session: &mut ServerSession, request: &ChatRequest) -> Result<bool, Error> {
    let Some(description) = session.steps().last().and_then(answer_of) else { return Ok(false) };
    if is_right(&description) {
        return Ok(true);
    }
    let mut ask = |image: ChatImage, prompt: &str| {
        let mut question = request.plain_control(Some(image.fresh_copy(u64::MAX)?), prompt);
        question.max_tokens = ROOM_TO_ANSWER;
        Ok::<_, Error>(answer_of(&send_aside(session, &question)?))
    };
    let is_wrong = ask(ChatImage::red_circle()?, marks::PROMPT)?
        .is_some_and(|answer| !is_right(&answer) && !marks::is_unsure(&answer));
    let names_another_colour = marks::colours(&description).iter().any(|colour| *colour != RED_CIRCLE.colour);
    if is_wrong
        && (names_another_colour
            || !ask(ChatImage::line_of_text()?, READ_IT)?.is_some_and(|answer| answer.contains("well done")))
        && let Some(step) = session.steps_mut().last_mut()
    {
        step.overrule(Outcome::WrongAnswer, Reason::NotTheRedCircle);
    }
    Ok(false)
}

/// In lower case. `None` unless the reply is healthy, has left its thinking, and is mostly in the question's script.
fn answer_of(step: &Step) -> Option<String> {
    let answer = step.reply.as_ref().filter(|_| step.outcome == Outcome::Healthy)?.answer();
    let is_readable = 2 * answer.chars().filter(char::is_ascii).count() > answer.chars().count();
    is_readable.then(|| answer.to_lowercase())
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
