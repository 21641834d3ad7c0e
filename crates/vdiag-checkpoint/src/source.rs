//! From a model's name to where its files are.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::folder::{CONFIG, INDEX, Settings, WEIGHTS, file_names, read_json};
use crate::gguf::{Choice, Gguf, choose_projector, contents, header_on_disk, is_gguf};
use crate::hub::{Files, Repository, Snapshot};
use crate::lora::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, LoraConfig};
use crate::{Error, Hub, HubError, expand_home, ollama};

#[allow(clippy::large_enum_variant, reason = "there is one for each model")]
pub(crate) enum Source {
    Folder(PathBuf),
    Hub(Box<Snapshot>),
    /// On the hub, it also has the repository and the files' names there.
    Gguf(Gguf, Option<(Files, Vec<PathBuf>)>),
}

pub(crate) struct Adapter {
    pub(crate) config: LoraConfig,
    pub(crate) place: AdapterPlace,
    /// The name of the model that it lies over.
    pub(crate) base: String,
}

#[allow(clippy::large_enum_variant, reason = "there is one for each model")]
pub(crate) enum AdapterPlace {
    Folder(PathBuf),
    Hub(Files),
}

pub(crate) struct Found {
    pub(crate) name: String,
    pub(crate) settings: Settings,
    pub(crate) source: Source,
    pub(crate) adapter: Option<Adapter>,
    /// Whether the name fits other GGUF files than the one that was taken.
    pub(crate) is_assumed: bool,
}

/// What one name stands for.
#[allow(clippy::large_enum_variant, reason = "there is one for each model")]
enum Named {
    Model(Box<Found>),
    Adapter(AdapterPlace),
}

/// What follows `ollama:`.
pub(crate) fn in_ollama(name: &str) -> Option<&str> {
    let (scheme, model) = name.split_once(':')?;
    (scheme.eq_ignore_ascii_case("ollama") && !Path::new(name).exists()).then_some(model.trim())
}

fn not_a_model(name: &str, reason: &'static str) -> Error {
    Error::NotAModel { name: name.into(), reason }
}

pub(crate) fn find(name: &str, hub: &Hub) -> Result<Found, Error> {
    let is_one_path = expand_home(name).exists() || name.to_lowercase().ends_with(".gguf");
    let (base, last) =
        name.rsplit_once('+').filter(|_| !is_one_path).map_or((None, name), |(base, last)| (Some(base), last));
    let place = match (look_up(last, hub), base) {
        (Ok(Named::Adapter(place)), _) => place,
        (Ok(Named::Model(found)), None) => return Ok(*found),
        (Ok(Named::Model(_)), Some(_)) => return Err(not_a_model(last, "follows a plus sign, and is no adapter")),
        (Err(Error::NotAModel { reason, .. }), _) => return Err(not_a_model(name, reason)),
        (Err(error), _) => return Err(error),
    };

    let path = match &place {
        AdapterPlace::Folder(folder) => folder.join(ADAPTER_CONFIG),
        AdapterPlace::Hub(files) => files.fetch(ADAPTER_CONFIG.as_ref(), &mut |_, _| {})?,
    };
    let json = read_json(&path)?.unwrap_or_default();
    let config = LoraConfig::read(last, &json)?;
    let find_base = |base: &str| match look_up(base, hub)? {
        Named::Model(found) if !matches!(found.source, Source::Gguf(..)) => Ok(*found),
        _ => Err(not_a_model(base, "is no checkpoint in transformers' layout, which an adapter needs")),
    };
    let mut found = match base {
        Some(base) => find_base(base)?,
        None => {
            let named = base_in(&json)
                .ok_or_else(|| Error::Lacks { place: ADAPTER_CONFIG.into(), what: "base_model_name_or_path".into() });
            named
                .and_then(|base| find_base(&base))
                .map_err(|reason| Error::NoBase { adapter: last.into(), reason: reason.into() })?
        }
    };
    // Training saves the image processor that it used beside the adapter.
    let own_preprocessor = match &place {
        AdapterPlace::Folder(folder) => Settings::preprocessor(|name| read_json(&folder.join(name)))?,
        AdapterPlace::Hub(files) => Settings::preprocessor(|name| {
            let is_there = files.names().iter().any(|file| file == name);
            if is_there { read_json(&files.fetch(name.as_ref(), &mut |_, _| {})?) } else { Ok(None) }
        })?,
    };
    found.settings.preprocessor = own_preprocessor.or(found.settings.preprocessor);
    Ok(Found { adapter: Some(Adapter { config, place, base: found.name }), name: name.into(), ..found })
}

