//! Judges a reply on its way to someone else, who should get none of it if it is garbage.

use std::collections::BTreeMap;

use vdiag_record::{Outcome, Reason};

use crate::ReplyParser;
use crate::classify::{Doubt, Judgement, classify, could_be_on_a_page, examine_reply};
use crate::judge::{TransferEnd, judge};
use crate::refusal::{blames_nan, tells_of_a_crash};

/// The pieces that are held back at least, and at most unless one of them repeats. Looks come at each doubling.
const FIRST_LOOK: u64 = 8;
const LAST_LOOK: u64 = 256;
/// So many equal pieces from the first on are how NaN looks.
const SHORT_RUN: u64 = 32;
/// No sound text has so many equal pieces in a row.
const LONG_RUN: u64 = 1024;
/// A page may repeat itself and then end, so a reply that looks hopeless is held for so many pieces more.
const LONGEST_PAGE: u64 = 8192;
/// So many last characters show whether it still looks hopeless then.
const TAIL: usize = 4096;
/// A token limit may cut a run of glyphs before the classifier would call it one.
const ODD_STREAK: u64 = 4;
/// No leader or rule has so many equal pieces. If they follow sound text, the first token shows nothing about them.
const LONGEST_LEADER: u64 = 128;

/// Whether a reply that is one glyph from its first token on is waited out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Patience {
    Short,
    Long,
}

/// What to do with the bytes that have come so far. Of several choices, the last in this order counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    Pass,
    /// Only those before the latest, which end in a piece that may be the first of a run.
    PassEarlier,
    Hold,
    /// It is garbage, and the rest need not be read.
    Stop,
}

/// A reason not to pass a reply on.
#[derive(Clone, Debug, PartialEq)]
pub struct Alarm {
    pub outcome: Outcome,
    pub reason: Reason,
    pub sureness: Sureness,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sureness {
    /// It counts only if NaN or a broken server confirms it.
    Unsure,
    /// It counts unless the model's output is shown to be finite.
    Likely,
    Sure,
}

impl Alarm {
    /// For a reply that never ended.
    pub fn sure(outcome: Outcome, reason: Reason) -> Self {
        Self { outcome, reason, sureness: Sureness::Sure }
    }
}

/// What a model with NaN repeats: one character, or a special token such as `<unused32>`.
fn is_a_glyph(piece: &str) -> bool {
    piece.starts_with(['<', '[']) || piece.chars().all(|glyph| piece.starts_with(glyph))
}

/// Whether all of a short reply is what NaN decodes to, and no answer to a question begins with.
fn is_no_answer(text: &str) -> bool {
    let is_all = |glyph: char| text.starts_with(glyph) && text.chars().all(|other| other == glyph);
    ['?', '!', '@', '.'].into_iter().any(is_all)
        || ["<unused", "<pad>", "<unk>"].iter().any(|token| text.starts_with(token))
}

fn is_one_run(choice: &ReplyParser) -> bool {
    choice.streak.1 + 1 >= choice.pieces
}

/// For a choice that has ended, or else as if its token limit had just cut it.
fn sureness_of_the_text(choice: &ReplyParser) -> Sureness {
    let reply = &choice.reply;
    let examined = examine_reply(reply);
    let has_ended_by_itself = match reply.finish_reason {
        Some(_) => !reply.was_cut(),
        // Some APIs never say why.
        None => choice.finished && examined.judgement.outcome != Outcome::GlyphRun,
    };
    match examined.judgement.outcome {
        _ if has_ended_by_itself => Sureness::Unsure,
        _ if choice.streak.1 >= LONGEST_LEADER && !is_one_run(choice) => Sureness::Sure,
        _ if examined.doubt.is_some() => Sureness::Unsure,
        Outcome::GlyphRun if could_be_on_a_page(&reply.text) && could_be_on_a_page(&reply.thinking) => Sureness::Likely,
        // NaN decodes to no text in transformers and vLLM, but so does thinking that the server hides.
        Outcome::Empty => Sureness::Likely,
        Outcome::GlyphRun | Outcome::Loop | Outcome::Gibberish => Sureness::Sure,
        _ => Sureness::Unsure,
    }
}

/// How far one of a reply's choices has been cleared.
struct ChoiceWatch {
    /// `None` once its start has been cleared.
    next_look: Option<u64>,
    /// The number of pieces at which it began to look hopeless. From then on all is held.
    hopeless_from: Option<u64>,
    /// Known once it has ended.
    is_sound: Option<bool>,
}

impl Default for ChoiceWatch {
    fn default() -> Self {
        Self { next_look: Some(FIRST_LOOK), hopeless_from: None, is_sound: None }
    }
}

impl ChoiceWatch {
    fn flow(&mut self, choice: &mut ReplyParser) -> Flow {
        if choice.finished {
            let judge = || examine_reply(&choice.reply).judgement.outcome == Outcome::Healthy;
            return if *self.is_sound.get_or_insert_with(judge) { Flow::Pass } else { Flow::Hold };
        }
        if self.next_look.is_some_and(|look| choice.pieces >= look) {
            self.look_at_the_start(choice);
        }
        if self.hopeless_from.is_none() && choice.is_running_away() {
            self.hopeless_from = Some(choice.pieces);
        }
        if choice.streak.1 >= LONG_RUN || self.is_past_any_page(choice) {
            Flow::Stop
        } else if self.next_look.is_some() || self.hopeless_from.is_some() || choice.streak.1 > 1 {
            Flow::Hold
        } else if is_a_glyph(&choice.streak.0) {
            Flow::PassEarlier
        } else {
            Flow::Pass
        }
    }

