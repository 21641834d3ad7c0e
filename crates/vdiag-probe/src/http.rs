//! HTTP with deadlines that can be interrupted.

use std::error::Error as _;
use std::fmt;
use std::net::{IpAddr, TcpStream};
use std::str::FromStr;
use std::time::{Duration, Instant};

use reqwest::redirect::Policy;
use reqwest::{RequestBuilder, Url};
use serde_json::Value;

use crate::classify::runs_away;
use crate::judge::Ending;
use crate::wire::Reader;
use crate::{Error, Interrupt, Secrets, Timeouts};

const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_TEXT_BYTES: usize = 256 << 10;
const INTERRUPT_CHECK: Duration = Duration::from_millis(50);

/// A server's address, without the path of any API.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BaseUrl(Url);

impl FromStr for BaseUrl {
    type Err = Error;

    /// The scheme may be left out, and `/v1` or a whole chat path may follow.
    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let paths = ["/chat/completions", "/v1", "/api/chat", "/api/generate", "/api"];
        let base = paths.iter().fold(whole.trim_end_matches('/'), |url, path| url.strip_suffix(path).unwrap_or(url));
        match Url::parse(base) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() || url.query().is_some() => {
                Err(Error::Address("the URL may hold no password or query; a key goes in VDIAG_API_KEY".into()))
            }
            Ok(url) if ["http", "https"].contains(&url.scheme()) && url.has_host() => Ok(Self(url)),
            _ => Err(Error::Address("not a URL like http://127.0.0.1:11434".into())),
        }
    }
}

impl fmt::Display for BaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}

impl BaseUrl {
    /// Whether something accepts connections there.
    pub fn is_listening(&self) -> bool {
        let addresses = self.0.socket_addrs(|| None).unwrap_or_default();
        addresses.iter().any(|address| TcpStream::connect_timeout(address, Duration::from_secs(1)).is_ok())
    }

    /// Whether the address is one of this machine's loopback.
    pub fn is_local(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost"
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback() || address.is_unspecified())
    }
}

pub(crate) struct Http {
    client: reqwest::Client,
    pub(crate) base: BaseUrl,
    key: Option<String>,
    pub(crate) interrupt: Interrupt,
}

/// A whole answer to a short request.
pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) server: String,
    /// Null unless the body is JSON.
    pub(crate) body: Value,
}

impl Http {
    pub(crate) fn new(base: BaseUrl, key: Option<String>, interrupt: Interrupt) -> Result<Self, Error> {
        // No redirects, which could take the key elsewhere; no idle connections, which could hide a restart.
        let mut builder = reqwest::Client::builder().redirect(Policy::none()).pool_max_idle_per_host(0);
        if base.is_local() {
            builder = builder.no_proxy();
        }
        if base.0.scheme() == "http" {
            // Reading the system's certificates takes longer than the rest of a request.
            builder = builder.tls_certs_only([]);
        }
        let client = builder.build().map_err(|error| Error::Address(cause(error)))?;
        Ok(Self { client, base, key, interrupt })
    }

