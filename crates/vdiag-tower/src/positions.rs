//! Learned position embeddings: a square table, fitted to the rows of one image.

use ndarray::Array2;
use vdiag_checkpoint::Tensor;

use crate::Error;
use crate::layers::read_matrix;
use crate::layout::Layout;
use crate::loader::Loader;

pub(crate) struct Positions {
    table: Tensor,
    /// The side of the table in patches.
    side: usize,
    /// CLIP's learned row. It has a position of its own, and is added with it.
    class_row: Option<Tensor>,
}

impl Positions {
    pub(crate) fn load(loader: &mut Loader, side: usize, width: usize) -> Result<Self, Error> {
        Ok(Self { table: loader.tensor("positions", &[side * side, width])?, side, class_row: None })
    }

    pub(crate) fn load_with_class_row(loader: &mut Loader, side: usize, width: usize) -> Result<Self, Error> {
        let table = loader.tensor("positions", &[side * side + 1, width])?;
        Ok(Self { table, side, class_row: Some(loader.tensor("class_row", &[width])?) })
    }

    /// A row for each row of a tile, in reading order.
    pub(crate) fn fitted(&self, layout: &Layout, antialiased: bool) -> Result<Array2<f32>, Error> {
        let mut table = read_matrix(&self.table)?;
        if let Some((class_row, row)) = self.class_row.as_ref().zip(layout.class_row()) {
            table.row_mut(row).scaled_add(1.0, &read_matrix(class_row)?.row(0));
        }
        let (rows, columns) = layout.grid();
        if (rows, columns) == (self.side, self.side) {
            return Ok(table);
        }
        let (down, across) = (taps(self.side, rows, antialiased), taps(self.side, columns, antialiased));
        let mut fitted = Array2::zeros((rows * columns, table.ncols()));
        for (index, mut out) in fitted.rows_mut().into_iter().enumerate() {
            for &(y, y_share) in &down[index / columns] {
                for &(x, x_share) in &across[index % columns] {
                    out.scaled_add(y_share * x_share, &table.row(y * self.side + x));
                }
            }
        }
        Ok(fitted)
    }
}

/// Bilinear weights for each new position. Either the corners are aligned, or the centres of the cells are, and
/// the filter widens to cover every one.
fn taps(from: usize, to: usize, antialiased: bool) -> Vec<Vec<(usize, f32)>> {
    let scale = from as f32 / to as f32;
    let around = |index: usize| {
        let (centre, reach) = match antialiased {
            true => ((index as f32 + 0.5) * scale - 0.5, scale.max(1.0)),
            false => (index as f32 * (from - 1) as f32 / (to - 1).max(1) as f32, 1.0),
        };
        let weights = (0..from).map(|at| (at, 1.0 - (at as f32 - centre).abs() / reach)).filter(|tap| tap.1 > 0.0);
        let total: f32 = weights.clone().map(|(_, weight)| weight).sum();
        weights.map(|(at, weight)| (at, weight / total)).collect()
    };
    (0..to).map(around).collect()
}
