//! `token-count`: what an image costs on the server, and whether that follows its pixels.

use vdiag_image::{ImageFile, Size, small_and_large_png};
use vdiag_probe::BaseUrl;
use vdiag_record::{Image, Outcome};

use super::IGNORED;
use super::exam::{Ask, Exam, GOOD, Sent, undrawn};
use super::known_model::{KnownModel, fits};
use super::marks::{self, MARKS, Mark, USUAL_SIZE};
use crate::doubts::PLACEHOLDER_TOKENS;
use crate::picture::Picture;
use crate::visit::Untested;

const MARK: Mark = MARKS[0];
const LARGER_SIDES: [u32; 2] = [896, 1344];
/// A page of text, which any context that is fit for use takes beside an image.
const FILLER: usize = 400;
/// Text tokenises a little differently beside an image.
const SLACK: u64 = 8;
const RAISE_THE_CONTEXT: &str = "Raise the context (num_ctx, -c, --max-model-len), or send a smaller image.";

/// An image that was sent, and what it cost.
struct Costed<'a> {
    ask: Ask<'a>,
    sent: Sent,
    size: Size,
    tokens: u64,
}

pub(super) fn run(exam: &mut Exam) -> Result<(), Untested> {
    let plan = exam.plan;
    let (served, is_local) =
        (exam.visit.server.model.clone().unwrap_or_default(), exam.visit.plan.url.parse::<BaseUrl>()?.is_local());
    let known = plan
        .weights
        .find(exam.client.dialect(), &served, is_local)
        .map_err(|error| Untested::Model(error.to_string()))?;
    exam.load(true)?;

    let as_picture = |bytes| Picture::of(&MARK.label(USUAL_SIZE), ImageFile::from_bytes(bytes)?);
    let [small, large] = small_and_large_png(&MARK.pixels(USUAL_SIZE)).map_err(undrawn)?.map(as_picture);
    let (small, large) = (small.map_err(undrawn)?, large.map_err(undrawn)?);
    let Some(first) = first_cost(exam, &small)? else { return Ok(()) };
    let suspect = plan.suspect.as_deref().map(|picture| Ask::new("suspect", Some(picture), &plan.request.prompt));
    if follows_bytes(exam, &first, &large)? {
        if let Some(costed) = suspect.map(|ask| cost(exam, ask)).transpose()?.flatten() {
            exam.note(format!("Your image is counted as {} tokens.", costed.tokens), None);
        }
        return Ok(());
    }

    let larger = LARGER_SIDES.map(|side| MARK.draw(Size { width: side, height: side }));
    let larger = larger.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut costs = vec![first];
    for ask in
        larger.iter().map(|picture| Ask::new(picture.size.to_string(), Some(picture), marks::PROMPT)).chain(suspect)
    {
        costs.extend(cost(exam, ask)?);
    }
    let listed = Vec::from_iter(costs.iter().map(|one| format!("{} for {}", one.tokens, one.name()))).join(", ");
    exam.note(format!("In tokens, markers included, an image costs {listed}."), None);
    costs.iter().filter(|one| one.sent.was_too_long()).for_each(|one| does_not_fit(exam, one));

    // A count that was cut says nothing about the image.
    let limit = cut_at(exam, &costs)?.unwrap_or(u64::MAX);
    costs.retain(|one| one.sent.tokens.is_some_and(|tokens| tokens.saturating_add(SLACK) < limit));
    match known {
        Some(known) => against_the_model(exam, &known, &costs),
        None => by_area_alone(exam, &costs),
    }
    Ok(())
}

impl Costed<'_> {
    fn is_suspect(&self) -> bool {
        self.ask.name == "suspect"
    }

    fn name(&self) -> String {
        if self.is_suspect() { format!("your image ({})", self.size) } else { self.size.to_string() }
    }
}

/// `None` if neither a reply nor a refusal gives a count.
fn cost<'a>(exam: &mut Exam, ask: Ask<'a>) -> Result<Option<Costed<'a>>, Untested> {
    exam.recover()?;
    let text = exam.text_tokens(ask.prompt, 0);
    let sent = exam.send(&ask)?;
    let (tokens, size) =
        (exam.image_tokens(&sent, text), ask.picture.map(|picture| picture.size).unwrap_or(USUAL_SIZE));
    let is_own = ask.name != "suspect" && ask.name != GOOD;
    match tokens {
        Some(tokens) => return Ok(Some(Costed { ask, sent, size, tokens })),
        None if sent.is_healthy() => exam.leave_open(&sent, "the server gives no token counts"),
        None if is_own && (sent.was_declined() || sent.was_too_long()) => {
            exam.excuse(&sent, "the server declines an image this large")
        }
        None if sent.was_too_long() => exam.note("The image does not fit the context.", Some(RAISE_THE_CONTEXT)),
        None => {}
    }
    Ok(None)
}

