//! One model on one server that is ready, whatever its kind.

use std::time::Duration;

use serde_json::Value;
use vdiag_reply::TransferEnd;

use crate::Timeouts;
use crate::http::{Http, Response};

/// For requests that run no model.
pub(crate) const SHORT_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Connection {
    pub(crate) http: Http,
    pub(crate) timeouts: Timeouts,
    pub(crate) identity: Identity,
    pub(crate) model: String,
}

/// What a server has said about itself.
#[derive(Clone, Default)]
pub struct Identity {
    pub(crate) version: Option<String>,
    /// The reply that showed which server it is, such as llama-server's `/props`.
    pub(crate) about: Value,
    /// Whether that reply was refused for want of a key. llama-server lists its models without one.
    pub(crate) wants_a_key: bool,
    /// The models to choose from if none is named.
    pub(crate) models: Vec<String>,
}

pub enum NotReady {
    /// Nothing answers, which may change only if the server is starting.
    Silent(String),
    Loading,
    /// It runs on without the model that it was started with, for this reason.
    FailedToLoad(String),
    WrongKey,
}

/// Asks a server that has not been recognised yet.
pub struct Inquiry<'a> {
    pub(crate) http: &'a Http,
    pub(crate) limit: Duration,
}

impl Inquiry<'_> {
    pub(crate) fn get(&self, path: &str) -> Result<Response, NotReady> {
        match self.http.fetch(path, None, self.limit) {
            Ok(Response { status: 502 | 503, .. }) => Err(NotReady::Loading),
            Ok(response) => Ok(response),
            Err(TransferEnd::Unreachable(why) | TransferEnd::Broken(why)) => Err(NotReady::Silent(why)),
            Err(_) => Err(NotReady::Silent("it does not answer".into())),
        }
    }
}

impl Connection {
    /// `None` if the server does not answer.
    pub(crate) fn get(&self, path: &str) -> Option<Value> {
        self.http.fetch(path, None, SHORT_WAIT).ok().map(|response| response.body)
    }

    /// Whether the server carries out what is posted to `path`.
    pub(crate) fn accepts(&self, path: &str, body: Value) -> bool {
        // LM Studio puts errors under 200.
        let response = self.http.fetch(path, Some(&body), self.timeouts.startup);
        response.is_ok_and(|response| response.status == 200 && response.body["error"].is_null())
    }

    pub(crate) fn waits_until(&self, limit: Duration, holds: impl Fn() -> bool) -> bool {
        matches!(self.http.interrupt.wait_for(limit, || holds().then_some(())), Ok(Some(())))
    }

    /// The version that it claims, unless that is the placeholder of a build from source.
    pub(crate) fn release(&self) -> Option<&str> {
        self.identity.version.as_deref().filter(|version| !version.starts_with("0.0.0"))
    }

    /// The model's entry in a listing of OpenAI's kind.
    pub(crate) fn entry_in<'a>(&self, listing: &'a Value) -> &'a Value {
        items(&listing["data"]).find(|entry| entry["id"] == self.model).unwrap_or(&Value::Null)
    }
}

/// Nothing unless `list` is an array.
pub(crate) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The text of `field` in each item of `list`.
pub(crate) fn texts_of(list: &Value, field: &str) -> Vec<String> {
    items(list).filter_map(|entry| entry[field].as_str()).map(String::from).collect()
}
