//! What the costs that `token-count` measured say, with the model's files or without.

use vdiag_image::Size;
use vdiag_record::{Image, Outcome};

use super::ask::{Ask, Sent};
use super::exam::Exam;
use super::known_model::{KnownModel, fits};

/// An image that was sent, and what it cost.
pub(super) struct Costed<'a> {
    pub(super) ask: Ask<'a>,
    pub(super) sent: Sent,
    pub(super) size: Size,
    pub(super) tokens: u64,
}

impl Costed<'_> {
    pub(super) fn is_suspect(&self) -> bool {
        self.ask.name == "suspect"
    }

    pub(super) fn name(&self) -> String {
        if self.is_suspect() { format!("your image ({})", self.size) } else { self.size.to_string() }
    }
}

pub(super) fn against_the_model(exam: &mut Exam, known: &KnownModel, costs: &[Costed]) {
    let predicted = match known.predict(&Vec::from_iter(costs.iter().map(|one| (one.size, one.tokens)))) {
        Ok(predicted) => predicted,
        Err(error) => return exam.visit.skip("prediction", &error.to_string()),
    };
    let pairs = Vec::from_iter(costs.iter().zip(&predicted));
    pairs.iter().for_each(|(one, image)| exam.step(&one.sent).predicted_tokens = Some(image.tokens as u64));
    let misfits = Vec::from_iter(pairs.iter().filter(|(one, image)| !fits(one.tokens, image)));
    let Some((one, image)) = misfits.last() else { return agrees(exam, &pairs) };
    let found = format!(
        "The server counts {} tokens for {}, where the model, fed as the {} profile says, makes {}",
        one.tokens,
        one.name(),
        image.engine,
        image.tokens
    );
    if known.is_a_guess {
        return exam.note(
            format!("{found}, if the model of that name on this machine is the one served."),
            Some("Name the served files with --weights."),
        );
    }
    for (one, image) in &misfits {
        exam.overrule(&one.sent, Outcome::Miscounted, format!("{} tokens were predicted", image.tokens));
    }
    match one.tokens < image.tokens as u64 {
        true => exam.fault(
            "shrunk-image",
            format!("{found}: it shrinks images, and does not say so."),
            "Look for a limit on the server (--image-max-tokens, max_pixels). If that is meant, give vdiag the same --max-pixels or --no-split.",
        ),
        false => exam.fault("overcounted-image", format!("{found}."), "Check that --weights is the served model, and compare the engines with vdiag tokens."),
    }
}

fn agrees(exam: &mut Exam, pairs: &[(&Costed, &Image)]) {
    let Some((one, image)) = pairs.last() else { return };
    let resized = Size { width: image.resized[0], height: image.resized[1] };
    let shrinks = match resized.area() < one.size.area() * 9 / 10 {
        true => format!(" That engine shrinks {} to {resized}, and no reply says so.", one.name()),
        false => String::new(),
    };
    exam.note(
        format!("The counts are those that the model makes, fed as the {} profile says.{shrinks}", image.engine),
        None,
    );
}

/// Without the model, all that shows is where the cost stops following the area.
pub(super) fn by_area_alone(exam: &mut Exam, costs: &[Costed]) {
    let own = Vec::from_iter(costs.iter().filter(|one| !one.is_suspect()));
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
    exam.note(text, Some("Name the model's files with --weights, or a [tower], to see what it should cost."));
}
