//! Talks to vision-language servers: starts and stops them, streams their replies, and judges those.
//!
//! Every request is a [`ChatRequest`], and goes through [`ServerSession::send`].

mod address;
mod captured;
mod classify;
mod client;
mod credentials;
mod description;
mod dialect;
mod error;
mod exposure;
mod heal;
mod http;
mod image;
mod image_host;
mod interrupt;
mod judge;
mod message;
mod other_apis;
mod parser;
mod python_json;
mod recognise;
#[cfg(test)]
mod recorded;
mod refusal;
mod reply_log;
mod request;
mod runtime;
mod secrets;
mod server;
mod session;
mod timeouts;
mod watch;

pub use address::BaseUrl;
pub use captured::RequestError;
pub use classify::{Judgement, classify, classify_with_thinking};
pub use client::{Client, Residency, wraps_llama_server};
pub use description::{ServerDescription, ThisMachine};
pub use dialect::Dialect;
pub use error::Error;
pub use heal::Cure;
pub use image::ChatImage;
pub use image_host::{HostAddress, ImageHost, Route};
pub use interrupt::Interrupt;
pub use message::{Message, MessagePart, Speaker};
pub use parser::ReplyParser;
pub use reply_log::{LogError, LogOptions, classify_log};
pub use request::{Caches, ChatRequest, SendOptions, filler};
pub use secrets::Secrets;
pub use server::{
    Container, Launch, LogFacts, Mentions, Program, Running, ServerConfig, Wrapper, free_port, run_command,
    set_in_command,
};
pub use session::{
    Asker, Condition, GoodRequest, Notice, Observation, ServerKeeper, ServerPool, ServerSession, SessionEvent,
};
pub use timeouts::Timeouts;
pub use watch::{Alarm, Flow, Patience, ReplyWatch, Sureness};
