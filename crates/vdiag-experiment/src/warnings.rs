//! Reasons not to take a server's letters at face value.

use vdiag_probe::LogFacts;
use vdiag_record::{Outcome, Processor, Server, Step};

/// An image that costs no more than this has left only its placeholder in the prompt.
pub(crate) const PLACEHOLDER_TOKENS: u64 = 5;

fn name(processor: Processor) -> &'static str {
    if processor == Processor::Cpu { "the CPU" } else { "a GPU" }
}

/// Takes the letters away if the vision encoder did not run where it must.
pub(crate) fn enforce_requirement(server: &Server, steps: &mut [Step]) {
    let Some(required) = server.required_tower.filter(|&required| server.tower != Some(required)) else { return };
    let place = server.tower.map_or("nothing shows where it ran".into(), |tower| format!("it ran on {}", name(tower)));
    for step in steps.iter_mut().filter(|step| step.outcome != Outcome::NotMeasured) {
        step.reason = Some(format!("the vision encoder must run on {}, but {place}", name(required)));
        step.outcome = Outcome::NotMeasured;
    }
}

pub(crate) fn about_the_server(server: &Server, steps: &[Step], log: &LogFacts) -> Vec<String> {
    let mut warnings = Vec::new();
    if server.tower == Some(Processor::Cpu) && server.gpu_share > Some(0.0) && server.required_tower.is_none() {
        warnings.push("The vision encoder ran on the CPU although the model was on a GPU, so this says nothing about f16 on that GPU.".into());
    }
    warnings.extend(server.unread_env.iter().map(|variable| {
        format!("The server's program and libraries never mention {variable}, so setting it probably changed nothing.")
    }));
    // A running server's log also has the options of other people's requests.
    let was_sent = |option: &&String| steps.iter().any(|step| step.request.options.contains_key(*option));
    let unknown = log.unknown_options.iter().filter(|option| !server.command.is_empty() || was_sent(option));
    warnings.extend(unknown.map(|option| format!("The server's log says that it ignored the option {option}.")));
    warnings
}

/// What Ollama 0.30 and later leave a client to guess.
pub(crate) fn about_ollama(server: &Server, steps: &[Step], log: &LogFacts) -> Vec<String> {
    let mut warnings = Vec::new();
    if server.dialect.as_deref() != Some("ollama") {
        return warnings;
    }
    let has_no_error = |step: &Step| step.reply.as_ref().is_some_and(|reply| reply.error.is_none());
    let has_just_ended = steps.iter().any(|step| step.outcome == Outcome::Crash && has_no_error(step));
    if let Some(error) = log.request_errors.first().filter(|_| has_just_ended) {
        warnings.push(format!("Ollama did not pass on its runner's error, which its log gives as: {error}"));
    }
    let mut messages = log.tail.iter().chain(steps.iter().flat_map(|step| &step.reason));
    if messages.any(|text| text.contains("manifests-v2") && text.contains("read-only")) {
        let warning = "This Ollama needs a folder named manifests-v2 in its store, and cannot make it since the store is \
                       read-only. Make an empty one beside the folder named manifests, and run this again.";
        warnings.push(warning.into());
    }
    warnings
}

/// Such a reply is healthy text, and yet a client that reads the content gets nothing.
pub(crate) fn about_the_thinking(steps: &[Step]) -> Option<String> {
    let is_stuck =
        |step: &&Step| step.reply.as_ref().is_some_and(|reply| reply.has_only_thinking() && !reply.was_cut());
    let step = steps.iter().filter(|step| step.outcome == Outcome::Healthy).find(is_stuck)?;
    Some(format!(
        "The answer to {} never left the thinking field, so its content is empty and most clients would show nothing. \
         Check the model's template, or turn its thinking off.",
        step.name
    ))
}

/// Whether any of the step's image came from the prompt cache. `None` if the server does not say.
pub(crate) fn was_cached(step: &Step) -> Option<bool> {
    let reply = step.reply.as_ref()?;
    Some(reply.cached_tokens? > reply.prompt_tokens?.saturating_sub(step.image_tokens?))
}

pub(crate) fn about_the_steps(steps: &[Step], context_length: Option<u64>, log: &LogFacts) -> Vec<String> {
    let prompt_tokens = |step: &Step| step.reply.as_ref()?.prompt_tokens;
    let mut warnings = Vec::new();
    if log.cut_a_prompt
        || context_length.is_some_and(|length| steps.iter().any(|step| prompt_tokens(step) >= Some(length)))
    {
        warnings
            .push("The server cut a prompt to fit its context, so the model may not have seen the whole image.".into());
    }
    if let Some(tokens) = steps.iter().filter_map(|step| step.image_tokens).find(|&tokens| tokens <= PLACEHOLDER_TOKENS)
    {
        warnings.push(format!("An image added only {tokens} tokens to the prompt, so the server may have dropped it."));
    }
    if let Some(step) = steps.iter().find(|step| was_cached(step) == Some(true)) {
        warnings.push(format!(
            "The image {} came from the server's cache, so the vision encoder did not run for it.",
            step.name
        ));
    }

    let failure = steps.iter().rfind(|step| step.is_suspect() && step.outcome.letter() == 'X');
    let poisoned = failure.and_then(|step| {
        let reply = step.reply.as_ref()?;
        Some(reply.prompt_tokens? + reply.completion_tokens.or(reply.pieces)?)
    });
    let last =
        steps.last().filter(|step| !step.is_suspect() && step.outcome == Outcome::Healthy).and_then(prompt_tokens);
    if let Some((poisoned, last)) = poisoned.zip(last).filter(|(poisoned, last)| last >= poisoned) {
        warnings.push(format!(
            "The last prompt ({last} tokens) was no shorter than the failed exchange ({poisoned}), so it may have cured the server. \
             Use a smaller good image."
        ));
    }
    warnings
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
            about_the_steps(&steps, Some(context_length), &LogFacts::default()).concat()
        };
        assert_eq!(warnings([36, 21, 4], 2048), "");
        assert!(warnings([36, 21, 35], 2048).contains("came from the server's cache"));
        assert!(warnings([20, 5, 0], 2048).contains("may have dropped it"));
        assert!(warnings([67, 52, 0], 2048).contains("may have cured the server"));
        assert!(warnings([36, 21, 0], 36).contains("cut a prompt"));
    }
}
