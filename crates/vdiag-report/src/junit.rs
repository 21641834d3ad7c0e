//! Results as JUnit XML. What was found is a failure, and what was not measured is an error.

use askama::Template;
use vdiag_record::comparison::{Agreement, Comparison};
use vdiag_record::diagnosis::Diagnosis;
use vdiag_record::guard::{GuardRun, Handling};
use vdiag_record::{Activations, Answer, Bisect, Hunt, Matrix, Reading, Record, Repair, Risk, Scan, Scanned, Verdict};

use crate::format::{count_of, printable};
use crate::pages;
use crate::pages::diagnosis;
use crate::pages::gate::caveat;
use crate::pages::matrix::words::cell_reading;
use crate::pages::words::{model_name, risk_in_words};

#[derive(Template)]
#[template(path = "junit.xml")]
struct Suites {
    suites: Vec<Suite>,
}

struct Suite {
    name: String,
    cases: Vec<Case>,
    caveat: Option<String>,
}

struct Case {
    class: String,
    name: String,
    /// `None` if it passed.
    element: Option<&'static str>,
    message: String,
}

impl Suite {
    fn count(&self, element: &str) -> usize {
        self.cases.iter().filter(|case| case.element == Some(element)).count()
    }
}

impl Case {
    /// A fault outranks a gap, as in the exit status.
    fn new(class: &str, name: &str, [has_fault, has_gap]: [bool; 2], message: String) -> Self {
        let element = if has_fault { Some("failure") } else { has_gap.then_some("error") };
        Self { class: class.into(), name: name.into(), element, message }
    }

    fn not_measured(class: &str, name: &str) -> Self {
        Self::new(class, name, [false, true], "not measured".into())
    }

    fn of_risk(class: &str, name: &str, risk: &Risk, fails_from: Verdict) -> Self {
        Self::new(class, name, [risk.verdict >= Some(fails_from), risk.verdict.is_none()], risk_in_words(risk))
    }
}

/// XML has no way to write these two, nor most control characters.
fn text(text: &str) -> String {
    printable(text).replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}")
}

pub(crate) fn junit(records: &[Record]) -> String {
    let suite = |record: &Record| {
        let (name, mut cases) = match record {
            Record::Activations(run) => {
                (format!("The tower of {}", model_name(run)), of_activations(run, fails_from(run)))
            }
            Record::Matrix(run) => (run.title.clone(), of_matrix(run)),
            Record::Scan(run) => (format!("Scan of {}", run.folder), of_scan(run)),
            Record::Repair(run) => (format!("Repair of {}", run.before.model.name), of_repair(run)),
            Record::Hunt(run) => (format!("Hunt on {}", run.tower.model.name), of_hunt(run)),
            Record::Bisect(run) => (format!("Search along {}", run.along), of_bisect(run)),
            Record::Diagnosis(run) => ("Diagnosis".into(), of_diagnosis(run)),
            Record::Comparison(run) => ("Comparison".into(), of_comparison(run)),
            Record::Guard(run) => (format!("Guard of {}", run.url), of_guard(run)),
        };
        if cases.is_empty() {
            cases.push(Case::not_measured("vdiag", "the run"));
        }
        let caveat = if let Record::Activations(run) = record { run.gate.as_ref().map(caveat) } else { None };
        Suite { name, cases, caveat }
    };
    Suites { suites: records.iter().map(suite).collect() }.render().expect("writing into a string cannot fail")
}

fn fails_from(run: &Activations) -> Verdict {
    let is_strict = run.command.windows(2).any(|pair| pair == ["--fail-on", "marginal"]);
    if is_strict { Verdict::Marginal } else { Verdict::Overflows }
}

fn of_activations(run: &Activations, fails_from: Verdict) -> Vec<Case> {
    let what_if = if run.scales.is_empty() { "" } else { " (what-if)" };
    let class = format!("{}{what_if}", model_name(run));
    let measured = run.images.iter().map(|image| {
        let mut case = Case::of_risk(&class, &run.title(image), &Risk::of(image), fails_from);
        if image.clamped && image.overflow().is_some() {
            case.message += ", and a clamp turns that into finite but wrong values";
        }
        case
    });
    let skipped = run.gate.iter().flat_map(|gate| &gate.skipped).map(|(engine, reason)| Case {
        element: Some("skipped"),
        ..Case::new(&class, engine, [false; 2], format!("it cannot run this model: {reason}"))
    });
    measured.chain(run.not_measured.iter().map(|title| Case::not_measured(&class, title))).chain(skipped).collect()
}

