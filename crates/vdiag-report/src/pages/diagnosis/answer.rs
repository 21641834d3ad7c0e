//! What happens, why, the fix, and how sure each is. Settings and commands stand between backticks.

use vdiag_record::diagnosis::{Cause, Diagnosis, Ending, Fix, Stage, Task};
use vdiag_record::{Evidence, FaultId, Outcome, Reading, Reason, Risk, Step};
use vdiag_remedy::{Remedy, Situation, faults_of, remedies};

use super::stages::{self, ruled_out};
use crate::document::{Block, Conclusion, Tone};
use crate::faults::name_of;
use crate::format::{count, count_of, listed, listed_briefly, size};
use crate::pages::activations::verdict_in_words;
use crate::pages::shared::{distinct, texts};
use crate::pages::trace;

/// Text of a user or a server must not start a code span.
fn plain(text: &str) -> String {
    text.replace('`', "'")
}

pub(crate) fn headline(diagnosis: &Diagnosis) -> Conclusion {
    let fix = match &diagnosis.fix {
        Some(fix) if fix.confirmed => ", and the fix is confirmed",
        Some(_) => ", and the fix is not confirmed",
        None => ", and no fix was found",
    };
    let is_finished = diagnosis.ending == Ending::Finished;
    let (tone, headline) = match &diagnosis.cause {
        Some(cause) => {
            (Tone::Bad, format!("The {}cause is {}{fix}.", if cause.likely { "likely " } else { "" }, name_of(cause)))
        }
        None if diagnosis.symptom.is_some() && is_finished && diagnosis.comes_and_goes() => {
            (Tone::Bad, "Cause not found: the failure comes and goes, and no step shows why.".into())
        }
        None if diagnosis.symptom.is_some() && is_finished => {
            (Tone::Bad, "Cause not found: the server fails, and no step shows why.".into())
        }
        None if diagnosis.symptom.is_some() => {
            (Tone::Bad, "Cause not found yet: the server fails, and the run ended early.".into())
        }
        None if diagnosis.is_healthy() => (Tone::Good, "No fault was found: the server answers well.".into()),
        None if diagnosis.stages.iter().any(|stage| stage.passes().is_some()) => {
            (Tone::Warning, "No fault was found, but not everything could be tested.".into())
        }
        None => (Tone::Warning, "The server could not be tested.".into()),
    };
    Conclusion { tone, headline, ..Conclusion::default() }
}

/// Each with how sure it is.
pub(super) fn points(diagnosis: &Diagnosis) -> Vec<(String, String)> {
    let Some(stage) = diagnosis.symptom_stage() else { return without_a_symptom(diagnosis) };
    let mut points = vec![("What happens (observed)".into(), what_happens(diagnosis, stage))];
    points.push(match &diagnosis.cause {
        Some(cause) => (format!("Why ({})", certainty(cause)), why(diagnosis, cause)),
        None => ("Why (not found)".into(), what_is_known(diagnosis)),
    });
    let fix = |fix: &Fix| {
        (if fix.confirmed { "Fix (confirmed)" } else { "Fix (not confirmed)" }.into(), the_fix(diagnosis, fix))
    };
    points.extend(diagnosis.fix.as_ref().map(fix));
    points
}

fn certainty(cause: &Cause) -> &'static str {
    match cause.evidence {
        Evidence::Observed if cause.likely => "inferred from the replies, not measured",
        Evidence::Observed => "observed",
        Evidence::Measured if cause.likely => "measured on vdiag's copy of the tower, not in the server",
        Evidence::Measured => "measured inside the server",
        Evidence::Emulated => "emulated",
        Evidence::Predicted => "predicted, not measured",
    }
}

