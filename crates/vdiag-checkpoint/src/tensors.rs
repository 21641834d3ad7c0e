//! Tensors in safetensors files. They stay on disk until they are read.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use half::f16;
use rayon::prelude::*;
use safetensors::Dtype;
use sha2::{Digest, Sha256};

use crate::Error;
use crate::header::{Entry, Header, Wanted, plain_name};

/// Pieces of this size are converted while they are still in the cache.
const PIECE_BYTES: usize = 1 << 18;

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
struct Shard {
    path: PathBuf,
    file: Mutex<File>,
}

#[derive(Clone, Copy, Debug)]
enum Stored {
    F32,
    F16,
    Bf16,
}

impl Tensors {
    pub(crate) fn open(place: &str, files: &[PathBuf], wanted: Wanted) -> Result<Self, Error> {
        let mut by_name = BTreeMap::new();
        for path in files {
            let (shard, header) = Shard::open(path)?;
            for entry in header.entries.into_iter().filter(|entry| wanted.includes(&entry.name)) {
                by_name.insert(plain_name(&entry.name).to_owned(), Tensor::new(entry, &shard)?);
            }
        }
        let digests: Vec<Result<String, Error>> =
            by_name.par_iter().map(|(name, tensor)| tensor.verify(name)).collect();
        let sha256 = hex(&Sha256::digest(digests.into_iter().collect::<Result<String, Error>>()?));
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
    fn new(entry: Entry, shard: &Arc<Shard>) -> Result<Self, Error> {
        let stored = match entry.info.dtype {
            Dtype::F32 => Stored::F32,
            Dtype::F16 => Stored::F16,
            Dtype::BF16 => Stored::Bf16,
            other => return Err(Error::StoredType { name: entry.name, stored: other.to_string() }),
        };
        Ok(Self { name: entry.name, shard: shard.clone(), stored, shape: entry.info.shape, offset: entry.bytes.start })
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// A part of the tensor along its first dimension.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0], "the rows must lie within the tensor");
        let row_bytes = self.shape[1..].iter().product::<usize>() * self.stored.bytes();
        let shape = [&[rows.len()], &self.shape[1..]].concat();
        Self { shape, offset: self.offset + (rows.start * row_bytes) as u64, ..self.clone() }
    }

    /// All values, widened to f32.
    pub fn read(&self) -> Result<Vec<f32>, Error> {
        let mut values = vec![0.0; self.shape.iter().product()];
        let pieces = values.par_chunks_mut(PIECE_BYTES / self.stored.bytes()).enumerate();
        pieces.try_for_each_init(Vec::new, |bytes, (index, values)| self.read_piece(index, bytes, values))?;
        Ok(values)
    }

    fn read_piece(&self, index: usize, bytes: &mut Vec<u8>, values: &mut [f32]) -> Result<(), Error> {
        bytes.resize(values.len() * self.stored.bytes(), 0);
        self.shard.read_at(self.offset + (index * PIECE_BYTES) as u64, bytes)?;
        self.stored.widen(bytes, values);
        Ok(())
    }

    /// Checks that every value is finite, and returns a line that identifies the tensor.
    fn verify(&self, name: &str) -> Result<String, Error> {
        let (count, per_piece) = (self.shape.iter().product::<usize>(), PIECE_BYTES / self.stored.bytes());
        let (mut hash, mut bytes, mut values) = (Sha256::new(), Vec::new(), vec![0.0; per_piece.min(count)]);
        let mut non_finite = 0;
        for (index, start) in (0..count).step_by(per_piece).enumerate() {
            let values = &mut values[..per_piece.min(count - start)];
            self.read_piece(index, &mut bytes, values)?;
            hash.update(&bytes);
            non_finite += values.iter().map(|value| u32::from(!value.is_finite())).sum::<u32>() as usize;
        }
        if non_finite > 0 {
            let reason = format!("tensor {} holds non-finite weights ({non_finite} of {count})", self.name);
            return Err(Error::damaged(self.shard.path.display(), reason));
        }
        Ok(format!("{name} {:?} {:?} {}\n", self.stored, self.shape, hex(&hash.finalize())))
    }
}

impl Stored {
    fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }

    fn widen(self, bytes: &[u8], values: &mut [f32]) {
        fn each<const N: usize>(bytes: &[u8], values: &mut [f32], widen: impl Fn([u8; N]) -> f32) {
            values.iter_mut().zip(bytes.as_chunks().0).for_each(|(value, &bytes)| *value = widen(bytes));
        }
        match self {
            Self::F32 => each(bytes, values, f32::from_le_bytes),
            Self::F16 => each(bytes, values, |bytes| f16::from_le_bytes(bytes).to_f32()),
            Self::Bf16 => each(bytes, values, |bytes| f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)),
        }
    }
}

impl Shard {
    fn open(path: &Path) -> Result<(Arc<Self>, Header), Error> {
        let file = File::open(path).map_err(Error::unreadable(path))?;
        let length = file.metadata().map_err(Error::unreadable(path))?.len();
        let shard = Self { path: path.to_owned(), file: Mutex::new(file) };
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
        Ok((Arc::new(shard), header))
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> Result<(), Error> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(bytes)).map_err(Error::unreadable(&self.path))
    }
}

fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}
