//! Each stage as a question and its answer.

use vdiag_record::diagnosis::{Diagnosis, Stage, Task};
use vdiag_record::{Attempt, Cure, Outcome, Reason, Risk, Worded};

use super::{files, settings};
use crate::document::{Block, Cell, Table, Tone};
use crate::format::plain;
use crate::pages::matrix::attempt;
use crate::pages::matrix::words::reading;
use crate::pages::shared::table;
use crate::pages::words::risk_in_words;
use crate::pages::{activations, comparison, hunt, repair, trace};

pub(crate) fn title(diagnosis: &Diagnosis, task: &Task) -> String {
    let name = |index: &usize| diagnosis.suspects.get(*index).map_or("the suspect", |suspect| &suspect.name);
    match task {
        Task::Health => "A good request".into(),
        Task::Reset if diagnosis.can_reset_the_server() => "A reset, and a good request".into(),
        Task::Reset if can_be_overwritten(diagnosis) => "A long text request to clear the cache, and a good one".into(),
        Task::Reset => "A good request again, with no way to reset".into(),
        Task::Send { suspect } => format!("Good, {}, good", name(suspect)),
        Task::LongerReply { suspect } => format!("A longer reply to {}", name(suspect)),
        Task::OwnSampling { .. } => "The same at the server's own temperature".into(),
        Task::Repeat { suspect } => format!("Repeats of {}, past every cache", name(suspect)),
        Task::Together { suspect } => format!("Copies of {} at the same time", name(suspect)),
        Task::ReadFiles => "The files of weights".into(),
        Task::SmallImage => "A smaller good image".into(),
        Task::NoAttachments => "Without its audio, video or files".into(),
        Task::NoTools => "Without its tools".into(),
        Task::NoHistory => "The user's last question alone".into(),
        Task::AsAChat => "The same messages as a plain chat".into(),
        Task::FailingControl { .. } => "The control that failed, once more".into(),
        Task::Again => "The same once more".into(),
        Task::SameControl => "The control that passed, four times more".into(),
        Task::TextAlone => "Text alone".into(),
        Task::GoodImage => "A good image of the same size".into(),
        Task::OneImage => "One such image alone".into(),
        Task::Resaved => "The same pixels, saved anew".into(),
        Task::ShortPrompt => "A short prompt".into(),
        Task::Filler => "Filler as long as the prompt".into(),
        Task::Check { name } => format!("The check {name}"),
        Task::Trace => "A trace inside the server".into(),
        Task::TraceTheDifference => "A trace of the request that differs most".into(),
        Task::Recompute => "With the wrong results recomputed".into(),
        Task::Predict => "A prediction on vdiag's copy of the vision encoder".into(),
        Task::Without { settings } => format!("Without {}", settings.join(" and ")),
        Task::Compare => "A comparison with plainer settings".into(),
        Task::CompareWithOthers => "A comparison with your references".into(),
        Task::Fix { .. } if *task == Task::try_the_setting() => "The failing request with that change".into(),
        Task::Fix { remedy, weights } if weights.is_empty() => format!("The remedy {remedy}"),
        Task::Fix { remedy, .. } => format!("The remedy {remedy}, with more weights"),
        Task::Hunt => "A search for an image to share".into(),
    }
}

fn can_be_overwritten(diagnosis: &Diagnosis) -> bool {
    diagnosis.server().is_some_and(|server| server.kind.is_some_and(|kind| kind.facts().cure == Some(Cure::Overwrite)))
}

/// `None` unless the stage sent requests, and has no result.
pub(super) fn why_not_measured(stage: &Stage) -> Option<String> {
    let attempt = stage.attempt.as_ref().filter(|_| stage.passes().is_none())?;
    let gap = attempt.steps.iter().find(|step| step.outcome == Outcome::NotMeasured && !step.excused);
    Some(gap.and_then(|step| step.reason.as_ref()).map_or(Reason::Unknown.to_string(), Worded::to_string))
}

fn of_an_attempt(stage: &Stage, attempt: &Attempt) -> String {
    let fault = trace::first_fault_in_brief(attempt).text;
    match (&stage.task, stage.passes(), stage.failure()) {
        (Task::Fix { .. } | Task::Without { .. }, ..) if stage.fix.as_ref().is_some_and(|fix| fix.confirmed) => {
            "heals it".into()
        }
        (Task::Trace | Task::TraceTheDifference | Task::Recompute, ..) if attempt.first_fault().is_some() => {
            format!("first fault: {fault}")
        }
        (_, None, _) => format!("not measured: {}", why_not_measured(stage).unwrap_or_default()),
        (Task::Fix { .. } | Task::Without { .. }, ..) if attempt.first_fault().is_some() => {
            format!("is not enough; first fault: {fault}")
        }
        (Task::Fix { .. } | Task::Without { .. }, ..) => "does not help".into(),
        (Task::Trace, ..) if attempt.fails_only_untraced() => reading(attempt),
        (Task::Recompute, Some(true), _) => "heals it".into(),
        (Task::Recompute, ..) => "does not help".into(),
        (Task::Trace | Task::TraceTheDifference, ..) if attempt.result_checks().next().is_some() => {
            "no overflow, and no wrong result".into()
        }
        (Task::Trace | Task::TraceTheDifference, ..) => "no overflow".into(),
        (Task::Send { .. } | Task::LongerReply { .. } | Task::Again | Task::Check { .. }, ..) => reading(attempt),
        (_, Some(false), Some(step)) => format!("fails ({})", step.outcome.name()),
        _ => "healthy".into(),
    }
}

