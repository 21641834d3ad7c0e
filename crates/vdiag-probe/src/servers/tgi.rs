//! Hugging Face's Text Generation Inference.

use vdiag_record::ServerKind;

use crate::adapter::{Sign, listed_root};
use crate::connection::Connection;
use crate::{Adapter, BaseUrl, Error, ServerDescription};

pub(super) struct Tgi;

impl Adapter for Tgi {
    fn kind(&self) -> ServerKind {
        ServerKind::Tgi
    }

    fn signs(&self) -> &'static [Sign] {
        &[Sign { path: "/info", proves_it: |about| !about["router"].is_null(), version: "version" }]
    }

    fn engine(&self, _server: &Connection) -> Option<String> {
        Some("transformers".into())
    }

    fn describe(&self, server: &Connection, _url: &BaseUrl, description: &mut ServerDescription) -> Result<(), Error> {
        description.add_weights(&listed_root(server));
        description.add_weights(&server.identity.about["model_id"]);
        description.note_the_dtype(&server.identity.about["dtype"]);
        Ok(())
    }
}
