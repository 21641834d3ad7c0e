//! An OCR model rightly says nothing about a shape. This tells such a model from a server that says nothing at all.

use vdiag_probe::{ChatImage, ChatRequest, Error, ServerSession};
use vdiag_record::{Outcome, Reason, Role, Step};

/// Whether the model chose to say nothing about an image that vdiag drew. NaN would run on to the limit.
pub(crate) fn found_no_text(request: &ChatRequest, step: &Step) -> bool {
    let has_stopped = step.reply.as_ref().is_some_and(|reply| !reply.was_cut());
    step.outcome == Outcome::Empty && has_stopped && request.images().next().is_some_and(|image| image.is_drawn)
}

/// Whether the model answers `request` once its image is a line of text. It adds no step.
pub(crate) fn reads_text(session: &mut ServerSession, request: &ChatRequest) -> Result<bool, Error> {
    let mut control = request.clone();
    control.role = Role::Control;
    for image in control.images_mut() {
        *image = ChatImage::line_of_text()?.fresh_copy(u64::MAX)?;
    }
    let is_healthy = session.send(&control)?.outcome == Outcome::Healthy;
    session.steps_mut().pop();
    Ok(is_healthy)
}

/// Takes the X from the last step, of a model that is known to only read.
pub(crate) fn leave_open(session: &mut ServerSession) {
    session.mark_as_working();
    if let Some(step) = session.steps_mut().last_mut() {
        step.leave_open(Reason::OcrModel);
    }
}
