//! A request as someone without vdiag would send it.

use vdiag_probe::{ChatRequest, Dialect, ServerConfig};
use vdiag_record::Server;

fn dialect_of(server: &Server) -> Dialect {
    server.dialect.as_deref().and_then(|name| name.parse().ok()).unwrap_or(Dialect::OpenAi)
}

/// The path and the body.
pub(crate) fn post(server: &Server, request: &ChatRequest) -> (&'static str, String) {
    dialect_of(server).post(server.model.as_deref().unwrap_or_default(), request)
}

/// Sends the body in `file`, whose name needs no quotes.
pub(crate) fn command(config: &ServerConfig, server: &Server, path: &str, file: &str) -> String {
    let url = match dialect_of(server) {
        // The port that vdiag chose for a server is gone.
        _ if !config.url.contains(ServerConfig::PORT) => server.url.replace('\'', "%27"),
        Dialect::Ollama => "http://127.0.0.1:11434".into(),
        Dialect::LlamaServer => "http://127.0.0.1:8080".into(),
        _ => "http://127.0.0.1:8000".into(),
    };
    let variable = config.key_variable.as_deref().unwrap_or(ServerConfig::KEY_VARIABLE);
    let is_a_name = variable.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let key =
        std::env::var_os(variable).filter(|_| is_a_name).map(|_| format!(" -H \"Authorization: Bearer ${variable}\""));
    format!("curl '{url}{path}' -H 'Content-Type: application/json'{} --data-binary @{file}", key.unwrap_or_default())
}