    fn request(&self, path: &str, body: Option<&Value>) -> RequestBuilder {
        let url = format!("{}{path}", self.base);
        let request = match body {
            Some(body) => self.client.post(url).header("content-type", "application/json").body(body.to_string()),
            None => self.client.get(url),
        };
        self.key.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// GET, or POST if there is a body.
    pub(crate) fn ask(&self, path: &str, body: Option<&Value>, limit: Duration) -> Result<Answer, Ending> {
        let deadline = (Instant::now() + limit, Ending::TooSlow(limit));
        block_on(async {
            let mut response = self.before(&deadline, self.request(path, body).send()).await?;
            let server =
                response.headers().get("server").and_then(|name| name.to_str().ok()).unwrap_or_default().to_owned();
            let mut bytes = Vec::new();
            while let Some(chunk) =
                self.before(&deadline, response.chunk()).await?.filter(|_| bytes.len() < MAX_BODY_BYTES)
            {
                bytes.extend(chunk);
            }
            Ok(Answer {
                status: response.status().as_u16(),
                server,
                body: serde_json::from_slice(&bytes).unwrap_or_default(),
            })
        })
    }

    /// Posts `body` and reads the reply until it ends, runs away, passes a deadline, or has `enough` pieces.
    pub(crate) fn stream(&self, path: &str, body: &Value, timeouts: Timeouts, enough: Option<u64>) -> (Reader, Ending) {
        let (request, mut reader) = (self.request(path, Some(body)), Reader::default());
        let (started, first_token) = (Instant::now(), timeouts.first_token.min(timeouts.reply));
        let for_first = (started + first_token, Ending::NoFirstToken(first_token));
        let for_all = (started + timeouts.reply, Ending::TooSlow(timeouts.reply));
        let ending = block_on(async {
            let mut response = self.before(&for_first, request.send()).await?;
            reader.reply.status = Some(response.status().as_u16());
            let (mut received, mut next_look) = (0, 0);
            while let Some(chunk) =
                self.before(if reader.pieces == 0 { &for_first } else { &for_all }, response.chunk()).await?
            {
                received += chunk.len();
                for part in chunk.chunks(4096) {
                    reader.feed(part);
                    if reader.pieces > 0 {
                        reader.reply.first_token_seconds.get_or_insert(started.elapsed().as_secs_f64());
                    }
                    let length = reader.reply.text.len() + reader.reply.thinking.len();
                    if received > MAX_BODY_BYTES || length > MAX_TEXT_BYTES {
                        return Err(Ending::Endless);
                    }
                    // Looks get rarer as the text grows, so that their cost stays in proportion.
                    if length > next_look && !reader.finished {
                        next_look = length + length / 4;
                        if runs_away(&reader.reply.text) || runs_away(&reader.reply.thinking) {
                            return Err(Ending::RanAway);
                        }
                    }
                }
                if reader.closed {
                    break;
                } else if !reader.finished && enough.is_some_and(|enough| reader.pieces >= enough) {
                    return Err(Ending::HungUp);
                }
            }
            Ok(Ending::Clean)
        });
        reader.finish();
        // Errors are quoted in part, and a key that is cut in two would no longer be found.
        let secrets = Secrets::new(self.key.as_deref(), []);
        [&mut reader.leftover].into_iter().chain(&mut reader.reply.error).for_each(|text| *text = secrets.hide(text));
        reader.reply.seconds = started.elapsed().as_secs_f64();
        (reader, ending.unwrap_or_else(|ending| ending))
    }

    async fn before<T>(
        &self,
        deadline: &(Instant, Ending),
        work: impl Future<Output = reqwest::Result<T>>,
    ) -> Result<T, Ending> {
        let mut work = std::pin::pin!(work);
        while !self.interrupt.is_raised() {
            let left = deadline.0.checked_duration_since(Instant::now()).ok_or_else(|| deadline.1.clone())?;
            if let Ok(result) = tokio::time::timeout(left.min(INTERRUPT_CHECK), &mut work).await {
                let unanswered = |error: &reqwest::Error| error.is_connect() || error.is_builder();
                return result.map_err(|error| {
                    if unanswered(&error) { Ending::Unreachable(cause(error)) } else { Ending::Broken(cause(error)) }
                });
            }
        }
        Err(Ending::Interrupted)
    }
}

/// Each request has a runtime of its own. Ending it closes the connection, which tells the server to stop.
fn block_on<T>(work: impl Future<Output = Result<T, Ending>>) -> Result<T, Ending> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Ending::Unreachable(error.to_string()))?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

fn cause(error: reqwest::Error) -> String {
    let innermost = std::iter::successors(error.source(), |&cause| cause.source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_as_people_type_them() {
        for text in [
            "localhost:8080",
            "http://localhost:8080/",
            "http://localhost:8080/v1/",
            " localhost:8080/v1/chat/completions",
        ] {
            assert_eq!(text.parse::<BaseUrl>().unwrap().to_string(), "http://localhost:8080");
        }
        assert_eq!("https://localhost/llm/api/chat".parse::<BaseUrl>().unwrap().to_string(), "https://localhost/llm");
        for text in ["", "ftp://localhost", "http://user:secret@localhost", "localhost:port", "localhost/?key=secret"] {
            assert!(!text.parse::<BaseUrl>().unwrap_err().to_string().contains("secret"));
        }
    }
}
