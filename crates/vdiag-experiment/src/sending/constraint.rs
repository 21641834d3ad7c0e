//! Under a schema or a grammar, NaN crashes the server or comes out as JSON that reads well. So the suspect is sent
//! once more without it.

use vdiag_probe::{ChatRequest, Error, ServerSession};
use vdiag_record::{Grade, Outcome, Reason, Step};

use crate::sending::controls::{self, ready_to_send, send_aside};

/// `requests` have all been sent. Returns whether one was repeated.
pub(crate) fn repeat_without_it(session: &mut ServerSession, requests: &[ChatRequest]) -> Result<bool, Error> {
    let steps = session.steps();
    let is_constrained = |&index: &usize| requests[index].is_suspect() && requests[index].constraint().is_some();
    let with_grade =
        |grade| (0..requests.len()).filter(is_constrained).find(|&index| steps[index].outcome.grade() == grade);
    let has_worked = steps.iter().take_while(|step| !step.is_suspect()).all(|step| step.outcome == Outcome::Healthy);
    if !has_worked {
        return Ok(false);
    }
    let Some(index) = with_grade(Grade::Failed).or(with_grade(Grade::Passed)) else { return Ok(false) };

    let request = ready_to_send(requests, index)?.unconstrained();
    let repeated = if is_working(session, requests, index)? {
        let mut step = send_aside(session, &request)?;
        if step.outcome.is_garbage() {
            step.nan_confirmed = step.nan_confirmed.or_else(|| session.first_token_is_nan(&request));
        }
        step
    } else {
        let option = requests[index].constraint().unwrap_or_default().into();
        Step { reason: Some(Reason::NoRecoveryFromSchema { option }.into()), ..request.unsent() }
    };

    let step = &mut session.steps_mut()[index];
    step.nan_confirmed = step.nan_confirmed.or(repeated.nan_confirmed.filter(|&is_nan| is_nan));
    // A model that is free to ramble may loop. A run of one glyph is no matter of style.
    if step.outcome == Outcome::Healthy && (repeated.outcome == Outcome::GlyphRun || step.nan_confirmed == Some(true)) {
        step.overrule(Outcome::Gibberish, Reason::ForcedBySchema);
    }
    step.unconstrained = Some(repeated.into());
    Ok(true)
}

/// Whether the server is clean, or can be made so. The suspect at `index` may be the last that it has had.
fn is_working(session: &mut ServerSession, requests: &[ChatRequest], index: usize) -> Result<bool, Error> {
    if !session.is_broken() {
        return Ok(true);
    }
    if !controls::reset(session, &requests[index])? {
        return Ok(false);
    }
    let Some(control) = requests.iter().position(|request| !request.is_suspect()) else { return Ok(true) };
    Ok(send_aside(session, &ready_to_send(requests, control)?.unconstrained())?.outcome == Outcome::Healthy)
}
