//! vLLM.

use serde_json::Value;
use vdiag_record::ServerKind;
use vdiag_record::diagnosis::{Overridden, Override};

use crate::adapter::{RequestOption, Sign, listed_root, overrides_among, thinking_off_in_the_template};
use crate::api::unique_name;
use crate::connection::Connection;
use crate::{Adapter, BaseUrl, Caches, ChatRequest, Error, ServerDescription};

pub(super) struct Vllm;

impl Adapter for Vllm {
    fn kind(&self) -> ServerKind {
        ServerKind::Vllm
    }

    fn overrides(&self, words: &[String]) -> Vec<Override> {
        overrides_among(
            words,
            &[
                (Overridden::Template, "--chat-template"),
                (Overridden::Rope, "--rope-scaling --rope-theta"),
                (Overridden::Context, "--max-model-len"),
                (Overridden::Cache, "--kv-cache-dtype"),
                (Overridden::Metadata, "--hf-overrides"),
            ],
        )
    }

    fn signs(&self) -> &'static [Sign] {
        &[Sign { path: "/version", proves_it: |about| !about["version"].is_null(), version: "version" }]
    }

    fn describe(&self, server: &Connection, _url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        description.add_weights(&listed_root(server));
        description.note_the_dtype(&server.identity.about["dtype"]);
        Ok(())
    }

    fn option_against_thinking(&self) -> Option<RequestOption> {
        Some(thinking_off_in_the_template())
    }

    /// It reuses a prompt by default, and says so only behind a flag.
    fn option_against_caches(&self) -> Option<RequestOption> {
        Some(("cache_salt", unique_name().into()))
    }

    /// It keeps what its encoder made of an image whatever the salt. It knows an image by its `uuid`, if that has one.
    fn adapt_body(&self, body: &mut Value, request: &ChatRequest) {
        if request.send.caches != Caches::Off {
            return;
        }
        let messages = body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten();
        let parts = messages.filter_map(|message| message.get_mut("content")?.as_array_mut()).flatten();
        for image in parts.filter(|part| part.get("image_url").is_some()) {
            image["uuid"] = unique_name().into();
        }
    }
}
