//! Sends requests to vision-language servers, and leaves them working.
//!
//! Every request is a [`ChatRequest`], and goes through [`ServerSession::send`]. What differs between servers is in
//! `servers`, behind [`Adapter`].

mod adapter;
mod address;
mod api;
mod captured;
mod client;
mod config;
mod connection;
mod description;
mod error;
mod exposure;
mod http;
mod image;
mod image_host;
mod local_process;
mod machine;
mod message;
mod recognise;
mod request;
mod request_body;
mod runtime;
pub mod servers;
mod session;
pub mod setting;
mod start;
mod timeouts;

pub use adapter::{Adapter, ServedWeights};
pub use address::BaseUrl;
pub use captured::RequestError;
pub use client::describe_server;
pub use config::ServerConfig;
pub use description::ServerDescription;
pub use error::Error;
pub use image::ChatImage;
pub use image_host::{HostAddress, ImageHost, Route};
pub use machine::ThisMachine;
pub use message::{Message, MessagePart, Speaker};
pub use request::{Caches, ChatRequest, TEXT_PROMPT, filler};
pub use request_body::RequestBody;
pub use session::{
    Asker, Condition, GoodRequest, Notice, Observation, ServerKeeper, ServerPool, ServerSession, SessionEvent,
};
pub use timeouts::Timeouts;
