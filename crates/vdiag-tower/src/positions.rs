//! Learned position embeddings, fitted to the rows of one image.

use ndarray::{Array2, Array3, ArrayView2};
use vdiag_checkpoint::Tensor;

use crate::Error;
use crate::layers::read_matrix;
use crate::layout::Layout;
use crate::loader::Loader;
use crate::wiring::{Level, Wiring};

pub(crate) enum Positions {
    /// A table with a row for each cell of a square of `side` patches.
    Square {
        table: Tensor,
        side: usize,
        interpolation: Interpolation,
        /// CLIP's learned row. It has a position of its own, and is added with it.
        class_row: Option<Tensor>,
    },
    /// A table for the column and one for the row, which are added. `axis` is the dimension that tells them apart.
    Axes { tables: Tensor, axis: usize },
}

/// How a square table is resized.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interpolation {
    /// Bilinear, with the corners aligned.
    Corners,
    /// Bilinear, with the centres of the cells aligned.
    Centres,
    /// As `Centres`, with a filter that widens to cover every cell.
    Antialiased,
    /// PyTorch's bicubic, with the centres aligned.
    Bicubic,
}

impl Positions {
    pub(crate) fn load(loader: &mut Loader, side: usize, width: usize) -> Result<Self, Error> {
        Self::load_resized(loader, side, width, Interpolation::Corners)
    }

    pub(crate) fn load_resized(
        loader: &mut Loader,
        side: usize,
        width: usize,
        interpolation: Interpolation,
    ) -> Result<Self, Error> {
        Ok(Self::Square {
            table: loader.tensor("positions", &[side * side, width])?,
            side,
            interpolation,
            class_row: None,
        })
    }

    pub(crate) fn load_with_class_row(loader: &mut Loader, side: usize, width: usize) -> Result<Self, Error> {
        let table = loader.tensor("positions", &[side * side + 1, width])?;
        let class_row = Some(loader.tensor("class_row", &[width])?);
        Ok(Self::Square { table, side, interpolation: Interpolation::Corners, class_row })
    }

    /// Tables of `length` positions, stored one after the other or interleaved.
    pub(crate) fn load_axes(loader: &mut Loader, length: usize, width: usize) -> Result<Self, Error> {
        let axis = usize::from(loader.shape("positions") == Some(&[length, 2, width]));
        let shape = [[2, length, width], [length, 2, width]][axis];
        Ok(Self::Axes { tables: loader.tensor("positions", &shape)?, axis })
    }

    /// They are added to `value`.
    pub(crate) fn wire<'a>(&'a self, wiring: &mut Wiring<'a>, value: Level) {
        match self {
            Self::Square { table, class_row, .. } => wiring.follow([table].into_iter().chain(class_row), value),
            Self::Axes { tables, .. } => wiring.follow([tables], value),
        }
        wiring.place("patch_embed.positions", value);
    }

    /// A row for each row of a tile, in reading order. With `antialiased`, a bilinear filter is so.
    pub(crate) fn fitted(&self, layout: &Layout, antialiased: bool) -> Result<Array2<f32>, Error> {
        match self {
            Self::Axes { tables, axis } => along_axes(tables, *axis, layout.grid()),
            Self::Square { table, side, interpolation, class_row } => {
                let mut table = read_matrix(table)?;
                if let Some((class_row, row)) = class_row.as_ref().zip(layout.class_row()) {
                    table.row_mut(row).scaled_add(1.0, &read_matrix(class_row)?.row(0));
                }
                if layout.grid() == (*side, *side) {
                    return Ok(table);
                }
                let is_widened = antialiased && *interpolation != Interpolation::Bicubic;
                let interpolation = if is_widened { Interpolation::Antialiased } else { *interpolation };
                Ok(resized(table.view(), *side, layout.grid(), interpolation))
            }
        }
    }
}

fn along_axes(tables: &Tensor, axis: usize, (rows, columns): (usize, usize)) -> Result<Array2<f32>, Error> {
    let shape: [usize; 3] = tables.shape().try_into().expect("the loader checked the shape");
    let mut tables = Array3::from_shape_vec(shape, tables.read()?).expect("a tensor fills its shape");
    tables.swap_axes(0, axis);
    let (_, length, width) = tables.dim();
    if rows.max(columns) > length {
        return Err(Error::TooFewPositions { patches: rows.max(columns), positions: length });
    }
    Ok(Array2::from_shape_fn((rows * columns, width), |(patch, channel)| {
        tables[(0, patch % columns, channel)] + tables[(1, patch / columns, channel)]
    }))
}

fn resized(
    table: ArrayView2<f32>,
    side: usize,
    (rows, columns): (usize, usize),
    interpolation: Interpolation,
) -> Array2<f32> {
    let taps = |to: usize| (0..to).map(|index| interpolation.taps(side, to, index)).collect::<Vec<_>>();
    let (down, across) = (taps(rows), taps(columns));
    let mut fitted = Array2::zeros((rows * columns, table.ncols()));
    for (index, mut out) in fitted.rows_mut().into_iter().enumerate() {
        for &(y, y_weight) in &down[index / columns] {
            for &(x, x_weight) in &across[index % columns] {
                out.scaled_add(y_weight * x_weight, &table.row(y * side + x));
            }
        }
    }
    fitted
}

impl Interpolation {
    /// The old positions that make the new one at `index`, each with its weight.
    fn taps(self, from: usize, to: usize, index: usize) -> Vec<(usize, f32)> {
        let scale = from as f32 / to as f32;
        let centre = match self {
            Self::Corners => index as f32 * (from - 1) as f32 / (to - 1).max(1) as f32,
            _ => (index as f32 + 0.5) * scale - 0.5,
        };
        if self == Self::Bicubic {
            let nearby = [-1.0, 0.0, 1.0, 2.0].map(|offset| centre.floor() + offset);
            return nearby.map(|at| ((at as usize).min(from - 1), cubic((at - centre).abs()))).into();
        }
        let reach = if self == Self::Antialiased { scale.max(1.0) } else { 1.0 };
        let weights = (0..from).map(|at| (at, 1.0 - (at as f32 - centre).abs() / reach)).filter(|tap| tap.1 > 0.0);
        let total: f32 = weights.clone().map(|(_, weight)| weight).sum();
        weights.map(|(at, weight)| (at, weight / total)).collect()
    }
}

/// Keys' kernel, at a distance of up to 2.
fn cubic(t: f32) -> f32 {
    const A: f32 = -0.75;
    if t <= 1.0 { ((A + 2.0) * t - (A + 3.0)) * t * t + 1.0 } else { A * (((t - 5.0) * t + 8.0) * t - 4.0) }
}
