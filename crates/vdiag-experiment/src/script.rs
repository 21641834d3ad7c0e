//! What a cell sends: a fixed list of requests, or those that a check chooses.

use std::collections::BTreeMap;

use serde_json::Value;
use vdiag_probe::{ChatImage, ChatRequest, HostAddress};
use vdiag_record::{Request, Role};

use crate::checks::{Check, CheckInputs, Weights};
use crate::config::did_you_mean;
use crate::names::{GOOD, SUSPECT, TEXT};
use crate::sequence::Sequence;

/// After a suspect, replies are this short at most, so that they overwrite little of what it left behind.
const SHORT_REPLY: u32 = 24;

pub(crate) enum Script {
    Fixed(Vec<ChatRequest>),
    Check(&'static Check, Box<CheckInputs>),
    /// Nothing is sent. The program is no server, and runs to its end.
    Command,
}

/// All of a script but its suspect.
#[derive(Clone)]
pub(crate) struct ScriptBuilder {
    pub(crate) sequence: Sequence,
    /// The prompt, the limit and the options that every request starts from.
    pub(crate) defaults: Request,
    pub(crate) images: BTreeMap<String, ChatImage>,
    pub(crate) weights: Weights,
    pub(crate) image_host: HostAddress,
}

impl Script {
    /// A check has none that are known beforehand.
    pub(crate) fn requests(&self) -> &[ChatRequest] {
        if let Self::Fixed(requests) = self { requests } else { &[] }
    }

    pub(crate) fn check_name(&self) -> Option<&'static str> {
        if let Self::Check(check, _) = self { Some(check.name) } else { None }
    }
}

/// The user's settings, or else the usual ones for `sequence`.
pub(crate) fn defaults(
    sequence: &Sequence,
    prompt: Option<String>,
    max_tokens: Option<u32>,
    options: BTreeMap<String, Value>,
) -> Result<Request, String> {
    if let Some(name) = ["stream", "messages", "model"].into_iter().find(|&name| options.contains_key(name)) {
        return Err(format!("the option {name} cannot be passed through, since vdiag sets it"));
    }
    let (usual_prompt, usual_limit) =
        sequence.check().and_then(|check| check.request).unwrap_or(("Describe the image.", 40));
    Ok(Request {
        prompt: prompt.unwrap_or(usual_prompt.into()),
        max_tokens: max_tokens.unwrap_or(usual_limit),
        options,
        ..Request::default()
    })
}

impl ScriptBuilder {
    pub(crate) fn new(sequence: Sequence, defaults: Request, images: BTreeMap<String, ChatImage>) -> Self {
        Self { sequence, defaults, images, weights: Weights::default(), image_host: HostAddress::default() }
    }

    pub(crate) fn build(&self, suspect: Option<ChatImage>) -> Result<Script, String> {
        match self.sequence.check() {
            Some(check) => Ok(self.check(check, suspect)),
            None => self.requests(suspect).map(Script::Fixed),
        }
    }

    pub(crate) fn check(&self, check: &'static Check, suspect: Option<ChatImage>) -> Script {
        let inputs = CheckInputs {
            defaults: self.defaults.clone(),
            good: self.images[GOOD].clone(),
            suspect,
            weights: self.weights.clone(),
            image_host: self.image_host.clone(),
        };
        Script::Check(check, inputs.into())
    }

    /// One request without an image, in which the prompt is the suspect.
    pub(crate) fn prompt_alone(&self) -> Script {
        let mut request = ChatRequest::new(TEXT, None, &self.defaults.prompt, self.defaults.max_tokens);
        request.role = Role::Suspect;
        request.options = self.defaults.options.clone();
        Script::Fixed(vec![request])
    }

    pub(crate) fn requests(&self, suspect: Option<ChatImage>) -> Result<Vec<ChatRequest>, String> {
        let mut images = self.images.clone();
        images.extend(suspect.map(|image| (SUSPECT.into(), image)));
        let mut requests: Vec<ChatRequest> = Vec::new();
        let mut has_had_a_suspect = false;
        for step in self.sequence.steps() {
            let name = &step.image;
            let image = images.get(name).cloned();
            if image.is_none() && name != TEXT {
                let hint = did_you_mean(name, images.keys().map(String::as_str).chain([TEXT]));
                return Err(format!("the sequence needs an image named {name:?}, and there is none; {hint}"));
            }
            let role = Role::by_name(name, image.is_some());
            let limit = if has_had_a_suspect && role == Role::Control { SHORT_REPLY } else { u32::MAX };
            let max_tokens = step.max_tokens.unwrap_or(self.defaults.max_tokens.min(limit));
            let mut request =
                ChatRequest::new(name, image, step.prompt.as_ref().unwrap_or(&self.defaults.prompt), max_tokens);
            request.role = role;
            request.options = self.defaults.options.clone();
            has_had_a_suspect |= request.is_suspect();
            requests.push(request);
        }
        if requests.is_empty() { Err("the sequence has no steps".into()) } else { Ok(requests) }
    }
}
