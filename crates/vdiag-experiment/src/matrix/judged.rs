//! Compares a cell with its reference cell, and shows the verdict in its letters.

use std::time::Duration;

use vdiag_probe::{ChatRequest, ServerPool};
use vdiag_record::comparison::{Agreement, Comparison};
use vdiag_record::{Attempt, Ending, Outcome, Reason, Role, Step};

use super::plan::CellPlan;
use crate::compare::{CompareEvent, CompareJob, Other};
use crate::error::Error;
use crate::job::Activity;

/// A matrix has no budget, and each of its requests has a deadline.
const NO_BUDGET: Duration = Duration::from_secs(365 * 24 * 3600);

/// Without a `reference`, the cell is one, and its replies are only gathered.
pub(super) fn compare(
    pool: &mut ServerPool,
    plan: &CellPlan,
    reference: Option<Other>,
    notify: &mut dyn FnMut(Activity),
) -> Result<Comparison, Error> {
    let all = plan.script.requests();
    let has_suspects = all.iter().any(ChatRequest::is_suspect);
    let requests: Vec<ChatRequest> =
        all.iter().filter(|request| request.is_suspect() || !has_suspects).cloned().collect();
    let config = plan.server.as_deref().expect("a cell with a reference has a server").clone();
    let job = CompareJob::of_a_server(config, &requests, &requests[0], Vec::from_iter(reference))?;
    let comparison = job.run_in(pool, NO_BUDGET, &format!("cell-{:.8}-compare", plan.key), &mut |event| {
        if let CompareEvent::Waiting { activity, .. } = event {
            notify(activity);
        }
    });
    if comparison.ending == Ending::Interrupted { Err(Error::Interrupted) } else { Ok(comparison) }
}

/// The requests that were compared fail if the two differ, and are not measured if that is unsure.
pub(super) fn judge(attempt: &mut Attempt, comparison: &Comparison, reference: &str) {
    let difference = comparison.decisive_reference().map(|decisive| decisive.difference.clone()).unwrap_or_default();
    let (outcome, mut reason) = match comparison.verdict_on_its_own() {
        Agreement::Same => return,
        Agreement::Differs => (Outcome::Differs, Reason::DiffersFrom { reference: reference.into() }),
        Agreement::Unsure => (Outcome::NotMeasured, Reason::UnsureAgainst { reference: reference.into() }),
    };
    if let Some((mean, limit)) = difference.mean_distance.zip(difference.limit) {
        reason = reason.and(Reason::DistanceOf { mean, limit });
    }
    let mut steps = std::mem::take(&mut attempt.steps);
    let has_suspects = steps.iter().any(Step::is_suspect);
    for step in steps.iter_mut().filter(|step| step.outcome == Outcome::Healthy && (step.is_suspect() || !has_suspects))
    {
        step.role = Some(Role::Suspect);
        step.overrule(outcome, reason.clone());
    }
    let judged = Attempt::observed(steps, None);
    attempt.pattern = judged.pattern;
    attempt.reading = judged.reading;
    attempt.steps = judged.steps;
}
