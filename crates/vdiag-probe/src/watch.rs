//! Judges a reply on its way to someone else, who should get none of it if it is garbage.

use vdiag_record::Outcome;

use crate::ReplyParser;
use crate::classify::{Doubt, Judgement, could_be_on_a_page, examine_reply};
use crate::judge::{Ending, judge};
use crate::refusal::{blames_nan, tells_of_a_crash};

/// The pieces that are held back at least, and at most unless one of them repeats. Looks come at each doubling.
const FIRST_LOOK: u64 = 8;
const LAST_LOOK: u64 = 256;
/// From so many pieces on, a run of one of them is not waited out.
const LOOK_THAT_ENDS_A_RUN: u64 = 32;
/// A page may repeat itself and then end. So a repeat that it could have is held for so many pieces more.
const PATIENCE: u64 = 1024;
/// A token limit may cut a run of glyphs before the classifier would call it one.
const ODD_STREAK: u64 = 4;

/// What to do with the bytes that have come so far.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Flow {
    Hold,
    Pass,
    /// Only those before the latest, which end in a piece that may be the first of a run.
    PassEarlier,
    /// It is garbage, and the rest need not be read.
    Stop,
}

/// A reason not to pass a reply on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Alarm {
    pub outcome: Outcome,
    pub reason: String,
    pub sureness: Sureness,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Sureness {
    /// It counts only if NaN or a broken server confirms it.
    Unsure,
    /// It counts unless the model's output is shown to be finite.
    Likely,
    Sure,
}

impl Alarm {
    /// For a reply that never ended.
    pub fn sure(outcome: Outcome, reason: String) -> Self {
        Self { outcome, reason, sureness: Sureness::Sure }
    }
}

/// What a model with NaN repeats: one character, or a special token such as `<unused32>`.
fn is_a_glyph(piece: &str) -> bool {
    piece.starts_with(['<', '[']) || piece.chars().all(|glyph| piece.starts_with(glyph))
}

pub struct ReplyWatch {
    parser: ReplyParser,
    is_a_stream: bool,
    /// `None` once its start has been cleared.
    next_look: Option<u64>,
    /// The number of pieces at which it began to look hopeless. From then on all is held.
    hopeless_from: Option<u64>,
    is_stopped: bool,
}

