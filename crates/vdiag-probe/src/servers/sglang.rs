//! SGLang.

use vdiag_record::ServerKind;
use vdiag_record::SettingId::{self, *};

use super::python;
use crate::adapter::{RequestOption, ServedWeights, Sign, place_of, thinking_off_in_the_template};
use crate::api::unique_name;
use crate::connection::Connection;
use crate::setting::{Needs, Setting};
use crate::{Adapter, BaseUrl, Error, ServerDescription};

static SETTINGS: [Setting; 12] = [
    Setting::arguments(Graphs, "--disable-cuda-graph").needing(Needs::ReleaseBefore(1)).logged_as(&["true"]),
    Setting::arguments(Graphs, "--disable-decode-cuda-graph --disable-prefill-cuda-graph")
        .needing(Needs::ReleaseFrom(1))
        .logged_as(&["true"])
        .that_may_fail(),
    Setting::arguments(PrefixCaching, "--disable-radix-cache").logged_as(&["true"]),
    Setting::without(DraftModel, "--speculative-algorithm --speculative-draft-model-path"),
    Setting::arguments(ChunkedPrefill, "--chunked-prefill-size -1")
        .replacing("--chunked-prefill-size")
        .logged_as(&["-1"]),
    Setting::arguments(Slots, "--max-running-requests 1").replacing("--max-running-requests").logged_as(&["1"]),
    Setting::arguments(Dtype, "--dtype float32").replacing("--dtype").logged_as(&["float32"]).that_may_fail(),
    Setting::arguments(Dtype, "--dtype bfloat16").replacing("--dtype").logged_as(&["bfloat16"]).for_the_noise(),
    Setting::overriding(Template, "--chat-template"),
    Setting::overriding(Metadata, "--json-model-override-args"),
    Setting::overriding(Cache, "--kv-cache-dtype").logged_as(&["auto"]),
    Setting::overriding(Context, "--context-length"),
];

/// It logs its arguments as those of a call, or as a dictionary.
const IN_THE_LOG: [(SettingId, &str); 7] = [
    (Graphs, r"server_args=.*\bdisable_cuda_graph(?:=|': )(\w+)"),
    (Graphs, r"server_args=.*\bdisable_decode_cuda_graph(?:=|': )(\w+)"),
    (PrefixCaching, r"server_args=.*\bdisable_radix_cache(?:=|': )(\w+)"),
    (ChunkedPrefill, r"server_args=.*[ ']chunked_prefill_size(?:=|': )([\w-]+)"),
    (Slots, r"server_args=.*[ ']max_running_requests(?:=|': )(\w+)"),
    (Dtype, r"server_args=.*?[ ']dtype(?:=|': )'(\w+)"),
    (Cache, r"server_args=.*?[ ']kv_cache_dtype(?:=|': )'(\w+)"),
];

pub(super) struct Sglang;

impl Adapter for Sglang {
    fn kind(&self) -> ServerKind {
        ServerKind::Sglang
    }

    fn is_started_by(&self, words: &[String]) -> bool {
        place_of(words, "sglang", Some("serve")).is_some() || python::runs_one_of(words, &["sglang.launch_server"])
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["SGLANG_"]
    }

    fn settings(&self) -> &'static [Setting] {
        &SETTINGS
    }

    fn logged_settings(&self) -> &'static [(SettingId, &'static str)] {
        &IN_THE_LOG
    }

    fn options_to_continue(&self) -> Option<Vec<RequestOption>> {
        Some(vec![("continue_final_message", true.into())])
    }

    fn signs(&self) -> &'static [Sign] {
        &[
            Sign { path: "/server_info", proves_it: |about| !about["model_path"].is_null(), version: "version" },
            Sign { path: "/get_server_info", proves_it: |about| !about["model_path"].is_null(), version: "version" },
        ]
    }

    fn describe(&self, server: &Connection, url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        python::describe(self, server, url, description);
        description.add_weights(&server.identity.about["model_path"]);
        Ok(())
    }

    fn served_weights(&self, server: &Connection, url: &BaseUrl, command: &[String]) -> ServedWeights {
        python::served_weights(self, server, url, command)
    }

    fn option_against_thinking(&self) -> Option<RequestOption> {
        Some(thinking_off_in_the_template())
    }

    /// It reuses a prompt by default, and says so only behind a flag.
    fn option_against_caches(&self) -> Option<RequestOption> {
        Some(("cache_salt", unique_name().into()))
    }
}
