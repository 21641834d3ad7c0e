//! Tensors in files. They stay on disk until they are read.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;
use safetensors::Dtype;
use sha2::{Digest, Sha256};

use crate::header::{Header, Wanted, plain_name};
use crate::{Error, Stored};

/// So many values are converted at once, while their bytes are still in the cache. They make whole blocks.
const PIECE: usize = 1 << 17;

/// Ten times the largest matrix of any tower.
pub(crate) const MAX_VALUES: u64 = 1 << 30;

/// The wanted tensors of a checkpoint, all known to be finite.
pub struct Tensors {
    place: String,
    by_name: BTreeMap<String, Tensor>,
    sha256: String,
}

/// A handle on one tensor, or on some of its rows.
#[derive(Clone)]
pub struct Tensor {
    name: String,
    shard: Arc<Shard>,
    stored: Stored,
    shape: Vec<usize>,
    offset: u64,
}

/// An open file. It is read and not mapped, so that a file cut short under us is an error and not a crash.
pub(crate) struct Shard {
    path: PathBuf,
    file: File,
}

impl Tensors {
    /// Opens safetensors files.
    pub(crate) fn open(place: &str, files: &[PathBuf], wanted: Wanted) -> Result<Self, Error> {
        let mut by_name = BTreeMap::new();
        for path in files {
            let (shard, header) = Shard::of_safetensors(path)?;
            for entry in header.entries.into_iter().filter(|entry| wanted.includes(&entry.name)) {
                let stored = match entry.info.dtype {
                    Dtype::F32 => Stored::F32,
                    Dtype::F16 => Stored::F16,
                    Dtype::BF16 => Stored::Bf16,
                    other => {
                        let (stored, known) = (other.to_string(), "F32, F16 and BF16");
                        return Err(Error::StoredType { name: entry.name, stored, known });
                    }
                };
                if entry.info.shape.iter().product::<usize>() as u64 > MAX_VALUES {
                    let reason = format!("tensor {} is over the limit of {MAX_VALUES} values", entry.name);
                    return Err(Error::damaged(path.display(), reason));
                }
                let name = plain_name(&entry.name).to_owned();
                by_name.insert(name, Tensor::new(entry.name, &shard, stored, entry.info.shape, entry.bytes.start));
            }
        }
        Self::verified(place, by_name)
    }

    pub(crate) fn verified(place: &str, by_name: BTreeMap<String, Tensor>) -> Result<Self, Error> {
        let digests: Vec<Result<String, Error>> =
            by_name.par_iter().map(|(name, tensor)| tensor.verify(name)).collect();
        let sha256 = hex::encode(Sha256::digest(digests.into_iter().collect::<Result<String, Error>>()?));
        Ok(Self { place: place.to_owned(), by_name, sha256 })
    }

    /// Of the names, types, shapes and bytes. Sharding and a leading `model.` do not change it.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// The names, without a leading `model.`.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// The shape of the tensor of that name (without a leading `model.`), if there is one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.by_name.get(name).map(Tensor::shape)
    }

    /// The tensor of that name (without a leading `model.`), which must have that shape.
    pub fn get(&self, name: &str, shape: &[usize]) -> Result<Tensor, Error> {
        match self.by_name.get(name) {
            Some(tensor) if tensor.shape == shape => Ok(tensor.clone()),
            Some(tensor) => {
                Err(Error::Shape { name: tensor.name.clone(), found: tensor.shape.clone(), expected: shape.to_vec() })
            }
            None => Err(Error::Lacks { place: self.place.clone(), what: format!("tensor {name}") }),
        }
    }
}

impl Tensor {
    pub(crate) fn new(name: String, shard: &Arc<Shard>, stored: Stored, shape: Vec<usize>, offset: u64) -> Self {
        Self { name, shard: shard.clone(), stored, shape, offset }
    }

