//! A model on the hub whose files are fetched whole: GGUF files, or an adapter.

use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::client::Client;
use super::listing::Listing;
use super::part::PartialDownload;
use super::{Hub, HubError, Repository, is_plain, lock};
use crate::gguf::{Header, header_on_disk};
use crate::{Error, write_whole};

/// So much of a header is asked for at once.
const CHUNK: u64 = 1 << 20;

pub(crate) struct Files {
    hub: Hub,
    repository: Repository,
    listing: Listing,
}

impl Files {
    /// As each cache knows them, with Hugging Face's own first, since that is where `llama-server -hf` puts its files.
    pub(crate) fn cached(hub: &Hub, repository: &Repository) -> impl Iterator<Item = Self> {
        let shared = || {
            let folder = repository.folder(&hub.shared_cache);
            let named = fs::read_to_string(folder.join("refs").join(&repository.revision));
            let commit = named.map_or(repository.revision.clone(), |commit| commit.trim().into());
            let snapshot = repository.snapshot(&hub.shared_cache, Some(&commit).filter(|commit| is_plain(commit))?);
            let files = WalkDir::new(&snapshot).into_iter().flatten().filter(|entry| entry.path().is_file());
            let names =
                files.filter_map(|file| Some(file.path().strip_prefix(&snapshot).ok()?.to_str()?.replace('\\', "/")));
            Some(Listing::of(commit.clone(), names))
        };
        let own = || serde_json::from_slice(&fs::read(saved_listing(hub, repository, &repository.revision)).ok()?).ok();
        let listings = shared().into_iter().chain(own());
        listings.map(|listing| Self::listed(hub, repository, listing))
    }

    pub(crate) fn on_the_hub(hub: &Hub, repository: &Repository) -> Result<Self, Error> {
        let listing = Client::new(hub, repository, &repository.revision).and_then(|client| client.listing());
        Ok(Self::listed(hub, repository, listing.map_err(repository.failed())?))
    }

    pub(super) fn listed(hub: &Hub, repository: &Repository, listing: Listing) -> Self {
        Self { hub: hub.clone(), repository: repository.clone(), listing }
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.listing.names()
    }

    pub(crate) fn commit(&self) -> &str {
        self.listing.sha.as_deref().filter(|commit| is_plain(commit)).unwrap_or(&self.repository.revision)
    }

    /// Where `file` is, or will be once it has been fetched.
    pub(crate) fn path(&self, file: &Path) -> PathBuf {
        let shared = self.repository.snapshot(&self.hub.shared_cache, self.commit()).join(file);
        if shared.is_file() {
            shared
        } else {
            self.repository.folder(&self.hub.own_cache).join("files").join(self.commit()).join(file)
        }
    }

    /// A client, and the file's tag and length.
    fn open(&self, file: &str) -> Result<(Client, String, u64), Error> {
        let failed = self.repository.failed();
        let client = Client::new(&self.hub, &self.repository, self.commit()).map_err(&failed)?;
        let about = client.about(file).map_err(&failed)?;
        let about = about.ok_or_else(|| Error::Lacks { place: self.repository.to_string(), what: file.into() })?;
        let length =
            about.length.ok_or_else(|| failed(HubError::Nonsense(format!("it gives no length for {file}"))))?;
        Ok((client, about.tag, length))
    }

    /// The length of `file`, unless a cache has it.
    pub(super) fn missing_bytes(&self, file: &Path) -> Result<u64, Error> {
        if self.path(file).is_file() { Ok(0) } else { self.open(&on_the_hub(file)).map(|(_, _, length)| length) }
    }

