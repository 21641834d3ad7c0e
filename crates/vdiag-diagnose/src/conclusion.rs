//! Draws the symptom, the cause and the fix from the stages.

use vdiag_record::diagnosis::{Diagnosis, Fix, Task};
use vdiag_record::{FaultId, SettingId};
use vdiag_remedy::{Situation, remedies};

use crate::cause::cause;
use crate::settings;
use crate::symptom::symptom;

pub(crate) fn conclude(diagnosis: &mut Diagnosis) {
    diagnosis.symptom = symptom(diagnosis);
    diagnosis.cause = cause(diagnosis);
    if let Some(cause) =
        diagnosis.cause.as_mut().filter(|cause| matches!(cause.kind, FaultId::TooLong | FaultId::CutPrompt))
    {
        let context = diagnosis.setup.overrides.iter().find(|setting| setting.of == SettingId::Context);
        cause.setting = context.map(|setting| setting.name.clone());
    }
    diagnosis.fix = fix(diagnosis);
}

/// The one that was confirmed, or else the first that has not been seen to fail.
fn fix(diagnosis: &Diagnosis) -> Option<Fix> {
    // Any setting may seem to heal a failure that comes and goes.
    let is_proven = |fix: &&Fix| fix.confirmed && (fix.change.is_none() || !diagnosis.comes_and_goes());
    if let Some(fix) = diagnosis.stages.iter().flat_map(|stage| &stage.fix).find(is_proven) {
        return Some(fix.clone());
    } else if let Some(fix) = settings::fix(diagnosis) {
        return Some(fix);
    }
    let has_failed = |id: &str| {
        let mut tried = diagnosis.stages.iter().filter(|stage| stage.passes().is_some());
        tried.any(|stage| matches!(&stage.task, Task::Fix { remedy, .. } if remedy == id))
    };
    let fitting = remedies(diagnosis.cause.as_ref()?.fault, &Situation::of_diagnosis(diagnosis));
    let remedy = fitting.into_iter().find(|remedy| !has_failed(&remedy.id))?;
    Some(Fix { remedy: remedy.id.clone(), ..Fix::default() })
}
