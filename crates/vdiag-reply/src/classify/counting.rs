//! A loop in which only a counter changes.

use vdiag_record::{Outcome, Reason};

use super::shared::{End, Garbage, is_structured, quoted};

const LONGEST_PERIOD: usize = 300;
/// So many last characters are searched.
const WINDOW: usize = 8000;
/// Stands for a number in the skeleton of a text.
const SLOT: char = '#';

/// A number, or a section number such as 1.1.2.
#[derive(Clone, Copy)]
struct Counter {
    /// Its last part. `None` for numerals that are not read.
    value: Option<f64>,
    parts: usize,
}

pub(super) fn counting_loop(chars: &[char], end: End) -> Option<Garbage> {
    let mut skeleton = skeleton(&chars[chars.len().saturating_sub(WINDOW)..]);
    // The limit may have cut the last number, and a closing line may follow the last item.
    skeleton.truncate(skeleton.iter().rposition(|(_, counter)| counter.is_some())?);
    (2..=LONGEST_PERIOD.min(skeleton.len() / 4)).find_map(|period| {
        let alike = (period..skeleton.len()).rev().take_while(|&at| skeleton[at].0 == skeleton[at - period].0).count();
        if alike < 7 * period {
            return None;
        }
        let tail = &skeleton[skeleton.len() - (alike / period + 1) * period..];
        let items: Vec<Vec<Counter>> =
            tail.chunks(period).map(|item| item.iter().filter_map(|slot| slot.1).collect()).collect();
        let unit: Vec<char> = tail[..period].iter().map(|slot| slot.0).collect();
        let (counted, nests) = steady_items(&items);
        let least = match () {
            () if nests => 8,
            () if is_structured(&unit) => end.pick(25, 400),
            () if unit.iter().any(|c| c.is_alphabetic()) => end.pick(if period >= 24 { 8 } else { 14 }, 40),
            () => end.pick(40, 101),
        };
        // A report of progress ends by itself, at 100%.
        let is_progress = unit.iter().zip(unit.iter().cycle().skip(1)).any(|pair| pair == (&SLOT, &'%'))
            && items.iter().flatten().all(|counter| counter.value.is_some_and(|value| value <= 100.0))
            && counted <= 21;
        (counted >= least && !is_progress)
            .then(|| Garbage::doubtful(Outcome::Loop, Reason::RepeatsCounting { unit: quoted(&unit), times: counted }))
    })
}

/// The text with each number replaced by one slot.
fn skeleton(chars: &[char]) -> Vec<(char, Option<Counter>)> {
    let is_numeral = |c: char| !c.is_ascii() && "〇零一二三四五六七八九十百".contains(c);
    let mut skeleton = Vec::new();
    let mut rest = chars;
    while let Some(&first) = rest.first() {
        if !first.is_ascii_digit() && !is_numeral(first) {
            skeleton.push((first, None));
            rest = &rest[1..];
            continue;
        }
        let in_number = |at: &usize| match rest[*at] {
            c if is_numeral(first) => is_numeral(c),
            '.' => *at > 0 && rest.get(at + 1).is_some_and(char::is_ascii_digit),
            c => c.is_ascii_digit(),
        };
        let number: String = rest[..(0..rest.len()).take_while(in_number).count()].iter().collect();
        let parts = number.split('.').count();
        let value = if parts > 2 { number.rsplit('.').next() } else { Some(number.as_str()) }
            .and_then(|part| part.parse().ok());
        skeleton.push((SLOT, Some(Counter { value, parts })));
        rest = &rest[number.chars().count()..];
    }
    skeleton
}

/// How many of the last items move every number by the same step, and whether a section number keeps nesting.
fn steady_items(items: &[Vec<Counter>]) -> (usize, bool) {
    let step = |pair: &[Vec<Counter>]| -> Vec<(i64, i64)> {
        let of_slot = |(a, b): (&Counter, &Counter)| match (b.parts as i64 - a.parts as i64, a.value.zip(b.value)) {
            // Sizes that double go past any that a page would list.
            (0, Some((a, b))) if b == 2.0 * a && a > 1000.0 => (0, i64::MAX),
            (0, Some((a, b))) => (0, ((b - a) * 1000.0).round() as i64),
            (0, None) => (0, 1),
            (deeper, _) => (deeper, 0),
        };
        pair[0].iter().zip(&pair[1]).map(of_slot).collect()
    };
    let steps: Vec<Vec<(i64, i64)>> = items.windows(2).rev().map(step).collect();
    match steps.first() {
        Some(last) if last.iter().any(|&step| step != (0, 0)) => {
            (1 + steps.iter().take_while(|&step| step == last).count(), last.iter().any(|step| step.0 > 0))
        }
        _ => (0, false),
    }
}
