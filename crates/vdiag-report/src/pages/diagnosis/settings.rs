//! What a diagnosis has found by comparing, or by leaving a setting out.

use vdiag_record::SettingChange;
use vdiag_record::comparison::{Agreement, Comparison, Grounds};
use vdiag_record::diagnosis::{Diagnosis, Fix, Stage, Task};

use crate::document::Block;
use crate::format::plain;
use crate::pages::comparison::{self, inside, words};

/// As it follows "The cause is". `stage` is that of a cause of the kind `setting`.
pub(super) fn culprit(stage: &Stage) -> Option<String> {
    match &stage.task {
        Task::Without { settings } => Some(format!("the setting {}", settings.join(" with "))),
        _ => Some(words::culprit(stage.comparison.as_ref()?.blamed.as_ref()?)),
    }
}

pub(super) fn why(diagnosis: &Diagnosis, stage: &Stage) -> String {
    let Some(comparison) = &stage.comparison else {
        let Task::Without { settings } = &stage.task else { return String::new() };
        let overridden = diagnosis.setup.overrides.iter().filter(|setting| settings.contains(&setting.name));
        let mut subjects = Vec::from_iter(overridden.map(|setting| words::subject(setting.of)));
        subjects.dedup();
        return format!("Your command overrides {}, and without that the failure goes away.", subjects.join(" and "));
    };
    let change = comparison
        .blamed
        .iter()
        .map(|blamed| plain(&format!("The answer changes {}.", words::with(&blamed.change.to_string()))));
    let found = comparison.decisive_reference().into_iter().flat_map(|reference| {
        [
            Some(words::how_far(comparison, &reference.difference)),
            words::meaning(comparison, reference),
            words::known_answers(&comparison.own, &reference.side),
        ]
        .into_iter()
        .flatten()
    });
    Vec::from_iter(
        change
            .chain(words::in_the_logs(comparison))
            .chain(found)
            .chain(comparison.blamed.iter().flat_map(words::layer)),
    )
    .join(" ")
}

pub(super) fn what_happens(comparison: &Comparison) -> String {
    if let Some(sample) = comparison.own.failure() {
        return plain(&format!(
            "In a comparison, the request {} fails ({}).",
            sample.step.name,
            sample.step.outcome.name()
        ));
    }
    let reference = comparison.references.first().map(words::name_of).unwrap_or_default();
    plain(&format!("The replies read as text, and the server differs from {reference}."))
}

pub(super) fn the_fix(diagnosis: &Diagnosis, fix: &Fix, change: &SettingChange) -> String {
    let what = match (change.options.is_empty(), &change.import) {
        (_, Some(import)) => {
            plain(&format!("Create the model anew {}, and ask for {}.", words::with(&change.to_string()), import.model))
        }
        (true, _) if change.arguments.is_empty() && change.variables.is_empty() => {
            format!("Leave out `{}`.", plain(&change.left_out.join(" ")))
        }
        (true, _) => format!("Start the server with `{}`.", plain(&change.to_string())),
        (false, _) => format!(
            "Run it with `{}`. An option belongs in each request, or in the Modelfile.",
            plain(&change.to_string())
        ),
    };
    let tried =
        diagnosis.stages.iter().find(|stage| stage.fix.as_ref() == Some(fix)).and_then(|stage| stage.attempt.as_ref());
    match tried {
        _ if !fix.confirmed => what,
        Some(_) => format!("{what} The server then passes the request that failed."),
        None => format!("{what} Every request was then asked again, and the difference was gone."),
    }
}

pub(super) fn in_brief(comparison: &Comparison) -> String {
    let grounds = comparison.decisive_reference().map(|reference| reference.difference.grounds);
    match (&comparison.blamed, comparison.verdict) {
        (Some(blamed), _) => format!("differs {}", words::with(&blamed.change.to_string())),
        (None, Agreement::Same) if grounds == Some(Grounds::Texts) => "the same text, which shows little".into(),
        (None, Agreement::Same) => "agrees".into(),
        (None, Agreement::Unsure) if grounds.is_none() => "nothing could be compared".into(),
        (None, verdict) => verdict.to_string(),
    }
}

/// One for each comparison that names no setting.
pub(super) fn points(diagnosis: &Diagnosis) -> Vec<(String, String)> {
    let point = |comparison: &Comparison| {
        let reference = comparison.decisive_reference();
        let mut sentences = vec![plain(&match &comparison.blamed {
            Some(blamed) => format!(
                "The answer changes {}, which was not shown to cure the failure.",
                words::with(&blamed.change.to_string())
            ),
            None => words::headline(comparison).headline,
        })];
        sentences.extend(reference.and_then(words::gaps));
        sentences.extend(reference.and_then(|reference| words::meaning(comparison, reference)));
        sentences
            .extend(reference.filter(|reference| reference.departures.is_empty()).and_then(inside::where_they_part));
        sentences.extend(comparison.references.iter().flat_map(inside::departures));
        // A failure's report has a point of its own for them.
        sentences.extend(words::overrides(comparison).filter(|_| diagnosis.symptom.is_none()));
        sentences.extend(comparison.warnings.iter().map(|warning| plain(warning)));
        ("Compared (observed)".into(), sentences.join(" "))
    };
    let is_the_cause = |index: usize| diagnosis.cause.as_ref().is_some_and(|cause| cause.stage == index);
    let others = diagnosis.stages.iter().enumerate().filter(|(index, _)| !is_the_cause(*index));
    others.filter_map(|(_, stage)| stage.comparison.as_ref()).map(point).collect()
}

/// The replies and the chart of the comparison that shows the cause or the symptom.
pub(super) fn evidence(diagnosis: &Diagnosis) -> Vec<Block> {
    let of_the_cause = diagnosis.cause.as_ref().and_then(|cause| diagnosis.stages.get(cause.stage));
    let telling = of_the_cause.into_iter().chain(diagnosis.symptom_stage()).find_map(|stage| stage.comparison.as_ref());
    telling.map(comparison::evidence).unwrap_or_default()
}
