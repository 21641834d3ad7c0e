//! Blanks an image from each edge inwards, and then cell by cell, for as long as it still fails.

use serde_json::json;
use vdiag_image::{ImageFile, RgbImage};
use vdiag_predict::preview;
use vdiag_probe::ChatImage;
use vdiag_record::{Answer, Reduced, Subject};

use super::key::Identity;
use super::line::{Known, Line};
use super::search::Searcher;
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
        let cells = self.blank_cells.iter().map(u32::to_string).collect::<Vec<_>>().join(" ");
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
        let mut levels: Vec<_> = image.pixels().map(|pixel| pixel[channel]).collect();
        let middle = levels.len() / 2;
        *levels.select_nth_unstable(middle).1
    })
}

impl Searcher<'_> {
    /// Gives the reduced image too, if the whole one fails. The result names it as `file`.
    pub(super) fn region(
        &mut self,
        tester: &mut Tester,
        image: &ImageFile,
        file: &str,
    ) -> Result<Option<RgbImage>, Error> {
        let pixels = image.decode()?;
        let blank = background(&pixels);
        let repeats = self.repeats(tester.can_be_flaky());
        let inputs = vec![json!(image.sha256())];
        self.begin(Identity { subject: Subject::Region, tester: Some(tester), inputs, span: None }, "kept", 0)?;
        // The `nth` answer for this part, from an earlier trial if there is one.
        let mut answer_for = |search: &mut Self, kept: &Kept, nth: usize| {
            let label = kept.label();
            let earlier = search.tried(&label).nth(nth);
            let index = match earlier {
                Some(index) => index,
                None => {
                    let attempt = search.test(tester, ChatImage::drawn(&label, &kept.draw(&pixels, blank))?, 0)?;

                    search.add(label, None, attempt, None)?
                }
            };
            Ok::<_, Error>(search.result.trials[index].answer)
        };

        let mut kept = Kept { edges: [0, 0, pixels.width(), pixels.height()], blank_cells: Vec::new() };
        let mut fails = false;
        for nth in 0..repeats.max(1) {
            fails = fails || answer_for(self, &kept, nth)? == Answer::Bad;
        }
        if !fails {
            return Ok(None);
        }
        for edge in 0..4 {
            let stride = [pixels.width(), pixels.height()][edge % 2].div_ceil(STEPS);
            let room = kept.edges[edge].abs_diff(kept.edges[(edge + 2) % 4]);
            let moved = |point: usize| {
                let by = (point as u32 * stride).min(room);
                let mut moved = kept.clone();
                moved.edges[edge] = if edge < 2 { kept.edges[edge] + by } else { kept.edges[edge] - by };
                moved
            };
            let line = Line { points: room.div_ceil(stride) as usize + 1, samples: 0, repeats };
            let mut answers: Vec<(usize, Answer)> = Vec::new();
            while let Some(point) = line.next(&Known::from_iter(answers.iter().copied())) {
                let nth = answers.iter().filter(|&&(earlier, _)| earlier == point).count();
                answers.push((point, answer_for(self, &moved(point), nth)?));
            }
            let furthest = answers.iter().filter(|&&(_, answer)| answer == Answer::Bad).map(|&(point, _)| point).max();
            kept = moved(furthest.unwrap_or(0));
        }
        for cell in 1..=CELLS * CELLS {
            let fewer = Kept { blank_cells: [&kept.blank_cells[..], &[cell]].concat(), ..kept.clone() };
            if answer_for(self, &fewer, 0)? == Answer::Bad {
                kept = fewer;
            }
        }

        let reduced = kept.draw(&pixels, blank);
        let [left, top, right, bottom] = kept.edges;
        let count = pixels.enumerate_pixels().filter(|&(x, y, _)| kept.contains(x, y)).count();
        self.result.reduced = Some(Reduced {
            file: file.into(),
            within: [left, top, right - left, bottom - top],
            kept: count as f32 / pixels.pixels().len() as f32,
            preview: Some(preview(&reduced)?),
        });
        Ok(Some(reduced))
    }
}
