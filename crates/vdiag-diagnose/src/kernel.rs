//! From the setting that matters to the kernel behind it, and when a wrong result is the cause.

use vdiag_record::diagnosis::{Cause, Diagnosis, Stage, Task};
use vdiag_record::{FaultId, Server, SettingId, Step};

use crate::settings;

/// The trace that looks behind the setting which a comparison has blamed.
pub(crate) fn to_find(diagnosis: &Diagnosis) -> Option<Task> {
    let changes_the_function =
        |id: &SettingId| matches!(id, SettingId::Template | SettingId::Rope | SettingId::Metadata | SettingId::Context);
    diagnosis.blamed_setting().filter(|blamed| !blamed.controls.iter().all(changes_the_function))?;
    let has_seen_graphs = |stage: &Stage| {
        stage.attempt.iter().flat_map(|attempt| &attempt.steps).any(|step| !Step::products(step).is_empty())
    };
    // Only ggml's results are held to references.
    let is_in_python = diagnosis.server().is_some_and(Server::is_in_python);
    let may_be_traced =
        diagnosis.setup.is_started && !is_in_python && diagnosis.stage(&Task::Trace).is_none_or(has_seen_graphs);
    (may_be_traced && diagnosis.trace_with_a_wrong_result().is_none()).then_some(Task::TraceTheDifference)
}

/// Proves the blame for a wrong result, and looks for the setting that gets round it.
pub(crate) fn to_confirm(diagnosis: &Diagnosis) -> Vec<Task> {
    if diagnosis.trace_with_a_wrong_result().is_none() {
        return Vec::new();
    }
    let mut tasks = Vec::from_iter(has_a_failure(diagnosis).then_some(Task::Recompute));
    tasks.extend(settings::against_itself(diagnosis));
    if diagnosis.blamed_setting().is_some() && !settings::is_shown_by_a_comparison(diagnosis) {
        tasks.push(Task::try_the_setting());
    }
    tasks
}

/// A wrong result is a fault in itself. It explains a failure only if that goes away when the result is right.
pub(crate) fn cause(diagnosis: &Diagnosis) -> Option<Cause> {
    let (stage, trace) = diagnosis.trace_with_a_wrong_result()?;
    let found = trace.wrong_result()?;
    let passes = |task: Task| diagnosis.stage(&task).and_then(Stage::passes);
    let is_proven = !has_a_failure(diagnosis) || (passes(Task::Recompute) == Some(true) && !diagnosis.comes_and_goes());
    if !is_proven && passes(Task::Recompute) == Some(false) && passes(Task::try_the_setting()) != Some(true) {
        return None;
    }
    Some(Cause {
        kind: FaultId::WrongKernel,
        fault: FaultId::of_traced(found),
        evidence: found.evidence,
        likely: !is_proven,
        part: Some(found.part),
        weight: found.weight.clone(),
        setting: diagnosis.blamed_setting().map(|blamed| blamed.setting.clone()),
        stage,
    })
}

fn has_a_failure(diagnosis: &Diagnosis) -> bool {
    diagnosis.symptom_stage().and_then(Stage::failure).is_some()
}
