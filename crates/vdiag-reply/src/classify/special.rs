//! Control tokens that leak into the text in numbers.

use vdiag_record::{Outcome, Reason};

use super::shared::Garbage;

/// The bare names of control tokens. Grounding tokens such as `<|box_start|>` are judged by density alone.
const NAMES: [&str; 18] = [
    "pad",
    "unk",
    "unused",
    "s",
    "eos",
    "bos",
    "eot",
    "eop",
    "sop",
    "mask",
    "gmask",
    "sep",
    "cls",
    "image",
    "img_context",
    "extra_id",
    "think",
    "inst",
];
const NAME_PARTS: [&str; 7] = ["_of_", "token", "reserved", "placeholder", "0x", "im_", "dummy"];
const LONGEST: usize = 48;

pub(super) fn spam(text: &str) -> Option<Garbage> {
    let mut streak = 0;
    let mut longest = 0;
    let mut all = Vec::new();
    let mut at = 0;
    let mut last_end = 0;
    while let Some(start) = text[at..].find(['<', '[']).map(|offset| at + offset) {
        at = start + 1;
        let Some(token) = control_token(&text[start..]) else { continue };
        streak = if text[last_end..start].chars().any(char::is_alphanumeric) { 1 } else { streak + 1 };
        longest = longest.max(streak);
        all.push(token);
        (at, last_end) = (start + token.len(), start + token.len());
    }
    let share = all.iter().map(|token| token.len()).sum::<usize>() as f64 / text.trim().len() as f64;
    let is_grounded =
        all.iter().any(|token| ["box", "ref", "det", "point", "quad"].iter().any(|word| token.contains(word)))
            && text.chars().any(|c| c.is_ascii_digit());
    let has_only_unused = all.len() >= 3
        && all.iter().all(|token| ["unused", "pad", "unk", "reserved"].iter().any(|word| token.contains(word)));
    if !(has_only_unused && share > 0.6
        || longest >= 8 && share > 0.25
        || share > 0.99
        || !is_grounded && all.len() >= 5 && share > 0.6)
    {
        return None;
    }
    let outcome = if all.iter().all(|token| *token == all[0]) { Outcome::GlyphRun } else { Outcome::Gibberish };
    Some(Garbage::sure(outcome, Reason::ControlTokens { count: all.len(), example: all[all.len() - 1].into() }))
}

/// The control token that `text` starts with.
fn control_token(text: &str) -> Option<&str> {
    let close = if text.starts_with('<') { '>' } else { ']' };
    let (end, _) =
        text.char_indices().take(LONGEST).skip(1).find(|&(_, c)| c == close || c == '<' || c.is_whitespace())?;
    let inside = text[1..end].to_lowercase();
    let name = inside.trim_start_matches('/').trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
    let is_control = match close {
        // An OCR model gives four or eight of these for each line.
        '>' if inside.starts_with("|loc") => false,
        '>' => {
            inside.starts_with(['|', '｜'])
                || NAMES.contains(&name)
                || NAME_PARTS.iter().any(|part| inside.contains(part))
        }
        _ => NAMES.contains(&name) && name.len() > 1 || name.starts_with("control") || name.starts_with("img"),
    };
    (is_control && text[end..].starts_with(close)).then(|| &text[..=end])
}
