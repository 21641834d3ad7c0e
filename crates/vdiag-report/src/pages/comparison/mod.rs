//! The page of a comparison: the change that matters, both replies, the distance by token, and every reference.

pub(crate) mod inside;
pub(crate) mod words;

use vdiag_record::comparison::{
    Agreement, Comparison, Grounds, Reference, ReferenceKind, RequestDistances, Sample, Side,
};
use vdiag_record::{Attempt, Ending};

use self::words::figure;
use super::next_command::not_an_option;
use super::shared::{self, table, texts};
use crate::document::{Block, Cell, Chart, Conclusion, Document, Forms, Quantity, Series, Table, Tone};
use crate::format::{plain, printable};
use crate::pages::requests;
use crate::shell::command_line;

/// In characters, on either side of the token that differs.
const AROUND_THE_MARK: usize = 300;

pub(super) fn page(comparison: &Comparison) -> Document {
    let answer = || {
        let body = vec![Block::Points(words::points(comparison))];
        let mut blocks = vec![Block::Conclusion(Conclusion { body, ..words::headline(comparison) })];
        blocks.extend(next_step(comparison));
        blocks
    };
    let mut blocks = vec![Block::Only(Forms::FILES, answer().into_iter().chain(notices(comparison)).collect())];
    blocks.extend(evidence(comparison));
    blocks.push(Block::Details("Your server's requests".into(), side(&comparison.own)));
    blocks.push(Block::Only(
        Forms::MARKDOWN,
        vec![Block::Heading("Your server".into()), Block::Facts(requests::facts(&as_an_attempt(&comparison.own)))],
    ));
    blocks.push(Block::Only(
        Forms::TERMINAL,
        notices(comparison).into_iter().chain(end_of_the_log(comparison)).chain(answer()).collect(),
    ));
    Document { command: Some("compare"), ..Document::new(title(comparison), blocks) }
}

/// The run as one part of another page.
pub(super) fn brief(comparison: &Comparison) -> Document {
    let body = vec![Block::Points(words::points(comparison))];
    let mut blocks = vec![Block::Conclusion(Conclusion { body, ..words::headline(comparison) })];
    blocks.extend(notices(comparison));
    blocks.extend(evidence(comparison));
    Document::new(title(comparison), blocks)
}

fn title(comparison: &Comparison) -> String {
    format!("Comparison of {}", shared::name_of(&comparison.own.server).unwrap_or("a server".into()))
}

/// Both replies, the chart and the table.
pub(super) fn evidence(comparison: &Comparison) -> Vec<Block> {
    let mut blocks = Vec::new();
    if let Some(reference) = comparison.decisive_reference()
        && let Some(request) = reference.difference.requests.first()
    {
        blocks.extend(replies(&comparison.own, reference, request));
        blocks.push(Block::Only(Forms::HTML, chart(comparison, reference, request)));
    }
    blocks.push(Block::Only(Forms::HTML, comparison.references.iter().flat_map(inside::charts).collect()));
    if !comparison.references.is_empty() {
        blocks.push(Block::Subheading("What your server was compared with".into()));
        blocks.push(Block::LetterGrid(references(comparison), comparison.references.iter().map(details).collect()));
    }
    blocks
}

fn replies(own: &Side, reference: &Reference, request: &RequestDistances) -> Vec<Block> {
    let Some((ours, theirs)) = own.sample(&request.key).zip(reference.side.sample(&request.key)) else {
        return Vec::new();
    };
    let caption = match request.first_different_token {
        Some(place) => format!("The replies part at token {}, which is marked.", place.saturating_add(1)),
        None if request.texts_are_equal => "The two texts are equal.".into(),
        None => "The first word that differs is marked.".into(),
    };
    let mut blocks = vec![
        Block::Subheading(format!("The replies that are furthest apart: {}", ours.step.name)),
        Block::Caption(caption),
        Block::MarkedReply("Your server", marked(ours, theirs, request.first_different_token)),
        Block::MarkedReply("The reference", marked(theirs, ours, request.first_different_token)),
    ];
    if let Some((ours, theirs)) = own
        .rendered_prompt
        .as_ref()
        .zip(reference.side.rendered_prompt.as_ref())
        .filter(|(ours, theirs)| ours != theirs)
    {
        blocks.push(Block::Subheading("What each chat template makes of a short question".into()));
        blocks.push(Block::MarkedReply("Your server", at_the_first_other_word(ours, theirs)));
        blocks.push(Block::MarkedReply("The reference", at_the_first_other_word(theirs, ours)));
    }
    blocks
}

