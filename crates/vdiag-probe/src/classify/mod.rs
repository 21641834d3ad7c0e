//! Tells a healthy reply from garbage, by its text alone.

mod counting;
mod cycle;
mod judgement;
mod repeats;
mod salad;
mod shared;
mod special;

use vdiag_record::Outcome;

pub(crate) use self::cycle::repetition;
pub use self::judgement::Judgement;
use self::shared::End;

/// A reply goes wrong toward its end, so only this many of its last characters are searched.
const WINDOW: usize = 8000;

/// Judges `text`. `finish_reason` is the server's, such as `stop` or `length`, if it gave one.
pub fn classify(text: &str, finish_reason: Option<&str>) -> Judgement {
    let stopped =
        |reason: &str| ["stop", "eos", "end_turn", "tool"].iter().any(|word| reason.to_lowercase().contains(word));
    let end = if finish_reason.is_some_and(stopped) { End::Stopped } else { End::Cut };
    if is_blank(&text.replacen("<think>", "", 1).replacen("</think>", "", 1)) {
        return Judgement::new(Outcome::Empty, "the reply holds no text");
    }
    let text = &text[text.char_indices().nth_back(WINDOW).map_or(0, |(start, _)| start)..];
    let chars: Vec<char> = text.chars().collect();
    (replacement_characters(&chars))
        .or_else(|| special::spam(text))
        .or_else(|| repeats::run(&chars, end))
        .or_else(|| counting::counting_loop(&chars, end))
        .or_else(|| salad::token_salad(&chars))
        .or_else(|| repeats::reshuffled(&chars, end))
        .unwrap_or(Judgement::HEALTHY)
}

/// Judges a reply that may have a thinking field. An answer that sits there is not empty.
pub fn classify_with_thinking(text: &str, thinking: &str, finish_reason: Option<&str>) -> Judgement {
    match (is_blank(text), is_blank(thinking)) {
        (_, true) => classify(text, finish_reason),
        (true, false) => classify(thinking, finish_reason),
        (false, false) => match classify(text, finish_reason) {
            Judgement { outcome: Outcome::Healthy, .. } => classify(thinking, Some("stop")),
            garbage => garbage,
        },
    }
}

/// Whether an unfinished reply is past saving: it was repeating itself half way through, and still is.
pub(crate) fn runs_away(text: &str) -> bool {
    const SHORTEST: usize = 400;
    let first_half = &text[..(0..=text.len() / 2).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0)];
    let repeats = |text: &str| classify(text, None).outcome != Outcome::Healthy;
    text.chars().count() >= SHORTEST && repeats(first_half) && repeats(text)
}

fn is_blank(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_whitespace() || c.is_control() || matches!(c, '\u{200B}'..='\u{200F}' | '\u{2060}' | '\u{FEFF}'))
}

fn replacement_characters(chars: &[char]) -> Option<Judgement> {
    let visible: Vec<char> = chars.iter().copied().filter(|c| !c.is_whitespace()).collect();
    let count = |chars: &[char]| chars.iter().filter(|&&c| c == char::REPLACEMENT_CHARACTER).count();
    let (all, at_the_end) = (count(&visible), count(&visible[visible.len().saturating_sub(40)..]));
    let many = all == visible.len() || (all >= 5 && 5 * all >= visible.len()) || at_the_end >= 12;
    many.then(|| {
        Judgement::new(Outcome::Gibberish, format!("{all} replacement characters, from bytes that are not text"))
    })
}
