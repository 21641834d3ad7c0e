//! `mlx_vlm.server`, which runs models on Apple's GPUs.

use std::collections::BTreeMap;

use vdiag_record::{ServerKind, SettingId, SettingId::*};

use super::python;
use crate::adapter::{Adapter, RequestOption, ServedWeights};
use crate::address::BaseUrl;
use crate::connection::{Connection, Identity, Inquiry, NotReady, items};
use crate::description::ServerDescription;
use crate::error::Error;
use crate::http::Response;
use crate::setting::Setting;

static SETTINGS: [Setting; 4] = [
    Setting::variable(Graphs, "MLX_DISABLE_COMPILE", "1"),
    Setting::without(DraftModel, "--draft-model --draft-kind"),
    Setting::overriding(Cache, "--kv-bits"),
    Setting::overriding(Context, "--max-kv-size"),
];

pub(super) struct MlxVlm;

impl Adapter for MlxVlm {
    fn kind(&self) -> ServerKind {
        ServerKind::MlxVlm
    }

    fn is_started_by(&self, words: &[String]) -> bool {
        python::runs_one_of(words, &["mlx_vlm.server"])
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["MLX_"]
    }

    fn settings(&self) -> &'static [Setting] {
        &SETTINGS
    }

    /// By default it gives no alternatives to a token.
    fn variables_for_a_comparison(&self, _logged: &BTreeMap<SettingId, String>) -> BTreeMap<String, String> {
        [("TOP_LOGPROBS_K".into(), "10".into())].into()
    }

    fn identify_by(
        &self,
        _inquiry: &Inquiry,
        listing: &Response,
        health: &Response,
    ) -> Result<Option<Identity>, NotReady> {
        let Some(version) = listing.server.strip_prefix("mlx_vlm/") else { return Ok(None) };
        // It calls itself healthy meanwhile, and refuses every chat.
        if health.body["preload_in_progress"] == true {
            return Err(NotReady::Loading);
        }
        let failure = health.body["preload_failures"]["text_generation"]["error"].as_str();
        if let Some(why) = failure.filter(|_| health.body["loaded_model"].is_null()) {
            return Err(NotReady::FailedToLoad(why.into()));
        }
        let models = python::loaded_or_else_all(items(&listing.body["data"]), |entry| entry["loaded"] == true);
        Ok(Some(Identity { version: Some(version.into()), models, ..Identity::default() }))
    }

    fn describe(&self, server: &Connection, url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        python::describe(self, server, url, description);
        Ok(())
    }

    fn served_weights(&self, server: &Connection, url: &BaseUrl, command: &[String]) -> ServedWeights {
        python::served_weights(self, server, url, command)
    }

    fn option_against_thinking(&self) -> Option<RequestOption> {
        Some(("enable_thinking", false.into()))
    }
}