    /// As the file has it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The slowest dimension first. GGUF lists them the other way round.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn stored(&self) -> Stored {
        self.stored
    }

    pub(crate) fn bytes(&self) -> usize {
        self.stored.bytes(self.shape.iter().product())
    }

    /// A part of the tensor along its first dimension.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0], "the rows must lie within the tensor");
        let skipped = rows.start * self.shape[1..].iter().product::<usize>();
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        Self { shape, offset: self.offset + self.stored.bytes(skipped) as u64, ..self.clone() }
    }

    /// All values, widened to f32.
    pub fn read(&self) -> Result<Vec<f32>, Error> {
        let mut values = vec![0.0; self.shape.iter().product()];
        let pieces = values.par_chunks_mut(PIECE).enumerate();
        pieces.try_for_each_init(Vec::new, |bytes, (index, values)| {
            self.read_piece(index, values.len(), bytes).map(|()| self.stored.widen(bytes, values))
        })?;
        Ok(values)
    }

    fn read_piece(&self, index: usize, values: usize, bytes: &mut Vec<u8>) -> Result<(), Error> {
        bytes.resize(self.stored.bytes(values), 0);
        self.shard.read_at(self.offset + self.stored.bytes(index * PIECE) as u64, bytes)
    }

    /// Checks that every value is finite, and returns a line that identifies the tensor.
    fn verify(&self, name: &str) -> Result<String, Error> {
        let count: usize = self.shape.iter().product();
        let (mut hash, mut bytes, mut non_finite) = (Sha256::new(), Vec::new(), 0);
        for (index, start) in (0..count).step_by(PIECE).enumerate() {
            self.read_piece(index, PIECE.min(count - start), &mut bytes)?;
            hash.update(&bytes);
            non_finite += self.stored.count_non_finite(&bytes);
        }
        if non_finite > 0 {
            let reason = format!("tensor {} holds non-finite weights ({non_finite} of {count})", self.name);
            return Err(Error::damaged(self.shard.path.display(), reason));
        }
        Ok(format!("{name} {:?} {:?} {}\n", self.stored, self.shape, hex::encode(hash.finalize())))
    }
}

impl Shard {
    /// The open file and its length.
    pub(crate) fn file(path: &Path) -> Result<(File, u64), Error> {
        File::open(path)
            .and_then(|file| file.metadata().map(|about| (file, about.len())))
            .map_err(Error::unreadable(path))
    }

    pub(crate) fn new(path: &Path, file: File) -> Arc<Self> {
        Arc::new(Self { path: path.to_owned(), file })
    }

    fn of_safetensors(path: &Path) -> Result<(Arc<Self>, Header), Error> {
        let (file, length) = Self::file(path)?;
        let shard = Self::new(path, file);
        let damaged = |reason: String| Error::damaged(path.display(), reason);
        let holds = |needed: u64| match needed <= length {
            true => Ok(()),
            false => Err(damaged(format!("it is truncated, with {length} bytes of at least {needed}"))),
        };

        let mut start = [0; 8];
        holds(8)?;
        shard.read_at(0, &mut start)?;
        let json_length = Header::json_length(start).map_err(damaged)?;
        holds(8 + json_length)?;
        let mut json = vec![0; json_length as usize];
        shard.read_at(8, &mut json)?;
        let header = Header::parse(&json).map_err(damaged)?;
        holds(header.file_length)?;
        Ok((shard, header))
    }

    /// Any number of threads may read at once.
    #[cfg(unix)]
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        std::os::unix::fs::FileExt::read_exact_at(&self.file, bytes, offset).map_err(Error::unreadable(&self.path))
    }

    #[cfg(windows)]
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        // On a file, a read comes up short only at the end.
        let whole = bytes.len();
        let read = std::os::windows::fs::FileExt::seek_read(&self.file, bytes, offset);
        let checked = |length| if length == whole { Ok(()) } else { Err(std::io::ErrorKind::UnexpectedEof.into()) };
        read.and_then(checked).map_err(Error::unreadable(&self.path))
    }
}
