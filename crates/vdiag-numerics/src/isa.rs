//! The choice of an instruction set at run time.

use std::array::from_fn;
use std::sync::LazyLock;

use crate::format::{max_abs, round_f16};
use crate::inner_loop::{self, TILE};
use crate::simd::{self, Line, Simd};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(simd::avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(simd::avx2::Avx2),
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    Neon(simd::neon::Neon),
    Portable(simd::portable::Portable),
    #[cfg(test)]
    Wide(simd::portable::Portable<32, 64>),
}

/// Evaluates `$work`, compiled for the set that `$isa` holds.
macro_rules! with_simd {
    ($isa:expr, |$simd:ident| $work:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Isa::Avx512($simd) => $crate::isa::enabled!($simd, $work),
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Isa::Avx2($simd) => $crate::isa::enabled!($simd, $work),
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            $crate::isa::Isa::Neon($simd) => $crate::isa::enabled!($simd, $work),
            $crate::isa::Isa::Portable($simd) => $crate::isa::enabled!($simd, $work),
            #[cfg(test)]
            $crate::isa::Isa::Wide($simd) => $crate::isa::enabled!($simd, $work),
        }
    };
}

/// Evaluates `$work`, compiled for the set `$simd`.
macro_rules! enabled {
    ($simd:expr, $work:expr) => {
        $crate::simd::Simd::enable(
            $simd,
            #[inline(always)]
            || $work,
        )
    };
}
pub(crate) use enabled;
pub(crate) use with_simd;

impl Isa {
    /// Those that this CPU has, the fastest first.
    pub(crate) fn available() -> impl Iterator<Item = Self> {
        let sets = [
            #[cfg(target_arch = "x86_64")]
            simd::avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            simd::avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            simd::neon::Neon::detect().map(Self::Neon),
            Some(Self::Portable(simd::portable::Portable)),
            #[cfg(test)]
            Some(Self::Wide(simd::portable::Portable)),
        ];
        sets.into_iter().flatten()
    }

    /// The fastest that computes as the scalar code does, since a hypervisor or an emulator may offer a set and get it wrong.
    #[inline(always)]
    pub(crate) fn chosen() -> Self {
        static CHOSEN: LazyLock<Isa> = LazyLock::new(|| {
            let is_allowed = |isa: &Isa| isa.name() != "avx512" || std::env::var_os("VDIAG_NO_AVX512").is_none();
            let mut sets = Isa::available().filter(is_allowed);
            let sound = sets.find(|&isa| with_simd!(isa, |simd| agrees_with_scalar_code(simd)));
            sound.unwrap_or(Isa::Portable(simd::portable::Portable))
        });
        *CHOSEN
    }

    fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
            Self::Neon(_) => "neon",
            Self::Portable(_) => "portable",
            #[cfg(test)]
            Self::Wide(_) => "wide",
        }
    }
}

/// Runs the inner loop, and every other operation on its sums. These go from subnormal f16 values to infinity and NaN.
#[inline(always)]
fn agrees_with_scalar_code<S: Simd<W>, const W: usize>(simd: S) -> bool {
    const DEPTH: usize = 16;
    // Products of f16 values are exact, so it does not matter whether a set fuses them.
    let value = |seed: usize, size: f32| round_f16(size * ((seed * seed % 251) as f32 - 125.0) / 127.0);
    let sizes = [1e-6, 1e-2, 1.0, 300.0, 60_000.0, f32::INFINITY];
    let tile: [[f32; DEPTH]; TILE] = from_fn(|row| from_fn(|k| value(DEPTH * row + k, sizes[row])));
    let panel: [Line<W>; DEPTH] = from_fn(|k| Line(from_fn(|column| value(W * k + column, 2.0))));
    // Otherwise the compiler could work it out in place of the CPU.
    let (tile, panel) = std::hint::black_box((&tile, &panel));
    let zeros = [[simd.splat(0.0); 2]; TILE];
    let sums = inner_loop::plus_product(simd, zeros, tile.each_ref().map(|row| &row[..]), panel);

    // Ties must go to the even value. Bochs 2.7 rounds them all up.
    let ties: Line<W> = std::hint::black_box(Line(from_fn(|lane| (2049 + 2 * lane) as f32)));
    let [first, second] = simd.load(&ties);
    let mut agrees = simd.line([simd.round_f16(first), simd.round_both(second, second).0]).0 == ties.0.map(round_f16);
    for (row, sums) in tile.iter().zip(sums) {
        let (mut peaks, mut doubts) = (sums, 0);
        for half in 0..2 {
            let (sum, margin) = (sums[half], simd.mul(sums[half], simd.splat(1e-4)));
            let (rounded, differ) = simd.round_both(simd.sub(sum, margin), simd.add(sum, margin));
            peaks[half] = simd.larger(simd.abs(rounded), simd.abs(simd.round_f16(sum)));
            doubts |= u64::from(differ) << (half * W / 2);
        }
        for column in 0..W {
            let sum = (0..DEPTH).fold(0.0, |sum, k| sum + row[k] * panel[k].0[column]);
            let [low, high] = [sum - sum * 1e-4, sum + sum * 1e-4].map(round_f16);
            let is = |got: f32, want: f32| got == want || (got.is_nan() && want.is_nan());
            agrees &= is(simd.line(sums).0[column], sum)
                && is(simd.line(peaks).0[column], max_abs(low, round_f16(sum)))
                && (low.is_nan() || (doubts >> column & 1 == 1) == (low.to_bits() != high.to_bits()));
        }
    }
    agrees
}

