//! The requests that show whether a server works.

use vdiag_probe::{ChatRequest, Error, ServerSession};
use vdiag_record::{Outcome, Step, Warning};

use crate::requests::names::{TEXT, USUAL_PROMPT};

/// A suspect keeps its own bytes. A good image is made new to every cache, and no larger than an earlier suspect:
/// a longer prompt would overwrite what the suspect left behind, and so cure the server.
pub(crate) fn ready_to_send(requests: &[ChatRequest], index: usize) -> Result<ChatRequest, Error> {
    let mut request = requests[index].clone();
    request.send.may_ask_again = true;
    if !request.is_suspect() {
        let suspects = requests[..index].iter().filter(|earlier| earlier.is_suspect());
        let sizes = suspects.flat_map(ChatRequest::images).filter(|image| image.has_pixels()).map(|image| image.size);
        let most_pixels = sizes.map(|size| size.area()).min();
        request.refresh_images(most_pixels.unwrap_or(u64::MAX))?;
    }
    Ok(request)
}

/// The same sequence, with one message in each control that had the shape of a captured request.
pub(crate) fn plain(requests: &[ChatRequest]) -> Vec<ChatRequest> {
    let plain = |request: &ChatRequest| {
        if request.is_suspect() || !request.is_captured() {
            return request.clone();
        }
        let image = request.images().next().cloned();
        let prompt = if image.is_some() { USUAL_PROMPT } else { request.plain_prompt() };
        request.plain_control(image, prompt)
    };
    requests.iter().map(plain).collect()
}

/// Sends `request` apart from the sequence, so that it gets no letter.
pub(crate) fn send_aside(session: &mut ServerSession, request: &ChatRequest) -> Result<Step, Error> {
    session.send(request)?;
    Ok(session.steps_mut().pop().expect("sending adds a step"))
}

/// Resets the server, and loads the model for `request`. Returns whether the server came back.
pub(crate) fn reset(session: &mut ServerSession, request: &ChatRequest) -> Result<bool, Error> {
    match session.reset().and_then(|()| session.load(request)) {
        Err(Error::Interrupted) => Err(Error::Interrupted),
        outcome => Ok(outcome.is_ok()),
    }
}

/// The first request, a control in the shape of a captured one, has failed. Finds out whether a working server does that.
pub(crate) fn shape_is_to_blame(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<bool, Error> {
    let plain = plain(requests);
    let passes = |session: &mut ServerSession, requests: &[ChatRequest]| {
        Ok::<_, Error>(send_aside(session, &ready_to_send(requests, 0)?)?.outcome == Outcome::Healthy)
    };
    if !passes(session, &plain)? {
        if !(reset(session, &plain[0])? && passes(session, &plain)?) {
            // A server that vdiag has started anew cannot have been broken by the shape.
            if !session.is_own() {
                session.warn(Warning::ShapeMayBreakTheServer);
            }
            return Ok(false);
        }
        if passes(session, requests)? {
            session.warn(Warning::BrokenBeforehand);
            return Ok(false);
        }
        reset(session, &plain[0])?;
    }
    session.warn(if requests[0].images().next().is_some() {
        Warning::FailsWithGoodImages
    } else {
        Warning::FailsWithAShortQuestion
    });
    Ok(true)
}

/// If `first`, a good image, has failed, a request without one tells the image path from the language model.
pub(crate) fn try_text_alone(session: &mut ServerSession, first: &ChatRequest) -> Result<(), Error> {
    let outcome = session.steps()[0].outcome;
    if !first.is_suspect() && first.images().next().is_some() && (outcome.is_garbage() || outcome == Outcome::Crash) {
        let mut text = first.plain_text_control();
        text.name = TEXT.into();
        session.steps_mut()[0].text_alone = Some(send_aside(session, &text)?.into());
    }
    Ok(())
}
