//! Buffers on a GPU, and copies to and from them.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::rc::Rc;

use super::api;
use super::context::{Argument, Context, STREAM, written};
use crate::Error;

/// A number for which any bits are valid.
pub(crate) trait Plain: Copy + Default {}
impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for u32 {}
impl Plain for u64 {}
impl Plain for f32 {}
impl Plain for f64 {}

pub(crate) struct Buffer<T> {
    /// It stays good for work that is queued while the buffer lives, since freeing waits its turn on the stream.
    pub(crate) address: u64,
    len: usize,
    gpu: Rc<Context>,
    values: PhantomData<T>,
}

impl<T> Buffer<T> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len * size_of::<T>()
    }
}

impl<T: Plain> Buffer<T> {
    pub(crate) fn download(&self) -> Result<Vec<T>, Error> {
        self.download_part(0..self.len)
    }

    pub(crate) fn download_part(&self, part: Range<usize>) -> Result<Vec<T>, Error> {
        assert!(part.end <= self.len, "the part must lie within the buffer");
        let (mut values, from) = (vec![T::default(); part.len()], self.address + (part.start * size_of::<T>()) as u64);
        self.gpu.make_current()?;
        // SAFETY: both sides hold that many bytes, and `values` outlives the wait.
        unsafe { api::cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), from, size_of_val(&values[..]), STREAM) }?;
        self.gpu.wait().map(|()| values)
    }
}

impl<T> From<&Buffer<T>> for Argument {
    fn from(buffer: &Buffer<T>) -> Self {
        Self(buffer.address)
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        // SAFETY: the address is live and is not used again. Without a pool, the work on it is waited for.
        _ = unsafe {
            match self.gpu.pool.is_null() {
                true => self.gpu.wait().and_then(|()| api::cuMemFree_v2(self.address)),
                false => self.gpu.make_current().and_then(|()| api::cuMemFreeAsync(self.address, STREAM)),
            }
        };
    }
}

impl Context {
    pub(crate) fn free_memory(&self) -> Result<u64, Error> {
        self.make_current()?;
        // SAFETY: it writes two sizes.
        Ok(written(|free| unsafe { api::cuMemGetInfo_v2(free, &mut 0) })? as u64)
    }

    /// Its values are arbitrary until something writes them.
    pub(crate) fn allocate<T: Plain>(self: &Rc<Self>, len: usize) -> Result<Buffer<T>, Error> {
        self.make_current()?;
        let bytes = len * size_of::<T>();
        // SAFETY: each writes one address.
        let address = written(|address| unsafe {
            match self.pool.is_null() {
                true => api::cuMemAlloc_v2(address, bytes),
                false => api::cuMemAllocAsync(address, bytes, STREAM),
            }
        })?;
        Ok(Buffer { address, len, gpu: self.clone(), values: PhantomData })
    }

    pub(crate) fn zeros<T: Plain>(self: &Rc<Self>, len: usize) -> Result<Buffer<T>, Error> {
        let buffer = self.allocate(len)?;
        // SAFETY: the buffer holds that many bytes.
        unsafe { api::cuMemsetD8Async(buffer.address, 0, buffer.bytes(), STREAM) }.map(|()| buffer)
    }

    pub(crate) fn upload<T: Plain>(self: &Rc<Self>, values: &[T]) -> Result<Buffer<T>, Error> {
        let buffer = self.allocate(values.len())?;
        // SAFETY: both sides hold that many bytes, and `values` outlives the wait.
        unsafe { api::cuMemcpyHtoDAsync_v2(buffer.address, values.as_ptr().cast(), buffer.bytes(), STREAM) }?;
        self.wait().map(|()| buffer)
    }
}
