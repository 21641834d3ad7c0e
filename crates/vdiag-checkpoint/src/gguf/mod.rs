//! GGUF files: llama.cpp's projectors, and Ollama's blobs that hold a text model and its tower together.

mod extents;
mod header;
mod projector;
mod rewrite;
mod types;
mod widened;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub(crate) use self::extents::{Extent, extents};
use self::header::Info;
pub(crate) use self::header::{Header, Unparsed};
pub(crate) use self::projector::{Choice, choose_projector};
pub(crate) use self::rewrite::rewrite;
use self::types::type_name;
pub(crate) use self::widened::is_widened_from;
use crate::shard::Shard;
use crate::tensor::{InFile, MAX_VALUES};
use crate::{Error, Stored, Tensor};

/// A model whose headers have been read and checked. Of its tensors, only those that are wanted are known.
pub(crate) struct Gguf {
    pub(crate) metadata: Value,
    /// More than one if the model is split.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) entries: BTreeMap<String, Entry>,
}

pub(crate) struct Entry {
    /// An index into the files.
    pub(crate) file: usize,
    offset: u64,
    pub(crate) stored: Stored,
    pub(crate) shape: Vec<usize>,
}

/// Gives a file's header and its length.
pub(crate) type HeaderOf<'a> = dyn FnMut(&Path) -> Result<(Header, u64), Error> + 'a;

/// Whether a file is GGUF by its content, or is meant to be by its name.
pub(crate) fn is_gguf(path: &Path) -> bool {
    let mut start = [0; 4];
    let has_magic = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"GGUF";
    has_magic || path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
}

pub(crate) fn header_on_disk(path: &Path) -> Result<(Header, u64), Error> {
    let (file, length) = Shard::file(path)?;
    Ok((Header::parse(&file, length).map_err(|reason| Error::damaged(path.display(), reason))?, length))
}

/// The metadata of a model that may be split, and the names of all its tensors.
pub(crate) fn contents(path: &Path) -> Result<(Value, BTreeSet<String>), Error> {
    let (mut metadata, mut names) = (None, BTreeSet::new());
    for file in parts(path, &header_on_disk(path)?.0)? {
        let (header, _) = header_on_disk(&file)?;
        names.extend(header.tensors.into_iter().map(|info| info.name));
        metadata.get_or_insert(header.metadata);
    }
    Ok((metadata.into(), names))
}

/// Gemma 4 keeps its audio projector in the same file, under `mm.a`.
fn is_vision(tensor: &str) -> bool {
    tensor.starts_with("v.") || (tensor.starts_with("mm.") && !tensor.starts_with("mm.a."))
}

