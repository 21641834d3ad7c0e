//! Images whose answer is known: one coloured shape on white. And what a reply says that it sees.

use vdiag_image::{RgbImage, Size, lettering};
use vdiag_probe::{ChatImage, Error};

/// Even SmolVLM-256M names the colour when it is asked this way.
pub(crate) const PROMPT: &str = "Name the color and the shape in the image.";
pub(crate) const USUAL_SIZE: Size = Size { width: 448, height: 448 };
pub(crate) const ROOM_TO_ANSWER: u32 = 40;
/// For a reply that was cut before its answer, as that of a wordy model or of one that thinks may be.
pub(crate) const ROOM_FOR_A_PREAMBLE: u32 = 256;

#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) colour: &'static str,
    pub(crate) shape: &'static str,
    rgb: [u8; 3],
    /// Whether a point is inside, in a frame from -1 to 1.
    covers: fn(f32, f32) -> bool,
}

/// A model that guesses says "red circle", so that is not the first.
pub(crate) const MARKS: [Mark; 4] = [
    Mark {
        colour: "green",
        shape: "triangle",
        rgb: [20, 160, 40],
        covers: |x, y| y < 0.56 && 1.9 * x.abs() < y + 0.64,
    },
    Mark { colour: "blue", shape: "square", rgb: [30, 60, 220], covers: |x, y| x.abs().max(y.abs()) < 0.54 },
    Mark { colour: "red", shape: "circle", rgb: [220, 30, 30], covers: |x, y| x.hypot(y) < 0.57 },
    Mark {
        colour: "yellow",
        shape: "cross",
        rgb: [250, 220, 0],
        covers: |x, y| x.abs().min(y.abs()) < 0.18 && x.abs().max(y.abs()) < 0.64,
    },
];

pub(crate) const RED_CIRCLE: Mark = MARKS[2];

impl Mark {
    /// With `is_captioned`, its colour is written below it, for a model that only reads.
    pub(crate) fn pixels(self, Size { width, height }: Size, is_captioned: bool) -> RgbImage {
        let place = |at: u32, side: u32| (2 * at + 1) as f32 / side as f32 - 1.0;
        let is_inside = |x, y| (self.covers)(place(x, width), place(y, height));
        let mut pixels =
            RgbImage::from_fn(width, height, |x, y| if is_inside(x, y) { self.rgb } else { [255; 3] }.into());
        if is_captioned {
            lettering::write(&mut pixels, self.colour, 0.91);
        }
        pixels
    }

    pub(crate) fn label(self, size: Size) -> String {
        format!("a {} {} at {size}", self.colour, self.shape)
    }

    pub(crate) fn draw(self, size: Size, is_captioned: bool) -> Result<ChatImage, Error> {
        Ok(ChatImage::drawn(&self.label(size), &self.pixels(size, is_captioned))?)
    }

    /// Whether `reply` names this mark's shape, in any usual word.
    pub(crate) fn has_its_shape_in(self, reply: &str) -> bool {
        let others: &[&str] = match self.shape {
            "circle" => &["circular", "round", "dot", "disc", "disk", "ball", "sphere", "oval"],
            "square" => &["rectangle"],
            "cross" => &["plus"],
            _ => &[],
        };
        others.iter().chain([&self.shape]).any(|word| has_the_word(reply, word))
    }

    /// Whether `reply` names this mark's colour, and no other mark's.
    pub(crate) fn is_named_in(self, reply: &str) -> bool {
        colours(reply) == [self.colour]
    }
}

/// The marks' colours that `reply` names.
pub(crate) fn colours(reply: &str) -> Vec<&'static str> {
    MARKS.iter().map(|mark| mark.colour).filter(|colour| has_the_word(reply, colour)).collect()
}

pub(crate) fn has_the_word(reply: &str, word: &str) -> bool {
    reply.split(|c: char| !c.is_ascii_alphabetic()).any(|own| own.eq_ignore_ascii_case(word))
}

fn says(reply: &str, phrases: &[&str]) -> bool {
    let lower = reply.to_lowercase().replace('’', "'").replace("can't", "cannot").replace("n't", " not");
    phrases.iter().any(|phrase| lower.contains(phrase))
}

/// Whether the model opens by saying that it got no image, or cannot get at it.
pub(crate) fn misses_the_image(reply: &str) -> bool {
    const PHRASES: [&str; 27] = [
        "no new",
        "not see a new",
        "not see a second",
        "no image",
        "no picture",
        "no attach",
        "nothing attached",
        "not see an",
        "not see the image",
        "cannot see",
        "cannot view",
        "cannot access",
        "cannot open",
        "unable to",
        "not able to",
        "not load",
        "not be loaded",
        "not provided",
        "not attached",
        "not be found",
        "please provide",
        "please upload",
        "please share",
        "sorry",
        "the link",
        "the url",
        "is missing",
    ];
    says(reply.split_inclusive(". ").next().unwrap_or_default(), &PHRASES)
}

pub(crate) fn is_unsure(reply: &str) -> bool {
    says(
        reply,
        &["not sure", "unsure", "not know", "cannot tell", "cannot say", "cannot determine", "unclear", "hard to"],
    )
}

/// Whether `reply` is mostly in the script that the questions and their answers are in.
pub(crate) fn is_in_latin_letters(reply: &str) -> bool {
    2 * reply.chars().filter(char::is_ascii).count() > reply.chars().count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_are_colours() {
        assert_eq!(colours("A coloured, centred BLUE square on white."), ["blue"]);
        assert!(MARKS[2].is_named_in("**Red**-circle") && !MARKS[2].is_named_in("red or green"));
        assert!(misses_the_image("I don’t see any image.") && misses_the_image("Sorry, I can't access URLs."));
        assert!(!misses_the_image("A cat on a sofa. I cannot see its tail.") && is_unsure("I don't know."));
    }
}
