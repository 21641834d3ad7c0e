//! `isolation`: does one request get another's image, when they run side by side and some are broken off?

use vdiag_probe::{Caches, ChatImage, ChatRequest, Error};
use vdiag_record::{FaultId, Outcome, Reason, Role};

use super::context::CheckContext;
use super::sent_step::SentStep;
use crate::requests::marks::{self, MARKS, Mark, USUAL_SIZE};

/// Each has one request for each mark at once, and then one alone.
const ROUNDS: usize = 3;
const PIECES_BEFORE_HANGING_UP: u64 = 3;

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    check.load()?;
    let mut known = Vec::<(Mark, ChatImage)>::new();
    let mut misread = Vec::new();
    for mark in MARKS {
        let image = check.draw(mark, USUAL_SIZE)?;
        let sent = check.send(&request(check, Role::Control, &format!("good-{}", mark.colour), &image))?;
        check.require_health(&sent)?;
        if mark.is_named_in(sent.text()) { known.push((mark, image)) } else { misread.push(sent) }
    }

    if known.len() < 3 {
        misread.iter().for_each(|sent| check.leave_open(sent, Reason::WrongColourAlone));
        check.note(
            "The model does not name the marks even one at a time, so no leak could be seen.",
            Some("Run sees-image."),
        );
        return Ok(());
    }
    misread.iter().for_each(|sent| check.excuse(sent, Reason::WrongColourAlone));

    let mut leaks = 0;
    for round in 0..ROUNDS {
        // The first round breaks nothing off, so that a leak there is due to concurrency alone.
        let broken_off = (round > 0).then_some(round % known.len());
        let mut together = Vec::new();
        for (index, (mark, image)) in known.iter().enumerate() {
            let mut one = if Some(index) == broken_off {
                abandoned(check, *mark, image)
            } else {
                request(check, Role::Suspect, mark.colour, image)
            };
            one.send.queued_behind = known.len() as u32 - 1;
            together.push(one);
        }
        let mut answers: Vec<_> =
            check.send_together(&together)?.into_iter().zip(known.iter().map(|one| one.0)).collect();
        // What a broken-off request leaves in its slot goes to the next one.
        let (mark, image) = &known[(round + 1) % known.len()];
        let after = request(check, Role::Suspect, &format!("{}-after", mark.colour), image);
        answers.push((check.send(&after)?, *mark));
        for (index, (sent, mark)) in answers.iter().enumerate() {
            leaks += usize::from(judge(check, sent, *mark, &known, Some(index) == broken_off));
        }
        if leaks > 0 {
            let when = if round == 0 { "with no request broken off" } else { "once a request had been broken off" };
            check.fault(
                FaultId::LeakedImage,
                format!(
                    "{leaks} of {} answers named another request's image, {when}. Alone, each was right.",
                    answers.len()
                ),
            );
            break;
        } else if answers
            .iter()
            .any(|(sent, _)| marks::misses_the_image(sent.text()) && marks::colours(sent.text()).is_empty())
        {
            let text = "Side by side, the model says that it has no image. Alone, each was right.";
            check.fault_with_cause(FaultId::DroppedImage, FaultId::DroppedUnderLoad, text);
            break;
        } else if let Some(outcome) = answers.iter().find_map(|(sent, _)| FaultId::of_outcome(sent.outcome())) {
            let text = format!("Requests that run at the same time fail ({outcome}). Alone, each was answered.");
            check.fault_with_cause(outcome, FaultId::FailsUnderLoad, text);
            break;
        } else if check.session.is_broken() {
            break;
        }
    }
    Ok(())
}

fn request(check: &CheckContext, role: Role, name: &str, image: &ChatImage) -> ChatRequest {
    let mut request = check.question(role, name, Some(image));
    request.send.caches = Caches::Allowed;
    request
}

/// It asks for a long reply, so that the server is still at work when the connection closes.
fn abandoned(check: &CheckContext, mark: Mark, image: &ChatImage) -> ChatRequest {
    let name = format!("{}-broken-off", mark.colour);
    let mut request = check.request(Role::Suspect, &name, Some(image), "Describe the image in detail.");
    request.max_tokens = 200;
    request.send.caches = Caches::Allowed;
    request.send.hang_up_after = Some(PIECES_BEFORE_HANGING_UP);
    request
}

/// Returns whether `sent` is a leak.
fn judge(
    check: &mut CheckContext,
    sent: &SentStep,
    own: Mark,
    known: &[(Mark, ChatImage)],
    was_broken_off: bool,
) -> bool {
    let named = marks::colours(sent.text());
    let foreign = known.iter().map(|one| one.0.colour).find(|colour| *colour != own.colour && named.contains(colour));
    match foreign {
        _ if sent.outcome().is_failure() || sent.step.refusal.is_some() => {}
        Some(colour) => {
            check.overrule(sent, Outcome::WrongImage, Reason::OtherRequestsColour { colour: colour.into() });
            return true;
        }
        None if named.is_empty() && marks::misses_the_image(sent.text()) => {
            check.overrule(sent, Outcome::WrongImage, Reason::SaysNoImage)
        }
        None if was_broken_off && sent.outcome() == Outcome::NotMeasured => check.step(sent).excused = true,
        None if named.is_empty() && !was_broken_off => check.leave_open(sent, Reason::NoColour),
        None => {}
    }
    false
}
