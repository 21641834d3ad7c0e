//! Several runs as one account: symptom, cause, fix.

use vdiag_record::{Attempt, Device, Model, Record, Scan, Subject};

use super::activations::{self, advice};
use super::cross_check::{self, Bearing};
use super::shared::{distinct, name_of, server_name};
use super::{bisect, diagnosis, gate, hunt, matrix, repair, scan, words};
use crate::document::{Block, Document};
use crate::shell::command_line;

/// A bug report has room for so many rows of a table.
const ROWS: usize = 12;
const DISAGREE: &str = "The prediction and the server disagree, and what the server did counts for more. The prediction \
                        may be for other weights, another engine or other hardware. vdiag trace measures inside the server.";

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Symptom,
    Cause,
    Fix,
    Other,
    Trigger,
}

pub(crate) fn joined(records: &[Record]) -> Document {
    let mut parts: Vec<(Section, Document)> = Vec::new();
    let repairs = || cross_check::repairs(records);
    if !records.iter().any(|record| matches!(record, Record::Activations(_))) {
        let measured = repairs().filter(|repair| !repair.before.images.is_empty());
        parts.extend(measured.map(|repair| (Section::Cause, activations::brief(&repair.before))));
    }
    for record in records {
        let bearing = if let Record::Matrix(run) = record { cross_check::bearing(run, records) } else { Bearing::None };
        let section = match record {
            _ if matches!(bearing, Bearing::Unrelated(_)) => Section::Other,
            _ if bearing != Bearing::None => Section::Fix,
            Record::Bisect(run) if matches!(run.subject, Subject::Region | Subject::Layers) => Section::Cause,
            Record::Activations(_) | Record::Comparison(_) => Section::Cause,
            Record::Repair(_) => Section::Fix,
            Record::Hunt(_) => Section::Trigger,
            _ => Section::Symptom,
        };
        let caution = match bearing {
            Bearing::Unrelated(why) => Some(format!("This run does not confirm the repair: {why}.")),
            Bearing::ProbablyConfirms => Some("This server does not say which file it loaded, so this confirms the repair only if it was given the new one.".into()),
            _ => None,
        };
        let mut document = brief(record);
        document.blocks.splice(..0, caution.map(Block::notice));
        parts.push((section, document));
        if let Record::Matrix(run) = record
            && run.cells.iter().any(|cell| cell.shown.tracing.is_some())
        {
            let section = if section == Section::Symptom { Section::Cause } else { section };
            parts.push((section, Document::new("Inside the server", matrix::what_the_traces_show(run))));
        }
    }

    let disagreements = cross_check::disagreements(records);
    let mut blocks = Vec::new();
    if !disagreements.is_empty() {
        let sentences = distinct(disagreements.iter().map(|one| one.sentence.clone()));
        blocks.extend([Block::notice(DISAGREE), Block::List(sentences.into_iter().take(ROWS).collect())]);
    }
    for (section, heading, lacking) in [
        (Section::Symptom, "Symptom", Some("None of these runs shows it on a server; vdiag probe does.")),
        (Section::Cause, "Cause", Some("None of these runs looks for it; vdiag activations does.")),
        (Section::Fix, "Fix", Some("None of these runs tries one; vdiag repair does.")),
        (Section::Other, "Other runs", None),
        (Section::Trigger, "How to reproduce", None),
    ] {
        if section == Section::Other && parts.iter().all(|(own, _)| *own != section) {
            continue;
        }
        blocks.push(Block::Heading(heading.into()));
        let start = blocks.len();
        for (_, document) in parts.extract_if(.., |(own, _)| *own == section) {
            blocks.push(Block::Subheading(document.title));
            blocks.extend(document.blocks);
        }
        let has_a_diagnosis = records.iter().any(|record| matches!(record, Record::Diagnosis(_)));
        let lacking = lacking.map(|text| if has_a_diagnosis { "See the diagnosis above." } else { text });
        blocks.extend(lacking.filter(|_| blocks.len() == start).map(|text| Block::Text(text.into())));
        if section == Section::Fix {
            let runs = records
                .iter()
                .filter_map(|record| if let Record::Activations(run) = record { Some(run) } else { None });
            let at_risk = runs.filter(|run| {
                run.gate.is_none() && run.images.iter().any(|image| image.verdict > Some(vdiag_record::Verdict::Safe))
            });
            let steps = distinct(at_risk.flat_map(|run| advice(run, repairs().next().is_none())));
            if !steps.is_empty() {
                blocks.extend([Block::Subheading("Not tried here".into()), Block::Advice(steps)]);
            }
        }
    }
    let (commands, facts): (Vec<_>, Vec<_>) = records.iter().map(provenance).unzip();
    blocks.extend([
        Block::Subheading("The commands of these runs".into()),
        Block::Code(distinct(commands).join("\n")),
        Block::Heading("Versions and hardware".into()),
        Block::List(distinct(facts.concat())),
    ]);
    Document::new(title(records, disagreements.iter().any(|one| one.refutes_an_overflow)), blocks)
}

