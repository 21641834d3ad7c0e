//! Reads a file once, in pieces, which all cores tally while one of them hashes those that came before.

use std::mem;
use std::ops::Range;

use rayon::prelude::*;
use sha2::{Digest, Sha256};
use vdiag_record::Damage;

use super::tally::{GROUP, Tally};
use crate::gguf::Extent;
use crate::shard::Shard;
use crate::{Error, Stored};

const PIECE_BYTES: usize = 512 << 10;
/// With the size of a piece, this bounds the memory on any machine.
const MAX_PIECES_AT_ONCE: usize = 64;

struct Piece<'a> {
    bytes: Range<u64>,
    /// `None` for bytes that are only hashed.
    tensor: Option<(&'a Extent, Stored)>,
}

pub(super) fn is_judged(tensor: &Extent) -> bool {
    tensor.stored.is_some_and(|stored| !stored.is_integer())
}

/// A wrong digest comes first, and then the tensors in their order.
pub(super) fn read_through(
    shard: &Shard,
    length: u64,
    tensors: &[Extent],
    digest: Option<&str>,
    must_stop: &dyn Fn() -> bool,
) -> Result<Vec<Damage>, Error> {
    let mut pieces = pieces(length, tensors).filter(|piece| piece.tensor.is_some() || digest.is_some());
    let at_once = (8 * rayon::current_num_threads()).min(MAX_PIECES_AT_ONCE);
    let (mut buffers, mut unhashed) = (vec![Vec::new(); at_once], Vec::new());
    let (mut hash, mut tally, mut damage) = (Sha256::new(), Tally::default(), Vec::new());
    loop {
        if must_stop() {
            return Err(Error::Stopped);
        }
        let batch: Vec<Piece> = pieces.by_ref().take(at_once).collect();
        buffers.resize(batch.len(), Vec::new());
        let mut tallies = Vec::from_iter(batch.iter().map(|_| Tally::default()));
        // The bridge hands the pieces out in order, which keeps the system reading ahead.
        let work = batch.iter().zip(&mut buffers).zip(&mut tallies).par_bridge();
        let ((), read) = rayon::join(
            || unhashed.iter().for_each(|bytes| hash.update(bytes)),
            || work.try_for_each(|((piece, buffer), part)| piece.read(shard, buffer).map(|found| *part = found)),
        );
        read?;
        for (piece, part) in batch.iter().zip(&tallies) {
            tally.add(part);
            if let Some((tensor, stored)) = piece.tensor.filter(|(tensor, _)| tensor.bytes.end == piece.bytes.end) {
                damage.extend(mem::take(&mut tally).damage(&tensor.name, stored));
            }
        }
        if batch.is_empty() {
            break;
        }
        if digest.is_some() {
            mem::swap(&mut buffers, &mut unhashed);
        }
    }
    if digest.is_some_and(|digest| digest != hex::encode(hash.finalize())) {
        damage.insert(0, Damage::WrongDigest);
    }
    Ok(damage)
}

/// They cover the file, in order.
fn pieces(length: u64, tensors: &[Extent]) -> impl Iterator<Item = Piece<'_>> {
    let mut spans = Vec::new();
    let mut end = 0;
    for tensor in tensors.iter().filter(|tensor| is_judged(tensor)) {
        spans.push(Piece { bytes: end..tensor.bytes.start, tensor: None });
        spans.push(Piece { bytes: tensor.bytes.clone(), tensor: Some(tensor).zip(tensor.stored) });
        end = tensor.bytes.end;
    }
    spans.push(Piece { bytes: end..length, tensor: None });
    spans.into_iter().flat_map(|Piece { bytes, tensor }| {
        // Whole groups, so that the result does not depend on where pieces end.
        let step = PIECE_BYTES - tensor.map_or(0, |(_, stored)| PIECE_BYTES % stored.bytes(GROUP));
        bytes.clone().step_by(step).map(move |start| Piece { bytes: start..bytes.end.min(start + step as u64), tensor })
    })
}

impl Piece<'_> {
    fn read(&self, shard: &Shard, buffer: &mut Vec<u8>) -> Result<Tally, Error> {
        buffer.resize((self.bytes.end - self.bytes.start) as usize, 0);
        shard.read_at(self.bytes.start, buffer)?;
        Ok(self.tensor.map_or_else(Tally::default, |(_, stored)| Tally::of(stored, buffer)))
    }
}
