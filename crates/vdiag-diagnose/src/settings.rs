//! Which settings a diagnosis tries, and when one of them is the cause.

use vdiag_experiment::compare::{still_differs, ways_to_leave_out};
use vdiag_probe::servers;
use vdiag_record::comparison::Blamed;
use vdiag_record::diagnosis::{Cause, Diagnosis, Fix, Stage, Task};
use vdiag_record::{ApiRoute, Evidence, FaultId};

fn has_text_to_compare(diagnosis: &Diagnosis) -> bool {
    diagnosis.suspect().is_none_or(|suspect| suspect.route != Some(ApiRoute::Embedding))
}

/// `None` unless vdiag can change a setting of this server.
pub(crate) fn against_itself(diagnosis: &Diagnosis) -> Option<Task> {
    let server = diagnosis.server()?;
    let has_settings = !servers::of(server.kind?).settings().is_empty();
    (has_settings && (diagnosis.setup.is_started || server.is_ollama()) && has_text_to_compare(diagnosis))
        .then_some(Task::Compare)
}

pub(crate) fn against_others(diagnosis: &Diagnosis) -> Option<Task> {
    (diagnosis.setup.has_references && has_text_to_compare(diagnosis)).then_some(Task::CompareWithOthers)
}

/// For a request that fails. The user's own overrides are likelier than a kernel, and quicker to try.
pub(crate) fn to_try(diagnosis: &Diagnosis) -> Vec<Task> {
    let mut tasks = Vec::new();
    if diagnosis.setup.is_started {
        for settings in ways_to_leave_out(&diagnosis.setup.overrides) {
            let task = Task::Without { settings };
            if diagnosis.stage(&task).is_some_and(is_healed_in) {
                return vec![Task::Again];
            }
            tasks.push(task);
        }
    }
    if diagnosis.setup.is_started {
        // An overflow that is clamped gives finite garbage too, and has a better fix than the CPU.
        tasks.push(Task::Trace);
    }
    tasks.extend(against_itself(diagnosis));
    match diagnosis.blamed_setting() {
        Some(_) => tasks.push(Task::try_the_setting()),
        None => tasks.extend(against_others(diagnosis)),
    }
    if diagnosis.stage(&Task::try_the_setting()).is_some_and(is_healed_in) {
        tasks.push(Task::Again);
    }
    tasks.extend(against_others(diagnosis));
    tasks
}

/// A setting explains a failure only if that goes away with it, and comes back without.
pub(crate) fn cause(diagnosis: &Diagnosis) -> Option<Cause> {
    if diagnosis.comes_and_goes() {
        return None;
    }
    let has_come_back = diagnosis.stage(&Task::Again).and_then(Stage::passes) == Some(false);
    let of = |stage: usize, setting: &String, likely: bool| Cause {
        kind: FaultId::Setting,
        fault: FaultId::Setting,
        evidence: Evidence::Observed,
        setting: Some(setting.clone()),
        likely,
        stage,
        ..Cause::default()
    };
    for (index, stage) in diagnosis.stages.iter().enumerate() {
        if let Task::Without { settings } = &stage.task
            && is_healed_in(stage)
        {
            return Some(of(index, settings.first()?, !has_come_back));
        }
    }
    let Some((index, blamed)) = diagnosis.blaming_comparison() else { return unlike_the_original(diagnosis) };
    match diagnosis.stage(&Task::try_the_setting()) {
        Some(tried) if tried.passes().is_some() => {
            is_healed_in(tried).then(|| of(index, &blamed.setting, !has_come_back))
        }
        _ => Some(of(index, &blamed.setting, !removes_the_difference(diagnosis, blamed))),
    }
}

/// Where a request fails, nothing has shown that this is why.
fn unlike_the_original(diagnosis: &Diagnosis) -> Option<Cause> {
    let stage = diagnosis.stages.iter().rposition(|stage| stage.task == Task::CompareWithOthers)?;
    let found = diagnosis.stages[stage].comparison.as_ref()?.departure_from_the_original()?;
    Some(Cause {
        kind: FaultId::UnlikeTheOriginal,
        fault: FaultId::UnlikeTheOriginal,
        evidence: Evidence::Measured,
        likely: !is_shown_by_a_comparison(diagnosis),
        part: Some(found.part),
        weight: found.weight.clone(),
        setting: None,
        stage,
    })
}

/// The change that a comparison has found. It is confirmed by that alone only where nothing else has failed.
pub(crate) fn fix(diagnosis: &Diagnosis) -> Option<Fix> {
    let blamed = diagnosis.blamed_setting().filter(|_| {
        diagnosis.cause.as_ref().is_some_and(|cause| matches!(cause.kind, FaultId::Setting | FaultId::WrongKernel))
    })?;
    // It was tried on the failure, and did not heal it.
    if diagnosis.stage(&Task::try_the_setting()).and_then(Stage::passes).is_some() {
        return None;
    }
    Some(Fix {
        remedy: Fix::OF_A_SETTING.into(),
        confirmed: removes_the_difference(diagnosis, blamed),
        commands: if blamed.command.is_empty() { Vec::new() } else { vec![blamed.command.clone()] },
        change: Some(blamed.change.clone()),
        file: None,
    })
}

/// Whether the symptom is only a difference from some reference, and has gone under that change.
fn removes_the_difference(diagnosis: &Diagnosis, blamed: &Blamed) -> bool {
    let Some((task, symptom)) =
        diagnosis.symptom_stage().and_then(|stage| Some((&stage.task, stage.comparison.as_ref()?)))
    else {
        return false;
    };
    let trials =
        diagnosis.stages.iter().flat_map(|stage| &stage.comparison).flat_map(|comparison| &comparison.references);
    let fixed = trials.rev().find(|reference| reference.change == blamed.change.to_string());
    blamed.confirmed && (*task == Task::Compare || fixed.is_some_and(|fixed| !still_differs(&fixed.side, symptom)))
}

pub(crate) fn is_shown_by_a_comparison(diagnosis: &Diagnosis) -> bool {
    diagnosis.symptom_stage().is_some_and(|stage| stage.comparison.is_some())
}

fn is_healed_in(stage: &Stage) -> bool {
    stage.fix.as_ref().is_some_and(|fix| fix.confirmed)
}
