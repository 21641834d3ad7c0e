//! Asks for a reply that can be compared with another server's: greedy, past every cache, and with log-probabilities.

use serde_json::{Value, json};
use vdiag_record::{ApiRoute, Outcome, Reason, Step, Token, Warning};

use super::send::ServerSession;
use crate::adapter::ServedWeights;
use crate::{Caches, ChatRequest, Error};

/// Each is tried if the one before is refused: how many alternatives to ask for, and whether as a stream.
///
/// A stream leaves out the tokens that its parser holds back, and a whole reply that cannot be parsed is lost.
const WAYS_TO_ASK: [(u32, bool); 3] = [(10, false), (5, true), (0, true)];

impl ServerSession<'_> {
    /// The step has its tokens, if the server gives log-probabilities.
    pub fn sample(&mut self, request: &ChatRequest) -> Result<Step, Error> {
        let mut refused: Option<Step> = None;
        for (alternatives, is_streamed) in WAYS_TO_ASK {
            let request = for_a_comparison(request, alternatives, is_streamed);
            let is_past_the_caches = self.adapter().evict_the_last_prompt(&self.client.server, &request)
                || self.forget_earlier_requests(&request)?;
            let mut step = self.send(&request)?;
            if !is_past_the_caches && (step.outcome != Outcome::NotMeasured || !step.tokens.is_empty()) {
                self.warn(Warning::CachesStayOn);
            }
            step.nan_confirmed = step.nan_confirmed.or(refused.as_ref().and_then(|first| first.nan_confirmed));
            if step.nan_confirmed == Some(true) && !step.outcome.is_failure() {
                step.overrule(Outcome::Gibberish, Reason::NanOutput);
            }
            if step.outcome == Outcome::Crash
                && let Some(first) = refused
            {
                return Ok(first);
            } else if step.refusal.is_none() || step.is_too_long() || alternatives == 0 {
                return Ok(step);
            }
            refused = Some(step);
        }
        unreachable!("the last way asks for no alternatives")
    }

    /// Up to `limit` tokens after `given`, which was the first `position` tokens of a reply to `request`.
    ///
    /// `None` unless the prompt has grown from `prompt_tokens` by just that, and not by the end of a turn.
    pub fn sample_after(
        &mut self,
        request: &ChatRequest,
        (given, position): (&str, usize),
        limit: u32,
        prompt_tokens: u64,
    ) -> Result<Option<Vec<Token>>, Error> {
        let is_a_completion = request.route() == Some(ApiRoute::Completion);
        let options = if is_a_completion { Some(Vec::new()) } else { self.adapter().options_to_continue() };
        let Some((mut continued, options)) = request.limited_to(limit).continued_from(given).zip(options) else {
            return Ok(None);
        };
        continued.options.extend(options.into_iter().map(|(name, value)| (name.into(), value)));
        continued.expect.clear();
        let was_broken = self.is_broken;
        let step = self.sample(&continued)?;
        // The rest of a reply may well be empty.
        self.is_broken &= was_broken || step.outcome != Outcome::Empty;
        let counted = step.reply.and_then(|reply| reply.prompt_tokens);
        let has_gone_on =
            counted.is_some_and(|counted| counted.abs_diff(prompt_tokens.saturating_add(position as u64)) <= 1);
        Ok((has_gone_on && !step.tokens.is_empty()).then_some(step.tokens))
    }

    /// What the chat template makes of `request`, if the server can show that.
    pub fn render_prompt(&self, request: &ChatRequest) -> Option<String> {
        self.adapter().render_prompt(&self.client.server, request)
    }

    pub fn served_weights(&self) -> ServedWeights {
        self.adapter().served_weights(&self.client.server, &self.lifecycle.url(), self.lifecycle.config.command())
    }
}

fn for_a_comparison(request: &ChatRequest, alternatives: u32, is_streamed: bool) -> ChatRequest {
    let mut request = request.clone();
    request.send.caches = Caches::Off;
    request.send.keeps_tokens = true;
    request.send.may_ask_again = false;
    let mut options = vec![("temperature", json!(0)), ("stream", json!(is_streamed))];
    if request.is_captured() {
        options.extend(["n", "logprobs", "top_logprobs"].map(|name| (name, Value::Null)));
    }
    match alternatives {
        0 => {}
        _ if request.route() == Some(ApiRoute::Completion) => options.push(("logprobs", json!(alternatives))),
        _ => options.extend([("logprobs", json!(true)), ("top_logprobs", json!(alternatives))]),
    }
    request.options.extend(options.into_iter().map(|(name, value)| (name.into(), value)));
    request
}
