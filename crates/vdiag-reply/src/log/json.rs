//! Cuts JSON Lines, arrays and indented objects into their entries. A torn entry takes no other with it.

use std::io::{self, BufRead};

use super::entry::{Entry, MOST_BYTES, NOT_TEXT, too_long, unreadable};
use crate::python_json;

const TORN: &str = "it is torn: its JSON breaks off";

pub(super) struct JsonEntries<R> {
    source: R,
    line: u64,
    /// Whether an array has been opened, and how many elements all arrays have had.
    is_in_an_array: bool,
    elements: u64,
    /// The entry so far. It stops growing just past the limit.
    bytes: Vec<u8>,
    has_failed: bool,
}

impl<R: BufRead> JsonEntries<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, line: 1, is_in_an_array: false, elements: 0, bytes: Vec::new(), has_failed: false }
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.source.fill_buf()?.first().copied())
    }

    /// Adds the bytes up to the first that `is_last`, which it gives too. `None` is the end of the log.
    fn take_through(&mut self, is_last: impl Fn(u8) -> bool) -> io::Result<Option<u8>> {
        loop {
            let buffer = self.source.fill_buf()?;
            let last = buffer.iter().position(|&byte| is_last(byte));
            let taken = &buffer[..last.map_or(buffer.len(), |last| last + 1)];
            let length = taken.len();
            let last = last.map(|last| buffer[last]);
            if self.bytes.len() <= MOST_BYTES {
                self.bytes.extend(taken);
            }
            self.source.consume(length);
            self.line += u64::from(last == Some(b'\n'));
            if last.is_some() || length == 0 {
                return Ok(last);
            }
        }
    }

    fn skip_while(&mut self, is_skipped: impl Fn(u8) -> bool) -> io::Result<Option<u8>> {
        while let Some(byte) = self.peek()?.filter(|&byte| is_skipped(byte)) {
            self.line += u64::from(byte == b'\n');
            self.source.consume(1);
        }
        self.peek()
    }

    /// Takes the rest of a string. Returns whether it is closed on its line.
    fn take_string(&mut self) -> io::Result<bool> {
        loop {
            match self.take_through(|byte| matches!(byte, b'"' | b'\\' | b'\n'))? {
                Some(b'"') => return Ok(true),
                Some(b'\\') if self.take_through(|_| true)? != Some(b'\n') => {}
                _ => return Ok(false),
            }
        }
    }

    /// Takes an object, a list or a string, or what there is of it.
    fn take_value(&mut self) -> io::Result<()> {
        let mut depth = 0;
        loop {
            match self.take_through(|byte| b"\"{}[]\n".contains(&byte))? {
                Some(b'"') if self.take_string()? => {}
                Some(b'{' | b'[') => depth += 1,
                Some(b'}' | b']') => depth -= 1,
                // An entry that is spread over lines is indented, so any other line is the next entry.
                Some(b'\n') if self.peek()?.is_some_and(|next| b" \t\r\n\"}]".contains(&next)) => {}
                _ => return Ok(()),
            }
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// Takes the next entry's bytes, and gives its number.
    fn take_entry(&mut self) -> io::Result<Option<u64>> {
        loop {
            self.bytes.clear();
            let Some(first) = self.skip_while(|byte| byte.is_ascii_whitespace() || byte == b',')? else {
                return Ok(None);
            };
            let line = self.line;
            match first {
                b'{' | b'[' | b'"' if self.is_in_an_array => {
                    self.elements += 1;
                    return self.take_value().map(|()| Some(self.elements));
                }
                b'{' => return self.take_value().map(|()| Some(line)),
                b']' if self.is_in_an_array => {
                    self.source.consume(1);
                    self.is_in_an_array = false;
                    continue;
                }
                _ if self.is_in_an_array => {
                    self.elements += 1;
                    self.take_through(|byte| b",]\n".contains(&byte))?;
                    self.is_in_an_array = self.bytes.pop_if(|last| b",]".contains(last)) != Some(b']');
                    return Ok(Some(self.elements));
                }
                b'[' => {
                    self.take_through(|_| true)?;
                    // A line of a program's log may begin with a time in brackets.
                    let next = self.skip_while(|byte| byte.is_ascii_whitespace())?;
                    self.is_in_an_array = next.is_some_and(|next| b"{[\"]".contains(&next));
                    if self.is_in_an_array {
                        continue;
                    }
                }
                _ => {}
            }
            self.take_through(|byte| byte == b'\n')?;
            if self.bytes.trim_ascii() != b"data: [DONE]" {
                return Ok(Some(line));
            }
        }
    }

    fn parse(&self) -> Result<serde_json::Value, String> {
        if self.bytes.len() > MOST_BYTES {
            return Err(too_long());
        }
        let text = std::str::from_utf8(&self.bytes).map_err(|error| error.error_len().map_or(TORN, |_| NOT_TEXT))?;
        // Joined files have a byte order mark in the middle, and a saved stream has the name of its events.
        let text = text.trim_start_matches('\u{FEFF}').trim_start_matches("data:").trim();
        match python_json::parse(text) {
            Ok(entry) => Ok(entry),
            Err(_) if text.contains('\0') => Err(NOT_TEXT.into()),
            Err(error) if error.is_eof() => Err(TORN.into()),
            Err(_) => Err("it is not JSON".into()),
        }
    }
}

impl<R: BufRead> Iterator for JsonEntries<R> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        if self.has_failed {
            return None;
        }
        match self.take_entry() {
            Ok(Some(number)) => Some(Entry { number, content: self.parse() }),
            Ok(None) if self.is_in_an_array => {
                self.has_failed = true;
                Some(Entry { number: self.elements + 1, content: Err("the array breaks off here".into()) })
            }
            Ok(None) => None,
            Err(error) => {
                self.has_failed = true;
                let number = if self.is_in_an_array { self.elements } else { self.line };
                Some(Entry { number, content: Err(unreadable(error)) })
            }
        }
    }
}
