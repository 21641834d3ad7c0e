//! What a maintainer would otherwise have to ask for.

use std::collections::BTreeMap;

use vdiag_record::diagnosis::{Diagnosis, Reproduction, Stage, Task, Weights};
use vdiag_record::{ApiRoute, Attempt, Processor, Reading, Reason, Step};

use super::files;
use crate::document::{Block, Forms};
use crate::format::{count_of, size};
use crate::pages::requests;
use crate::pages::trace::part_of_the_model;
use crate::shell::command_line;

const LOG_LINES: usize = 20;
/// In characters. A reply that fails is alike throughout, and a long prompt is in the saved request.
const LONGEST_QUOTE: usize = 400;

pub(super) fn the_server(diagnosis: &Diagnosis) -> Vec<Block> {
    let Some(server) = diagnosis.server().filter(|server| server.kind.is_some()) else { return Vec::new() };
    let setup = &diagnosis.setup;
    let or_unknown = |value: Option<&str>| value.unwrap_or("unknown").to_owned();
    let profile = server.engine.as_ref().map_or(String::new(), |engine| format!(" (vdiag's profile: {engine})"));
    let machine = match &setup.platform {
        Some(platform) => {
            format!("{platform}; CPU: {}; GPU: {}", or_unknown(setup.cpu.as_deref()), or_unknown(setup.gpu.as_deref()))
        }
        None => "unknown, since the server is on another machine".into(),
    };
    let traced = diagnosis.stage(&Task::Trace).and_then(|stage| stage.attempt.as_ref());
    let placed = [traced.and_then(|attempt| attempt.server.as_ref()), Some(server)]
        .into_iter()
        .flatten()
        .find(|server| server.tower.is_some());
    let encoder = placed.map(|server| {
        let place = if server.tower == Some(Processor::Gpu) { "GPU" } else { "CPU" };
        format!("on the {place} ({})", server.tower_evidence.as_deref().unwrap_or_default())
    });
    let weights = |Weights { name, quantization, about, sha256 }: &Weights| {
        let hash = sha256.as_ref().map_or(String::new(), |hash| format!(", SHA-256 {hash}"));
        let about = about.as_ref().map_or(String::new(), |about| format!(" ({about})"));
        ("Weights", format!("{name}{about}, quantization {}{hash}", or_unknown(quantization.as_deref())))
    };

    let mut facts = vec![
        (
            "Server",
            format!("{}, version {}{profile}", server.kind.unwrap_or_default(), or_unknown(server.version.as_deref())),
        ),
        ("Hardware", machine),
    ];
    if diagnosis.is_about_images() {
        facts.push((
            "Vision encoder",
            encoder
                .or(setup.hardware.as_ref().map(|name| format!("on {name}")))
                .unwrap_or("on unknown hardware".into()),
        ));
    } else if let Some(share) = server.gpu_share {
        facts.push(("On a GPU", format!("{:.0}% of the model", share * 100.0)));
    }
    facts.push(("Model", or_unknown(server.model.as_deref())));
    facts.extend(setup.weights.iter().map(weights));
    facts.extend(setup.weights.is_empty().then(|| ("Quantization", "unknown, since the server does not say".into())));
    facts.extend(files::overrides(setup).map(|settings| ("Overridden", settings)));
    facts.extend(traced.and_then(stored_types).map(|types| ("Matrix weights by stored type", types)));
    facts.extend(diagnosis.cause.iter().flat_map(|cause| cause.weight.clone()).map(|weight| ("Tensor", weight)));
    let mut blocks = vec![Block::Heading("The server".into()), Block::Facts(facts)];
    match &setup.command[..] {
        [] => blocks.push(Block::Text("It was running already, so its command line is not known.".into())),
        command => blocks.extend([
            Block::Text("Its command line:".into()),
            Block::Code(command_line(&[&setup.variables[..], command].concat())),
        ]),
    }
    blocks
}

fn stored_types(attempt: &Attempt) -> Option<String> {
    let mut weights = BTreeMap::new();
    for product in attempt.steps.iter().flat_map(Step::products) {
        weights.insert(&product.weight, (part_of_the_model(product.part), product.stored.to_uppercase()));
    }
    let mut counts = BTreeMap::<_, usize>::new();
    weights.into_values().for_each(|kind| *counts.entry(kind).or_default() += 1);
    let counts = Vec::from_iter(counts.iter().map(|((part, stored), count)| format!("{part} {count} {stored}")));
    (!counts.is_empty()).then(|| counts.join(", "))
}

pub(super) fn the_kernel(diagnosis: &Diagnosis) -> Vec<Block> {
    diagnosis
        .trace_with_a_wrong_result()
        .and_then(|(_, trace)| trace.wrong_result())
        .map(crate::pages::trace::the_kernel)
        .unwrap_or_default()
}

