//! SGLang.

use vdiag_record::ServerKind;
use vdiag_record::diagnosis::{Overridden, Override};

use crate::adapter::{RequestOption, Sign, listed_root, overrides_among, thinking_off_in_the_template};
use crate::api::unique_name;
use crate::connection::Connection;
use crate::{Adapter, BaseUrl, Error, ServerDescription};

pub(super) struct Sglang;

impl Adapter for Sglang {
    fn kind(&self) -> ServerKind {
        ServerKind::Sglang
    }

    fn overrides(&self, words: &[String]) -> Vec<Override> {
        overrides_among(
            words,
            &[
                (Overridden::Template, "--chat-template"),
                (Overridden::Context, "--context-length"),
                (Overridden::Cache, "--kv-cache-dtype"),
                (Overridden::Metadata, "--json-model-override-args"),
            ],
        )
    }

    fn signs(&self) -> &'static [Sign] {
        &[
            Sign { path: "/server_info", proves_it: |about| !about["model_path"].is_null(), version: "version" },
            Sign { path: "/get_server_info", proves_it: |about| !about["model_path"].is_null(), version: "version" },
        ]
    }

    fn describe(&self, server: &Connection, _url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        description.add_weights(&listed_root(server));
        description.add_weights(&server.identity.about["model_path"]);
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
}
