//! What several rules need.

/// How a reply ended. A model that stopped by itself is seldom looping, so it gets more benefit of the doubt.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Stopped,
    Cut,
}

impl End {
    pub(super) fn pick<T>(self, if_cut: T, if_stopped: T) -> T {
        if self == Self::Cut { if_cut } else { if_stopped }
    }
}

/// Whether `text` is a row of a table or a piece of JSON or markup, which may rightly repeat.
pub(super) fn is_structured(text: &[char]) -> bool {
    text.iter().any(|c| matches!(c, '|' | '{' | '}' | '<' | '\t' | '&' | '│'))
}

/// The start of `unit`, quoted.
pub(super) fn quoted(unit: &[char]) -> String {
    let text: String = unit.iter().take(40).collect();
    format!("{:?}{}", if text.trim().is_empty() { &text } else { text.trim() }, if unit.len() > 40 { "…" } else { "" })
}