/// The cost of a small image. `None` if there is none to build on.
fn first_cost<'a>(exam: &mut Exam, small: &'a Picture) -> Result<Option<Costed<'a>>, Untested> {
    let Some(first) = cost(exam, marks::ask(GOOD, Some(small)))? else { return Ok(None) };
    if first.sent.refusal.is_none() {
        exam.require_health(&first.sent)?;
    }
    if first.tokens > PLACEHOLDER_TOKENS {
        return Ok(Some(first));
    } else if exam.client.is_text_only() {
        exam.overrule(&first.sent, Outcome::WrongImage, "the image did not reach the model");
        let text = format!(
            "An image adds only {} tokens, and Ollama says that the model has no vision, yet it answers.",
            first.tokens
        );
        exam.fault(IGNORED, text, "Use a model that has its vision part; `ollama show` lists vision.");
    } else {
        exam.leave_open(&first.sent, format!("the image adds only {} tokens", first.tokens));
        exam.note(
            "The server drops images, or leaves them out of its count.",
            Some("Run sees-image, which tells which."),
        );
    }
    Ok(None)
}

fn follows_bytes(exam: &mut Exam, small: &Costed, large: &Picture) -> Result<bool, Untested> {
    let Some(same) = cost(exam, Ask::new("large-file", Some(large), marks::PROMPT))? else { return Ok(false) };
    if same.tokens <= small.tokens + SLACK {
        return Ok(false);
    }
    let kilobytes = |one: &Costed| one.ask.picture.map_or(0, |picture| picture.file.bytes().len().div_ceil(1000));
    exam.overrule(
        &same.sent,
        Outcome::Miscounted,
        format!("the same pixels cost {} tokens in a smaller file", small.tokens),
    );
    exam.fault(
        "count-follows-bytes",
        format!(
            "The same pixels cost {} tokens as a file of {} kB and {} as one of {} kB: the server counts the base64 as text.",
            small.tokens, kilobytes(small), same.tokens, kilobytes(&same)
        ),
        "Send images by URL, or upgrade the server. TGI is reported to count rightly from 3.3.0.",
    );
    Ok(true)
}

fn does_not_fit(exam: &mut Exam, one: &Costed) {
    exam.step(&one.sent).excused = !one.is_suspect() && one.ask.name != GOOD;
    exam.note(
        format!("At {} tokens, {} does not fit the context. The server says so.", one.tokens, one.name()),
        Some(RAISE_THE_CONTEXT),
    );
}

/// More text must raise the count of the dearest request. If it does not, this is the count that prompts are cut to.
fn cut_at(exam: &mut Exam, costs: &[Costed]) -> Result<Option<u64>, Untested> {
    let Some(dearest) = costs.iter().filter(|one| one.sent.is_healthy()).max_by_key(|one| one.sent.tokens) else {
        return Ok(None);
    };
    exam.recover()?;
    let texts = [0, FILLER].map(|filler| exam.text_tokens(dearest.ask.prompt, filler));
    let longer = exam.send(&Ask { name: "more-text".into(), filler: FILLER, ..dearest.ask.clone() })?;
    if longer.was_too_long() {
        exam.excuse(&longer, "it does not fit the context, and the server says so");
    }
    let (Some(before), Some(after), true) = (dearest.sent.tokens, longer.tokens, longer.is_healthy()) else {
        return Ok(None);
    };
    let gained = after.saturating_sub(before);
    if texts[1] <= texts[0] {
        exam.leave_open(&longer, "the server's counts do not follow the text");
    }
    // Every word is a token at least.
    if texts[1] <= texts[0] || gained + SLACK >= FILLER as u64 {
        return Ok(None);
    }
    exam.overrule(&longer, Outcome::Truncated, format!("{FILLER} more words added {gained} tokens"));
    for one in costs.iter().filter(|one| one.sent.is_healthy() && one.sent.tokens >= Some(after)) {
        exam.overrule(&one.sent, Outcome::Truncated, "its count is the one that prompts are cut to");
    }
    exam.fault(
        "cut-prompt",
        format!("With {}, {FILLER} more words add only {gained} tokens: the server cuts prompts to {after} tokens, and does not say so.", dearest.name()),
        RAISE_THE_CONTEXT,
    );
    Ok(Some(after))
}

fn against_the_model(exam: &mut Exam, known: &KnownModel, costs: &[Costed]) {
    let predicted = match known.predict(&Vec::from_iter(costs.iter().map(|one| (one.size, one.tokens)))) {
        Ok(predicted) => predicted,
        Err(error) => return exam.visit.skip("prediction", &error.to_string()),
    };
    let pairs = Vec::from_iter(costs.iter().zip(&predicted));
    pairs.iter().for_each(|(one, image)| exam.step(&one.sent).predicted_tokens = Some(image.tokens as u64));
    let misfits = Vec::from_iter(pairs.iter().filter(|(one, image)| !fits(one.tokens, image)));
    let Some((one, image)) = misfits.last() else { return agrees(exam, &pairs) };
    let found = format!(
        "The server counts {} tokens for {}, where the model under {} makes {}",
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
    exam.note(format!("The counts are those that the model makes under {}.{shrinks}", image.engine), None);
}

/// Without the model, all that shows is where the cost stops following the area.
fn by_area_alone(exam: &mut Exam, costs: &[Costed]) {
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
