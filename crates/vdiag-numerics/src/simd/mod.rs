//! Vectors of eight values, and the choice of an instruction set at run time. Each kernel is written once, against [`Simd`].

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;
mod portable;

pub(crate) const LANES: usize = 8;

/// An instruction set. Holding a value proves that the CPU has it.
pub(crate) trait Simd: Copy {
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
    fn load(self, values: &[f32; LANES]) -> Self::Vector;
    fn values(self, x: Self::Vector) -> [f32; LANES];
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
    fn round_both(self, a: Self::Vector, b: Self::Vector) -> (Self::Vector, u8);
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    Neon(neon::Neon),
    Portable(portable::Portable),
}

/// Evaluates `$work`, compiled for the set that `$isa` holds.
macro_rules! with_simd {
    ($isa:expr, |$simd:ident| $work:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($simd) => $crate::simd::with_simd!(@ $simd, $work),
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            $crate::simd::Isa::Neon($simd) => $crate::simd::with_simd!(@ $simd, $work),
            $crate::simd::Isa::Portable($simd) => $crate::simd::with_simd!(@ $simd, $work),
        }
    };
    (@ $simd:ident, $work:expr) => {
        $crate::simd::Simd::enable($simd, #[inline(always)] || $work)
    };
}
pub(crate) use with_simd;

impl Isa {
    pub(crate) const PORTABLE: Self = Self::Portable(portable::Portable);

    pub(crate) fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = avx2::Avx2::detect() {
            return Self::Avx2(avx2);
        }
        #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
        if let Some(neon) = neon::Neon::detect() {
            return Self::Neon(neon);
        }
        Self::PORTABLE
    }
}

/// The name of the kernels that this CPU runs: `avx2`, `neon` or `portable`.
pub fn kernel_name() -> &'static str {
    match Isa::detect() {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2(_) => "avx2",
        #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
        Isa::Neon(_) => "neon",
        Isa::Portable(_) => "portable",
    }
}

/// The CPU's vector extensions that bear on vdiag's kernels, or on how ggml computes in f16.
pub fn vector_features() -> Vec<&'static str> {
    #[allow(unused_macros, reason = "other architectures have no list")]
    macro_rules! present {
        ($detect:ident: $($name:tt)*) => {
            [$(($name, std::arch::$detect!($name))),*].into_iter().filter_map(|(name, has)| has.then_some(name)).collect()
        };
    }
    #[cfg(target_arch = "x86_64")]
    return present!(is_x86_feature_detected: "avx" "avx2" "fma" "f16c" "avx512f" "avx512bf16" "avx512fp16");
    #[cfg(target_arch = "aarch64")]
    return present!(is_aarch64_feature_detected: "neon" "fp16" "bf16" "sve");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Vec::new()
}

/// Runs plain loops with the widest vectors at hand, as [`Simd::enable`] does. Results do not depend on the width.
#[inline(always)]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    with_simd!(Isa::detect(), |_simd| work())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::round_f16;
    use crate::testing::same_bits;

    #[test]
    fn a_cpu_with_a_known_set_gets_its_kernels() {
        let features = vector_features();
        let has = |names: &[&str]| names.iter().all(|name| features.contains(name));
        assert_eq!(kernel_name() == "avx2", has(&["avx2", "fma", "f16c"]));
        assert_eq!(kernel_name() == "neon", has(&["neon"]));
    }

    #[test]
    fn each_set_rounds_and_compares_as_the_scalar_code_does() {
        for high in (0..1u32 << 20).step_by(LANES) {
            let [ties, above]: [[f32; LANES]; 2] =
                [0, 1].map(|low| std::array::from_fn(|lane| f32::from_bits((high + lane as u32) << 12 | low)));
            let (rounded, differ, larger) = with_simd!(Isa::detect(), |simd| {
                let (rounded, differ) = simd.round_both(simd.load(&ties), simd.load(&above));
                let larger = simd.larger(simd.abs(simd.round_f16(simd.load(&above))), simd.splat(1.0));
                (simd.values(rounded), differ, simd.values(larger))
            });
            for lane in 0..LANES {
                let [tie, above] = [ties[lane], above[lane]].map(round_f16);
                assert!(same_bits(rounded[lane], tie) && same_bits(larger[lane], crate::max_abs(above, 1.0)));
                assert!(above.is_nan() || (differ >> lane & 1 == 1) != same_bits(tie, above), "{:e}", ties[lane]);
            }
        }
    }
}
