//! A token or a phrase that repeats exactly.

use vdiag_record::{Outcome, Reason};

use super::listing::{is_a_list_of_numbers, is_one_moment_of_a_log};
use super::runs::{Run, SHORTEST_RUN, runs};
use super::shared::{End, Garbage, is_dense, is_filler, is_structured, quoted};

/// A run this close to the end still ends the reply: a full stop or a bracket may follow it.
const SLACK: usize = 2;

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
    /// Lines of a log, in which an event may come several times within a second.
    Entry,
    Phrase,
}

pub(super) struct Repeats<'a> {
    text: &'a [char],
    runs: Vec<Run>,
}

impl<'a> Repeats<'a> {
    pub(super) fn of(text: &'a [char]) -> Self {
        Self { text, runs: runs(text) }
    }

    fn unit(&self, run: &Run) -> &'a [char] {
        &self.text[run.start..][..run.period]
    }

    fn reaches(&self, run: &Run, least_repeats: f64, least_length: usize) -> bool {
        // A character of a script without spaces says as much as about three letters.
        let length = || run.len() + 2 * self.text[run.start..run.end].iter().filter(|&&c| is_dense(c)).count();
        run.repeats() >= least_repeats && length() >= least_length
    }

    fn finding(&self, run: &Run) -> Garbage {
        // The run may begin inside a word.
        let skip = self.unit(run).iter().position(|c| c.is_whitespace()).unwrap_or(0);
        let unit = &self.text[run.start + skip..][..run.period];
        let reason = Reason::Repeats { unit: quoted(unit), times: run.len() / run.period };
        match unit_of(unit) {
            Unit::Phrase => Garbage::sure(Outcome::Loop, reason),
            Unit::Row | Unit::Entry => Garbage::doubtful(Outcome::Loop, reason),
            Unit::Token => Garbage::sure(Outcome::GlyphRun, reason),
            _ if visible(&self.text[..run.start], 1) == 0 => Garbage::sure(Outcome::GlyphRun, reason),
            _ => Garbage::doubtful(Outcome::GlyphRun, reason),
        }
    }

    /// A run that no sound text has anywhere. It has long rules and rows of zeros, but no long runs of words.
    pub(super) fn hopeless(&self) -> Option<Garbage> {
        let is_hopeless = |run: &&Run| {
            let reaches = |repeats, length| self.reaches(run, repeats, length);
            let has_letters = self.unit(run).iter().any(|c| c.is_alphabetic());
            match unit_of(self.unit(run)) {
                Unit::Token if has_letters => reaches(30.0, 120),
                Unit::Token => reaches(80.0, 0),
                Unit::Phrase => reaches(12.0, 300) || reaches(4.0, 600),
                Unit::Row if has_letters && !is_only_markup(self.unit(run)) => reaches(50.0, 1000),
                Unit::Entry => reaches(24.0, 300),
                Unit::Digit => reaches(0.0, 400),
                Unit::Space | Unit::Filler => reaches(0.0, 1000),
                Unit::Row | Unit::Data => reaches(300.0, 4000),
            }
        };
        self.runs.iter().filter(|run| run.repeats() >= 4.0).find(is_hopeless).map(|run| self.finding(run).hopeless())
    }

    pub(super) fn stuck(&self, end: End) -> Option<Garbage> {
        let text = self.text;
        // A low token limit leaves room for only a few glyphs. So few digits may be a number.
        if end == End::Cut
            && (4..SHORTEST_RUN).contains(&text.len())
            && text.iter().all(|&c| c == text[0] && !c.is_ascii_digit())
        {
            return Some(Garbage::sure(
                Outcome::GlyphRun,
                Reason::Repeats { unit: quoted(&text[..1]), times: text.len() },
            ));
        }
        self.runs
            .iter()
            .filter(|run| run.repeats() > 2.5)
            .find(|run| self.is_stuck(run, end))
            .map(|run| self.finding(run))
    }

    /// Whether it ends in a repeat, which more of the reply would show to be a loop or not.
    pub(super) fn may_be_starting(&self) -> bool {
        self.runs.iter().any(|run| run.len() >= 12 && visible(&self.text[run.end..], SLACK + 1) <= SLACK)
    }

    fn is_stuck(&self, run: &Run, end: End) -> bool {
        let unit = self.unit(run);
        let kind = unit_of(unit);
        let reaches = |repeats, length| self.reaches(run, repeats, length);
        let has_letters = unit.iter().any(|c| c.is_alphabetic());
        let after = visible(&self.text[run.end..], 40);
        if after > SLACK {
            // A model that is stuck may slip out of its run for a few tokens.
            let has_just_ended = end == End::Cut && after < 40 && 4 * after <= run.len();
            let is_most_of_it = 5 * run.len() >= 3 * self.text.len();
            return match kind {
                Unit::Token | Unit::Digit if has_just_ended => reaches(if has_letters { 16.0 } else { 48.0 }, 48),
                Unit::Token | Unit::Digit => reaches(102.0, 0) && is_most_of_it,
                Unit::Space => unit.contains(&'\n') && reaches(60.0, 0) && is_most_of_it,
                Unit::Phrase => reaches(10.0, 300) || (has_just_ended && reaches(6.0, 150)),
                Unit::Entry => has_just_ended && reaches(6.0, 150),
                _ => false,
            };
        }
        if after == 0
            && visible(&self.text[..run.start], 1) == 0
            && matches!(kind, Unit::Filler | Unit::Digit | Unit::Token)
        {
            return run.repeats() >= end.pick(8.0, 15.0);
        }
        // A leader or blank like those on earlier lines is part of the page, even where the limit cut it.
        let is_alike = |other: &&Run| {
            other.end <= run.start && other.period == run.period && self.unit(other).iter().all(|c| unit.contains(c))
        };
        let earlier = || self.runs.iter().filter(is_alike).map(Run::len).max();
        if matches!(kind, Unit::Filler | Unit::Data) && earlier().is_some_and(|earlier| run.len() < 2 * earlier + 20) {
            return false;
        }
        // No word goes on like that, though a sequence of DNA may.
        let is_one_word = run.period >= 4
            && unit.iter().all(char::is_ascii_alphabetic)
            && !unit.iter().all(|c| "ACGTUacgtu".contains(*c));
        match kind {
            Unit::Space => {
                reaches(end.pick(30.0, 150.0), end.pick(80, 0))
                    || (unit.contains(&'\n') && reaches(end.pick(24.0, 60.0), 0))
            }
            Unit::Filler if self.follows_a_label(run) => reaches(0.0, 200),
            Unit::Filler if unit.iter().any(|c| "_-=|[＿─".contains(*c)) => reaches(0.0, end.pick(100, 150)),
            Unit::Filler => reaches(end.pick(24.0, 80.0), 0),
            Unit::Digit => reaches(end.pick(20.0, 48.0), 0),
            Unit::Data => reaches(end.pick(30.0, 100.0), end.pick(100, 0)),
            Unit::Token if is_one_word => reaches(6.0, 0),
            Unit::Token => reaches(end.pick(12.0, 20.0), 0),
            Unit::Row if !has_letters || is_only_markup(unit) => reaches(end.pick(10.0, 100.0), 200),
            Unit::Row => reaches(end.pick(10.0, 30.0), 200),
            Unit::Entry => reaches(end.pick(5.0, 12.0), 0) || reaches(end.pick(3.5, 6.0), 900),
            Unit::Phrase if end == End::Cut => reaches(8.0, 40) || reaches(3.8, 90) || reaches(2.7, 300),
            Unit::Phrase => reaches(12.0, 100) || reaches(6.0, 200) || reaches(3.5, 500),
        }
    }

    /// Whether `run` is the blank after "Signed:", the leader after a heading, or the padding of a passport's line.
    fn follows_a_label(&self, run: &Run) -> bool {
        const LONGEST_LABEL: usize = 48;
        let before = &self.text[run.start.saturating_sub(LONGEST_LABEL)..run.start + 1];
        let line_start = before.iter().rposition(|&c| c == '\n');
        let label: String = before[line_start.map_or(0, |at| at + 1)..].iter().collect();
        let words = label.split_whitespace().filter(|word| word.contains(char::is_alphanumeric)).count();
        let is_on_a_page = line_start.is_some() && words <= 5;
        let is_short = run.start < LONGEST_LABEL
            && words <= 2
            && label.trim_end_matches(|c| is_filler(c) && c != ' ').ends_with(' ');
        words > 0 && (is_on_a_page || is_short || label.contains([':', '：']) && words <= 5 || label.contains("<<"))
    }
}

