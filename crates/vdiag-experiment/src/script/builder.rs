//! Makes a script from a sequence, the user's settings and a suspect.

use std::collections::BTreeMap;

use serde_json::Value;
use vdiag_probe::{ChatImage, ChatRequest, HostAddress, Message, MessagePart, Speaker};
use vdiag_record::{ApiRoute, CheckId, Request, Role};

use super::sequence::EMPTY_EXPECTATION;
use crate::checks;
use crate::checks::{CheckInputs, Weights};
use crate::config::did_you_mean;
use crate::requests::names::{GOOD, PROMPT, SUSPECT, TEXT, USUAL_PROMPT};
use crate::requests::suspect::Suspect;
use crate::script::sequence::{Sequence, SequenceStep};

/// After a suspect, replies are this short at most, so that they overwrite little of what it left behind.
pub const SHORT_REPLY: u32 = 24;

pub enum Script {
    Fixed(Vec<ChatRequest>),
    /// The same, once the server has been reset as far as it can be.
    AfterReset(Vec<ChatRequest>),
    /// One suspect several times, past every cache, and perhaps a good request.
    Repeats(Vec<ChatRequest>),
    /// The suspects among them at the same time, and then the others.
    Together(Vec<ChatRequest>),
    Check(CheckId, Box<CheckInputs>),
    /// Nothing is sent. The program is no server, and runs to its end.
    Command,
}

/// All of a script but its suspect.
#[derive(Clone)]
pub struct ScriptBuilder {
    pub(crate) sequence: Sequence,
    /// The prompt, the limit and the options that every request starts from.
    pub defaults: Request,
    pub images: BTreeMap<String, ChatImage>,
    pub weights: Weights,
    pub image_host: HostAddress,
    /// Whether a wrong description of vdiag's own good image is a failure.
    pub judges_the_good_image: bool,
}

impl Script {
    /// A check has none that are known beforehand.
    pub fn requests(&self) -> &[ChatRequest] {
        if let Self::Fixed(requests) | Self::AfterReset(requests) | Self::Repeats(requests) | Self::Together(requests) =
            self
        {
            requests
        } else {
            &[]
        }
    }

    pub fn with_options(mut self, options: &BTreeMap<String, Value>) -> Self {
        match &mut self {
            Self::Fixed(requests) | Self::AfterReset(requests) | Self::Repeats(requests) | Self::Together(requests) => {
                requests.iter_mut().for_each(|request| request.options.extend(options.clone()))
            }
            Self::Check(_, inputs) => inputs.defaults.options.extend(options.clone()),
            Self::Command => {}
        }
        self
    }

    /// The model that a captured request names.
    pub fn model(&self) -> Option<&str> {
        self.requests().iter().find_map(ChatRequest::model)
    }

    pub fn check(&self) -> Option<CheckId> {
        if let Self::Check(id, _) = self { Some(*id) } else { None }
    }
}

/// The user's settings, or else the usual ones for `sequence`.
pub(crate) fn defaults(
    sequence: &Sequence,
    prompt: Option<String>,
    max_tokens: Option<u32>,
    options: BTreeMap<String, Value>,
    expect: Vec<String>,
) -> Result<Request, String> {
    if expect.iter().any(|text| text.trim().is_empty()) {
        return Err(EMPTY_EXPECTATION.into());
    }
    if let Some(check) = sequence.check().filter(|_| !expect.is_empty()) {
        return Err(format!("{check} asks its own questions, so it takes no expected text"));
    }
    if let Some(name) = ["stream", "messages", "model"].into_iter().find(|&name| options.contains_key(name)) {
        return Err(format!("the option {name} cannot be passed through, since vdiag sets it"));
    }
    let (usual_prompt, usual_limit) = sequence.check().and_then(checks::own_request).unwrap_or((USUAL_PROMPT, 40));
    Ok(Request {
        prompt: prompt.unwrap_or(usual_prompt.into()),
        max_tokens: max_tokens.unwrap_or(usual_limit),
        options,
        expect,
        ..Request::default()
    })
}

impl ScriptBuilder {
    pub(crate) fn new(sequence: Sequence, defaults: Request, images: BTreeMap<String, ChatImage>) -> Self {
        Self {
            sequence,
            defaults,
            images,
            weights: Weights::default(),
            image_host: HostAddress::default(),
            judges_the_good_image: false,
        }
    }

    pub fn build(&self, suspect: Option<&Suspect>) -> Result<Script, String> {
        match (self.sequence.check(), suspect) {
            (Some(check), Some(Suspect::Request(request))) => Err(format!(
                "{} makes its own requests, so it takes an image and not the captured request {}",
                check.name(),
                request.name
            )),
            (Some(check), _) => Ok(self.check(check, suspect.and_then(Suspect::image).cloned())),
            (None, _) => self.requests(suspect).map(Script::Fixed),
        }
    }

    pub fn check(&self, check: CheckId, suspect: Option<ChatImage>) -> Script {
        let inputs = CheckInputs {
            defaults: self.defaults.clone(),
            good: self.images[GOOD].clone(),
            suspect,
            weights: self.weights.clone(),
            image_host: self.image_host.clone(),
        };
        Script::Check(check, inputs.into())
    }

