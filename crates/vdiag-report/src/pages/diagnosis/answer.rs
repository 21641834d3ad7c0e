//! What happens, why, the fix, and how sure each is. Settings and commands stand between backticks.

use vdiag_record::diagnosis::{Cause, Diagnosis, Fix, Stage, Task};
use vdiag_record::{ApiRoute, Attempt, Ending, Evidence, FaultId, Outcome, Reading, Reason, Risk, SettingId, Step};
use vdiag_remedy::{Remedy, Situation, faults_of, remedies};

use super::stages::{self, ruled_out};
use super::{files, no_fault, settings};
use crate::document::{Block, Conclusion, Tone};
use crate::faults::name_of;
use crate::format::{count, count_of, listed, listed_briefly, plain, size};
use crate::pages::activations::prediction_in_plain_words;
use crate::pages::shared::{distinct, texts};
use crate::pages::{requests, trace};

pub(crate) fn headline(diagnosis: &Diagnosis) -> Conclusion {
    let fix = match &diagnosis.fix {
        Some(fix) if fix.confirmed => ", and the fix is confirmed",
        Some(_) => ", and the fix is not confirmed",
        None => ", and no fix was found",
    };
    let is_finished = diagnosis.ending == Ending::Finished;
    let (tone, headline) = match &diagnosis.cause {
        Some(Cause { kind: FaultId::DamagedFile, likely: false, weight, .. }) => {
            let place = weight.as_ref().map_or(String::new(), |weight| format!(", in {}", plain(weight)));
            (Tone::Bad, format!("A file of weights is damaged{place}."))
        }
        Some(cause) => {
            let setting = diagnosis
                .stages
                .get(cause.stage)
                .filter(|_| cause.kind == FaultId::Setting)
                .and_then(settings::culprit);
            let name = setting.unwrap_or_else(|| name_of(cause));
            (Tone::Bad, format!("The {}cause is {name}{fix}.", if cause.likely { "likely " } else { "" }))
        }
        None if is_finished
            && diagnosis.symptom.as_ref().is_some_and(|symptom| symptom.outcome == Outcome::Differs) =>
        {
            (Tone::Bad, "Cause not found: the server differs from its reference, and no setting shows why.".into())
        }
        None if diagnosis.symptom.is_some() && is_finished && diagnosis.comes_and_goes() => {
            (Tone::Bad, "Cause not found: the failure comes and goes, and no step shows why.".into())
        }
        None if is_finished
            && diagnosis.symptom.as_ref().is_some_and(|symptom| symptom.outcome == Outcome::WrongAnswer) =>
        {
            (Tone::Bad, "Cause not found: the server gives a wrong answer, and no step shows why.".into())
        }
        None if diagnosis.symptom.is_some() && is_finished => {
            (Tone::Bad, "Cause not found: the server fails, and no step shows why.".into())
        }
        None if diagnosis.symptom.is_some() => {
            (Tone::Bad, "Cause not found yet: the server fails, and the run ended early.".into())
        }
        None if diagnosis.is_healthy()
            && diagnosis.stages.iter().flat_map(|stage| &stage.attempt).any(Attempt::has_scattered_errors) =>
        {
            (
                Tone::Warning,
                "No fault was found in what was checked, though the model got some known answers wrong.".into(),
            )
        }
        None if diagnosis.is_healthy() => (Tone::Good, "No fault was found in what was checked.".into()),
        None if diagnosis.stages.iter().any(|stage| stage.passes().is_some()) => {
            (Tone::Warning, "No fault was found, but not everything could be tested.".into())
        }
        None => (Tone::Warning, "The server could not be tested.".into()),
    };
    Conclusion { tone, headline, ..Conclusion::default() }
}

