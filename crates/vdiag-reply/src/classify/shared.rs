//! What several rules need.

use vdiag_record::{Outcome, Reason};

use super::Judgement;

/// Garbage that a rule has found.
pub(super) struct Garbage {
    pub(super) judgement: Judgement,
    pub(super) certainty: Certainty,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Certainty {
    /// A longer reply might turn out to be a long table or a leader.
    Doubtful,
    Sure,
    /// Every reply that begins so is garbage, however it goes on and ends.
    Hopeless,
}

impl Garbage {
    pub(super) fn sure(outcome: Outcome, reason: Reason) -> Self {
        Self { judgement: Judgement::new(outcome, reason), certainty: Certainty::Sure }
    }

    pub(super) fn doubtful(outcome: Outcome, reason: Reason) -> Self {
        Self { certainty: Certainty::Doubtful, ..Self::sure(outcome, reason) }
    }

    pub(super) fn hopeless(self) -> Self {
        Self { certainty: Certainty::Hopeless, ..self }
    }
}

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

/// Whether `c` belongs to a script without spaces, in which a few characters make a phrase.
pub(super) fn is_dense(c: char) -> bool {
    matches!(u32::from(c), 0xE00..=0xE7F | 0x3040..=0x30FF | 0x3400..=0x9FFF | 0xAC00..=0xD7AF | 0xF900..=0xFAFF | 0xFF66..=0xFF9F | 0x20000..)
        && c.is_alphabetic()
}

/// Whether rules, blanks and leaders are made of `c`.
pub(super) fn is_filler(c: char) -> bool {
    c.is_whitespace()
        || "._-=*#~+|:<[]()·…⋯•—–".contains(c)
        || matches!(c, '\u{2500}'..='\u{25FF}' | '☐' | '＿' | '・' | '．')
}