fn without_a_symptom(diagnosis: &Diagnosis) -> Vec<(String, String)> {
    let titles = |answer: bool| {
        let stages =
            diagnosis.stages.iter().filter(move |stage| stage.passes() == Some(answer) && stage.task != Task::Health);
        let name = |stage: &Stage| match &stage.task {
            Task::Send { suspect } => diagnosis.suspects.get(*suspect).map(|suspect| suspect.name.clone()),
            Task::LongerReply { .. } if diagnosis.loops_only_when_greedy(stage) => None,
            Task::LongerReply { .. } | Task::OwnSampling { .. } => Some("a longer reply".into()),
            Task::Trace => Some("a trace".into()),
            Task::Check { name } => Some(format!("the check {name}")),
            _ => None,
        };
        plain(&listed_briefly(&Vec::from_iter(stages.filter_map(name))))
    };
    let mut points = Vec::from_iter(Some(titles(true)).filter(|names| !names.is_empty()).map(|names| {
        (
            "Healthy (observed)".to_owned(),
            format!(
                "The server passed {names}.{} vdiag cannot tell whether a reply about your image is right.",
                rate_that_is_left(diagnosis)
            ),
        )
    }));
    let others = titles(false);
    points.extend(
        (!others.is_empty())
            .then(|| ("Also found".into(), format!("It failed {others}, on vdiag's own requests and not on yours."))),
    );
    if diagnosis.stages.iter().any(|stage| diagnosis.loops_only_when_greedy(stage)) {
        let text = "A long reply loops at temperature 0, which vdiag chose, and not at the server's own. If you send \
                    temperature 0 too, run this again with `--option temperature=0`.";
        points.push(("Also found".into(), text.into()));
    }
    let open = diagnosis.stages.iter().filter(|stage| stage.passes().is_none());
    let said = |stage: &Stage| {
        plain(&format!(
            "{}: {:.300}.",
            stages::title(diagnosis, &stage.task),
            stages::why_not_measured(stage).unwrap_or_else(|| stages::answer(stage))
        ))
    };
    points.extend(open.take(2).map(|stage| ("Not measured".into(), said(stage))));
    points
}

/// A sentence with a space before it, or nothing.
fn rate_that_is_left(diagnosis: &Diagnosis) -> String {
    let repeats @ 1.. = diagnosis.clean_repeats() else { return String::new() };
    let rate = 1.0 - 0.05_f64.powf(1.0 / repeats as f64);
    let subject = if diagnosis.suspects.get(1).is_some_and(|second| !second.is_pattern) { "Each" } else { "Your" };
    format!(
        " {subject} request was sent {} more and answered well, which leaves a failure rate of up to {:.0}% possible, \
         at 95% confidence.",
        count_of(repeats as u64, "time"),
        100.0 * rate
    )
}

fn failure_in_words(step: &Step) -> String {
    let what = match step.outcome {
        Outcome::Crash => "ends in an error",
        Outcome::Hang => "gets no reply",
        Outcome::Rejected => "is refused",
        Outcome::Empty => "gets an empty reply",
        _ if step.loops_after_a_good_start() => "gets a reply that loops",
        outcome if outcome.is_garbage() => "gets a garbled reply",
        _ => "gets a wrong reply",
    };
    let reason = step.reason.as_deref().filter(|_| step.why() != Reason::Withheld);
    let reason = reason.map_or(String::new(), |reason| format!(" ({:.200})", plain(reason)));
    format!("{what}{reason}")
}

fn what_happens(diagnosis: &Diagnosis, stage: &Stage) -> String {
    let Some(attempt) = &stage.attempt else { return String::new() };
    let name = diagnosis.suspect().map_or("The request".into(), |suspect| plain(&suspect.name));
    let first = attempt.first_failure();
    let finding = attempt.check.iter().flat_map(|check| &check.findings).find(|finding| finding.fault.is_some());
    if let Some(step) = diagnosis.late_failure(stage) {
        let title = stages::title(diagnosis, &stage.task).to_lowercase();
        return format!("{name} is answered well at first, and in {title} it {}.", failure_in_words(step));
    } else if attempt.fails_only_untraced() && attempt.first_fault().is_none() {
        return format!(
            "{name} is answered well at first, and fails in the untraced run that a trace is compared with."
        );
    }
    let Some(step) = first else {
        return format!("The reply to {name} reads well, and a value inside the server is wrong.");
    };
    if let Some(finding) = finding {
        let own = diagnosis
            .suspect()
            .map_or(String::new(), |_| format!("{name} itself is answered well, and a check is not. "));
        return own + &plain(&finding.text);
    }
    let nan = if step.nan_confirmed == Some(true) { " Log-probabilities confirm NaN." } else { "" };
    let afterwards = match attempt.reading {
        Reading::Recovers => " The server then recovers.",
        Reading::StaysPoisoned => " A good request after it fails too.",
        _ => "",
    };
    let subject = match attempt.reading {
        Reading::BrokenFromTheStart if stage.task != Task::Health && diagnosis.stages[0].passes() == Some(true) => {
            "With this prompt and these options, even a good image".into()
        }
        _ if matches!(stage.task, Task::Repeat { .. }) && step.is_suspect() => {
            let passed = attempt.steps.iter().take_while(|step| step.outcome == Outcome::Healthy).count() + 1;
            format!(
                "{name} is answered well {}, and then it",
                if passed == 1 { "once".into() } else { format!("{passed} times") }
            )
        }
        Reading::BrokenFromTheStart => "Even a good request".into(),
        Reading::FailsAfterwards => format!("{name} is answered well, and the good request after it"),
        _ => name,
    };
    format!("{subject} {}.{nan}{afterwards}", failure_in_words(step))
}

