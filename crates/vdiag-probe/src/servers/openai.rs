//! Any server with OpenAI's chat API that is none of the others.

use vdiag_record::ServerKind;

use crate::Adapter;

pub(super) struct OpenAi;

impl Adapter for OpenAi {
    fn kind(&self) -> ServerKind {
        ServerKind::Openai
    }
}