/// Each with how sure it is.
pub(super) fn points(diagnosis: &Diagnosis) -> Vec<(String, String)> {
    let Some(stage) = diagnosis.symptom_stage() else { return no_fault::points(diagnosis) };
    if let Some(damage) = files::damage(stage) {
        let fix = diagnosis.fix.iter().map(|fix| ("Fix (not confirmed)".into(), the_fix(diagnosis, fix)));
        return [("What is wrong (measured in the file)".into(), plain(&damage))].into_iter().chain(fix).collect();
    }
    let mut points = vec![("What happens (observed)".into(), what_happens(diagnosis, stage))];
    points.push(match &diagnosis.cause {
        Some(cause) => (format!("Why ({})", certainty(cause)), why(diagnosis, cause)),
        None => ("Why (not found)".into(), what_is_known(diagnosis)),
    });
    let is_the_kernel = diagnosis.cause.as_ref().is_some_and(|cause| cause.kind == FaultId::WrongKernel);
    let wrong_result =
        diagnosis.trace_with_a_wrong_result().and_then(|(_, trace)| trace.wrong_result()).filter(|_| !is_the_kernel);
    points.extend(
        wrong_result.map(|fault| ("Also found (measured inside the server)".into(), plain(&trace::in_brief(fault)))),
    );
    if diagnosis
        .cause
        .as_ref()
        .is_none_or(|cause| cause.setting.is_none() || !matches!(cause.kind, FaultId::Setting | FaultId::WrongKernel))
    {
        points.extend(settings::points(diagnosis));
    }
    let fix = |fix: &Fix| {
        (if fix.confirmed { "Fix (confirmed)" } else { "Fix (not confirmed)" }.into(), the_fix(diagnosis, fix))
    };
    points.extend(diagnosis.fix.as_ref().map(fix));
    let is_open = diagnosis.cause.as_ref().is_none_or(|cause| cause.evidence == Evidence::Observed)
        && !diagnosis.fix.iter().any(|fix| fix.confirmed);
    if is_open {
        let is_tried =
            diagnosis.stages.iter().any(|stage| matches!(stage.task, Task::Without { .. }) && stage.passes().is_some());
        let may_be_to_blame = diagnosis.setup.overrides.iter().any(|setting| setting.of != SettingId::Context);
        let advice = match may_be_to_blame {
            _ if is_tried => " The server fails without that too.",
            true => " Try the server without such settings.",
            false => "",
        };
        let text = |settings: String| format!("In place of what the model's files say, {}.{advice}", plain(&settings));
        points.extend(files::overrides(&diagnosis.setup).map(|settings| ("Overridden".into(), text(settings))));
    }
    let is_unexplained = diagnosis
        .cause
        .as_ref()
        .is_none_or(|cause| matches!(cause.fault, FaultId::ReplyLoop | FaultId::FiniteGarbage | FaultId::WrongAnswer));
    if is_unexplained && stage.failure().is_some_and(Step::is_finite_but_wrong) {
        points.extend(files::quantization(&diagnosis.setup));
    }
    points
}

fn certainty(cause: &Cause) -> &'static str {
    match cause.evidence {
        _ if cause.kind == FaultId::DamagedFile => "measured in the file, not in the server",
        Evidence::Observed if cause.likely => "inferred from the replies, not measured",
        Evidence::Observed => "observed",
        Evidence::Measured
            if cause.likely && matches!(cause.kind, FaultId::WrongKernel | FaultId::UnlikeTheOriginal) =>
        {
            "measured, not shown to cause the failure"
        }
        Evidence::Measured if cause.likely => "measured on vdiag's copy of the vision encoder, not in the server",
        Evidence::Measured => "measured inside the server",
        Evidence::Emulated => "emulated",
        Evidence::Predicted => "predicted, not measured",
    }
}

fn failure_in_words(step: &Step) -> String {
    let what = match step.outcome {
        Outcome::Crash => "ends in an error",
        Outcome::Hang => "gets no reply",
        Outcome::Rejected => "is refused",
        Outcome::NoAnswer => "gets no answer",
        Outcome::Truncated => "is cut before the model reads it",
        _ if step.request.route == Some(ApiRoute::Embedding) => "gets an unusable embedding",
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
    let Some(attempt) = &stage.attempt else {
        return stage.comparison.as_ref().map(settings::what_happens).unwrap_or_default();
    };
    let name = diagnosis.suspect().map_or("The request".into(), |suspect| {
        if suspect.is_a_prompt { "The prompt".into() } else { plain(&suspect.name) }
    });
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
        let has_passed = diagnosis.stage(&Task::Send { suspect: 0 }).and_then(Stage::passes) == Some(true);
        let own = match diagnosis.suspect().filter(|_| has_passed) {
            Some(_) => format!("{name} gets a reply that reads as text, and a check fails. "),
            None => String::new(),
        };
        return own + &plain(&finding.text);
    }
    let nan = if step.nan_confirmed == Some(true) && step.request.route != Some(ApiRoute::Embedding) {
        " Log-probabilities confirm NaN."
    } else {
        ""
    };
    let afterwards = match attempt.reading {
        Reading::Recovers => " The server then recovers.",
        Reading::StaysPoisoned => " A good request after it fails too.",
        _ => "",
    };
    let subject = match attempt.reading {
        _ if matches!(stage.task, Task::Together { .. }) && step.is_suspect() => {
            format!("{name} passes alone, and beside copies of itself it")
        }
        Reading::BrokenFromTheStart
            if stage.task != Task::Health && diagnosis.stage(&Task::Health).and_then(Stage::passes) == Some(true) =>
        {
            match (&step.request.image, step.request.images) {
                (None, _) => "In the shape of this request, even a short question".into(),
                (_, Some(images)) => format!("With {images} good images in place of its own, the request"),
                (_, None) => "With this prompt and these options, even a good image".into(),
            }
        }
        _ if matches!(stage.task, Task::Repeat { .. }) && step.is_suspect() => {
            let passed = attempt.steps.iter().take_while(|step| step.outcome == Outcome::Healthy).count() + 1;
            format!(
                "{name} is answered well {}, and then it",
                if passed == 1 { "once".into() } else { format!("{passed} times") }
            )
        }
        Reading::BrokenFromTheStart if step.why() == Reason::NotTheRedCircle => "vdiag's own good image".into(),
        Reading::BrokenFromTheStart => "Even a good request".into(),
        Reading::FailsAfterwards => format!("{name} is answered well, and the good request after it"),
        _ => name,
    };
    format!("{subject} {}.{nan}{afterwards}", failure_in_words(step))
}

