//! vdiag's [`Backend`](vdiag_tower::Backend) on an NVIDIA GPU: cuBLAS for every matrix product, and a few plain
//! kernels for the rest.
//!
//! Nothing of CUDA is needed to build or to start. The driver and cuBLAS are loaded when a GPU is opened.

mod attention;
mod backend;
mod cublas;
mod driver;
mod error;
mod gemm;
mod gpu;
mod kernels;
mod meters;
mod observe;
mod overflow;
mod self_test;

pub use error::Error;
pub use gpu::Cuda;
pub use observe::Observations;
pub use self_test::Trial;
