//! Serves one image to a server under test, and nothing else. It never reads a file.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use crate::Error;
use crate::dialect::media_type;

const MAX_HEAD_BYTES: u64 = 16 << 10;
const MAX_CONNECTIONS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);
/// As in a signed URL, which is worthless once it is cut or decoded.
const QUERY: &str = "size=full&sig=a%2Fb%3D";

/// Where images are served.
#[derive(Clone, Debug, PartialEq)]
pub struct HostAddress {
    listen: SocketAddr,
    /// The host that URLs name.
    name: Option<String>,
}

impl Default for HostAddress {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 0).into(), name: None }
    }
}

impl HostAddress {
    /// `listen` is an IP address with an optional port. `name` is how the server reaches it, if that differs.
    pub fn parse(listen: Option<&str>, name: Option<&str>) -> Result<Self, Error> {
        let parsed = |text: &str| text.parse().or_else(|_| text.parse().map(|ip: IpAddr| SocketAddr::new(ip, 0)));
        let listen = listen.map_or(Ok(Self::default().listen), |text| parsed(text.trim())).map_err(|_| {
            Error::Address(
                "images are served on an IP address of this machine, as in 172.17.0.1 or 0.0.0.0:8099".into(),
            )
        })?;
        let is_host = |name: &str| {
            name.strip_prefix('[')
                .and_then(|rest| rest.strip_suffix(']'))
                .is_some_and(|ip| ip.parse::<IpAddr>().is_ok())
                || (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)))
        };
        match name.map(str::trim) {
            Some(name) if !is_host(name) => {
                Err(Error::Address("images are served as a bare host name or address, without scheme or port".into()))
            }
            None if listen.ip().is_unspecified() => Err(Error::Address(format!(
                "{} cannot stand in a URL; give this machine's name too (--serve-as, or serve_as in [server])",
                listen.ip()
            ))),
            name => Ok(Self { listen, name: name.map(Into::into) }),
        }
    }

    /// Whether its URLs mean "this machine" to whoever reads them.
    pub fn is_loopback(&self) -> bool {
        self.name.is_none() && self.listen.ip().is_loopback()
    }
}

/// The kinds of URL that an image is given by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Route {
    Plain,
    Redirect,
    Query,
    /// It gives 404.
    Missing,
}

/// It stops serving when it is dropped.
pub struct ImageHost {
    origin: String,
    site: Arc<Site>,
}

struct Site {
    /// A random folder, so that nobody else on the network finds the image.
    folder: String,
    image: Vec<u8>,
    /// The routes that were asked for, each with whether the image was sent.
    visits: Mutex<BTreeSet<(Route, bool)>>,
}

