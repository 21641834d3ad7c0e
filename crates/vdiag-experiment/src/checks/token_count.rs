//! `token-count`: what an image costs on the server, and whether that follows its pixels.

use vdiag_image::{ImageFile, Size, small_and_large_png};
use vdiag_probe::BaseUrl;
use vdiag_record::Outcome;

use super::IGNORED;
use super::ask::Ask;
use super::costs::{Costed, against_the_model, by_area_alone};
use super::exam::{Exam, GOOD, undrawn};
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
const PADDING: usize = 40_000;
const RAISE_THE_CONTEXT: &str = "Raise the context (num_ctx, -c, --max-model-len), or send a smaller image.";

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
    for one in costs.extract_if(.., |one| one.tokens <= PLACEHOLDER_TOKENS && one.size.area() > 10_000) {
        exam.dropped(&one.sent, &one.name());
    }
    costs.iter().filter(|one| one.sent.was_too_long()).for_each(|one| does_not_fit(exam, one));
    // A count that was cut says nothing about the image.
    if let Some(limit) = cut_at(exam, &costs)? {
        for one in costs.extract_if(.., |one| {
            one.sent.is_healthy() && one.sent.tokens.is_some_and(|all| all.abs_diff(limit) <= SLACK)
        }) {
            exam.overrule(&one.sent, Outcome::Truncated, "its count is the one that prompts are cut to");
        }
    }
    let listed = Vec::from_iter(costs.iter().map(|one| format!("{} for {}", one.tokens, one.name()))).join(", ");
    if costs.is_empty() {
        return Ok(());
    }
    exam.note(format!("In tokens, markers included, an image costs {listed}."), None);
    match known {
        Some(known) => against_the_model(exam, &known, &costs),
        None => by_area_alone(exam, &costs),
    }
    Ok(())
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
        None if sent.was_too_long() => {
            exam.step(&sent).excused = is_own;
            exam.note(
                format!("An image of {size} does not fit the context. The server says so."),
                Some(RAISE_THE_CONTEXT),
            );
        }
        None if is_own && sent.was_declined() => exam.excuse(&sent, "the server declines an image this large"),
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
            "An image adds {} tokens, and Ollama says that the model has no vision, yet it answers.",
            first.tokens
        );
        exam.fault(IGNORED, text, "Use a model that has its vision part; `ollama show` lists vision.");
    } else {
        exam.leave_open(&first.sent, format!("the image adds {} tokens", first.tokens));
        exam.note(
            "The server drops images, or leaves them out of its count.",
            Some("Run sees-image, which tells which."),
        );
    }
    Ok(None)
}

/// The same pixels in a larger file must cost the same.
fn follows_bytes(exam: &mut Exam, small: &Costed, large: &Picture) -> Result<bool, Untested> {
    let own = small.ask.picture.expect("it has a cost").file.bytes();
    // For a server that takes no large requests. Decoders pass over what follows a PNG's end.
    let padded = ImageFile::from_bytes([own, &large.file.bytes()[1000..PADDING]].concat());
    let padded = padded.and_then(|file| Picture::of(&large.label, file)).map_err(undrawn)?;
    let text = exam.text_tokens(marks::PROMPT, 0);
    for (name, picture) in [("large-file", large), ("padded-file", &padded)] {
        exam.recover()?;
        let sent = exam.send(&Ask::new(name, Some(picture), marks::PROMPT))?;
        let found = match exam.image_tokens(&sent, text) {
            Some(tokens) if tokens > small.tokens + SLACK => tokens.to_string(),
            None if sent.was_too_long() && small.sent.is_healthy() => "more than the context holds".into(),
            None if sent.was_declined() => {
                exam.leave_open(&sent, "the server declines a file this large");
                exam.step(&sent).excused = name == "large-file";
                continue;
            }
            _ => break,
        };
        exam.overrule(
            &sent,
            Outcome::Miscounted,
            format!("the same pixels cost {} tokens in a smaller file", small.tokens),
        );
        let [less, more] = [own, picture.file.bytes()].map(|bytes| bytes.len().div_ceil(1000));
        exam.fault(
            "count-follows-bytes",
            format!("The same pixels cost {} tokens as a file of {less} kB, and {found} as one of {more} kB: the server counts the base64 as text.", small.tokens),
            "Send images by URL, or upgrade the server. TGI is reported to count rightly from 3.3.0.",
        );
        return Ok(true);
    }
    Ok(false)
}

fn does_not_fit(exam: &mut Exam, one: &Costed) {
    exam.step(&one.sent).excused = !one.is_suspect() && one.ask.name != GOOD;
    exam.note(
        format!("At {} tokens, {} does not fit the context. The server says so.", one.tokens, one.name()),
        Some(RAISE_THE_CONTEXT),
    );
}

/// The count that prompts are cut to, if they are. The largest image is tried too, since a cut may leave it cheap.
fn cut_at(exam: &mut Exam, costs: &[Costed]) -> Result<Option<u64>, Untested> {
    let answered = || costs.iter().filter(|one| one.sent.is_healthy());
    let (largest, dearest) =
        (answered().max_by_key(|one| one.size.area()), answered().max_by_key(|one| one.sent.tokens));
    let dearer = dearest.filter(|one| one.sent.tokens > largest.and_then(|largest| largest.sent.tokens));
    for one in largest.into_iter().chain(dearer) {
        if let Some(limit) = cut_with(exam, one)? {
            return Ok(Some(limit));
        }
    }
    Ok(None)
}

/// More text must raise the count. If it does not, this is what the count came to.
fn cut_with(exam: &mut Exam, one: &Costed) -> Result<Option<u64>, Untested> {
    exam.recover()?;
    let texts = [0, FILLER].map(|filler| exam.text_tokens(one.ask.prompt, filler));
    let longer = exam.send(&Ask { name: "more-text".into(), filler: FILLER, ..one.ask.clone() })?;
    if longer.was_too_long() {
        exam.excuse(&longer, "it does not fit the context, and the server says so");
    }
    let (Some(before), Some(after), true) = (one.sent.tokens, longer.tokens, longer.is_healthy()) else {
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
    exam.fault(
        "cut-prompt",
        format!("With {}, {FILLER} more words add only {gained} tokens: the server cuts prompts to {after} tokens, and does not say so.", one.name()),
        RAISE_THE_CONTEXT,
    );
    Ok(Some(after))
}
