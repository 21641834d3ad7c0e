//! The functions of the CUDA driver that vdiag calls.
//!
//! cudarc would load `libcuda.so` before `libcuda.so.1`. That name may be a toolkit's stub, which hides the driver.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use libloading::Library;

use crate::Error;

/// A context, stream, module, kernel or memory pool.
pub(super) type Handle = *mut c_void;

const NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
const OUT_OF_MEMORY: c_uint = 2;
const STUB_LIBRARY: c_uint = 34;
const NO_DEVICE: c_uint = 100;

// SAFETY: loading runs the start-up code of NVIDIA's library.
static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new(NAME) }.ok());

/// # Safety
/// `F` must be the type that cuda.h declares for `name`.
unsafe fn function<F: Copy>(name: &str) -> Result<F, Error> {
    let library = if cfg!(windows) { NAME } else { "libcuda" };
    let driver = DRIVER.as_ref().ok_or_else(|| Error::NoDriver(format!("{library} is missing")))?;
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { driver.get(name) }.map(|symbol| *symbol).map_err(|_| Error::NoDriver(format!("{NAME} has no {name}")))
}

fn error_of(status: c_uint) -> Error {
    match status {
        OUT_OF_MEMORY => Error::OutOfMemory,
        STUB_LIBRARY => Error::NoDriver("only the toolkit's stub of libcuda".into()),
        NO_DEVICE => Error::NoSuchDevice { index: 0, count: 0 },
        _ => {
            let mut text = std::ptr::null();
            // SAFETY: that is the function's type, and it gives a static C string or null.
            let text = unsafe {
                let describe = function::<unsafe extern "C" fn(c_uint, *mut *const c_char) -> c_uint>;
                _ = describe("cuGetErrorString").map(|describe| describe(status, &mut text));
                if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
            };
            Error::Driver(format!("{} (error {status})", text.to_string_lossy()))
        }
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {$(
        /// # Safety
        /// The arguments must be as cuda.h says.
        pub(super) unsafe fn $name($($argument: $kind),*) -> Result<(), Error> {
            // SAFETY: the signature is that of cuda.h, and the caller vouches for the arguments.
            match unsafe { function::<unsafe extern "C" fn($($kind),*) -> c_uint>(stringify!($name))?($($argument),*) } {
                0 => Ok(()),
                status => Err(error_of(status)),
            }
        }
    )*};
}

functions! {
    cuDriverGetVersion(version: *mut c_int);
    cuInit(flags: c_uint);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, index: c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
    cuDevicePrimaryCtxRetain(context: *mut Handle, device: c_int);
    cuDevicePrimaryCtxRelease_v2(device: c_int);
    cuCtxSetCurrent(context: Handle);
    cuStreamSynchronize(stream: Handle);

    cuDeviceGetDefaultMemPool(pool: *mut Handle, device: c_int);
    cuMemPoolSetAttribute(pool: Handle, attribute: c_int, value: *const u64);
    cuMemPoolTrimTo(pool: Handle, bytes_to_keep: usize);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemAllocAsync(address: *mut u64, bytes: usize, stream: Handle);
    cuMemFree_v2(address: u64);
    cuMemFreeAsync(address: u64, stream: Handle);
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Handle);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Handle);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Handle);

    cuModuleLoadData(module: *mut Handle, ptx: *const c_char);
    cuModuleGetFunction(kernel: *mut Handle, module: Handle, name: *const c_char);
    cuModuleUnload(module: Handle);
    cuLaunchKernel(
        kernel: Handle, blocks_x: c_uint, blocks_y: c_uint, blocks_z: c_uint,
        threads_x: c_uint, threads_y: c_uint, threads_z: c_uint, shared_bytes: c_uint,
        stream: Handle, arguments: *const *const u64, extra: *const c_void
    );
}