/// All the parts of a model that may be split, by the name and the header of any one.
pub(crate) fn parts(path: &Path, header: &Header) -> Result<Vec<PathBuf>, Error> {
    let Some(count @ 2..) = header.metadata.get("split.count").and_then(Value::as_u64) else {
        return Ok(vec![path.into()]);
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(&format!("-of-{count:05}.gguf")).and_then(|rest| rest.rsplit_once('-'));
    let Some((stem, _)) = stem.filter(|_| count <= u16::MAX.into()) else {
        let what = format!("name like NAME-00001-of-{count:05}.gguf, by which its other parts could be found");
        return Err(Error::Lacks { place: path.display().to_string(), what });
    };
    Ok((1..=count).map(|part| path.with_file_name(format!("{stem}-{part:05}-of-{count:05}.gguf"))).collect())
}

impl Gguf {
    /// `name` is what the user calls the model.
    pub(crate) fn read(name: &str, path: &Path, header_of: &mut HeaderOf) -> Result<Self, Error> {
        let named = header_of(path)?;
        let files = parts(path, &named.0)?;
        let mut named = Some(named);
        let mut gguf = Self { metadata: Value::Null, files: files.clone(), entries: BTreeMap::new() };
        for (index, file) in files.iter().enumerate() {
            let (header, length) = named.take_if(|_| file == path).map_or_else(|| header_of(file), Ok)?;
            gguf.add(index, &header.tensors, length, is_vision)?;
            if index == 0 {
                gguf.metadata = Value::Object(header.metadata);
            }
        }
        if !gguf.entries.keys().any(|name| name.starts_with("v.")) {
            let architecture = gguf.metadata["general.architecture"].as_str().unwrap_or("unnamed").into();
            return Err(Error::NoVision { model: name.into(), architecture });
        }
        Ok(gguf)
    }

    /// The file at `path`, or the part of its model, that holds the first of `tensors`. It knows only those that are
    /// in that file.
    pub(crate) fn holding(path: &Path, tensors: &[String]) -> Result<Option<Self>, Error> {
        for file in parts(path, &header_on_disk(path)?.0)? {
            let (header, length) = header_on_disk(&file)?;
            if header.tensors.iter().any(|info| Some(&info.name) == tensors.first()) {
                let mut gguf = Self { metadata: header.metadata.into(), files: vec![file], entries: BTreeMap::new() };
                gguf.add(0, &header.tensors, length, |name| tensors.iter().any(|tensor| tensor == name))?;
                return Ok(Some(gguf));
            }
        }
        Ok(None)
    }

    /// Every part of the model at `path`, and the names of the tensors that are left out since they cannot be read.
    pub(crate) fn whole(path: &Path) -> Result<(Self, Vec<String>), Error> {
        let files = parts(path, &header_on_disk(path)?.0)?;
        let mut gguf = Self { metadata: Value::Null, files: files.clone(), entries: BTreeMap::new() };
        let mut unreadable = BTreeSet::new();
        for (index, file) in files.iter().enumerate() {
            let (header, length) = header_on_disk(file)?;
            let is_unreadable = |info: &&Info| checked(info, index, |why| Error::damaged(file.display(), why)).is_err();
            unreadable.extend(header.tensors.iter().filter(is_unreadable).map(|info| info.name.clone()));
            gguf.add(index, &header.tensors, length, |name| !unreadable.contains(name))?;
            if index == 0 {
                gguf.metadata = header.metadata.into();
            }
        }
        Ok((gguf, Vec::from_iter(unreadable)))
    }

    fn add(
        &mut self,
        file: usize,
        tensors: &[Info],
        length: u64,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        let damaged = |reason: String| Error::damaged(self.files[file].display(), reason);
        let mut total_bytes = 0;
        for info in tensors {
            // Of a tensor that is never read, only the start is known to be there.
            let entry = is_wanted(&info.name).then(|| checked(info, file, damaged)).transpose()?;
            let bytes = entry.as_ref().map_or(0, |entry| entry.stored.bytes(entry.shape.iter().product())) as u64;
            total_bytes += bytes;
            let needed = info.offset.saturating_add(bytes).max(total_bytes);
            if needed > length {
                return Err(damaged(format!("it is truncated, with {length} bytes of at least {needed}")));
            }
            if entry.is_some_and(|entry| self.entries.insert(info.name.clone(), entry).is_some()) {
                return Err(damaged(format!("it has two tensors named {}", info.name)));
            }
        }
        Ok(())
    }

    /// Whether a file holds any of the tower.
    pub(crate) fn is_needed(&self, file: usize) -> bool {
        self.entries.values().any(|entry| entry.file == file)
    }

    pub(crate) fn tensors(&self) -> Result<BTreeMap<String, Tensor>, Error> {
        let mut tensors = BTreeMap::new();
        for (index, path) in self.files.iter().enumerate().filter(|&(index, _)| self.is_needed(index)) {
            let shard = Shard::new(path, Shard::file(path)?.0);
            for (name, entry) in self.entries.iter().filter(|(_, entry)| entry.file == index) {
                let place = InFile { shard: shard.clone(), offset: entry.offset };
                tensors.insert(name.clone(), Tensor::new(name.clone(), place, entry.stored, entry.shape.clone()));
            }
        }
        Ok(tensors)
    }
}

fn checked(info: &Info, file: usize, damaged: impl Fn(String) -> Error) -> Result<Entry, Error> {
    let Info { name, shape, type_number, offset, .. } = info;
    let type_name = type_name(*type_number);
    // ggml multiplies by no integers, and how its backends treat FP8 is not known.
    let Some(stored) =
        type_name.and_then(Stored::named).filter(|stored| !matches!(stored, Stored::I8 | Stored::F8E4M3))
    else {
        let stored = type_name.map_or(format!("the unknown type {type_number}"), Into::into);
        let known = "F32, F16, BF16 and ggml's quantized types. `vdiag trace` measures any model inside its server";
        return Err(Error::StoredType { name: name.clone(), stored, known });
    };
    let values = shape.iter().try_fold(1u64, |values, &size| values.checked_mul(size));
    if shape.is_empty() || !values.is_some_and(|values| (1..=MAX_VALUES).contains(&values)) {
        return Err(damaged(format!("tensor {name} claims the shape {shape:?}")));
    }
    let shape: Vec<usize> = shape.iter().map(|&size| size as usize).collect();
    if !shape[shape.len() - 1].is_multiple_of(stored.block_values()) {
        return Err(damaged(format!("the rows of tensor {name} are not whole blocks of {}", stored.name())));
    }
    Ok(Entry { file, offset: *offset, stored, shape })
}