    /// The prompt as a suspect, without an image.
    pub(crate) fn prompt(&self) -> ChatRequest {
        let mut request = ChatRequest::new(PROMPT, None, &self.defaults.prompt, u32::MAX);
        request.role = Role::Suspect;
        request
    }

    /// That one request, with no good ones around it.
    pub(crate) fn prompt_alone(&self) -> Script {
        let mut request = self.prompt();
        request.name = TEXT.into();
        request.max_tokens = self.defaults.max_tokens;
        request.options = self.defaults.options.clone();
        request.expect = self.defaults.expect.clone();
        Script::Fixed(vec![request])
    }

    pub fn requests(&self, suspect: Option<&Suspect>) -> Result<Vec<ChatRequest>, String> {
        let mut requests: Vec<ChatRequest> = Vec::new();
        for step in self.sequence.steps() {
            let is_under_test = |name: &String| Role::by_name(name, true) == Role::Suspect;
            let is_suspect =
                step.all_images().any(is_under_test) || (step.captured.is_some() && step.images.is_empty());
            let mut request = self.request(step, suspect)?;
            request.name = step.name();
            request.role = if is_suspect { Role::Suspect } else { Role::Control };
            let follows_a_suspect = !is_suspect && requests.iter().any(ChatRequest::is_suspect);
            let limit = if follows_a_suspect { SHORT_REPLY } else { u32::MAX };
            request.max_tokens = request.max_tokens.min(step.max_tokens.unwrap_or(self.defaults.max_tokens.min(limit)));
            request.options = self.defaults.options.clone();
            request.options.extend(step.options.clone());
            request.send.needs_an_answer = true;
            request.send.has_a_known_answer = self.judges_the_good_image && asks_about_the_red_circle(&request);
            request.expect =
                if step.expect.is_empty() && is_suspect { &self.defaults.expect } else { &step.expect }.clone();
            if request.route() == Some(ApiRoute::Embedding) && !request.expect.is_empty() {
                return Err("an embedding has no text, so no text can be expected of it".into());
            }
            requests.push(request);
        }
        if requests.is_empty() { Err("the sequence has no steps".into()) } else { Ok(requests) }
    }

    /// The messages of `step`. Where a captured request is under test, a plain step has its shape.
    fn request(&self, step: &SequenceStep, suspect: Option<&Suspect>) -> Result<ChatRequest, String> {
        let under_test = match suspect {
            Some(Suspect::Request(request)) => Some(&**request),
            Some(Suspect::Image(_)) => None,
            None => self.sequence.steps().iter().find_map(|step| step.captured.as_ref()),
        };
        let images =
            |names: &[String]| names.iter().map(|name| self.image(name, step, suspect)).collect::<Result<Vec<_>, _>>();
        let inherited = if step.is_plain() { under_test } else { None };
        let Some(shape) = step.captured.as_ref().or(inherited) else {
            let message = |speaker: Speaker, names: &[String], text: Option<&String>| {
                let parts =
                    images(names)?.into_iter().map(MessagePart::Image).chain(text.cloned().map(MessagePart::Text));
                Ok(Message::new(speaker, parts.collect()))
            };
            let history =
                step.history.iter().map(|earlier| message(earlier.speaker, &earlier.images, earlier.text.as_ref()));
            let last =
                message(Speaker::User, &step.images, Some(step.prompt.as_ref().unwrap_or(&self.defaults.prompt)));
            let mut request = ChatRequest::new("", None, "", u32::MAX);
            request.messages = history.chain([last]).collect::<Result<_, String>>()?;
            return Ok(request);
        };

        let mut request = shape.clone();
        let mut prompt = step.prompt.as_deref();
        match &step.images[..] {
            [] if step.captured.is_some() => {}
            [name] if name == SUSPECT && step.captured.is_none() && suspect.is_some() => {}
            names if names.is_empty() || shape.images().next().is_none() => {
                request = shape.without_images().without_attachments();
                // Its prompt may be a list, or tokens.
                if shape.has_separate_prompts() || request.prompt_mut().is_none() {
                    request = shape.plain_text_control();
                }
                prompt = prompt.or(Some(shape.plain_prompt()));
            }
            names => {
                let image = images(names)?.remove(0);
                request = request.without_attachments();
                request.images_mut().for_each(|own| *own = image.clone());
            }
        }
        if let Some((own, prompt)) = request.prompt_mut().zip(prompt) {
            *own = prompt.into();
        }
        Ok(request)
    }

    fn image(&self, name: &str, step: &SequenceStep, suspect: Option<&Suspect>) -> Result<ChatImage, String> {
        let under_test = if name == SUSPECT { suspect.and_then(Suspect::image) } else { None };
        under_test.or(self.images.get(name)).or(step.files.get(name)).cloned().ok_or_else(|| {
            let known = self.images.keys().map(String::as_str).chain(suspect.map(|_| SUSPECT)).chain([TEXT]);
            format!("the sequence needs an image named {name:?}, and there is none; {}", did_you_mean(name, known))
        })
    }
}

/// Whether `request` is a good one whose right answer vdiag knows.
pub fn asks_about_the_red_circle(request: &ChatRequest) -> bool {
    let is_plain = !request.is_suspect()
        && !request.is_captured()
        && request.constraint().is_none()
        && request.texts().eq([USUAL_PROMPT]);
    is_plain && request.images().map(|image| image.is_drawn && image.label == ChatImage::RED_CIRCLE).eq([true])
}
