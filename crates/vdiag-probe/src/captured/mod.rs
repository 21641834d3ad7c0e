//! A request body as a client sent it. vdiag changes only what it must, and the rest keeps its spelling.

mod api;
mod content;
mod error;
mod translation;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::api::Api;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use vdiag_record::ApiRoute;

pub(crate) use self::content::{Piece, image_spellings};
pub use self::error::RequestError;
pub(crate) use self::translation::as_a_chat_completion;
use crate::image::media_type;
use crate::{ChatImage, Message, MessagePart};

/// The options by which servers take a token limit.
pub(crate) const LIMITS: [&str; 5] =
    ["num_predict", "n_predict", "max_tokens", "max_completion_tokens", "max_output_tokens"];
/// Ollama ignores these inside `options`.
pub(crate) const OLLAMA_TOP_LEVEL: [&str; 9] =
    ["format", "keep_alive", "think", "logprobs", "top_logprobs", "truncate", "shift", "tools", "stream"];
/// A log or a batch file has the body under one of these.
const WRAPPERS: [&str; 5] = ["request", "body", "request_body", "json", "payload"];
/// Beside the body, it may have the address under one of these.
const ADDRESSES: [&str; 5] = ["url", "path", "endpoint", "route", "uri"];
/// The fields that are no options. A key is left out too, since options are saved.
const NO_OPTIONS: [&str; 11] = [
    "model",
    "messages",
    "prompt",
    "input",
    "system",
    "instructions",
    "images",
    "stream",
    "stream_options",
    "options",
    "api_key",
];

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
                    all.extend(items.iter().map(|item| Self::read(item.get(), None, 3)));
                }
                Err(error) => all.push(Err(error.into())),
            }
        }
        if all.is_empty() { vec![Err(RequestError::NoMessages)] } else { all }
    }

    /// It looks through up to `depth` wrappers, in which the body may also be a string.
    fn read(text: &str, address: Option<&str>, depth: u32) -> Result<Self, RequestError> {
        let depth = depth.checked_sub(1).ok_or(RequestError::NoMessages)?;
        if let Ok(dumped) = serde_json::from_str::<String>(text) {
            return Self::read(&dumped, address, depth);
        }
        let fields: RawFields = serde_json::from_str(text).or(Err(RequestError::NoMessages))?;
        if let Some(inner) =
            WRAPPERS.iter().find_map(|name| fields.get(*name)).filter(|_| !fields.contains_key("messages"))
        {
            let own = ADDRESSES.iter().find_map(|name| serde_json::from_str::<String>(fields.get(*name)?.get()).ok());
            return Self::read(inner.get(), own.as_deref().or(address), depth);
        }
        let frame: Value = serde_json::from_str(text)?;
        let may_have_an_order = |name: &str| {
            !["messages", "images", "input"].contains(&name) && (frame[name].is_object() || frame[name].is_array())
        };
        let kept = fields.into_iter().filter(|(name, _)| may_have_an_order(name));
        let spellings = kept.map(|(name, raw)| (name.clone(), (frame[&name].clone(), raw.get().into()))).collect();
        Ok(Self { api: Api::of(&frame, address)?, places: Vec::new(), spellings: Arc::new(spellings), frame })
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
            // Anthropic's API names an image's type beside its bytes, so another image needs another source.
            if let (MessagePart::Image(image @ ChatImage { url: None, .. }), Some((block, _))) =
                (part, place.rsplit_once("/source/"))
            {
                body.pointer_mut(block).expect("it holds the place")["source"] =
                    json!({"type": "base64", "media_type": media_type(image.bytes()), "data": image.base64()});
            }
        }
        body
    }

    /// How many of its parts are neither text nor an image.
    pub(crate) fn attachments(&self) -> usize {
        content::count_attachments(&self.frame)
    }

    pub(crate) fn remove(&mut self, option: &str) {
        self.frame.as_object_mut().map(|fields| fields.remove(option));
    }

    /// Whether only Ollama's own API has its fields.
    pub(crate) fn is_for_ollama(&self) -> bool {
        matches!(self.api, Api::OllamaChat | Api::OllamaGenerate)
    }

    pub(crate) fn route(&self) -> Option<ApiRoute> {
        self.api.route()
    }

    /// Where a server takes it. `is_ollama` settles it for a body that fits several APIs.
    pub(crate) fn path(&self, is_ollama: bool) -> &'static str {
        self.api.path(is_ollama)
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
            (
                "response_format".into(),
                if format.is_object() { response_format(&format) } else { json!({"type": "json_object"}) },
            )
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

/// A JSON schema as OpenAI's API takes it.
pub(crate) fn response_format(schema: &Value) -> Value {
    json!({"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}})
}

fn spelling(api: Api, image: &ChatImage) -> String {
    if matches!(api, Api::OpenAi | Api::Responses | Api::Embedding) {
        image.as_url()
    } else {
        image.url.clone().unwrap_or_else(|| image.base64())
    }
}
