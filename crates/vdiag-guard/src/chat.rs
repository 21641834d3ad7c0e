//! A request whose reply is judged. Its body is parsed only when something has gone wrong.

use std::borrow::Cow;
use std::sync::OnceLock;

use hyper::body::Bytes;
use hyper::http::request::Parts;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use vdiag_probe::{Asker, ChatImage, ChatRequest, GoodRequest, Secrets};

use crate::api::{Api, Task};
use crate::compression::unpacked_request;
use crate::translation::as_a_chat_completion;

const CREDENTIALS: [&str; 5] = ["authorization", "proxy-authorization", "x-api-key", "api-key", "cookie"];
/// A good exchange that is longer than the poisoned one would overwrite what that left, and hide it.
const GOOD_REPLY_TOKENS: u32 = 16;
const IMAGE_PROMPTS: [&str; 2] = ["Describe the image.", "What does the picture show?"];
const TEXT_PROMPT: &str = "What is the capital of France?";
/// Where each API has its limit on a reply's tokens.
const LIMITS: [&str; 8] = [
    "/max_tokens",
    "/max_completion_tokens",
    "/max_output_tokens",
    "/n_predict",
    "/options/num_predict",
    "/sampling_params/max_new_tokens",
    "/parameters/max_new_tokens",
    "/max_new_tokens",
];
/// So few tokens may well be blank.
const A_FEW_TOKENS: u64 = 4;

pub(crate) struct Chat {
    pub(crate) head: Parts,
    /// As it was sent.
    pub(crate) body: Bytes,
    task: Task,
    parsed: OnceLock<Value>,
    /// Its share of the memory for bodies.
    _room: OwnedSemaphorePermit,
}

/// Without its scheme, such as `Bearer`.
fn token(header: &str) -> &str {
    header.rsplit(' ').next().unwrap_or(header)
}

impl Chat {
    pub(crate) fn new(task: Task, head: Parts, body: Bytes, room: OwnedSemaphorePermit) -> Self {
        Self { head, body, task, parsed: OnceLock::new(), _room: room }
    }

    pub(crate) fn unpacked_body(&self) -> Cow<'_, [u8]> {
        unpacked_request(&self.head.headers, &self.body).map_or(Cow::Borrowed(&self.body), Cow::Owned)
    }

    /// Null unless it is JSON.
    fn json(&self) -> &Value {
        self.parsed.get_or_init(|| serde_json::from_slice(&self.unpacked_body()).unwrap_or_default())
    }

    /// vLLM's `/invocations` serves both, and tells them apart by their fields.
    pub(crate) fn task(&self) -> Task {
        let is_an_invocation = self.head.uri.path().ends_with("/invocations");
        if is_an_invocation && self.json().get("input").is_some() { Task::Embedding } else { self.task }
    }

    /// As a client does that only wants its prompt cached, or the model warm.
    pub(crate) fn asks_for_a_few_tokens(&self) -> bool {
        LIMITS.iter().filter_map(|place| self.json().pointer(place)?.as_u64()).any(|limit| limit < A_FEW_TOKENS)
    }

    pub(crate) fn model(&self) -> Option<&str> {
        self.json()["model"].as_str()
    }

    /// Each as base64, or as the URL that it is fetched from.
    pub(crate) fn images(&self) -> impl Iterator<Item = &str> {
        let messages = ["messages", "input"].into_iter().filter_map(|field| self.json()[field].as_array());
        let holders = messages.flatten().chain([self.json()]);
        let lists = holders.flat_map(|holder| [&holder["images"], &holder["content"]]).filter_map(Value::as_array);
        // LM Studio has its parts where others have their messages.
        let items = lists
            .flatten()
            .chain(self.json()["input"].as_array().into_iter().flatten().filter(|item| item.is_object()));
        let spelt = items.filter_map(|item| {
            let source = &item["source"];
            let places = [
                item,
                &item["image_url"],
                &item["image_url"]["url"],
                &source["data"],
                &source["url"],
                &item["data_url"],
            ];
            places.into_iter().find_map(Value::as_str)
        });
        spelt.map(|image| {
            image.strip_prefix("data:").and_then(|rest| rest.split_once(',')).map_or(image, |(_, data)| data)
        })
    }

    pub(crate) fn asker(&self) -> Asker {
        let mut asker = Asker::default();
        asker.model = self.model().map(Into::into);
        asker.credentials = self.credentials().map(|(name, value)| (name.into(), value.into())).collect();
        asker
    }

    fn credentials(&self) -> impl Iterator<Item = (&str, &str)> {
        let values = |name| self.head.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        CREDENTIALS.into_iter().flat_map(move |name| values(name).map(move |value| (name, value)))
    }

    /// Each credential that came with this request.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secrets> {
        let keys = self.credentials().map(|(_, value)| token(value)).chain(self.json()["api_key"].as_str());
        keys.map(|key| Secrets::new(Some(key), []))
    }

    /// As vdiag would send it again.
    pub(crate) fn captured(&self) -> Option<ChatRequest> {
        let path = self.head.uri.path();
        let text = match self.task() {
            Task::Embedding => return None,
            Task::Text if Api::of(path) == Api::Anthropic || path.ends_with("/responses") => {
                as_a_chat_completion(self.json()).to_string()
            }
            Task::Text => String::from_utf8(self.unpacked_body().into()).ok()?,
        };
        ChatRequest::read_captured("the request", &text).remove(0).ok()
    }

    /// A request that the same loaded model answers well. It has `image` only if this one has an image.
    pub(crate) fn good_twin(&self, image: &ChatImage) -> GoodRequest {
        if self.task() == Task::Embedding {
            let field = ["prompt", "content", "inputs"].into_iter().find(|field| self.json().get(field).is_some());
            let mut body = json!({field.unwrap_or("input"): TEXT_PROMPT});
            for shared in ["model", "options"].into_iter().filter(|field| self.json().get(field).is_some()) {
                body[shared] = self.json()[shared].clone();
            }
            return GoodRequest::Embedding { path: self.head.uri.path().into(), body };
        }
        let image = self.images().next().map(|_| image.fresh_copy(u64::MAX).unwrap_or_else(|_| image.clone()));
        let prompt = if image.is_some() { IMAGE_PROMPTS[0] } else { TEXT_PROMPT };
        GoodRequest::Chat(self.plain(image, prompt).into())
    }

    /// Its image under a prompt that it does not have. `None` unless it has exactly one, and inline.
    pub(crate) fn image_under_another_prompt(&self) -> Option<ChatRequest> {
        let captured = self.captured()?;
        let [image] = captured.images().collect::<Vec<_>>()[..] else { return None };
        let prompt = IMAGE_PROMPTS.into_iter().find(|&prompt| captured.texts().all(|own| own.trim() != prompt))?;
        // It is sent in the server's own API, which may spell an image otherwise.
        let mut image = image.clone();
        image.url = None;
        image.has_pixels().then(|| self.plain(Some(image), prompt))
    }

    fn plain(&self, image: Option<ChatImage>, prompt: &str) -> ChatRequest {
        let options = json!({"messages": [{"role": "user", "content": ""}], "options": self.json()["options"]});
        let like_this = ChatRequest::read_captured("good", &options.to_string()).remove(0);
        let mut plain = like_this.expect("it has a message and no image").plain_control(image, prompt);
        plain.max_tokens = GOOD_REPLY_TOKENS;
        plain
    }
}
