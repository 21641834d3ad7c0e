//! What is done to an image of one size: resizing, bars or cropping, and cutting into tiles.

use image::RgbImage;
use image::imageops::{crop_imm, replace};

use crate::{Filter, Size, resize};

/// A rectangle in fractions of an image's width and height. With bars, it reaches outside the image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Region {
    pub left: f32,
    pub top: f32,
    pub width: f32,
    pub height: f32,
}

/// An image resized to `content` and centred in `frame`, which crops it or leaves bars.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub(crate) frame: Size,
    pub(crate) content: Size,
    pub(crate) filter: Filter,
    pub(crate) bars: [u8; 3],
}

/// The tile that shows the whole image, beside a grid.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Overview {
    None,
    OfCanvas(Placement),
    OfImage(Placement),
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// A step on the way to the canvas.
    pub(crate) via: Option<Placement>,
    pub(crate) canvas: Placement,
    pub(crate) tile: Size,
    pub(crate) overview: Overview,
}

const WHOLE: Region = Region { left: 0.0, top: 0.0, width: 1.0, height: 1.0 };

impl Placement {
    /// Where the content starts. An odd pixel, of bar or of crop, goes to the right or the bottom.
    fn corner(&self) -> (i64, i64) {
        let margin = |frame: u32, content: u32| (i64::from(frame) - i64::from(content)) / 2;
        (margin(self.frame.width, self.content.width), margin(self.frame.height, self.content.height))
    }

    fn apply(&self, image: &RgbImage) -> RgbImage {
        let content = resize(image, self.content, self.filter);
        if self.content == self.frame {
            return content;
        }
        let mut framed = RgbImage::from_pixel(self.frame.width, self.frame.height, self.bars.into());
        replace(&mut framed, &content, self.corner().0, self.corner().1);
        framed
    }

    /// The part of the source that `region` of the frame shows.
    fn source_of(&self, region: Region) -> Region {
        let axis = |start: f32, length: f32, frame: u32, content: u32, corner: i64| {
            let zoom = frame as f32 / content as f32;
            (start * zoom - corner as f32 / content as f32, length * zoom)
        };
        let (left, width) = axis(region.left, region.width, self.frame.width, self.content.width, self.corner().0);
        let (top, height) = axis(region.top, region.height, self.frame.height, self.content.height, self.corner().1);
        Region { left, top, width, height }
    }
}

impl Plan {
    /// The canvas as the only tile.
    pub(crate) fn single(via: Option<Placement>, canvas: Placement) -> Self {
        Self { via, canvas, tile: canvas.frame, overview: Overview::None }
    }

    /// For pixels that are ready for the tower.
    pub fn of_a_tile(size: Size) -> Self {
        Self::single(None, Placement { frame: size, content: size, filter: Filter::Nearest, bars: [0; 3] })
    }

    /// The size of the resized image, bars included, before it is cut.
    pub fn canvas(&self) -> Size {
        self.canvas.frame
    }

    /// The size of the picture itself. It is smaller than the canvas between bars, and larger if it is cropped.
    pub fn content(&self) -> Size {
        self.canvas.content
    }

    /// The size of every tile.
    pub fn tile(&self) -> Size {
        self.tile
    }

    /// What each tile shows, in the order of [`Plan::cut`].
    pub fn regions(&self) -> Vec<Region> {
        let across = |pixels: u32| pixels as f32 / self.canvas().width as f32;
        let down = |pixels: u32| pixels as f32 / self.canvas().height as f32;
        let (width, height) = (across(self.tile.width), down(self.tile.height));
        let in_image = |region: Region| {
            let region = self.canvas.source_of(region);
            self.via.map_or(region, |via| via.source_of(region))
        };
        let grid = self.corners().map(|(x, y)| in_image(Region { left: across(x), top: down(y), width, height }));
        grid.chain(match self.overview {
            Overview::None => None,
            Overview::OfCanvas(placement) => Some(in_image(placement.source_of(WHOLE))),
            Overview::OfImage(placement) => Some(placement.source_of(WHOLE)),
        })
        .collect()
    }

    /// The tiles of the grid, and then the overview if there is one.
    pub fn cut(&self, image: &RgbImage) -> Vec<RgbImage> {
        let between = self.via.map(|via| via.apply(image));
        let canvas = self.canvas.apply(between.as_ref().unwrap_or(image));
        let grid = self.corners().map(|(x, y)| crop_imm(&canvas, x, y, self.tile.width, self.tile.height).to_image());
        grid.chain(match self.overview {
            Overview::None => None,
            Overview::OfCanvas(placement) => Some(placement.apply(&canvas)),
            Overview::OfImage(placement) => Some(placement.apply(image)),
        })
        .collect()
    }

    fn corners(&self) -> impl Iterator<Item = (u32, u32)> {
        let (Size { width, height }, tile) = (self.canvas(), self.tile);
        let rows = (0..height).step_by(tile.height as usize);
        rows.flat_map(move |y| (0..width).step_by(tile.width as usize).map(move |x| (x, y)))
    }
}
