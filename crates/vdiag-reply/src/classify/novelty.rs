//! How little that is new a stretch of text adds. It finds the loops that never repeat exactly.

use vdiag_record::{Outcome, Reason};

use super::features::mix;
use super::listing::{is_a_log, is_a_wrapped_array, is_code_that_moves_on};
use super::shared::{End, Garbage, is_dense, is_filler};

/// A stretch of this many pieces that adds next to nothing is garbage wherever it stands.
const LONG_STRETCH: usize = 256;
/// So many last pieces of a reply that was cut, and the most different ones that garbage has among them.
const FEW_PIECES: [(usize, usize); 5] = [(30, 6), (48, 10), (64, 14), (96, 17), (200, 24)];
/// The same for different runs of three pieces.
const FEW_PHRASES: [(usize, usize); 3] = [(64, 18), (128, 44), (256, 100)];

/// A word, a number, or any other character but a space.
#[derive(Clone, Copy)]
struct Piece {
    hash: u64,
    kind: Kind,
    /// Where it begins in the text.
    start: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Word,
    Number,
    Other,
}

/// What a stretch looks like. Tables, code, formulas and numbers rightly have few different pieces.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    Free,
    Table,
    Numbers,
}

pub(super) struct Pieces<'a> {
    text: &'a [char],
    pieces: Vec<Piece>,
}

impl<'a> Pieces<'a> {
    pub(super) fn of(text: &'a [char]) -> Self {
        let mut pieces: Vec<Piece> = Vec::with_capacity(text.len() / 3);
        let mut last = ' ';
        for (start, &c) in text.iter().enumerate() {
            let kind = if c.is_alphabetic() {
                Kind::Word
            } else if c.is_numeric() {
                Kind::Number
            } else {
                Kind::Other
            };
            let letter = u64::from(c.to_ascii_lowercase());
            let is_in_a_word = |c: char| (c.is_alphanumeric() || c == '_') && !is_dense(c);
            match pieces.last_mut() {
                _ if c.is_whitespace() && c != '\n' => {}
                Some(piece) if is_in_a_word(c) && is_in_a_word(last) && piece.kind != Kind::Other => {
                    piece.hash = mix(piece.hash, letter)
                }
                // A rule, a leader or a gap is one piece, however long.
                Some(piece) if is_filler(c) && piece.hash == mix(0, letter) && (c == last || "._·\n".contains(c)) => {}
                _ => pieces.push(Piece { hash: mix(0, letter), kind, start }),
            }
            last = c;
        }
        Self { text, pieces }
    }

    fn form(&self, stretch: &[Piece]) -> Form {
        let text: String = self.text[stretch[0].start..stretch[stretch.len() - 1].start].iter().collect();
        let count = |kind: Kind| stretch.iter().filter(|piece| piece.kind == kind).count();
        let marks = ["\n|", "│", "</", "cel>", "\": ", "\":\"", " & ", "<|LOC", "<loc", " + ", "], ", "\\frac", ");\n"];
        if marks.iter().any(|mark| text.matches(mark).nth(1).is_some())
            || self.has_labelled_rows(stretch)
            || is_a_list_of_records(stretch)
        {
            Form::Table
        } else if 5 * count(Kind::Number) >= stretch.len() && 8 * count(Kind::Word) <= stretch.len() {
            Form::Numbers
        } else {
            Form::Free
        }
    }

    /// Whether `stretch` is part of a log, an array or code that moves on. It may hold too few lines to tell, so those
    /// before it are read too.
    fn is_in_a_listing(&self, stretch: &[Piece]) -> bool {
        let end = stretch[stretch.len() - 1].start;
        let count = self.pieces.partition_point(|piece| piece.start <= end);
        let last = |pieces: usize| &self.text[self.pieces[count.saturating_sub(pieces)].start..end];
        let own = &self.text[stretch[0].start..end];
        // A stretch within one line is no row, whatever stands above it.
        own.contains(&'\n') && (is_a_log(last(2 * LONG_STRETCH)) || is_a_wrapped_array(last(LONG_STRETCH)))
            || is_code_that_moves_on(last(stretch.len().max(96)))
    }

    /// Whether the last few lines up to the end of `stretch` each begin in their own way, as the rows of a register do.
    fn has_labelled_rows(&self, stretch: &[Piece]) -> bool {
        const MOST_ROWS: usize = 8;
        let end = self.pieces.partition_point(|piece| piece.start <= stretch[stretch.len() - 1].start);
        let recent = &self.pieces[end.saturating_sub(LONG_STRETCH)..end];
        let rows = recent.rsplit(|piece| self.text[piece.start] == '\n').take(MOST_ROWS);
        let labels: Vec<Piece> =
            rows.filter_map(|row| row.iter().find(|piece| piece.kind != Kind::Other).copied()).collect();
        // A stretch within one line is no row, whatever stands above it.
        let has_a_break = stretch.iter().any(|piece| self.text[piece.start] == '\n');
        has_a_break && labels.len() >= 3 && different(&labels, 1) + labels.len() / MOST_ROWS >= labels.len()
    }

    pub(super) fn ends_in_records(&self) -> bool {
        is_a_list_of_records(&self.pieces[self.pieces.len().saturating_sub(96)..])
    }

