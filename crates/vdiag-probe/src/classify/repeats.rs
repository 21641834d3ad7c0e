//! A token or a phrase that repeats exactly.

use std::collections::HashSet;

use vdiag_record::Outcome;

use super::Judgement;
use super::salad::is_dense;
use super::shared::{End, is_structured, quoted};

const LONGEST_PERIOD: usize = 1500;
const SHORTEST_RUN: usize = 8;

/// A run this close to the end still ends the reply: a full stop or a bracket may follow it.
const SLACK: usize = 2;

/// A stretch in which each character equals the one `period` before it.
struct Run {
    start: usize,
    end: usize,
    period: usize,
}

/// What repeats. The more often healthy text repeats it, the longer a run must be to count.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Space,
    /// Rules, blanks and leaders.
    Filler,
    /// One digit, as in a large or recurring number.
    Digit,
    /// Numbers with separators, as in a table of zeros.
    Data,
    Token,
    Row,
    Phrase,
}

pub(super) fn run(chars: &[char], end: End) -> Option<Judgement> {
    // A low token limit leaves room for only a few glyphs. So few digits may be a number.
    if end == End::Cut
        && (4..SHORTEST_RUN).contains(&chars.len())
        && chars.iter().all(|&c| c == chars[0] && !c.is_ascii_digit())
    {
        return Some(Judgement::new(
            Outcome::GlyphRun,
            format!("{} repeats {} times", quoted(&chars[..1]), chars.len()),
        ));
    }
    let mut runs = Vec::<Run>::new();
    for period in 1..=LONGEST_PERIOD.min(chars.len() / 2) {
        // Going up in period, a stretch is met first with its shortest one.
        let is_new = |run: &Run| !runs.iter().any(|known| known.start <= run.start && run.end <= known.end);
        runs.extend(runs_of(chars, period).into_iter().filter(is_new).collect::<Vec<_>>());
    }
    let run = runs.iter().find(|run| is_degenerate(chars, run, &runs, end))?;
    // The run may begin inside a word.
    let skip = chars[run.start..][..run.period].iter().position(|c| c.is_whitespace()).unwrap_or(0);
    let unit = &chars[run.start + skip..][..run.period];
    let outcome = if matches!(unit_of(unit), Unit::Row | Unit::Phrase) { Outcome::Loop } else { Outcome::GlyphRun };
    Some(Judgement::new(outcome, format!("{} repeats {} times", quoted(unit), run.len() / run.period)))
}

impl Run {
    fn len(&self) -> usize {
        self.end - self.start
    }
}

/// The runs of at least two periods .
fn runs_of(chars: &[char], period: usize) -> Vec<Run> {
    let (mut runs, mut start) = (Vec::new(), 0);
    for end in period..=chars.len() {
        if chars.get(end) != Some(&chars[end - period]) {
            if end - start >= (2 * period).max(SHORTEST_RUN) {
                runs.push(Run { start, end, period });
            }
            start = end + 1 - period;
        }
    }
    runs
}

fn unit_of(unit: &[char]) -> Unit {
    // The run may begin in the middle of its token, so words are counted round the circle.
    let gaps =
        (0..unit.len()).filter(|&i| unit[i].is_whitespace() && !unit[(i + 1) % unit.len()].is_whitespace()).count();
    let is_filler = |c: &char| {
        c.is_whitespace()
            || "._-=*#~+|:[]()·…⋯•—–".contains(*c)
            || matches!(c, '\u{2500}'..='\u{25FF}' | '☐' | '＿' | '・' | '．')
    };
    let is_data = |c: &char| c.is_ascii_digit() || is_filler(c) || ",;x&\\\"".contains(*c);
    match unit {
        _ if unit.iter().all(|c| c.is_whitespace()) => Unit::Space,
        _ if unit.iter().all(is_filler) && unit.len() <= 4 => Unit::Filler,
        _ if unit.iter().all(char::is_ascii_digit) && unit.len() <= 6 => Unit::Digit,
        _ if unit.iter().all(is_data) && unit.len() > 1 && unit.len() <= 12 => Unit::Data,
        _ if unit.len() == 1
            || (gaps <= 1 && unit.len() <= 16 && !unit.iter().copied().any(is_dense) && !is_structured(unit)) =>
        {
            Unit::Token
        }
        _ if is_structured(unit) || !unit.iter().any(|c| c.is_alphabetic()) => Unit::Row,
        _ => Unit::Phrase,
    }
}

