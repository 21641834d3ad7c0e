//! The inner kernels for any CPU. They give the same bits as the AVX2 ones.

use super::kernels::Stretch;
use super::pack::{PAIR, PANEL, TILE};
use crate::format::{F16_MAX, max_abs, round_f16};
use crate::peaks::row_peak;
use crate::tensor_core::TensorCore;

/// Adds a stretch to `sums` as the tensor core would. Returns the largest partial sum.
pub(super) fn exact(core: TensorCore, stretch: &Stretch, sums: &mut [f32; PAIR]) -> f32 {
    let mut partial_max = 0.0;
    for start in (0..stretch.row.len()).step_by(core.block) {
        let ks = start..start + core.block;
        let mut fields = sums.map(|c| if c == 0.0 { 0 } else { ((c.to_bits() >> 23) as u8).max(127 - 14) });
        for (&a, b) in stretch.row_exponents[ks.clone()].iter().zip(&stretch.exponents[ks.clone()]) {
            fields.iter_mut().zip(b).for_each(|(field, &b)| *field = (*field).max(a + b));
        }
        let units = fields.map(|field| (i32::from(field) - 127).max(core.floor) - core.kept_bits);
        let scales = units.map(|unit| f32::from_bits(((127 - unit) as u32) << 23));

        // A product of two f16 values is exact in f32, so the cast is the hardware's alignment.
        let mut totals = [0; PAIR];
        for (side, panel) in stretch.panels.iter().enumerate() {
            let (totals, scales) = (&mut totals[side * PANEL..][..PANEL], &scales[side * PANEL..][..PANEL]);
            for (&a, b) in stretch.row[ks.clone()].iter().zip(&panel[ks.clone()]) {
                for j in 0..PANEL {
                    totals[j] += (a * b[j] * scales[j]) as i32;
                }
            }
        }
        for ((c, total), scale) in sums.iter_mut().zip(totals).zip(scales) {
            if c.is_finite() {
                *c = round_wide((f64::from(total) + f64::from((*c * scale) as i32)) / f64::from(scale));
            }
        }
        partial_max = max_abs(partial_max, row_peak(sums));
    }
    partial_max
}

/// Rounds to f16 in one step. Going through f32 would round twice.
fn round_wide(x: f64) -> f32 {
    let leading = (x.to_bits() & (0x7FF << 52)).max((1023 - 14) << 52);
    let shifter = f64::from_bits(leading + (42 << 52));
    let size = ((x.abs() + shifter) - shifter) as f32;
    (if size > F16_MAX { f32::INFINITY } else { size }).copysign(x as f32)
}

/// Adds a tile of rows times a panel to `sums`, rounding after each block. Returns the largest partial sum.
pub(super) fn per_block(
    block: usize,
    tile: &[[f32; TILE]],
    panel: &[[f32; PANEL]],
    sums: &mut [[f32; PANEL]; TILE],
) -> f32 {
    let mut partial_max = 0.0;
    for (a, b) in tile.chunks_exact(block).zip(panel.chunks_exact(block)) {
        for (row, sums) in sums.iter_mut().enumerate() {
            for (a, b) in a.iter().zip(b) {
                sums.iter_mut().zip(b).for_each(|(sum, &b)| *sum += a[row] * b);
            }
            *sums = sums.map(round_f16);
            partial_max = max_abs(partial_max, row_peak(sums));
        }
    }
    partial_max
}
