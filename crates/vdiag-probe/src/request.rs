//! One chat request, in no server's dialect yet.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use vdiag_record::{ApiRoute, Request, Role, Step};

use crate::captured::{Captured, LIMITS, Piece, RequestError};
use crate::{ChatImage, Message, MessagePart, Speaker};

/// What a control without an image asks.
pub const TEXT_PROMPT: &str = "Name a colour.";
/// The options that hold a reply to a schema or a grammar.
const CONSTRAINTS: [&str; 13] = [
    "response_format",
    "text",
    "format",
    "json_schema",
    "grammar",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "structured_outputs",
    "regex",
    "ebnf",
    "tool_choice",
];
/// Ollama loads a model anew when one of these changes, which would cure it.
const OF_THE_RUNNER: [&str; 7] = ["num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap", "low_vram"];

#[derive(Clone)]
pub struct ChatRequest {
    /// What results call it.
    pub name: String,
    pub role: Role,
    pub messages: Vec<Message>,
    pub max_tokens: u32,
    /// Passed to the server as they are.
    pub options: BTreeMap<String, Value>,
    pub send: SendOptions,
    /// What results show in place of the messages' text, where that is mostly filler.
    pub summary: Option<String>,
    /// The texts that a right answer contains, in any case and spacing.
    pub expect: Vec<String>,
    /// `None` for a chat.
    pub(crate) route: Option<ApiRoute>,
    /// The body that it was read from. Each part of `messages` has its place in there, so none may be added or taken out.
    pub(crate) captured: Option<Captured>,
}

/// Unusual ways to send a request.
#[derive(Clone, Copy, Debug, Default)]
pub struct SendOptions {
    pub caches: Caches,
    /// Hangs up after this many pieces of the reply.
    pub hang_up_after: Option<u64>,
    /// How many other requests may be served first. The deadlines grow to match.
    pub queued_behind: u32,
    /// Sends it again with a higher token limit, if the reply was cut before it could be judged.
    pub may_ask_again: bool,
    /// It stands for a client's request, so it fails if that client would get no answer: for a context that is too
    /// small, for thinking that does not end, or for its own token limit.
    pub needs_an_answer: bool,
    /// It asks for a description of vdiag's red circle, and a wrong one counts.
    pub has_a_known_answer: bool,
    /// Its step gets each token with its alternatives, if the options ask for those.
    pub keeps_tokens: bool,
}

/// Whether the server may answer out of its caches, as far as a request can say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Caches {
    /// As other clients find them.
    Allowed,
    /// A captured request stays as it is.
    #[default]
    OffUnlessCaptured,
    Off,
}

/// So many words that only make a prompt longer. Each is one token in common vocabularies.
pub fn filler(words: usize) -> String {
    const SENTENCE: &str =
        "the old map on the wall shows a long road that runs from the sea to a small town in the north";
    SENTENCE.split(' ').cycle().take(words).collect::<Vec<_>>().join(" ")
}

/// It begins as no other prompt does, so that no cache holds it.
pub(crate) fn unique_prompt(words: u64) -> String {
    format!("{} {}", RandomState::new().hash_one(words), filler(words as usize))
}

impl ChatRequest {
    /// One message of the user: `image`, and then `prompt`. Its role is that of a control.
    pub fn new(name: impl Into<String>, image: Option<ChatImage>, prompt: &str, max_tokens: u32) -> Self {
        let parts = image.map(MessagePart::Image).into_iter().chain([MessagePart::Text(prompt.into())]).collect();
        Self {
            name: name.into(),
            role: Role::Control,
            messages: vec![Message::new(Speaker::User, parts)],
            max_tokens,
            options: BTreeMap::new(),
            send: SendOptions::default(),
            summary: None,
            expect: Vec::new(),
            route: None,
            captured: None,
        }
    }

    /// The suspects in `text`: one or more request bodies, from the file `name`.
    ///
    /// Each is sent as it is, but for streaming, `max_tokens` and `options`. There is at least one item.
    pub fn read_captured(name: &str, text: &str) -> Vec<Result<Self, RequestError>> {
        let bodies = Captured::all_in(text);
        let is_alone = bodies.len() == 1;
        let request = |(captured, number): (Result<Captured, RequestError>, usize)| {
            let captured = captured?;
            let name = if is_alone { name.into() } else { format!("{name}#{number}") };
            let max_tokens = captured.limit().unwrap_or(u32::MAX);
            Self { role: Role::Suspect, max_tokens, ..Self::new(name, None, "", 0) }.with_captured(captured)
        };
        bodies.into_iter().zip(1..).map(request).collect()
    }