fn title(records: &[Record], is_refuted: bool) -> String {
    let overflow = |record: &Record| {
        let run = match record {
            Record::Activations(run) => run,
            Record::Repair(repair) => &repair.before,
            _ => return None,
        };
        let first = run.images.iter().find_map(vdiag_record::Image::overflow)?;
        let found = format!("f16 overflow at {} in the vision tower of {}", first.gemm, words::model_name(run));
        Some(if is_refuted { format!("Predicted {found}, which no server here showed") } else { found })
    };
    records.iter().find_map(overflow).unwrap_or("Findings of vdiag".into())
}

fn brief(record: &Record) -> Document {
    match record {
        Record::Activations(run) => {
            run.gate.as_ref().map_or_else(|| activations::brief(run), |own| gate::brief(run, own))
        }
        Record::Matrix(run) => matrix::brief(run),
        Record::Bisect(run) => bisect::page(run, ROWS),
        Record::Hunt(run) => hunt::page(run, ROWS),
        Record::Scan(run) => scan::page(run, ROWS),
        Record::Repair(run) => repair::page(run),
        Record::Diagnosis(run) => diagnosis::brief(run),
        Record::Comparison(run) => super::comparison::brief(run),
        Record::Guard(run) => super::guard::page(run, ROWS),
    }
}

/// A run's command, and the versions and hardware behind it.
fn provenance(record: &Record) -> (String, Vec<String>) {
    let tower = |model: &Model, device: &Device| {
        let driver = device.gpu.as_ref().map_or(String::new(), |gpu| format!(", driver for CUDA {}", gpu.driver));
        vec![
            format!("Weights: {} ({}), vision tensors with SHA-256 {}", model.name, model.family, model.sha256),
            format!("The tower ran on {}{driver}, under {}", words::hardware(device), device.platform),
        ]
    };
    let of_attempt = |attempt: &Attempt| {
        let place = attempt.server.as_ref().and_then(|server| server.tower_evidence.as_ref());
        let place = place.map(|evidence| format!("Where the server's vision encoder ran: {evidence}"));
        let server = server_name(attempt).map(|name| format!("Server: {name}")).into_iter().chain(place);
        server.chain(attempt.tower.iter().flat_map(|run| tower(&run.model, &run.device))).collect::<Vec<_>>()
    };
    let (version, command, facts) = match record {
        Record::Activations(run) => (&run.version, &run.command, tower(&run.model, &run.device)),
        Record::Matrix(run) => {
            let attempts = run.cells.iter().flat_map(|cell| cell.prediction.iter().chain([&cell.shown]));
            (&run.version, &run.command, attempts.flat_map(of_attempt).collect())
        }
        Record::Bisect(run) => (
            &run.origin.version,
            &run.origin.command,
            run.trials.iter().flat_map(|trial| of_attempt(&trial.attempt)).collect(),
        ),
        Record::Hunt(run) => {
            let servers = run.candidates.iter().flat_map(|candidate| &candidate.observed).flat_map(of_attempt);
            (
                &run.origin.version,
                &run.origin.command,
                servers.chain(tower(&run.tower.model, &run.tower.device)).collect(),
            )
        }
        Record::Scan(Scan { origin, server: Some(server), .. }) => {
            (&origin.version, &origin.command, name_of(server).iter().map(|name| format!("Server: {name}")).collect())
        }
        Record::Scan(run) => (&run.origin.version, &run.origin.command, tower(&run.tower.model, &run.tower.device)),
        Record::Repair(run) if run.before.images.is_empty() => (&run.origin.version, &run.origin.command, Vec::new()),
        Record::Repair(run) => (&run.origin.version, &run.origin.command, tower(&run.before.model, &run.before.device)),
        Record::Diagnosis(run) => {
            let attempts = run.stages.iter().flat_map(|stage| &stage.attempt);
            (&run.origin.version, &run.origin.command, attempts.flat_map(of_attempt).collect())
        }
        Record::Comparison(run) => {
            let sides = [&run.own].into_iter().chain(run.references.iter().map(|reference| &reference.side));
            let servers = sides.filter_map(|side| name_of(&side.server)).map(|name| format!("Server: {name}"));
            (&run.origin.version, &run.origin.command, servers.collect())
        }
        Record::Guard(run) => (&run.origin.version, &run.origin.command, Vec::new()),
    };
    (command_line(command), [vec![format!("vdiag {version}")], facts].concat())
}
