//! `transformers serve`. It gives no log-probabilities.

use vdiag_record::{ServerKind, SettingId::*};

use super::python;
use crate::adapter::{Adapter, RequestOption, ServedWeights, place_of, thinking_off_in_the_template};
use crate::address::BaseUrl;
use crate::connection::{Connection, Identity, Inquiry, NotReady, items};
use crate::description::ServerDescription;
use crate::error::Error;
use crate::http::Response;
use crate::setting::Setting;

static SETTINGS: [Setting; 5] = [
    Setting::without(Graphs, "--compile"),
    Setting::without(Slots, "--continuous-batching"),
    Setting::arguments(FlashAttention, "--attn-implementation eager").replacing("--attn-implementation"),
    Setting::arguments(Dtype, "--dtype float32").replacing("--dtype").that_may_fail(),
    Setting::overriding(Context, "--max-model-len"),
];

pub(super) struct Transformers;

impl Adapter for Transformers {
    fn kind(&self) -> ServerKind {
        ServerKind::Transformers
    }

    fn is_started_by(&self, words: &[String]) -> bool {
        ["transformers", "transformers.cli.transformers"]
            .iter()
            .any(|program| place_of(words, program, Some("serve")).is_some())
    }

    fn settings(&self) -> &'static [Setting] {
        &SETTINGS
    }

    /// Only the list of its routes tells it from other programs on FastAPI.
    fn identify_by(
        &self,
        inquiry: &Inquiry,
        listing: &Response,
        health: &Response,
    ) -> Result<Option<Identity>, NotReady> {
        if listing.server != "uvicorn"
            || health.body["status"] != "ok"
            || inquiry.get("/openapi.json")?.body["paths"]["/load_model"].is_null()
        {
            return Ok(None);
        }
        let models =
            python::loaded_or_else_all(items(&listing.body["data"]), |entry| entry["status"]["value"] == "loaded");
        Ok(Some(Identity { models, ..Identity::default() }))
    }

    fn engine(&self, _server: &Connection) -> Option<String> {
        Some("transformers".into())
    }

    fn describe(&self, server: &Connection, url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        python::describe(self, server, url, description);
        Ok(())
    }

    fn served_weights(&self, server: &Connection, url: &BaseUrl, command: &[String]) -> ServedWeights {
        python::served_weights(self, server, url, command)
    }

    fn option_against_thinking(&self) -> Option<RequestOption> {
        Some(thinking_off_in_the_template())
    }
}
