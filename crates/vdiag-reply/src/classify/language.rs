//! How unlike any language a text is, by a small trained network. training/README.md says how it is made.

use std::sync::LazyLock;

use super::features::{BUCKETS, HIDDEN, INPUTS, LENGTHS, Unit, WIDTH, features, inputs, log_odds};
use super::listing::has_syntax;
use super::shared::is_filler;

/// A signed byte for each number of each embedding. Then as f32 what one step of a byte is worth, and the units.
static WEIGHTS: &[u8; BUCKETS * WIDTH + 4 * (1 + HIDDEN * (INPUTS + 1))] = include_bytes!("language.bin");

static NETWORK: LazyLock<(f32, Vec<Unit>)> = LazyLock::new(|| {
    let numbers: Vec<f32> = WEIGHTS[BUCKETS * WIDTH..].as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let unit = |weights: &[f32]| (std::array::from_fn(|input| weights[input]), weights[INPUTS]);
    (numbers[0], numbers[1..].chunks(INPUTS + 1).map(unit).collect())
});

/// A long text is read at so many places.
const MOST_PASSAGES: usize = 12;
/// So many last characters are also read alone. A code or a list may stand there, so their odds count for this much less.
const END: usize = 100;
const ODD_END: f32 = 3.0;
/// The network takes dense code for salad, so the odds of a passage that keeps to a syntax count for this much less.
const SYNTAX: f32 = 4.0;

/// The log-odds that `text` is token salad, as a whole or from some point on. `None` if it is too short, or a table.
pub(super) fn salad_odds(text: &[char]) -> Option<f32> {
    let longest = *LENGTHS.end();
    if is_a_grid(text) {
        return None;
    }
    let text = without_leaders(&as_displayed(text));
    if text.iter().filter(|c| !c.is_whitespace()).take(longest).count() < *LENGTHS.start() {
        return None;
    }
    let count = text.len().div_ceil(longest).min(MOST_PASSAGES);
    let length = text.len().min(longest);
    let passage = |number: usize| &text[number * (text.len() - length) / (count - 1).max(1)..][..length];
    let odds: Vec<f32> = (0..count).map(passage).map(of_passage).collect();
    let of_the_last = |last: usize| odds[count - last..].iter().sum::<f32>() / last as f32;
    // Salad that starts late goes on to the end.
    let of_the_end = (text.len() > 3 * END / 2).then(|| of_passage(&text[text.len() - END..]) - ODD_END);
    (count.min(2)..=count).map(of_the_last).chain(of_the_end).reduce(f32::max)
}

fn of_passage(passage: &[char]) -> f32 {
    let (step, units) = &*NETWORK;
    let embeddings = WEIGHTS.as_chunks::<WIDTH>().0;
    let mut sum = [0; WIDTH];
    let mut count = 0;
    features(passage, |bucket| {
        sum.iter_mut().zip(embeddings[bucket]).for_each(|(total, byte)| *total += i32::from(byte.cast_signed()));
        count += 1;
    });
    let odds = log_odds(units, &inputs(sum.map(|total| total as f32 * step), count, passage.len()));
    if odds > -SYNTAX && has_syntax(passage) { odds - SYNTAX } else { odds }
}

/// The text without a terminal's escape sequences, and with plain spaces if it has mostly no-break ones.
fn as_displayed(text: &[char]) -> Vec<char> {
    let count = |space: char| text.iter().filter(|&&c| c == space).count();
    let no_break_space = if count('\u{A0}') > 2 * count(' ') { ' ' } else { '\u{A0}' };
    let mut displayed = Vec::with_capacity(text.len());
    let mut rest = text;
    while let [first, after @ ..] = rest {
        rest = after;
        match (first, after) {
            ('\x1B', ['[', sequence @ ..]) => {
                let parameters = sequence.iter().take_while(|c| ('0'..='?').contains(c)).count();
                rest = sequence.get(parameters + 1..).unwrap_or_default();
            }
            ('\u{A0}', _) => displayed.push(no_break_space),
            _ => displayed.push(*first),
        }
    }
    displayed
}

/// Whether nearly all of its lines have the same number of cells. No salad keeps to that, and a table needs no grammar.
fn is_a_grid(text: &[char]) -> bool {
    // LaTeX ends the rows of a matrix with backslashes.
    has_columns(text, '\n', &[',', ';', '|', '\t', ' ']) || has_columns(text, '\\', &['&'])
}

fn has_columns(text: &[char], line_end: char, separators: &[char]) -> bool {
    let lines: Vec<&[char]> = text.split(|&c| c == line_end).filter(|line| !line.is_empty()).collect();
    let is_in_columns = |&separator: &char| {
        let cells = |line: &&[char]| line.iter().filter(|&&c| c == separator).count();
        let usual = cells(&lines[lines.len() / 2]);
        usual >= 2 && 4 * lines.iter().filter(|line| cells(line) == usual).count() >= 3 * lines.len()
    };
    lines.len() >= 4 && separators.iter().any(is_in_columns)
}

/// A leader says nothing about the language, and must not make a few words look like a whole passage.
fn without_leaders(text: &[char]) -> Vec<char> {
    let is_a_leader = |part: &[char]| {
        part.len() >= 12 && part[3..].iter().zip(&part[5..]).all(|(one, other)| one == other || other.is_whitespace())
    };
    let parts = text.chunk_by(|&one, &other| one != '\n' && other != '\n' && is_filler(one) && is_filler(other));
    parts.flat_map(|part| if is_a_leader(part) { &[' '] } else { part }).copied().collect()
}
