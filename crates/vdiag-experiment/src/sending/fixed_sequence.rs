//! Sends a fixed sequence, and then the requests that would have disturbed it.

use std::collections::{HashMap, HashSet};

use vdiag_probe::{ChatImage, ChatRequest, Error, ServerSession};
use vdiag_record::Step;
use vdiag_record::{Outcome, Reason, Warning};

use super::good_image;
use crate::sending::controls::{self, ready_to_send};
use crate::sending::{constraint, ocr, warnings};

pub(crate) fn send(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<(), Error> {
    if requests.iter().any(|request| request.images().next().is_some()) {
        session.require_vision()?;
    }
    if requests.iter().any(|request| session.adapter().translates(request)) {
        session.warn(Warning::Translated);
    }
    session.load(&requests[0])?;
    send_all(session, requests, false)
}

/// The same requests, with a line of text in place of each good image that vdiag drew.
fn for_an_ocr_model(requests: &[ChatRequest]) -> Result<Vec<ChatRequest>, Error> {
    let mut requests = requests.to_vec();
    let controls = requests.iter_mut().filter(|request| !request.is_suspect());
    for image in controls.flat_map(ChatRequest::images_mut).filter(|image| image.is_drawn) {
        *image = ChatImage::line_of_text()?;
    }
    Ok(requests)
}

fn send_all(session: &mut ServerSession, requests: &[ChatRequest], only_reads: bool) -> Result<(), Error> {
    let mut has_sent_a_suspect = false;
    // If the first description is too vague to judge, so are the later ones.
    let mut describes_it_unasked = false;
    for (index, request) in requests.iter().enumerate() {
        let step = session.send(&ready_to_send(requests, index)?)?;
        has_sent_a_suspect |= request.is_suspect();
        if ocr::found_no_text(request, &step) {
            if only_reads {
                ocr::leave_open(session);
            } else if !has_sent_a_suspect && ocr::reads_text(session, request)? {
                session.steps_mut().clear();
                return send_all(session, &for_an_ocr_model(requests)?, true);
            }
        }
        if request.send.has_a_known_answer && (index == 0 || describes_it_unasked) {
            describes_it_unasked = good_image::judge(session, request)?;
        }
        let is_the_first_of_its_shape = index == 0 && request.is_captured() && !request.is_suspect();
        // The suspect itself must show whether it fits.
        if is_the_first_of_its_shape && step.is_too_long() {
            session.steps_mut().clear();
            return send_all(session, &controls::plain(requests), only_reads);
        }
        if is_the_first_of_its_shape
            && session.steps()[0].outcome.is_failure()
            && !session.steps()[0].outcome.reads_well()
            && controls::shape_is_to_blame(session, requests)?
        {
            session.steps_mut().clear();
            return send_all(session, &controls::plain(requests), only_reads);
        }
        if index == 0 && requests.len() > 1 {
            controls::try_text_alone(session, request)?;
        }
        let step = &mut session.steps_mut()[index];
        // A reply that its own server cannot parse is the model's failure, and no refusal of the request.
        let is_unparsable = step.why().has(&|reason| *reason == Reason::UnparsableReply);
        if step.outcome == Outcome::Rejected && !has_sent_a_suspect && !is_unparsable {
            step.leave_open(Reason::BeforeTheSuspect { reason: step.why().into() });
        }
        if index == 0 && step.outcome == Outcome::NotMeasured {
            // The suspect might poison a server that cannot even be measured.
            return Err(Error::NotReady(step.why()));
        }
    }
    let is_down = session.steps().last().is_some_and(|step| matches!(step.outcome, Outcome::Hang | Outcome::Crash));
    let mut has_repeated_a_suspect = !is_down && follow_up(session, requests)?;
    try_its_own_limit(session, requests)?;
    set_cached_repeats_aside(session, requests);
    has_repeated_a_suspect |= constraint::repeat_without_it(session, requests)?;
    if has_repeated_a_suspect { see_how_the_server_is_left(session, requests) } else { Ok(()) }
}

/// Some servers refuse a request whose limit would pass the context, which vdiag's lower limit hides.
fn try_its_own_limit(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<(), Error> {
    const LARGE_LIMIT: u32 = 1024;
    let Some(index) = requests.iter().position(|request| request.is_suspect() && request.send.needs_an_answer) else {
        return Ok(());
    };
    let limit = requests[index].own_limit().filter(|&own| own >= LARGE_LIMIT && own > requests[index].max_tokens);
    let Some(limit) = limit.filter(|_| session.steps().iter().all(|step| step.outcome == Outcome::Healthy)) else {
        return Ok(());
    };
    let mut request = requests[index].limited_to(limit);
    request.send.hang_up_after = Some(1);
    request.send.needs_an_answer = false;
    request.expect.clear();
    let step = controls::send_aside(session, &request)?;
    if step.is_too_long() {
        session.steps_mut()[index] = Step { outcome: Outcome::Rejected, ..step };
    }
    Ok(())
}

/// A healthy reply to a suspect that came from the server's prompt cache is no new trial of the tower.
fn set_cached_repeats_aside(session: &mut ServerSession, requests: &[ChatRequest]) {
    let mut seen = HashSet::new();
    let mut may_be_cached = false;
    for (index, request) in requests.iter().enumerate().filter(|(_, request)| request.is_suspect()) {
        let images: Vec<&str> = request.images().map(|image| image.sha256.as_str()).collect();
        let step = &mut session.steps_mut()[index];
        if images.is_empty() || seen.insert(images) || step.outcome != Outcome::Healthy {
            continue;
        }
        let was_cached = warnings::was_cached(step);
        may_be_cached |= was_cached.is_none();
        if was_cached == Some(true) {
            step.leave_open(Reason::CachedImage);
        }
    }
    if may_be_cached && session.always_caches() {
        session.warn(Warning::CachedRepeats);
    }
}

/// Returns whether a request that failed was sent again.
fn follow_up(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<bool, Error> {
    let first_garbage = session.steps().iter().position(|step| step.outcome.is_garbage());
    if let Some(index) = first_garbage {
        look_for_nan(session, index, &ready_to_send(requests, index)?);
    }
    count_image_tokens(session, requests);
    Ok(first_garbage.is_some())
}

/// Someone else's server has just had the suspect again, so make sure that it is still as the sequence found it.
fn see_how_the_server_is_left(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<(), Error> {
    let last = requests.len() - 1;
    if !session.is_own() && !session.is_broken() && !requests[last].is_suspect() {
        session.send(&ready_to_send(requests, last)?)?;
        session.steps_mut().truncate(requests.len());
        if session.is_broken() {
            session.warn(Warning::NoRecoveryFromRepeat);
        }
    }
    Ok(())
}

pub(crate) fn look_for_nan(session: &mut ServerSession, index: usize, request: &ChatRequest) {
    let mut step = session.steps()[index].clone();
    step.nan_confirmed = step.nan_confirmed.or_else(|| session.first_token_is_nan(request));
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
