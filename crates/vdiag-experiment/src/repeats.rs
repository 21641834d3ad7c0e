//! Sends a request that has passed again and again, so that a failure that comes and goes can show.

use vdiag_probe::{Caches, ChatRequest, Error, ServerSession};
use vdiag_record::{Outcome, Reply};

use crate::controls::ready_to_send;
use crate::fixed_sequence::look_for_nan;

/// After the first suspect that fails, only the good requests among `requests` are sent.
pub(crate) fn send(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<(), Error> {
    let mut failure = None;
    let mut are_caches_off = true;
    for index in 0..requests.len() {
        let mut request = ready_to_send(requests, index)?;
        if request.is_suspect() && failure.is_some() {
            continue;
        } else if request.is_suspect() {
            are_caches_off &= session.forget_earlier_requests(&request)?;
            request.send.caches = Caches::Off;
        }
        let step = session.send(&request)?;
        let place = session.steps().len() - 1;
        if request.is_suspect() && step.outcome == Outcome::Healthy && step.reply.as_ref().is_some_and(was_cached) {
            let step = &mut session.steps_mut()[place];
            step.outcome = Outcome::NotMeasured;
            step.reason = Some("the prompt came from the server's cache, so this is no new trial".into());
        } else if request.is_suspect() && !matches!(step.outcome, Outcome::Healthy | Outcome::NotMeasured) {
            failure = Some((place, request));
        }
    }
    if !are_caches_off {
        session
            .warn("vdiag knows no way to turn this server's caches off. If it has any, the repeats were fewer trials.");
    }
    if let Some((place, request)) = failure.filter(|(place, _)| session.steps()[*place].outcome.is_garbage()) {
        look_for_nan(session, place, &request);
    }
    Ok(())
}

fn was_cached(reply: &Reply) -> bool {
    reply.cached_tokens.zip(reply.prompt_tokens).is_some_and(|(cached, all)| 2 * cached > all)
}
