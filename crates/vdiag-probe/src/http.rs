//! HTTP with deadlines that can be interrupted.

use std::error::Error as _;
use std::time::{Duration, Instant};

use reqwest::RequestBuilder;
use reqwest::redirect::Policy;
use serde_json::Value;
use tokio::runtime::Runtime;
use vdiag_process::{Interrupt, Secrets};
use vdiag_reply::{MAX_TEXT_BYTES, ReplyParser, TransferEnd};

use crate::request::SendOptions;
use crate::runtime::runtime;
use crate::{BaseUrl, Error, Timeouts};

const MAX_BODY_BYTES: usize = 64 << 20;
const INTERRUPT_CHECK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct Http {
    runtime: &'static Runtime,
    client: reqwest::Client,
    base: BaseUrl,
    key: Option<String>,
    /// Someone else's credentials, which take the key's place.
    headers: Vec<(String, String)>,
    pub(crate) interrupt: Interrupt,
}

/// The whole response to a request that runs no model.
pub struct Response {
    pub(crate) status: u16,
    pub(crate) server: String,
    /// Null unless the body is JSON.
    pub(crate) body: Value,
}

impl Http {
    pub(crate) fn new(
        base: BaseUrl,
        key: Option<String>,
        headers: &[(String, String)],
        interrupt: Interrupt,
    ) -> Result<Self, Error> {
        // No redirects, which could take the key elsewhere; no idle connections, which could hide a restart.
        let mut builder = reqwest::Client::builder().redirect(Policy::none()).pool_max_idle_per_host(0);
        if base.is_local() {
            builder = builder.no_proxy();
        }
        if !base.uses_tls() {
            // Reading the system's certificates takes longer than the rest of a request.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| Error::invalid(cause(error)))?;
        Ok(Self { runtime: runtime()?, client, base, key, headers: headers.into(), interrupt })
    }

    fn request(&self, path: &str, body: Option<String>) -> RequestBuilder {
        let url = format!("{}{path}", self.base);
        let request = match body {
            Some(body) => self.client.post(url).header("content-type", "application/json").body(body),
            None => self.client.get(url),
        };
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let is_replaced = self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        match &self.key {
            Some(key) if !is_replaced => request.bearer_auth(key),
            _ => request,
        }
    }

    /// GET, or POST if there is a body.
    pub(crate) fn fetch(&self, path: &str, body: Option<&Value>, limit: Duration) -> Result<Response, TransferEnd> {
        let deadline = (Instant::now() + limit, TransferEnd::TooSlow(limit));
        self.runtime.block_on(async {
            let mut response = self.before(&deadline, self.request(path, body.map(Value::to_string)).send()).await?;
            let server =
                response.headers().get("server").and_then(|name| name.to_str().ok()).unwrap_or_default().to_owned();
            let mut bytes = Vec::new();
            while let Some(chunk) =
                self.before(&deadline, response.chunk()).await?.filter(|_| bytes.len() < MAX_BODY_BYTES)
            {
                bytes.extend(chunk);
            }
            Ok(Response {
                status: response.status().as_u16(),
                server,
                body: serde_json::from_slice(&bytes).unwrap_or_default(),
            })
        })
    }

    /// Posts `body` and reads the reply until it ends, runs away, passes a deadline, or is to be hung up on.
    pub(crate) fn stream(
        &self,
        path: &str,
        body: String,
        timeouts: Timeouts,
        send: SendOptions,
    ) -> (ReplyParser, TransferEnd) {
        let request = self.request(path, Some(body));
        let started = Instant::now();
        let mut parser = ReplyParser::default();
        let ending = self.runtime.block_on(self.read_reply(request, &mut parser, started, timeouts, send));
        parser.finish();
        // Errors are quoted in part, and a key that is cut in two would no longer be found.
        let secrets = Secrets::new(self.key.as_deref(), []);
        for text in parser.reply.error.iter_mut().chain([&mut parser.leftover]) {
            *text = secrets.hide(text);
        }
        parser.reply.seconds = started.elapsed().as_secs_f64();
        (parser, ending.err().unwrap_or(TransferEnd::Clean))
    }

    async fn read_reply(
        &self,
        request: RequestBuilder,
        parser: &mut ReplyParser,
        started: Instant,
        timeouts: Timeouts,
        send: SendOptions,
    ) -> Result<(), TransferEnd> {
        let first_token = timeouts.first_token.min(timeouts.reply);
        let for_first_token = (started + first_token, TransferEnd::NoFirstToken(first_token));
        let for_reply = (started + timeouts.reply, TransferEnd::TooSlow(timeouts.reply));
        let mut response = self.before(&for_first_token, request.send()).await?;
        *parser = ReplyParser::new(response.status().as_u16());
        parser.tokens = send.keeps_tokens.then(Vec::new);
        let mut received = 0;
        while !parser.closed {
            let deadline = if parser.pieces == 0 { &for_first_token } else { &for_reply };
            let Some(chunk) = self.before(deadline, response.chunk()).await? else { break };
            received += chunk.len();
            for part in chunk.chunks(4096) {
                parser.feed(part);
                if parser.pieces > 0 {
                    parser.reply.first_token_seconds.get_or_insert(started.elapsed().as_secs_f64());
                }
                if received > MAX_BODY_BYTES || parser.text_bytes() > MAX_TEXT_BYTES {
                    return Err(TransferEnd::Endless);
                }
                if parser.is_running_away() {
                    return Err(TransferEnd::RanAway);
                }
            }
            if !parser.finished && send.hang_up_after.is_some_and(|enough| parser.pieces >= enough) {
                return Err(TransferEnd::HungUp);
            }
        }
        Ok(())
    }

    async fn before<T>(
        &self,
        deadline: &(Instant, TransferEnd),
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, TransferEnd> {
        let mut work = std::pin::pin!(work);
        while !self.interrupt.is_raised() {
            let left = deadline.0.checked_duration_since(Instant::now()).ok_or_else(|| deadline.1.clone())?;
            if let Ok(result) = tokio::time::timeout(left.min(INTERRUPT_CHECK), &mut work).await {
                let unanswered = |error: &reqwest::Error| error.is_connect() || error.is_builder();
                return result.map_err(|error| {
                    if unanswered(&error) {
                        TransferEnd::Unreachable(cause(error))
                    } else {
                        TransferEnd::Broken(cause(error))
                    }
                });
            }
        }
        Err(TransferEnd::Interrupted)
    }
}

impl Response {
    /// For the answer to `/api/version`, a route that llama-server only mimics.
    pub(crate) fn claimed_version(&self) -> Option<String> {
        if self.server == "llama.cpp" { None } else { self.body["version"].as_str().map(Into::into) }
    }

    pub(crate) fn wants_a_key(&self) -> bool {
        matches!(self.status, 401 | 403)
    }
}

fn cause(error: reqwest::Error) -> String {
    let innermost = std::iter::successors(error.source(), |&cause| cause.source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}
