//! Closes the open quote of a torn row in a CSV file, which would else take the next rows into its cell.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use super::entry::{MOST_BYTES, too_long};

/// The last byte of a cell that was torn.
pub(super) const TORN_MARK: u8 = 0;

pub(super) struct ClosedRows<R> {
    source: R,
    delimiter: u8,
    /// The lines that were read past the first line of a torn row.
    put_back: VecDeque<Vec<u8>>,
    row: VecDeque<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    StartOfCell,
    Plain,
    Quoted,
    AfterQuote,
}

impl<R: BufRead> ClosedRows<R> {
    pub(super) fn new(source: R, delimiter: u8) -> Self {
        Self { source, delimiter, put_back: VecDeque::new(), row: VecDeque::new() }
    }

    /// Empty at the end of the file.
    fn next_line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = self.put_back.pop_front().unwrap_or_default();
        if line.is_empty() {
            self.source.by_ref().take(MOST_BYTES as u64 + 1).read_until(b'\n', &mut line)?;
        }
        Ok(line)
    }

    /// Whether `line` ends inside a quote. `None` if it goes on with an open one, and closes that in the middle of a cell.
    fn leaves_open(&self, line: &[u8], is_open: bool) -> Option<bool> {
        let mut place = if is_open { Place::Quoted } else { Place::StartOfCell };
        for &byte in line {
            place = match (place, byte) {
                (Place::Quoted, b'"') => Place::AfterQuote,
                (Place::Quoted, _) | (Place::StartOfCell | Place::AfterQuote, b'"') => Place::Quoted,
                _ if [self.delimiter, b'\r', b'\n'].contains(&byte) => Place::StartOfCell,
                (Place::AfterQuote, _) if is_open => return None,
                _ => Place::Plain,
            };
        }
        Some(place == Place::Quoted)
    }

    fn next_row(&mut self) -> io::Result<Vec<u8>> {
        let mut lines = Vec::new();
        let mut bytes = 0;
        loop {
            let line = self.next_line()?;
            bytes += line.len();
            if bytes > MOST_BYTES {
                return Err(io::Error::other(too_long()));
            }
            let is_at_the_end = line.is_empty() && !lines.is_empty();
            let is_open = if is_at_the_end { None } else { self.leaves_open(&line, !lines.is_empty()) };
            lines.push(line);
            match is_open {
                Some(true) => {}
                Some(false) => return Ok(lines.concat()),
                None => break,
            }
        }
        lines.drain(1..).rev().for_each(|line| self.put_back.push_front(line));
        Ok([&lines[0][..], &[TORN_MARK, b'"', b'\n']].concat())
    }
}

impl<R: BufRead> Read for ClosedRows<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.row.is_empty() {
            self.row = self.next_row()?.into();
        }
        self.row.read(buffer)
    }
}
