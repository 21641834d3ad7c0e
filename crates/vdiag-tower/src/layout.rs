//! Which patch of the image each row of a tensor is, and which rows belong together.

use std::ops::Range;

use ndarray::Array2;
use rayon::prelude::*;
use vdiag_image::{Plan, Preprocessor, RgbImage, Size};
use vdiag_record::{HotPatch, Image, Number, Place};

/// How a family cuts a tile.
#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    /// The side of a patch in pixels.
    pub(crate) patch: usize,
    /// The side of a token in patches.
    pub(crate) merge: usize,
    /// How often a still image is repeated in time.
    pub(crate) frames: usize,
    /// The side of an attention window in tokens. Without one, the patches stay in reading order.
    pub(crate) window: Option<usize>,
    pub(crate) rope: Option<Rope>,
    /// Whether there is a row beside the patches'. The family then has one tile.
    pub(crate) has_class_row: bool,
    /// Whether a patch's values go pixel by pixel, and not channel by channel. The family then has one time step.
    pub(crate) channels_last: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Rope {
    pub(crate) head_size: usize,
    pub(crate) base: f32,
    /// The number of heads, if each half of a head is turned by itself: the first by the column, the second by the row.
    pub(crate) split_heads: Option<usize>,
}

/// How far a row's attention reaches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Window,
    Tile,
}

/// What the rows of a tensor are.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rows {
    Patches,
    Tokens,
}

/// A patch or a token, by its position in its tile.
#[derive(Clone, Copy)]
struct Cell {
    tile: usize,
    row: usize,
    column: usize,
}

pub(crate) struct Layout {
    plan: Plan,
    image: Size,
    geometry: Geometry,
    /// The rows and columns of patches in a tile.
    grid: (usize, usize),
    /// One for each row. A class row, which has no place in the image, borrows its neighbour's.
    patches: Vec<Cell>,
    class_row: Option<usize>,
    tokens: Vec<Cell>,
    windows: Vec<Range<usize>>,
    tiles: Vec<Range<usize>>,
}

/// The cells of a rectangle, in reading order.
fn cells(tile: usize, rows: Range<usize>, columns: Range<usize>) -> impl Iterator<Item = Cell> {
    rows.flat_map(move |row| columns.clone().map(move |column| Cell { tile, row, column }))
}

impl Geometry {
    pub(crate) fn new(patch: usize, merge: usize) -> Self {
        Self { patch, merge, frames: 1, window: None, rope: None, has_class_row: false, channels_last: false }
    }

    /// In pixels.
    pub(crate) fn token_side(self) -> u32 {
        (self.patch * self.merge) as u32
    }

    fn patches_of(self, token: Cell) -> impl Iterator<Item = Cell> {
        let span = |index: usize| index * self.merge..(index + 1) * self.merge;
        cells(token.tile, span(token.row), span(token.column))
    }
}

impl Layout {
    pub(crate) fn new(image: Size, plan: Plan, geometry: Geometry, class_row_last: bool) -> Self {
        let grid = (plan.tile().height as usize / geometry.patch, plan.tile().width as usize / geometry.patch);
        let (rows, columns) = (grid.0 / geometry.merge, grid.1 / geometry.merge);
        let (mut patches, mut tokens, mut windows, mut tiles) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for tile in 0..plan.regions().len() {
            let tile_start = patches.len();
            if let Some(side) = geometry.window {
                // A window's rows follow one another. Those at the right and bottom edges are smaller.
                for window in cells(tile, 0..rows.div_ceil(side), 0..columns.div_ceil(side)) {
                    let span = |index: usize, end: usize| index * side..end.min((index + 1) * side);
                    let inside = cells(tile, span(window.row, rows), span(window.column, columns));
                    let start = patches.len();
                    patches.extend(inside.flat_map(|token| geometry.patches_of(token)));
                    windows.push(start..patches.len());
                }
            } else {
                patches.extend(cells(tile, 0..grid.0, 0..grid.1));
            }
            tiles.push(tile_start..patches.len());
            tokens.extend(cells(tile, 0..rows, 0..columns));
        }
        let class_row = geometry.has_class_row.then_some(if class_row_last { patches.len() } else { 0 });
        if let Some(row) = class_row {
            patches.insert(row, patches[row.saturating_sub(1)]);
            (tiles[0], tokens) = (0..patches.len(), patches[1..].to_vec());
        }
        Self { plan, image, geometry, grid, patches, class_row, tokens, windows, tiles }
    }

    /// A record with the sizes and counts alone.
    pub(crate) fn sizes(&self) -> Image {
        let [size, resized, content] =
            [self.image, self.plan.canvas(), self.plan.content()].map(|size| [size.width, size.height]);
        Image {
            size,
            resized,
            content: (content != resized).then_some(content),
            tiles: self.tiles.len(),
            patches: self.tiles.len() * self.grid.0 * self.grid.1,
            tokens: self.tokens.len(),
            ..Image::default()
        }
    }

    pub(crate) fn grid(&self) -> (usize, usize) {
        self.grid
    }

    pub(crate) fn class_row(&self) -> Option<usize> {
        self.class_row
    }

    pub(crate) fn count(&self, rows: Rows) -> usize {
        if rows == Rows::Patches { self.patches.len() } else { self.tokens.len() }
    }

