//! One tensor. It stays on disk until it is read.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use crate::shard::Shard;
use crate::{Error, Stored};

/// So many values are converted at once, while their bytes are still in the cache. They make whole blocks.
const PIECE: usize = 1 << 17;

/// Ten times the largest matrix of any tower.
pub(crate) const MAX_VALUES: u64 = 1 << 30;

/// A handle on one tensor, or on some of its rows.
#[derive(Clone)]
pub struct Tensor {
    name: String,
    stored: Stored,
    shape: Vec<usize>,
    /// Its first row in the whole tensor, if it is a part.
    first_row: Option<usize>,
    source: Source,
}

type Computation = dyn Fn() -> Result<Vec<f32>, Error> + Send + Sync;

#[derive(Clone)]
enum Source {
    File(InFile),
    /// All values of the whole tensor, worked out from several.
    Computed(Arc<Computation>),
}

/// Where a tensor's bytes begin.
#[derive(Clone)]
pub(crate) struct InFile {
    pub(crate) shard: Arc<Shard>,
    pub(crate) offset: u64,
}

impl Tensor {
    pub(crate) fn new(name: String, place: InFile, stored: Stored, shape: Vec<usize>) -> Self {
        Self { name, stored, shape, first_row: None, source: Source::File(place) }
    }

    /// A tensor of the same name and type whose values `all` gives. They must fill `shape`.
    pub(crate) fn computed(
        &self,
        shape: Vec<usize>,
        all: impl Fn() -> Result<Vec<f32>, Error> + Send + Sync + 'static,
    ) -> Self {
        Self { shape, first_row: None, source: Source::Computed(Arc::new(all)), ..self.clone() }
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

    pub(crate) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.stored.bytes(self.count())
    }

    pub(crate) fn in_file(&self) -> Option<&InFile> {
        if let Source::File(place) = &self.source { Some(place) } else { None }
    }

    /// A part of the tensor along its first dimension.
    pub fn rows(&self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0], "the rows must lie within the tensor");
        let skipped = rows.start * self.shape[1..].iter().product::<usize>();
        let mut part = Self { shape: [&[rows.len()], &self.shape[1..]].concat(), ..self.clone() };
        part.first_row = Some(self.first_row.unwrap_or(0) + rows.start);
        if let Source::File(place) = &mut part.source {
            place.offset += self.stored.bytes(skipped) as u64;
        }
        part
    }

    /// Where a part lies: its first row, and the one after its last.
    pub fn rows_in_the_whole(&self) -> Option<[usize; 2]> {
        self.first_row.map(|first| [first, first + self.shape[0]])
    }

    /// How many of the whole tensor's values come before it.
    pub(crate) fn first(&self) -> usize {
        self.first_row.map_or(0, |row| row * self.shape[1..].iter().product::<usize>())
    }

    /// Refuses a tensor that cannot be multiplied by two to the power of `exponent` where it is stored.
    pub fn check_scalable(&self, exponent: i32) -> Result<(), Error> {
        // Only what grows can leave its type.
        if exponent > 0 { self.scaled_bytes(exponent).map(drop) } else { self.scalable_place().map(drop) }
    }

    fn scalable_place(&self) -> Result<&InFile, Error> {
        let place = self.in_file().filter(|_| self.stored.is_scalable());
        place.ok_or_else(|| Error::NotScalable { name: self.name.clone(), stored: self.stored.name() })
    }

    /// Its bytes, with each value times two to the power of `exponent`.
    pub(crate) fn scaled_bytes(&self, exponent: i32) -> Result<Vec<u8>, Error> {
        let place = self.scalable_place()?;
        let mut bytes = vec![0; self.bytes()];
        place.shard.read_at(place.offset, &mut bytes)?;
        let infinite_limits = self.stored.count_non_finite(&bytes);
        self.stored.scale(&mut bytes, exponent);
        if self.stored.count_non_finite(&bytes) > infinite_limits {
            let (name, stored) = (self.name.clone(), self.stored.name());
            return Err(Error::ScaledTooFar { name, factor: 2f32.powi(exponent), stored });
        }
        Ok(bytes)
    }

    /// All values, widened to f32.
    pub fn read(&self) -> Result<Vec<f32>, Error> {
        let place = match &self.source {
            Source::File(place) => place,
            Source::Computed(all) => return self.finite(all()?[self.first()..][..self.count()].to_vec()),
        };
        let mut values: Vec<f32> = rayon::iter::repeat_n(0.0, self.count()).with_min_len(PIECE).collect();
        let pieces = values.par_chunks_mut(PIECE).enumerate();
        pieces.try_for_each_init(Vec::new, |bytes, (index, values)| {
            self.read_piece(place, index, values.len(), bytes).map(|()| self.stored.widen(bytes, values))
        })?;
        Ok(values)
    }

    fn finite(&self, values: Vec<f32>) -> Result<Vec<f32>, Error> {
        if values.iter().all(|value| value.is_finite()) {
            return Ok(values);
        }
        Err(Error::damaged(format!("tensor {}", self.name), "its scales or its adapter make weights non-finite"))
    }

    fn read_piece(&self, place: &InFile, index: usize, values: usize, bytes: &mut Vec<u8>) -> Result<(), Error> {
        bytes.resize(self.stored.bytes(values), 0);
        place.shard.read_at(place.offset + self.stored.bytes(index * PIECE) as u64, bytes)
    }

    /// Checks that every value is finite, and returns a line that identifies the tensor.
    pub(crate) fn verify(&self, name: &str) -> Result<String, Error> {
        let place = self.in_file().expect("tensors are verified as the files have them");
        let count = self.count();
        let (mut hash, mut bytes, mut non_finite) = (Sha256::new(), Vec::new(), 0);
        for (index, start) in (0..count).step_by(PIECE).enumerate() {
            self.read_piece(place, index, PIECE.min(count - start), &mut bytes)?;
            hash.update(&bytes);
            non_finite += self.stored.count_non_finite(&bytes);
        }
        // A clipped linear has an infinite limit where it clips nothing.
        let is_a_limit = count == 1
            && [".input_min", ".input_max", ".output_min", ".output_max"].iter().any(|end| name.ends_with(end));
        let may_be_infinite =
            (is_a_limit || name.ends_with(".clamp_data")) && !self.read()?.iter().any(|value| value.is_nan());
        if non_finite > 0 && !may_be_infinite {
            let reason = format!("tensor {} holds non-finite weights ({non_finite} of {count})", self.name);
            return Err(Error::damaged(place.shard.path.display(), reason));
        }
        Ok(format!("{name} {:?} {:?} {}\n", self.stored, self.shape, hex::encode(hash.finalize())))
    }
}
