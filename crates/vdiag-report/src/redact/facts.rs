//! Reduces free text to the fixed sentences that it matches. Nothing of the text itself comes out.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};
use vdiag_record::{Grades, Reason, Warning, Worded};

pub(super) const WITHHELD: &str = "[withheld]";

/// Phrases of the errors and logs of servers and libraries. They are reported as they stand here.
const PHRASES: &[&str] = &[
    "non-finite",
    "CUDA error",
    "cuBLAS",
    "out of memory",
    "illegal memory access",
    "GGML_ASSERT",
    "SIGSEGV",
    "SIGABRT",
    "Segmentation fault",
    "panic",
    "unexpectedly stopped",
    "EOF",
    "unsupported value: NaN",
    "token repeat limit",
    "Unexpected empty grammar stack",
    "Failed to parse input",
    "failed to decode",
    "failed to load",
    "truncating input prompt",
    "invalid option provided",
    "disabling multimodal projector offload",
    "CLIP using CPU",
    "CLIP using CUDA",
    "CLIP using Vulkan",
    "mtmd_backends: using CPU",
    "mtmd_backends: using CUDA",
    "mtmd_backends: using Vulkan",
];

static ANY_PHRASE: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(PHRASES.iter().map(|phrase| regex::escape(phrase))).expect("every phrase is escaped")
});

/// One ASCII glyph again and again, or one of a vocabulary's unused tokens.
static BARE_RUN: LazyLock<Regex> = LazyLock::new(|| {
    let letters: String = ('0'..='9').chain('A'..='Z').chain('a'..='z').map(|c| format!("|{c}{{8,}}")).collect();
    Regex::new(&format!(r"^\s*(?:[[:punct:]\s]*|(?:<unused\d{{1,4}}>|<pad>|<unk>)+{letters})\s*$"))
        .expect("it is valid")
});

/// `None` if `text` has no known phrase.
pub(super) fn phrases_in(text: &str) -> Option<String> {
    let found: Vec<&str> = ANY_PHRASE.matches(text).into_iter().map(|index| PHRASES[index]).collect();
    match found[..] {
        [] => None,
        [only] if only == text => Some(only.into()),
        _ => Some(format!("[withheld, but for: {}]", found.join("; "))),
    }
}

pub(super) fn reduced(text: &str) -> String {
    // A warning may quote a pattern, and a reason the glyph that repeats.
    let is_safe = text.parse::<Grades>().is_ok() || (!text.is_empty() && BARE_RUN.is_match(text));
    if is_safe { text.into() } else { phrases_in(text).unwrap_or(WITHHELD.into()) }
}

pub(super) fn reason(reason: &Option<Worded<Reason>>) -> Option<Worded<Reason>> {
    let reason = reason.as_ref()?;
    match reason.meaning() {
        Reason::Other { text } if phrases_in(&text).is_none() => Some(Reason::Withheld.into()),
        _ => Some(reason.reworded(reduced)),
    }
}

pub(super) fn warnings(warnings: &[Worded<Warning>]) -> Vec<Worded<Warning>> {
    let redacted = |warning: &Worded<Warning>| match warning.meaning() {
        Warning::Other { text } if phrases_in(&text).is_none() => Warning::Withheld.into(),
        _ => warning.reworded(reduced),
    };
    warnings.iter().map(redacted).collect()
}

/// A garbled reply may begin well, and a repeated word may be a name, so only a bare run of glyphs stays.
pub(super) fn reply(text: &str, is_a_glyph_run: bool) -> String {
    if text.is_empty() || (is_a_glyph_run && BARE_RUN.is_match(text)) { text } else { WITHHELD }.into()
}