pub(super) fn the_failure(diagnosis: &Diagnosis) -> Vec<Block> {
    let Some(attempt) = diagnosis.symptom_stage().and_then(|stage| stage.attempt.as_ref()) else { return Vec::new() };
    let failure = attempt.first_failure();
    let Some(mut step) = failure.or(attempt.steps.iter().find(|step| step.is_suspect())).cloned() else {
        return Vec::new();
    };
    step.request.prompt = shortened(&step.request.prompt);
    let is_set = step.request.options.contains_key("temperature") || step.request.route == Some(ApiRoute::Embedding);
    let temperature = match (is_set, step.request.captured) {
        (true, _) => "",
        (false, true) => ", at the server's own temperature",
        (false, false) => ", at temperature 0",
    };
    let mut facts = vec![("Request", format!("{}{temperature}", requests::request(&step)))];
    let dimensions =
        diagnosis.suspect().filter(|_| step.is_suspect() && attempt.check.is_none()).and_then(|suspect| suspect.size);
    facts.extend(dimensions.map(|sides| ("Image size", size(sides))));
    if let Some(suspect) =
        diagnosis.suspect().filter(|suspect| !suspect.is_plain && step.is_suspect() && attempt.check.is_none())
    {
        facts.push(("Length of its text", count_of(suspect.words as u64, "word")));
    }
    let reason = step.reason.clone().filter(|_| step.why() != Reason::Withheld);
    facts.push(("Outcome", requests::outcome(attempt, &Step { reason, ..step.clone() })));
    let mut blocks = vec![Block::Heading("The request that fails".into()), Block::Facts(facts)];
    // A reply that reads well would describe a private image.
    for quote in requests::quotes(&step).into_iter().filter(|_| failure.is_some()) {
        blocks.push(if let Block::Quote(label, text) = quote { Block::Quote(label, shortened(&text)) } else { quote });
    }
    let around = attempt
        .server
        .iter()
        .map(|server| &server.log_at_failure[server.log_at_failure.len().saturating_sub(LOG_LINES)..]);
    let around = around
        .filter(|lines| !lines.is_empty())
        .map(|lines| ("The server's log around the failure:", lines.join("\n")))
        .next();
    let end = || {
        Some((
            "The end of the server's log, which covers the later requests too:",
            requests::end_of_the_log(attempt, LOG_LINES)?,
        ))
    };
    if let Some((caption, log)) = around.or_else(end) {
        blocks.push(Block::Only(Forms::MARKDOWN, vec![Block::Text(caption.into()), Block::Code(log)]));
    }
    blocks
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(LONGEST_QUOTE).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

pub(super) fn how_to_reproduce(diagnosis: &Diagnosis) -> Vec<Block> {
    let Some(Reproduction { file, curl, is_private, trigger, second }) = &diagnosis.reproduction else {
        return Vec::new();
    };
    let holds = match (trigger, is_private) {
        (Some((image, _)), true) => format!(
            "Its image, {image}, is a pattern that vdiag drew and that garbles this server too. Its prompt or options are the reporter's own."
        ),
        (Some((image, _)), false) => format!(
            "Its image, {image}, is a pattern that vdiag drew and that garbles this server too, so both files can be shared."
        ),
        (None, true) if !diagnosis.is_about_images() => {
            "It holds the reporter's own text or options, so it should be looked at before it is shared.".into()
        }
        (None, true) => {
            "It holds the reporter's own image or text, so it should be looked at before it is shared.".into()
        }
        (None, false) => "All of it is vdiag's own, so it can be shared.".into(),
    };
    let when = match diagnosis.symptom_stage() {
        Some(Stage { task: Task::Together { .. }, .. }) => " when it is sent several times at once",
        _ if diagnosis.comes_and_goes() => " now and then",
        _ if diagnosis.symptom.as_ref().is_some_and(|symptom| symptom.reading == Reading::FailsAfterwards) => {
            " in that it breaks the next one"
        }
        _ => "",
    };
    let mut blocks = vec![
        Block::Heading("How to reproduce it without vdiag".into()),
        Block::Text(format!("{file} is a request that fails{when}. {holds}")),
    ];
    blocks.extend(curl.clone().map(Block::Code));
    let is_whole = diagnosis.suspect().is_some_and(|suspect| suspect.route == Some(ApiRoute::Embedding));
    let stream = if is_whole { "" } else { " The reply is streamed, one token in each line." };
    blocks.extend(curl.is_some().then(|| Block::Text(format!("Put your server's port in that address.{stream}"))));
    if let Some(second) = second {
        blocks.push(Block::Text(format!(
            "{} is a short and harmless request. In this run, one like it failed too, once the server had had the bad one.",
            second.file
        )));
        blocks.extend(second.curl.clone().map(Block::Code));
    }
    if let Some((_, command)) = trigger {
        blocks.extend([Block::Text("This draws the pattern again:".into()), Block::Code(command_line(command))]);
    }
    blocks
}
