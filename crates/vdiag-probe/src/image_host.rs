//! Serves one image to a server under test, and nothing else. It never reads a file.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, LOCATION};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use crate::Error;
use crate::image::media_type;
use crate::runtime::runtime;

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_CONNECTIONS: usize = 16;
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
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
            Error::invalid("images are served on an IP address of this machine, as in 172.17.0.1 or 0.0.0.0:8099")
        })?;
        let is_host = |name: &str| {
            name.strip_prefix('[')
                .and_then(|rest| rest.strip_suffix(']'))
                .is_some_and(|ip| ip.parse::<IpAddr>().is_ok())
                || (!name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)))
        };
        match name.map(str::trim) {
            Some(name) if !is_host(name) => {
                Err(Error::invalid("images are served as a bare host name or address, without scheme or port"))
            }
            None if listen.ip().is_unspecified() => Err(Error::invalid(format!(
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
    server: JoinHandle<()>,
}

struct Site {
    /// A random folder, so that nobody else on the network finds the image.
    folder: String,
    image: Bytes,
    /// The routes that were asked for, each with whether the image was sent.
    visits: Mutex<BTreeSet<(Route, bool)>>,
}

impl ImageHost {
    pub fn start(address: &HostAddress, image: Vec<u8>) -> Result<Self, Error> {
        let failed = |error: std::io::Error| Error::invalid(format!("cannot serve on {}: {error}", address.listen));
        let runtime = runtime()?;
        let listener = std::net::TcpListener::bind(address.listen).map_err(failed)?;
        listener.set_nonblocking(true).map_err(failed)?;
        let bound = listener.local_addr().map_err(failed)?;
        let folder = format!("/{:016x}{:016x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1));
        let site = Arc::new(Site { folder, image: image.into(), visits: Mutex::default() });
        let _context = runtime.enter();
        let server = runtime.spawn(serve(TcpListener::from_std(listener).map_err(failed)?, site.clone()));
        let origin = address.name.as_ref().map_or(bound.to_string(), |name| format!("{name}:{}", bound.port()));
        Ok(Self { origin, site, server })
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

impl Drop for ImageHost {
    fn drop(&mut self) {
        self.server.abort();
        // A fixed port must be free again for the next host.
        while !self.server.is_finished() {
            std::thread::yield_now();
        }
    }
}

async fn serve(listener: TcpListener, site: Arc<Site>) {
    let mut http = http1::Builder::new();
    http.keep_alive(false).max_buf_size(MAX_HEAD_BYTES).timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    // Simple clients may close their own half once they have asked, and may know a header by one spelling only.
    http.half_close(true).title_case_headers(true);
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let site = site.clone();
        let service = service_fn(move |request| std::future::ready(site.respond(&request)));
        connections.spawn(http.serve_connection(TokioIo::new(stream), service));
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

    fn route(&self, target: &str) -> (Option<Route>, StatusCode) {
        // Clients differ in the case of escapes, and in whether they escape a slash in a query.
        let plain = |target: &str| target.to_lowercase().replace("%2f", "/").replace("%3d", "=");
        let known = [
            (self.target(Route::Plain), Route::Plain, StatusCode::OK),
            (self.target(Route::Redirect), Route::Redirect, StatusCode::FOUND),
            (self.path("new"), Route::Redirect, StatusCode::OK),
            (self.target(Route::Query), Route::Query, StatusCode::OK),
            (self.target(Route::Missing), Route::Missing, StatusCode::NOT_FOUND),
        ];
        match known.into_iter().find(|(known, ..)| plain(known) == plain(target)) {
            Some((_, route, status)) => (Some(route), status),
            None if target.starts_with(&self.path("signed")) => (Some(Route::Query), StatusCode::FORBIDDEN),
            None => (None, StatusCode::NOT_FOUND),
        }
    }

    fn respond(&self, request: &Request<Incoming>) -> hyper::http::Result<Response<Full<Bytes>>> {
        let (route, status) = match *request.method() {
            Method::GET | Method::HEAD => {
                self.route(request.uri().path_and_query().map_or("", |target| target.as_str()))
            }
            _ => (None, StatusCode::METHOD_NOT_ALLOWED),
        };
        let is_fetched = request.method() == Method::GET && status == StatusCode::OK;
        self.visits().extend(route.map(|route| (route, is_fetched)));
        let response = Response::builder().status(status);
        match status {
            StatusCode::OK => response.header(CONTENT_TYPE, media_type(&self.image)).body(self.image.clone().into()),
            StatusCode::FOUND => response.header(LOCATION, self.path("new")).body(Full::default()),
            _ => response.header(CONTENT_TYPE, "text/plain").body(status.to_string().into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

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
    fn its_port_is_free_as_soon_as_it_is_dropped() {
        let first = ImageHost::start(&HostAddress::default(), Vec::new()).unwrap();
        let same_port = HostAddress::parse(Some(&first.origin), None).unwrap();
        assert!(ImageHost::start(&same_port, Vec::new()).is_err());
        drop(first);
        ImageHost::start(&same_port, Vec::new()).unwrap();
    }

    #[test]
    fn an_address_must_be_able_to_stand_in_a_url() {
        assert!(HostAddress::parse(Some("0.0.0.0"), None).is_err());
        assert!(HostAddress::parse(Some("here"), None).is_err());
        assert!(HostAddress::parse(None, Some("http://here/")).is_err());
        assert!(!HostAddress::parse(Some("0.0.0.0:8099"), Some("here")).unwrap().is_loopback());
    }
}
