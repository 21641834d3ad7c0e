//! Sorts requests: a chat or an embedding is watched, the counters are the guard's own, and all else passes as it comes.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};

use crate::api::{Api, Problem, Task};
use crate::caller::{AnyBody, Caller, error_response, whole};
use crate::chat::Chat;
use crate::proxy::Proxy;
use crate::upstream::has_the_type;
use crate::{limits, triage};

/// Servers have a `/metrics` of their own.
const METRICS: &str = "/vdiag/metrics";

pub(crate) async fn respond(proxy: Arc<Proxy>, request: Request<Incoming>) -> Response<AnyBody> {
    let (method, path) = (request.method(), request.uri().path());
    let api = Api::of(path);
    let response = if method == Method::CONNECT {
        Err(Problem::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "no_tunnel",
            "it forwards to its one server, and opens no tunnel",
        ))
    } else if path == METRICS {
        Ok(metrics(&proxy))
    } else if let Some(task) = Task::of(method, path) {
        watch(proxy, api, task, request).await
    } else {
        pass(&proxy, request).await
    };
    response.unwrap_or_else(|problem| error_response(api, &problem))
}

fn metrics(proxy: &Proxy) -> Response<AnyBody> {
    let mut response = Response::new(whole(proxy.ledger.metrics(proxy.traffic.load(), proxy.healer.unhealed_models())));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4"));
    response
}

async fn pass(proxy: &Proxy, request: Request<Incoming>) -> Result<Response<AnyBody>, Problem> {
    let counted = proxy.traffic.let_pass().await?;
    let (head, body) = request.into_parts();
    let only_reads = head.method == Method::GET;
    let response =
        proxy.upstream.send(head, body.map_err(io::Error::other).boxed()).await.map_err(Problem::unreachable)?;
    // A feed of events never ends, and its client connects again by itself.
    let is_a_feed = only_reads && has_the_type(response.headers(), "event-stream");
    let counted = (!is_a_feed).then_some(counted);
    // The body owns the count, which so lasts as long as the response.
    let with_its_count = move |frame| {
        let _ = &counted;
        frame
    };
    Ok(response.map(|body| body.map_frame(with_its_count).boxed()))
}

async fn watch(
    proxy: Arc<Proxy>,
    api: Api,
    task: Task,
    request: Request<Incoming>,
) -> Result<Response<AnyBody>, Problem> {
    let slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "slow_upload", "the request took too long to arrive");
    let chat = tokio::time::timeout(limits::IDLE, read(&proxy, task, request)).await.map_err(slow)??;
    let (caller, response) = Caller::new(api);
    // The server is healed even if the client hangs up, which drops only this future.
    tokio::spawn(triage::serve(proxy, Arc::new(chat), caller));
    Ok(response.await)
}

/// The whole of it, since it may have to be sent again.
async fn read(proxy: &Proxy, task: Task, request: Request<Incoming>) -> Result<Chat, Problem> {
    let room_for = |bytes: usize| {
        let room = proxy.room_for_bodies.clone().try_acquire_many_owned(bytes as u32);
        room.map_err(|_| Problem::unavailable("too many large requests are open"))
    };
    let (head, mut body) = request.into_parts();
    // Growing would copy a page's megabytes several times. A client's word is taken only so far.
    let mut bytes = Vec::with_capacity(body.size_hint().lower().min(16 << 20) as usize);
    let mut room = room_for(0)?;
    while (bytes.len() as u64).saturating_add(body.size_hint().lower()) <= limits::BODY_BYTES as u64 {
        let Some(frame) = body.frame().await else { return Ok(Chat::new(task, head, bytes.into(), room)) };
        let frame = frame.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, "broken_request", error))?;
        let more = frame.into_data().unwrap_or_default();
        room.merge(room_for(more.len())?);
        bytes.extend_from_slice(&more);
    }
    let message = format!("a chat request may have at most {} MiB", limits::BODY_BYTES >> 20);
    Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message))
}