    pub(crate) fn patches_per_token(&self) -> usize {
        self.geometry.merge.pow(2)
    }

    pub(crate) fn spans(&self, reach: Reach) -> &[Range<usize>] {
        if reach == Reach::Window { &self.windows } else { &self.tiles }
    }

    fn reading_index(&self, patch: Cell) -> usize {
        (patch.tile * self.grid.0 + patch.row) * self.grid.1 + patch.column
    }

    /// The rows that make up each token in turn, with the tokens in reading order.
    pub(crate) fn rows_by_token(&self) -> Vec<usize> {
        if self.class_row.is_some() {
            // llama.cpp drops the first row too, although its class row is the last.
            return (1..self.patches.len()).collect();
        }
        let mut row_of = vec![0; self.patches.len()];
        self.patches.iter().enumerate().for_each(|(row, &patch)| row_of[self.reading_index(patch)] = row);
        let patches = self.tokens.iter().flat_map(|&token| self.geometry.patches_of(token));
        patches.map(|patch| row_of[self.reading_index(patch)]).collect()
    }

    /// Each patch's normalised pixels, ordered by channel, time, y and x.
    pub(crate) fn pixels(&self, image: &RgbImage, preprocessor: &Preprocessor) -> Array2<f32> {
        let tiles = self.plan.cut(image);
        self.pixels_by(|tile, [channel, y, x]| {
            preprocessor.normalised(channel, tiles[tile][(x as u32, y as u32)][channel])
        })
    }

    /// The same from a function of the tile, and of the channel, y and x in it.
    pub(crate) fn pixels_by(&self, value_at: impl Fn(usize, [usize; 3]) -> f32 + Sync) -> Array2<f32> {
        let Geometry { patch: side, frames, .. } = self.geometry;
        let shape = (self.patches.len(), 3 * frames * side * side);
        let mut values = vec![0.0; shape.0 * shape.1];
        values.par_chunks_mut(shape.1).zip(&self.patches).for_each(|(row, patch)| {
            for (line, values) in row.chunks_mut(side).enumerate() {
                let (channel, y) = (line / side / frames, patch.row * side + line % side);
                for (value, x) in values.iter_mut().zip(patch.column * side..) {
                    *value = value_at(patch.tile, [channel, y, x]);
                }
            }
        });
        let mut pixels = Array2::from_shape_vec(shape, values).expect("each patch fills a row");
        if self.geometry.channels_last {
            pixels = Array2::from_shape_fn(shape, |(row, at)| pixels[(row, at % 3 * side * side + at / 3)]);
        }
        self.class_row.inspect(|&row| pixels.row_mut(row).fill(0.0));
        pixels
    }

    /// The width of the parts that RoPE turns, if [`Layout::angles`] has a row for each of them.
    pub(crate) fn rotated_width(&self) -> Option<usize> {
        self.geometry.rope.filter(|rope| rope.split_heads.is_some()).map(|rope| rope.head_size / 2)
    }

    /// Each patch's rotary angles: its row times each frequency, then its column times each.
    pub(crate) fn angles(&self) -> Option<Array2<f32>> {
        let Rope { head_size, base, split_heads } = self.geometry.rope?;
        let count = head_size / 4;
        let frequencies: Vec<f32> = (0..count).map(|index| 1.0 / base.powf(index as f32 / count as f32)).collect();
        if let Some(heads) = split_heads {
            return Some(Array2::from_shape_fn((self.patches.len() * heads * 2, count), |(half, index)| {
                let patch = self.patches[half / (heads * 2)];
                [patch.column, patch.row][half % 2] as f32 * frequencies[index]
            }));
        }
        Some(Array2::from_shape_fn((self.patches.len(), 2 * count), |(row, index)| {
            let position = if index < count { self.patches[row].row } else { self.patches[row].column };
            position as f32 * frequencies[index % count]
        }))
    }

    /// The rectangle of the image that a row stands for.
    pub(crate) fn area(&self, rows: Rows, row: usize, max_abs: f32) -> HotPatch {
        let (cell, side) = match rows {
            Rows::Patches => (self.patches[row], self.geometry.patch),
            Rows::Tokens => (self.tokens[row], self.geometry.patch * self.geometry.merge),
        };
        let (region, tile) = (self.plan.regions()[cell.tile], self.plan.tile());
        // What lies in the bars is moved to the picture's edge.
        let axis = |index: usize, start: f32, length: f32, tile: u32, image: u32| {
            let extent = (side as f32 / tile as f32 * length).min(1.0);
            ((start + index as f32 * extent).clamp(0.0, 1.0 - extent) * image as f32, extent * image as f32)
        };
        let (x, width) = axis(cell.column, region.left, region.width, tile.width, self.image.width);
        let (y, height) = axis(cell.row, region.top, region.height, tile.height, self.image.height);
        HotPatch { x, y, width, height, max_abs: Number(max_abs) }
    }

    pub(crate) fn place(&self, rows: Rows, (row, channel): (usize, usize)) -> Place {
        let area = self.area(rows, row, 0.0);
        let patch = if rows == Rows::Patches { self.reading_index(self.patches[row]) } else { row };
        Place { channel, patch, x: (area.x + area.width / 2.0) as u32, y: (area.y + area.height / 2.0) as u32 }
    }
}
