//! What a model does to an image before its tower sees it.

use image::RgbImage;
use image::imageops::crop_imm;

use crate::{Error, Filter, Size, resize};

/// A model's resizing, tiling and normalisation.
#[derive(Clone, Debug)]
pub struct Preprocessor {
    pub(crate) sizing: Sizing,
    pub(crate) filter: Filter,
    /// For each channel, the value that the tower gets for each of the 256 levels.
    pub(crate) levels: [[f32; 256]; 3],
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Sizing {
    /// Qwen: one picture whose sides are multiples of `step` and whose area is within limits.
    Multiples { step: u32, min_pixels: u64, max_pixels: u64 },
    /// Idefics3: a grid of square tiles, and then the whole picture as one more.
    Tiles { longest_edge: Option<u32>, tile: u32, split: bool },
}

/// The part of the image that a tile shows, in fractions of its width and height.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub left: f32,
    pub top: f32,
    pub width: f32,
    pub height: f32,
}

/// What will be done to an image of one size.
#[derive(Clone, Debug)]
pub struct Plan {
    /// A size that the image passes through on its way to the canvas.
    via: Option<Size>,
    canvas: Size,
    tile: Size,
    filter: Filter,
}

impl Preprocessor {
    /// Replaces the limit on the resized area. Returns whether this kind of preprocessing has one.
    pub fn set_max_pixels(&mut self, limit: u64) -> bool {
        let Sizing::Multiples { min_pixels, max_pixels, .. } = &mut self.sizing else { return false };
        (*min_pixels, *max_pixels) = (limit.min(*min_pixels), limit);
        true
    }

    /// Makes one tile of the whole image. Returns whether this kind of preprocessing has tiles.
    pub fn set_single_tile(&mut self) -> bool {
        let Sizing::Tiles { split, .. } = &mut self.sizing else { return false };
        *split = false;
        true
    }

    /// The side of the square tiles, if this kind of preprocessing cuts any.
    pub fn tile_side(&self) -> Option<u32> {
        if let Sizing::Tiles { tile, .. } = self.sizing { Some(tile) } else { None }
    }

    /// The value that the tower gets for `level` in `channel`.
    pub fn normalised(&self, channel: usize, level: u8) -> f32 {
        self.levels[channel][usize::from(level)]
    }

    pub fn plan(&self, size: Size) -> Result<Plan, Error> {
        let (via, canvas, tile) = match self.sizing {
            Sizing::Multiples { step, min_pixels, max_pixels } => {
                let canvas = nearest_multiples(size, step.into(), min_pixels, max_pixels)?;
                (None, canvas, canvas)
            }
            Sizing::Tiles { longest_edge, tile, split } => {
                let via = longest_edge.map(|edge| with_longest_edge(size, edge));
                let canvas = if split { whole_tiles(via.unwrap_or(size), tile) } else { Size::new(tile, tile) };
                (via, canvas, Size::new(tile, tile))
            }
        };
        Ok(Plan { via, canvas: canvas.within_limit()?, tile, filter: self.filter })
    }
}

/// transformers' `smart_resize`.
fn nearest_multiples(size: Size, step: f64, min_pixels: u64, max_pixels: u64) -> Result<Size, Error> {
    if u64::from(size.width.max(size.height)) > 200 * u64::from(size.width.min(size.height)) {
        return Err(Error::TooThin(size));
    }
    let nearest = |side: f64| (side / step).round_ties_even() * step;
    let (area, rounded_area) = (size.area() as f64, nearest(size.width.into()) * nearest(size.height.into()));
    Ok(if rounded_area > max_pixels as f64 {
        let shrink = (area / max_pixels as f64).sqrt();
        size.map(|side| (side / shrink / step).floor().max(1.0) * step)
    } else if rounded_area < min_pixels as f64 {
        let grow = (min_pixels as f64 / area).sqrt();
        size.map(|side| (side * grow / step).ceil() * step)
    } else {
        size.map(|side| nearest(side).max(step))
    })
}

/// `size` with its long side set to `long`, and its short side following, cut and passed through `short`.
fn with_long_side(size: Size, long: u32, short: impl Fn(u32) -> u32) -> Size {
    let aspect = f64::from(size.width) / f64::from(size.height);
    if size.width >= size.height {
        Size::new(long, short((f64::from(long) / aspect) as u32))
    } else {
        Size::new(short((f64::from(long) * aspect) as u32), long)
    }
}

fn with_longest_edge(size: Size, edge: u32) -> Size {
    const LARGEST_EDGE: u32 = 4096;
    let size = with_long_side(size, edge, |short| short.saturating_add(short % 2).max(1));
    let too_long = size.width.max(size.height) > LARGEST_EDGE;
    if too_long { with_long_side(size, LARGEST_EDGE, |short| short.max(1)) } else { size }
}

fn whole_tiles(size: Size, tile: u32) -> Size {
    let round_up = |side: u32| side.max(1).next_multiple_of(tile);
    with_long_side(size, round_up(size.width.max(size.height)), round_up)
}

impl Plan {
    /// The size of the resized image, before it is cut.
    pub fn canvas(&self) -> Size {
        self.canvas
    }

    /// The size of every tile.
    pub fn tile(&self) -> Size {
        self.tile
    }

    /// What each tile shows, in the order of [`Plan::cut`].
    pub fn regions(&self) -> Vec<Region> {
        let across = |pixels: u32| pixels as f32 / self.canvas.width as f32;
        let down = |pixels: u32| pixels as f32 / self.canvas.height as f32;
        let (width, height) = (across(self.tile.width), down(self.tile.height));
        let grid = self.corners().map(|(x, y)| Region { left: across(x), top: down(y), width, height });
        grid.chain([Region { left: 0.0, top: 0.0, width: 1.0, height: 1.0 }]).collect()
    }

    /// The tiles of the grid, if there is one, and then the whole image.
    pub fn cut(&self, image: &RgbImage) -> Vec<RgbImage> {
        let between = self.via.map(|size| resize(image, size, self.filter));
        let canvas = resize(between.as_ref().unwrap_or(image), self.canvas, self.filter);
        let grid = self.corners().map(|(x, y)| crop_imm(&canvas, x, y, self.tile.width, self.tile.height).to_image());
        grid.chain([resize(&canvas, self.tile, self.filter)]).collect()
    }

    fn corners(&self) -> impl Iterator<Item = (u32, u32)> {
        let (Size { width, height }, tile) = (self.canvas, self.tile);
        let rows = (0..if self.canvas == tile { 0 } else { height }).step_by(tile.height as usize);
        rows.flat_map(move |y| (0..width).step_by(tile.width as usize).map(move |x| (x, y)))
    }
}
