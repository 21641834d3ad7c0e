//! Numbers, names and commands as people read them.

use std::path::Path;

use vdiag_record::{CEILING, Number};

/// `text` with control characters, and those that reorder a line, written as escapes.
pub fn printable(text: &str) -> String {
    let show = |c: char| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(show).collect()
}

/// As [`printable`], but lines and tabs stay.
pub(crate) fn printable_lines(text: &str) -> String {
    text.split('\n')
        .map(|line| line.split('\t').map(printable).collect::<Vec<_>>().join("\t"))
        .collect::<Vec<_>>()
        .join("\n")
}

pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// A whole number with its thousands apart.
pub(crate) fn count(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// At least three significant digits.
pub(crate) fn amount(Number(value): Number) -> String {
    match value.abs() {
        size if !size.is_finite() => value.to_string(),
        0.0 => "0".into(),
        1e9.. | ..0.01 => format!("{value:.2e}"),
        99.95.. => count(value.abs().round() as u64),
        9.995.. => format!("{value:.1}"),
        1.0.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// `value` as a fraction of the ceiling, or nothing if it is not finite.
pub(crate) fn share(Number(value): Number) -> String {
    match value / CEILING {
        share if !share.is_finite() => String::new(),
        ..9.9995 => format!("{:.3}", value / CEILING),
        share => amount(Number(share)),
    }
}

pub(crate) fn percent(Number(fraction): Number) -> String {
    if fraction.is_finite() { format!("{}%", amount(Number(fraction * 100.0))) } else { fraction.to_string() }
}

pub(crate) fn size([width, height]: [u32; 2]) -> String {
    format!("{width}x{height}")
}

/// `a`, `a and b`, or `a, b and c`.
pub(crate) fn listed(names: &[&str]) -> String {
    match names {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}

/// As [`listed`], but after the first few it only counts.
pub(crate) fn listed_briefly(names: &[impl AsRef<str>]) -> String {
    const NAMED: usize = 8;
    let others = format!("{} more", names.len().saturating_sub(NAMED));
    let shown = names.iter().take(NAMED).map(AsRef::as_ref).chain((names.len() > NAMED).then_some(others.as_str()));
    listed(&Vec::from_iter(shown))
}

/// Whether two paths, as people typed them, can be one file. A relative one may be the end of a whole one.
pub(crate) fn may_be_one_file(one: &str, other: &str) -> bool {
    let [one, other] = [one, other].map(|path| Path::new(path.trim_start_matches("./")));
    one == other || (one.has_root() && one.ends_with(other)) || (other.has_root() && other.ends_with(one))
}

/// "1 word", "2 words".
pub(crate) fn count_of(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Text of a user or a server must not start a code span.
pub(crate) fn plain(text: &str) -> String {
    text.replace('`', "'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts() {
        let values = [0.0, 0.00123, 0.5, 3.256, 42.04, 99.99, 69_120.4, 3e12, f32::INFINITY, f32::NAN];
        let want = ["0", "1.23e-3", "0.500", "3.26", "42.0", "100", "69,120", "3.00e12", "inf", "NaN"];
        assert_eq!(values.map(|value| amount(Number(value))), want);
        assert_eq!([69_120.0, 7e6, f32::NAN].map(|value| share(Number(value))), ["1.055", "107", ""]);
    }

    #[test]
    fn escapes_cannot_reach_the_terminal() {
        assert_eq!(printable("a\x1b[2J\n\u{202E}é"), r"a\u{1b}[2J\n\u{202e}é");
    }
}