fn why(diagnosis: &Diagnosis, cause: &Cause) -> String {
    let Some(stage) = diagnosis.stages.get(cause.stage) else { return String::new() };
    let attempt = stage.attempt.as_ref();
    if let Some(fault) = attempt.and_then(|attempt| attempt.first_fault()) {
        return plain(&trace::in_brief(fault));
    } else if let Some(run) = &stage.activations {
        let Some(image) = run.images.iter().max_by_key(|image| Risk::of(image).rank()) else { return String::new() };
        let words = verdict_in_words(run, image);
        let weight =
            cause.weight.as_ref().map_or(String::new(), |weight| format!(" In the file its weight is {weight}."));
        return plain(&format!("{} {}{weight}", words.headline, words.details.first().map_or("", String::as_str)));
    }
    let finding = attempt
        .iter()
        .flat_map(|attempt| &attempt.check)
        .flat_map(|check| &check.findings)
        .find(|finding| finding.fault.is_some());
    match finding {
        Some(_) if diagnosis.symptom.as_ref().is_some_and(|symptom| symptom.stage == cause.stage) => {
            format!("{} shows it, by changing one thing at a time.", stages::title(diagnosis, &stage.task))
        }
        Some(finding) => plain(&finding.text),
        None => by_the_controls(diagnosis, cause, stage),
    }
}

fn by_the_controls(diagnosis: &Diagnosis, cause: &Cause, stage: &Stage) -> String {
    let suspect = diagnosis.suspect().cloned().unwrap_or_default();
    match cause.kind {
        FaultId::F16Overflow => format!(
            "That is how an overflow shows, and nothing inside the server was measured. {}",
            what_is_known(diagnosis)
        ),
        FaultId::EveryImage => "Text alone is answered well, and even a good image is not.".into(),
        FaultId::LanguageModel if cause.likely => {
            "Text alone fails too. Restart the server to be sure that it is not only poisoned.".into()
        }
        FaultId::LanguageModel => "Text alone fails too, on a server that has just started.".into(),
        FaultId::Poisoned if cause.likely => "Text alone fails too, so your own request was not tested, and vdiag cannot reset this \
                                       server. If it fails like this just after a restart, the fault is in the language model."
            .into(),
        FaultId::Poisoned => {
            "A reset healed it. What vdiag sent afterwards did not break it again, so the trigger is another request."
                .into()
        }
        FaultId::FailsOnlyUntraced => "The failure disappears when the server runs one operation at a time, as it does under \
                                  the tracer, and comes back without that."
            .into(),
        FaultId::Schema => "Without its schema the same request is answered well.".into(),
        FaultId::RequestText => "With a short prompt and no options, the request is answered well.".into(),
        FaultId::FormatFails => "The same pixels are answered well as a PNG that vdiag saved.".into(),
        FaultId::FailsWithSeveral => "As many good images fail too, and one alone passes.".into(),
        FaultId::FailsAtSize => format!(
            "A good image fails too at {}, and passes at its usual size. Repeating both gives the same.",
            size(suspect.size.unwrap_or_default())
        ),
        FaultId::FailsAtLength => {
            format!(
                "A short prompt is answered well, and {} of filler fail as the request does. Repeating both gives the same.",
                count_of(suspect.words as u64, "word")
            )
        }
        _ => match stage.failure().and_then(|step| step.repetition) {
            Some(found) => format!(
                "The reply begins to repeat after {} characters, with a period of {}, and does not end.",
                count(found.start as u64),
                count(found.period as u64)
            ),
            None => "The reply goes round, and does not end.".into(),
        },
    }
}

