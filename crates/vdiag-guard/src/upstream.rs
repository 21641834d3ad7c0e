//! The one server that requests go to.

use std::io;
use std::net::IpAddr;

use http_body_util::BodyExt;
use hyper::body::Body;
use hyper::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use vdiag_probe::BaseUrl;
use vdiag_record::Reason;

use crate::Error;
use crate::api::{Api, Problem};
use crate::caller::{AnyBody, whole};

/// These are about one connection, and not about the message.
const OF_THE_CONNECTION: [&str; 7] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade", "expect"];

pub(crate) struct Upstream {
    /// Its host and port.
    pub(crate) address: String,
    prefix: String,
    host: HeaderValue,
    is_local: bool,
}

fn drop_hop_by_hop(headers: &mut HeaderMap) {
    let listed = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed = Vec::from_iter(listed.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()));
    for name in listed.iter().map(String::as_str).chain(OF_THE_CONNECTION) {
        headers.remove(name);
    }
}

pub(crate) fn in_words(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

pub(crate) fn has_the_type(headers: &HeaderMap, word: &str) -> bool {
    let name = headers.get(CONTENT_TYPE).and_then(|name| name.to_str().ok());
    name.is_some_and(|name| name.to_lowercase().contains(word))
}

/// The name that a client has used for the guard, unless that is `localhost` or an address.
fn host_name(headers: &HeaderMap) -> Option<String> {
    let authority: Authority = headers.get(HOST)?.to_str().ok()?.parse().ok()?;
    let name = authority.host().trim_matches(['[', ']']);
    (name != "localhost" && name.parse::<IpAddr>().is_err()).then(|| name.into())
}

/// Ollama refuses such a name with a 403 that says nothing.
fn explain_the_refusal(response: &mut Response<AnyBody>, api: Api, host: &str) {
    let message = format!(
        "the server gave no reason. An Ollama on loopback refuses host names such as {host:?}, as a defence against DNS \
         rebinding. Give the client the guard's IP address, or a name that ends in .local or .internal"
    );
    *response.body_mut() = whole(api.error(&Problem::new(StatusCode::FORBIDDEN, "host_refused", message)));
    response.headers_mut().remove(CONTENT_LENGTH);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
}

impl Upstream {
    pub(crate) fn new(url: &BaseUrl) -> Result<Self, Error> {
        let uri =
            url.to_string().parse::<Uri>().ok().filter(|uri| uri.scheme_str() == Some("http")).ok_or(Error::Tls)?;
        let authority = uri.authority().expect("the URL has a host");
        Ok(Self {
            address: format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80)),
            prefix: uri.path().trim_end_matches('/').into(),
            host: authority.as_str().parse().expect("an authority is a valid header"),
            is_local: url.is_local(),
        })
    }

    /// Each request has a connection of its own, so that dropping the response cancels it, and no restart is hidden.
    pub(crate) async fn send(&self, mut head: Parts, body: AnyBody) -> Result<Response<AnyBody>, Reason> {
        // Whatever host the request line names, only its path counts.
        let path = head.uri.path_and_query().map_or("/", |path| path.as_str());
        head.uri = format!("{}{path}", self.prefix).parse().map_err(|_| Reason::PathNotForwarded)?;
        head.version = Version::HTTP_11;
        drop_hop_by_hop(&mut head.headers);
        // A local Ollama checks the client's Host against DNS rebinding, and a remote server may route by its own.
        if !self.is_local || !head.headers.contains_key(HOST) {
            head.headers.insert(HOST, self.host.clone());
        }
        let api = Api::of(head.uri.path());
        let host = host_name(&head.headers).filter(|_| self.is_local);

        let stream =
            TcpStream::connect(&self.address).await.map_err(|error| Reason::ServerDown.quoting(error.to_string()))?;
        _ = stream.set_nodelay(true);
        let broke = |error: hyper::Error| Reason::ConnectionBroke.quoting(in_words(&error));
        let mut builder = hyper::client::conn::http1::Builder::new();
        let (mut sender, connection) =
            builder.preserve_header_case(true).handshake(TokioIo::new(stream)).await.map_err(broke)?;
        tokio::spawn(connection);
        let response = sender.send_request(Request::from_parts(head, body)).await.map_err(broke)?;
        let is_a_bare_refusal = response.status() == StatusCode::FORBIDDEN && response.body().is_end_stream();
        let mut response = response.map(|body| body.map_err(io::Error::other).boxed());
        if let Some(host) = host.filter(|_| is_a_bare_refusal) {
            explain_the_refusal(&mut response, api, &host);
        }
        *response.version_mut() = Version::HTTP_11;
        drop_hop_by_hop(response.headers_mut());
        Ok(response)
    }
}
