//! Meters over every value of a matrix. NaN and infinity survive them.

use ndarray::ArrayView2;
use rayon::prelude::*;

use crate::elementwise::{ROW_MAJOR, row_of};
use crate::format::{magnitude, max_abs};
use crate::isa::vectorised;

const ROWS_PER_TASK: usize = 64;

/// The largest size in each row and in each column. NaN ranks above infinity.
#[derive(Clone, Debug, Default)]
pub struct Peaks {
    pub by_row: Vec<f32>,
    pub by_column: Vec<f32>,
    pub non_finite: u64,
    /// The row and column of the first value of the largest size.
    pub at: (usize, usize),
}

impl Peaks {
    pub fn max_abs(&self) -> f32 {
        self.by_column.iter().copied().fold(0.0, max_abs)
    }

    /// The peaks of `self` with the rows of `below` appended.
    fn stacked(mut self, below: Self) -> Self {
        self.by_row.extend(below.by_row);
        self.by_column.iter_mut().zip(below.by_column).for_each(|(peak, other)| *peak = max_abs(*peak, other));
        self.non_finite += below.non_finite;
        self
    }
}

pub fn peaks(x: ArrayView2<f32>) -> Peaks {
    let width = x.ncols().max(1);
    let tasks = x.to_slice().expect(ROW_MAJOR).par_chunks(ROWS_PER_TASK * width);
    let of_rows = |rows: &[f32]| {
        vectorised(
            #[inline(always)]
            || {
                let mut peaks = Peaks { by_column: vec![0.0; width], ..Peaks::default() };
                for row in rows.chunks_exact(width) {
                    peaks.by_column.iter_mut().zip(row).for_each(|(peak, &x)| *peak = max_abs(*peak, x));
                    let peak = row_peak(row);
                    if !peak.is_finite() {
                        peaks.non_finite += row.iter().filter(|x| !x.is_finite()).count() as u64;
                    }
                    peaks.by_row.push(peak);
                }
                peaks
            },
        )
    };
    let Some(peaks) = tasks.map(of_rows).reduce_with(Peaks::stacked) else { return Peaks::default() };
    let top = magnitude(peaks.max_abs());
    let first_top = |values: &[f32]| values.iter().position(|&x| magnitude(x) == top).unwrap_or(0);
    let row = first_top(&peaks.by_row);
    Peaks { at: (row, first_top(row_of(&x, row))), ..peaks }
}

#[inline(always)]
pub(crate) fn row_peak(row: &[f32]) -> f32 {
    f32::from_bits(row.iter().fold(0, |peak, &x| peak.max(magnitude(x))))
}

/// `‖x − reference‖ / ‖reference‖` over all values. It is non-finite if any value is.
pub fn relative_error(x: ArrayView2<f32>, reference: ArrayView2<f32>) -> f32 {
    assert_eq!(x.dim(), reference.dim(), "only equal shapes can be compared");
    let of_row = |index: usize| {
        let (own, reference) = (row_of(&x, index).chunks(8), row_of(&reference, index).chunks(8));
        let (mut errors, mut sizes) = ([0.0; 8], [0.0; 8]);
        vectorised(
            #[inline(always)]
            || {
                for (own, reference) in own.zip(reference) {
                    for (((error, size), &x), &reference) in errors.iter_mut().zip(&mut sizes).zip(own).zip(reference) {
                        (*error, *size) =
                            (*error + f64::from(x - reference).powi(2), *size + f64::from(reference).powi(2));
                    }
                }
            },
        );
        (errors.iter().sum(), sizes.iter().sum())
    };
    // Rows are added in order, so that the result does not depend on the threads.
    let rows: Vec<(f64, f64)> = (0..x.nrows()).into_par_iter().map(of_row).collect();
    let (error, size) = rows.iter().fold((0.0, 0.0), |sum, row| (sum.0 + row.0, sum.1 + row.1));
    if error == 0.0 { 0.0 } else { (error / size).sqrt() as f32 }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;
    use crate::testing::noise;

    #[test]
    fn finds_single_values_anywhere() {
        let mut x = noise(333, 45, 1);
        x[[332, 44]] = -9.0;
        let finite = peaks(x.view());
        assert_eq!((finite.max_abs(), finite.by_row[332], finite.by_column[44], finite.non_finite), (9.0, 9.0, 9.0, 0));
        assert_eq!(finite.at, (332, 44));

        x[[70, 3]] = f32::NEG_INFINITY;
        assert_eq!(peaks(x.view()).max_abs(), f32::INFINITY);
        x[[0, 3]] = f32::NAN;
        let spoilt = peaks(x.view());
        assert!(spoilt.max_abs().is_nan() && spoilt.by_row[0].is_nan() && spoilt.by_column[3].is_nan());
        assert_eq!((spoilt.by_row[70], spoilt.non_finite), (f32::INFINITY, 2));
    }

    #[test]
    fn relative_error_keeps_nan_and_infinity() {
        let error = |x: f32| relative_error(array![[3.0], [x]].view(), array![[3.0], [4.0]].view());
        assert_eq!((error(4.0), error(5.0), error(f32::INFINITY)), (0.0, 0.2, f32::INFINITY));
        assert!(error(f32::NAN).is_nan());
    }
}
