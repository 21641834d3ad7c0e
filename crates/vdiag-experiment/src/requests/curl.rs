//! A request as someone without vdiag would send it.

use vdiag_probe::{ChatRequest, ServerConfig, servers};
use vdiag_record::Server;
use vdiag_record::diagnosis::curl_command;

/// The path and the body.
pub fn post(server: &Server, request: &ChatRequest) -> (&'static str, String) {
    servers::of(server.kind.unwrap_or_default()).post(server.model.as_deref().unwrap_or_default(), request)
}

/// Sends the body in `file`, whose name needs no quotes.
pub fn command(config: &ServerConfig, server: &Server, path: &str, file: &str) -> String {
    let url = if config.url.contains(ServerConfig::PORT) {
        // The port that vdiag chose for a server is gone.
        format!("http://127.0.0.1:{}", server.kind.unwrap_or_default().facts().usual_port)
    } else {
        server.url.replace('\'', "%27")
    };
    let variable = config.key_variable.as_deref().unwrap_or(ServerConfig::KEY_VARIABLE);
    let is_a_name = variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let has_a_key = is_a_name && std::env::var_os(variable).is_some();
    curl_command(&format!("{url}{path}"), has_a_key.then_some(variable), file)
}
