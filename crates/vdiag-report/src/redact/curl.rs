//! A `curl` line, with only what is known to be safe.

use vdiag_record::diagnosis::curl_command;

use super::names::on_loopback;

const ROUTES: [&str; 9] = [
    "/api/chat",
    "/api/generate",
    "/api/embed",
    "/api/embeddings",
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/embeddings",
];

/// The same line, written anew from its route, and its address if that is on loopback.
pub(super) fn curl(line: &str, file: &str) -> Option<String> {
    let url = line.split('\'').nth(1)?;
    let route = ROUTES.into_iter().find(|route| url.ends_with(route))?;
    let server = on_loopback(url).unwrap_or("http://127.0.0.1:8080".into());
    Some(curl_command(&format!("{server}{route}"), line.contains("Authorization").then_some("VDIAG_API_KEY"), file))
}