/// How many characters other than spaces `text` has, up to `most`.
fn visible(text: &[char], most: usize) -> usize {
    text.iter().filter(|c| !c.is_whitespace()).take(most).count()
}

/// Whether it is tags with nothing between them, as the empty rows of a form are.
fn is_only_markup(unit: &[char]) -> bool {
    let text: String = unit.iter().cycle().skip_while(|&&c| c != '<' && unit.contains(&'<')).take(unit.len()).collect();
    text.starts_with('<')
        && !text.contains("<|")
        && text.split('<').all(|part| part.split_once('>').is_none_or(|(_, between)| between.trim().is_empty()))
}

fn unit_of(unit: &[char]) -> Unit {
    // The run may begin in the middle of its token, so words are counted round the circle.
    let gaps =
        (0..unit.len()).filter(|&i| unit[i].is_whitespace() && !unit[(i + 1) % unit.len()].is_whitespace()).count();
    let is_filler = |c: &char| is_filler(*c);
    let is_data = |c: &char| c.is_ascii_digit() || is_filler(c) || ",;x&\\\"".contains(*c);
    match unit {
        _ if unit.iter().all(|c| c.is_whitespace()) => Unit::Space,
        _ if unit.iter().all(is_filler) && unit.len() <= 4 => Unit::Filler,
        _ if unit.iter().all(char::is_ascii_digit) && unit.len() <= 6 => Unit::Digit,
        _ if unit.iter().all(is_data) && unit.len() > 1 && unit.len() <= 12 => Unit::Data,
        _ if unit.contains(&'x') && is_a_list_of_numbers(unit) => {
            if unit.len() <= 12 {
                Unit::Data
            } else {
                Unit::Row
            }
        }
        _ if unit.len() == 1
            || (gaps <= 1 && unit.len() <= 16 && !unit.iter().copied().any(is_dense) && !is_structured(unit)) =>
        {
            Unit::Token
        }
        _ if is_structured(unit) || !unit.iter().any(|c| c.is_alphabetic()) => Unit::Row,
        _ if is_one_moment_of_a_log(unit) => Unit::Entry,
        _ => Unit::Phrase,
    }
}
