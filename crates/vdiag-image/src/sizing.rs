//! The size that each engine chooses for an image. Even the precision of the arithmetic shows in the result.

use serde::Deserialize;

use crate::{Error, Size};

/// Whose rules choose the sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rounding {
    /// In f64, with ties to even. One side may be at most 200 times the other.
    #[default]
    Transformers,
    /// llama.cpp's: in f32, with ties away from zero.
    Mtmd,
    /// Ollama's own engine: as transformers, but no side may be shorter than a token.
    Go,
    /// llama.cpp's for the Qwen families from 1.0: in f32, with ties to even.
    MtmdEven,
}

/// A family's own way to choose its sides. llama.cpp has one way for all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Rule {
    /// The nearest multiples.
    Qwen,
    /// The same, after a picture with a side shorter than a token has been enlarged.
    Glm,
    /// As GLM's, but the enlarged side is rounded and not cut.
    Paddle,
    /// The picture is shrunk or enlarged to fill the greatest area.
    Gemma4,
}

/// Sides that are multiples of `step`, with an area within limits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Multiples {
    pub(crate) step: u32,
    pub(crate) min_pixels: u64,
    pub(crate) max_pixels: u64,
    pub(crate) rule: Rule,
}

impl Multiples {
    pub(crate) fn nearest(self, size: Size, rounding: Rounding) -> Result<Size, Error> {
        // Where the limits cross, the upper one holds, and nothing is enlarged to the lower.
        if self.min_pixels > self.max_pixels {
            return Self { min_pixels: 0, ..self }.nearest(size, rounding);
        }
        let short = size.width.min(size.height);
        let zoom = f64::from(self.step) / f64::from(short);
        let size = match (rounding, self.rule) {
            (Rounding::Mtmd, _) => return Ok(self.in_mtmd(size, f32::round)),
            (Rounding::MtmdEven, _) => return Ok(self.in_mtmd(size, f32::round_ties_even)),
            (_, Rule::Gemma4) => return Ok(self.filled(size, rounding)),
            _ if short >= self.step => size,
            (Rounding::Go, Rule::Glm) => size.map(|side| (side * zoom).ceil()),
            (Rounding::Go, _) => return Err(Error::SideTooShort { size, least: self.step }),
            (_, Rule::Glm) => size.map(|side| side * zoom),
            (_, Rule::Paddle) => size.map(|side| (side * f64::from(self.step) / f64::from(short)).round_ties_even()),
            (_, Rule::Qwen) => size,
        };
        let is_too_thin = u64::from(size.width.max(size.height)) > 200 * u64::from(size.width.min(size.height));
        if is_too_thin && (rounding, self.rule) != (Rounding::Go, Rule::Glm) {
            return Err(Error::TooThin(size));
        }
        Ok(self.in_transformers(size))
    }

    fn filled(self, size: Size, rounding: Rounding) -> Size {
        let (step, zoom) = (f64::from(self.step), (self.max_pixels as f64 / size.area() as f64).sqrt());
        let short = f64::from(size.width.min(size.height));
        if short * zoom < step && rounding == Rounding::Transformers {
            // The picture becomes one row of tokens.
            let most_tokens = (self.max_pixels / u64::from(self.step).pow(2)).max(1) as f64;
            return size.map(|side| (side / short).floor().min(most_tokens) * step);
        }
        size.map(|side| (side * zoom / step).floor().max(1.0) * step)
    }

    /// `smart_resize`.
    fn in_transformers(self, size: Size) -> Size {
        let (step, min_pixels, max_pixels) = (f64::from(self.step), self.min_pixels as f64, self.max_pixels as f64);
        let nearest = |side: f64| (side / step).round_ties_even() * step;
        let (area, rounded_area) = (size.area() as f64, nearest(size.width.into()) * nearest(size.height.into()));
        if rounded_area > max_pixels {
            let shrink = (area / max_pixels).sqrt();
            size.map(|side| (side / shrink / step).floor().max(1.0) * step)
        } else if rounded_area < min_pixels {
            let grow = (min_pixels / area).sqrt();
            size.map(|side| (side * grow / step).ceil() * step)
        } else {
            size.map(|side| nearest(side).max(step))
        }
    }

    pub(crate) fn in_mtmd(self, size: Size, round: fn(f32) -> f32) -> Size {
        let (step, area) = (self.step as f32, size.area() as f32);
        let nearest = in_f32(size, |side| round(side / step).max(1.0) * step);
        if nearest.area() > self.max_pixels {
            let shrink = (area / self.max_pixels as f32).sqrt();
            in_f32(size, |side| (side / shrink / step).floor().max(1.0) * step)
        } else if nearest.area() < self.min_pixels {
            let grow = (self.min_pixels as f32 / area).sqrt();
            in_f32(size, |side| (side * grow / step).ceil() * step)
        } else {
            nearest
        }
    }
}

fn in_f32(size: Size, f: impl Fn(f32) -> f32) -> Size {
    size.map(|side| f(side as f32).into())
}

/// The factor by which `size` just fits into `frame`.
fn zoom(size: Size, frame: Size) -> f32 {
    (frame.width as f32 / size.width as f32).min(frame.height as f32 / size.height as f32)
}

/// The largest size of the same shape within `frame`, as llama.cpp finds it.
pub(crate) fn between_bars(size: Size, frame: Size) -> Size {
    let content = in_f32(size, |side| (side * zoom(size, frame)).ceil());
    Size::new(content.width.min(frame.width), content.height.min(frame.height))
}

/// llama.cpp's grid: the long side to `edge`, and both up to whole tiles.
pub(crate) fn mtmd_tiles(size: Size, edge: u32, tile: u32) -> Size {
    in_f32(size, |side| (side * zoom(size, Size::new(edge, edge)) / tile as f32).ceil() * tile as f32)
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

pub(crate) fn with_longest_edge(size: Size, edge: u32) -> Size {
    const LARGEST_EDGE: u32 = 4096;
    let size = with_long_side(size, edge, |short| short.saturating_add(short % 2).max(1));
    let too_long = size.width.max(size.height) > LARGEST_EDGE;
    if too_long { with_long_side(size, LARGEST_EDGE, |short| short.max(1)) } else { size }
}

pub(crate) fn with_shortest_edge(size: Size, edge: u32) -> Size {
    let short = size.width.min(size.height);
    size.map(|side| f64::from(edge) * side / f64::from(short))
}

pub(crate) fn whole_tiles(size: Size, tile: u32) -> Size {
    let round_up = |side: u32| side.max(1).next_multiple_of(tile);
    with_long_side(size, round_up(size.width.max(size.height)), round_up)
}