fn of_repair(run: &Repair) -> Vec<Case> {
    let mut cases = of_activations(&run.after, Verdict::Marginal);
    // The images' own verdicts do not cover all that can be wrong.
    if cases.iter().all(|case| case.element.is_none()) && (cases.is_empty() || !run.clean) {
        let outcome = [run.has_fault(), !run.clean];
        cases.push(Case::new(&run.before.model.name, "the new weights", outcome, pages::repair::outcome(run)));
    }
    cases
}

fn of_matrix(run: &Matrix) -> Vec<Case> {
    let mut cases = Vec::from_iter(run.cells.iter().map(|cell| {
        let labels = Vec::from_iter(run.axes.iter().map(|axis| format!("{axis} {}", cell.label(axis))));
        let name = if labels.is_empty() { run.title.clone() } else { labels.join(", ") };
        let message = format!("{}: {}", cell.shown.pattern, cell_reading(cell));
        Case::new(&run.title, &name, [cell.has_fault(), cell.has_gaps()], message)
    }));
    if let Some(missing @ 1..) = run.planned.checked_sub(run.cells.len()) {
        cases.push(Case::not_measured(&run.title, &format!("the last {}", count_of(missing as u64, "cell"))));
    }
    cases
}

/// A scan lists only its worst images, so one more case stands for them all.
fn of_scan(run: &Scan) -> Vec<Case> {
    let row = |row: &Scanned| match row.error.as_ref().or(row.reason.as_ref().filter(|_| row.has_failed())) {
        Some(reason) => Case::new(&run.folder, &row.path, [row.has_failed(), true], reason.into()),
        None if row.has_failed() => {
            Case::new(&run.folder, &row.path, [true, false], "the server failed on or after it".into())
        }
        None => Case::of_risk(&run.folder, &row.path, &row.risk, Verdict::Overflows),
    };
    let (counts, bad) = (run.counts, run.counts.overflows + run.counts.failed);
    let is_whole = run.unfinished.is_empty() && run.missing_shards().next().is_none();
    let message = format!(
        "of {}, {bad} overflow or fail and {} were not measured{}",
        count_of(counts.images(), "image"),
        counts.not_measured,
        if is_whole { "" } else { "; the scan is not complete" }
    );
    let all = Case::new(
        &run.folder,
        "all images",
        [bad > 0, counts.not_measured > 0 || run.is_empty() || !is_whole],
        message,
    );
    [all].into_iter().chain(run.worst.iter().chain(&run.unreadable).map(row)).collect()
}

fn of_hunt(run: &Hunt) -> Vec<Case> {
    let cases = run.candidates.iter().map(|candidate| {
        let (name, Risk { verdict, .. }) = (candidate.command.join(" "), &candidate.risk);
        let reading = candidate.observed.as_ref().map(|attempt| attempt.reading);
        let is_untested =
            verdict.is_none() || matches!(reading, Some(Reading::NotMeasured | Reading::BrokenFromTheStart));
        let is_found = *verdict == Some(Verdict::Overflows) || candidate.is_confirmed();
        Case::new(&run.tower.model.name, &name, [is_found, is_untested], risk_in_words(&candidate.risk))
    });
    cases.collect()
}

fn of_bisect(run: &Bisect) -> Vec<Case> {
    let trials = run.trials.iter().map(|trial| {
        let findings = [Answer::Bad, Answer::Untestable].map(|answer| trial.answer == answer);
        Case::new(&run.along, &trial.label, findings, trial.answer.to_string())
    });
    trials.chain((!run.complete).then(|| Case::not_measured(&run.along, "the rest of the search"))).collect()
}

fn of_guard(run: &GuardRun) -> Vec<Case> {
    let judged = [run.failed() > 0, run.count(Handling::Healthy) == 0];
    vec![Case::new("Guard", &run.url, judged, crate::pages::guard::headline(run).headline)]
}

/// The trials of its search differ on purpose, so it is one case.
fn of_comparison(run: &Comparison) -> Vec<Case> {
    let name = run.decisive_reference().map_or("the run", |reference| &reference.change);
    let headline = pages::comparison::words::headline(run).headline;
    vec![Case::new("Comparison", name, [run.has_fault(), run.verdict == Agreement::Unsure], headline)]
}

/// Its stages fail on purpose, so it is one case.
fn of_diagnosis(run: &Diagnosis) -> Vec<Case> {
    let name = run.suspect().map_or("check-up", |suspect| &suspect.name);
    vec![Case::new("Diagnosis", name, [run.symptom.is_some(), !run.is_healthy()], diagnosis::headline(run).headline)]
}
