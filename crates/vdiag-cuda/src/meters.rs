//! The kernels whose results come back to the host: a few numbers for each row or column.
#![allow(unsafe_code)]

use std::rc::Rc;

use vdiag_numerics::Peaks;

use crate::Error;
use crate::driver::{Argument, Context};
use crate::kernels::{Matrix, by_value};

/// The rows that one thread scans for a column's peak.
const STRIP: usize = 32;

pub(crate) struct RowPeak {
    pub(crate) size: f32,
    /// The first that has it.
    pub(crate) column: usize,
    pub(crate) non_finite: u64,
}

/// The first of `rows` with the largest size. The sizes have no sign, so NaN and infinity lead.
pub(crate) fn largest<'a>(rows: impl Iterator<Item = (usize, &'a RowPeak)>) -> Option<(usize, &'a RowPeak)> {
    rows.min_by(|a, b| b.1.size.total_cmp(&a.1.size))
}

impl Context {
    pub(crate) fn row_peaks(self: &Rc<Self>, x: &Matrix) -> Result<Vec<RowPeak>, Error> {
        let out = self.allocate::<u32>(3 * x.rows)?;
        // SAFETY: there is a block, and room for three numbers, for each row.
        unsafe { self.launch(c"row_peaks", x.by_row(), &[(&out).into(), x.argument(), x.columns.into()]) }?;
        let read = |&[bits, column, non_finite]: &[u32; 3]| RowPeak {
            size: f32::from_bits(bits),
            column: column as usize,
            non_finite: non_finite.into(),
        };
        Ok(out.download()?.as_chunks().0.iter().map(read).collect())
    }

    pub(crate) fn peaks(self: &Rc<Self>, x: &Matrix) -> Result<Peaks, Error> {
        // The kernel writes the bits of sizes, which are floats too.
        let (by_column, tasks) = (self.zeros::<f32>(x.columns)?, x.rows.div_ceil(STRIP) * x.columns);
        let sizes = [tasks, x.rows, x.columns, STRIP].map(Argument::from);
        let arguments = [&[(&by_column).into(), x.argument()], &sizes[..]].concat();
        // SAFETY: the tasks cover the matrix, and there is room for a peak for each column.
        unsafe { self.launch(c"column_peaks", by_value(tasks), &arguments) }?;
        let rows = self.row_peaks(x)?;
        Ok(Peaks {
            by_row: rows.iter().map(|row| row.size).collect(),
            by_column: by_column.download()?,
            non_finite: rows.iter().map(|row| row.non_finite).sum(),
            at: largest(rows.iter().enumerate()).map_or((0, 0), |(row, peak)| (row, peak.column)),
        })
    }

    /// Each row's Euclidean norm after rounding to f16.
    pub(crate) fn row_norms(self: &Rc<Self>, x: &Matrix) -> Result<Vec<f32>, Error> {
        let out = self.allocate::<f32>(x.rows)?;
        // SAFETY: there is a block, and room for a norm, for each row.
        unsafe { self.launch(c"row_norms", x.by_row(), &[(&out).into(), x.argument(), x.columns.into()]) }?;
        out.download()
    }

    pub(crate) fn relative_error(self: &Rc<Self>, x: &Matrix, reference: &Matrix) -> Result<f32, Error> {
        assert_eq!(x.dim(), reference.dim(), "only equal shapes can be compared");
        let out = self.allocate::<f64>(2 * x.rows)?;
        let arguments = [(&out).into(), x.argument(), reference.argument(), x.columns.into()];
        // SAFETY: the shapes are equal, and there is room for two sums for each row.
        unsafe { self.launch(c"row_errors", x.by_row(), &arguments) }?;
        let rows = out.download()?;
        let [error, size] =
            rows.as_chunks::<2>().0.iter().fold([0.0; 2], |sums, row| [sums[0] + row[0], sums[1] + row[1]]);
        Ok(if error == 0.0 { 0.0 } else { (error / size).sqrt() as f32 })
    }

    pub(crate) fn row(&self, x: &Matrix, row: usize) -> Result<Vec<f32>, Error> {
        x.values.download_part(row * x.columns..(row + 1) * x.columns)
    }
}
