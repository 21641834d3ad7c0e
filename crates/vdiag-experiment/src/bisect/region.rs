//! Blanks an image from each edge inwards, and then cell by cell, for as long as it still fails.

use serde_json::json;
use vdiag_image::{ImageFile, RgbImage};
use vdiag_record::{Answer, Bisect, Reduced, Subject};

use super::Search;
use super::line::{Known, Line};
use crate::picture::{Picture, preview};
use crate::{Error, Tester};

/// An edge moves in this many steps across the image.
const STEPS: u32 = 32;
/// What is left between the edges is cut into this many cells each way.
const CELLS: u32 = 3;

/// The part of an image that is not blanked.
#[derive(Clone)]
struct Kept {
    /// Left, top, right and bottom, in pixels.
    edges: [u32; 4],
    /// Counted along the rows, from 1.
    blank_cells: Vec<u32>,
}

impl Kept {
    fn contains(&self, x: u32, y: u32) -> bool {
        let [left, top, right, bottom] = self.edges;
        let cell = || (y - top) * CELLS / (bottom - top) * CELLS + (x - left) * CELLS / (right - left) + 1;
        (left..right).contains(&x) && (top..bottom).contains(&y) && !self.blank_cells.contains(&cell())
    }

    fn label(&self) -> String {
        let [left, top, right, bottom] = self.edges;
        let cells = Vec::from_iter(self.blank_cells.iter().map(u32::to_string)).join(" ");
        match self.blank_cells.len() as u32 {
            blank if left >= right || top >= bottom || blank == CELLS * CELLS => "all blank".into(),
            0 => format!("{}x{} at {left},{top}", right - left, bottom - top),
            _ => format!("{}x{} at {left},{top} less cells {cells}", right - left, bottom - top),
        }
    }

    fn draw(&self, image: &RgbImage, blank: [u8; 3]) -> RgbImage {
        RgbImage::from_fn(
            image.width(),
            image.height(),
            |x, y| if self.contains(x, y) { image[(x, y)] } else { blank.into() },
        )
    }
}

/// The median of each channel, which on a page is the paper.
fn background(image: &RgbImage) -> [u8; 3] {
    [0, 1, 2].map(|channel| {
        let mut levels = Vec::from_iter(image.pixels().map(|pixel| pixel[channel]));
        let middle = levels.len() / 2;
        *levels.select_nth_unstable(middle).1
    })
}

impl Search<'_> {
    /// Gives the reduced image too, if the whole one fails. The result names it as `file`.
    pub fn region(
        mut self,
        tester: &mut Tester,
        image: &ImageFile,
        file: &str,
    ) -> Result<(Bisect, Option<RgbImage>), Error> {
        let pixels = image.decode()?;
        let (blank, repeats) = (background(&pixels), self.repeats(tester.is_server()));
        self.begin(Subject::Region, "kept", 0, json!([tester.identity(), image.sha256()]))?;
        // The `nth` answer for this part, from an earlier trial if there is one.
        let mut ask = |search: &mut Self, kept: &Kept, nth: usize| {
            let label = kept.label();
            let earlier = search.tried(&label).nth(nth);
            let index = match earlier {
                Some(index) => index,
                None => {
                    let attempt = tester.test(Picture::drawn(&label, &kept.draw(&pixels, blank))?, None)?;
                    search.result.left_broken = tester.left_broken();
                    search.add(label, None, attempt, None)?
                }
            };
            Ok::<_, Error>(search.result.trials[index].answer)
        };

        let mut kept = Kept { edges: [0, 0, pixels.width(), pixels.height()], blank_cells: Vec::new() };
        let mut fails = false;
        for nth in 0..repeats.max(1) {
            fails = fails || ask(&mut self, &kept, nth)? == Answer::Bad;
        }
        if !fails {
            return Ok((self.finish(), None));
        }
        for edge in 0..4 {
            let stride = [pixels.width(), pixels.height()][edge % 2].div_ceil(STEPS);
            let room = kept.edges[edge].abs_diff(kept.edges[(edge + 2) % 4]);
            let moved = |point: usize| {
                let (mut moved, by) = (kept.clone(), (point as u32 * stride).min(room));
                moved.edges[edge] = if edge < 2 { kept.edges[edge] + by } else { kept.edges[edge] - by };
                moved
            };
            let line = Line { points: room.div_ceil(stride) as usize + 1, samples: 0, repeats };
            let mut answers: Vec<(usize, Answer)> = Vec::new();
            while let Some(point) = line.next(&Known::from_iter(answers.iter().copied())) {
                let nth = answers.iter().filter(|&&(earlier, _)| earlier == point).count();
                answers.push((point, ask(&mut self, &moved(point), nth)?));
            }
            let furthest = answers.iter().filter(|&&(_, answer)| answer == Answer::Bad).map(|&(point, _)| point).max();
            kept = moved(furthest.unwrap_or(0));
        }
        for cell in 1..=CELLS * CELLS {
            let fewer = Kept { blank_cells: [&kept.blank_cells[..], &[cell]].concat(), ..kept.clone() };
            if ask(&mut self, &fewer, 0)? == Answer::Bad {
                kept = fewer;
            }
        }

        let (reduced, [left, top, right, bottom]) = (kept.draw(&pixels, blank), kept.edges);
        let count = pixels.enumerate_pixels().filter(|&(x, y, _)| kept.contains(x, y)).count();
        self.result.reduced = Some(Reduced {
            file: file.into(),
            within: [left, top, right - left, bottom - top],
            kept: count as f32 / pixels.pixels().len() as f32,
            preview: Some(preview(&reduced)?),
        });
        Ok((self.finish(), Some(reduced)))
    }
}
