//! `sizes`: images of shapes that preprocessing code forgets.

use vdiag_image::{Filter, Size, resize};

use super::exam::{Ask, Exam, undrawn};
use super::marks::MARKS;
use crate::picture::Picture;
use crate::visit::Untested;

/// From the likeliest to work to the likeliest to crash. No patch size divides the first.
const SIZES: [(&str, u32, u32); 6] =
    [("odd", 333, 517), ("large", 4032, 3024), ("wide", 2000, 8), ("tall", 8, 2000), ("tiny", 13, 13), ("dot", 1, 1)];

pub(super) fn run(exam: &mut Exam) -> Result<(), Untested> {
    exam.load(false)?;
    let (plan, good) = (exam.plan, exam.send_good()?);
    exam.require_health(&good)?;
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
        if (sent.was_declined() && name != "odd") || sent.was_too_long() {
            exam.excuse(&sent, "the server declines this size");
            exam.note(format!("The server declines an image of {size}, and says so."), None);
        } else if sent.outcome.letter() == 'X' {
            let next = match name {
                "large" => {
                    "Shrink large images before sending them. vdiag bisect size finds the limit. A slow machine may only need a longer --timeout."
                }
                _ => "Pad or resize such images before sending them, and report this to the server's makers.",
            };
            exam.fault("fails-at-size", format!("An image of {size} ends in {}.", sent.outcome.name()), next);
        }
    }
    Ok(())
}
