//! Judges a reply as its client would: whether there is an answer, and whether it is the expected one.

use vdiag_record::{Outcome, Reason, Reply, Step, excerpt};

use super::ask_again;
use crate::ChatRequest;
use crate::client::Client;

/// The token limits that are tried in turn, up to the request's own, while a reply is cut before the expected text.
const ROOM_TO_ANSWER: [u32; 2] = [256, 1024];
/// Some servers count the reply's limit against the context, so a refusal may be due to a limit above this.
const SHORT_LIMIT: u32 = 64;
/// A server that counts fewer tokens than this may not count at all.
const FEWEST_COUNTED: u64 = 256;

pub(super) fn chat(client: &Client, request: &ChatRequest) -> Step {
    let mut step = ask_again::chat(client, request);
    let own_limit = request.own_limit().unwrap_or(u32::MAX);
    // llama-server cannot parse a reply that vdiag's limit has cut in the middle of a character.
    let is_torn = step
        .reply
        .as_ref()
        .and_then(|reply| reply.error.as_ref())
        .is_some_and(|error| error.ends_with(char::REPLACEMENT_CHARACTER));
    if is_torn
        && step.outcome == Outcome::Rejected
        && request.send.may_ask_again
        && request.max_tokens < own_limit.min(ROOM_TO_ANSWER[0])
    {
        step = ask_again::chat(client, &request.limited_to(own_limit.min(ROOM_TO_ANSWER[0])));
    }
    for room in ROOM_TO_ANSWER.map(|room| room.min(own_limit)) {
        let is_cut_short = step.outcome == Outcome::Healthy && step.reply.as_ref().is_some_and(Reply::was_cut);
        if is_cut_short && room > step.request.max_tokens && missing(&step, request).is_some() {
            let longer = ask_again::chat(client, &request.limited_to(room));
            // The context or the deadline may have no room for it, and then nobody knows how the reply goes on.
            if !longer.outcome.reads_well() && !longer.outcome.is_garbage() {
                step.leave_open(Reason::CutBeforeTheAnswer.and(longer.why()));
                return step;
            }
            step = longer;
        }
    }
    if request.send.needs_an_answer {
        require_an_answer(&mut step, request);
    }
    if let Some(text) = missing(&step, request).filter(|_| step.outcome == Outcome::Healthy) {
        let lacks = Reason::LacksTheAnswer { expected: format!("{:?}", excerpt(text)) };
        let was_cut = step.reply.as_ref().is_some_and(Reply::was_cut);
        step.overrule(
            Outcome::WrongAnswer,
            if was_cut { lacks.and(Reason::CutAt { limit: step.request.max_tokens }) } else { lacks },
        );
    }
    step
}

/// The first expected text that the answer lacks. Its thinking does not count, and its calls of tools do.
fn missing<'a>(step: &Step, request: &'a ChatRequest) -> Option<&'a String> {
    let reply = step.reply.as_ref()?;
    request.expect.iter().find(|text| ![reply.answer(), &reply.tool_calls].iter().any(|part| contains(part, text)))
}

/// In any case and spacing. A number is not found inside a longer one.
fn contains(answer: &str, expected: &str) -> bool {
    let answer = answer.to_lowercase();
    let (places, letters): (Vec<usize>, Vec<char>) = answer.char_indices().filter(|(_, c)| !c.is_whitespace()).unzip();
    let wanted: Vec<char> = expected.to_lowercase().chars().filter(|c| !c.is_whitespace()).collect();
    let (Some(first), Some(last)) = (wanted.first(), wanted.last()) else { return true };
    let is_a_digit = |c: char| c.is_ascii_digit();
    letters.windows(wanted.len()).zip(places.windows(wanted.len())).any(|(found, at)| {
        let goes_on = last.is_ascii_digit() && answer[at[at.len() - 1]..].chars().nth(1).is_some_and(is_a_digit);
        found == wanted && !goes_on && !(first.is_ascii_digit() && answer[..at[0]].ends_with(is_a_digit))
    })
}

fn require_an_answer(step: &mut Step, request: &ChatRequest) {
    let Some(reply) = &step.reply else { return };
    let is_the_users = request.is_a_clients();
    if step.outcome == Outcome::Healthy && reply.has_only_thinking() && !reply.was_cut() {
        step.overrule(Outcome::NoAnswer, Reason::OnlyThinking);
    } else if is_the_users && step.is_too_long() && request.max_tokens <= request.own_limit().unwrap_or(SHORT_LIMIT) {
        step.outcome = Outcome::Rejected;
    } else if let Some(counted) = reply.prompt_tokens.filter(|_| is_the_users && step.outcome == Outcome::Healthy) {
        // No tokenizer makes one token of many words.
        let sent = request.words() as u64;
        if counted >= FEWEST_COUNTED && 4 * (counted + reply.cached_tokens.unwrap_or(0)) < 3 * sent {
            step.overrule(Outcome::Truncated, Reason::WordsCut { words: sent, counted });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::contains;

    #[test]
    fn an_expected_text_is_found_in_any_case_and_spacing() {
        for answer in ["It reads INVOICE 42.", "invoice\n42", "Invoice42", "Ünd: I N V O I C E\u{a0}42 17"] {
            assert!(contains(answer, " Invoice  42"), "{answer}");
        }
        assert!(contains("ÄRGER", "ärger") && contains("unreadable", "read"));
        assert!(!contains("INVOICE 43", "invoice 42") && !contains("", "a"));
    }

    #[test]
    fn a_number_is_not_found_inside_a_longer_one() {
        assert!(!contains("It is 14.", "4") && !contains("INVOICE 421", "invoice 42"));
        assert!(contains("Not 14, but 4.", "4") && contains("1 4", "4"));
    }
}
