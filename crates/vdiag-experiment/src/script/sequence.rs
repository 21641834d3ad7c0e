//! Sequences of requests, built in or from a file.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use vdiag_probe::{ChatImage, ChatRequest, Speaker};
use vdiag_record::{CheckId, VariantArray};

use crate::Error;
use crate::config::{ConfigError, Fields, Node, did_you_mean, read_toml, resolve};
use crate::requests::names::{GOOD, REQUEST, SUSPECT, TEXT};
use crate::requests::suspect::{Suspect, SuspectReader};

const BUILT_IN: [(&str, &str); 4] = [
    ("poison", include_str!("../../probes/poison.toml")),
    ("once", include_str!("../../probes/once.toml")),
    ("flaky", include_str!("../../probes/flaky.toml")),
    ("text-after", include_str!("../../probes/text-after.toml")),
];
pub(crate) const DEFAULT_SEQUENCE: &str = BUILT_IN[0].0;
pub(super) const EMPTY_EXPECTATION: &str = "an expected text must not be empty, since every reply contains that";

#[derive(Clone)]
pub(crate) enum Sequence {
    Fixed(Vec<SequenceStep>),
    Check(CheckId),
}

/// What a step leaves out is as in the matrix's request.
#[derive(Clone, Default)]
pub(crate) struct SequenceStep {
    /// The last message's, each by its name or its file.
    pub(crate) images: Vec<String>,
    pub(crate) prompt: Option<String>,
    pub(crate) max_tokens: Option<u32>,
    /// The texts that a right answer contains.
    pub(crate) expect: Vec<String>,
    /// The system prompt and the messages before the last.
    pub(crate) history: Vec<StepMessage>,
    pub(crate) options: BTreeMap<String, Value>,
    /// Its images take the place of this request's own.
    pub(crate) captured: Option<ChatRequest>,
    /// Those of its images that are files.
    pub(crate) files: BTreeMap<String, ChatImage>,
}

#[derive(Clone)]
pub(crate) struct StepMessage {
    pub(crate) speaker: Speaker,
    pub(crate) images: Vec<String>,
    pub(crate) text: Option<String>,
}

impl SequenceStep {
    pub(crate) fn of(image: String) -> Self {
        Self { images: Some(image).filter(|image| image != TEXT).into_iter().collect(), ..Self::default() }
    }

    pub(crate) fn all_images(&self) -> impl Iterator<Item = &String> {
        self.history.iter().flat_map(|message| &message.images).chain(&self.images)
    }

    pub(crate) fn name(&self) -> String {
        let images: Vec<&str> = self.all_images().map(String::as_str).collect();
        match (&images[..], &self.captured) {
            ([], Some(_)) => REQUEST.into(),
            ([], None) => TEXT.into(),
            _ => images.join("+"),
        }
    }

    /// Whether it is one message with at most one image.
    pub(crate) fn is_plain(&self) -> bool {
        self.images.len() <= 1 && self.history.is_empty() && self.captured.is_none()
    }
}

impl Sequence {
    /// A check has none that are known beforehand.
    pub(crate) fn steps(&self) -> &[SequenceStep] {
        if let Self::Fixed(steps) = self { steps } else { &[] }
    }

    pub(crate) fn check(&self) -> Option<CheckId> {
        if let Self::Check(check) = self { Some(*check) } else { None }
    }
}

/// A built-in sequence or check, or a file relative to `folder`.
pub(crate) fn load(name: &str, folder: &Path, reader: &mut SuspectReader) -> Result<Sequence, Error> {
    let path = resolve(name, folder);
    // A file keeps its name, even where a check has the same.
    let normal_name = (!path.is_file()).then(|| name.trim().to_lowercase().replace('_', "-"));
    let is_meant = |known: &str| normal_name.as_deref() == Some(known);
    if let Some(&check) = CheckId::VARIANTS.iter().find(|check| is_meant(check.name())) {
        return Ok(Sequence::Check(check));
    }
    let text = match BUILT_IN.iter().find(|(known, _)| *known == name || is_meant(known)) {
        Some((_, text)) => (*text).to_owned(),
        None if path.is_file() => read_toml(&path)?,
        None => {
            let known =
                BUILT_IN.iter().map(|(name, _)| *name).chain(CheckId::VARIANTS.iter().map(|check| check.name()));
            let hint = did_you_mean(name, known);
            return Err(Error::Invalid(format!("the sequence {name:?} is neither a file nor built in; {hint}")));
        }
    };
    parse(&text, path.parent().unwrap_or(folder), reader).map(Sequence::Fixed).map_err(|error| error.in_file(&path))
}

