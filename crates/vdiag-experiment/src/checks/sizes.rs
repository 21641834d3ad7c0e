//! `sizes`: images of shapes that preprocessing code forgets.

use vdiag_image::{Filter, Size, resize};
use vdiag_probe::{ChatImage, Error};
use vdiag_record::{FaultId, Finding, Outcome, Reason, Role};

use super::context::CheckContext;
use crate::requests::marks::MARKS;
use crate::requests::names::GOOD;
use crate::sending::warnings::PLACEHOLDER_TOKENS;

/// From the likeliest to work to the likeliest to crash. No patch size divides the first.
const SIZES: [(&str, u32, u32); 6] =
    [("odd", 333, 517), ("large", 4032, 3024), ("wide", 2000, 8), ("tall", 8, 2000), ("tiny", 13, 13), ("dot", 1, 1)];

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    check.load()?;
    let inputs = check.inputs;
    let good = check.send_good()?;
    check.require_health(&good)?;
    let text = check.text_tokens(&inputs.defaults.prompt, 0);
    let is_counted = check.is_counted(&good, text);
    let mut passing = check.request(Role::Control, GOOD, Some(&check.good_image()?), &inputs.defaults.prompt);
    let pixels = inputs.suspect.as_ref().map(|image| image.file()?.decode()).transpose()?;

    for (name, width, height) in SIZES {
        check.recover()?;
        let size = Size { width, height };
        let image = match &pixels {
            Some(pixels) => ChatImage::drawn(&format!("the image at {size}"), &resize(pixels, size, Filter::Bicubic))?,
            None => check.draw(MARKS[2], size)?,
        };
        let request = check.suspect(name, &image);
        let sent = check.send(&request)?;
        // A tiny image may rightly cost next to nothing.
        let least = if size.area() > 10_000 { PLACEHOLDER_TOKENS + 1 } else { 1 };
        if check.image_tokens(&sent, text).is_some_and(|tokens| tokens < least) && is_counted && sent.is_healthy() {
            check.dropped(&sent, &format!("an image of {size}"));
        } else if sent.was_too_long() {
            check.excuse(&sent, Reason::SaysTooLong);
            check.note(
                format!("An image of {size} does not fit the context."),
                Some("Raise the context to test that size."),
            );
        } else if sent.was_declined() && name != "odd" {
            check.excuse(&sent, Reason::Declines { what: "this size".into() });
            check.note(format!("The server declines an image of {size}, and says so."), None);
        } else if sent.outcome().is_failure() {
            let text = format!("An image of {size} fails ({}).", sent.outcome().name());
            let cause = match (name, sent.outcome()) {
                ("large", Outcome::Hang) => Some(FaultId::Hang),
                ("large", _) => Some(FaultId::FailsWhenLarge),
                _ => None,
            };
            let finding = Finding { cause, ..Finding::of_fault(FaultId::FailsAtSize, text) };
            check.blame_the_edge(&passing, &request, finding)?;
        } else if sent.is_healthy() && name == "odd" {
            // It has the same content as the others, and the good image has not.
            passing = request;
        }
    }
    Ok(())
}
