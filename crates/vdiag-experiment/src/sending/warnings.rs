//! Reasons not to take a server's replies at face value.

use vdiag_probe::{ChatRequest, servers};
use vdiag_process::LogFacts;
use vdiag_record::{Outcome, Processor, Reason, Server, Step, Warning};

/// An image that costs no more than this has left only its placeholder in the prompt.
pub(crate) const PLACEHOLDER_TOKENS: u64 = 5;

/// Marks every step as not measured if the vision encoder did not run where it must.
pub(crate) fn enforce_requirement(server: &Server, steps: &mut [Step]) {
    let found = Box::new(match server.tower {
        Some(Processor::Cpu) => Reason::RanOnTheCpu,
        Some(Processor::Gpu) => Reason::RanOnAGpu,
        None => Reason::RanSomewhere,
    });
    let reason = match server.required_tower.filter(|&required| server.tower != Some(required)) {
        Some(Processor::Cpu) => Reason::NeedsTheCpu { found },
        Some(Processor::Gpu) => Reason::NeedsAGpu { found },
        None => return,
    };
    for step in steps.iter_mut().filter(|step| step.outcome != Outcome::NotMeasured) {
        step.leave_open(reason.clone());
    }
}

pub(crate) fn about_the_server(server: &Server, steps: &[Step], log: &LogFacts) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if server.tower == Some(Processor::Cpu) && server.gpu_share > Some(0.0) && server.required_tower.is_none() {
        warnings.push(Warning::TowerOnTheCpu);
    }
    warnings.extend(server.unread_env.iter().map(|variable| Warning::UnreadVariable { variable: variable.clone() }));
    // A running server's log also has the options of other people's requests.
    let was_sent = |option: &&String| steps.iter().any(|step| step.request.options.contains_key(*option));
    let unknown = log.unknown_options.iter().filter(|option| !server.command.is_empty() || was_sent(option));
    warnings.extend(unknown.map(|option| Warning::IgnoredOption { option: option.clone() }));
    if let Some(kind) = server.kind {
        warnings.extend(servers::of(kind).warnings(steps, log));
    }
    warnings
}

/// Such a reply is healthy text, and yet a client that reads the content gets nothing.
pub(crate) fn about_the_thinking(steps: &[Step]) -> Option<Warning> {
    let is_stuck =
        |step: &&Step| step.reply.as_ref().is_some_and(|reply| reply.has_only_thinking() && !reply.was_cut());
    let step = steps.iter().filter(|step| step.outcome == Outcome::Healthy).find(is_stuck)?;
    Some(Warning::OnlyThinking { step: step.name.clone() })
}

/// Whether any of the step's image came from the prompt cache. `None` if the server does not say.
pub(crate) fn was_cached(step: &Step) -> Option<bool> {
    let reply = step.reply.as_ref()?;
    Some(reply.cached_tokens? > reply.prompt_tokens?.saturating_sub(step.image_tokens?))
}

pub(crate) fn about_the_steps(steps: &[Step], context_length: Option<u64>, log: &LogFacts) -> Vec<Warning> {
    let prompt_tokens = |step: &Step| step.reply.as_ref()?.prompt_tokens;
    let mut warnings = Vec::new();
    if log.cut_a_prompt
        || context_length.is_some_and(|length| steps.iter().any(|step| prompt_tokens(step) >= Some(length)))
    {
        warnings.push(Warning::PromptCut);
    }
    if let Some(tokens) = steps.iter().filter_map(|step| step.image_tokens).find(|&tokens| tokens <= PLACEHOLDER_TOKENS)
    {
        warnings.push(Warning::FewImageTokens { tokens });
    }
    if let Some(step) = steps.iter().find(|step| was_cached(step) == Some(true)) {
        warnings.push(Warning::CachedImage { step: step.name.clone() });
    }

    let failure = steps.iter().rfind(|step| step.is_suspect() && step.outcome.is_failure());
    let poisoned = failure.and_then(|step| {
        let reply = step.reply.as_ref()?;
        Some(reply.prompt_tokens? + reply.completion_tokens.or(reply.pieces)?)
    });
    let last =
        steps.last().filter(|step| !step.is_suspect() && step.outcome == Outcome::Healthy).and_then(prompt_tokens);
    if let Some((poisoned, last)) = poisoned.zip(last).filter(|(poisoned, last)| last >= poisoned) {
        warnings.push(Warning::MayHaveCured { last, failed: poisoned });
    }
    warnings
}

/// A client whose prompt was cut gets an answer to something else. The log is a started server's alone.
pub(crate) fn blame_a_cut_prompt(
    steps: &mut [Step],
    requests: &[ChatRequest],
    context_length: Option<u64>,
    log_tells_of_it: bool,
) {
    let tokens = |step: &Step| step.reply.as_ref()?.prompt_tokens;
    let longest = steps.iter().filter_map(tokens).max();
    for (step, request) in steps.iter_mut().zip(requests) {
        // The count of a batch is that of all its prompts.
        let is_a_batch = request.has_separate_prompts() && request.texts().count() > 1;
        let is_cut = |&own: &u64| {
            context_length.is_some_and(|length| own >= length && !is_a_batch)
                || (log_tells_of_it && Some(own) == longest)
        };
        if let Some(tokens) =
            tokens(step).filter(is_cut).filter(|_| request.is_a_clients() && step.outcome.reads_well())
        {
            step.overrule(Outcome::Truncated, Reason::FillsTheContext { tokens });
        }
    }
}

#[cfg(test)]
mod tests {
    use vdiag_record::{Reply, Request};

    use super::*;

    fn step(name: &str, outcome: Outcome, [prompt, image, cached]: [u64; 3]) -> Step {
        Step {
            name: name.into(),
            outcome,
            request: Request { image: Some(String::new()), ..Request::default() },
            reply: Some(Reply {
                prompt_tokens: Some(prompt),
                cached_tokens: Some(cached),
                pieces: Some(31),
                ..Reply::default()
            }),
            image_tokens: Some(image),
            ..Step::default()
        }
    }

    #[test]
    fn token_counts_give_the_traps_away() {
        let warnings = |last: [u64; 3], context_length| {
            let steps = [step("suspect", Outcome::GlyphRun, [36, 21, 0]), step("good", Outcome::Healthy, last)];
            about_the_steps(&steps, Some(context_length), &LogFacts::default())
                .iter()
                .map(Warning::to_string)
                .collect::<String>()
        };
        assert_eq!(warnings([36, 21, 4], 2048), "");
        assert!(warnings([36, 21, 35], 2048).contains("came from the server's cache"));
        assert!(warnings([20, 5, 0], 2048).contains("may have dropped it"));
        assert!(warnings([67, 52, 0], 2048).contains("may have cured the server"));
        assert!(warnings([36, 21, 0], 36).contains("cut a prompt"));
    }
}
