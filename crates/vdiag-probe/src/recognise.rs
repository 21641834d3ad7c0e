//! Finds out which server is at an address, and whether it is ready. Bodies decide: some servers answer 200 to anything.

use std::time::Duration;

use serde_json::Value;

use crate::Dialect;
use crate::http::{Http, Response};
use crate::judge::Ending;

pub(crate) struct Identity {
    pub(crate) dialect: Dialect,
    pub(crate) version: Option<String>,
    /// The reply that showed which server it is, such as llama-server's `/props`.
    pub(crate) self_description: Value,
    /// Whether that reply was refused for want of a key. llama-server lists its models without one.
    pub(crate) wants_a_key: bool,
    /// The models to choose from if none is named.
    pub(crate) models: Vec<String>,
}

pub(crate) enum NotReady {
    /// Nothing answers, which may change only if the server is starting.
    Silent(String),
    Loading,
    WrongKey,
}

pub(crate) fn recognise(http: &Http, named: Option<Dialect>, limit: Duration) -> Result<Identity, NotReady> {
    let get = |path: &str| match http.fetch(path, None, limit) {
        Ok(Response { status: 502 | 503, .. }) => Err(NotReady::Loading),
        Ok(response) => Ok(response),
        Err(Ending::Unreachable(why) | Ending::Broken(why)) => Err(NotReady::Silent(why)),
        Err(_) => Err(NotReady::Silent("it does not answer".into())),
    };
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let names = |list: &Value, field: &str| {
        list.as_array().into_iter().flatten().filter_map(|entry| text(&entry[field])).collect()
    };

    let first = get("/api/version")?;
    let ollama_version = text(&first.body["version"]).filter(|_| first.server != "llama.cpp");
    if named.map_or(ollama_version.is_some(), |named| named == Dialect::Ollama) {
        let (loaded, stored): (Vec<String>, _) = (names(&get("/api/ps")?.body["models"], "name"), get("/api/tags")?);
        if matches!(stored.status, 401 | 403) {
            return Err(NotReady::WrongKey);
        }
        let models = if loaded.len() == 1 { loaded } else { names(&stored.body["models"], "name") };
        return Ok(Identity {
            dialect: Dialect::Ollama,
            version: ollama_version,
            self_description: Value::Null,
            wants_a_key: false,
            models,
        });
    }

    let listing = get("/v1/models")?;
    if matches!(listing.status, 401 | 403) {
        return Err(NotReady::WrongKey);
    }
    get("/health")?;
    let models = names(&listing.body["data"], "id");
    let owner = listing.body["data"][0]["owned_by"].as_str().unwrap_or_default();
    // A path that only this server has, a field that proves it, and the field with its version.
    let signs = [
        (Dialect::LlamaServer, "/props", "total_slots", "build_info"),
        (Dialect::Tgi, "/info", "router", "version"),
        (Dialect::LmStudio, "/api/v0/models", "data", ""),
        (Dialect::Sglang, "/server_info", "model_path", "version"),
        (Dialect::Sglang, "/get_server_info", "model_path", "version"),
        (Dialect::Vllm, "/version", "version", "version"),
    ];
    let by_name =
        named.or(owner.parse().ok().filter(|&dialect| dialect != Dialect::Ollama)).or(listing.server.parse().ok());
    let mut wants_a_key = false;
    for (dialect, path, proof, version) in signs.into_iter().filter(|sign| by_name.is_none_or(|named| named == sign.0))
    {
        let Response { body, status, .. } = get(path)?;
        let is_a_router = dialect == Dialect::LlamaServer && body["role"] == "router";
        if !body[proof].is_null() || is_a_router {
            return Ok(Identity {
                dialect,
                version: text(&body[version]),
                self_description: body,
                wants_a_key: false,
                models,
            });
        }
        wants_a_key |= by_name.is_some() && matches!(status, 401 | 403);
    }
    Ok(Identity {
        dialect: by_name.unwrap_or(Dialect::OpenAi),
        version: ollama_version,
        self_description: Value::Null,
        wants_a_key,
        models,
    })
}
