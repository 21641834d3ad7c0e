//! A request body as a client sent it. vdiag changes only what it must, and the rest keeps its spelling.

mod content;
mod error;
mod translation;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value, json};

pub(crate) use self::content::image_spellings;
pub use self::error::RequestError;
pub(crate) use self::translation::as_a_chat_completion;
use crate::{ChatImage, Message, MessagePart};

/// The options by which servers take a token limit.
pub(crate) const LIMITS: [&str; 4] = ["num_predict", "n_predict", "max_tokens", "max_completion_tokens"];
/// Ollama ignores these inside `options`.
pub(crate) const OLLAMA_TOP_LEVEL: [&str; 9] =
    ["format", "keep_alive", "think", "logprobs", "top_logprobs", "truncate", "shift", "tools", "stream"];
/// A log or a batch file has the body under one of these.
const WRAPPERS: [&str; 5] = ["request", "body", "request_body", "json", "payload"];
/// The fields that are no options. A key is left out too, since options are saved.
const NO_OPTIONS: [&str; 9] =
    ["model", "messages", "prompt", "system", "images", "stream", "stream_options", "options", "api_key"];

#[derive(Clone, Copy, PartialEq)]
enum Api {
    OllamaChat,
    OllamaGenerate,
    OpenAi,
    /// Plain messages, which are the same in both.
    Either,
}

#[derive(Clone)]
pub(crate) struct Captured {
    api: Api,
    /// An object. Once its messages have been read, their texts and images are null here.
    frame: Value,
    /// The JSON pointer of each of those, in the order of the messages' parts.
    places: Vec<String>,
    /// Each field as it was written. The order of a schema's keys shapes the reply, and a `Value` sorts them.
    spellings: Arc<BTreeMap<String, (Value, String)>>,
}

type RawFields<'a> = BTreeMap<String, &'a RawValue>;

