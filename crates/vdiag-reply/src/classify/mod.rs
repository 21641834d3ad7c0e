//! Tells a healthy reply from garbage, by its text alone.

mod counting;
mod cycle;
mod features;
mod judgement;
mod language;
mod listing;
mod novelty;
mod repeats;
mod runs;
mod scraps;
mod shared;
mod special;
mod template;
mod words;

use vdiag_record::{Outcome, Reason, Reply};

pub use self::cycle::repetition;
pub use self::judgement::Judgement;
use self::novelty::Pieces;
use self::repeats::Repeats;
use self::shared::{Certainty, End, Garbage};

/// Only this many last characters are searched. It is more than a reply from a server may have.
const WINDOW: usize = 1 << 19;
/// The log-odds of salad from which a reply is garbage, if it was cut and if it stopped by itself.
const SALAD_ODDS: [f32; 2] = [1.5, 5.0];
/// So far on either side of that, log-probabilities are worth asking for.
const ODDS_IN_DOUBT: f32 = 3.0;
/// So many oddities make a short reply garbage, if it was cut and if it stopped by itself. Sound text may have one.
const ODDITIES: [usize; 2] = [2, 3];
/// A reply with up to so many times the different pieces of a loop may be the start of one.
const CLOSE_TO_A_LOOP: f64 = 1.5;

/// A judgement, and what asking again could settle.
pub struct Examined {
    pub judgement: Judgement,
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    /// It was cut in what may be a loop, or a table or a leader.
    Repeats,
    /// It may be salad, or an unusual text, or it is too short to tell.
    Language,
    /// It was cut before the model had stopped thinking.
    Thinking,
}

/// Judges `text`. `finish_reason` is the server's, such as `stop` or `length`, if it gave one.
pub fn classify(text: &str, finish_reason: Option<&str>) -> Judgement {
    examine(text, end_of(finish_reason)).judgement
}

pub fn examine_reply(reply: &Reply) -> Examined {
    let mut examined =
        examine_parts(&[&reply.thinking, &reply.text, &reply.tool_calls], end_of(reply.finish_reason.as_deref()));
    let is_odd = || scraps::has_little_for_its_tokens(reply) || scraps::begins_with_a_stray_token(reply);
    if examined.judgement.outcome == Outcome::Healthy && is_odd() {
        examined.doubt.get_or_insert(Doubt::Language);
    }
    let judgement = match examined.judgement.outcome {
        _ if !reply.has_only_thinking() || !reply.was_cut() => return examined,
        Outcome::Healthy => examined.judgement,
        Outcome::Empty => Judgement::new(Outcome::NotMeasured, Reason::HiddenThinking),
        _ => return examined,
    };
    Examined { judgement, doubt: Some(Doubt::Thinking) }
}

/// Whether an unfinished reply is past saving. Whatever follows, [`classify`] would not pass it.
pub(crate) fn runs_away(text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    Repeats::of(&text).hopeless().or_else(|| Pieces::of(&text).hopeless()).is_some()
}

/// Whether `text` has only digits, rules and leaders, of which a page may have a long run.
pub fn could_be_on_a_page(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_digit() || c == ',' || shared::is_filler(c))
}

fn end_of(finish_reason: Option<&str>) -> End {
    let stopped = |reason: &str| {
        ["stop", "eos", "end_turn", "tool", "function"].iter().any(|word| reason.to_lowercase().contains(word))
    };
    if finish_reason.is_some_and(stopped) { End::Stopped } else { End::Cut }
}

/// `parts` are in the order that a model writes them, so only the last can have been cut.
fn examine_parts(parts: &[&str], end: End) -> Examined {
    let mut written = parts.iter().rev().filter(|part| !is_blank(part));
    let last = examine(written.next().unwrap_or(&""), end);
    let is_garbage = |examined: &Examined| examined.judgement.outcome != Outcome::Healthy;
    if is_garbage(&last) {
        last
    } else {
        written.map(|part| examine(part, End::Stopped)).find(is_garbage).unwrap_or(last)
    }
}