    /// A long stretch with next to nothing new, which no later text can make up for.
    pub(super) fn hopeless(&self) -> Option<Garbage> {
        // The last piece may still grow.
        let settled = &self.pieces[..self.pieces.len().saturating_sub(1)];
        settled.windows(LONG_STRETCH).step_by(LONG_STRETCH / 2).find_map(|stretch| {
            let pieces = different(stretch, 1);
            let phrases = different(stretch, 3);
            let has_words = || 5 * stretch.iter().filter(|piece| piece.kind == Kind::Word).count() >= LONG_STRETCH;
            let is_stuck = (pieces <= 16 || phrases <= 40) && has_words() && self.form(stretch) == Form::Free;
            (is_stuck && !self.is_in_a_listing(stretch)).then(|| few_pieces(stretch, pieces).hopeless())
        })
    }

    /// Whether the reply ends with too little that is new. `leniency` above 1 finds those that come close.
    pub(super) fn stuck_at_the_end(&self, end: End, leniency: f64) -> Option<Garbage> {
        let last = |count: usize| self.pieces.get(self.pieces.len().checked_sub(count)?..);
        let has_at_most =
            |stretch: &[Piece], run: usize, most: usize| different(stretch, run) as f64 <= most as f64 * leniency;
        // A model that stopped by itself needs twice the stretch to count as stuck.
        let limits = FEW_PIECES.map(|limit| (1, limit)).into_iter().chain(FEW_PHRASES.map(|limit| (3, limit)));
        let free = limits.filter_map(|(run, (count, most))| {
            let stretch = last(end.pick(count, 2 * count.max(48)))?;
            let has_words =
                end == End::Cut || 5 * stretch.iter().filter(|piece| piece.kind == Kind::Word).count() >= stretch.len();
            (has_at_most(stretch, run, most) && has_words && self.form(stretch) == Form::Free).then_some(stretch)
        });
        let structured =
            [(Form::Numbers, 96, 24), (Form::Table, 240, 24)].into_iter().filter_map(|(form, count, most)| {
                let stretch = if end == End::Cut { last(count)? } else { return None };
                // Long rows of zeros are common in sound tables.
                let has_zeros =
                    || 4 * stretch.iter().filter(|piece| piece.hash == mix(0, u64::from('0'))).count() >= count;
                (has_at_most(stretch, 8, 2 * most) && !has_zeros() && self.form(stretch) == form).then_some(stretch)
            });
        let stuck = free
            .chain(structured)
            .find(|stretch| self.counts(stretch, leniency))
            .map(|stretch| few_pieces(stretch, different(stretch, 1)));
        stuck.or_else(|| self.respelt(end, leniency))
    }

    /// A listing that adds little is no loop, but it comes close to one.
    fn counts(&self, stretch: &[Piece], leniency: f64) -> bool {
        leniency > 1.0 || !self.is_in_a_listing(stretch)
    }

    /// A loop whose words are spelt anew in each round has new pieces, and still few new runs of letters.
    fn respelt(&self, end: End, leniency: f64) -> Option<Garbage> {
        let length = end.pick(150, 400);
        let most = end.pick(56.0, 100.0) * leniency;
        let start = self.text.len().checked_sub(length)?;
        let tail = &self.text[start..];
        let stretch = &self.pieces[self.pieces.partition_point(|piece| piece.start < start)..];
        if 4 * tail.iter().filter(|c| c.is_alphabetic()).count() < 3 * length {
            return None;
        }
        let piece = |c: &char| Piece { hash: u64::from(c.to_ascii_lowercase()), kind: Kind::Word, start };
        let has_few_runs = tail.iter().filter(|c| c.is_whitespace()).count() >= 8
            && different(&tail.iter().map(piece).collect::<Vec<_>>(), 5) as f64 <= most;
        // The smallest alphabet has 12 letters. DNA has fewer, and so do the digits of a hexadecimal number.
        let has_few_letters = || {
            let letters: Vec<Piece> = tail.iter().filter(|c| c.is_alphabetic()).map(piece).collect();
            different(&letters, 1) <= 9
                && tail.iter().filter(|c| c.is_alphabetic() && !"abcdefgtun".contains(c.to_ascii_lowercase())).count()
                    > length / 10
        };
        let is_stuck = (has_few_runs || has_few_letters())
            && (stretch.is_empty() || self.form(stretch) == Form::Free && self.counts(stretch, leniency));
        is_stuck.then(|| Garbage::doubtful(Outcome::Loop, Reason::SameWords))
    }
}

/// Whether it says the same few things about ever new numbers. Those that only count up are for `counting`.
fn is_a_list_of_records(stretch: &[Piece]) -> bool {
    let is_a_number = |piece: &Piece| piece.kind == Kind::Number;
    let numbers: Vec<Piece> = stretch.iter().copied().filter(is_a_number).collect();
    let masked: Vec<Piece> =
        stretch.iter().map(|piece| Piece { hash: if is_a_number(piece) { 0 } else { piece.hash }, ..*piece }).collect();
    let new_numbers = different(&numbers, 1);
    new_numbers >= (stretch.len() / 12).max(3)
        && 3 * new_numbers >= numbers.len()
        && 2 * different(&masked, 3) <= stretch.len()
}

fn few_pieces(stretch: &[Piece], different: usize) -> Garbage {
    let reason = Reason::NothingNew { length: stretch.len(), different };
    // In a loop the pieces keep their order.
    let goes_round = 3 * self::different(stretch, 3) <= stretch.len();
    Garbage::doubtful(if goes_round { Outcome::Loop } else { Outcome::Gibberish }, reason)
}

/// How many different runs of `run` pieces there are.
fn different(stretch: &[Piece], run: usize) -> usize {
    let mut hashes: Vec<u64> =
        stretch.windows(run).map(|run| run.iter().fold(0, |hash, piece| mix(hash, piece.hash))).collect();
    hashes.sort_unstable();
    hashes.dedup();
    hashes.len()
}
