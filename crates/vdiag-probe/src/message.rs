//! The messages of a chat, in no server's dialect yet.

use crate::ChatImage;

#[derive(Clone)]
pub struct Message {
    pub speaker: Speaker,
    pub parts: Vec<MessagePart>,
}

/// What the APIs call a message's role.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaker {
    System,
    User,
    Assistant,
}

#[derive(Clone)]
pub enum MessagePart {
    Text(String),
    Image(ChatImage),
}

impl Message {
    pub fn new(speaker: Speaker, parts: Vec<MessagePart>) -> Self {
        Self { speaker, parts }
    }
}

impl Speaker {
    /// `None` for a role that is none of the three, such as a tool's.
    pub fn of_role(role: &str) -> Option<Self> {
        match role.trim().to_lowercase().as_str() {
            "system" | "developer" => Some(Self::System),
            "user" => Some(Self::User),
            "assistant" => Some(Self::Assistant),
            _ => None,
        }
    }

    pub(crate) fn role(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::User => "user",
            Self::Assistant => "assistant",
        }
    }
}
