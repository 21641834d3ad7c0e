//! `isolation`: does one request get another's image, when they run side by side and some are broken off?

use vdiag_record::Outcome;

use super::ask::{Ask, Sent};
use super::exam::Exam;
use super::marks::{self, MARKS, Mark, USUAL_SIZE};
use crate::picture::Picture;
use crate::visit::Untested;

/// Each has one request for each mark at once, and then one alone.
const ROUNDS: usize = 3;
const PIECES_BEFORE_HANGING_UP: u64 = 3;
const ONE_AT_A_TIME: &str = "Serve one request at a time (-np 1, OLLAMA_NUM_PARALLEL=1) and run this again.";

pub(super) fn run(exam: &mut Exam) -> Result<(), Untested> {
    exam.load(false)?;
    let mut known = Vec::<(Mark, Picture)>::new();
    let mut misread = Vec::new();
    for mark in MARKS {
        let picture = mark.draw(USUAL_SIZE)?;
        let sent = exam.send(&ask(format!("good-{}", mark.colour), &picture))?;
        exam.require_health(&sent)?;
        if mark.is_named_in(&sent.text) { known.push((mark, picture)) } else { misread.push(sent) }
    }
    let reason = "even alone, the answer does not name this colour";
    if known.len() < 3 {
        misread.iter().for_each(|sent| exam.leave_open(sent, reason));
        exam.note(
            "The model does not name the marks even one at a time, so no leak could be seen.",
            Some("Run sees-image."),
        );
        return Ok(());
    }
    misread.iter().for_each(|sent| exam.excuse(sent, reason));

    let mut leaks = 0;
    for round in 0..ROUNDS {
        // The first round breaks nothing off, so that a leak there is due to concurrency alone.
        let broken_off = (round > 0).then_some(round % known.len());
        let together = Vec::from_iter(known.iter().enumerate().map(|(index, (mark, picture))| {
            let mut ask =
                if Some(index) == broken_off { abandoned(*mark, picture) } else { ask(mark.colour.into(), picture) };
            ask.manner.queued_behind = known.len() as u32 - 1;
            ask
        }));
        let mut answers = Vec::from_iter(exam.send_together(&together)?.into_iter().zip(known.iter().map(|one| one.0)));
        // What a broken-off request leaves in its slot goes to the next one.
        let (mark, picture) = &known[(round + 1) % known.len()];
        answers.push((exam.send(&ask(format!("{}-after", mark.colour), picture))?, *mark));
        for (index, (sent, mark)) in answers.iter().enumerate() {
            leaks += usize::from(judge(exam, sent, *mark, &known, Some(index) == broken_off));
        }
        if leaks > 0 {
            let when = if round == 0 { "with no request broken off" } else { "once a request had been broken off" };
            exam.fault(
                "leaked-image",
                format!(
                    "{leaks} of {} answers named another request's image, {when}. Alone, each was right.",
                    answers.len()
                ),
                format!("{ONE_AT_A_TIME} Until it passes, users may see each other's images."),
            );
            break;
        } else if answers
            .iter()
            .any(|(sent, _)| marks::misses_the_image(&sent.text) && marks::colours(&sent.text).is_empty())
        {
            let text = "Side by side, the model says that it has no image. Alone, each was right.";
            exam.fault("dropped-image", text, ONE_AT_A_TIME);
            break;
        } else if exam.visit.is_broken {
            break;
        }
    }
    Ok(())
}

fn ask(name: String, picture: &Picture) -> Ask<'_> {
    let mut ask = marks::ask(name, Some(picture));
    ask.manner.allows_cache = true;
    ask
}

/// It asks for a long reply, so that the server is still at work when the line goes dead.
fn abandoned(mark: Mark, picture: &Picture) -> Ask<'_> {
    let mut ask = Ask {
        prompt: "Describe the image in detail.",
        max_tokens: 200,
        ..ask(format!("{}-broken-off", mark.colour), picture)
    };
    ask.manner.hang_up_after = Some(PIECES_BEFORE_HANGING_UP);
    ask
}

/// Returns whether `sent` is a leak.
fn judge(exam: &mut Exam, sent: &Sent, own: Mark, known: &[(Mark, Picture)], was_broken_off: bool) -> bool {
    let named = marks::colours(&sent.text);
    let foreign = known.iter().map(|one| one.0.colour).find(|colour| *colour != own.colour && named.contains(colour));
    match foreign {
        _ if sent.outcome.letter() == 'X' || sent.refusal.is_some() => {}
        Some(colour) => {
            exam.overrule(sent, Outcome::WrongImage, format!("it names {colour}, the mark of another request"));
            return true;
        }
        None if named.is_empty() && marks::misses_the_image(&sent.text) => {
            exam.overrule(sent, Outcome::WrongImage, "the model says that it has no image")
        }
        None if was_broken_off && sent.outcome == Outcome::NotMeasured => exam.step(sent).excused = true,
        None if named.is_empty() && !was_broken_off => exam.leave_open(sent, "the answer names no colour"),
        None => {}
    }
    false
}
