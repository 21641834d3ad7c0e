//! `sees-image`: does the answer follow the image that was sent, an earlier one, or none?

use vdiag_image::Size;
use vdiag_probe::{Caches, Error};
use vdiag_record::{FaultId, Outcome, Reason, Role};

use super::context::CheckContext;
use super::sent_step::SentStep;
use crate::requests::marks::{self, MARKS, Mark, USUAL_SIZE};
use crate::requests::names::TEXT;
use crate::sending::warnings::PLACEHOLDER_TOKENS;

/// Each mark comes twice, after two different ones.
const ORDER: [usize; 8] = [0, 1, 2, 3, 1, 0, 3, 2];

struct Shown {
    mark: Mark,
    sent: SentStep,
}

impl Shown {
    fn is_right(&self) -> bool {
        self.mark.is_named_in(self.sent.text())
    }
}

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    check.load_even_if_text_only()?;
    let control = check.send(&check.question(Role::Control, TEXT, None))?;
    if control.outcome() == Outcome::Empty || control.was_declined() {
        check.excuse(&control, Reason::NeedsAnImage);
    } else {
        check.require_health(&control)?;
    }

    // The first mark is not the model's own guess, so that an answer that sticks to it stands out.
    let turn = usize::from(marks::colours(control.text()).contains(&MARKS[0].colour));
    let mut shown = Vec::new();
    for mark in ORDER.map(|index| MARKS[(index + turn) % MARKS.len()]) {
        shown.push(show(check, mark, USUAL_SIZE, marks::PROMPT, control.text())?);
    }
    let costs: Vec<_> = shown.iter().map(|one| check.image_tokens(&one.sent, control.tokens())).collect();
    if shown.iter().all(Shown::is_right) || lags(check, &shown) {
        return Ok(());
    }

    let first = &shown[0];
    let right = shown.iter().filter(|one| one.is_right()).count();
    let is_constant = shown.iter().all(|one| one.sent.text() == first.sent.text());
    let is_placeholder = costs[0].is_some_and(|cost| cost <= PLACEHOLDER_TOKENS && (is_constant || cost > 0));
    let is_as_without = is_constant && first.sent.text() == control.text() && !marks::is_unsure(control.text());
    let is_missed =
        shown.iter().all(|one| marks::misses_the_image(one.sent.text()) && !marks::is_unsure(one.sent.text()));
    let sticks_to_first =
        is_constant && first.is_right() && first.sent.text().to_lowercase().contains(first.mark.shape);
    if is_constant && (sticks_to_first || sees_with_new_words(check, first.sent.text())?) {
        stuck(check, &shown);
    } else if 2 * right <= shown.len() && (is_placeholder || is_as_without || is_missed || check.session.is_text_only())
    {
        let evidence = match costs[0] {
            Some(cost) if is_placeholder => format!("An image adds {cost} tokens to the prompt"),
            _ if is_as_without => "Every image gets the very answer that no image gets".into(),
            _ if is_missed => "The model says that it has no image".into(),
            _ => "The server says that the model has no vision".to_owned(),
        };
        ignored(check, &shown, &evidence);
    } else if let Some(cost) = costs[0].filter(|&cost| cost > PLACEHOLDER_TOKENS && names_nothing(&shown))
        && !is_too_weak(check)?
    {
        blind(check, &shown, cost);
    } else {
        too_weak(check, &shown, right, is_constant);
    }
    Ok(())
}

/// A reply that is cut within the same words as an `earlier` one may only have the same preamble, so it gets more room.
fn show(check: &mut CheckContext, mark: Mark, size: Size, prompt: &str, earlier: &str) -> Result<Shown, Error> {
    let image = check.draw(mark, size)?;
    let mut request = check.request(Role::Suspect, mark.colour, Some(&image), prompt);
    request.max_tokens = marks::ROOM_TO_ANSWER;
    // Elsewhere vdiag turns the cache off. Here the cache is what is tested.
    request.send.caches = Caches::Allowed;
    let sent = check.send_for_an_answer(&request, &|answer| answer != earlier || !marks::colours(answer).is_empty())?;
    if let Err(error) = check.require_health(&sent) {
        // Until all are in, nobody can say that these answers follow their images.
        for step in
            check.session.steps_mut().iter_mut().filter(|step| step.is_suspect() && step.outcome == Outcome::Healthy)
        {
            step.leave_open(Reason::CheckUnfinished);
        }
        return Err(error);
    }
    Ok(Shown { mark, sent })
}