impl ImageHost {
    pub fn start(address: &HostAddress, image: Vec<u8>) -> Result<Self, Error> {
        let failed = |error: std::io::Error| Error::Address(format!("cannot serve on {}: {error}", address.listen));
        let listener = TcpListener::bind(address.listen).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let folder = format!("/{:016x}{:016x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1));
        let site = Arc::new(Site { folder, image, visits: Mutex::default() });
        let served = Arc::downgrade(&site);
        std::thread::spawn(move || accept(&listener, &served));
        let origin = address.name.as_ref().map_or(bound.to_string(), |name| format!("{name}:{}", bound.port()));
        Ok(Self { origin, site })
    }

    pub fn url(&self, route: Route) -> String {
        format!("http://{}{}", self.origin, self.site.target(route))
    }

    /// Whether anyone asked for that URL, or for a garbled form of it.
    pub fn was_asked(&self, route: Route) -> bool {
        self.site.visits().iter().any(|visit| visit.0 == route)
    }

    /// Whether the image itself was sent that way.
    pub fn was_fetched(&self, route: Route) -> bool {
        self.site.visits().contains(&(route, true))
    }
}

fn accept(listener: &TcpListener, site: &Weak<Site>) {
    while site.strong_count() > 0 {
        match (listener.accept(), site.upgrade()) {
            (Ok((stream, _)), Some(site)) if Arc::strong_count(&site) < MAX_CONNECTIONS => {
                std::thread::spawn(move || site.answer(&stream));
            }
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

impl Site {
    fn visits(&self) -> MutexGuard<'_, BTreeSet<(Route, bool)>> {
        self.visits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}.{}", self.folder, media_type(&self.image).trim_start_matches("image/"))
    }

    fn target(&self, route: Route) -> String {
        match route {
            Route::Plain => self.path("image"),
            Route::Redirect => self.path("moved"),
            Route::Query => format!("{}?{QUERY}", self.path("signed")),
            Route::Missing => self.path("missing"),
        }
    }

    fn answer(&self, mut stream: &TcpStream) -> std::io::Result<()> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        let lines = BufReader::new(stream.take(MAX_HEAD_BYTES)).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let mut words = head.first().map_or("", String::as_str).split(' ');
        let (method, target) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());

        // Clients differ in the case of escapes, and in whether they escape a slash in a query.
        let plain = |target: &str| target.to_lowercase().replace("%2f", "/").replace("%3d", "=");
        let is = |wanted: String| plain(target) == plain(&wanted);
        let (route, status) = match () {
            () if !["GET", "HEAD"].contains(&method) => (None, "405 Method Not Allowed"),
            () if is(self.target(Route::Plain)) => (Some(Route::Plain), "200 OK"),
            () if is(self.target(Route::Redirect)) => (Some(Route::Redirect), "302 Found"),
            () if is(self.path("new")) => (Some(Route::Redirect), "200 OK"),
            () if is(self.target(Route::Query)) => (Some(Route::Query), "200 OK"),
            () if target.starts_with(&self.path("signed")) => (Some(Route::Query), "403 Forbidden"),
            () => (is(self.target(Route::Missing)).then_some(Route::Missing), "404 Not Found"),
        };
        let (header, body) = match &status[..3] {
            "200" => (format!("Content-Type: {}", media_type(&self.image)), self.image.as_slice()),
            "302" => (format!("Location: {}", self.path("new")), &[][..]),
            _ => ("Content-Type: text/plain".into(), status.as_bytes()),
        };
        self.visits().extend(route.map(|route| (route, method == "GET" && status == "200 OK")));
        let head =
            format!("HTTP/1.1 {status}\r\n{header}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { body }].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_serves_its_image_on_loopback_and_nothing_else() {
        let host = ImageHost::start(&HostAddress::default(), b"pixels".to_vec()).unwrap();
        assert!(host.origin.starts_with("127.0.0.1:"));
        let ask = |method: &str, target: &str| {
            let (mut stream, mut answer) = (TcpStream::connect(&host.origin).unwrap(), String::new());
            stream.write_all(format!("{method} {target} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
            stream.read_to_string(&mut answer).unwrap();
            (answer[9..12].to_owned(), answer.ends_with("pixels"))
        };
        let folder = &host.site.folder;
        for target in ["/", "/Cargo.toml", "/image.png", folder, &format!("{folder}/../Cargo.toml")] {
            assert_eq!(ask("GET", target), ("404".into(), false), "{target}");
        }
        assert_eq!(ask("GET", &host.site.path("signed")), ("403".into(), false));
        assert_eq!(ask("HEAD", &host.site.target(Route::Plain)), ("200".into(), false));
        assert!(host.was_asked(Route::Query) && !host.was_fetched(Route::Query) && !host.was_fetched(Route::Plain));
        assert_eq!(ask("GET", &host.site.target(Route::Query)), ("200".into(), true));
        assert!(host.was_fetched(Route::Query) && !host.was_asked(Route::Redirect));
    }

    #[test]
    fn an_address_must_be_able_to_stand_in_a_url() {
        assert!(HostAddress::parse(Some("0.0.0.0"), None).is_err());
        assert!(HostAddress::parse(Some("here"), None).is_err());
        assert!(HostAddress::parse(None, Some("http://here/")).is_err());
        assert!(!HostAddress::parse(Some("0.0.0.0:8099"), Some("here")).unwrap().is_loopback());
    }
}