fn marked(sample: &Sample, other: &Sample, place: Option<usize>) -> [String; 3] {
    let tokens = Vec::from_iter(sample.step.tokens.iter().map(|token| token.token.as_str()));
    let text = sample.text();
    // The tokens of a character that is split spell something else than the text does.
    let by_token = place
        .filter(|&place| place < tokens.len() && !tokens[place].is_empty() && tokens.concat().trim() == text.trim());
    let [before, mark, after] = match by_token {
        Some(place) => [tokens[..place].concat(), tokens[place].into(), tokens[place + 1..].concat()],
        None => at_the_first_other_word(&text, &other.text()),
    };
    let skipped = before.chars().count().saturating_sub(AROUND_THE_MARK);
    let dots = |is_cut: bool| if is_cut { "..." } else { "" };
    [
        format!("{}{}", dots(skipped > 0), String::from_iter(before.chars().skip(skipped))),
        mark,
        format!("{after:.AROUND_THE_MARK$}{}", dots(after.chars().count() > AROUND_THE_MARK)),
    ]
}

fn at_the_first_other_word(text: &str, other: &str) -> [String; 3] {
    const LONGEST_WORD: usize = 12;
    let shared: usize = text
        .chars()
        .zip(other.chars())
        .take_while(|(ours, theirs)| ours == theirs)
        .map(|(ours, _)| ours.len_utf8())
        .sum();
    let (before, rest) = text.split_at(shared);
    let mut letters = rest.char_indices().take(LONGEST_WORD + 1).enumerate().skip(1);
    let end = letters
        .find(|(count, (_, letter))| *count == LONGEST_WORD || letter.is_whitespace())
        .map_or(rest.len(), |(_, (at, _))| at);
    [before, &rest[..end], &rest[end..]].map(String::from)
}

fn chart(comparison: &Comparison, reference: &Reference, request: &RequestDistances) -> Vec<Block> {
    let Some(limit) = reference.difference.limit.filter(|_| request.measured().next().is_some()) else {
        return Vec::new();
    };
    let line = |name: String, style: usize, request: &RequestDistances| Series {
        name,
        style,
        values: request.distances.iter().map(|distance| distance.map(|distance| distance.0)).collect(),
    };
    let mut series = vec![line(format!("Your server against {}", words::name_of(reference)), 0, request)];
    if let Some(noise) = &comparison.noise
        && let Some(own) = noise.requests.iter().find(|own| own.key == request.key).or(noise.requests.first())
    {
        series.push(line(format!("Noise: {}", noise.change.as_deref().unwrap_or("a repeated request")), 2, own));
    }
    vec![
        Block::Subheading("The distance at each token".into()),
        Block::Chart(Chart {
            description: "The distance at each token of the reply, and the noise",
            quantity: Quantity::Distance { limit: limit.0 },
            series,
        }),
    ]
}

pub(crate) fn references(comparison: &Comparison) -> Table {
    let row = |reference: &Reference| {
        let difference = &reference.difference;
        let tone = match difference.verdict {
            Agreement::Same => Tone::Good,
            Agreement::Unsure => Tone::Warning,
            Agreement::Differs => Tone::Bad,
        };
        [
            Cell::text(difference.verdict.to_string()).toned(tone),
            Cell::text(figure(difference.mean_distance)),
            Cell::text(figure(difference.distance)),
            Cell::text(difference.tokens.to_string()),
            Cell::text(label(reference)),
        ]
    };
    table(["verdict", "mean", "largest", "tokens", "reference"], comparison.references.iter().map(row))
}

fn label(reference: &Reference) -> String {
    let note = match reference.agrees_with_plainest {
        _ if reference.kind == ReferenceKind::Model => " (the original checkpoint)",
        _ if reference.side.samples.is_empty() => " (it did not answer)",
        _ if reference.kind == ReferenceKind::Plainest => " (the plainest)",
        Some(true) => " (agrees with the plainest)",
        Some(false) | None => "",
    };
    format!("{}{note}", reference.change)
}

/// One line for the reference that has just been compared.
pub(crate) fn last_reference(comparison: &Comparison) -> String {
    let line = |reference: &Reference| {
        format!("{}. {}: {}", comparison.references.len(), label(reference), reference.difference.verdict)
    };
    printable(&comparison.references.last().map(line).unwrap_or_default())
}

fn as_an_attempt(side: &Side) -> Attempt {
    let steps = side.samples.iter().map(|sample| sample.step.clone()).collect();
    Attempt { server: Some(side.server.clone()), steps, ..Attempt::default() }
}