    /// Of a GGUF file, with its length. No more than that is downloaded.
    pub(crate) fn header(&self, file: &Path) -> Result<(Header, u64), Error> {
        if self.path(file).is_file() {
            return header_on_disk(&self.path(file));
        }
        let name = on_the_hub(file);
        let (client, _, length) = self.open(&name)?;
        let mut remote = Remote { client, name: &name, length, at: 0, chunk: (0, Vec::new()), failure: None };
        let header = Header::parse(&mut remote, length).map_err(|reason| match remote.failure {
            Some(failure) => self.repository.failed()(failure),
            None => Error::damaged(format!("{name} of {}", self.repository), reason),
        });
        Ok((header?, length))
    }

    /// Downloads `file` unless a cache has it. `progress` gets the bytes that are here and the total.
    pub(crate) fn fetch(&self, file: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<PathBuf, Error> {
        let target = self.path(file);
        if !target.is_file() {
            let name = on_the_hub(file);
            let (client, tag, length) = self.open(&name)?;
            self.download(&client, (&name, &tag, length), &target, progress).map_err(self.repository.failed())?;
        }
        Ok(target)
    }

    fn download(
        &self,
        client: &Client,
        (name, tag, length): (&str, &str, u64),
        target: &Path,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<(), HubError> {
        let folder = target.parent().expect("it is in the cache");
        let _lock = lock(folder).map_err(HubError::cache(folder))?;
        // Another copy of vdiag may have finished while this one waited.
        if target.is_file() {
            return Ok(());
        }
        // The tag is in the name, so that a part of other weights is never resumed.
        let path = folder.join(format!("{}.part", hex::encode(Sha256::digest(format!("{name} {tag}")))));
        let (mut part, mut done) = PartialDownload::open(&path, &[], length).map_err(HubError::cache(&path))?;
        progress(done, length);
        client.stream(name, done..length, &mut |bytes| {
            part.append(bytes).map_err(HubError::cache(&path))?;
            done += bytes.len() as u64;
            progress(done, length);
            Ok(())
        })?;
        if self.listing.sha256(name).is_some_and(|expected| expected != part.sha256()) {
            fs::remove_file(&path).map_err(HubError::cache(&path))?;
            return Err(HubError::Nonsense(format!("{name} arrived with another hash than it lists; try again")));
        }
        part.finish(target).map_err(HubError::cache(target))?;
        for revision in [&self.repository.revision, self.commit()] {
            let saved = saved_listing(&self.hub, &self.repository, revision);
            write_whole(&saved, |file| Ok(serde_json::to_writer(file, &self.listing)?))
                .map_err(HubError::cache(&saved))?;
        }
        Ok(())
    }
}

fn on_the_hub(file: &Path) -> String {
    file.to_string_lossy().replace('\\', "/")
}

fn saved_listing(hub: &Hub, repository: &Repository, revision: &str) -> PathBuf {
    repository.folder(&hub.own_cache).join("files").join(format!("{revision}.json"))
}

/// A file on the hub that is read by range requests.
struct Remote<'a> {
    client: Client,
    name: &'a str,
    length: u64,
    at: u64,
    /// The bytes that were last fetched, and where they begin.
    chunk: (u64, Vec<u8>),
    /// Kept, so that a failure of the hub is not taken for a damaged file.
    failure: Option<HubError>,
}

impl Read for Remote<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let at = self.at.min(self.length);
        if !(self.chunk.0..self.chunk.0 + self.chunk.1.len() as u64).contains(&at) {
            let fetched = self.client.bytes(self.name, at..self.length.min(at + CHUNK));
            self.chunk = (at, fetched.map_err(|failure| io::Error::other(self.failure.insert(failure).to_string()))?);
        }
        let count = (&self.chunk.1[(at - self.chunk.0) as usize..]).read(buffer)?;
        self.at += count as u64;
        Ok(count)
    }
}

impl Seek for Remote<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.at = match to {
            SeekFrom::Start(at) => at,
            SeekFrom::Current(by) => self.at.saturating_add_signed(by),
            SeekFrom::End(by) => self.length.saturating_add_signed(by),
        };
        Ok(self.at)
    }
}
