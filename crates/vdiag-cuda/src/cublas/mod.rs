//! cuBLAS, opened by hand: cudarc can neither take a path nor find version 13.
#![allow(unsafe_code)]

mod find;

use std::ffi::{c_int, c_longlong, c_void};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use cudarc::cublas::sys::{
    cublasComputeType_t as ComputeType, cublasGemmAlgo_t as Algorithm, cublasHandle_t as Handle, cublasMath_t as Math,
    cublasOperation_t as Operation, cudaDataType_t as DataType,
};
use half::f16;
use libloading::Library;
use vdiag_tower::Arithmetic;

use crate::Error;
use crate::driver::{Buffer, Context};

const ALLOC_FAILED: c_int = 3;
const ROOM_FOR_A_HANDLE: usize = 256 << 20;

type Pointer = *const c_void;

#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Handle, Operation, Operation, c_int, c_int, c_int,
    Pointer, Pointer, DataType, c_int, Pointer, DataType, c_int,
    Pointer, Pointer, DataType, c_int, ComputeType, Algorithm,
) -> c_int;

#[rustfmt::skip]
type GemmStridedBatchedEx = unsafe extern "C" fn(
    Handle, Operation, Operation, c_int, c_int, c_int,
    Pointer, Pointer, DataType, c_int, c_longlong, Pointer, DataType, c_int, c_longlong,
    Pointer, Pointer, DataType, c_int, c_longlong, c_int, ComputeType, Algorithm,
) -> c_int;

pub(crate) struct Cublas {
    pub(crate) version: String,
    pub(crate) path: PathBuf,
    gpu: Rc<Context>,
    /// It works on the default stream, as the kernels do.
    handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> c_int,
    set_math_mode: unsafe extern "C" fn(Handle, Math) -> c_int,
    gemm: GemmEx,
    gemm_batched: GemmStridedBatchedEx,
}

/// `batch` products of `[rows, k]` activations and `[columns, k]` weights, each operand's one after another.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) batch: usize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) k: usize,
}

fn checked(call: &'static str, status: c_int) -> Result<(), Error> {
    match status {
        0 => Ok(()),
        ALLOC_FAILED => Err(Error::OutOfMemory),
        status => Err(Error::Cublas { call, status }),
    }
}

impl Cublas {
    /// The first that works on `gpu`. `named` is a library, or a folder that holds one.
    pub(crate) fn find(gpu: &Rc<Context>, named: Option<&Path>) -> Result<Self, Error> {
        // Version 13 needs its own generation of driver, and has dropped Volta.
        let majors: &[i32] = if gpu.driver.0 >= 13 && gpu.capability >= (7, 5) { &[13, 12] } else { &[12] };
        let candidates = match named {
            Some(folder) if folder.is_dir() => {
                find::in_folder(&std::path::absolute(folder).unwrap_or(folder.into()), &[13, 12])
            }
            Some(file) => Vec::from_iter(dunce::canonicalize(file)),
            None => find::candidates(majors),
        };
        let (mut reasons, mut loaded) = (Vec::new(), Vec::new());
        for path in candidates {
            // A second library of one version would be bound to the first one's cuBLASLt.
            if loaded.contains(&find::major_of(&path)) {
                continue;
            }
            match Self::open(gpu, &path, majors).and_then(Self::tried) {
                // A bare name that the loader does not have is not worth a word.
                Err(Error::NoCublas(_)) if !path.is_absolute() => {}
                Err(Error::NoCublas(reason)) => reasons.push(format!("{}: {reason}", path.display())),
                Err(error @ Error::Cublas { .. }) => {
                    loaded.push(find::major_of(&path));
                    reasons.push(format!("{}: {error}; others of its version were not tried", path.display()));
                }
                outcome => return outcome,
            }
        }
        Err(Error::NoCublas(match named {
            _ if !reasons.is_empty() => reasons.join("; "),
            Some(path) => format!("there is none at {}", path.display()),
            None => "not on the library path, nor in a CUDA toolkit, a pip wheel or Ollama's bundle".into(),
        }))
    }

