//! Several runs as one account: symptom, cause, fix.

use vdiag_record::{Attempt, Device, Matrix, Model, Record, Subject};

use super::activations::{self, advice};
use super::shared::{distinct, server_name};
use super::{bisect, hunt, matrix, repair, scan, words};
use crate::document::{Block, Document};
use crate::format::command_line;

/// A bug report has room for so many rows of a table.
const ROWS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Section {
    Symptom,
    Cause,
    Fix,
    Trigger,
}

pub(crate) fn joined(records: &[Record]) -> Document {
    let mut parts: Vec<(Section, Document)> = Vec::new();
    let repairs =
        || records.iter().filter_map(|record| if let Record::Repair(run) = record { Some(run) } else { None });
    if !records.iter().any(|record| matches!(record, Record::Activations(_))) {
        parts.extend(repairs().map(|repair| (Section::Cause, activations::brief(&repair.before))));
    }
    let is_healed = |run: &Matrix| {
        let is_healthy = run.cells.iter().flat_map(|cell| cell.attempts()).all(matrix::words::is_healthy);
        is_healthy && repairs().any(|repair| repair.origin.started <= run.started)
    };
    for record in records {
        let section = match record {
            Record::Matrix(run) if is_healed(run) => Section::Fix,
            Record::Bisect(run) if matches!(run.subject, Subject::Region | Subject::Layers) => Section::Cause,
            Record::Activations(_) => Section::Cause,
            Record::Repair(_) => Section::Fix,
            Record::Hunt(_) => Section::Trigger,
            _ => Section::Symptom,
        };
        parts.extend(brief(record).map(|document| (section, document)));
        if let Record::Matrix(run) = record
            && run.cells.iter().any(|cell| cell.shown.tracing.is_some())
        {
            let section = if section == Section::Fix { section } else { Section::Cause };
            parts.push((section, Document::new("Inside the server", matrix::what_the_traces_show(run))));
        }
    }

    let mut blocks = Vec::new();
    for (section, heading, lacking) in [
        (Section::Symptom, "Symptom", Some("None of these runs shows it on a server; vdiag probe does.")),
        (Section::Cause, "Cause", Some("None of these runs looks for it; vdiag activations does.")),
        (Section::Fix, "Fix", Some("None of these runs tries one; vdiag repair does.")),
        (Section::Trigger, "How to reproduce", None),
    ] {
        blocks.push(Block::Heading(heading.into()));
        let start = blocks.len();
        for (_, document) in parts.extract_if(.., |(own, _)| *own == section) {
            blocks.push(Block::Subheading(document.title));
            blocks.extend(document.blocks);
        }
        blocks.extend(lacking.filter(|_| blocks.len() == start).map(|text| Block::Text(text.into())));
        if section == Section::Fix {
            let runs = records
                .iter()
                .filter_map(|record| if let Record::Activations(run) = record { Some(run) } else { None });
            let at_risk =
                runs.filter(|run| run.images.iter().any(|image| image.verdict > Some(vdiag_record::Verdict::Safe)));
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
    Document::new(title(records), blocks)
}

fn title(records: &[Record]) -> String {
    let overflow = |record: &Record| {
        let run = match record {
            Record::Activations(run) => run,
            Record::Repair(repair) => &repair.before,
            _ => return None,
        };
        let first = run.images.iter().find_map(|image| image.first_overflow.as_ref())?;
        Some(format!("f16 overflow at {} in the vision tower of {}", first.gemm, words::model_name(run)))
    };
    records.iter().find_map(overflow).unwrap_or("Findings of vdiag".into())
}

fn brief(record: &Record) -> Option<Document> {
    Some(match record {
        Record::Activations(run) => activations::brief(run),
        Record::Matrix(run) => matrix::brief(run),
        Record::Bisect(run) => bisect::page(run, ROWS),
        Record::Hunt(run) => hunt::page(run, ROWS),
        Record::Scan(run) => scan::page(run, ROWS),
        Record::Repair(run) => repair::page(run),
        _ => return None,
    })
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
        Record::Scan(run) => (&run.origin.version, &run.origin.command, tower(&run.tower.model, &run.tower.device)),
        Record::Repair(run) => (&run.origin.version, &run.origin.command, tower(&run.before.model, &run.before.device)),
        _ => return Default::default(),
    };
    (command_line(command), [vec![format!("vdiag {version}")], facts].concat())
}
