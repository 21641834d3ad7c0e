//! Tokens drawn at random from a vocabulary: scripts and scraps of code that run into one another.

use std::collections::HashSet;

use vdiag_record::Outcome;

use super::Judgement;

/// Salad after a long sane start is looked for in this many last characters.
const TAIL: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Script {
    Latin,
    Greek,
    /// Han and kana, which Japanese mixes.
    Han,
    Hangul,
    Thai,
    /// Any other, by its block of Unicode.
    Other(u32),
}

fn script(c: char) -> Option<Script> {
    c.is_alphabetic().then_some(match u32::from(c) {
        0..=0x2FF | 0x1D00..=0x1EFF | 0x2070..=0x218F | 0xFF21..=0xFF5A | 0x1D400..=0x1D7FF => Script::Latin,
        0x370..=0x3FF | 0x1F00..=0x1FFF => Script::Greek,
        0xE00..=0xE7F => Script::Thai,
        0x3000..=0x30FF | 0x3400..=0x9FFF | 0xF900..=0xFAFF | 0xFF66..=0xFF9F | 0x20000.. => Script::Han,
        0x1100..=0x11FF | 0x3130..=0x318F | 0xAC00..=0xD7AF => Script::Hangul,
        0x400..=0x52F => Script::Other(0x400),
        0x600..=0x77F | 0xFB50..=0xFEFF => Script::Other(0x600),
        code => Script::Other(code & !0x7F),
    })
}

/// Whether `c` belongs to a script in which a few characters make a phrase.
pub(super) fn is_dense(c: char) -> bool {
    matches!(script(c), Some(Script::Han | Script::Hangul | Script::Thai))
}

pub(super) fn token_salad(chars: &[char]) -> Option<Judgement> {
    let tail = &chars[chars.len().saturating_sub(TAIL)..];
    [chars, tail]
        .into_iter()
        .any(is_salad)
        .then(|| Judgement::new(Outcome::Gibberish, "scraps of words, scripts and code run together"))
}

fn is_salad(chars: &[char]) -> bool {
    let letters: Vec<(usize, Script)> =
        chars.iter().enumerate().filter_map(|(at, &c)| Some((at, script(c)?))).collect();
    let scripts = letters.iter().map(|letter| letter.1).collect::<HashSet<_>>().len();
    // A list of languages parts them with punctuation. Salad changes script at a space, or inside a word.
    let (mut loose, mut glued) = (0, 0);
    for pair in letters.windows(2).filter(|pair| pair[0].1 != pair[1].1) {
        let (between, both) = (&chars[pair[0].0 + 1..pair[1].0], [pair[0].1, pair[1].1]);
        // Latin sits right beside Greek in formulas, and beside the scripts without spaces in names.
        let is_usual = both.contains(&Script::Latin) && !both.iter().any(|script| matches!(script, Script::Other(_)));
        loose += usize::from(between.is_empty() || between == [' ']);
        glued += usize::from(between.is_empty() && !is_usual);
    }
    let is_frequent = |count: usize, every: usize| count * every >= chars.len();
    let mixes_scripts = match scripts {
        4.. => {
            glued >= 3 && loose >= 6 && is_frequent(loose, 30)
                || loose >= 10 && loose >= 2 * scripts && is_frequent(loose, 14)
        }
        3 => glued >= 5 && is_frequent(glued, 30),
        _ => false,
    };
    let is_one_stream = chars.iter().filter(|&&c| c == '\n').count() * 60 < chars.len();
    let strays = stray_brackets(chars);
    mixes_scripts || (is_one_stream && strays >= 6 && is_frequent(strays, 45))
}

/// Closing brackets that nothing opened. Those before the first opening one may close what was cut off.
fn stray_brackets(chars: &[char]) -> usize {
    let (mut open, mut strays) = (Vec::new(), 0);
    let first_opening = chars.iter().position(|c| "([{".contains(*c)).unwrap_or(0);
    for (at, &c) in chars.iter().enumerate().skip(first_opening) {
        let Some(kind) = ")]}".find(c) else {
            open.extend("([{".find(c));
            continue;
        };
        let ends_a_label = c == ')' && at >= 2 && (chars[at - 1].is_ascii_digit() || chars[at - 2] == ' ');
        match open.last() {
            Some(&last) if last == kind => _ = open.pop(),
            _ if ends_a_label => {}
            _ => strays += 1,
        }
    }
    strays
}
