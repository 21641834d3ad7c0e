//! Whether a converted tensor is the original's, as far as its type can hold that.

use ndarray::{Array2, ArrayView1};
use vdiag_checkpoint::Tensor;
use vdiag_record::comparison::{Departure, DepartureKind};
use vdiag_record::{ModelPart, Number};

/// A row with outliers is stored worse than most, and an importance matrix neglects some on purpose.
const TIMES_THE_USUAL_ERROR: f32 = 3.0;
/// The original may itself be a rounded copy, and a row of zeros must count under any type.
const LIMITS: [f32; 2] = [0.02, 0.85];

/// By its worst row, since a quantization's noise would hide a few rows that are lost.
pub(super) fn compare(part: ModelPart, tensor: &Tensor, [own, original]: [Array2<f32>; 2]) -> Option<Departure> {
    let departure =
        Departure { kind: DepartureKind::Weights, part, name: Some(tensor.name().into()), ..Departure::default() };
    if own.ncols() != original.ncols() {
        return Some(Departure {
            values: Some([own.shape(), original.shape()].map(|shape| format!("{shape:?}"))),
            ..departure
        });
    }
    // Converters pad or cut a vocabulary.
    let pairs = || own.rows().into_iter().zip(original.rows());
    let mut energies: Vec<f32> = pairs().map(|(_, row)| row.dot(&row)).collect();
    let middle = energies.len().checked_sub(1)? / 2;
    // Below this, f16 has lost most of a value.
    let least = own.ncols() as f32 * 1e-11;
    let usual = energies.select_nth_unstable_by(middle, f32::total_cmp).1.max(least);
    let error_of = |(own, original): (ArrayView1<f32>, ArrayView1<f32>)| {
        let error: f32 = own.iter().zip(original).map(|(own, original)| (own - original).powi(2)).sum();
        (error / original.dot(&original).max(usual)).sqrt()
    };
    let limit = (TIMES_THE_USUAL_ERROR * tensor.stored().usual_error()).clamp(LIMITS[0], LIMITS[1]);
    let wrong: Vec<f32> = pairs().map(error_of).filter(|error| error.is_nan() || *error > limit).collect();
    let worst = wrong.iter().copied().reduce(vdiag_numerics::max_abs)?;
    Some(Departure { error: Some(Number(worst)), wrong_rows: Some([wrong.len(), energies.len()]), ..departure })
}

pub(super) fn of_a_setting(part: ModelPart, name: &str, values: [String; 2]) -> Departure {
    Departure {
        kind: DepartureKind::Setting,
        part,
        name: Some(name.into()),
        values: Some(values),
        ..Departure::default()
    }
}
