//! What the costs that `token-count` measured say, with the model's files or without.

use vdiag_image::Size;
use vdiag_probe::ChatRequest;
use vdiag_record::{FaultId, Image, Outcome, Reason};

use super::context::CheckContext;
use super::known_model::{KnownModel, fits};
use super::sent_step::SentStep;
use crate::requests::names::SUSPECT;

/// An image that was sent, and what it cost.
pub(super) struct Costed {
    pub(super) request: ChatRequest,
    pub(super) sent: SentStep,
    pub(super) size: Size,
    pub(super) tokens: u64,
}

impl Costed {
    pub(super) fn is_the_users(&self) -> bool {
        self.request.name == SUSPECT
    }

    pub(super) fn name(&self) -> String {
        if self.is_the_users() { format!("your image ({})", self.size) } else { self.size.to_string() }
    }
}

pub(super) fn against_the_model(check: &mut CheckContext, known: &KnownModel, costs: &[Costed]) {
    let measured: Vec<_> = costs.iter().map(|one| (one.size, one.tokens)).collect();
    let predicted = match known.predict(&measured) {
        Ok(predicted) => predicted,
        Err(error) => return check.skip("prediction", error.to_string().into()),
    };
    let pairs: Vec<_> = costs.iter().zip(&predicted).collect();
    for (one, image) in &pairs {
        check.step(&one.sent).predicted_tokens = Some(image.tokens as u64);
    }
    let misfits: Vec<_> = pairs.iter().filter(|(one, image)| !fits(one.tokens, image)).collect();
    let Some((one, image)) = misfits.last() else { return agrees(check, &pairs) };
    let found = format!(
        "The server counts {} tokens for {}, where the model, fed as the {} profile says, makes {}",
        one.tokens,
        one.name(),
        image.engine,
        image.tokens
    );
    if known.is_a_guess {
        return check.note(
            format!("{found}, if the model of that name on this machine is the one served."),
            Some("Name the served files with --weights."),
        );
    }
    for (one, image) in &misfits {
        check.overrule(&one.sent, Outcome::Miscounted, Reason::OtherCountPredicted { tokens: image.tokens });
    }
    if one.tokens < image.tokens as u64 {
        check.fault(FaultId::ShrunkImage, format!("{found}: it shrinks images, and does not say so."))
    } else {
        check.fault(FaultId::OvercountedImage, format!("{found}."))
    }
}

fn agrees(check: &mut CheckContext, pairs: &[(&Costed, &Image)]) {
    let Some((one, image)) = pairs.last() else { return };
    let resized = Size { width: image.resized[0], height: image.resized[1] };
    let shrinks = if resized.area() < one.size.area() * 9 / 10 {
        format!(" That engine shrinks {} to {resized}, and no reply says so.", one.name())
    } else {
        String::new()
    };
    check.note(
        format!("The counts are those that the model makes, fed as the {} profile says.{shrinks}", image.engine),
        None,
    );
}

/// Without the model, all that shows is where the cost stops following the area.
pub(super) fn by_area_alone(check: &mut CheckContext, costs: &[Costed]) {
    let own: Vec<_> = costs.iter().filter(|one| !one.is_the_users()).collect();
    let per_pixel = |one: &Costed| one.tokens as f64 / one.size.area() as f64;
    let text = match own.windows(2).find(|pair| per_pixel(pair[1]) < 0.75 * per_pixel(pair[0])) {
        None => "The model is not known here, so the counts were not set against it.".into(),
        Some(_) if own.iter().all(|one| one.tokens == own[0].tokens) => {
            "Every size costs the same, so the server shrinks all images to one size. Some models need that.".into()
        }
        Some(pair) => format!(
            "From {} to {} the cost stops following the area, so the server shrinks such images.",
            pair[0].size, pair[1].size
        ),
    };
    check.note(text, Some("Name the model's files with --weights, or a [tower], to see what it should cost."));
}
