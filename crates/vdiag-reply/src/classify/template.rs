//! Signs that the server's template or tokenizer does not fit its model.

use vdiag_record::{Outcome, Reason};

use super::shared::{End, Garbage};

const ENDS_A_TURN: [&str; 13] = [
    "<|endoftext|>",
    "<|im_end|>",
    "<|end|>",
    "<|eot_id|>",
    "<|end_of_text|>",
    "<|im_user|>",
    "<|user|>",
    "<|END_OF_TURN_TOKEN|>",
    "<｜end▁of▁sentence｜>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "</s>",
];
const STARTS_A_TURN: [&str; 6] =
    ["<|im_start|>", "<|start_header_id|>", "<start_of_turn>", "<|start|>", "<|system|>", "<s>"];
const ROLES: [&str; 4] = ["assistant", "model", "system", "user"];

pub(super) fn misfit(text: &str, end: End) -> Option<Garbage> {
    let in_markers = || text.contains('<').then(|| past_an_end_marker(text).or_else(|| scrap(text))).flatten();
    undecoded(text)
        .or_else(|| unjoined(text))
        .or_else(in_markers)
        .or_else(|| bare_roles(text))
        .or_else(|| endless_fences(text, end))
}

/// Byte-level BPE writes a space as Ġ and a new line as Ċ, and SentencePiece a space as ▁.
fn undecoded(text: &str) -> Option<Garbage> {
    if text.is_ascii() {
        return None;
    }
    // Maltese has those capitals, though not after a small letter. A chart of bars has no letters.
    let is_a_mark = |(before, c): &(char, char)| matches!(c, 'Ġ' | 'Ċ' | '▁') && before.is_lowercase();
    let outside_tokens = text.split('｜').step_by(2);
    let marks = outside_tokens.flat_map(|part| part.chars().zip(part.chars().skip(1))).filter(is_a_mark).count();
    let marked_words = text
        .split(' ')
        .filter(|word| word.starts_with(['Ġ', '▁']) && word.chars().nth(1).is_some_and(char::is_alphabetic))
        .count();
    ((marks >= 2 || marked_words >= 6) && marks + marked_words > text.matches(' ').count() / 2)
        .then(|| Garbage::sure(Outcome::Gibberish, Reason::UndecodedTokens))
}

/// Parts of words with spaces between them. WordPiece marks them with ##, and no Indic word begins with a vowel sign.
fn unjoined(text: &str) -> Option<Garbage> {
    let is_a_sign =
        |c: char| (0x900..0xD80).contains(&u32::from(c)) && matches!(u32::from(c) & 0x7F, 1..=3 | 0x3C | 0x3E..=0x4D);
    let is_a_part = |word: &&str| {
        word.starts_with(is_a_sign) && word.chars().nth(1).is_some()
            || word.strip_prefix("##").is_some_and(|rest| rest.starts_with(char::is_lowercase))
    };
    let parts = text.split(' ').filter(is_a_part).count();
    (parts >= 6 && 5 * parts >= text.split_whitespace().count())
        .then(|| Garbage::sure(Outcome::Gibberish, Reason::UnjoinedTokens { count: parts }))
}

fn past_an_end_marker(text: &str) -> Option<Garbage> {
    // A text about templates has a space or a quote before a marker.
    let is_used = |&(at, _): &(usize, &str)| !text[..at].ends_with([' ', '`', '"', '\'', '“', '(', '「', '*']);
    let (at, marker) = ENDS_A_TURN.iter().filter_map(|marker| text.match_indices(marker).find(is_used)).min()?;
    let before = &text[..at];
    let after = &text[at + marker.len()..];
    let is_a_transcript = before.matches("```").count() % 2 == 1
        || before.contains("<|channel|>")
        || STARTS_A_TURN.iter().any(|start| before.contains(start) && !(text.starts_with(start) && marker != "</s>"))
        || after.starts_with("<|start|>");
    (!is_a_transcript && letters_outside_markers(after) >= 8)
        .then(|| Garbage::sure(Outcome::Gibberish, Reason::PastEndMarker { marker: marker.to_string() }))
}

/// It opens a turn of its own, and has no role or no text in it.
fn scrap(text: &str) -> Option<Garbage> {
    let marker = STARTS_A_TURN[..3].iter().find(|marker| text.trim_start().starts_with(*marker))?;
    let turn = text.trim_start().trim_start_matches(marker);
    let answer = ROLES.iter().find_map(|role| turn.strip_prefix(role));
    let is_a_scrap = answer.map_or(letters_outside_markers(turn) < 40, |answer| letters_outside_markers(answer) == 0);
    is_a_scrap.then(|| Garbage::sure(Outcome::Gibberish, Reason::TemplateScrap { marker: marker.to_string() }))
}

/// This is what is left of empty turns where the server drops the markers.
fn bare_roles(text: &str) -> Option<Garbage> {
    let turns = text
        .split_whitespace()
        .rev()
        .take_while(|word| *word == "<image>" || ROLES.contains(&word.trim_end_matches(':').to_lowercase().as_str()))
        .count();
    (turns >= 6).then(|| Garbage::sure(Outcome::Gibberish, Reason::EmptyTurns { turns }))
}

fn letters_outside_markers(text: &str) -> usize {
    let outside = text.split('<').map(|part| part.split_once('>').map_or(part, |(_, rest)| rest));
    outside.flat_map(str::chars).filter(|c| c.is_alphanumeric()).count()
}

/// A model whose end token the server misses closes its last block again and again, or opens blocks and leaves them empty.
fn endless_fences(text: &str, end: End) -> Option<Garbage> {
    let lines = || text.lines().rev().map(str::trim).filter(|line| !line.is_empty());
    let is_a_fence =
        |line: &&str| line.strip_prefix("```").is_some_and(|language| language.chars().all(char::is_alphanumeric));
    let last: Vec<&str> = lines().take_while(is_a_fence).collect();
    let fences = last.len();
    let bare = last.iter().take_while(|line| **line == "```").count();
    // One empty block is how a model transcribes a blank page, and a template to fill in may have a few.
    let is_all_of_it = fences >= 3 && fences == lines().count();
    let reopened = last.windows(2).filter(|pair| pair.iter().all(|line| *line != "```")).count();
    (bare >= end.pick(4, 8) || fences >= end.pick(8, 12) || is_all_of_it || reopened >= 2)
        .then(|| Garbage::sure(Outcome::Loop, Reason::StrayFences { fences }))
}
