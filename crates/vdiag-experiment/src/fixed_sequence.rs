//! Sends a fixed sequence, and then the requests that would have disturbed it.

use std::collections::HashMap;

use vdiag_probe::{ChatRequest, Error, ServerSession};
use vdiag_record::{Outcome, Step};

pub(crate) fn send(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<(), Error> {
    if requests.iter().any(|request| request.images().next().is_some()) {
        session.require_vision()?;
    }
    session.load(&requests[0])?;
    let mut has_sent_a_suspect = false;
    for (index, request) in requests.iter().enumerate() {
        session.send(&ready_to_send(requests, index)?)?;
        has_sent_a_suspect |= request.is_suspect();
        let step = &mut session.steps_mut()[index];
        if step.outcome == Outcome::Rejected && !has_sent_a_suspect {
            step.outcome = Outcome::NotMeasured;
            step.reason = step.reason.take().map(|reason| format!("even before the suspect, {reason}"));
        }
        if index == 0 && step.outcome == Outcome::NotMeasured {
            // The suspect might poison a server that cannot even be measured.
            return Err(Error::NotReady(step.reason.clone().unwrap_or_default()));
        }
    }
    let is_down = session.steps().last().is_some_and(|step| matches!(step.outcome, Outcome::Hang | Outcome::Crash));
    if is_down { Ok(()) } else { follow_up(session, requests) }
}

/// A suspect keeps its own bytes. A good image is made new to every cache, and no larger than an earlier suspect:
/// a longer prompt would overwrite what the suspect left behind, and so cure the server.
fn ready_to_send(requests: &[ChatRequest], index: usize) -> Result<ChatRequest, Error> {
    let mut request = requests[index].clone();
    if !request.is_suspect() {
        let suspects = requests[..index].iter().filter(|earlier| earlier.is_suspect());
        let most_pixels = suspects.flat_map(ChatRequest::images).map(|image| image.size.area()).min();
        for image in request.images_mut() {
            *image = image.fresh_copy(most_pixels.unwrap_or(u64::MAX))?;
        }
    }
    Ok(request)
}

fn follow_up(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<(), Error> {
    let is_garbage =
        |step: &Step| matches!(step.outcome, Outcome::GlyphRun | Outcome::Gibberish | Outcome::Empty | Outcome::Loop);
    let first_garbage = session.steps().iter().position(is_garbage);
    if let Some(index) = first_garbage {
        look_for_nan(session, index, &ready_to_send(requests, index)?);
    }
    count_image_tokens(session, requests);

    // Someone else's server has just had the suspect again, so make sure that it is still as the sequence found it.
    let last = requests.len() - 1;
    if first_garbage.is_some() && !session.is_own() && !session.is_broken() && !requests[last].is_suspect() {
        session.send(&ready_to_send(requests, last)?)?;
        session.steps_mut().truncate(requests.len());
        if session.is_broken() {
            session.warn("When the suspect was sent a second time, the server did not recover.");
        }
    }
    Ok(())
}

fn look_for_nan(session: &mut ServerSession, index: usize, request: &ChatRequest) {
    let mut step = session.steps()[index].clone();
    step.nan_confirmed = session.first_token_is_nan(request);
    // A reply that was broken off has no counts.
    if let Some(reply) = step.reply.as_mut().filter(|reply| reply.prompt_tokens.is_none()) {
        reply.prompt_tokens = session.prompt_tokens(request);
    }
    session.steps_mut()[index] = step;
}

fn count_image_tokens(session: &mut ServerSession, requests: &[ChatRequest]) {
    let mut text_tokens = HashMap::new();
    for (index, request) in requests.iter().enumerate().filter(|(_, request)| request.images().next().is_some()) {
        let step = &session.steps()[index];
        let Some(all) = step.reply.as_ref().and_then(|reply| reply.prompt_tokens) else { continue };
        let count_text = || session.prompt_tokens(&request.without_images());
        let text = *text_tokens.entry(step.request.prompt.clone()).or_insert_with(count_text);
        session.steps_mut()[index].image_tokens = text.map(|text| all.saturating_sub(text));
    }
}
