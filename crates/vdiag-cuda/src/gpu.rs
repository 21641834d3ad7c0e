//! An open GPU with a cuBLAS.

use std::path::Path;

use vdiag_tower::Architecture;

use crate::Error;
use crate::cublas::Cublas;
use crate::driver::Card;

pub struct Cuda {
    // Fields are dropped in order, and the handle must go before its GPU.
    pub(crate) cublas: Cublas,
    pub(crate) card: Card,
    pub(crate) architecture: Architecture,
    pub(crate) index: usize,
}

impl Cuda {
    /// How many GPUs the driver shows.
    pub fn count() -> Result<usize, Error> {
        Card::count()
    }

    /// A GPU that has not been tested. Without a path to cuBLAS or its folder, the usual places are searched.
    pub fn open(index: usize, cublas: Option<&Path>) -> Result<Self, Error> {
        let card = Card::open(index)?;
        let architecture = match card.capability {
            (7, ..5) => Architecture::Volta,
            (7, _) => Architecture::Turing,
            (8, ..9) => Architecture::Ampere,
            (8, _) => Architecture::Ada,
            (9, _) => Architecture::Hopper,
            _ => Architecture::Blackwell,
        };
        Ok(Self { cublas: Cublas::find(&card, cublas)?, card, architecture, index })
    }

    /// How many bytes of its memory no program uses just now.
    pub fn free_memory(&self) -> Result<u64, Error> {
        self.card.free_memory()
    }
}