const STEP_KEYS: [&str; 9] =
    ["image", "images", "prompt", "expect", "max_tokens", "system", "messages", "options", "request"];

/// The files that steps name are relative to `folder`.
fn parse(text: &str, folder: &Path, reader: &mut SuspectReader) -> Result<Vec<SequenceStep>, ConfigError> {
    let root = Node::parse(text)?;
    let file = Fields::of(&root, "a sequence", &["description", "steps"])?;
    file.required("steps")?.items()?.iter().map(|node| parse_step(node, folder, reader)).collect()
}

fn parse_step(node: &Node, folder: &Path, reader: &mut SuspectReader) -> Result<SequenceStep, ConfigError> {
    let fields = Fields::of(node, "a step", &STEP_KEYS)?;
    let mut step = SequenceStep {
        images: image_names(&fields)?,
        prompt: fields.text("prompt")?,
        max_tokens: fields.count("max_tokens")?,
        expect: expected_texts(&fields)?,
        options: fields.table("options")?.iter().map(|(name, value)| (name.clone(), value.json())).collect(),
        ..SequenceStep::default()
    };
    let system = fields.text("system")?;
    step.history.extend(system.map(|text| StepMessage {
        speaker: Speaker::System,
        images: Vec::new(),
        text: Some(text),
    }));
    if let Some(messages) = fields.get("messages") {
        step.history.extend(messages.items()?.iter().map(parse_message).collect::<Result<Vec<_>, _>>()?);
        // Without a prompt or an image of the step's own, the messages are the whole chat.
        if step.images.is_empty() && step.prompt.is_none() {
            let last = step.history.pop_if(|last| last.speaker == Speaker::User);
            let last = last.ok_or_else(|| messages.error("the last message must be the user's"))?;
            (step.images, step.prompt) = (last.images, last.text);
        }
    }
    if let Some(file) = fields.text("request")? {
        step.captured = match reader.one(&resolve(&file, folder), &file).map_err(|error| node.error(error))? {
            _ if !step.history.is_empty() => return Err(node.error("a captured request has its own messages")),
            _ if step.images.len() > 1 => return Err(node.error("one image takes the place of a captured request's")),
            Suspect::Request(request) => Some(*request),
            Suspect::Image(_) => return Err(node.error(format!("{file} is an image, and not a captured request"))),
        };
    }
    let names: Vec<String> =
        step.all_images().filter(|name| ![GOOD, SUSPECT].contains(&name.as_str())).cloned().collect();
    for name in names {
        let path = resolve(&name, folder);
        if path.is_file() || name.rsplit_once('#').is_some_and(|(file, _)| resolve(file, folder).is_file()) {
            step.files.insert(name.clone(), reader.image(&path, &name).map_err(|error| node.error(error))?);
        }
    }
    Ok(step)
}

fn parse_message(node: &Node) -> Result<StepMessage, ConfigError> {
    let fields = Fields::of(node, "a message", &["role", "content", "text", "prompt", "image", "images"])?;
    let speaker =
        fields.checked("role", |role| Speaker::of_role(role).ok_or("it must be system, user or assistant".into()))?;
    let text = ["content", "text", "prompt"].iter().find_map(|key| fields.get(key)).map(Node::text).transpose()?;
    Ok(StepMessage { speaker: speaker.unwrap_or(Speaker::User), images: image_names(&fields)?, text })
}

fn image_names(fields: &Fields) -> Result<Vec<String>, ConfigError> {
    let nodes = ["image", "images"].into_iter().filter_map(|key| fields.get(key)).flat_map(Node::one_or_more);
    nodes.map(Node::text).filter(|name| !name.as_ref().is_ok_and(|name| name == TEXT)).collect()
}

/// One text or a list of them.
pub(crate) fn expected_texts(fields: &Fields) -> Result<Vec<String>, ConfigError> {
    let checked = |node: &Node| {
        Some(node.text()?).filter(|text| !text.trim().is_empty()).ok_or_else(|| node.error(EMPTY_EXPECTATION))
    };
    fields.get("expect").into_iter().flat_map(Node::one_or_more).map(checked).collect()
}
