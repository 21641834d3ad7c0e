//! JSON as Python writes it, with a bare NaN or half of a surrogate pair.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

static STRING_OR_NAN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*"|NaN|-?Infinity"#).expect("the pattern is valid"));
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)\\ud[89ab]..\\ud[c-f]..|(?<lone>\\ud[89a-f]..)|\\.").expect("the pattern is valid")
});

/// NaN and infinity become null, and a lone surrogate becomes U+FFFD.
pub(crate) fn parse(text: &str) -> serde_json::Result<Value> {
    let fix_escape = |escape: &Captures| escape.name("lone").map_or(&escape[0], |_| "\u{FFFD}").to_owned();
    let fix = |token: &Captures| {
        if token[0].starts_with('"') { ESCAPE.replace_all(&token[0], fix_escape).into_owned() } else { "null".into() }
    };
    serde_json::from_str(text)
        .or_else(|error| serde_json::from_str(&STRING_OR_NAN.replace_all(text, fix)).or(Err(error)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_what_is_not_json_changes() {
        let parsed = super::parse(r#"[NaN, -Infinity, "x: NaN", "\ud83d\ude00 \ud83d \\ud83d"]"#).unwrap();
        assert_eq!(parsed, json!([null, null, "x: NaN", "😀 \u{FFFD} \\ud83d"]));
    }
}
