//! A request, its reply and its server, in words.

use vdiag_record::{ApiRoute, Attempt, Processor, Server, ServerKind, Step, Verdict};

use super::words;
use crate::document::Block;
use crate::format::count_of;
use crate::shell::command_line;

/// `None` if there is no line of it.
pub(crate) fn end_of_the_log(attempt: &Attempt, most_lines: usize) -> Option<String> {
    let tail = &attempt.server.as_ref()?.log_tail;
    (!tail.is_empty()).then(|| tail[tail.len().saturating_sub(most_lines)..].join("\n"))
}

/// What is known of the server or tower, as names and values.
pub(crate) fn facts(attempt: &Attempt) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    if let Some(server) = &attempt.server {
        let kind = server.kind.map_or("unknown".into(), |kind| kind.to_string());
        let version = server.version.as_deref().unwrap_or("unknown");
        if !server.url.is_empty() {
            facts.push(("Server", format!("{kind}, version {version}, at {}", server.url)));
        }
        facts.extend(server.engine.clone().map(|engine| ("Engine profile", engine)));
        facts.extend(server.model.clone().map(|model| ("Model", model)));
        facts.push((
            "On a GPU",
            server.gpu_share.map_or("unknown".into(), |share| format!("{:.0}% of the model", share * 100.0)),
        ));
        let place = server
            .tower
            .map(|place| if place == Processor::Gpu { "GPU" } else { "CPU" })
            .zip(server.tower_evidence.as_ref());
        facts.push((
            "Vision encoder",
            place.map_or("unknown".into(), |(place, evidence)| format!("{place} ({evidence})")),
        ));
        facts.extend((!server.command.is_empty()).then(|| ("Command", command_line(&server.command))));
        let variables: Vec<String> = server.env.iter().map(|(name, value)| format!("{name}={value}")).collect();
        facts.extend((!variables.is_empty()).then(|| ("Environment", command_line(&variables))));
        facts.extend(server.startup_seconds.map(|seconds| ("Start-up", format!("{seconds:.1} s"))));
    }
    if let Some(tracing) = &attempt.tracing {
        facts.extend(tracing.emulate.iter().map(|gpu| ("Emulated GPU", gpu.clone())));
        facts.extend(tracing.promote.iter().map(|weight| ("Promoted", weight.clone())));
        facts.extend(tracing.untraced.iter().map(|untraced| ("Untraced", untraced.pattern.to_string())));
    }
    if let Some(tower) = &attempt.tower {
        let hardware = words::hardware(&tower.device);
        facts.push(("Predicted from", format!("{} in {}, on {hardware}", tower.model.name, tower.compute.join(", "))));
        facts.extend(tower.why_not_a_card.as_ref().map(|reason| ("No GPU", reason.into())));
        let lacking =
            tower.device.gpu.iter().flat_map(|gpu| &gpu.rounded_only).filter(|name| tower.compute.contains(name));
        facts.extend(
            lacking.map(|name| ("Not native", format!("operands were rounded to {name} and multiplied in f32"))),
        );
        facts.extend(tower.engine.as_ref().map(|engine| ("Profile", words::engine(engine))));
        facts.extend(
            tower
                .scales
                .iter()
                .map(|scale| ("What-if", format!("the weights of {} times {}", scale.gemm, scale.factor))),
        );
    }
    facts
}

pub(crate) fn outcome(attempt: &Attempt, step: &Step) -> String {
    // A tower gives no reply, whatever the record calls its outcome.
    let is_overflow = attempt.is_from_a_tower() && step.outcome.is_failure();
    let name = if is_overflow { "overflow" } else { step.outcome.name() };
    let marginal = if step.verdict == Some(Verdict::Marginal) { ", but marginal" } else { "" };
    let reason = step.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
    let nan = match step.nan_confirmed {
        Some(_) if step.request.route == Some(ApiRoute::Embedding) => "",
        Some(true) => ". Log-probabilities confirm NaN",
        Some(false) => ". The first token's log-probability was finite",
        None => "",
    };
    format!("{name}{marginal}{reason}{nan}")
}

pub(crate) fn request(step: &Step) -> String {
    let request = &step.request;
    if request.max_tokens == 0 {
        return if step.reply.is_some() { "its standard output" } else { "not sent" }.into();
    }
    let options = request.options.iter().map(|(name, value)| format!(", {name} = {value}")).collect::<String>();
    let more = request.images.map_or(String::new(), |images| format!(" and {} more", images.saturating_sub(1)));
    let route = match request.route {
        None => None,
        Some(ApiRoute::Completion) => Some("a completion"),
        Some(ApiRoute::Responses) => Some("for the Responses API"),
        Some(ApiRoute::Messages) => Some("for Anthropic's Messages API"),
        Some(ApiRoute::Embedding) => Some("an embedding"),
    };
    let parts = [
        route.map(String::from),
        request.image.as_ref().map(|image| format!("{image}{more}")),
        request.attachments.map(|count| format!("{} that vdiag does not judge", count_of(count as u64, "part"))),
        Some(format!("{:?}", request.prompt)),
        (request.route != Some(ApiRoute::Embedding)).then(|| format!("at most {} tokens", request.max_tokens)),
    ];
    let expected = request.expect.iter().map(|text| format!(", expecting {text:?}")).collect::<String>();
    format!("{}{options}{expected}", Vec::from_iter(parts.into_iter().flatten()).join(", "))
}

/// The counts and times of a step that was sent.
pub(crate) fn measures(step: &Step) -> String {
    let Some(reply) = &step.reply else { return String::new() };
    let parts = [
        reply.status.map(|status| format!("HTTP {status}")),
        reply.finish_reason.as_ref().map(|reason| format!("ended by {reason}")),
        reply.prompt_tokens.map(|tokens| format!("{tokens} prompt tokens")),
        step.image_tokens.map(|tokens| format!("{tokens} of them for the image")),
        step.predicted_tokens.map(|tokens| format!("{tokens} predicted without markers")),
        step.fetched.map(|fetched| if fetched { "fetched" } else { "not fetched" }.into()),
        reply.completion_tokens.map(|tokens| format!("{tokens} generated")),
        reply.first_token_seconds.map(|seconds| format!("first token after {seconds:.2} s")),
        Some(format!("{:.2} s in all", reply.seconds)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// What the server sent.
pub(crate) fn quotes(step: &Step) -> Vec<Block> {
    let Some(reply) = &step.reply else { return Vec::new() };
    let all = [
        ("thinking", reply.thinking.as_str()),
        ("reply", &reply.text),
        ("tool calls", &reply.tool_calls),
        ("error", reply.error.as_deref().unwrap_or_default()),
    ];
    all.into_iter().filter(|(_, text)| !text.is_empty()).map(|(label, text)| Block::Quote(label, text.into())).collect()
}

pub(crate) fn left_broken(server: &Server) -> String {
    let cure = match (server.kind, &server.model) {
        (Some(ServerKind::Ollama), Some(model)) => {
            format!("Unload the model: {}", command_line(&["ollama".into(), "stop".into(), model.clone()]))
        }
        (Some(ServerKind::LmStudio), _) => "Eject the model and load it again, or restart the server.".into(),
        _ => "Restart the server to reset it.".into(),
    };
    format!("{} was still failing when vdiag left it, and may garble other people's requests. {cure}", server.url)
}
