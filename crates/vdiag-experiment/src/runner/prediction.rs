//! What a tower makes of a script's images.

use vdiag_predict::TowerSession;
use vdiag_probe::ChatRequest;
use vdiag_process::Interrupt;
use vdiag_record::{Attempt, Grade, Outcome, Reason, Step};
use vdiag_tower::Options;

use crate::{Activity, Error, unless_raised};

pub(crate) fn predict(
    session: &TowerSession,
    options: &Options,
    requests: &[ChatRequest],
    interrupt: &Interrupt,
    notify: &mut dyn FnMut(Activity),
) -> Result<Attempt, Error> {
    let mut progress = |_work| {
        notify(Activity::Computing);
        unless_raised(interrupt)
    };
    let mut steps = Vec::new();
    for request in requests {
        let mut predicted = Vec::new();
        for image in request.images().filter(|image| image.has_pixels()) {
            predicted.push(session.predict(&image.file()?, options, &mut progress)?);
        }
        let is_whole = predicted.len() == request.images().count();
        steps.push(match predicted.into_iter().max_by_key(badness) {
            Some(worst) if is_whole || worst.outcome != Outcome::Healthy => of_request(request, worst),
            None if is_whole => not_sent(request, Reason::NoImageToPredict),
            _ => not_sent(request, Reason::ImageNotDecoded),
        });
    }
    Ok(Attempt::from_tower(steps, session.describe(options)))
}

fn badness(step: &Step) -> impl Ord + use<> {
    let grade = step.outcome.grade();
    (grade == Grade::Failed, grade == Grade::NotMeasured, step.verdict, step.share.map(|share| share.0.to_bits()))
}

/// A predicted step under the name of `request`.
fn of_request(request: &ChatRequest, predicted: Step) -> Step {
    let Step { name, role, request, .. } = request.unsent();
    Step { name, role, request, ..predicted }
}

pub(crate) fn not_sent(request: &ChatRequest, reason: Reason) -> Step {
    Step { reason: Some(reason.into()), ..request.unsent() }
}
