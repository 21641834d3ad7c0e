//! A request whose reply is judged. Its body is parsed only when something has gone wrong.

use std::borrow::Cow;
use std::sync::OnceLock;

use hyper::body::Bytes;
use hyper::http::request::Parts;
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;
use vdiag_probe::{Asker, ChatImage, ChatRequest, GoodRequest, RequestBody};
use vdiag_process::Secrets;

use crate::api::{Api, Task};
use crate::compression::unpacked_request;

const CREDENTIALS: [&str; 5] = ["authorization", "proxy-authorization", "x-api-key", "api-key", "cookie"];
/// A good exchange that is longer than the poisoned one would overwrite what that left, and hide it.
const GOOD_REPLY_TOKENS: u32 = 16;
const IMAGE_PROMPTS: [&str; 2] = ["Describe the image.", "What does the picture show?"];
const TEXT_PROMPT: &str = "What is the capital of France?";
/// So few tokens may well be blank.
const A_FEW_TOKENS: u64 = 4;

pub(crate) struct Chat {
    pub(crate) head: Parts,
    /// As it was sent.
    pub(crate) body: Bytes,
    task: Task,
    parsed: OnceLock<RequestBody>,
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

    fn parsed(&self) -> &RequestBody {
        let path = self.head.uri.path();
        let is_in_another_api = Api::of(path) == Api::Anthropic || path.ends_with("/responses");
        self.parsed.get_or_init(|| RequestBody::parse(&self.unpacked_body(), is_in_another_api))
    }

    /// vLLM's `/invocations` serves both, and tells them apart by their fields.
    pub(crate) fn task(&self) -> Task {
        let is_an_invocation = self.head.uri.path().ends_with("/invocations");
        if is_an_invocation && self.parsed().field("input").is_some() { Task::Embedding } else { self.task }
    }

    /// As a client does that only wants its prompt cached, or the model warm.
    pub(crate) fn asks_for_a_few_tokens(&self) -> bool {
        self.parsed().limit().is_some_and(|limit| limit < A_FEW_TOKENS)
    }

    pub(crate) fn model(&self) -> Option<&str> {
        self.parsed().model()
    }

    pub(crate) fn images(&self) -> impl Iterator<Item = &str> {
        self.parsed().images()
    }

    pub(crate) fn asker(&self) -> Asker {
        let credentials = self.credentials().map(|(name, value)| (name.into(), value.into())).collect();
        Asker { model: self.model().map(Into::into), credentials }
    }

    fn credentials(&self) -> impl Iterator<Item = (&str, &str)> {
        let values = |name| self.head.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        CREDENTIALS.into_iter().flat_map(move |name| values(name).map(move |value| (name, value)))
    }

    /// Each credential that came with this request.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = Secrets> {
        let keys = self
            .credentials()
            .map(|(_, value)| token(value))
            .chain(self.parsed().field("api_key").and_then(Value::as_str));
        keys.map(|key| Secrets::new(Some(key), []))
    }

    /// As vdiag would send it again.
    pub(crate) fn captured(&self) -> Option<ChatRequest> {
        match self.task() {
            Task::Embedding => None,
            Task::Text => self.parsed().to_request(str::from_utf8(&self.unpacked_body()).ok()?),
        }
    }

    /// A request that the same loaded model answers well. It has `image` only if this one has an image.
    pub(crate) fn good_twin(&self, image: &ChatImage) -> GoodRequest {
        if self.task() == Task::Embedding {
            let field = ["prompt", "content", "inputs"].into_iter().find(|field| self.parsed().field(field).is_some());
            let mut body = json!({field.unwrap_or("input"): TEXT_PROMPT});
            for shared in ["model", "options"] {
                if let Some(value) = self.parsed().field(shared) {
                    body[shared] = value.clone();
                }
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
        let mut plain = self.parsed().with_options_alone().plain_control(image, prompt);
        plain.max_tokens = GOOD_REPLY_TOKENS;
        plain
    }
}