/// The name of the kernels that this CPU runs: `avx512`, `avx2`, `neon` or `portable`.
pub fn kernel_name() -> &'static str {
    Isa::chosen().name()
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
/// Only what is inlined gets them, so mark `work` and all that it calls `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<R>(work: impl FnOnce() -> R) -> R {
    with_simd!(Isa::chosen(), |_simd| work())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::portable::Portable;
    use crate::testing::same_bits;

    #[test]
    fn a_cpu_with_a_known_set_gets_its_kernels() {
        let features = vector_features();
        let has = |names: &[&str]| names.iter().all(|name| features.contains(name));
        let names = Vec::from_iter(Isa::available().map(Isa::name));
        assert_eq!(names.contains(&"avx512"), has(&["avx512f"]));
        assert_eq!(names.contains(&"avx2"), has(&["avx2", "fma", "f16c"]));
        assert_eq!(names.contains(&"neon"), has(&["neon"]));
        assert_eq!(kernel_name(), names[0]);
        assert!(Isa::available().all(|isa| with_simd!(isa, |simd| agrees_with_scalar_code(simd))));
    }

    const SOUND: Portable = Portable;

    /// Wrong in one lane of the operation with this number. Fault 10 rounds ties up.
    #[derive(Clone, Copy)]
    struct Faulty(usize);

    impl Faulty {
        fn spoil(self, operation: usize, mut x: [f32; 8]) -> [f32; 8] {
            x[5] *= if self.0 == operation { 1.002 } else { 1.0 };
            x
        }
    }

    macro_rules! spoilt {
        ($($number:literal $name:ident($($argument:ident),*);)*) => {$(
            fn $name(self, $($argument: [f32; 8]),*) -> [f32; 8] {
                self.spoil($number, SOUND.$name($($argument),*))
            }
        )*};
    }

    impl Simd<16> for Faulty {
        type Vector = [f32; 8];

        spoilt! { 0 add(a, b); 1 sub(a, b); 2 mul_add(a, b, c); 3 abs(x); 4 larger(a, b); 9 mul(a, b); }

        fn round_f16(self, x: [f32; 8]) -> [f32; 8] {
            self.spoil(5, SOUND.round_f16(if self.0 == 10 { x.map(f32::next_up) } else { x }))
        }

        fn splat(self, x: f32) -> [f32; 8] {
            self.spoil(6, [x; 8])
        }

        fn load(self, line: &Line<16>) -> [[f32; 8]; 2] {
            SOUND.load(line)
        }

        fn line(self, halves: [[f32; 8]; 2]) -> Line<16> {
            SOUND.line(halves)
        }

        fn round_both(self, a: [f32; 8], b: [f32; 8]) -> ([f32; 8], u32) {
            let (rounded, differ) = SOUND.round_both(a, b);
            (rounded, differ ^ u32::from(self.0 == 7))
        }
    }

    #[test]
    fn a_set_that_computes_wrongly_is_noticed() {
        assert_eq!(Vec::from_iter((0..9).filter(|&fault| agrees_with_scalar_code(Faulty(fault)))), [8]);
        assert!(!agrees_with_scalar_code(Faulty(10)));
    }

    #[inline(always)]
    fn assert_rounds_and_compares<S: Simd<W>, const W: usize>(simd: S) {
        for high in (0..1u32 << 20).step_by(W) {
            let [ties, above] =
                [0, 1].map(|low| Line(from_fn(|lane| f32::from_bits((high + lane as u32) << 12 | low))));
            for half in 0..2 {
                let (tie, beyond) = (simd.load(&ties)[half], simd.load(&above)[half]);
                let (rounded, differ) = simd.round_both(tie, beyond);
                let both = simd.line([rounded, simd.larger(simd.abs(simd.round_f16(beyond)), simd.splat(1.0))]).0;
                for lane in 0..W / 2 {
                    let [tie, above] = [ties, above].map(|line| round_f16(line.0[half * W / 2 + lane]));
                    assert!(same_bits(both[lane], tie) && same_bits(both[W / 2 + lane], max_abs(above, 1.0)));
                    assert!(above.is_nan() || (differ >> lane & 1 == 1) != same_bits(tie, above), "{tie:e}");
                }
            }
        }
    }

    #[test]
    fn each_set_rounds_and_compares_as_the_scalar_code_does() {
        Isa::available().for_each(|isa| with_simd!(isa, |simd| assert_rounds_and_compares(simd)));
    }
}
