//! `sizes`: images of shapes that preprocessing code forgets.

use vdiag_image::{Filter, Size, resize};

use super::ask::Ask;
use super::exam::{Exam, undrawn};
use super::marks::MARKS;
use crate::doubts::PLACEHOLDER_TOKENS;
use crate::picture::Picture;
use crate::visit::Untested;

/// From the likeliest to work to the likeliest to crash. No patch size divides the first.
const SIZES: [(&str, u32, u32); 6] =
    [("odd", 333, 517), ("large", 4032, 3024), ("wide", 2000, 8), ("tall", 8, 2000), ("tiny", 13, 13), ("dot", 1, 1)];

pub(super) fn run(exam: &mut Exam) -> Result<(), Untested> {
    exam.load(false)?;
    let (plan, good) = (exam.plan, exam.send_good()?);
    exam.require_health(&good)?;
    let text = exam.text_tokens(&plan.request.prompt, 0);
    let is_counted = exam.is_counted(&good, text);
    let pixels = plan.suspect.as_ref().map(|picture| picture.file.decode()).transpose().map_err(undrawn)?;

    for (name, width, height) in SIZES {
        exam.recover()?;
        let size = Size { width, height };
        let picture = match &pixels {
            Some(pixels) => Picture::drawn(&format!("the image at {size}"), &resize(pixels, size, Filter::Bicubic))
                .map_err(undrawn)?,
            None => MARKS[2].draw(size)?,
        };
        let sent = exam.send(&Ask::new(name, Some(&picture), &plan.request.prompt))?;
        // A tiny image may rightly cost next to nothing.
        let least = if size.area() > 10_000 { PLACEHOLDER_TOKENS + 1 } else { 1 };
        if exam.image_tokens(&sent, text).is_some_and(|tokens| tokens < least) && is_counted && sent.is_healthy() {
            exam.dropped(&sent, &format!("an image of {size}"));
        } else if sent.was_too_long() {
            exam.excuse(&sent, "it does not fit the context, and the server says so");
            exam.note(
                format!("An image of {size} does not fit the context."),
                Some("Raise the context to test that size."),
            );
        } else if sent.was_declined() && name != "odd" {
            exam.excuse(&sent, "the server declines this size");
            exam.note(format!("The server declines an image of {size}, and says so."), None);
        } else if sent.outcome.letter() == 'X' {
            let next = match name {
                "large" => {
                    "Shrink large images before sending them. vdiag bisect size finds the limit. A slow machine may only need a longer --timeout."
                }
                _ => "Pad or resize such images before sending them, and report this to the server's makers.",
            };
            exam.fault("fails-at-size", format!("An image of {size} fails ({}).", sent.outcome.name()), next);
        }
    }
    Ok(())
}
