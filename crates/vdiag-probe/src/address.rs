use std::fmt;
use std::net::{IpAddr, TcpStream};
use std::str::FromStr;
use std::time::Duration;

use reqwest::Url;

use crate::Error;

/// A server's address, without the path of any API.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BaseUrl(Url);

impl FromStr for BaseUrl {
    type Err = Error;

    /// The scheme may be left out, and `/v1` or a whole chat path may follow.
    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let whole = whole.trim_end_matches('/');
        let api = whole.strip_suffix("/chat/completions").unwrap_or(whole);
        // Only one goes, since a gateway may keep OpenAI's API under `/api/v1`.
        let base =
            ["/v1", "/api/chat", "/api/generate", "/api"].iter().find_map(|path| api.strip_suffix(path)).unwrap_or(api);
        match Url::parse(base) {
            Ok(url) if !url.username().is_empty() || url.password().is_some() || url.query().is_some() => {
                Err(Error::invalid("the URL may hold no password or query; a key goes in VDIAG_API_KEY"))
            }
            Ok(url) if ["http", "https"].contains(&url.scheme()) && url.has_host() => Ok(Self(url)),
            _ => Err(Error::invalid("not a URL like http://127.0.0.1:11434")),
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

    /// The address above `/api`, if it ends so. People also write `/api/v1` for a server that has `/v1`.
    pub(crate) fn above_api(&self) -> Option<Self> {
        Url::parse(self.to_string().strip_suffix("/api")?).ok().map(Self)
    }

    pub(crate) fn port(&self) -> u16 {
        self.0.port_or_known_default().expect("HTTP has a default port")
    }

    pub(crate) fn uses_tls(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Whether the address is one of this machine's loopback.
    pub fn is_local(&self) -> bool {
        let host = self.0.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost"
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback() || address.is_unspecified())
    }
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
        assert_eq!("localhost/api/v1/chat/completions".parse::<BaseUrl>().unwrap().to_string(), "http://localhost/api");
        for text in ["", "ftp://localhost", "http://user:secret@localhost", "localhost:port", "localhost/?key=secret"] {
            assert!(!text.parse::<BaseUrl>().unwrap_err().to_string().contains("secret"));
        }
    }
}