fn what_is_known(diagnosis: &Diagnosis) -> String {
    let causes = ruled_out(diagnosis);
    let mut sentences = Vec::new();
    if diagnosis.comes_and_goes() {
        sentences.push("The failure comes and goes: the same request both passed and failed.".into());
    }
    sentences.push(match &Vec::from_iter(causes.iter().map(String::as_str))[..] {
        [] => "Nothing could be ruled out.".into(),
        causes => format!("Ruled out: {}.", listed(causes)),
    });
    sentences.join(" ")
}

/// Those for the cause, or without one for what the replies show.
pub(super) fn fitting_remedies(diagnosis: &Diagnosis, situation: &Situation) -> Vec<&'static Remedy> {
    let attempts = diagnosis.symptom_stage().into_iter().chain(&diagnosis.stages).flat_map(|stage| &stage.attempt);
    let shown = attempts.map(faults_of).find(|faults| !faults.is_empty()).unwrap_or_default();
    let fault = diagnosis.cause.as_ref().map(|cause| cause.fault).or(shown.first().copied());
    // Remedies for an overflow would be a guess where the stages could not find one.
    let fault =
        fault.filter(|&fault| diagnosis.cause.is_some() || (fault != FaultId::Garbage && !diagnosis.is_healthy()));
    fault.map(|fault| remedies(fault, situation)).unwrap_or_default()
}

fn the_fix(diagnosis: &Diagnosis, fix: &Fix) -> String {
    let stage = diagnosis.stages.iter().find(|stage| stage.fix.as_ref() == Some(fix) && fix.confirmed);
    let situation = Situation::of_diagnosis(diagnosis);
    let fitting = fitting_remedies(diagnosis, &if fix.confirmed { situation.for_trying() } else { situation });
    let text = match (stage.and_then(|stage| stage.repair.as_ref()), fix.file.as_deref().map(plain)) {
        (Some(repair), Some(file)) if repair.rescaled.is_some() => {
            format!("{file} computes the same with smaller values.")
        }
        (Some(repair), Some(file)) => {
            format!("{file} has {} stored as {}.", plain(&listed_briefly(&repair.tensors)), repair.stored_as)
        }
        _ => fitting
            .iter()
            .find(|remedy| remedy.id == fix.remedy)
            .map_or(plain(&fix.remedy), |remedy| remedy.text.clone()),
    };
    match stage.and_then(|stage| stage.attempt.as_ref()) {
        Some(attempt) => format!("{text} Started anew with it, the server answers well ({}).", attempt.pattern),
        None => text,
    }
}

/// What to know before trusting the answer, or before using the server again.
pub(super) fn notices(diagnosis: &Diagnosis) -> Vec<Block> {
    let ending = match diagnosis.ending {
        Ending::Finished => None,
        Ending::OutOfTime => {
            Some(format!("The budget of {} s ran out before the last step. `--budget` gives more.", diagnosis.budget))
        }
        _ => Some("The run was stopped before its last step.".into()),
    };
    let server = diagnosis.server().filter(|_| diagnosis.is_left_broken());
    let left = server.map(crate::pages::matrix::words::left_broken);
    // A reply that passes with a warning, such as one that has only thinking, may be the user's whole complaint.
    let sent = diagnosis
        .stages
        .iter()
        .filter(|stage| diagnosis.symptom.is_none() && matches!(stage.task, Task::Send { .. } | Task::Repeat { .. }));
    let doubts = distinct(sent.flat_map(|stage| &stage.attempt).flat_map(|attempt| texts(&attempt.warnings)));
    left.into_iter().chain(ending).chain(texts(&diagnosis.warnings)).chain(doubts).map(Block::notice).collect()
}