    fn with_captured(&self, mut captured: Captured) -> Result<Self, RequestError> {
        let messages = captured.read_messages(&self.name, &self.images().collect::<Vec<_>>())?;
        Ok(Self { messages, route: captured.route(), captured: Some(captured), ..self.clone() })
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn is_captured(&self) -> bool {
        self.captured.is_some()
    }

    /// The body of a captured request, with its texts and images as they are now.
    pub fn captured_body(&self) -> Option<Value> {
        Some(self.captured.as_ref()?.filled(self.parts()))
    }

    /// The same captured request, with a changed [`ChatRequest::captured_body`].
    pub fn with_body(&self, body: Value) -> Result<Self, RequestError> {
        self.with_captured(self.captured.as_ref().ok_or(RequestError::NoMessages)?.changed_to(body))
    }

    /// The model that a captured request names.
    pub fn model(&self) -> Option<&str> {
        self.captured.as_ref()?.model()
    }

    /// Those of a captured body, and over them its own. A null takes one away.
    fn all_options(&self) -> BTreeMap<String, Value> {
        let mut options = self.captured.as_ref().map(Captured::options).unwrap_or_default();
        options.extend(self.options.clone());
        options
    }

    /// The name of the option that holds its reply to a schema or a grammar.
    pub fn constraint(&self) -> Option<&'static str> {
        self.constraints().next()
    }