    fn open(gpu: &Rc<Context>, path: &Path, majors: &[i32]) -> Result<Self, Error> {
        let unusable = |error: libloading::Error| {
            Error::NoCublas(std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
        };
        // Libraries are never unloaded: cuBLAS leaves handlers behind that run when the process ends.
        // SAFETY: loading runs a library's start-up code, and this one is NVIDIA's or the user's choice.
        let load = |path: &Path| unsafe { Library::new(path) }.map(|library| &*Box::leak(Box::new(library)));
        // cuBLAS needs this from its own folder, where the loader may not look.
        find::helper_of(path).inspect(|helper| drop(load(helper)));
        let library = load(path).map_err(unusable)?;

        // SAFETY: each function is given the signature that cublas_api.h declares in versions 12 and 13.
        unsafe {
            let property: unsafe extern "C" fn(c_int, *mut c_int) -> c_int =
                *library.get("cublasGetProperty").map_err(unusable)?;
            let mut version = [0; 3];
            (0..)
                .zip(&mut version)
                .try_for_each(|(part, number)| checked("cublasGetProperty", property(part, number)))?;
            let (major, version) = (version[0], version.map(|number| number.to_string()).join("."));
            if !majors.contains(&major) {
                let reason =
                    if major == 13 { "which needs driver 580 and a Turing GPU or later" } else { "not 12 or 13" };
                return Err(Error::NoCublas(format!("it is version {version}, {reason}")));
            }
            let create: unsafe extern "C" fn(*mut Handle) -> c_int =
                *library.get("cublasCreate_v2").map_err(unusable)?;
            let destroy = *library.get("cublasDestroy_v2").map_err(unusable)?;
            let set_math_mode = *library.get("cublasSetMathMode").map_err(unusable)?;
            let gemm = *library.get("cublasGemmEx").map_err(unusable)?;
            let gemm_batched = *library.get("cublasGemmStridedBatchedEx").map_err(unusable)?;
            let mut handle = std::ptr::null_mut();
            gpu.make_current()?;
            let created = checked("cublasCreate", create(&mut handle));
            if created.is_err() {
                // On a full GPU its status need not say so.
                gpu.allocate::<u8>(ROOM_FOR_A_HANDLE)?;
            }
            created?;
            Ok(Self {
                version,
                path: path.to_owned(),
                gpu: gpu.clone(),
                handle,
                destroy,
                set_math_mode,
                gemm,
                gemm_batched,
            })
        }
    }

    /// A library that is older than the GPU may give a handle, and then refuse every product.
    fn tried(self) -> Result<Self, Error> {
        let (operand, product) = (self.gpu.zeros::<f32>(1)?, self.gpu.zeros::<f32>(1)?);
        self.multiply(Arithmetic::F32, Shape { batch: 1, rows: 1, columns: 1, k: 1 }, [&operand, &operand], &product)?;
        Ok(self)
    }

    /// `out = x · weightsᵀ`, called as ggml calls it. 16-bit values are held as `u16`.
    pub(crate) fn multiply<In, Out>(
        &self,
        arithmetic: Arithmetic,
        Shape { batch, rows, columns, k }: Shape,
        [x, weights]: [&Buffer<In>; 2],
        out: &Buffer<Out>,
    ) -> Result<(), Error> {
        use ComputeType as C;
        use DataType as D;
        let (input, output, compute) = match arithmetic {
            Arithmetic::F16 => (D::CUDA_R_16F, D::CUDA_R_16F, C::CUBLAS_COMPUTE_16F),
            Arithmetic::F16Acc32 => (D::CUDA_R_16F, D::CUDA_R_32F, C::CUBLAS_COMPUTE_32F),
            Arithmetic::Bf16 => (D::CUDA_R_16BF, D::CUDA_R_32F, C::CUBLAS_COMPUTE_32F),
            Arithmetic::Tf32 => (D::CUDA_R_32F, D::CUDA_R_32F, C::CUBLAS_COMPUTE_32F_FAST_TF32),
            Arithmetic::F32 => (D::CUDA_R_32F, D::CUDA_R_32F, C::CUBLAS_COMPUTE_32F_PEDANTIC),
        };
        let bytes = |values: usize, of: DataType| batch * values * if of == D::CUDA_R_32F { 4 } else { 2 };
        let needed = [bytes(rows * k, input), bytes(columns * k, input), bytes(rows * columns, output)];
        assert_eq!([x.bytes(), weights.bytes(), out.bytes()], needed, "the buffers must fit the shape");

        // ggml's handles allow TF32. The tensor-op algorithm would allow f32 operands to be narrowed to f16.
        let math =
            if arithmetic == Arithmetic::F32 { Math::CUBLAS_DEFAULT_MATH } else { Math::CUBLAS_TF32_TENSOR_OP_MATH };
        let algorithm =
            if input == D::CUDA_R_32F { Algorithm::CUBLAS_GEMM_DFALT } else { Algorithm::CUBLAS_GEMM_DFALT_TENSOR_OP };
        // cuBLAS reads these as the compute type says. An f32 one read as f16 is zero, and gives no error.
        let (halves, floats) = ([f16::ONE, f16::ZERO], [1f32, 0.0]);
        let [alpha, beta]: [Pointer; 2] = match arithmetic {
            Arithmetic::F16 => halves.each_ref().map(|factor| std::ptr::from_ref(factor).cast()),
            _ => floats.each_ref().map(|factor| std::ptr::from_ref(factor).cast()),
        };
        // To column-major cuBLAS the row-major result is its own transpose: weights · xᵀ.
        let [a, b, c] = [weights.address, x.address, out.address].map(|address| address as Pointer);
        let [stride_a, stride_b, stride_c] = [columns * k, rows * k, rows * columns].map(|values| values as c_longlong);
        let [m, n, k, batch] = [columns, rows, k, batch].map(|size| size as c_int);
        let (turned, as_is) = (Operation::CUBLAS_OP_T, Operation::CUBLAS_OP_N);
        self.gpu.make_current()?;
        // SAFETY: the buffers were checked against the shape and the types, and alpha and beta outlive the call.
        unsafe {
            checked("cublasSetMathMode", (self.set_math_mode)(self.handle, math))?;
            let Self { handle, gemm, gemm_batched, .. } = *self;
            if batch == 1 {
                let status = gemm(
                    handle, turned, as_is, m, n, k, alpha, a, input, k, b, input, k, beta, c, output, m, compute,
                    algorithm,
                );
                return checked("cublasGemmEx", status);
            }
            let status = gemm_batched(
                handle, turned, as_is, m, n, k, alpha, a, input, k, stride_a, b, input, k, stride_b, beta, c, output,
                m, stride_c, batch, compute, algorithm,
            );
            checked("cublasGemmStridedBatchedEx", status)
        }
    }
}

impl Drop for Cublas {
    fn drop(&mut self) {
        // Another GPU may have been used since.
        _ = self.gpu.make_current();
        // SAFETY: the handle is live and is not used again.
        unsafe { (self.destroy)(self.handle) };
    }
}
