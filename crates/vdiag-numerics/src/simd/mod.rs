//! The instruction sets. Each kernel is written once, against [`Simd`].

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub(crate) mod neon;
pub(crate) mod portable;

/// The values of two vectors. It starts a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Line<const W: usize>(pub(crate) [f32; W]);

impl<const W: usize> Line<W> {
    pub(crate) const ZERO: Self = Self([0.0; W]);
}

/// An instruction set whose vectors hold half of `W` values. Holding a value proves that the CPU has it.
pub(crate) trait Simd<const W: usize>: Copy + Send + Sync {
    type Vector: Copy;

    /// Compiles `work` for this set. Only what is inlined gets it, so mark all that it calls `#[inline(always)]`.
    #[inline(always)]
    fn enable<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    /// Asks for the cache line at `_address`, which need not be valid.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}

    fn splat(self, x: f32) -> Self::Vector;
    fn load(self, line: &Line<W>) -> [Self::Vector; 2];
    fn line(self, halves: [Self::Vector; 2]) -> Line<W>;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a·b + c`. Whether the product is rounded first depends on the set; that of two f16 values needs no rounding.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    fn abs(self, x: Self::Vector) -> Self::Vector;
    /// The larger of two sizes, compared as bits, which keeps NaN.
    fn larger(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn round_f16(self, x: Self::Vector) -> Self::Vector;
    /// `a` rounded to f16, and a bit for each lane in which `b` rounds to other bits.
    fn round_both(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, u32);
}

/// `Σ term(x)` in sixteen running sums, which vectorise and lose less than one does.
#[inline(always)]
pub(crate) fn sum_of(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let (chunks, rest) = values.as_chunks::<16>();
    let mut sums = [0.0; 16];
    for chunk in chunks {
        for lane in 0..16 {
            sums[lane] += term(chunk[lane]);
        }
    }
    for (sum, &x) in sums.iter_mut().zip(rest) {
        *sum += term(x);
    }
    sums.iter().sum()
}
