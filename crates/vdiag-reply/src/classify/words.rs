//! Prose whose words have come apart or run together.

use std::collections::HashSet;

use vdiag_record::{Outcome, Reason};

use super::shared::Garbage;

/// So many letters without a space are more than any but a showpiece of a word has.
const FEWEST_JOINED_LETTERS: usize = 40;
/// They seldom turn up inside other words.
const COMMON_WORDS: [&str; 16] = [
    "the", "and", "with", "that", "this", "from", "have", "you", "for", "was", "are", "which", "there", "shows", "not",
    "of",
];
const PRONOUNS: [&str; 15] =
    ["i", "you", "he", "she", "it", "we", "they", "that", "there", "here", "what", "who", "where", "how", "let"];
/// With the endings of informal speech.
const ENDINGS: [&str; 21] = [
    "s", "d", "m", "re", "ve", "ll", "n", "em", "un", "se", "st", "dst", "rt", "lt", "ma", "mma", "da", "dya", "cha",
    "ya", "all",
];
const NEGATED_VERBS: [&str; 13] =
    ["don", "doesn", "didn", "isn", "aren", "wasn", "weren", "hasn", "haven", "won", "can", "couldn", "wouldn"];

pub(super) fn mangled(text: &str) -> Option<Garbage> {
    without_spaces(text).or_else(|| broken_contractions(text))
}

/// A detokenizer that drops the mark of a word's start leaves sentences without spaces.
fn without_spaces(text: &str) -> Option<Garbage> {
    let length = |part: &str| part.chars().count();
    let joined: usize = text.split_whitespace().filter(|part| is_joined_prose(part)).map(length).sum();
    let all: usize = text.split_whitespace().map(length).sum();
    // A sound text may quote such a string.
    (5 * joined > 3 * all).then(|| Garbage::sure(Outcome::Gibberish, Reason::NoSpaces))
}

fn is_joined_prose(part: &str) -> bool {
    let count = |is_wanted: fn(char) -> bool| part.chars().filter(|&c| is_wanted(c)).count();
    let small = count(char::is_lowercase);
    if small < FEWEST_JOINED_LETTERS || 4 * small < 3 * part.chars().count() {
        return false;
    }
    let pairs = || part.chars().zip(part.chars().skip(1));
    // Addresses, paths and identifiers have other signs, or a dot before a small letter.
    let is_a_name = part.contains(|c| "/\\_@#=<>{}[]|+&".contains(c))
        || pairs().any(|(before, c)| before == '.' && c.is_lowercase());
    let word_starts = count(|c| c.is_uppercase() || c == '-');
    let marks = pairs().filter(|&(before, c)| ",.!?:;".contains(before) && c.is_alphabetic()).count();
    let ends_a_sentence =
        part.ends_with(['.', '!', '?']) || pairs().any(|(before, c)| ".!?".contains(before) && c.is_uppercase());
    // German has a capital for each noun, and an identifier one for each word.
    let is_punctuated = marks > 0 && ends_a_sentence && 6 * word_starts <= small;
    let lower = part.to_lowercase();
    let common = COMMON_WORDS.iter().filter(|word| lower.contains(*word)).count();
    let is_english = part.starts_with(char::is_uppercase)
        && 12 * word_starts <= small
        && common >= if ends_a_sentence { 2 } else { 3 };
    // A list with commas has a mark after every word.
    !is_a_name && small >= 14 * (marks + 1) && (is_punctuated || is_english)
}

/// After "it'" a sound model has next to no choice, so a wrong token there shows that its logits are wrong.
fn broken_contractions(text: &str) -> Option<Garbage> {
    let is_an_apostrophe = |c: char| c == '\'' || c == '’';
    let mut contractions = 0;
    let mut broken = Vec::new();
    let mut is_english = false;
    // The limit may have cut the last word. One in quotes is cited, or is code.
    for word in text.split_whitespace().rev().skip(usize::from(text.ends_with(char::is_alphabetic))) {
        let word = word.trim_end_matches([',', '.', '!', '?', ';', ':']);
        is_english |= word == "a" || word == "to" || word == "is" || COMMON_WORDS.contains(&word);
        let Some((stem, rest)) = word.split_once(is_an_apostrophe) else { continue };
        let ending = rest.split(is_an_apostrophe).next().unwrap_or(rest);
        // Turkish puts its suffixes so after an acronym.
        if ending.is_empty() || !ending.chars().all(char::is_lowercase) || stem.chars().skip(1).any(char::is_uppercase)
        {
            continue;
        }
        let is_among = |stems: &[&str]| stems.iter().any(|known| known.eq_ignore_ascii_case(stem));
        let is_sound = if is_among(&PRONOUNS) {
            ENDINGS.contains(&ending)
        } else if is_among(&NEGATED_VERBS) {
            ["t", "ts", "s", "tcha", "cha"].contains(&ending)
        } else {
            continue;
        };
        contractions += 1;
        if !is_sound {
            broken.push((stem, word));
        }
    }
    // Hebrew and Hawaiian in Latin letters have words such as she'elah and he'e.
    let has_an_english_stem = broken.iter().any(|(stem, _)| !["i", "he", "she", "we"].contains(&&*stem.to_lowercase()));
    let different: HashSet<&str> = broken.iter().map(|(_, word)| *word).collect();
    let is_mangled = is_english && has_an_english_stem && different.len() >= 2 && 4 * broken.len() >= contractions;
    let (_, first) = broken.last().filter(|_| is_mangled)?;
    let reason = Reason::BrokenWords { count: broken.len(), example: first.chars().take(40).collect() };
    Some(Garbage::sure(Outcome::Gibberish, reason))
}
