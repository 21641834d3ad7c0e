//! The routes whose replies are judged, and each API's form of an error.

use hyper::{Method, StatusCode};
use serde_json::json;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Api {
    Ollama,
    OpenAi,
    /// LM Studio's own API has errors of the same form.
    Anthropic,
}

/// What a route whose replies are judged asks of the model.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    Text,
    Embedding,
}

/// How their paths end.
const TEXT_ROUTES: [&str; 11] = [
    "/api/chat",
    "/api/v1/chat",
    "/completions",
    "/completions/batch",
    "/responses",
    "/v1/messages",
    "/completion",
    "/infill",
    "/generate",
    "/generate_stream",
    "/invocations",
];
const EMBEDDING_ROUTES: [&str; 3] = ["/embeddings", "/embedding", "/embed"];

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

fn is_among(routes: &[&str], path: &str) -> bool {
    routes.iter().any(|route| path.trim_end_matches('/').ends_with(route))
}

impl Task {
    /// `None` for a route that is passed on as it comes.
    pub(crate) fn of(method: &Method, path: &str) -> Option<Self> {
        match *method {
            Method::POST if is_among(&TEXT_ROUTES, path) => Some(Self::Text),
            Method::POST if is_among(&EMBEDDING_ROUTES, path) => Some(Self::Embedding),
            _ => None,
        }
    }
}

impl Api {
    pub(crate) fn of(path: &str) -> Self {
        if is_among(&["/v1/messages", "/api/v1/chat"], path) {
            Self::Anthropic
        } else if path.contains("/api/") && !path.contains("/v1/") && !path.contains("/completions") {
            Self::Ollama
        } else {
            Self::OpenAi
        }
    }

    pub(crate) fn error(self, problem: &Problem) -> String {
        let kind = if problem.status.is_client_error() { "invalid_request_error" } else { "server_error" };
        match self {
            Self::Ollama => json!({"error": problem.message}),
            Self::OpenAi => {
                json!({"error": {"message": problem.message, "type": kind, "param": null, "code": problem.code}})
            }
            Self::Anthropic => {
                let kind = if problem.status.is_client_error() { kind } else { "api_error" };
                json!({"type": "error", "error": {"message": problem.message, "type": kind, "code": problem.code}})
            }
        }
        .to_string()
    }

    /// For a stream that stands at the end of a line, which may be in the middle of an event.
    pub(crate) fn error_event(self, problem: &Problem) -> String {
        match self {
            Self::Ollama => format!("{}\n", self.error(problem)),
            Self::OpenAi => format!("\ndata: {}\n\n", self.error(problem)),
            Self::Anthropic => format!("\nevent: error\ndata: {}\n\n", self.error(problem)),
        }
    }
}
