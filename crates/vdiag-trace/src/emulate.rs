//! Makes a server's product as a GPU would. The operands are dropped at once.

use std::io::{self, Read};

use half::f16;
use half::slice::HalfFloatSliceExt;
use ndarray::Array2;
use vdiag_numerics::{CoreGeneration, F16_OVERFLOW, HalfWeights, Narrow, Overflow, WideWeights, vector_kernel};

use crate::event::{FloatType, Kernel, Operands};

/// The GPU that is emulated.
#[derive(Clone, Copy, Debug)]
pub struct Emulation {
    pub family: CoreGeneration,
    /// Volta and Turing give ggml's vector kernel up to three tokens, and later GPUs one.
    pub is_before_ampere: bool,
}

/// No real operand or result is this large.
const MOST_VALUES: u64 = 1 << 32;

/// Reads the operands, and gives the result's bytes with the overflow that it had.
pub(crate) fn multiply(
    family: CoreGeneration,
    sent: &Operands,
    from: &mut impl Read,
) -> io::Result<(Vec<u8>, Option<Overflow>)> {
    let Operands { k, columns, rows, input_type, kernel } = *sent;
    let sizes = [(columns, k), (rows, k), (rows, columns)].map(|(a, b)| u64::from(a) * u64::from(b));
    if sizes.iter().any(|size| !(1..=MOST_VALUES).contains(size)) {
        return Err(io::Error::other(format!("a product of {rows} x {k} x {columns} cannot be emulated")));
    }
    let weights = read_matrix(from, columns, k, FloatType::F16)?.into_shared();
    let input = read_matrix(from, rows, k, input_type)?;

    let with_f32_sums = |weights, operands| (WideWeights::new(weights).multiply(input.view(), operands), None);
    let (output, overflow) = match kernel {
        Kernel::F32 => with_f32_sums(weights, None),
        Kernel::SmallBatch => with_f32_sums(weights, Some(Narrow::F16)),
        Kernel::Vector => vector_kernel(input.view(), weights.view()),
        // ggml asks cuBLAS for an f32 accumulator on Volta. The operands are f16 all the same.
        Kernel::Cublas if family == CoreGeneration::Volta => with_f32_sums(weights, Some(Narrow::F16)),
        Kernel::Cublas | Kernel::F16Sums => {
            let (output, meter) = HalfWeights::new(weights, family).multiply(input.view(), F16_OVERFLOW, false);
            (output, meter.overflow)
        }
    };
    let bytes: Vec<[u8; 4]> = output.iter().map(|value| value.to_ne_bytes()).collect();
    Ok((bytes.into_flattened(), overflow))
}

fn read_matrix(from: &mut impl Read, rows: u32, k: u32, stored: FloatType) -> io::Result<Array2<f32>> {
    let shape = (rows as usize, k as usize);
    let mut read = |value_size: usize| {
        let mut bytes = vec![0; shape.0 * shape.1 * value_size];
        from.read_exact(&mut bytes).map(|()| bytes)
    };
    let values = match stored {
        FloatType::F32 => read(4)?.as_chunks().0.iter().map(|&bytes| f32::from_ne_bytes(bytes)).collect(),
        FloatType::F16 => {
            let halves: Vec<f16> = read(2)?.as_chunks().0.iter().map(|&bytes| f16::from_ne_bytes(bytes)).collect();
            halves.to_f32_vec()
        }
    };
    Ok(Array2::from_shape_vec(shape, values).expect("that many were read"))
}

#[cfg(test)]
mod tests {
    use vdiag_numerics::Cause;

    use super::*;

    /// One row against 32 weights of 200.
    fn product(family: CoreGeneration, kernel: Kernel, terms: &[(usize, f32)]) -> (f32, Option<Cause>) {
        let mut input = [0f32; 32];
        terms.iter().for_each(|&(at, value)| input[at] = value);
        let bytes = [f16::from_f32(200.0).to_ne_bytes().repeat(32), input.map(f32::to_ne_bytes).concat()].concat();
        let operands = Operands { k: 32, columns: 1, rows: 1, input_type: FloatType::F32, kernel };
        let (output, overflow) = multiply(family, &operands, &mut &bytes[..]).unwrap();
        (f32::from_ne_bytes(output.try_into().unwrap()), overflow.map(|overflow| overflow.cause))
    }

    #[test]
    fn the_gpu_and_its_kernel_decide_what_overflows() {
        let cancelling = [(0, 400.0), (31, -400.0)];
        assert_eq!(
            product(CoreGeneration::Ampere, Kernel::Cublas, &cancelling),
            (f32::INFINITY, Some(Cause::PartialSum))
        );
        assert_eq!(
            product(CoreGeneration::Hopper, Kernel::Cublas, &[(0, 400.0)]),
            (f32::INFINITY, Some(Cause::Output))
        );
        assert_eq!(product(CoreGeneration::Ampere, Kernel::F32, &cancelling), (0.0, None));
        assert_eq!(product(CoreGeneration::Volta, Kernel::Cublas, &[(0, 400.0)]), (80_000.0, None));
        assert_eq!(product(CoreGeneration::Volta, Kernel::Cublas, &[(0, 70_000.0)]).0, f32::INFINITY);
        assert_eq!(product(CoreGeneration::Volta, Kernel::F32, &[(0, 70_000.0)]).0, 14e6);
        assert_eq!(product(CoreGeneration::Hopper, Kernel::SmallBatch, &[(0, 400.0)]), (80_000.0, None));
        assert_eq!(product(CoreGeneration::Hopper, Kernel::SmallBatch, &[(0, 70_000.0)]).0, f32::INFINITY);
        assert_eq!(product(CoreGeneration::Volta, Kernel::Vector, &[(0, 400.0)]), (f32::INFINITY, Some(Cause::Output)));
    }

    #[test]
    fn an_absurd_shape_is_refused_before_anything_is_read() {
        for (k, columns) in [(0, 1), (u32::MAX, u32::MAX)] {
            let operands = Operands { k, columns, rows: 1, input_type: FloatType::F16, kernel: Kernel::Cublas };
            assert!(multiply(CoreGeneration::Ampere, &operands, &mut io::repeat(0)).is_err());
        }
    }
}