impl Captured {
    /// One body, a list of them, or one after another. Where the text stops being JSON, that is the last item.
    pub(crate) fn all_in(text: &str) -> Vec<Result<Self, RequestError>> {
        let mut all = Vec::new();
        for document in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
            match document {
                Ok(document) => {
                    let items = serde_json::from_str(document.get()).unwrap_or(vec![document]);
                    all.extend(items.iter().map(|item| Self::read(item.get(), 3)));
                }
                Err(error) => all.push(Err(error.into())),
            }
        }
        if all.is_empty() { vec![Err(RequestError::NoMessages)] } else { all }
    }

    /// It looks through up to `depth` wrappers, in which the body may also be a string.
    fn read(text: &str, depth: u32) -> Result<Self, RequestError> {
        let depth = depth.checked_sub(1).ok_or(RequestError::NoMessages)?;
        if let Ok(dumped) = serde_json::from_str::<String>(text) {
            return Self::read(&dumped, depth);
        }
        let fields: RawFields = serde_json::from_str(text).or(Err(RequestError::NoMessages))?;
        if let Some(inner) =
            WRAPPERS.iter().find_map(|name| fields.get(*name)).filter(|_| !fields.contains_key("messages"))
        {
            return Self::read(inner.get(), depth);
        }
        let frame: Value = serde_json::from_str(text)?;
        let may_have_an_order =
            |name: &str| name != "messages" && (frame[name].is_object() || frame[name].is_array()) && name != "images";
        let kept = fields.into_iter().filter(|(name, _)| may_have_an_order(name));
        let spellings = kept.map(|(name, raw)| (name.clone(), (frame[&name].clone(), raw.get().into()))).collect();
        Ok(Self { api: api_of(&frame)?, places: Vec::new(), spellings: Arc::new(spellings), frame })
    }

    /// Its messages have yet to be read.
    pub(crate) fn changed_to(&self, frame: Value) -> Self {
        Self { api: self.api, frame, places: Vec::new(), spellings: self.spellings.clone() }
    }

    /// Takes the texts and images out of the frame. An image that is among `known` is not decoded again.
    pub(crate) fn read_messages(&mut self, name: &str, known: &[&ChatImage]) -> Result<Vec<Message>, RequestError> {
        let (messages, places) = content::take_out(&mut self.frame, name, known, &|image| spelling(self.api, image))?;
        self.places = places;
        Ok(messages)
    }

    pub(crate) fn frame(&self) -> &Value {
        &self.frame
    }

    /// The frame with `parts` in their places.
    pub(crate) fn filled<'a>(&self, parts: impl Iterator<Item = &'a MessagePart>) -> Value {
        let mut body = self.frame.clone();
        for (place, part) in self.places.iter().zip(parts) {
            *body.pointer_mut(place).expect("the places are those of the frame") = match part {
                MessagePart::Text(text) => text.as_str().into(),
                MessagePart::Image(image) => spelling(self.api, image).into(),
            };
        }
        body
    }

    /// `parts` are those that it has now.
    pub(crate) fn drop_images<'a>(&mut self, parts: impl Iterator<Item = &'a MessagePart>) {
        self.frame = self.filled(parts);
        content::drop_images(&mut self.frame);
        self.read_messages("", &[]).expect("only an image can be refused");
    }

    pub(crate) fn remove(&mut self, option: &str) {
        self.frame.as_object_mut().map(|fields| fields.remove(option));
    }

    pub(crate) fn is_for_ollama(&self) -> bool {
        matches!(self.api, Api::OllamaChat | Api::OllamaGenerate)
    }

    pub(crate) fn is_for_openai(&self) -> bool {
        self.api == Api::OpenAi
    }

    pub(crate) fn is_a_chat(&self) -> bool {
        self.api != Api::OllamaGenerate
    }

    pub(crate) fn model(&self) -> Option<&str> {
        self.frame["model"].as_str().filter(|model| !model.is_empty())
    }

    fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        [&self.frame, &self.frame["options"]].into_iter().filter_map(Value::as_object).flatten()
    }

    /// Its own limit on the reply's tokens.
    pub(crate) fn limit(&self) -> Option<u32> {
        let limits = self.fields().filter(|(name, _)| LIMITS.contains(&name.as_str()));
        limits.filter_map(|(_, limit)| u32::try_from(limit.as_u64()?).ok()).filter(|&limit| limit > 0).min()
    }

    /// All but its model, its content and its limit, with Ollama's `options` among them.
    pub(crate) fn options(&self) -> BTreeMap<String, Value> {
        let is_an_option = |name: &str| !NO_OPTIONS.contains(&name) && !LIMITS.contains(&name);
        self.fields()
            .filter(|(name, _)| is_an_option(name))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// The options of a body for Ollama, as OpenAI's API has them.
    pub(crate) fn options_for_openai(&self) -> BTreeMap<String, Value> {
        let mut options = self.options();
        let format = options.remove("format").filter(|format| !format.is_null() && format != "");
        options.retain(|name, _| {
            !name.starts_with("num_") && !["keep_alive", "think", "context"].contains(&name.as_str())
        });
        options.extend(format.map(|format| {
            let with_schema = || json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": format}});
            ("response_format".into(), if format.is_object() { with_schema() } else { json!({"type": "json_object"}) })
        }));
        options
    }

    /// `body` as text, in which each field that has not changed is spelt as it was.
    pub(crate) fn write(&self, body: &Value) -> String {
        let field = |(name, value): (&String, &Value)| {
            let unchanged = self.spellings.get(name).filter(|(read, _)| read == value);
            format!("{}:{}", json!(name), unchanged.map_or_else(|| value.to_string(), |(_, spelling)| spelling.clone()))
        };
        format!("{{{}}}", body.as_object().into_iter().flatten().map(field).collect::<Vec<_>>().join(","))
    }
}

fn spelling(api: Api, image: &ChatImage) -> String {
    if api == Api::OpenAi { image.as_url() } else { image.url.clone().unwrap_or_else(|| image.base64()) }
}

fn api_of(body: &Value) -> Result<Api, RequestError> {
    let Some(messages) = body["messages"].as_array().filter(|messages| !messages.is_empty()) else {
        return match body {
            _ if body.get("choices").is_some() || body.get("done").is_some() => Err(RequestError::IsAReply),
            _ if body["prompt"].is_string() || body["images"].is_array() => Ok(Api::OllamaGenerate),
            _ => Err(RequestError::NoMessages),
        };
    };
    let has = |names: &[&str]| names.iter().any(|name| body.get(name).is_some());
    let fields_of_both = ["model", "messages", "stream", "tools"];
    Ok(if messages.iter().any(|message| message["content"].is_array()) {
        Api::OpenAi
    } else if messages.iter().any(|message| message.get("images").is_some())
        || has(&["options", "format", "keep_alive", "think"])
    {
        Api::OllamaChat
    } else if body.as_object().into_iter().flatten().all(|(name, _)| fields_of_both.contains(&name.as_str())) {
        Api::Either
    } else {
        Api::OpenAi
    })
}
