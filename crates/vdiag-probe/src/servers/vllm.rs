//! vLLM.

use serde_json::Value;
use vdiag_record::ServerKind;
use vdiag_record::SettingId::{self, *};

use super::python;
use crate::adapter::{RequestOption, ServedWeights, Sign, place_of, thinking_off_in_the_template};
use crate::api::unique_name;
use crate::connection::Connection;
use crate::setting::Setting;
use crate::{Adapter, BaseUrl, Caches, ChatRequest, Error, ServerDescription};

static SETTINGS: [Setting; 12] = [
    Setting::arguments(Graphs, "--enforce-eager").replacing("--no-enforce-eager").logged_as(&["true"]),
    Setting::arguments(PrefixCaching, "--no-enable-prefix-caching")
        .replacing("--enable-prefix-caching")
        .logged_as(&["false"]),
    Setting::without(DraftModel, "--speculative-config"),
    // It then makes room for a batch of the whole context.
    Setting::arguments(ChunkedPrefill, "--no-enable-chunked-prefill")
        .replacing("--enable-chunked-prefill --max-num-batched-tokens")
        .logged_as(&["false"])
        .that_may_fail(),
    Setting::arguments(Slots, "--max-num-seqs 1").replacing("--max-num-seqs"),
    Setting::arguments(Dtype, "--dtype float32").replacing("--dtype").logged_as(&["float32"]).that_may_fail(),
    Setting::arguments(Dtype, "--dtype bfloat16").replacing("--dtype").logged_as(&["bfloat16"]).for_the_noise(),
    Setting::overriding(Template, "--chat-template"),
    Setting::overriding(Rope, "--rope-scaling --rope-theta"),
    Setting::overriding(Metadata, "--hf-overrides"),
    Setting::overriding(Cache, "--kv-cache-dtype").logged_as(&["auto"]),
    Setting::overriding(Context, "--max-model-len"),
];

const IN_THE_LOG: [(SettingId, &str); 5] = [
    (Graphs, r"LLM engine .* enforce_eager=(\w+)"),
    (PrefixCaching, r"LLM engine .* enable_prefix_caching=(\w+)"),
    (ChunkedPrefill, r"LLM engine .* (?:enable_chunked_prefill|chunked_prefill_enabled)=(\w+)"),
    (Dtype, r"LLM engine .*? dtype=torch\.(\w+)"),
    (Cache, r"LLM engine .* kv_cache_dtype=(\w+)"),
];

pub(super) struct Vllm;

impl Adapter for Vllm {
    fn kind(&self) -> ServerKind {
        ServerKind::Vllm
    }

    fn is_started_by(&self, words: &[String]) -> bool {
        place_of(words, "vllm", Some("serve")).is_some()
            || python::runs_one_of(words, &["vllm.entrypoints.openai.api_server"])
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["VLLM_"]
    }

    fn settings(&self) -> &'static [Setting] {
        &SETTINGS
    }

    fn logged_settings(&self) -> &'static [(SettingId, &'static str)] {
        &IN_THE_LOG
    }

    fn options_to_continue(&self) -> Option<Vec<RequestOption>> {
        Some(vec![("continue_final_message", true.into()), ("add_generation_prompt", false.into())])
    }

    fn signs(&self) -> &'static [Sign] {
        &[Sign { path: "/version", proves_it: |about| !about["version"].is_null(), version: "version" }]
    }

    fn describe(&self, server: &Connection, url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        python::describe(self, server, url, description);
        Ok(())
    }

    fn served_weights(&self, server: &Connection, url: &BaseUrl, command: &[String]) -> ServedWeights {
        python::served_weights(self, server, url, command)
    }

    fn context_length(&self, server: &Connection) -> Option<u64> {
        server.entry_in(&server.get("/v1/models")?)["max_model_len"].as_u64()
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
        if request.send.caches == Caches::Allowed || (request.send.caches != Caches::Off && request.is_captured()) {
            return;
        }
        let messages = body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten();
        let parts = messages.filter_map(|message| message.get_mut("content")?.as_array_mut()).flatten();
        for image in parts.filter(|part| part.get("image_url").is_some()) {
            image["uuid"] = unique_name().into();
        }
    }
}
