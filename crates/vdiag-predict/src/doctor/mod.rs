//! What this machine can do.

mod gpus;
mod vectors;

use std::path::Path;

use vdiag_checkpoint::Hub;
use vdiag_record::Architecture;
use vdiag_record::printed::Doctor;
use vdiag_tower::{Backend, Cpu};

use crate::{Device, DeviceOptions, Error};

/// Tests the GPUs that `options` name, and replays the tensor-core vectors in the folder `vectors`.
pub fn doctor(options: &DeviceOptions, vectors: Option<&Path>) -> Result<Doctor, Error> {
    let vectors = vectors.map(vectors::replay).transpose()?;
    let cpu = Cpu::new(Architecture::Ampere, false).device();
    let cublas = options.cublas.as_deref();
    Ok(Doctor {
        version: env!("CARGO_PKG_VERSION").into(),
        platform: cpu.platform,
        features: vdiag_numerics::vector_features().into_iter().map(Into::into).collect(),
        kernels: cpu.kernels,
        threads: cpu.threads,
        cache: Hub::from_env().cache().display().to_string(),
        gpus: match options.device {
            Device::Auto => gpus::test_all(cublas),
            Device::Cuda(index) => vec![gpus::test(index, cublas)],
            Device::Cpu => Vec::new(),
        },
        vectors,
    })
}