    fn constraints(&self) -> impl Iterator<Item = &'static str> + use<> {
        let options = self.all_options();
        let is_free = |value: &Value| {
            // The Responses API has its schema in `text`, and Anthropic's has `tool_choice` as a table.
            let kinds = [value, &value["type"], &value["format"]["type"]];
            value.is_null()
                || value.get("verbosity").is_some() && value.get("format").is_none()
                || kinds.into_iter().any(|kind| ["", "text", "auto", "none"].iter().any(|word| kind == word))
        };
        CONSTRAINTS.into_iter().filter(move |&name| options.get(name).is_some_and(|value| !is_free(value)))
    }

    pub fn unconstrained(&self) -> Self {
        let mut request = self.clone();
        for name in self.constraints() {
            request.options.remove(name);
            request.captured.iter_mut().for_each(|captured| captured.remove(name));
        }
        request
    }

    /// A control with one message, which the same loaded model serves. A model for completions or embeddings may not chat.
    pub fn plain_control(&self, image: Option<ChatImage>, prompt: &str) -> Self {
        let mut options = self.unconstrained().options;
        options.retain(|_, value| !value.is_null());
        if self.captured.as_ref().is_some_and(Captured::is_for_ollama) {
            options.extend(self.all_options().into_iter().filter(|(name, _)| OF_THE_RUNNER.contains(&name.as_str())));
        }
        let route = self.route.filter(|route| !route.is_a_conversation() && image.is_none());
        Self { options, route, ..Self::new(&self.name, image, prompt, self.max_tokens) }
    }

    /// What a control without an image asks in its place. A completion has no template that would call for an answer.
    pub fn plain_prompt(&self) -> &'static str {
        if self.route == Some(ApiRoute::Completion) { "The seven days of the week are Monday," } else { TEXT_PROMPT }
    }

    pub fn plain_text_control(&self) -> Self {
        self.plain_control(None, self.plain_prompt())
    }

    pub fn route(&self) -> Option<ApiRoute> {
        self.route
    }

    /// Whether it is a completion or an embedding, in which each text is a prompt of its own.
    pub fn has_separate_prompts(&self) -> bool {
        self.route.is_some_and(|route| !route.is_a_conversation())
    }

    /// Whether it is a suspect that needs an answer, and no pattern that vdiag has drawn.
    pub fn is_a_clients(&self) -> bool {
        self.is_suspect() && self.send.needs_an_answer && !self.images().any(|image| image.is_drawn)
    }

    /// Makes each image new to every cache, and no larger than `most_pixels`.
    pub fn refresh_images(&mut self, most_pixels: u64) -> Result<(), vdiag_image::Error> {
        self.images_mut().try_for_each(|image| image.fresh_copy(most_pixels).map(|fresh| *image = fresh))
    }

    /// Its texts and images alone, for the chat route.
    pub fn as_a_chat(&self) -> Self {
        let messages = self.messages.iter().filter(|message| !message.parts.is_empty()).cloned().collect();
        Self { messages, route: None, captured: None, ..self.clone() }
    }

    /// The same request with `given` as the start of its reply. `None` if it has no place for that.
    pub(crate) fn continued_from(&self, given: &str) -> Option<Self> {
        let mut request = self.clone();
        let last = self.messages.last()?;
        if self.route == Some(ApiRoute::Completion) && self.texts().count() == 1 {
            request.prompt_mut()?.push_str(given);
        } else if self.route.is_some() || last.speaker == Speaker::Assistant {
            return None;
        } else if let Some(mut body) = self.captured_body() {
            body.get_mut("messages")?.as_array_mut()?.push(json!({"role": "assistant", "content": given.trim_start()}));
            request = self.with_body(body).ok()?;
        } else {
            request.messages.push(Message::new(Speaker::Assistant, vec![MessagePart::Text(given.trim_start().into())]));
        }
        Some(request)
    }

    /// The token limit that its client has set, where vdiag's own may be lower.
    pub fn own_limit(&self) -> Option<u32> {
        let limits = LIMITS.iter().filter_map(|name| u32::try_from(self.options.get(*name)?.as_u64()?).ok());
        limits.filter(|&limit| limit > 0).min().or(self.captured.as_ref().and_then(Captured::limit))
    }

    /// How many of its parts are neither text nor an image, such as audio.
    pub fn attachments(&self) -> usize {
        self.captured.as_ref().map_or(0, Captured::attachments)
    }

    pub fn has_tools(&self) -> bool {
        let options = self.all_options();
        ["tools", "functions"].iter().any(|name| options.get(*name).is_some_and(|tools| !tools[0].is_null()))
    }

    /// The last text, which is what the model is asked.
    pub fn prompt_mut(&mut self) -> Option<&mut String> {
        let parts = self.messages.iter_mut().flat_map(|message| &mut message.parts);
        parts.filter_map(|part| if let MessagePart::Text(text) = part { Some(text) } else { None }).next_back()
    }

    pub fn is_suspect(&self) -> bool {
        self.role == Role::Suspect
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &MessagePart> {
        self.messages.iter().flat_map(|message| &message.parts)
    }

    pub fn images(&self) -> impl Iterator<Item = &ChatImage> {
        self.parts().filter_map(|part| if let MessagePart::Image(image) = part { Some(image) } else { None })
    }

    pub fn images_mut(&mut self) -> impl Iterator<Item = &mut ChatImage> {
        let parts = self.messages.iter_mut().flat_map(|message| &mut message.parts);
        parts.filter_map(|part| if let MessagePart::Image(image) = part { Some(image) } else { None })
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.parts().filter_map(|part| if let MessagePart::Text(text) = part { Some(text.as_str()) } else { None })
    }

    /// The words that a template has no reason to leave out, as it has for earlier thinking.
    pub(crate) fn words(&self) -> usize {
        self.texts().map(|text| text.rsplit("</think>").next().unwrap_or(text).split_whitespace().count()).sum()
    }

    /// The same request with another token limit, which no option overrules.
    pub fn limited_to(&self, max_tokens: u32) -> Self {
        let mut request = Self { max_tokens, ..self.clone() };
        request.options.retain(|name, _| !LIMITS.contains(&name.as_str()));
        request
    }

    /// Under a grammar, NaN kills some servers.
    pub(crate) fn for_one_token(&self) -> Self {
        let send = SendOptions { caches: self.send.caches, ..SendOptions::default() };
        Self { send, ..self.limited_to(1).unconstrained() }
    }

    pub fn without_images(&self) -> Self {
        let mut request = self.without(Piece::Images);
        for message in &mut request.messages {
            message.parts.retain(|part| matches!(part, MessagePart::Text(_)));
        }
        request
    }

    pub fn without_attachments(&self) -> Self {
        if self.attachments() == 0 { self.clone() } else { self.without(Piece::Attachments) }
    }

    pub fn without_tools(&self) -> Self {
        let mut request = self.without(Piece::Tools);
        request.options.retain(|name, _| !Piece::OF_TOOLS.contains(&name.as_str()));
        request
    }

    /// The user's last message alone.
    pub fn without_history(&self) -> Self {
        self.without(Piece::History)
    }

    fn without(&self, piece: Piece) -> Self {
        let Some(mut body) = self.captured_body() else { return self.clone() };
        piece.take_out_of(&mut body);
        self.with_body(body).expect("its images have been read before")
    }

    /// Its step before it is sent, which names its first image.
    pub fn unsent(&self) -> Step {
        let image = self.images().next();
        let images = self.images().count();
        let request = Request {
            image: image.map(|image| image.label.clone()),
            image_sha256: image.map(|image| image.sha256.clone()),
            prompt: self.summary.clone().unwrap_or_else(|| self.texts().collect::<Vec<_>>().join("\n\n")),
            max_tokens: self.max_tokens,
            options: self.all_options(),
            images: Some(images).filter(|&images| images > 1),
            sha256: (self.is_captured() || self.messages.len() > 1 || images > 1).then(|| self.sha256()),
            captured: self.is_captured(),
            expect: self.expect.clone(),
            route: self.route,
            attachments: Some(self.attachments()).filter(|&count| count > 0),
        };
        Step { name: self.name.clone(), role: Some(self.role), request, ..Step::default() }
    }

    fn sha256(&self) -> String {
        let part = |part: &MessagePart| match part {
            MessagePart::Text(text) => json!(text),
            MessagePart::Image(image) => json!({"image": image.sha256}),
        };
        let message =
            |message: &Message| json!([message.speaker.role(), message.parts.iter().map(part).collect::<Value>()]);
        let messages: Value = self.messages.iter().map(message).collect();
        hex::encode(Sha256::digest(json!([messages, self.captured.as_ref().map(Captured::frame)]).to_string()))
    }

    /// The most tokens that it could really cost, by which an honest refusal for length is told from a miscount.
    pub(crate) fn most_tokens(&self) -> u64 {
        if !self.images().all(ChatImage::has_pixels) {
            return u64::MAX;
        }
        let pixels: u64 = self.images().map(|image| image.size.area()).sum();
        let text_bytes = self.texts().map(str::len).sum::<usize>() + json!(self.all_options()).to_string().len();
        // TGI's own budget is a token for each 196 pixels, and tiling models cost a few thousand at any size.
        pixels / 128 + text_bytes as u64 + 8192
    }
}