    fn look_at_the_start(&mut self, choice: &ReplyParser) {
        let examined = examine_reply(&choice.reply);
        let is_odd = examined.judgement.outcome != Outcome::Healthy || examined.doubt == Some(Doubt::Repeats);
        self.next_look = None;
        if is_odd && choice.pieces < LAST_LOOK {
            self.next_look = Some((choice.pieces + 1).next_power_of_two());
        } else if is_odd && sureness_of_the_text(choice) == Sureness::Sure {
            self.hopeless_from.get_or_insert(choice.pieces);
        }
    }

    fn is_past_any_page(&mut self, choice: &ReplyParser) -> bool {
        if self.hopeless_from.is_none_or(|from| choice.pieces < from + LONGEST_PAGE) {
            return false;
        }
        self.hopeless_from = Some(choice.pieces);
        let reply = &choice.reply;
        let written = [&reply.tool_calls, &reply.text].into_iter().find(|text| !text.is_empty());
        let text = written.unwrap_or(&reply.thinking);
        let tail = &text[text.char_indices().nth_back(TAIL).map_or(0, |(start, _)| start)..];
        classify(tail, None).outcome != Outcome::Healthy
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stopped {
    /// More patience might have seen it end well.
    Early,
    ForGood,
}

pub struct ReplyWatch {
    parser: ReplyParser,
    is_a_stream: bool,
    patience: Patience,
    choices: BTreeMap<u64, ChoiceWatch>,
    stopped: Option<Stopped>,
}

impl ReplyWatch {
    pub fn new(status: u16, is_a_stream: bool, patience: Patience) -> Self {
        Self { parser: ReplyParser::new(status), is_a_stream, patience, choices: BTreeMap::new(), stopped: None }
    }

    fn all_choices(&self) -> impl Iterator<Item = &ReplyParser> {
        [&self.parser].into_iter().chain(self.parser.other_choices.values())
    }

    fn pieces(&self) -> u64 {
        self.all_choices().map(|choice| choice.pieces).sum()
    }

    fn choices_in_a_run(&self) -> impl Iterator<Item = &ReplyParser> {
        self.all_choices().filter(|choice| !choice.finished && choice.streak.1 >= SHORT_RUN)
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Flow {
        let pieces_before = self.pieces();
        self.parser.feed(bytes);
        if self.is_a_stream && !self.parser.understood && !self.parser.leftover.is_empty() {
            // It is a kind of stream that vdiag cannot read.
            return Flow::Pass;
        }
        // The last message is held until the whole reply has been judged.
        if self.is_complete() || self.parser.closed || self.parser.reply.error.is_some() {
            return Flow::Hold;
        }
        let mut flow = self.choices.entry(0).or_default().flow(&mut self.parser);
        for (&index, choice) in &mut self.parser.other_choices {
            flow = flow.max(self.choices.entry(index).or_default().flow(choice));
        }
        let looks_like_nan = |choice: &ReplyParser| is_one_run(choice) && !could_be_on_a_page(&choice.streak.0);
        if flow == Flow::Stop {
            self.stopped = Some(Stopped::ForGood);
        } else if self.patience == Patience::Short && self.choices_in_a_run().any(looks_like_nan) {
            self.stopped = Some(Stopped::Early);
            flow = Flow::Stop;
        } else if flow == Flow::PassEarlier && self.pieces() == pieces_before {
            flow = Flow::Hold;
        }
        flow
    }

    /// For a server that is known to be broken, on which no run is worth waiting out. Returns whether there was one.
    pub fn stop_any_run(&mut self) -> bool {
        if self.choices_in_a_run().next().is_some() {
            self.stopped = Some(Stopped::ForGood);
        }
        self.stopped.is_some()
    }

    /// Whether only [`Patience::Short`] stopped it.
    pub fn was_stopped_early(&self) -> bool {
        self.stopped == Some(Stopped::Early)
    }

    /// Whether the server has said that every choice is over, or it was stopped as garbage.
    pub fn is_complete(&self) -> bool {
        self.is_closed() || self.all_choices().all(|choice| choice.finished)
    }

    /// Whether nothing more is to come: no other choice, and no counts.
    pub fn is_closed(&self) -> bool {
        self.parser.closed || self.stopped.is_some()
    }

    /// Whether the server sent an error of its own.
    pub fn has_an_error(&self) -> bool {
        self.parser.reply.error.is_some() || self.parser.reply.status >= Some(400)
    }

    /// Takes the end of the body. `Ok` has the outcome of a reply that can be passed on.
    pub fn end(&mut self) -> Result<Outcome, Alarm> {
        self.parser.finish();
        let parser = &self.parser;
        let reply = &self.parser.reply;
        let is_stopped = self.stopped.is_some();
        let ending = if is_stopped { TransferEnd::RanAway } else { TransferEnd::Clean };
        let Judgement { outcome, reason } = judge(parser, &ending, u64::MAX);
        let alarm = |outcome, sureness| {
            let reason = reason.clone().unwrap_or(Reason::EndsInARepeat);
            Err(Alarm { outcome, reason, sureness })
        };
        let error = reply.error.as_deref().unwrap_or(&parser.leftover);
        let is_torn = self.is_a_stream && !self.has_an_error() && parser.leftover.is_empty();
        let is_cut_in_a_run = reply.was_cut() && (parser.streak.1 >= ODD_STREAK || is_no_answer(&reply.text));
        match outcome {
            Outcome::Healthy if is_stopped => alarm(Outcome::Loop, Sureness::Sure),
            _ if is_stopped => alarm(outcome, Sureness::Sure),
            // vLLM refuses to write NaN as JSON with a status that blames the request.
            _ if self.has_an_error() && blames_nan(error) => alarm(
                if outcome == Outcome::Crash || outcome.is_garbage() { outcome } else { Outcome::Empty },
                Sureness::Sure,
            ),
            Outcome::Empty if parser.of_embeddings.is_some() => alarm(outcome, Sureness::Sure),
            // That is how Ollama answers a request to load or unload a model.
            Outcome::Empty if matches!(reply.finish_reason.as_deref(), Some("load" | "unload")) => Ok(outcome),
            Outcome::Crash if is_torn || (self.has_an_error() && tells_of_a_crash(error)) => {
                alarm(outcome, Sureness::Sure)
            }
            Outcome::Crash | Outcome::Hang if self.has_an_error() => alarm(outcome, Sureness::Unsure),
            _ if outcome.is_garbage() => alarm(outcome, sureness_of_the_text(parser)),
            Outcome::Healthy if parser.nan_logprob == Some(true) || is_cut_in_a_run => {
                alarm(Outcome::GlyphRun, sureness_of_the_text(parser))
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
        let mut watch = ReplyWatch::new(200, true, Patience::Short);
        let mut passed = 0;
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
        assert_eq!(watched(&labels(1000), Some("stop")).1, Err(Sureness::Unsure));
        assert_eq!(watched(&labels(2000), Some("stop")).1, Err(Sureness::Sure), "no page is so long");
        assert_eq!(watched(&["0"; 600], Some("stop")), (0, Err(Sureness::Unsure)));
    }

    #[test]
    fn a_run_that_a_tiny_limit_cuts_is_looked_into_and_a_long_late_one_is_garbage() {
        assert_eq!(watched(&["?"], Some("length")).1, Err(Sureness::Unsure));
        assert_eq!([watched(&["G"], Some("length")).1, watched(&["?"], Some("stop")).1], [Ok(Outcome::Healthy); 2]);
        assert_eq!(watched(&[sentence(), vec!["."; 480]].concat(), Some("length")).1, Err(Sureness::Sure));
    }

    #[test]
    fn an_empty_reply_is_looked_into_unless_it_only_loads_a_model() {
        assert_eq!(watched(&[], Some("stop")).1, Err(Sureness::Unsure));
        assert_eq!(watched(&[], Some("length")).1, Err(Sureness::Likely));
        assert_eq!(watched(&[], Some("unload")).1, Ok(Outcome::Empty));
    }

    #[test]
    fn a_choice_flows_on_after_another_has_ended() {
        let mut watch = ReplyWatch::new(200, true, Patience::Short);
        let mut feed = |choice| watch.feed(format!("data: {}\n\n", json!({"choices": [choice]})).as_bytes());
        feed(json!({"index": 0, "delta": {"content": "Yes."}, "finish_reason": "stop"}));
        let words = sentence().into_iter().map(|word| feed(json!({"index": 1, "delta": {"content": word}})));
        assert_eq!(words.last(), Some(Flow::Pass));
        assert_eq!(feed(json!({"index": 1, "finish_reason": "stop"})), Flow::Hold);
        assert_eq!(watch.end(), Ok(Outcome::Healthy));
    }

    #[test]
    fn no_glyph_is_passed_on_from_a_tool_call_another_choice_or_the_responses_api() {
        let delta = |index: u32, delta| json!({"choices": [{"index": index, "delta": delta}]});
        for glyph in [
            delta(0, json!({"tool_calls": [{"function": {"arguments": "!"}}]})),
            delta(1, json!({"content": "!"})),
            json!({"type": "response.output_text.delta", "delta": "!"}),
        ] {
            let mut watch = ReplyWatch::new(200, true, Patience::Short);
            let mut feed = |event: &serde_json::Value| watch.feed(format!("data: {event}\n\n").as_bytes());
            let flows = Vec::from_iter(sentence().iter().map(|word| feed(&delta(0, json!({"content": word})))));
            assert_eq!(flows.last(), Some(&Flow::Pass));
            assert!(feed(&glyph) != Flow::Pass && (0..100).all(|_| matches!(feed(&glyph), Flow::Hold | Flow::Stop)));
            feed(&json!({"choices": [{"finish_reason": "length"}]}));
            assert!(!watch.is_closed() || watch.was_stopped_early());
            assert_eq!(watch.end().map_err(|alarm| alarm.sureness), Err(Sureness::Sure), "{glyph}");
        }
    }

    #[test]
    fn a_torn_stream_is_a_crash_and_an_ordinary_error_is_not_sure_to_be_one() {
        assert_eq!(watched(&sentence()[..3], None), (0, Err(Sureness::Sure)));
        let errors =
            [(500, "CUDA error", Some(Sureness::Sure)), (500, "no", Some(Sureness::Unsure)), (400, "no", None)];
        for (status, error, expected) in errors {
            let mut watch = ReplyWatch::new(status, false, Patience::Short);
            assert_eq!(watch.feed(json!({"error": error}).to_string().as_bytes()), Flow::Hold);
            assert_eq!(watch.end().err().map(|alarm| alarm.sureness), expected);
        }
    }
}
