//! A chat request. Its body is parsed only when something has gone wrong.

use std::sync::OnceLock;

use hyper::body::Bytes;
use hyper::http::request::Parts;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use vdiag_probe::{Asker, ChatImage, ChatRequest, Secrets};

const CREDENTIALS: [&str; 5] = ["authorization", "proxy-authorization", "x-api-key", "api-key", "cookie"];
/// A good exchange that is longer than the poisoned one would overwrite what that left, and hide it.
const GOOD_REPLY_TOKENS: u32 = 16;

pub(crate) struct Chat {
    pub(crate) head: Parts,
    pub(crate) body: Bytes,
    parsed: OnceLock<Value>,
    /// Its share of the memory for bodies.
    _room: OwnedSemaphorePermit,
}

/// Without its scheme, such as `Bearer`.
fn token(header: &str) -> &str {
    header.rsplit(' ').next().unwrap_or(header)
}

impl Chat {
    pub(crate) fn new(head: Parts, body: Bytes, room: OwnedSemaphorePermit) -> Self {
        Self { head, body, parsed: OnceLock::new(), _room: room }
    }

    /// Null unless it is JSON.
    fn json(&self) -> &Value {
        self.parsed.get_or_init(|| serde_json::from_slice(&self.body).unwrap_or_default())
    }

    pub(crate) fn model(&self) -> Option<&str> {
        self.json()["model"].as_str()
    }

    /// Each as base64, or as the URL that it is fetched from.
    pub(crate) fn images(&self) -> impl Iterator<Item = &str> {
        let messages = ["messages", "input"].into_iter().filter_map(|field| self.json()[field].as_array());
        let holders = messages.flatten().chain([self.json()]);
        let items =
            holders.flat_map(|holder| [&holder["images"], &holder["content"]]).filter_map(Value::as_array).flatten();
        let spelt = items.filter_map(|item| {
            [item, &item["image_url"], &item["image_url"]["url"]].into_iter().find_map(Value::as_str)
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
        ChatRequest::read_captured("the request", str::from_utf8(&self.body).ok()?).remove(0).ok()
    }

    /// A request that the same loaded model answers well. It has `image` only if this one has an image.
    pub(crate) fn good_twin(&self, image: &ChatImage) -> ChatRequest {
        let image = self.images().next().map(|_| image.fresh_copy(u64::MAX).unwrap_or_else(|_| image.clone()));
        let prompt = if image.is_some() { "Describe the image." } else { "What is the capital of France?" };
        let options = json!({"messages": [{"role": "user", "content": ""}], "options": self.json()["options"]});
        let like_this = ChatRequest::read_captured("good", &options.to_string()).remove(0);
        let mut good = like_this.expect("it has a message and no image").plain_control(image, prompt);
        good.max_tokens = GOOD_REPLY_TOKENS;
        good
    }
}
