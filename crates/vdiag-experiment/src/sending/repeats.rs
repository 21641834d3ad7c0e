//! Sends a request that has passed again and again, so that a failure that comes and goes can show.

use vdiag_probe::{Caches, ChatRequest, Error, ServerSession};
use vdiag_record::{Outcome, Reason, Reply, Warning};

use crate::sending::controls::ready_to_send;
use crate::sending::fixed_sequence::look_for_nan;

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
        if request.is_suspect()
            && step.outcome == Outcome::Healthy
            && step.reply.as_ref().is_some_and(Reply::was_mostly_cached)
        {
            let step = &mut session.steps_mut()[place];
            step.leave_open(Reason::CachedPrompt);
        } else if request.is_suspect() && step.outcome.is_failure() {
            failure = Some((place, request));
        }
    }
    if !are_caches_off {
        session.warn(Warning::CachesStayOn);
    }
    if let Some((place, request)) = failure.filter(|(place, _)| session.steps()[*place].outcome.is_garbage()) {
        look_for_nan(session, place, &request);
    }
    Ok(())
}

/// Sends the suspects among `requests` at the same time, and then the good ones.
pub(crate) fn send_together(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<(), Error> {
    let mut ready = (0..requests.len()).map(|index| ready_to_send(requests, index)).collect::<Result<Vec<_>, _>>()?;
    let (suspects, others) = ready.split_at_mut(requests.iter().take_while(|request| request.is_suspect()).count());
    let queued_behind = suspects.len() as u32 - 1;
    for suspect in suspects.iter_mut() {
        suspect.send.caches = Caches::Off;
        suspect.send.queued_behind = queued_behind;
    }
    session.load(&suspects[0])?;
    session.send_together(suspects)?;
    others.iter().try_for_each(|request| session.send(request).map(drop))
}
