//! One card through the CUDA driver: opening it, its memory, and launching kernels. All work is on one stream.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError, LaunchConfig,
    PushKernelArg, ValidAsZeroBits,
};
use cudarc::nvrtc::Ptx;

use crate::Error;

const PTX: &str = include_str!("../kernels/kernels.ptx");

pub(crate) struct Card {
    pub(crate) name: String,
    pub(crate) capability: (i32, i32),
    pub(crate) memory: usize,
    /// The newest CUDA that the driver supports, as major and minor.
    pub(crate) driver: (i32, i32),
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    kernels: RefCell<HashMap<&'static str, CudaFunction>>,
}

/// A kernel's argument, in the low bytes of its slot.
#[derive(Clone, Copy)]
pub(crate) struct Argument(u64);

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

impl<T> From<&CudaSlice<T>> for Argument {
    fn from(buffer: &CudaSlice<T>) -> Self {
        Self(address(buffer))
    }
}

/// It stays good for work that is queued while the buffer lives, since freeing waits its turn on the stream.
pub(crate) fn address<T>(buffer: &CudaSlice<T>) -> u64 {
    buffer.device_ptr(buffer.stream()).0
}

/// cudarc panics on a missing library or function, so those are ruled out first.
fn driver_version() -> Result<(i32, i32), Error> {
    // SAFETY: this only loads NVIDIA's driver library, and looks up a name without calling it.
    let is_there = unsafe { sys::is_culib_present() && sys::culib().get::<*const ()>("cuDriverGetVersion").is_ok() };
    if !is_there {
        return Err(Error::NoDriver(format!("{} is missing", if cfg!(windows) { "nvcuda.dll" } else { "libcuda" })));
    }
    let mut version = 0;
    // SAFETY: the function exists, and writes one integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    match (version / 1000, version % 1000 / 10) {
        (major @ ..12, minor) => Err(Error::OldDriver(format!("{major}.{minor}"))),
        version => Ok(version),
    }
}

impl Card {
    /// How many cards the driver shows.
    pub(crate) fn count() -> Result<usize, Error> {
        driver_version()?;
        match CudaContext::device_count() {
            Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(0),
            count => Ok(count? as usize),
        }
    }

    pub(crate) fn open(index: usize) -> Result<Self, Error> {
        let count = Self::count()?;
        if index >= count {
            return Err(Error::NoSuchDevice { index, count });
        }
        let context = CudaContext::new(index)?;
        let (name, capability) = (context.name()?, context.compute_capability()?);
        if capability < (7, 0) {
            return Err(Error::OldCard { name, capability: format!("{}.{}", capability.0, capability.1) });
        }
        // SAFETY: events only order work between streams, and there is one.
        unsafe { context.disable_event_tracking() };
        if context.has_async_alloc() {
            keep_freed_memory(&context)?;
        }
        Ok(Self {
            name,
            capability,
            memory: context.total_mem()?,
            driver: driver_version()?,
            module: context.load_module(Ptx::from_src(PTX))?,
            stream: context.default_stream(),
            kernels: RefCell::default(),
        })
    }

    /// Makes this the card that cuBLAS works on.
    pub(crate) fn make_current(&self) -> Result<(), Error> {
        Ok(self.stream.context().bind_to_thread()?)
    }

    pub(crate) fn free_memory(&self) -> Result<u64, Error> {
        self.make_current()?;
        let (free, _) = cudarc::driver::result::mem_get_info()?;
        Ok(free as u64)
    }

    /// Its values are arbitrary until something writes them.
    pub(crate) fn allocate<T: DeviceRepr + ValidAsZeroBits>(&self, count: usize) -> Result<CudaSlice<T>, Error> {
        // SAFETY: only plain numbers are stored, for which any bits are valid.
        Ok(unsafe { self.stream.alloc(count) }?)
    }

    pub(crate) fn zeros<T: DeviceRepr + ValidAsZeroBits>(&self, count: usize) -> Result<CudaSlice<T>, Error> {
        Ok(self.stream.alloc_zeros(count)?)
    }

    // cudarc only queues a copy. Waiting for it keeps the host's memory in use no longer than it is borrowed.
    pub(crate) fn upload<T: DeviceRepr>(&self, values: &[T]) -> Result<CudaSlice<T>, Error> {
        let buffer = self.stream.clone_htod(values)?;
        self.stream.synchronize()?;
        Ok(buffer)
    }

    pub(crate) fn download<T: DeviceRepr>(&self, buffer: &impl DevicePtr<T>) -> Result<Vec<T>, Error> {
        let values = self.stream.clone_dtoh(buffer)?;
        self.stream.synchronize()?;
        Ok(values)
    }

    /// # Safety
    /// `arguments` must be those that the kernel declares, with buffers as large as the sizes among them say.
    pub(crate) unsafe fn launch(
        &self,
        kernel: &'static str,
        (blocks, threads): (usize, usize),
        arguments: &[Argument],
    ) -> Result<(), Error> {
        let mut kernels = self.kernels.borrow_mut();
        let function = match kernels.entry(kernel) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(self.module.load_function(kernel)?),
        };
        let mut launch = self.stream.launch_builder(function);
        arguments.iter().for_each(|argument| _ = launch.arg(&argument.0));
        let shape =
            LaunchConfig { grid_dim: (blocks as u32, 1, 1), block_dim: (threads as u32, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the caller vouches for the arguments.
        unsafe { launch.launch(shape) }?;
        Ok(())
    }
}

/// By default the pool hands memory back at each wait, and every meter is a wait.
fn keep_freed_memory(context: &CudaContext) -> Result<(), DriverError> {
    let (mut pool, mut threshold) = (std::ptr::null_mut(), u64::MAX);
    let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    // SAFETY: the device has a pool, and this attribute is a u64.
    unsafe {
        sys::cuDeviceGetDefaultMemPool(&mut pool, context.cu_device()).result()?;
        sys::cuMemPoolSetAttribute(pool, attribute, (&raw mut threshold).cast()).result()
    }
}