/// The GGUF files of a model in Ollama's store, or the one file that `name` is. `None` for any other name.
fn gguf_files(name: &str) -> Result<Option<Vec<PathBuf>>, Error> {
    let path = expand_home(name);
    match in_ollama(name) {
        Some(model) => ollama::Manifest::find(model)?.gguf_blobs().map(Some),
        None => Ok((path.is_file() && is_gguf(&path)).then(|| vec![path])),
    }
}

/// Among the GGUF files that `name` stands for, the one that holds the first of `tensors`.
pub(crate) fn holding(name: &str, tensors: &[String], hub: &Hub) -> Result<Option<Found>, Error> {
    let Some(files) = gguf_files(name)? else {
        let found = find(name, hub)?;
        let holds_it = |gguf: &Gguf| tensors.first().is_some_and(|tensor| gguf.entries.contains_key(tensor));
        return Ok(matches!(&found.source, Source::Gguf(gguf, _) if holds_it(gguf)).then_some(found));
    };
    let gguf = files.iter().find_map(|file| Gguf::holding(file, tensors).transpose()).transpose()?;
    Ok(gguf.map(|gguf| Found::gguf(name.into(), gguf, None, false)))
}

pub(crate) fn whole_gguf(path: &Path) -> Result<(Found, Vec<String>), Error> {
    let (gguf, unreadable) = Gguf::whole(path)?;
    Ok((Found::gguf(path.display().to_string(), gguf, None, false), unreadable))
}

pub(crate) fn stored_names(name: &str, loaded: &[String]) -> Result<Vec<Vec<String>>, Error> {
    let files = gguf_files(name)?.unwrap_or_default();
    let files = files.iter().map(|file| contents(file)).collect::<Result<Vec<_>, _>>()?;
    let stored = |weight: &String| {
        let mut in_each = files.iter().map(|(metadata, held)| ollama::names_in_the_file(weight, metadata, held));
        in_each.find(|names| !names.is_empty()).unwrap_or(vec![weight.clone()])
    };
    Ok(loaded.iter().map(stored).collect())
}

pub(crate) fn has_a_text_only_blob(name: &str) -> bool {
    let is_text_only =
        |file: &PathBuf| contents(file).is_ok_and(|(_, held)| !held.iter().any(|name| name.starts_with("v.")));
    gguf_files(name).is_ok_and(|files| files.iter().flatten().any(is_text_only))
}

fn base_in(adapter_config: &Value) -> Option<String> {
    let base = adapter_config["base_model_name_or_path"].as_str().filter(|base| !base.is_empty())?;
    let revision = adapter_config["revision"].as_str().filter(|_| !Path::new(base).exists());
    Some(revision.map_or(base.into(), |revision| format!("{base}@{revision}")))
}

impl Found {
    fn gguf(name: String, gguf: Gguf, remote: Option<(Files, Vec<PathBuf>)>, is_assumed: bool) -> Self {
        let settings = Settings { config: gguf.metadata.clone(), preprocessor: None };
        Self { name, settings, source: Source::Gguf(gguf, remote), adapter: None, is_assumed }
    }
}

impl Named {
    fn model(name: String, settings: Settings, source: Source) -> Self {
        Self::Model(Found { name, settings, source, adapter: None, is_assumed: false }.into())
    }

    fn gguf(name: String, gguf: Gguf, remote: Option<(Files, Vec<PathBuf>)>, is_assumed: bool) -> Self {
        Self::Model(Found::gguf(name, gguf, remote, is_assumed).into())
    }

    fn gguf_on_disk(name: &str, file: &Path, is_assumed: bool) -> Result<Self, Error> {
        Ok(Self::gguf(name.into(), Gguf::read(name, file, &mut header_on_disk)?, None, is_assumed))
    }
}