/// Whether every wrong answer is about the image before. It records that fault.
fn lags(check: &mut CheckContext, shown: &[Shown]) -> bool {
    let wrong: Vec<_> = shown.windows(2).filter(|pair| !pair[1].is_right()).collect();
    let is_known_elsewhere = |mark: Mark| shown.iter().any(|one| one.mark.colour == mark.colour && one.is_right());
    let is_beyond_chance = wrong.len() > 1 || wrong.iter().any(|pair| is_known_elsewhere(pair[1].mark));
    if !is_beyond_chance || !wrong.iter().all(|pair| pair[0].mark.is_named_in(pair[1].sent.text())) {
        return false;
    }
    for pair in &wrong {
        let reason = Reason::EarlierColour { colour: pair[0].mark.colour.into() };
        check.overrule(&pair[1].sent, Outcome::WrongImage, reason);
    }
    if !shown[0].is_right() {
        check.overrule(&shown[0].sent, Outcome::WrongImage, Reason::WrongColour);
    }
    let text = format!("{} of {} answers were about the image before, so a cache is stale.", wrong.len(), shown.len());
    check.fault(FaultId::StaleImage, text);
    true
}

/// A cache that is keyed on the prompt or the size misses once both are new. A weak model stays weak.
fn sees_with_new_words(check: &mut CheckContext, constant: &str) -> Result<bool, Error> {
    let others = MARKS.into_iter().filter(|mark| !marks::colours(constant).contains(&mark.colour));
    let wordings = [("Look again. ", 504), ("Here is another one. ", 392)];
    let mut right = 0;
    for (mark, (opening, side)) in others.zip(wordings) {
        let one = show(check, mark, Size { width: side, height: side }, &format!("{opening}{}", marks::PROMPT), "")?;
        if !one.is_right() {
            check.excuse(&one.sent, Reason::NewWordsDoNotHelp);
            break;
        }
        right += 1;
    }
    Ok(right == wordings.len())
}

fn stuck(check: &mut CheckContext, shown: &[Shown]) {
    for one in shown.iter().filter(|one| !one.is_right()) {
        check.overrule(&one.sent, Outcome::WrongImage, Reason::EarlierAnswer);
    }
    let text =
        "The model can name an image, yet images of one size with one prompt all got one answer, so a cache is stale.";
    check.fault(FaultId::StaleImage, text);
}

fn ignored(check: &mut CheckContext, shown: &[Shown], evidence: &str) {
    shown.iter().for_each(|one| check.overrule(&one.sent, Outcome::WrongImage, Reason::ImageNotSeen));
    check.fault(
        FaultId::IgnoredImage,
        format!("{evidence}, and the answers do not follow the images: the server takes them and ignores them."),
    );
}

/// Whether no answer has its own mark's colour or shape, and none admits to doubt.
fn names_nothing(shown: &[Shown]) -> bool {
    let is_beside_the_point = |one: &Shown| {
        let text = one.sent.text();
        !one.is_right() && !text.to_lowercase().contains(one.mark.shape) && !marks::is_unsure(text)
    };
    shown.iter().all(is_beside_the_point)
}

/// Two controls that a model may fail although its images arrive. Their steps are excused.
fn is_too_weak(check: &mut CheckContext) -> Result<bool, Error> {
    let mark = MARKS[0];
    if !check.adaptation.only_reads {
        let read = check.send(&check.question(Role::Control, "in-writing", Some(&mark.draw(USUAL_SIZE, true)?)))?;
        if mark.is_named_in(read.text()) {
            check.adaptation.only_reads = true;
            return Err(Error::NotReady(Reason::CheckRestarts));
        }
        check.excuse(&read, Reason::DoesNotRead);
    }
    let told =
        format!("Here is a description: \"a {} {} on white\". Name the color and the shape.", mark.colour, mark.shape);
    let mut request = check.request(Role::Control, "in-words", None, &told);
    request.max_tokens = marks::ROOM_TO_ANSWER;
    let sent = check.send(&request)?;
    // A model that asks for the image has understood the question.
    let understands = mark.is_named_in(sent.text()) || marks::misses_the_image(sent.text());
    if !understands {
        check.excuse(&sent, Reason::DoesNotUnderstand);
    }
    Ok(!understands)
}

fn blind(check: &mut CheckContext, shown: &[Shown], cost: u64) {
    shown.iter().for_each(|one| check.overrule(&one.sent, Outcome::WrongImage, Reason::NoColourOrShape));
    check.fault(FaultId::Blind,
        format!(
            "An image adds {cost} tokens to the prompt, yet the model named 0 of {} colours, and no control shows that it is \
             too weak. It is blind: what the vision encoder gives it is wrong.",
            shown.len()
        ));
}

/// Among many wrong answers, a right one may be a guess.
fn too_weak(check: &mut CheckContext, shown: &[Shown], right: usize, is_constant: bool) {
    let is_guessing = 4 * right < 3 * shown.len();
    for one in shown.iter().filter(|one| is_guessing || !one.is_right()) {
        check.leave_open(&one.sent, Reason::UnreliableColour);
    }
    let or_else = if is_constant {
        " Every image got the same answer, so a cache may also be stuck on an older one; restart the server."
    } else {
        ""
    };
    check.note(
        format!("The model named {right} of {} colours. It may be too weak for the question.{or_else}", shown.len()),
        Some("Run known-answers, which looks for a pattern in the errors, or try a larger model on this server."),
    );
}
