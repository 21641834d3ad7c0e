//! Finds out which server is at an address, and whether it is ready. Bodies decide: some servers answer 200 to anything.

use vdiag_record::ServerKind;

use crate::api::ChatApi;
use crate::connection::{Identity, Inquiry, NotReady, texts_of};
use crate::servers;

/// `named` is the user's word for it.
pub(crate) fn recognise(inquiry: &Inquiry, named: Option<ServerKind>) -> Result<(ServerKind, Identity), NotReady> {
    let candidates =
        |named: Option<ServerKind>| servers::all().filter(move |server| named.is_none_or(|kind| kind == server.kind()));
    let version = inquiry.get("/api/version")?;
    for server in candidates(named) {
        if let Some(identity) = server.identify(inquiry, &version, named.is_some())? {
            return Ok((server.kind(), identity));
        }
    }

    // First, since what it lists while it loads is not what it will serve.
    let health = inquiry.get("/health")?;
    let listing = inquiry.get("/v1/models")?;
    if listing.wants_a_key() {
        return Err(NotReady::WrongKey);
    }
    for server in candidates(named) {
        if let Some(identity) = server.identify_by(inquiry, &listing, &health)? {
            return Ok((server.kind(), identity));
        }
    }
    let models = texts_of(&listing.body["data"], "id");
    // A gateway may name Ollama as the owner of a model, and yet have only OpenAI's API.
    let owner = listing.body["data"][0]["owned_by"].as_str().and_then(|owner| owner.parse().ok());
    let named =
        named.or(owner.filter(|&kind| servers::of(kind).api() == ChatApi::OpenAi)).or(listing.server.parse().ok());

    let mut wants_a_key = false;
    for server in candidates(named) {
        for sign in server.signs() {
            let response = inquiry.get(sign.path)?;
            if (sign.proves_it)(&response.body) {
                let version = response.body[sign.version].as_str().map(Into::into);
                return Ok((server.kind(), Identity { version, about: response.body, wants_a_key: false, models }));
            }
            wants_a_key |= named.is_some() && response.wants_a_key();
        }
    }
    let identity = Identity { version: version.claimed_version(), wants_a_key, models, ..Identity::default() };
    Ok((named.unwrap_or(ServerKind::Openai), identity))
}
