//! Copies the wanted tensors out of a model's shards on the hub into one local safetensors file.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use super::client::Client;
use super::part::PartialDownload;
use super::{HubError, Repository};
use crate::Error;
use crate::folder::{INDEX, WEIGHTS, parse_json, shards_despite_index, shards_in_index};
use crate::header::{Entry, Header, Wanted, write_header};

/// What to fetch, and the header of the file that it makes.
pub(super) struct Download {
    header: Vec<u8>,
    /// Runs of neighbouring tensors, each in a shard.
    pieces: Vec<(String, Range<u64>)>,
}

impl Download {
    /// Reads the index and the shards' headers, and nothing more.
    pub(super) fn plan(client: &Client, repository: &Repository, wanted: Wanted) -> Result<Self, Error> {
        let lacks = |what: String| Error::Lacks { place: repository.to_string(), what };
        let shards = shards(client, repository, wanted)?;
        let (mut entries, mut origin) = (Vec::<Entry>::new(), String::new());
        let mut pieces = Vec::<(String, Range<u64>)>::new();
        for shard in shards {
            let tag = client.about(&shard).map_err(repository.failed())?.ok_or_else(|| lacks(shard.clone()))?.tag;
            // The tags go into the new header, so that a part of other weights is never resumed.
            origin += &format!("{shard} {tag} ");
            for entry in fetch_header(client, repository, &shard)?.entries {
                if !wanted.includes(&entry.name) {
                    continue;
                }
                match pieces.last_mut() {
                    Some((file, run)) if *file == shard && run.end == entry.bytes.start => run.end = entry.bytes.end,
                    _ => pieces.push((shard.clone(), entry.bytes.clone())),
                }
                entries.push(entry);
            }
        }
        if entries.is_empty() {
            return Err(lacks(format!("tensors whose names start with {}", wanted.0.join(" or "))));
        }
        Ok(Self { header: write_header(entries.iter(), origin.trim_end()), pieces })
    }

    /// Appends what `part` still lacks, and then renames it to `target`.
    pub(super) fn run(
        &self,
        client: &Client,
        part: &Path,
        target: &Path,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<(), HubError> {
        let total: u64 = self.pieces.iter().map(|(_, run)| run.end - run.start).sum();
        let (mut file, mut done) = PartialDownload::open(part, &self.header, total).map_err(HubError::cache(part))?;
        progress(done, total);
        let mut skip = done;
        for (shard, run) in &self.pieces {
            let skipped = skip.min(run.end - run.start);
            skip -= skipped;
            client.stream(shard, run.start + skipped..run.end, &mut |bytes| {
                file.append(bytes).map_err(HubError::cache(part))?;
                done += bytes.len() as u64;
                progress(done, total);
                Ok(())
            })?;
        }
        file.finish(target).map_err(HubError::cache(target))
    }
}

/// As in a folder, a single file wins over an index, which may be left from an earlier upload.
fn shards(client: &Client, repository: &Repository, wanted: Wanted) -> Result<BTreeSet<String>, Error> {
    let exists = |file: &str| client.about(file).map(|about| about.is_some()).map_err(repository.failed());
    let index = if exists(WEIGHTS)? { None } else { client.small_file(INDEX).map_err(repository.failed())? };
    let Some(index) = index else { return Ok([WEIGHTS.to_owned()].into()) };
    let index = parse_json(&index, INDEX)?;
    let listed = shards_in_index(&index, wanted)?;
    if listed.first().map_or(Ok(false), |shard| exists(shard))? {
        return Ok(listed);
    }
    let present = client.listing().map(|listing| listing.names()).unwrap_or_default();
    Ok(Some(shards_despite_index(&index, &present)).filter(|others| !others.is_empty()).unwrap_or(listed))
}

fn fetch_header(client: &Client, repository: &Repository, shard: &str) -> Result<Header, Error> {
    let damaged = |reason: String| Error::damaged(format!("{shard} of {repository}"), reason);
    let fetch = |range: Range<u64>| client.bytes(shard, range).map_err(repository.failed());
    let start = fetch(0..8)?;
    let length = Header::json_length(std::array::from_fn(|index| start[index])).map_err(damaged)?;
    Header::parse(&fetch(8..8 + length)?).map_err(damaged)
}
