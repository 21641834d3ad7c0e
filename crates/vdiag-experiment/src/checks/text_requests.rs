//! `text-requests`: what clients add to a plain question, one at a time: a history, a schema, tools, company and length.

use serde_json::{Value, json};
use vdiag_probe::{Caches, ChatRequest, Error, Message, MessagePart, Speaker};
use vdiag_record::{FaultId, Finding, Outcome, Reason, Role};

use super::context::CheckContext;
use crate::requests::filler;
use crate::requests::names::TEXT_PROMPT;

/// In words. Each is just past a usual batch size.
const LENGTHS: [usize; 3] = [520, 1030, 2060];
/// For the template and the reply.
const RESERVE: u64 = 128;
const AT_ONCE: usize = 4;

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    check.load_even_if_text_only()?;
    let good = check.send_good()?;
    check.require_health(&good)?;
    let variants = [
        (with_a_history(check), FaultId::History, "earlier messages"),
        (with_a_schema(check), FaultId::Schema, "a schema"),
        (with_tools(check), FaultId::Tools, "tools"),
    ];
    for (request, fault, what) in variants {
        let sent = check.send(&request)?;
        // A model that was not trained for tools may write a call that its server cannot read, or nothing.
        let is_beyond_it = fault == FaultId::Tools
            && !sent.step.may_be_nan()
            && sent.step.why().has(&|reason| *reason == Reason::UnparsableReply);
        if is_beyond_it || (sent.is_an_error() && check.outlives(&sent)?) {
            check.excuse(&sent, Reason::Declines { what: what.into() });
        } else if sent.outcome().is_failure() {
            let text = format!("A plain question is answered, and with {what} it fails ({}).", sent.outcome().name());
            return check.blame_the_edge(&question(check, "short"), &request, Finding::of_fault(fault, text));
        }
    }
    at_once(check)?;
    if check.findings.iter().any(|finding| finding.fault.is_some()) { Ok(()) } else { lengths(check) }
}

fn question(check: &CheckContext, name: &str) -> ChatRequest {
    check.request(Role::Suspect, name, None, TEXT_PROMPT)
}

fn with_a_history(check: &CheckContext) -> ChatRequest {
    let earlier = [
        (Speaker::User, "Name a fruit."),
        (Speaker::Assistant, "An apple."),
        (Speaker::User, "Name an animal."),
        (Speaker::Assistant, "A horse."),
    ];
    let mut request = question(check, "history");
    request
        .messages
        .splice(..0, earlier.map(|(speaker, text)| Message::new(speaker, vec![MessagePart::Text(text.into())])));
    request
}

fn with_a_schema(check: &CheckContext) -> ChatRequest {
    let schema = json!({"type": "object", "properties": {"colour": {"enum": ["red", "green", "blue"]}}, "required": ["colour"], "additionalProperties": false});
    let mut request = question(check, "schema");
    request
        .options
        .extend([check.session.adapter().option_for_a_schema(schema)].map(|(name, value)| (name.into(), value)));
    request
}

fn with_tools(check: &CheckContext) -> ChatRequest {
    let parameters: Value = json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
    let function =
        json!({"name": "get_weather", "description": "Gives the weather in a city.", "parameters": parameters});
    let mut request = question(check, "tools");
    request.options.insert("tools".into(), json!([{"type": "function", "function": function}]));
    // Servers hold a call back until it is whole.
    request.max_tokens = 128;
    request
}

fn at_once(check: &mut CheckContext) -> Result<(), Error> {
    let mut request = question(check, "together");
    request.send.caches = Caches::Allowed;
    request.send.queued_behind = AT_ONCE as u32 - 1;
    let answers = check.send_together(&vec![request; AT_ONCE])?;
    if let Some(outcome) = answers.iter().find_map(|sent| FaultId::of_outcome(sent.outcome())) {
        let text = format!("Requests that run at the same time fail ({outcome}). Alone, the same one was answered.");
        check.fault_with_cause(outcome, FaultId::FailsUnderLoad, text);
    }
    Ok(())
}

fn lengths(check: &mut CheckContext) -> Result<(), Error> {
    let mut passing = question(check, "short");
    let mut longest = None;
    let context = check.session.context_length().unwrap_or(u64::MAX);
    for words in LENGTHS.into_iter().filter(|&words| words as u64 + RESERVE < context) {
        let request = filler::before_the_prompt(question(check, &format!("{words}-words")), words, " ");
        let sent = check.send(&request)?;
        if sent.was_too_long() {
            check.excuse(&sent, Reason::SaysTooLong);
            break;
        } else if sent.outcome() == Outcome::NotMeasured {
            break;
        } else if !sent.is_healthy() {
            // A weak model goes on with the filler, or has nothing to say to it.
            let is_silent = sent.outcome() == Outcome::Empty && !sent.reply().was_cut();
            if (is_silent || sent.outcome() == Outcome::Loop)
                && check.session.first_token_is_nan(&request) != Some(true)
            {
                check.session.mark_as_working();
                check.excuse(&sent, Reason::LostInTheFiller);
                continue;
            }
            let text =
                format!("A short question is answered, and after {words} words it fails ({}).", sent.outcome().name());
            return check.blame_the_edge(&passing, &request, Finding::of_fault(FaultId::FailsAtLength, text));
        }
        longest = sent.tokens().or(longest);
        passing = request;
    }
    if let Some(tokens) = longest {
        check.note(format!("Prompts of up to {tokens} tokens were answered."), None);
    }
    Ok(())
}