fn examine(text: &str, end: End) -> Examined {
    if is_blank(&text.replacen("<think>", "", 1).replacen("</think>", "", 1)) {
        return Examined { judgement: Judgement::new(Outcome::Empty, Reason::NoText), doubt: None };
    }
    let text = &text[text.char_indices().nth_back(WINDOW).map_or(0, |(start, _)| start)..];
    let chars: Vec<char> = text.chars().collect();
    let repeats = Repeats::of(&chars);
    let pieces = Pieces::of(&chars);
    let exact = (replacement_characters(&chars))
        .or_else(|| special::spam(text))
        .or_else(|| repeats.hopeless())
        .or_else(|| repeats.stuck(end))
        .or_else(|| counting::counting_loop(&chars, end))
        .or_else(|| template::misfit(text, end));
    if let Some(finding) = exact {
        return found(finding, end);
    }

    let salad_odds = if pieces.ends_in_records() { None } else { language::salad_odds(&chars) };
    let above_the_limit = salad_odds.map(|odds| odds - end.pick(SALAD_ODDS[0], SALAD_ODDS[1]));
    let odd_language = above_the_limit.filter(|odds| odds.abs() < ODDS_IN_DOUBT).map(|_| Doubt::Language);
    let is_salad = above_the_limit > Some(0.0);
    match pieces.hopeless().or_else(|| pieces.stuck_at_the_end(end, 1.0)) {
        Some(finding) if is_salad => return Examined { judgement: finding.judgement, doubt: None },
        Some(finding) => return found(finding, end),
        None if is_salad => {
            let judgement = Judgement::new(Outcome::Gibberish, Reason::Salad);
            return Examined { judgement, doubt: odd_language };
        }
        None => {}
    }
    if let Some(finding) = words::mangled(text) {
        return found(finding, end);
    }
    let oddities = scraps::oddities(&chars);
    let may_be_scraps = (oddities > 0 && end == End::Cut).then_some(Doubt::Language);
    if oddities >= end.pick(ODDITIES[0], ODDITIES[1]) {
        return Examined { judgement: Judgement::new(Outcome::Gibberish, Reason::Scraps), doubt: may_be_scraps };
    }
    let may_be_a_loop =
        end == End::Cut && (repeats.may_be_starting() || pieces.stuck_at_the_end(end, CLOSE_TO_A_LOOP).is_some());
    let doubt = odd_language.or(may_be_a_loop.then_some(Doubt::Repeats)).or(may_be_scraps);
    Examined { judgement: Judgement::HEALTHY, doubt }
}

fn found(Garbage { judgement, certainty }: Garbage, end: End) -> Examined {
    Examined { judgement, doubt: (certainty == Certainty::Doubtful && end == End::Cut).then_some(Doubt::Repeats) }
}

fn is_blank(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_whitespace() || c.is_control() || matches!(c, '\u{200B}'..='\u{200F}' | '\u{2060}' | '\u{FEFF}'))
}

fn replacement_characters(chars: &[char]) -> Option<Garbage> {
    let visible: Vec<char> = chars.iter().copied().filter(|c| !c.is_whitespace()).collect();
    let count = |chars: &[char]| chars.iter().filter(|&&c| c == char::REPLACEMENT_CHARACTER).count();
    let all = count(&visible);
    let at_the_end = count(&visible[visible.len().saturating_sub(40)..]);
    let many = all == visible.len() || (all >= 5 && 5 * all >= visible.len()) || at_the_end >= 12;
    many.then(|| Garbage::sure(Outcome::Gibberish, Reason::ReplacementCharacters { count: all }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_stretch() -> impl Strategy<Value = String> {
        let units = [
            "?",
            " the",
            ". ",
            "| | |\n",
            "0, ",
            "It is a cat. ",
            "<td>a</td>",
            "\n",
            "猫",
            "\n10:00:01 the worker has started",
            "\nlet a = b.c;",
            " of is",
            " is of a",
            "7",
        ];
        (prop::sample::select(units.to_vec()), 1..300usize).prop_map(|(unit, times)| unit.repeat(times))
    }

    proptest! {
        #[test]
        fn no_reply_that_vdiag_hangs_up_on_would_pass_whole(parts in prop::collection::vec(any_stretch(), 1..6), cut: prop::sample::Index) {
            let whole: Vec<char> = (parts.concat() + "\n\nThat is all that the page shows.").chars().collect();
            let start: String = whole[..cut.index(whole.len())].iter().collect();
            if runs_away(&start) {
                prop_assert_ne!(classify(&whole.iter().collect::<String>(), Some("stop")).outcome, Outcome::Healthy);
            }
        }
    }

    fn doubt_about(text: &str, tokens: u64) -> Option<Doubt> {
        let finish_reason = Some("length".into());
        let reply = Reply { text: text.into(), finish_reason, completion_tokens: Some(tokens), ..Reply::default() };
        examine_reply(&reply).doubt
    }

    #[test]
    fn a_cut_reply_that_is_too_short_to_judge_is_in_doubt() {
        for (text, tokens) in [("\n: of", 4), (" -", 24), (" priv\n \n so", 16)] {
            assert_eq!(doubt_about(text, tokens), Some(Doubt::Language), "{text:?}");
        }
        for (text, tokens) in [("4", 1), ("Yes.", 2), ("-3", 2), ("Red circle", 31), ("{\"a\": 1}", 12), ("赤い円", 12)]
        {
            assert_eq!(doubt_about(text, tokens), None, "{text:?}");
        }
    }

    #[test]
    fn a_long_table_is_read_to_its_end() {
        let table: String =
            (1..=120).map(|month| format!("| {month} | 250.00 | {}.00 |\n", 30_000 - 250 * month)).collect();
        assert_eq!(classify(&table, Some("stop")), Judgement::HEALTHY);
        assert!((0..table.len()).step_by(50).all(|end| !runs_away(&table[..end])));
    }
}