fn is_degenerate(chars: &[char], run: &Run, all: &[Run], end: End) -> bool {
    let unit = &chars[run.start..][..run.period];
    let (kind, repeats) = (unit_of(unit), run.len() as f64 / run.period as f64);
    // A character of a script without spaces says as much as about three letters.
    let length = run.len() + 2 * chars[run.start..run.end].iter().filter(|&&c| is_dense(c)).count();
    let visible = |chars: &[char]| chars.iter().filter(|c| !c.is_whitespace()).count();
    let (before, after) = (visible(&chars[..run.start]), visible(&chars[run.end..]));
    let reaches = |least_repeats: f64, least_length: usize| repeats >= least_repeats && length >= least_length;

    if after > SLACK {
        // Healthy text has long rules and rows of zeros in its midst, but no long runs of words.
        let has_letters = unit.iter().any(|c| c.is_alphabetic());
        return match kind {
            Unit::Token if has_letters => reaches(30.0, 120),
            Unit::Token | Unit::Digit => reaches(100.0, 0) && 5 * run.len() >= 3 * chars.len(),
            Unit::Phrase => reaches(10.0, 300) || reaches(4.0, 600),
            _ => false,
        };
    }
    if before == 0 && after == 0 && matches!(kind, Unit::Filler | Unit::Digit | Unit::Token) {
        return repeats >= end.pick(8.0, 15.0);
    }
    // A leader or blank like those on earlier lines is part of the page, even where the limit cut it.
    let is_alike =
        |other: &&Run| other.end <= run.start && chars[other.start..][..other.period].iter().all(|c| unit.contains(c));
    let earlier = all.iter().filter(is_alike).filter(|other| other.period == run.period).map(Run::len).max();
    if matches!(kind, Unit::Filler | Unit::Data) && earlier.is_some_and(|earlier| run.len() < 2 * earlier + 20) {
        return false;
    }
    match kind {
        Unit::Space => {
            reaches(end.pick(30.0, 150.0), end.pick(60, 0))
                || (unit.contains(&'\n') && reaches(end.pick(30.0, 60.0), 0))
        }
        Unit::Filler if unit.iter().any(|c| "_-=|[＿─".contains(*c)) => reaches(0.0, end.pick(100, 150)),
        Unit::Filler => reaches(end.pick(24.0, 80.0), 0),
        Unit::Digit => reaches(end.pick(20.0, 48.0), 0),
        Unit::Data => reaches(end.pick(30.0, 100.0), end.pick(100, 0)),
        Unit::Token => reaches(end.pick(12.0, 20.0), 0),
        Unit::Row => reaches(end.pick(10.0, 30.0), 200),
        Unit::Phrase if end == End::Cut => reaches(8.0, 40) || reaches(3.8, 90) || reaches(2.7, 300),
        Unit::Phrase => reaches(12.0, 100) || reaches(6.0, 200) || reaches(3.5, 500),
    }
}

/// A loop that goes round the same few phrases in changing order.
pub(super) fn reshuffled(chars: &[char], end: End) -> Option<Judgement> {
    const TAIL: usize = 700;
    const GRAM: usize = 12;
    let tail = &chars[chars.len().checked_sub(TAIL)?..];
    let is_prose = !is_structured(tail) && 3 * tail.iter().filter(|c| c.is_alphabetic()).count() >= 2 * TAIL;
    let novel = tail.windows(GRAM).collect::<HashSet<_>>().len() as f64 / TAIL as f64;
    (is_prose && novel < end.pick(0.22, 0.12))
        .then(|| Judgement::new(Outcome::Loop, "the same few phrases come round and round"))
}