/// What exists on disk wins.
fn look_up(given: &str, hub: &Hub) -> Result<Named, Error> {
    let name = &*match Repository::from_address(given).filter(|_| !Path::new(given).exists()) {
        Some(repository) => repository.map_err(|reason| not_a_model(given, reason))?.to_string(),
        None => expand_home(given).display().to_string(),
    };
    let path = Path::new(name);
    if path.is_dir() {
        in_folder(name, path)
    } else if path.is_file() && is_gguf(path) {
        Named::gguf_on_disk(name, path, false)
    } else if path.is_file() {
        let is_part = [CONFIG, WEIGHTS, INDEX, ADAPTER_CONFIG, ADAPTER_WEIGHTS].iter().any(|file| path.ends_with(file));
        let folder =
            path.parent().filter(|_| is_part).ok_or_else(|| not_a_model(given, "is a file of another kind"))?;
        in_folder(name, if folder.as_os_str().is_empty() { Path::new(".") } else { folder })
    } else if let Some(model) = in_ollama(name) {
        Named::gguf_on_disk(name, &ollama::Manifest::find(model)?.vision_blob()?, false)
    } else {
        let repository = Repository::parse(name).filter(|repository| repository.file.is_some() || !is_gguf(path));
        on_the_hub(name, repository.ok_or_else(|| not_a_model(given, "does not exist"))?, hub)
    }
}

fn in_folder(name: &str, folder: &Path) -> Result<Named, Error> {
    let files = file_names(folder);
    let has = |wanted: &str| files.iter().any(|file| file == wanted);
    let has_weights = has(WEIGHTS) || has(INDEX);
    // Whole weights beside an adapter are taken for the merged ones, unless the adapter's own file is named.
    let is_named = [ADAPTER_CONFIG, ADAPTER_WEIGHTS].iter().any(|file| Path::new(name).ends_with(file));
    if has(ADAPTER_CONFIG) && (is_named || !has_weights) {
        return Ok(Named::Adapter(AdapterPlace::Folder(folder.into())));
    }
    if let Ok(Choice { file, is_assumed }) = choose_projector(name, &files, None)
        && !has_weights
    {
        let file = folder.join(file);
        return Named::gguf_on_disk(&file.display().to_string(), &file, is_assumed);
    }
    Ok(Named::model(name.into(), Settings::read(folder)?, Source::Folder(folder.into())))
}

fn on_the_hub(name: &str, repository: Repository, hub: &Hub) -> Result<Named, Error> {
    let has_safetensors = |files: &Files| files.names().iter().any(|file| [WEIGHTS, INDEX].contains(&file.as_str()));
    let is_meant = |files: &Files| repository.file.is_some() || !has_safetensors(files);
    let cached = Files::cached(hub, &repository).filter(is_meant);
    if let Some(named) = cached.filter_map(|files| among_files(files, &repository).ok()).next() {
        return Ok(named);
    }
    if repository.is_named_as_gguf() {
        let files = Files::on_the_hub(hub, &repository)?;
        if is_meant(&files) {
            return among_files(files, &repository);
        }
    }
    let snapshot = Snapshot::find(hub, repository.clone());
    let may_be_of_another_kind = match &snapshot {
        Ok(snapshot) => snapshot.settings.preprocessor.is_none(),
        Err(error) => matches!(error, Error::Hub { reason: HubError::NoSuchModel, .. }),
    };
    if may_be_of_another_kind && let Some(files) = Files::on_the_hub(hub, &repository).ok().filter(is_meant) {
        return among_files(files, &repository);
    }
    snapshot.map(|snapshot| Named::model(name.into(), snapshot.settings.clone(), Source::Hub(snapshot.into())))
}

fn among_files(files: Files, repository: &Repository) -> Result<Named, Error> {
    let names = files.names();
    if repository.file.is_none() && names.iter().any(|file| file == ADAPTER_CONFIG) {
        return Ok(Named::Adapter(AdapterPlace::Hub(files)));
    }
    let Choice { file, is_assumed } = choose_projector(&repository.to_string(), &names, repository.file.as_deref())?;
    let mut chosen = repository.clone();
    chosen.file = Some(file.clone());
    let mut gguf = Gguf::read(&chosen.to_string(), file.as_ref(), &mut |part| files.header(part))?;
    let on_the_hub = gguf.files.clone();
    gguf.files = on_the_hub.iter().map(|part| files.path(part)).collect();
    Ok(Named::gguf(chosen.to_string(), gguf, Some((files, on_the_hub)), is_assumed))
}