fn details(reference: &Reference) -> Vec<Block> {
    match reference.kind {
        ReferenceKind::Model => Vec::from_iter(inside::departures(reference).into_iter().map(Block::Text)),
        _ => side(&reference.side),
    }
}

fn side(side: &Side) -> Vec<Block> {
    let attempt = as_an_attempt(side);
    let mut blocks = vec![Block::Facts(requests::facts(&attempt))];
    blocks
        .extend(side.error.iter().map(|error| Block::notice(format!("It did not get to all its requests: {error}."))));
    for step in &attempt.steps {
        blocks.push(Block::Step {
            letter: step.outcome.grade().letter(),
            name: step.name.clone(),
            outcome: requests::outcome(&attempt, step),
            details: vec![requests::request(step)],
        });
        blocks.extend(requests::quotes(step));
    }
    blocks
}

fn end_of_the_log(comparison: &Comparison) -> Vec<Block> {
    let sides = [&comparison.own].into_iter().chain(
        comparison
            .decisive_reference()
            .filter(|reference| reference.kind != ReferenceKind::Model)
            .map(|reference| &reference.side),
    );
    let log =
        sides.filter(|side| side.samples.is_empty()).find_map(|side| requests::end_of_the_log(&as_an_attempt(side), 6));
    log.into_iter().flat_map(|log| [Block::Heading("The end of the server's log".into()), Block::Code(log)]).collect()
}

fn notices(comparison: &Comparison) -> Vec<Block> {
    let ending = match comparison.ending {
        Ending::Finished => None,
        Ending::OutOfTime => Some("The budget ran out before the last step. Raise --budget.".to_owned()),
        Ending::Unfinished | Ending::Interrupted => Some("The run was stopped before its last step.".to_owned()),
    };
    let left = comparison.left_broken.iter().map(requests::left_broken);
    left.chain(ending).chain(texts(&comparison.warnings)).map(Block::notice).collect()
}

fn next_step(comparison: &Comparison) -> Vec<Block> {
    let with =
        |purpose: &str, command: &[String]| vec![Block::Text(purpose.into()), Block::Code(command_line(command))];
    let own = &comparison.origin.command;
    let has_others = comparison
        .references
        .iter()
        .any(|reference| reference.kind.is_another_server() || reference.kind == ReferenceKind::Model);
    let is_placed =
        comparison.decisive_reference().is_some_and(|reference| reference.difference.grounds == Grounds::Inside);
    let is_started = !comparison.own.server.command.is_empty();
    match &comparison.blamed {
        Some(blamed) => {
            let state = if blamed.confirmed { "The fix is confirmed" } else { "The fix is not confirmed" };
            if let Some(import) = &blamed.change.import {
                let model = plain(&import.model);
                return with(
                    &format!(
                        "{state}. Your store was not changed. Add the fixed model to it with this command, and ask for {model}:"
                    ),
                    &blamed.command,
                );
            } else if blamed.command.is_empty() {
                return vec![Block::Text(format!(
                    "{state}. Add the option {} to your requests, or to the Modelfile.",
                    plain(&blamed.change.to_string())
                ))];
            }
            let options = Vec::from_iter(
                blamed.change.options.iter().map(|(name, value)| format!(", and add {name}={value} to your requests")),
            );
            with(&format!("{state}. Start the server with this command{}:", options.concat()), &blamed.command)
        }
        None if own.len() < 2 || !comparison.own.samples.iter().any(|sample| sample.is_measured()) => Vec::new(),
        None if comparison.verdict == Agreement::Differs
            && has_others
            && !is_placed
            && (is_started || comparison.own.server.is_ollama()) =>
        {
            let against =
                ["--against-url", "--against-command", "--against-run", "--against-model", "--against-served-model"];
            with(
                "To see whether a setting of your server is the cause, run:",
                &super::next_command::without(own, &against),
            )
        }
        None if comparison.own.failure().is_some() => {
            let mut command = super::next_command::without(own, &["-o", "--out"]);
            command[1] = "diagnose".into();
            with("To look for other causes, run:", &command)
        }
        None if has_others || comparison.ending != Ending::Finished || comparison.own.error.is_some() => Vec::new(),
        None => {
            let mut command = super::next_command::without(own, &["-o", "--out"]);
            let folder = comparison.folder.as_deref().map_or("RUN".into(), not_an_option);
            command.splice(2..2, ["--against-run".into(), folder]);
            with("To hold another release or server to these replies, put it into this command:", &command)
        }
    }
}
