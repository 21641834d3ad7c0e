//! Opens and tests NVIDIA GPUs.

use std::path::Path;

use vdiag_cuda::{Cuda, Error, Observations};
use vdiag_record::printed::{GpuObservations, GpuTest, GpuTrial};
use vdiag_tower::Backend;

/// Where there is none, one entry says why.
pub(super) fn test_all(cublas: Option<&Path>) -> Vec<GpuTest> {
    (0..Cuda::count().unwrap_or(0).max(1)).map(|index| test(index, cublas)).collect()
}

pub(super) fn test(index: usize, cublas: Option<&Path>) -> GpuTest {
    let mut test = GpuTest::default();
    test.error = fill(&mut test, index, cublas).err().map(|error| error.to_string());
    test
}

/// What was found before an error stays in `test`.
fn fill(test: &mut GpuTest, index: usize, cublas: Option<&Path>) -> Result<(), Error> {
    let cuda = Cuda::open(index, cublas)?;
    test.gpu = cuda.device().gpu;
    let trials = cuda.self_test()?.into_iter();
    test.trials = trials.map(|trial| GpuTrial { name: trial.name, failure: trial.failure }).collect();
    let Observations { partial_sum_overflows, equal_to_emulator, equal_where_aligned, compared, products_per_rounding } =
        cuda.observe()?;
    test.observations = Some(GpuObservations {
        partial_sum_overflows,
        equal_to_emulator,
        equal_where_aligned,
        compared,
        products_per_rounding,
    });
    Ok(())
}
