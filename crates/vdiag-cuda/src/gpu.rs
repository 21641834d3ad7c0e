//! An open GPU with a cuBLAS.

use std::path::Path;
use std::rc::Rc;

use vdiag_record::Architecture;

use crate::Error;
use crate::cublas::Cublas;
use crate::driver::Context;

pub struct Cuda {
    pub(crate) cublas: Cublas,
    pub(crate) gpu: Rc<Context>,
    pub(crate) architecture: Architecture,
    pub(crate) index: usize,
}

impl Cuda {
    /// How many GPUs the driver shows.
    pub fn count() -> Result<usize, Error> {
        Context::count()
    }

    /// A GPU that has not been tested. Without a path to cuBLAS or its folder, the usual places are searched.
    pub fn open(index: usize, cublas: Option<&Path>) -> Result<Self, Error> {
        let gpu = Rc::new(Context::open(index)?);
        let architecture = match gpu.capability {
            (7, ..5) => Architecture::Volta,
            (7, _) => Architecture::Turing,
            (8, ..9) => Architecture::Ampere,
            (8, _) => Architecture::Ada,
            (9, _) => Architecture::Hopper,
            _ => Architecture::Blackwell,
        };
        Ok(Self { cublas: Cublas::find(&gpu, cublas)?, gpu, architecture, index })
    }

    /// How many bytes of its memory no program uses just now.
    pub fn free_memory(&self) -> Result<u64, Error> {
        self.gpu.free_memory()
    }

    /// Lets other programs have the memory that earlier work took, and that no tensor or weight uses now.
    pub fn release_unused_memory(&self) -> Result<(), Error> {
        self.gpu.release_unused_memory()
    }
}