pub(crate) fn answer(stage: &Stage) -> String {
    if let Some(attempt) = &stage.attempt {
        return of_an_attempt(stage, attempt);
    } else if let Some(comparison) = &stage.comparison {
        return settings::in_brief(comparison);
    } else if !stage.files.is_empty() {
        return files::in_brief(stage);
    } else if let Some(hunt) = &stage.hunt {
        let best = hunt.best.and_then(|best| hunt.candidates.get(best));
        return if best.is_some_and(|best| best.is_confirmed()) {
            "found one"
        } else {
            "found none that the server confirms"
        }
        .into();
    }
    let worst = stage.activations.iter().flat_map(|run| &run.images).map(Risk::of).max_by_key(Risk::rank);
    worst.map_or_else(
        || match stage.skipped.as_ref().filter(|reason| reason.meaning() != Reason::Withheld) {
            Some(reason) => format!("not done: {reason}"),
            None => "not done".into(),
        },
        |risk| risk_in_words(&risk),
    )
}

pub(crate) fn grid(diagnosis: &Diagnosis) -> Table {
    let row = |stage: &Stage| {
        let tone = if stage.fix.as_ref().is_some_and(|fix| fix.confirmed) { Tone::Good } else { Tone::Plain };
        let letters = Cell::pattern(stage.attempt.as_ref().map(|attempt| &attempt.pattern));
        [Cell::text(title(diagnosis, &stage.task)), letters, Cell::text(answer(stage)).toned(tone)]
    };
    table(["step", "requests", "result"], diagnosis.stages.iter().map(row))
}

/// A sentence for each stage from the one at `first` on.
pub(crate) fn from(diagnosis: &Diagnosis, first: usize) -> Vec<Block> {
    let sentence = |stage: &Stage| Block::Text(format!("{}: {}.", title(diagnosis, &stage.task), answer(stage)));
    diagnosis.stages.iter().skip(first).map(sentence).collect()
}

/// What a row of the grid opens to.
pub(super) fn details(stage: &Stage) -> Vec<Block> {
    let mut blocks = vec![Block::Caption(format!("It took {:.1} s.", stage.seconds))];
    blocks.extend(files::table_of(stage));
    blocks.extend(stage.comparison.iter().flat_map(|run| comparison::brief(run).blocks));
    blocks.extend(stage.repair.iter().flat_map(repair::what_was_done));
    blocks.extend(stage.attempt.iter().flat_map(attempt::blocks));
    blocks.extend(stage.activations.iter().flat_map(|run| activations::brief(run).blocks));
    blocks.extend(stage.hunt.iter().map(|run| Block::Table(hunt::ranking(run, usize::MAX))));
    blocks
}

/// The causes that a stage has shown not to be it.
pub(super) fn ruled_out(diagnosis: &Diagnosis) -> Vec<String> {
    let is_flaky = diagnosis.comes_and_goes();
    let by_stage = |stage: &Stage| {
        let is_clean = stage.attempt.as_ref().is_some_and(|attempt| attempt.first_fault().is_none());
        if !stage.files.is_empty() && stage.skipped.is_none() && stage.damage().is_none() {
            return Some("a cut file or non-finite weights".into());
        }
        Some(match (&stage.task, stage.passes()?) {
            (Task::Health, true) => "a server that was broken already".into(),
            (Task::TextAlone, true) if !is_flaky => "the text alone".into(),
            (Task::NoAttachments, false) => "its audio, video or files".into(),
            (Task::NoTools, false) => "its tools".into(),
            (Task::Without { settings }, false) if settings.len() == 1 => plain(&settings[0]),
            (Task::NoHistory, false) => "its other messages".into(),
            (Task::AsAChat, false) => "its route".into(),
            (Task::GoodImage, true) if !is_flaky => "the image's size".into(),
            (Task::Resaved, false) => "the image's file format".into(),
            (Task::ShortPrompt, false) => "the prompt and the options".into(),
            (Task::Trace, false) if is_clean => "an overflow inside the server".into(),
            (Task::Check { name }, true) if !stage.attempt.iter().any(Attempt::has_scattered_errors) => {
                format!("the faults that {name} looks for")
            }
            _ => return None,
        })
    };
    let mut causes = Vec::from_iter(diagnosis.stages.iter().filter_map(by_stage));
    let steps =
        diagnosis.symptom_stage().into_iter().flat_map(|stage| &stage.attempt).flat_map(|attempt| &attempt.steps);
    let fails_without_it = steps.flat_map(|step| &step.unconstrained).any(|free| free.outcome.is_failure());
    causes.extend(fails_without_it.then(|| "the schema".into()));
    causes
}
