//! Which rows of a long table a terminal shows without `--verbose`.

use super::{Cell, Table, Tone};

/// A table of so many rows is shown whole.
const SHORT: usize = 12;
const LOUDEST_ROWS: usize = 3;
const ALARMING_ROWS: usize = 8;

/// For each row, whether it is shown. Only tables of peaks or of letters have quiet rows.
pub(super) fn shown_rows(table: &Table) -> Vec<bool> {
    let has = |test: fn(&Cell) -> bool| table.rows.iter().flatten().any(test);
    let mut shown = vec![table.rows.len() <= SHORT; table.rows.len()];
    if has(|cell| cell.is_pattern) {
        let is_loud = |cell: &Cell| cell.tone != Tone::Plain || cell.is_loud;
        return shown.iter().zip(&table.rows).map(|(shown, row)| *shown || row.iter().any(is_loud)).collect();
    } else if !has(|cell| cell.peak.is_some()) {
        return vec![true; table.rows.len()];
    }

    let peak = |row: usize| {
        table.rows[row].iter().filter_map(|cell| cell.peak).filter(|peak| peak.is_finite()).fold(0f32, f32::max)
    };
    let mut by_peak = Vec::from_iter(0..table.rows.len());
    by_peak.sort_by(|&a, &b| peak(b).total_cmp(&peak(a)));
    // After an overflow every row is alarming, and only the first few say anything.
    let with_tone = |tone: Tone| {
        let rows = (0..table.rows.len()).filter(move |&row| table.rows[row].iter().any(|cell| cell.tone == tone));
        rows.take(ALARMING_ROWS)
    };
    let loudest = by_peak.into_iter().take(LOUDEST_ROWS);
    for row in loudest.chain(with_tone(Tone::Bad)).chain(with_tone(Tone::Warning)).chain([0, table.rows.len() - 1]) {
        shown[row] = true;
    }
    shown
}
