//! The client's side of a chat request: what it has been sent, and what is held back from it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Frame};
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::http::response::Parts;
use hyper::{Response, StatusCode};
use tokio::sync::{mpsc, oneshot};

use crate::api::{Api, Problem};

pub(crate) type AnyBody = BoxBody<Bytes, io::Error>;

pub(crate) fn whole(bytes: impl Into<Bytes>) -> AnyBody {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

pub(crate) fn error_response(api: Api, problem: &Problem) -> Response<AnyBody> {
    let mut response = Response::new(whole(api.error(problem)));
    *response.status_mut() = problem.status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if problem.status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("5"));
    }
    if problem.status == StatusCode::GATEWAY_TIMEOUT {
        // The request has stalled twice already, and the official clients would send it twice more.
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response
}

/// A slow client must not keep the server's other clients waiting, so nothing here waits for it.
pub(crate) struct Caller {
    api: Api,
    /// `None` once the client has the head of a response.
    response: Option<oneshot::Sender<Result<Parts, Problem>>>,
    body: mpsc::UnboundedSender<io::Result<Bytes>>,
    held_head: Option<Parts>,
    held: Vec<u8>,
    /// A head and keep-alives are no part of a reply, so another can still follow them.
    has_a_part: bool,
}

struct Stream(mpsc::UnboundedReceiver<io::Result<Bytes>>);

impl Body for Stream {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        self.0.poll_recv(context).map(|next| next.map(|bytes| bytes.map(Frame::data)))
    }
}

impl Caller {
    /// With the response for hyper, which drops that if the client hangs up.
    pub(crate) fn new(api: Api) -> (Self, impl Future<Output = Response<AnyBody>>) {
        let ((response, head), (body, stream)) = (oneshot::channel(), mpsc::unbounded_channel());
        let for_hyper = async move {
            match head.await.unwrap_or_else(|_| Err(Problem::unavailable("the request was dropped"))) {
                Ok(head) => Response::from_parts(head, Stream(stream).boxed()),
                Err(problem) => error_response(api, &problem),
            }
        };
        (Self { api, response: Some(response), body, held_head: None, held: Vec::new(), has_a_part: false }, for_hyper)
    }

    pub(crate) fn hangs_up(&self) -> impl Future<Output = ()> + use<> {
        let body = self.body.clone();
        async move { body.closed().await }
    }

    pub(crate) fn has_hung_up(&self) -> bool {
        self.body.is_closed()
    }

    pub(crate) fn has_a_part(&self) -> bool {
        self.has_a_part
    }

    /// Forgets any earlier reply.
    pub(crate) fn hold_head(&mut self, head: Parts) {
        (self.held_head, self.held) = (Some(head), Vec::new());
    }

    pub(crate) fn hold(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
    }

    /// Keeps back a line that has not ended, since it has not been judged, and the name of an event that lacks its data.
    pub(crate) fn pass_lines(&mut self) {
        let after_the_last_line = |bytes: &[u8]| bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let end = after_the_last_line(&self.held);
        let last_line = after_the_last_line(&self.held[..end.saturating_sub(1)]);
        self.pass(if self.held[last_line..end].starts_with(b"event:") { last_line } else { end });
    }

    /// It overtakes what is held, since a client gives up on a connection that stays silent.
    pub(crate) fn pass_a_keep_alive(&mut self, bytes: &[u8]) {
        _ = self.body.send(Ok(Bytes::copy_from_slice(bytes)));
        self.pass_the_head();
    }

    fn pass_the_head(&mut self) {
        if let Some(head) = self.held_head.take() {
            _ = self.response.take().map(|response| response.send(Ok(head)));
        }
    }

    pub(crate) fn pass_all(&mut self) {
        self.pass(self.held.len());
    }

    // Sending fails only if the client has gone.
    fn pass(&mut self, length: usize) {
        let rest = self.held.split_off(length);
        let bytes = std::mem::replace(&mut self.held, rest);
        let is_an_error = self.held_head.as_ref().is_some_and(|head| !head.status.is_success());
        if is_an_error && self.response.is_none() {
            // The client has the head of an earlier try's stream, in which only an event can tell of an error.
            let problem = Problem::unreachable(String::from_utf8_lossy(&bytes));
            _ = self.body.send(Ok(self.api.error_event(&problem).into()));
        } else if !bytes.is_empty() {
            _ = self.body.send(Ok(bytes.into()));
        }
        self.has_a_part = true;
        self.pass_the_head();
    }

    /// As a status, or as a last event if the client has the head of a response.
    pub(crate) fn fail(mut self, problem: Problem) {
        match self.response.take() {
            Some(response) => _ = response.send(Err(problem)),
            None => _ = self.body.send(Ok(self.api.error_event(&problem).into())),
        }
    }

    /// Ends the response as the server did, with a broken connection.
    pub(crate) fn break_off(self, why: &str) {
        if self.response.is_none() {
            _ = self.body.send(Err(io::Error::other(why)));
        } else {
            self.fail(Problem::unreachable(why));
        }
    }
}