impl ReplyWatch {
    pub fn new(status: u16, is_a_stream: bool) -> Self {
        Self {
            parser: ReplyParser::new(status),
            is_a_stream,
            next_look: Some(FIRST_LOOK),
            hopeless_from: None,
            is_stopped: false,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Flow {
        let pieces_before = self.parser.pieces;
        self.parser.feed(bytes);
        if self.next_look.is_some_and(|look| self.parser.pieces >= look) && !self.parser.finished {
            self.look_at_the_start();
        }
        if self.hopeless_from.is_none() && self.parser.is_running_away() {
            self.give_up_hope();
        }
        let parser = &self.parser;
        self.is_stopped |= !parser.finished && self.hopeless_from.is_some_and(|from| parser.pieces >= from + PATIENCE);
        let is_another_kind_of_stream = self.is_a_stream && !parser.understood && !parser.leftover.is_empty();
        // The last message is held until the whole reply has been judged, and a repeat until it ends.
        let is_sound = |choice: &ReplyParser| choice.streak.1 < 2 && !is_a_glyph(&choice.streak.0);
        let is_cleared = self.next_look.or(self.hopeless_from).is_none()
            && !parser.finished
            && parser.streak.1 < 2
            && parser.reply.error.is_none()
            && parser.other_choices.values().all(|choice| choice.finished || is_sound(choice));
        if self.is_stopped {
            Flow::Stop
        } else if is_another_kind_of_stream || (is_cleared && !is_a_glyph(&parser.streak.0)) {
            Flow::Pass
        } else if is_cleared && parser.pieces > pieces_before {
            Flow::PassEarlier
        } else {
            Flow::Hold
        }
    }

    fn look_at_the_start(&mut self) {
        let (examined, pieces) = (examine_reply(&self.parser.reply), self.parser.pieces);
        let outcome = examined.judgement.outcome;
        let is_sure = self.sureness_of_the_text() == Sureness::Sure;
        if is_sure && pieces >= if outcome == Outcome::GlyphRun { LOOK_THAT_ENDS_A_RUN } else { LAST_LOOK } {
            self.give_up_hope();
        }
        let is_odd = outcome != Outcome::Healthy || examined.doubt == Some(Doubt::Repeats);
        self.next_look = (is_odd && pieces < LAST_LOOK).then(|| (pieces + 1).next_power_of_two());
    }

    fn give_up_hope(&mut self) {
        let is_a_loop = examine_reply(&self.parser.reply).judgement.outcome == Outcome::Loop;
        self.is_stopped |= !is_a_loop && self.sureness_of_the_text() == Sureness::Sure;
        self.hopeless_from.get_or_insert(self.parser.pieces);
    }

    fn sureness_of_the_text(&self) -> Sureness {
        let (reply, examined) = (&self.parser.reply, examine_reply(&self.parser.reply));
        match examined.judgement.outcome {
            _ if examined.doubt.is_some() => Sureness::Unsure,
            Outcome::GlyphRun if could_be_on_a_page(&reply.text) && could_be_on_a_page(&reply.thinking) => {
                Sureness::Likely
            }
            // A sheet of labels or a checklist repeats itself too, and then ends.
            Outcome::Loop if self.parser.finished && !reply.was_cut() => Sureness::Unsure,
            Outcome::GlyphRun | Outcome::Loop | Outcome::Gibberish => Sureness::Sure,
            _ => Sureness::Unsure,
        }
    }

    /// Whether the server has said that the reply is over, or it was stopped as garbage.
    pub fn is_complete(&self) -> bool {
        self.parser.finished || self.is_stopped
    }

    /// Whether nothing more is to come: no other choice, and no counts.
    pub fn is_closed(&self) -> bool {
        self.parser.closed || self.is_stopped
    }

    /// Whether the server sent an error of its own.
    pub fn has_an_error(&self) -> bool {
        self.parser.reply.error.is_some() || self.parser.reply.status >= Some(400)
    }

    /// Takes the end of the body. `Ok` has the outcome of a reply that can be passed on.
    pub fn end(&mut self) -> Result<Outcome, Alarm> {
        self.parser.finish();
        let (parser, reply) = (&self.parser, &self.parser.reply);
        let ending = if self.is_stopped { Ending::RanAway } else { Ending::Clean };
        let Judgement { outcome, reason } = judge(parser, &ending, u64::MAX);
        let alarm = |outcome, sureness| {
            let reason =
                reason.clone().unwrap_or_else(|| "it ends in a repeat, or has NaN as a log-probability".into());
            Err(Alarm { outcome, reason, sureness })
        };
        let error = reply.error.as_deref().unwrap_or(&parser.leftover);
        let is_torn = self.is_a_stream && !self.has_an_error() && parser.leftover.is_empty();
        match outcome {
            _ if self.is_stopped || (self.has_an_error() && blames_nan(error)) => alarm(outcome, Sureness::Sure),
            Outcome::Crash if is_torn || (self.has_an_error() && tells_of_a_crash(error)) => {
                alarm(outcome, Sureness::Sure)
            }
            Outcome::Crash | Outcome::Hang if self.has_an_error() => alarm(outcome, Sureness::Unsure),
            Outcome::Empty if reply.was_cut() => alarm(outcome, Sureness::Unsure),
            Outcome::GlyphRun | Outcome::Loop | Outcome::Gibberish => alarm(outcome, self.sureness_of_the_text()),
            Outcome::Healthy
                if parser.nan_logprob == Some(true) || (parser.streak.1 >= ODD_STREAK && reply.was_cut()) =>
            {
                alarm(Outcome::GlyphRun, Sureness::Unsure)
            }
            _ => Ok(outcome),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// How many pieces were passed on as they came, and how it ended.
    fn watched(pieces: &[&str], done_reason: Option<&str>) -> (usize, Result<Outcome, Sureness>) {
        let (mut watch, mut passed) = (ReplyWatch::new(200, true), 0);
        let last = done_reason.map(|reason| json!({"done": true, "done_reason": reason}));
        let lines = pieces.iter().map(|piece| json!({"message": {"content": piece}, "done": false})).chain(last);
        for (line, count) in lines.zip(1..) {
            match watch.feed(format!("{line}\n").as_bytes()) {
                Flow::Pass => passed = count,
                Flow::PassEarlier => passed = count - 1,
                Flow::Hold => {}
                Flow::Stop => break,
            }
        }
        (passed, watch.end().map_err(|alarm| alarm.sureness))
    }

    fn sentence() -> Vec<&'static str> {
        "The page shows a table of prices, with a total in its last row.".split_inclusive(' ').collect()
    }

    #[test]
    fn a_sound_reply_flows_from_its_eighth_piece() {
        assert_eq!(watched(&sentence()[..7], Some("stop")), (0, Ok(Outcome::Healthy)));
        assert_eq!(watched(&sentence(), Some("stop")), (sentence().len(), Ok(Outcome::Healthy)));
    }

    #[test]
    fn single_characters_flow_one_piece_behind() {
        let text = Vec::from_iter("这张图片显示了一份价格表和印章".split_inclusive(|_| true));
        assert_eq!(watched(&text, Some("stop")), (text.len() - 1, Ok(Outcome::Healthy)));
    }

    #[test]
    fn no_glyph_of_a_run_is_passed_on_even_if_it_begins_late() {
        for glyph in ["?", "!", " the", "<unused32>", "@"] {
            assert_eq!(watched(&[glyph; 31], None), (0, Err(Sureness::Sure)), "{glyph}");
            let late = [sentence(), vec![glyph; 500]].concat();
            let passed = sentence().len() + usize::from(glyph == " the");
            assert_eq!(watched(&late, Some("length")), (passed, Err(Sureness::Sure)), "{glyph}");
        }
    }

    #[test]
    fn zeros_and_dots_need_more_evidence_and_pass_once_text_follows() {
        for glyph in ["0", "."] {
            assert_eq!(watched(&[glyph; 31], None), (0, Err(Sureness::Likely)));
            let page = [vec![glyph; 20], vec!["\n"], sentence()].concat();
            assert_eq!(watched(&page, Some("stop")), (page.len(), Ok(Outcome::Healthy)));
        }
    }

    #[test]
    fn a_repeat_that_ends_by_itself_is_not_sure_to_be_garbage() {
        let labels =
            |count: usize| Vec::from_iter("FRAGILE - HANDLE WITH CARE\n".split_inclusive(' ').cycle().take(5 * count));
        assert_eq!(watched(&labels(24), Some("stop")).1, Err(Sureness::Unsure));
        assert_eq!(watched(&labels(24), Some("length")).1, Err(Sureness::Sure));
        assert_eq!(watched(&labels(2000), Some("stop")).1, Err(Sureness::Sure));
        assert_eq!(watched(&["0"; 600], Some("stop")), (0, Err(Sureness::Likely)));
    }

    #[test]
    fn no_glyph_is_passed_on_from_a_tool_call_another_choice_or_the_responses_api() {
        let delta = |index: u32, delta| json!({"choices": [{"index": index, "delta": delta}]});
        for glyph in [
            delta(0, json!({"tool_calls": [{"function": {"arguments": "!"}}]})),
            delta(1, json!({"content": "!"})),
            json!({"type": "response.output_text.delta", "delta": "!"}),
        ] {
            let mut watch = ReplyWatch::new(200, true);
            let mut feed = |event: &serde_json::Value| watch.feed(format!("data: {event}\n\n").as_bytes());
            let flows = Vec::from_iter(sentence().iter().map(|word| feed(&delta(0, json!({"content": word})))));
            assert_eq!(flows.last(), Some(&Flow::Pass));
            assert!(feed(&glyph) != Flow::Pass && (0..100).all(|_| matches!(feed(&glyph), Flow::Hold | Flow::Stop)));
            feed(&json!({"choices": [{"finish_reason": "length"}]}));
            assert!(!watch.is_closed() || watch.is_stopped);
            assert_eq!(watch.end().map_err(|alarm| alarm.sureness), Err(Sureness::Sure), "{glyph}");
        }
    }

    #[test]
    fn a_torn_stream_is_a_crash_and_an_ordinary_error_is_not_sure_to_be_one() {
        assert_eq!(watched(&sentence()[..3], None), (0, Err(Sureness::Sure)));
        let errors =
            [(500, "CUDA error", Some(Sureness::Sure)), (500, "no", Some(Sureness::Unsure)), (400, "no", None)];
        for (status, error, expected) in errors {
            let mut watch = ReplyWatch::new(status, false);
            assert_eq!(watch.feed(json!({"error": error}).to_string().as_bytes()), Flow::Hold);
            assert_eq!(watch.end().err().map(|alarm| alarm.sureness), expected);
        }
    }
}
