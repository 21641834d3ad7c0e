//! One commit of a model: taken from a cache if it is there, and else fetched into ours.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::json;
use sha2::{Digest, Sha256};

use super::client::Client;
use super::download::Download;
use super::whole::Whole;
use super::{Hub, HubError, Repository, is_plain, lock};
use crate::folder::{CONFIG, INDEX, PREPROCESSOR, Settings, WEIGHTS, parse_json, weight_files};
use crate::header::Wanted;
use crate::{Error, Tensors};

/// Holds the tensors' hash from when they arrived, to catch later damage.
const CHECKSUM: &str = "sha256";
/// The same for the settings.
const SETTINGS_CHECKSUM: &str = "settings-sha256";

pub(crate) struct Snapshot {
    hub: Hub,
    repository: Repository,
    commit: String,
    /// Whether its settings came from the hub just now, and so are not in the cache.
    is_fetched: bool,
    pub(crate) settings: Settings,
}

impl Snapshot {
    /// Asks the hub only if no cache has the model.
    pub(crate) fn find(hub: &Hub, repository: Repository) -> Result<Self, Error> {
        let found = |commit, settings, is_fetched| Self {
            hub: hub.clone(),
            repository: repository.clone(),
            commit,
            is_fetched,
            settings,
        };
        let name_in = |cache: &Path| repository.folder(cache).join("refs").join(&repository.revision);
        // The cache that last heard from the hub knows best what the revision means.
        let mut caches = [&hub.own_cache, &hub.shared_cache];
        caches.sort_by_key(|cache| Reverse(name_in(cache).metadata().and_then(|file| file.modified()).ok()));
        for cache in caches {
            let named = fs::read_to_string(name_in(cache)).ok();
            let named = named.map(|commit| commit.trim().to_owned()).filter(|commit| is_plain(commit));
            let commit = named.unwrap_or_else(|| repository.revision.clone());
            let folder = repository.snapshot(cache, &commit);
            let has_weights = [WEIGHTS, INDEX, CHECKSUM].iter().any(|file| folder.join(file).is_file());
            if let (true, Ok(settings @ Settings { preprocessor: Some(_), .. })) =
                (has_weights, Settings::read(&folder))
                && fs::read_to_string(folder.join(SETTINGS_CHECKSUM))
                    .ok()
                    .is_none_or(|saved| saved == checksum_of(&settings))
            {
                return Ok(found(commit, settings, false));
            }
        }

        let client = |revision: &str| Client::new(hub, &repository, revision).map_err(repository.failed());
        let commit = client(&repository.revision)?.commit(CONFIG).map_err(repository.failed())?;
        let commit = commit.unwrap_or_else(|| repository.revision.clone());
        let client = client(&commit)?;
        let settings = Settings::gather(&repository.to_string(), |file| {
            let nonsense = |error: Error| repository.failed()(HubError::Nonsense(error.to_string()));
            match client.small_file(file).map_err(repository.failed())? {
                Some(bytes) => parse_json(&bytes, file).map(Some).map_err(nonsense),
                None if file == CONFIG => Err(repository.failed()(HubError::NoSuchModel)),
                None => Ok(None),
            }
        })?;
        Ok(found(commit, settings, true))
    }

    pub(crate) fn commit(&self) -> &str {
        &self.commit
    }

    pub(crate) fn whole(&self) -> Result<Whole, Error> {
        Whole::list(&self.hub, &Repository { revision: self.commit.clone(), ..self.repository.clone() })
    }

    fn folder(&self, cache: &Path) -> PathBuf {
        self.repository.snapshot(cache, &self.commit)
    }

    pub(crate) fn tensors(&self, wanted: Wanted, progress: &mut dyn FnMut(u64, u64)) -> Result<Tensors, Error> {
        let (name, failed) = (self.repository.to_string(), self.repository.failed());
        let folder = self.folder(&self.hub.own_cache);
        let open_own = || Tensors::open(&name, &[folder.join(WEIGHTS)], wanted, self.hub.cache());
        let cached = || {
            let checksum = fs::read_to_string(folder.join(CHECKSUM)).ok()?;
            open_own().ok().filter(|tensors| tensors.sha256() == checksum)
        };
        if let Some(tensors) = cached() {
            if self.is_fetched {
                // This mends the entry's settings. A cache that cannot be written is still good for its weights.
                let _ = lock(&folder).and_then(|_lock| self.publish(&folder, &tensors));
            }
            return Ok(tensors);
        }
        if let Ok(files) = weight_files(&self.folder(&self.hub.shared_cache), wanted) {
            return Tensors::open(&name, &files, wanted, self.hub.cache());
        }

        let client = Client::new(&self.hub, &self.repository, &self.commit).map_err(&failed)?;
        let download = Download::plan(&client, &self.repository, wanted)?;
        let _lock = lock(&folder).map_err(HubError::cache(&folder)).map_err(&failed)?;
        // Another copy of vdiag may have finished while this one waited.
        if let Some(tensors) = cached() {
            return Ok(tensors);
        }
        download.run(&client, &folder.join("model.part"), &folder.join(WEIGHTS), progress).map_err(&failed)?;
        let tensors = open_own()?;
        self.publish(&folder, &tensors).map_err(HubError::cache(&folder)).map_err(&failed)?;
        Ok(tensors)
    }

    /// Makes `folder` an ordinary checkpoint folder, and lets the revision's name lead to it.
    fn publish(&self, folder: &Path, tensors: &Tensors) -> io::Result<()> {
        let settings = &self.settings;
        write_whole(&folder.join(CONFIG), &format!("{:#}", settings.config))?;
        if let Some(preprocessor) = &settings.preprocessor {
            write_whole(&folder.join(PREPROCESSOR), &format!("{preprocessor:#}"))?;
        }
        write_whole(&folder.join(SETTINGS_CHECKSUM), &checksum_of(settings))?;
        write_whole(&folder.join(CHECKSUM), tensors.sha256())?;
        let refs = self.repository.folder(&self.hub.own_cache).join("refs");
        fs::create_dir_all(&refs)?;
        write_whole(&refs.join(&self.repository.revision), &self.commit)
    }
}

fn checksum_of(settings: &Settings) -> String {
    hex::encode(Sha256::digest(json!([settings.config, settings.preprocessor]).to_string()))
}

/// Only the holder of the lock writes, so one temporary name is enough.
fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let temporary = path.with_extension("new");
    File::create(&temporary)?.write_all(text.as_bytes())?;
    fs::rename(temporary, path)
}
