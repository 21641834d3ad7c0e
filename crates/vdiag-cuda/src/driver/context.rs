//! Opens a GPU, and launches kernels on it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};

use super::api::{self, Handle};
use crate::Error;

const PTX: &str = include_str!("../../kernels/kernels.ptx");
pub(super) const STREAM: Handle = null_mut();

// Of CUdevice_attribute and CUmemPool_attribute.
const CAPABILITY: [c_int; 2] = [75, 76];
const HAS_MEMORY_POOLS: c_int = 115;
const RELEASE_THRESHOLD: c_int = 4;

pub(crate) struct Context {
    pub(crate) name: String,
    pub(crate) capability: (i32, i32),
    pub(crate) memory: usize,
    /// The newest CUDA that the driver supports, as major and minor.
    pub(crate) driver: (i32, i32),
    /// Null on a GPU that has none.
    pub(super) pool: Handle,
    device: c_int,
    handle: Handle,
    module: Handle,
}

/// A kernel's argument, in the low bytes of its slot.
#[derive(Clone, Copy)]
pub(crate) struct Argument(pub(super) u64);

impl From<usize> for Argument {
    fn from(number: usize) -> Self {
        Self(number as u64)
    }
}

impl From<f32> for Argument {
    fn from(number: f32) -> Self {
        Self(number.to_bits().into())
    }
}

/// The value that `call` writes.
pub(super) fn written<T: Default>(call: impl FnOnce(*mut T) -> Result<(), Error>) -> Result<T, Error> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

fn driver_version() -> Result<(i32, i32), Error> {
    // SAFETY: it writes one integer.
    let version = written(|version| unsafe { api::cuDriverGetVersion(version) })?;
    match (version / 1000, version % 1000 / 10) {
        (major @ ..12, minor) => Err(Error::OldDriver(format!("{major}.{minor}"))),
        version => Ok(version),
    }
}

impl Context {
    /// How many GPUs the driver shows.
    pub(crate) fn count() -> Result<usize, Error> {
        driver_version()?;
        // SAFETY: it writes one integer.
        match written(|count| unsafe { api::cuInit(0).and_then(|()| api::cuDeviceGetCount(count)) }) {
            Err(Error::NoSuchDevice { .. }) => Ok(0),
            count => Ok(count? as usize),
        }
    }

    pub(crate) fn open(index: usize) -> Result<Self, Error> {
        let count = Self::count()?;
        if index >= count {
            return Err(Error::NoSuchDevice { index, count });
        }
        // SAFETY: each call writes one value of the type that it is given, or a name that fits its buffer.
        unsafe {
            let device = written(|device| api::cuDeviceGet(device, index as c_int))?;
            let attribute = |attribute| written(|value| api::cuDeviceGetAttribute(value, attribute, device));
            let mut name = [0; 256];
            api::cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int - 1, device)?;
            let name = CStr::from_ptr(name.as_ptr()).to_string_lossy().into_owned();
            let capability = (attribute(CAPABILITY[0])?, attribute(CAPABILITY[1])?);
            if capability < (7, 0) {
                return Err(Error::OldCard { name, capability: format!("{}.{}", capability.0, capability.1) });
            }
            let (memory, driver) = (written(|bytes| api::cuDeviceTotalMem_v2(bytes, device))?, driver_version()?);
            let handle = written(|handle| api::cuDevicePrimaryCtxRetain(handle, device))?;
            let mut gpu =
                Self { name, capability, memory, driver, device, handle, pool: null_mut(), module: null_mut() };
            gpu.make_current()?;
            if attribute(HAS_MEMORY_POOLS)? != 0 {
                gpu.pool = written(|pool| api::cuDeviceGetDefaultMemPool(pool, device))?;
                // By default the pool hands memory back at each wait, and every meter is a wait.
                api::cuMemPoolSetAttribute(gpu.pool, RELEASE_THRESHOLD, &u64::MAX)?;
            }
            let ptx = CString::new(PTX).expect("PTX is text");
            gpu.module = written(|module| api::cuModuleLoadData(module, ptx.as_ptr()))?;
            Ok(gpu)
        }
    }

    /// Makes this the GPU that the driver and cuBLAS work on.
    pub(crate) fn make_current(&self) -> Result<(), Error> {
        // SAFETY: the context lives as long as `self`.
        unsafe { api::cuCtxSetCurrent(self.handle) }
    }

    pub(super) fn wait(&self) -> Result<(), Error> {
        self.make_current()?;
        // SAFETY: the default stream always exists.
        unsafe { api::cuStreamSynchronize(STREAM) }
    }

    /// Hands the driver what the pool holds and no buffer uses.
    pub(crate) fn release_unused_memory(&self) -> Result<(), Error> {
        // A buffer is free only once the stream has come to that point.
        self.wait()?;
        // SAFETY: the pool is this GPU's.
        if self.pool.is_null() { Ok(()) } else { unsafe { api::cuMemPoolTrimTo(self.pool, 0) } }
    }

    /// # Safety
    /// `arguments` must be those that the kernel declares, with buffers as large as the sizes among them say.
    pub(crate) unsafe fn launch(
        &self,
        kernel: &CStr,
        (blocks, threads): (usize, usize),
        arguments: &[Argument],
    ) -> Result<(), Error> {
        self.make_current()?;
        let slots = Vec::from_iter(arguments.iter().map(|argument| &raw const argument.0));
        // SAFETY: the module is loaded, and the caller vouches for the arguments.
        unsafe {
            let kernel = written(|found| api::cuModuleGetFunction(found, self.module, kernel.as_ptr()))?;
            api::cuLaunchKernel(kernel, blocks as u32, 1, 1, threads as u32, 1, 1, 0, STREAM, slots.as_ptr(), null())
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // cuBLAS keeps the primary context alive, and the pool with it.
        _ = self.release_unused_memory();
        // SAFETY: every buffer holds a reference to this, so none is left, and no kernel is running.
        unsafe {
            if !self.module.is_null() {
                _ = api::cuModuleUnload(self.module);
            }
            _ = api::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
