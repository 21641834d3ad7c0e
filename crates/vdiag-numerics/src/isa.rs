//! Chooses the instruction set at run time.

/// The kernels to run. Only [`Isa::detect`] makes the AVX2 value, so holding one proves that the CPU has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Isa {
    avx2: bool,
}

impl Isa {
    pub(crate) const PORTABLE: Self = Self { avx2: false };

    pub(crate) fn detect() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
            return Self { avx2: true };
        }
        Self::PORTABLE
    }

    /// Whether AVX2, FMA and F16C may be used.
    pub(crate) fn avx2(self) -> bool {
        self.avx2
    }
}

/// The name of the kernels that this CPU runs: `avx2` or `portable`.
pub fn kernel_name() -> &'static str {
    if Isa::detect().avx2() { "avx2" } else { "portable" }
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

/// Runs plain loops with the widest vectors at hand. Results do not depend on the width.
///
/// Mark `work` and all that it calls `#[inline(always)]`: only inlined code is compiled for the wider set.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if Isa::detect().avx2() {
        #[target_feature(enable = "avx2")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: AVX2 was detected just above.
        return unsafe { with_avx2(work) };
    }
    work()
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
