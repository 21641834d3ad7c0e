//! Every file that it takes to serve a model of the hub.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::client::Client;
use super::listing::Listing;
use super::{Files, Hub, HubError, Repository};
use crate::Error;
use crate::folder::{
    CONFIG, INDEX, PREPROCESSOR, PROCESSOR, WEIGHTS, holds_weights, read_json, shards_despite_index, shards_in_index,
};
use crate::header::Wanted;

/// They are asked for one by one where a mirror lists no files.
const USUAL_FILES: [&str; 16] = [
    CONFIG,
    PREPROCESSOR,
    PROCESSOR,
    WEIGHTS,
    INDEX,
    "generation_config.json",
    "video_preprocessor_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.json",
    "chat_template.jinja",
];

/// The files of one commit, without its weights in other formats.
pub(crate) struct Whole {
    files: Files,
    pub(crate) names: BTreeSet<PathBuf>,
}

impl Whole {
    /// It downloads no more than the index of the shards.
    pub(super) fn list(hub: &Hub, repository: &Repository) -> Result<Self, Error> {
        let files = match Files::on_the_hub(hub, repository) {
            Ok(files) => files,
            Err(error) if hub.offline => {
                Files::cached(hub, repository).max_by_key(|files| files.names().len()).ok_or(error)?
            }
            Err(Error::Hub { reason: HubError::NoSuchModel | HubError::Refused { .. }, .. }) => {
                Files::listed(hub, repository, usual_files(hub, repository)?)
            }
            Err(error) => return Err(error),
        };
        let mut names = BTreeSet::from_iter(files.names().into_iter().map(PathBuf::from));
        if !names.contains(Path::new(WEIGHTS)) {
            let index = read_json(&files.fetch(INDEX.as_ref(), &mut |_, _| {})?)?.unwrap_or_default();
            if shards_despite_index(&index, &files.names()).is_empty() {
                names.extend(shards_in_index(&index, Wanted(&[""]))?.into_iter().map(PathBuf::from));
            }
        }
        names.retain(|name| holds_weights(name) != Some(false));
        Ok(Self { files, names })
    }

    /// Where each file is. `progress` gets the bytes that are here and the total, of those that no cache had.
    pub(crate) fn fetch(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<BTreeMap<PathBuf, PathBuf>, Error> {
        let lengths = self.names.iter().map(|name| self.files.missing_bytes(name)).collect::<Result<Vec<_>, _>>()?;
        let (mut done, total) = (0, lengths.iter().sum());
        let mut paths = BTreeMap::new();
        for (name, length) in self.names.iter().zip(lengths) {
            paths.insert(name.clone(), self.files.fetch(name, &mut |fetched, _| progress(done + fetched, total))?);
            done += length;
        }
        Ok(paths)
    }
}

fn usual_files(hub: &Hub, repository: &Repository) -> Result<Listing, Error> {
    let client = Client::new(hub, repository, &repository.revision).map_err(repository.failed())?;
    let mut names = Vec::new();
    for name in USUAL_FILES {
        names.extend(client.about(name).map_err(repository.failed())?.map(|_| name.to_owned()));
    }
    Ok(Listing::of(repository.revision.clone(), names.into_iter()))
}
