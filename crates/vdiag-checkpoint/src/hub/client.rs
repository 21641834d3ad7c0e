//! HTTP requests for the files of one model.

use std::error::Error as _;
use std::io::{self, Read};
use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use reqwest::blocking::Response;
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, LOCATION, RANGE, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};

use super::listing::Listing;
use super::{Hub, HubError, Repository, is_plain};
use crate::folder::MAX_JSON_BYTES;
use crate::text::decode;

const MAX_REDIRECTS: usize = 10;
/// How often a request is made without getting any further.
const ATTEMPTS: u32 = 3;
/// The hub counts requests in windows of this length.
const RATE_WINDOW: Duration = Duration::from_secs(300);

pub(super) struct Client {
    http: reqwest::blocking::Client,
    endpoint: Url,
    token: Option<String>,
    /// A file's address is this and its name.
    base: Url,
    listing: Url,
    /// The longest wait for a rate limit to end.
    patience: Duration,
}

/// What the hub says of one file.
pub(super) struct About {
    /// It changes with the content. Empty if the hub has none.
    pub(super) tag: String,
    pub(super) length: Option<u64>,
}

/// A final response, with the commit that any response on the way named.
struct Answer {
    response: Response,
    commit: Option<String>,
}

impl Client {
    pub(super) fn new(hub: &Hub, repository: &Repository, revision: &str) -> Result<Self, HubError> {
        if hub.offline {
            return Err(HubError::Offline);
        }
        if hub.token.as_ref().is_some_and(|token| !token.chars().all(|c| c.is_ascii_graphic())) {
            return Err(HubError::MalformedToken);
        }
        let http = reqwest::blocking::Client::builder()
            .user_agent(concat!("vdiag/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .connect_timeout(hub.timeout.min(Duration::from_secs(10)))
            .timeout(hub.timeout)
            .build()
            .map_err(unreachable)?;
        let url = |path: String| {
            let url = Url::parse(&format!("{}{path}", hub.endpoint)).ok().filter(|url| url.has_host());
            url.ok_or(HubError::Unreachable("HF_ENDPOINT is not a URL".into()))
        };
        Ok(Self {
            http,
            endpoint: url(String::new())?,
            token: hub.token.clone(),
            base: url(format!("/{}/resolve/{revision}", repository.id))?,
            listing: url(format!("/api/models/{}/revision/{revision}?blobs=true", repository.id))?,
            patience: hub.timeout,
        })
    }

    /// The commit that the revision stands for. Some mirrors do not say.
    pub(super) fn commit(&self, file: &str) -> Result<Option<String>, HubError> {
        match self.retried(|| self.send(Method::HEAD, self.url_of(file), None)) {
            Ok(answer) => Ok(answer.and_then(|answer| answer.commit).filter(|commit| is_plain(commit))),
            // The next request is refused too, with the reason in its body.
            Err(HubError::Refused { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A whole file, if it exists.
    pub(super) fn small_file(&self, file: &str) -> Result<Option<Vec<u8>>, HubError> {
        self.whole(&self.url_of(file))
    }

    fn url_of(&self, file: &str) -> Url {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("it has a host").extend(file.split('/'));
        url
    }

    fn whole(&self, url: &Url) -> Result<Option<Vec<u8>>, HubError> {
        self.retried(|| {
            let Some(answer) = self.send(Method::GET, url.clone(), None)? else { return Ok(None) };
            let mut bytes = Vec::new();
            answer.response.take(MAX_JSON_BYTES).read_to_end(&mut bytes).map_err(broken_off)?;
            let text = decode(&bytes).map_err(|_| HubError::Nonsense(format!("{} is not text", url.path())))?;
            Ok(Some(text.into_bytes()))
        })
    }

    /// `None` if the file does not exist.
    pub(super) fn about(&self, file: &str) -> Result<Option<About>, HubError> {
        let answer = self.retried(|| self.send(Method::HEAD, self.url_of(file), None))?;
        Ok(answer.map(|Answer { response, .. }| About {
            tag: header(&response, ETAG.as_str()).unwrap_or_default(),
            length: header(&response, CONTENT_LENGTH.as_str()).and_then(|length| length.parse().ok()),
        }))
    }

    /// The model's files.
    pub(super) fn listing(&self) -> Result<Listing, HubError> {
        let bytes = self.whole(&self.listing)?.ok_or(HubError::NoSuchModel)?;
        serde_json::from_slice(&bytes)
            .map_err(|error| HubError::Nonsense(format!("its list of files is wrong: {error}")))
    }

    pub(super) fn bytes(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>, HubError> {
        let mut all = Vec::new();
        self.stream(file, range, &mut |bytes| {
            all.extend(bytes);
            Ok(())
        })?;
        Ok(all)
    }

    /// Passes `range` of a file to `sink`, taking a broken transfer up where it stopped.
    pub(super) fn stream(
        &self,
        file: &str,
        mut range: Range<u64>,
        sink: &mut dyn FnMut(&[u8]) -> Result<(), HubError>,
    ) -> Result<(), HubError> {
        while !range.is_empty() {
            self.retried(|| {
                let before = range.start;
                match self.stream_once(file, &mut range, sink) {
                    Err(HubError::Unreachable(_)) if range.start > before => Ok(()),
                    result => result,
                }
            })?;
        }
        Ok(())
    }

    fn stream_once(
        &self,
        file: &str,
        range: &mut Range<u64>,
        sink: &mut dyn FnMut(&[u8]) -> Result<(), HubError>,
    ) -> Result<(), HubError> {
        let answer = self.send(Method::GET, self.url_of(file), Some(range))?;
        let mut response =
            answer.ok_or_else(|| HubError::Nonsense(format!("{file} is listed but not there")))?.response;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            // A mirror that ignores ranges sends the file from its start.
            io::copy(&mut response.by_ref().take(range.start), &mut io::sink()).map_err(broken_off)?;
        } else if !header(&response, CONTENT_RANGE.as_str())
            .is_some_and(|sent| sent.starts_with(&format!("bytes {}-", range.start)))
        {
            return Err(HubError::Nonsense(format!("it sent another part of {file} than was asked for")));
        }
        let mut buffer = vec![0; 1 << 18];
        while !range.is_empty() {
            let most = (range.end - range.start).min(buffer.len() as u64) as usize;
            match response.read(&mut buffer[..most]).map_err(broken_off)? {
                0 => return Err(HubError::Unreachable(format!("the transfer of {file} ended early"))),
                length => {
                    sink(&buffer[..length])?;
                    range.start += length as u64;
                }
            }
        }
        Ok(())
    }

    /// `None` if the file does not exist.
    fn send(&self, method: Method, mut url: Url, range: Option<&Range<u64>>) -> Result<Option<Answer>, HubError> {
        let nonsense = |what: &str| HubError::Nonsense(what.into());
        let mut commit = None;
        for _ in 0..MAX_REDIRECTS {
            let mut request = self.http.request(method.clone(), url.clone());
            // Large files are redirected to other hosts, which must not see the token.
            if let Some(token) = self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin()) {
                request = request.bearer_auth(token);
            }
            if let Some(range) = range {
                request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end - 1));
            }
            let response = request.send().map_err(unreachable)?;
            commit = commit.or(header(&response, "x-repo-commit"));
            match response.status() {
                status if status.is_success() => return Ok(Some(Answer { response, commit })),
                status if status.is_redirection() => {
                    let target = header(&response, LOCATION.as_str()).and_then(|target| url.join(&target).ok());
                    url = target.ok_or_else(|| nonsense("a redirect leads nowhere"))?;
                }
                StatusCode::NOT_FOUND => return Ok(None),
                _ => return Err(refusal(response)),
            }
        }
        Err(nonsense("its redirects never end"))
    }

    fn retried<T>(&self, mut request: impl FnMut() -> Result<T, HubError>) -> Result<T, HubError> {
        for attempt in 1..ATTEMPTS {
            match request() {
                Err(HubError::Unreachable(_)) => sleep(Duration::from_millis(250) * attempt * attempt),
                Err(HubError::RateLimited(wait)) if wait <= self.patience => sleep(wait),
                result => return result,
            }
        }
        request()
    }
}

fn header(response: &Response, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

fn refusal(response: Response) -> HubError {
    let status = response.status();
    if status == StatusCode::TOO_MANY_REQUESTS {
        // As in `"resolvers";r=0;t=245`, where t is what is left of the window.
        let in_window =
            |limit: String| limit.split([';', ',']).find_map(|part| part.trim().strip_prefix("t=")?.parse().ok());
        let seconds = header(&response, "ratelimit").and_then(in_window);
        let seconds = seconds.or_else(|| header(&response, RETRY_AFTER.as_str())?.parse().ok());
        return HubError::RateLimited(seconds.map_or(RATE_WINDOW, Duration::from_secs));
    }
    if status.is_server_error() {
        return HubError::Unreachable(format!("it answers HTTP {status}"));
    }
    if status == StatusCode::RANGE_NOT_SATISFIABLE {
        return HubError::Nonsense("a weights file is shorter than its header says".into());
    }
    // To someone without a token, the hub says 401 for a model that does not exist.
    let (code, mut message) = (header(&response, "x-error-code"), header(&response, "x-error-message"));
    if code.as_deref() == Some("RepoNotFound") || message.as_deref() == Some("Invalid username or password.") {
        return HubError::NoSuchModel;
    }
    if message.is_none() {
        let mut body = String::new();
        let is_plain_text =
            response.take(200).read_to_string(&mut body).is_ok_and(|length| length > 0) && !body.contains('<');
        message = is_plain_text.then(|| body.trim().to_owned());
    }
    HubError::Refused {
        status: status.as_u16(),
        message: message.unwrap_or(status.canonical_reason().unwrap_or("no reason").into()),
    }
}

/// Names the innermost cause. The outer ones repeat the URL, which may be signed.
fn unreachable(error: reqwest::Error) -> HubError {
    if error.is_timeout() {
        return HubError::Unreachable("it did not answer in time".into());
    }
    let error = error.without_url();
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    HubError::Unreachable(cause.map_or_else(|| error.to_string(), ToString::to_string))
}

fn broken_off(error: io::Error) -> HubError {
    error.downcast().map_or_else(|error| HubError::Unreachable(error.to_string()), unreachable)
}
