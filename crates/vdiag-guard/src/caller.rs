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
        (Self { api, response: Some(response), body, held_head: None, held: Vec::new() }, for_hyper)
    }

    pub(crate) fn hangs_up(&self) -> impl Future<Output = ()> + use<> {
        let body = self.body.clone();
        async move { body.closed().await }
    }

    pub(crate) fn has_hung_up(&self) -> bool {
        self.body.is_closed()
    }

    pub(crate) fn has_a_part(&self) -> bool {
        self.response.is_none()
    }

    /// Forgets any earlier reply.
    pub(crate) fn hold_head(&mut self, head: Parts) {
        (self.held_head, self.held) = (Some(head), Vec::new());
    }

    pub(crate) fn hold(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
    }

    /// Keeps back a line that has not ended, since it has not been judged.
    pub(crate) fn pass_lines(&mut self) {
        self.pass(self.held.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    }

    pub(crate) fn pass_all(&mut self) {
        self.pass(self.held.len());
    }

    // Sending fails only if the client has gone.
    fn pass(&mut self, length: usize) {
        let rest = self.held.split_off(length);
        let bytes = std::mem::replace(&mut self.held, rest);
        if !bytes.is_empty() {
            _ = self.body.send(Ok(bytes.into()));
        }
        if let Some(head) = self.held_head.take() {
            _ = self.response.take().map(|response| response.send(Ok(head)));
        }
    }

    /// As a status, or as a last event if the client has a part of the reply.
    pub(crate) fn fail(mut self, problem: Problem) {
        match self.response.take() {
            Some(response) => _ = response.send(Err(problem)),
            None => _ = self.body.send(Ok(self.api.error_event(&problem).into())),
        }
    }

    /// Ends the response as the server did, with a broken connection.
    pub(crate) fn break_off(self, why: &str) {
        if self.has_a_part() {
            _ = self.body.send(Err(io::Error::other(why)));
        } else {
            self.fail(Problem::unreachable(why));
        }
    }
}
