//! Asks again, with more room and with log-probabilities, where the first reply leaves doubt.

use vdiag_record::{ApiRoute, Number, Outcome, Reason, Reply, Step};
use vdiag_reply::{Doubt, examine_reply};

use crate::ChatRequest;
use crate::client::{Client, Logprobs};

/// The token limits that are tried in turn, as far as they are above the request's own.
const ROOM_FOR_A_DOUBT: [u32; 2] = [256, 1024];
const ROOM_TO_THINK: u32 = 2048;
/// A model that is still thinking after so many tokens is taken never to stop.
const MOST_THINKING: u32 = 8192;
/// Sound replies have -2 or more, and tokens that were drawn at random about -12. A damaged model is often sure of its
/// salad, so a high value clears nothing.
const LEAST_MEAN_LOGPROB: f64 = -3.5;
const FEWEST_LOGPROBS: u32 = 16;

pub(super) fn chat(client: &Client, request: &ChatRequest) -> Step {
    let mut step = client.chat(request);
    let mut limit = request.own_limit().map_or(request.max_tokens, |own| own.min(request.max_tokens));
    let mut empty_at_its_limit = None;
    while request.send.may_ask_again
        && let Some(doubt) = doubt_about(&step, request)
    {
        if doubt == Doubt::Thinking && request.own_limit().is_some_and(|own| own <= limit) {
            empty_at_its_limit.get_or_insert_with(|| step.clone());
        }
        let Some(room) = rooms(doubt, request).into_iter().filter(|&room| room > limit).min() else { break };
        let mut again = request.limited_to(room);
        // A stream without its NaN tokens would hide a run of glyphs.
        let has_logprobs = !request.route().is_some_and(ApiRoute::is_a_conversation);
        if has_logprobs
            && (doubt == Doubt::Language || (doubt == Doubt::Repeats && !client.adapter.drops_nan_from_streams()))
        {
            client.adapter.ask_for_logprobs(&mut again);
        }
        let (mut second, mut logprobs) = client.chat_with_logprobs(&again);
        if second.outcome == Outcome::Rejected && again.options.remove("logprobs").is_some() {
            again.options.remove("top_logprobs");
            (second, logprobs) = client.chat_with_logprobs(&again);
        }
        // The context or the deadline may have no room for a longer reply, which is no fault.
        if matches!(second.outcome, Outcome::Rejected | Outcome::Hang)
            || second.outcome == Outcome::NotMeasured && second.refusal.is_some()
        {
            break;
        }
        // A reply that begins otherwise does not clear the first one. The fault may come and go.
        second = with_logprobs(second, &logprobs);
        if doubt != Doubt::Thinking && second.outcome == Outcome::Healthy && !continues(&step, &second) {
            break;
        }
        // The second request may have met the first one in a cache.
        if let Some((first, second)) = step.reply.as_ref().zip(second.reply.as_mut()) {
            second.cached_tokens = first.cached_tokens;
        }
        step = second;
        limit = room;
        if doubt == Doubt::Language {
            break;
        }
    }
    if !request.send.may_ask_again {
        return step;
    }
    let is_thinking = doubt_about(&step, request) == Some(Doubt::Thinking);
    match request.own_limit().zip(empty_at_its_limit).filter(|_| is_for_a_client(request)) {
        _ if is_thinking
            && limit >= MOST_THINKING
            && request.own_limit().is_none_or(|own| own <= limit)
            && is_for_a_client(request) =>
        {
            step.overrule(Outcome::NoAnswer, Reason::EndlessThinking { limit })
        }
        Some((limit, empty)) if is_thinking || step.outcome == Outcome::Healthy => {
            step = empty;
            step.overrule(Outcome::NoAnswer, Reason::LimitTooLow { limit })
        }
        _ if is_thinking => step.leave_open(Reason::StillThinking { limit, option: option_against_thinking(client) }),
        _ => {}
    }
    step
}

fn is_for_a_client(request: &ChatRequest) -> bool {
    request.send.needs_an_answer && request.is_suspect()
}

fn rooms(doubt: Doubt, request: &ChatRequest) -> Vec<u32> {
    match doubt {
        Doubt::Thinking if is_for_a_client(request) => {
            let own = request.own_limit().filter(|&own| own < MOST_THINKING);
            own.into_iter().chain([ROOM_TO_THINK, MOST_THINKING]).collect()
        }
        Doubt::Thinking => vec![ROOM_TO_THINK],
        _ => ROOM_FOR_A_DOUBT.into(),
    }
}

fn option_against_thinking(client: &Client) -> String {
    match client.adapter.option_against_thinking() {
        Some((name, value)) if value.is_object() => format!("--option '{name}={value}'"),
        Some((name, value)) => format!("--option {name}={value}"),
        None => "the option that turns thinking off, such as --option reasoning_effort=none".into(),
    }
}

/// A control need only show that the server works, and a weak model that is given more room may begin to loop.
fn doubt_about(step: &Step, request: &ChatRequest) -> Option<Doubt> {
    let is_whole =
        |reply: &&Reply| reply.finish_reason.is_some() && step.refusal.is_none() && step.nan_confirmed.is_none();
    let examined = examine_reply(step.reply.as_ref().filter(is_whole)?);
    let is_by_its_text = examined.judgement.outcome == step.outcome;
    let has_a_word = step.reply.iter().any(|reply| {
        [&reply.text, &reply.thinking, &reply.tool_calls].iter().any(|part| part.chars().any(char::is_alphabetic))
    });
    examined
        .doubt
        .filter(|_| is_by_its_text && (request.is_suspect() || step.outcome != Outcome::Healthy || !has_a_word))
}

fn continues(first: &Step, second: &Step) -> bool {
    let whole = |step: &Step| {
        step.reply
            .iter()
            .flat_map(|reply| [&reply.thinking, &reply.text, &reply.tool_calls])
            .cloned()
            .collect::<String>()
    };
    // The limit may have cut the last character in two.
    whole(second).starts_with(whole(first).trim_end_matches(char::REPLACEMENT_CHARACTER).trim_end())
}

fn with_logprobs(mut step: Step, logprobs: &Logprobs) -> Step {
    let Logprobs { has_nan, mean, tokens } = *logprobs;
    let reason = if has_nan {
        step.nan_confirmed = Some(true);
        Reason::NanOutput
    } else if tokens >= FEWEST_LOGPROBS && mean < LEAST_MEAN_LOGPROB {
        Reason::RandomTokens { mean_logprob: Number(mean as f32) }
    } else {
        return step;
    };
    if step.outcome == Outcome::Healthy {
        step.overrule(Outcome::Gibberish, reason);
    }
    step
}
