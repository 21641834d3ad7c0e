//! The page of a guard's run: what became of the requests, when things went wrong, and which request to diagnose.

use vdiag_record::guard::{GuardRun, Handling, Incident};

use super::next_command::not_an_option;
use super::shared::table;
use crate::document::{Bar, Block, Cell, Conclusion, Document, Forms, Table, Tone};
use crate::format::{count, count_of};
use crate::shell::command_line;

const PERIODS: u64 = 12;

fn name(handling: Handling) -> (&'static str, Tone) {
    match handling {
        Handling::Healthy => ("healthy", Tone::Good),
        Handling::Cancelled => ("client hung up", Tone::Plain),
        Handling::FalseAlarm => ("false alarm", Tone::Plain),
        Handling::SentAgain => ("sent again", Tone::Warning),
        Handling::Refused => ("refused", Tone::Bad),
        Handling::KnownTrigger => ("known trigger", Tone::Bad),
        Handling::CutShort => ("cut short", Tone::Bad),
        Handling::Unavailable => ("unavailable", Tone::Bad),
        Handling::Observed => ("failed", Tone::Bad),
        Handling::NotJudged => ("not judged", Tone::Plain),
    }
}

/// What happened, and what the guard did.
pub(crate) fn in_words(incident: &Incident) -> String {
    let nan = if incident.nan_confirmed == Some(true) { ", NaN confirmed" } else { "" };
    let reason = incident.reason.as_deref().unwrap_or_default();
    let mut sentences = vec![format!("A request failed ({}: {reason}{nan}).", incident.outcome.name())];
    let done = match (incident.handling, incident.is_trigger, incident.poisons) {
        (Handling::KnownTrigger, ..) => return "A known trigger was refused without being sent.".into(),
        (Handling::FalseAlarm, ..) => {
            return format!("A reply looked bad ({reason}). Nothing confirmed that, so it was passed on.");
        }
        (Handling::SentAgain, ..) => "It was only a victim, and was answered when it was sent again.",
        (Handling::Cancelled, ..) => "Its client hung up.",
        (Handling::Observed, ..) => "Its client got that reply.",
        (Handling::Unavailable, ..) => "Its client got status 503.",
        (Handling::CutShort, ..) => "Its client had a part of the reply, and then got an error.",
        (_, true, Some(true)) => "It failed again on a clean server and poisoned that, so it was refused.",
        (_, true, _) => "It failed again on a clean server, so it was refused.",
        _ => "It was refused.",
    };
    sentences.push(done.into());
    sentences.extend((incident.resets > 0).then(|| format!("That took {}.", count_of(incident.resets, "reset"))));
    sentences.extend(incident.unhealed.as_ref().map(|why| format!("The server could not be healed: {why}.")));
    sentences.join(" ")
}

pub(crate) fn headline(run: &GuardRun) -> Conclusion {
    let all = run.counts.values().copied().fold(0, u64::saturating_add);
    let (of_all, victims) = (count_of(all, "request"), run.count(Handling::SentAgain));
    let (tone, headline) = match (run.failed(), run.count(Handling::Healthy)) {
        (0, _) if victims > 0 => (Tone::Warning, "The server failed, and no client noticed.".into()),
        (0, 0) => (Tone::Warning, "No reply has been judged.".into()),
        (0, healthy) => {
            (Tone::Good, format!("No reply was garbage: {} of {of_all} were judged healthy.", count(healthy)))
        }
        (failed, _) if run.observes => (Tone::Bad, format!("{} of {of_all} got a failed reply.", count(failed))),
        (failed, _) => (Tone::Bad, format!("{} of {of_all} got an error in place of a reply.", count(failed))),
    };
    let healing =
        format!("The guard made {}, and sent {} again.", count_of(run.resets, "reset"), count_of(victims, "victim"));
    let body = Vec::from_iter((run.resets > 0 || victims > 0).then_some(Block::Text(healing)));
    Conclusion { tone, headline, body, ..Conclusion::default() }
}

fn next_command(run: &GuardRun) -> Vec<Block> {
    let saved = run.incidents.iter().filter_map(|incident| Some((incident.is_trigger, incident.file.as_deref()?)));
    let Some((_, file)) = saved.max_by_key(|(is_trigger, _)| *is_trigger) else { return Vec::new() };
    let mut words = vec!["vdiag".into(), "diagnose".into(), not_an_option(file)];
    match run.origin.command.iter().position(|word| word == "--") {
        Some(start) => words.extend_from_slice(&run.origin.command[start..]),
        None => words.extend(["--url".into(), run.url.clone()]),
    }
    let purpose =
        "To find the cause, give diagnose a request that is saved in this run's folder. It sends that request again:";
    vec![Block::Text(purpose.into()), Block::Code(command_line(&words))]
}

fn clock(seconds: u64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

fn over_time(run: &GuardRun) -> Vec<Bar> {
    // If the earliest are not listed, their time must not look quiet.
    let is_partial = run.failed() > run.incidents.len() as u64 || run.incidents.len() >= GuardRun::MOST_INCIDENTS;
    let start = run.incidents.first().filter(|_| is_partial).map_or(0, |first| first.seconds as u64);
    let span = (run.seconds as u64).saturating_sub(start).saturating_add(1);
    let length = span.div_ceil(PERIODS);
    let bar = |period: u64| {
        let from = start.saturating_add(period * length);
        let is_within = |incident: &&Incident| (from..from.saturating_add(length)).contains(&(incident.seconds as u64));
        let count = run.incidents.iter().filter(is_within).count() as u64;
        Bar { label: format!("from {}", clock(from)), count, tone: Tone::Bad }
    };
    (0..span.div_ceil(length)).map(bar).collect()
}

/// The latest `rows` of them.
pub(crate) fn incidents(run: &GuardRun, rows: usize) -> Table {
    let row = |incident: &Incident| {
        let (handling, tone) = name(incident.handling);
        [
            Cell::text(incident.number.to_string()),
            Cell::text(&incident.time),
            Cell::text(handling).toned(tone),
            Cell::text(incident.model.as_deref().unwrap_or_default()),
            Cell::text(incident.file.as_deref().unwrap_or_default()),
            Cell::text(in_words(incident)),
        ]
    };
    let latest = run.incidents.iter().skip(run.incidents.len().saturating_sub(rows));
    table(["incident", "time", "handling", "model", "request", "what happened"], latest.map(row))
}

pub(super) fn page(run: &GuardRun, rows: usize) -> Document {
    let bar =
        |(&handling, &count): (&Handling, &u64)| Bar { label: name(handling).0.into(), count, tone: name(handling).1 };
    let mut blocks = vec![Block::Conclusion(headline(run))];
    blocks.extend(next_command(run));
    if !run.counts.is_empty() {
        blocks.extend([
            Block::Heading("What became of the requests".into()),
            Block::Bars(run.counts.iter().map(bar).collect()),
        ]);
    }
    if !run.incidents.is_empty() {
        let caption =
            format!("The latest {}. journal.jsonl has a line for each.", count(run.incidents.len().min(rows) as u64));
        // A terminal has had a line for each.
        blocks.push(Block::Only(
            Forms::FILES,
            vec![
                Block::Heading("Incidents, by the time since the start".into()),
                Block::Bars(over_time(run)),
                Block::Heading("The incidents".into()),
                Block::Table(incidents(run, rows)),
                Block::Caption(caption),
            ],
        ));
    }
    Document { command: Some("guard"), ..Document::new(format!("Guard of {}", run.url), blocks) }
}
