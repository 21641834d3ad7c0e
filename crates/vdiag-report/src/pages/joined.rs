//! Several runs as one account: symptom, cause, fix.

use vdiag_record::{Activations, Attempt, Device, Matrix, Model, Reading, Record, Risk, Subject};

use super::{distinct, page, risk_cells, server_name, table};
use crate::advice::advice;
use crate::document::{Block, Document};
use crate::finding::finding;
use crate::format::command_line;
use crate::table::{Cell, Tone};
use crate::{matrix, words};

/// A bug report has room for so many rows of a table, and so many lines of a log.
const ROWS: usize = 12;
const LOG_LINES: usize = 15;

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
        parts.extend(repairs().map(|repair| (Section::Cause, of_tower(&repair.before))));
    }
    let is_healed = |run: &Matrix| {
        let is_healthy =
            run.cells.iter().flat_map(|cell| cell.attempts()).all(|attempt| attempt.reading == Reading::Healthy);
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
            blocks.extend(
                (!steps.is_empty())
                    .then(|| [Block::Subheading("Not tried here".into()), Block::List(steps)])
                    .into_iter()
                    .flatten(),
            );
        }
    }
    let (commands, facts): (Vec<_>, Vec<_>) = records.iter().map(provenance).unzip();
    blocks.extend([
        Block::Subheading("The commands of these runs".into()),
        Block::Code(distinct(commands).join("\n")),
        Block::Heading("Versions and hardware".into()),
        Block::List(distinct(facts.concat())),
    ]);
    Document { title: title(records), blocks }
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
    match record {
        Record::Activations(run) => Some(of_tower(run)),
        Record::Matrix(run) => Some(of_matrix(run)),
        _ => page(record, ROWS).map(|(document, _)| document),
    }
}

fn of_tower(run: &Activations) -> Document {
    let mut blocks = Vec::new();
    if let Some(worst) = run.images.iter().max_by_key(|image| Risk::of(image).rank()) {
        let finding = finding(run, worst);
        blocks.push(Block::Finding(
            finding.tone,
            format!("{} ({}): {}", run.title(worst), finding.label, finding.headline),
        ));
        blocks.extend(finding.details.into_iter().map(Block::Text));
        blocks.extend(worst.preview.clone().map(|jpeg| Block::Pictures(vec![(worst.path.clone(), jpeg)])));
    }
    blocks.extend(words::notices(run).into_iter().map(|(title, text)| Block::Notice(format!("{title}. {text}"))));
    let row = |image| {
        let [verdict, peak, gemm] = risk_cells(&Risk::of(image));
        [Cell::text(run.title(image)), verdict, peak, gemm]
    };
    blocks.push(Block::Table(table(["image", "verdict", "peak", "GEMM"], run.images.iter().map(row))));
    blocks.push(Block::Text(words::basis(run)));
    blocks.extend(run.engines.iter().map(|engine| Block::Text(crate::engines::described(engine))));
    Document { title: format!("The tower of {}", words::model_name(run)), blocks }
}

fn of_matrix(run: &Matrix) -> Document {
    let mut blocks = vec![
        Block::Finding(Tone::of_matrix(run), matrix::words::headline(run)),
        Block::Table(matrix::grid(run)),
        Block::Text(matrix::words::legend(run)),
    ];
    for (heading, lines) in matrix::words::sections(run).into_iter().filter(|(heading, _)| *heading != "Failures") {
        blocks.extend([Block::Text(format!("{heading}:")), Block::List(lines)]);
    }
    let mut failures = run
        .cells
        .iter()
        .filter_map(|cell| Some((cell, cell.shown.steps.iter().find(|step| step.outcome.letter() == 'X')?)));
    if let Some((cell, step)) = failures.next() {
        blocks.push(Block::Text(format!(
            "The first failure, at {}: {}",
            matrix::words::cell_name(run, cell),
            matrix::passes::outcome(step)
        )));
        blocks.extend(matrix::passes::texts(step).into_iter().map(|(_, said)| Block::Code(said.into())));
        blocks.push(Block::List(
            matrix::passes::facts(&cell.shown).iter().map(|(name, value)| format!("{name}: {value}")).collect(),
        ));
        if let Some(tail) = cell.shown.server.as_ref().map(|server| &server.log_tail).filter(|tail| !tail.is_empty()) {
            blocks.extend([
                Block::Text("The end of its log:".into()),
                Block::Code(tail[tail.len().saturating_sub(LOG_LINES)..].join("\n")),
            ]);
        }
    }
    Document { title: run.title.clone(), blocks }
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
        Vec::from_iter(server.chain(attempt.tower.iter().flat_map(|run| tower(&run.model, &run.device))))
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
