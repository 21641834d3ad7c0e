//! The routes whose replies are judged, and each API's form of an error.

use hyper::{Method, StatusCode};
use serde_json::json;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Api {
    Ollama,
    OpenAi,
}

/// An error of the guard's own.
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    pub(crate) code: &'static str,
    pub(crate) message: String,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl std::fmt::Display) -> Self {
        Self { status, code, message: format!("vdiag guard: {message}") }
    }

    pub(crate) fn unavailable(message: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "server_unavailable", message)
    }

    pub(crate) fn unreachable(why: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, "server_unreachable", why)
    }
}

fn is_a_post_to(routes: &[&str], method: &Method, path: &str) -> bool {
    method == Method::POST && routes.iter().any(|route| path.trim_end_matches('/').ends_with(route))
}

pub(crate) fn is_a_chat(method: &Method, path: &str) -> bool {
    is_a_post_to(&["/api/chat", "/api/generate", "/completions", "/responses"], method, path)
}

/// Anthropic's API, and the own routes of llama-server, SGLang and TGI.
pub(crate) fn is_a_chat_in_another_api(method: &Method, path: &str) -> bool {
    is_a_post_to(&["/v1/messages", "/completion", "/generate", "/generate_stream"], method, path)
}

impl Api {
    pub(crate) fn of(path: &str) -> Self {
        let is_ollamas = path.contains("/api/") && !path.contains("/v1/") && !path.contains("/completions");
        if is_ollamas { Self::Ollama } else { Self::OpenAi }
    }

    pub(crate) fn error(self, problem: &Problem) -> String {
        let kind = if problem.status.is_client_error() { "invalid_request_error" } else { "server_error" };
        match self {
            Self::Ollama => json!({"error": problem.message}),
            Self::OpenAi => {
                json!({"error": {"message": problem.message, "type": kind, "param": null, "code": problem.code}})
            }
        }
        .to_string()
    }

    /// For a stream that stands at the end of a line, which may be in the middle of an event.
    pub(crate) fn error_event(self, problem: &Problem) -> String {
        match self {
            Self::Ollama => format!("{}\n", self.error(problem)),
            Self::OpenAi => format!("\ndata: {}\n\n", self.error(problem)),
        }
    }
}
