//! One chat request, in no server's dialect yet.

use std::collections::BTreeMap;

use serde_json::Value;
use vdiag_record::{Request, Role, Step};

use crate::ChatImage;

#[derive(Clone)]
#[non_exhaustive]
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
}

#[derive(Clone)]
#[non_exhaustive]
pub struct Message {
    pub speaker: Speaker,
    pub parts: Vec<Part>,
}

/// What the APIs call a message's role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Speaker {
    System,
    User,
    Assistant,
}

#[derive(Clone)]
#[non_exhaustive]
pub enum Part {
    Text(String),
    Image(ChatImage),
}

/// Unusual ways to send a request.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SendOptions {
    /// Leaves llama-server's prompt cache as other clients find it.
    pub allows_cache: bool,
    /// Hangs up after this many pieces of the reply.
    pub hang_up_after: Option<u64>,
    /// How many other requests may be served first. The deadlines grow to match.
    pub queued_behind: u32,
}

impl Message {
    pub fn new(speaker: Speaker, parts: Vec<Part>) -> Self {
        Self { speaker, parts }
    }
}

impl ChatRequest {
    /// One message of the user: `image`, and then `prompt`. Its role is that of a control.
    pub fn new(name: impl Into<String>, image: Option<ChatImage>, prompt: &str, max_tokens: u32) -> Self {
        let parts = image.map(Part::Image).into_iter().chain([Part::Text(prompt.into())]).collect();
        Self {
            name: name.into(),
            role: Role::Control,
            messages: vec![Message::new(Speaker::User, parts)],
            max_tokens,
            options: BTreeMap::new(),
            send: SendOptions::default(),
            summary: None,
        }
    }

    pub fn is_suspect(&self) -> bool {
        self.role == Role::Suspect
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        self.messages.iter().flat_map(|message| &message.parts)
    }

    pub fn images(&self) -> impl Iterator<Item = &ChatImage> {
        self.parts().filter_map(|part| if let Part::Image(image) = part { Some(image) } else { None })
    }

    pub fn images_mut(&mut self) -> impl Iterator<Item = &mut ChatImage> {
        let parts = self.messages.iter_mut().flat_map(|message| &mut message.parts);
        parts.filter_map(|part| if let Part::Image(image) = part { Some(image) } else { None })
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.parts().filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None })
    }

    /// The same request with its text alone.
    pub fn without_images(&self) -> Self {
        let mut request = self.clone();
        for message in &mut request.messages {
            message.parts.retain(|part| matches!(part, Part::Text(_)));
        }
        request
    }

    /// Its step before it is sent, which names its first image.
    pub fn unsent(&self) -> Step {
        let image = self.images().next();
        let request = Request {
            image: image.map(|image| image.label.clone()),
            image_sha256: image.map(|image| image.sha256.clone()),
            prompt: self.summary.clone().unwrap_or_else(|| self.texts().collect::<Vec<_>>().join("\n\n")),
            max_tokens: self.max_tokens,
            options: self.options.clone(),
        };
        Step { name: self.name.clone(), role: Some(self.role), request, ..Step::default() }
    }

    /// The most tokens that it could really cost, by which an honest refusal for length is told from a miscount.
    pub(crate) fn most_tokens(&self) -> u64 {
        let pixels: u64 = self.images().map(|image| image.size.area()).sum();
        let text_bytes: usize = self.texts().map(str::len).sum();
        // TGI's own budget is a token for each 196 pixels, and tiling models cost a few thousand at any size.
        pixels / 128 + text_bytes as u64 + 8192
    }
}
