//! Cuts a CSV file into entries, each an object with the names of the columns.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use csv::{ByteRecord, ReaderBuilder};
use serde_json::Value;

use super::closed_rows::{ClosedRows, TORN_MARK};
use super::entry::{Entry, NOT_TEXT, unreadable};

/// So many lines of a title may stand above the header.
const MOST_TITLE_LINES: usize = 8;
const LONGEST_HEADER: u64 = 64 << 10;

/// Reads `log` into `start` up to a header with a column that `is_wanted`. Gives the delimiter, and where that header begins.
///
/// It stops at a line of JSON, since no more may have been written yet.
pub(super) fn find_header(
    log: &mut impl BufRead,
    start: &mut Vec<u8>,
    is_wanted: impl Fn(&str) -> bool,
) -> io::Result<Option<(u8, usize)>> {
    let mut log = log.take(LONGEST_HEADER);
    for _ in 0..=MOST_TITLE_LINES {
        let at = start.len();
        if log.read_until(b'\n', start)? == 0 || matches!(start[at..].trim_ascii_start(), [b'{' | b'[', ..]) {
            break;
        }
        let is_a_header = |&delimiter: &u8| {
            let names = filled_cells(&start[at..], delimiter);
            // A title is narrower than its table. Any other line may be a header that lacks the column.
            let is_a_title = |line: &[u8]| filled_cells(line, delimiter).len() < names.len();
            names.iter().any(|name| is_wanted(name)) && start[..at].split(|&byte| byte == b'\n').all(is_a_title)
        };
        if let Some(delimiter) = b",;\t".iter().copied().find(is_a_header) {
            return Ok(Some((delimiter, at)));
        }
    }
    Ok(None)
}

fn filled_cells(line: &[u8], delimiter: u8) -> Vec<String> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).from_reader(line);
    let cells = reader.byte_headers().into_iter().flatten().map(|cell| String::from_utf8_lossy(cell).trim().to_owned());
    cells.filter(|cell| !cell.is_empty()).collect()
}

pub(super) fn entries(source: impl BufRead, delimiter: u8) -> impl Iterator<Item = Entry> {
    let source = ClosedRows::new(source, delimiter);
    let mut reader = ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(source);
    let names = distinct_names(reader.byte_headers().into_iter().flatten());
    // As a spreadsheet counts its rows, of which the header is the first.
    let rows = (2..).map_while(move |number| {
        let mut row = ByteRecord::new();
        let content = match reader.read_byte_record(&mut row) {
            Ok(true) if names.len() > 1 && row.as_slice().trim_ascii().is_empty() => None,
            Ok(true) => Some(object(&names, &row)),
            Ok(false) => return None,
            Err(error) => Some(Err(unreadable(error))),
        };
        Some(content.map(|content| Entry { number, content }))
    });
    rows.flatten()
}

/// The second column named `text` becomes `text (2)`, so that it cannot hide the first.
fn distinct_names<'a>(header: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let mut counts = HashMap::<String, usize>::new();
    let distinct = |cell: &[u8]| {
        let name = String::from_utf8_lossy(cell).trim().to_owned();
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        if *count == 1 { name } else { format!("{name} ({count})") }
    };
    header.map(distinct).collect()
}

fn object(names: &[String], row: &ByteRecord) -> Result<Value, String> {
    if row.as_slice().ends_with(&[TORN_MARK]) {
        return Err("it is torn: a quote is never closed".into());
    } else if row.len() != names.len() {
        return Err(format!("the header has {} cells, and it has {}", names.len(), row.len()));
    }
    let cell =
        |(name, cell): (&String, &[u8])| Ok((name.clone(), std::str::from_utf8(cell).or(Err(NOT_TEXT))?.to_owned()));
    names.iter().zip(row).map(cell).collect()
}