fn why(diagnosis: &Diagnosis, cause: &Cause) -> String {
    let Some(stage) = diagnosis.stages.get(cause.stage) else { return String::new() };
    let attempt = stage.attempt.as_ref();
    if cause.kind == FaultId::Setting {
        return settings::why(diagnosis, stage);
    } else if let Some(comparison) = stage.comparison.as_ref().filter(|_| cause.kind == FaultId::UnlikeTheOriginal) {
        return Vec::from_iter(
            comparison.references.iter().flat_map(crate::pages::comparison::inside::departures).take(3),
        )
        .join(" ");
    } else if let Some(damage) = files::damage(stage) {
        return plain(&damage);
    } else if let Some(fault) = attempt.and_then(|attempt| attempt.first_fault()) {
        let proof = match diagnosis.stage(&Task::Recompute).and_then(Stage::passes) {
            _ if cause.kind != FaultId::WrongKernel => "",
            Some(true) => " With the reference written over the wrong results, the request passes.",
            Some(false) => " With the reference written over the wrong results, the request still fails.",
            None => "",
        };
        return plain(&trace::in_brief(fault)) + proof;
    } else if let Some(run) = &stage.activations {
        let Some(image) = run.images.iter().max_by_key(|image| Risk::of(image).rank()) else { return String::new() };

        let weight =
            cause.weight.as_ref().map_or(String::new(), |weight| format!(" In the file its weight is {weight}."));
        return plain(&(prediction_in_plain_words(image) + &weight));
    }
    let finding = attempt
        .iter()
        .flat_map(|attempt| &attempt.check)
        .flat_map(|check| &check.findings)
        .find(|finding| finding.fault.is_some());
    match finding {
        Some(_) if diagnosis.symptom.as_ref().is_some_and(|symptom| symptom.stage == cause.stage) => {
            format!("{} shows it.", stages::title(diagnosis, &stage.task))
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
        FaultId::EveryImage => "Text alone is answered with sound text, and even a good image is not.".into(),
        FaultId::LanguageModel if cause.fault == FaultId::FiniteGarbage && cause.likely => {
            "Even a short question fails. vdiag did not start this server, so it could try no other setting.".into()
        }
        FaultId::TooLong => match &cause.setting {
            Some(setting) => format!("The server says so, and its context is set by `{}`.", plain(setting)),
            None => "The server says so.".into(),
        },
        FaultId::CutPrompt => match stage.failure().and_then(|step| step.reply.as_ref()?.prompt_tokens) {
            Some(tokens) => format!("The server counted {} tokens, and that count or its log points to a prompt that was cut.", count(tokens)),
            None => "The server's log says that it cut a prompt.".into(),
        },
        FaultId::Tokenizer => "The model has chosen words, and they were not turned back into plain text.".into(),
        FaultId::LimitTooLow => "The thinking counts against that limit, and the reply ends before the answer begins.".into(),
        FaultId::NoAnswer => "All that the model writes is returned as thinking, and most clients show only the content.".into(),
        FaultId::MissedEnd => "The answer is complete, and only signs or the marks of a template follow it.".into(),
        FaultId::FailsUnderLoad => "Alone it passed every time.".into(),
        FaultId::Tools => "Without its tools, the request passes.".into(),
        FaultId::History => "With the user's last question alone, and no turn or result of a tool around it, the request passes.".into(),
        FaultId::Attachment => "Without its audio, video or files, which vdiag does not judge, the request passes.".into(),
        FaultId::Route => "The same messages pass as a plain chat, which lacks the request's options too.".into(),
        FaultId::FailsWithSeveral if cause.likely => "One good image passed before it. The server stayed broken, so its text was not tested apart.".into(),
        FaultId::FailsAtSize if stage.task == Task::SmallImage => "The good image fails at its usual size, and passes twice when it is shrunk to 336 pixels.".into(),
        FaultId::LanguageModel if cause.likely => {
            "Even a short question fails. Restart the server to be sure that it is not only poisoned.".into()
        }
        FaultId::LanguageModel => "Even a short question fails, on a server that has just started.".into(),
        FaultId::Poisoned if cause.likely => "Even a short question fails, so your own request was not tested, and vdiag cannot reset this \
                                       server. If it fails like this just after a restart, the fault is in the language model."
            .into(),
        FaultId::Poisoned => {
            "A reset healed it. What vdiag sent afterwards did not break it again, so the trigger is another request."
                .into()
        }
        FaultId::FailsOnlyUntraced if stage.attempt.as_ref().is_some_and(Attempt::ran_in_python) => {
            "The failure disappears with compilation and CUDA graphs off, as they are under the tracer, and comes back with them.".into()
        }
        FaultId::FailsOnlyUntraced => "The failure disappears when the server runs one operation at a time, as it does under \
                                  the tracer, and comes back without that."
            .into(),
        FaultId::Schema => "Without its schema the same request is answered well.".into(),
        FaultId::RequestText => "With a short prompt and no options, the request is answered well.".into(),
        FaultId::FormatFails => "The same pixels are answered well as a PNG that vdiag saved.".into(),
        FaultId::FailsAtLength | FaultId::FailsAtSize if cause.likely => {
            "A harmless request that is as large fails too, and a small one passes. The server then stayed broken, so that was not repeated.".into()
        }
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
        _ => {
            let is_cut_by_ollama = stage.failure().is_some_and(|step| step.why().has(&|reason| *reason == Reason::RepeatGuard));
            let end = if is_cut_by_ollama { "Ollama's repeat guard cut it, so whether it would end is not known." } else { "It had not ended when the reply did." };
            match stage.failure().and_then(|step| step.repetition) {
                Some(found) => format!("The reply begins to repeat after {} characters, with a period of {}. {end}", count(found.start as u64), count(found.period as u64)),
                None => format!("The reply goes round. {end}"),
            }
        }
    }
}

fn what_is_known(diagnosis: &Diagnosis) -> String {
    let causes = ruled_out(diagnosis);
    let mut sentences = Vec::new();
    if diagnosis.comes_and_goes() {
        sentences.push("The failure comes and goes: the same request both passed and failed.".into());
    }
    if let Some(suspect) = diagnosis.suspect().filter(|suspect| {
        !suspect.is_plain && diagnosis.is_left_broken() && diagnosis.stage(&Task::ShortPrompt).is_none()
    }) {
        sentences.push(format!(
            "The server stayed broken, so the prompt and its length of {} were not tested.",
            count_of(suspect.words as u64, "word")
        ));
    }
    if diagnosis.symptom.as_ref().is_some_and(|symptom| symptom.outcome == Outcome::WrongAnswer) {
        sentences.extend(no_fault::known_answers(diagnosis));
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
    let fault = fault.filter(|&fault| {
        diagnosis.cause.is_some()
            || (![FaultId::Garbage, FaultId::LanguageModel].contains(&fault) && !diagnosis.is_healthy())
    });
    fault.map(|fault| remedies(fault, situation)).unwrap_or_default()
}

fn the_fix(diagnosis: &Diagnosis, fix: &Fix) -> String {
    if let Some(change) = &fix.change {
        return settings::the_fix(diagnosis, fix, change);
    }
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
        (None, Some(file)) => format!("{file} is a copy of the checkpoint that is stored in bfloat16."),
        _ => fitting
            .iter()
            .find(|remedy| remedy.id == fix.remedy)
            .map_or(plain(&fix.remedy), |remedy| remedy.text.clone()),
    };
    if stage.is_some_and(|stage| stage.attempt.is_some()) {
        format!("{text} Started anew with it, the server passes the request that failed.")
    } else {
        text
    }
}

/// What to know before trusting the answer, or before using the server again.
pub(super) fn notices(diagnosis: &Diagnosis) -> Vec<Block> {
    let ending = match diagnosis.ending {
        Ending::Finished => None,
        Ending::OutOfTime => Some(format!("The budget of {} s ran out before the last step.", diagnosis.budget)),
        _ => Some("The run was stopped before its last step.".into()),
    };
    let server = diagnosis.server().filter(|_| diagnosis.is_left_broken());
    let left = server.map(requests::left_broken);
    // A reply that passes with a warning, such as one that has only thinking, may be the user's whole complaint.
    let sent = diagnosis
        .stages
        .iter()
        .filter(|stage| diagnosis.symptom.is_none() && matches!(stage.task, Task::Send { .. } | Task::Repeat { .. }));
    let doubts = distinct(sent.flat_map(|stage| &stage.attempt).flat_map(|attempt| texts(&attempt.warnings)));
    left.into_iter().chain(ending).chain(texts(&diagnosis.warnings)).chain(doubts).map(Block::notice).collect()
}
