//! The hash by which a resumed search knows its saved trials.

use serde_json::{Value, json};
use vdiag_probe::{ChatRequest, Speaker};
use vdiag_record::{Request, Subject};

use super::span::Span;
use crate::job::key_of;
use crate::requests::suspect::Suspect;
use crate::script::sequence::SequenceStep;
use crate::{Error, Tester};

/// All that a trial's answer depends on.
pub(super) struct Identity<'a> {
    pub(super) subject: Subject,
    pub(super) tester: Option<&'a Tester<'a>>,
    /// The hashes of images, or the keys of cells.
    pub(super) inputs: Vec<Value>,
    pub(super) span: Option<Span>,
}

impl Identity<'_> {
    pub(super) fn key(&self) -> Result<String, Error> {
        let tester = self.tester.map(of_tester).transpose()?;
        let span = self.span.map(|Span { from, to, step }| [from, to, step]);
        Ok(key_of(&json!([self.subject, tester, self.inputs, span]).to_string()))
    }

    /// That release and earlier ones hashed text, which must be spelt exactly so for their searches to resume.
    pub(super) fn key_of_70c6063(&self) -> String {
        let subject = match self.subject {
            Subject::Axis => "Axis",
            Subject::Size => "Size",
            Subject::Prompt => "Prompt",
            Subject::Region => "Region",
            Subject::Layers => "Layers",
        };
        let tester = self.tester.map(|tester| json!(spelt_tester(tester)));
        let span =
            self.span.map(|Span { from, to, step }| json!(format!("Span {{ from: {from}, to: {to}, step: {step} }}")));
        let parts: Value = tester.into_iter().chain(self.inputs.clone()).chain(span).collect();
        key_of(&format!("{subject} {parts}"))
    }
}

fn of_tester(tester: &Tester) -> Result<Value, Error> {
    let saved = |request: &ChatRequest| json!([request.name, request.unsent().request]);
    let replayed = tester.replayed().map(|request| request.unsent().request);
    let Some(server) = tester.server() else {
        return Ok(json!([tester.session().map(|session| session.key()), replayed]));
    };
    // Any image will do as the suspect, since the search's own is among its inputs.
    let requests = tester.requests(&Suspect::Image(tester.good_image().clone()))?;
    Ok(json!([server.url, server.model, tester.program, requests.iter().map(saved).collect::<Value>(), replayed]))
}

fn spelt_tester(tester: &Tester) -> String {
    let mut text = tester.session().map(|session| session.key()).unwrap_or_default();
    if let Some(server) = tester.server() {
        let steps = listed(tester.builder.sequence.steps().iter().map(spelt_step));
        text +=
            &json!([server.url, server.model, tester.builder.defaults, steps, tester.good_image().sha256]).to_string();
    }
    text.extend(tester.program.as_ref().map(Value::to_string));
    text.extend(tester.replayed().map(|request| json!([request.unsent().request]).to_string()));
    text
}

fn spelt_step(step: &SequenceStep) -> String {
    let start = format!(
        "SequenceStep {{ image: {:?}, prompt: {:?}, max_tokens: {:?}",
        step.name(),
        step.prompt,
        step.max_tokens
    );
    if step.is_plain() && step.options.is_empty() && step.files.is_empty() {
        return start + " }";
    }
    let history = listed(step.history.iter().map(|message| {
        let speaker = match message.speaker {
            Speaker::System => "System",
            Speaker::User => "User",
            Speaker::Assistant => "Assistant",
        };
        format!("StepMessage {{ speaker: {speaker}, images: {:?}, text: {:?} }}", message.images, message.text)
    }));
    let captured = step.captured.as_ref().map_or("None".into(), |request| {
        let Request { image, image_sha256, prompt, max_tokens, options, images, sha256, .. } = request.unsent().request;
        format!(
            "Some(Request {{ image: {image:?}, image_sha256: {image_sha256:?}, prompt: {prompt:?}, max_tokens: {max_tokens}, \
             options: {options:?}, images: {images:?}, sha256: {sha256:?}, captured: true }})"
        )
    });
    let files: Vec<&String> = step.files.values().map(|image| &image.sha256).collect();
    format!("{start}, more: ({history}, {:?}, {captured}, {files:?}) }}", step.options)
}

fn listed(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(", "))
}
