//! `token-count`: what an image costs on the server, and whether that follows its pixels.

use vdiag_image::{ImageFile, Size, small_and_large_png};
use vdiag_probe::{ChatImage, ChatRequest, Error};
use vdiag_record::{FaultId, Outcome, Reason, Role};

use super::context::CheckContext;
use super::costs::{Costed, against_the_model, by_area_alone};
use crate::requests::filler;
use crate::requests::marks::{self, MARKS, Mark, USUAL_SIZE};
use crate::requests::names::{GOOD, SUSPECT};
use crate::sending::warnings::PLACEHOLDER_TOKENS;

const MARK: Mark = MARKS[0];
const LARGER_SIDES: [u32; 2] = [896, 1344];
/// A page of text, which any context that is fit for use takes beside an image.
const FILLER: usize = 400;
/// Text tokenises a little differently beside an image.
const SLACK: u64 = 8;
const PADDING: usize = 40_000;

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    let inputs = check.inputs;
    let known = inputs.weights.find(check.session.adapter().kind(), check.session.model(), check.session.is_local());
    let known = known.map_err(|error| Error::invalid(error.to_string()))?;
    check.load_even_if_text_only()?;

    let as_image = |bytes| {
        let mut image = ChatImage::new(&MARK.label(USUAL_SIZE), &ImageFile::from_bytes(bytes)?)?;
        image.is_drawn = true;
        Ok::<_, Error>(image)
    };
    let [small, large] = small_and_large_png(&MARK.pixels(USUAL_SIZE, check.adaptation.only_reads))?;
    let (small, large) = (as_image(small)?, as_image(large)?);
    let Some(first) = first_cost(check, &small)? else { return Ok(()) };
    let suspect = inputs.suspect.as_ref().map(|image| check.suspect(SUSPECT, image));
    if follows_bytes(check, &first, &small, &large)? {
        if let Some(costed) = suspect.map(|request| cost(check, request)).transpose()?.flatten() {
            check.note(format!("Your image is counted as {} tokens.", costed.tokens), None);
        }
        return Ok(());
    }

    let mut costs = vec![first];
    for side in LARGER_SIDES {
        let image = check.draw(MARK, Size { width: side, height: side })?;
        let request = check.request(Role::Suspect, &image.size.to_string(), Some(&image), marks::PROMPT);
        costs.extend(cost(check, request)?);
    }
    if let Some(request) = suspect {
        costs.extend(cost(check, request)?);
    }
    for one in costs.extract_if(.., |one| one.tokens <= PLACEHOLDER_TOKENS && one.size.area() > 10_000) {
        check.dropped(&one.sent, &one.name());
    }
    costs.iter().filter(|one| one.sent.was_too_long()).for_each(|one| does_not_fit(check, one));
    // A count that was cut says nothing about the image.
    if let Some(limit) = cut_at(check, &costs)? {
        for one in costs.extract_if(.., |one| {
            one.sent.is_healthy() && one.sent.tokens().is_some_and(|all| all.abs_diff(limit) <= SLACK)
        }) {
            check.overrule(&one.sent, Outcome::Truncated, Reason::AtTheCut);
        }
    }
    let listed = costs.iter().map(|one| format!("{} for {}", one.tokens, one.name())).collect::<Vec<_>>().join(", ");
    if costs.is_empty() {
        return Ok(());
    }
    check.note(format!("In tokens, markers included, an image costs {listed}."), None);
    match known {
        Some(known) => against_the_model(check, &known, &costs),
        None => by_area_alone(check, &costs),
    }
    Ok(())
}

/// `None` if neither a reply nor a refusal gives a count.
fn cost(check: &mut CheckContext, request: ChatRequest) -> Result<Option<Costed>, Error> {
    check.recover()?;
    let text = check.session.prompt_tokens(&request.without_images());
    let sent = check.send(&request)?;
    let size = request.images().next().map_or(USUAL_SIZE, |image| image.size);
    let is_optional = is_optional(&request);
    match check.image_tokens(&sent, text) {
        Some(tokens) => return Ok(Some(Costed { request, sent, size, tokens })),
        None if sent.is_healthy() => check.leave_open(&sent, Reason::NoCounts),
        None if sent.was_too_long() => {
            check.step(&sent).excused = is_optional;
            check.note_the_context(format!("An image of {size} does not fit the context. The server says so."));
        }
        None if is_optional && sent.was_declined() => {
            check.excuse(&sent, Reason::Declines { what: "an image this large".into() })
        }
        None => {}
    }
    Ok(None)
}

/// Whether it is one of the larger images that vdiag adds, which a server need not take.
fn is_optional(request: &ChatRequest) -> bool {
    request.is_suspect() && request.name != SUSPECT
}

/// The cost of a small image. `None` if there is none to build on.
fn first_cost(check: &mut CheckContext, small: &ChatImage) -> Result<Option<Costed>, Error> {
    let request = check.question(Role::Control, GOOD, Some(small));
    let Some(first) = cost(check, request)? else { return Ok(None) };
    if first.sent.step.refusal.is_none() {
        check.require_health(&first.sent)?;
    }
    if first.tokens > PLACEHOLDER_TOKENS {
        return Ok(Some(first));
    } else if check.session.is_text_only() {
        check.overrule(&first.sent, Outcome::WrongImage, Reason::ImageNotSeen);
        let text = format!(
            "An image adds {} tokens, and the server says that the model has no vision, yet it answers.",
            first.tokens
        );
        check.fault(FaultId::IgnoredImage, text);
    } else {
        check.leave_open(&first.sent, Reason::FewImageTokens { tokens: first.tokens });
        check.note(
            "The server drops images, or leaves them out of its count.",
            Some("Run sees-image, which tells which."),
        );
    }
    Ok(None)
}

/// The same pixels in a larger file must cost the same.
fn follows_bytes(
    check: &mut CheckContext,
    small: &Costed,
    small_file: &ChatImage,
    large: &ChatImage,
) -> Result<bool, Error> {
    let own = small_file.bytes();
    // For a server that takes no large requests. Decoders pass over what follows a PNG's end.
    let padded = ImageFile::from_bytes([own, &large.bytes()[1000..PADDING]].concat())?;
    let padded = ChatImage::new(&large.label, &padded)?;
    let text = check.text_tokens(marks::PROMPT, 0);
    for (name, image) in [("large-file", large), ("padded-file", &padded)] {
        check.recover()?;
        let sent = check.send(&check.request(Role::Suspect, name, Some(image), marks::PROMPT))?;
        let found = match check.image_tokens(&sent, text) {
            Some(tokens) if tokens > small.tokens + SLACK => tokens.to_string(),
            None if sent.was_too_long() && small.sent.is_healthy() => "more than the context holds".into(),
            None if sent.was_declined() => {
                check.leave_open(&sent, Reason::Declines { what: "a file this large".into() });
                check.step(&sent).excused = name == "large-file";
                continue;
            }
            _ => break,
        };
        check.overrule(&sent, Outcome::Miscounted, Reason::CheaperInASmallerFile { tokens: small.tokens });
        let [less, more] = [own, image.bytes()].map(|bytes| bytes.len().div_ceil(1000));
        check.fault(FaultId::CountFollowsBytes,
            format!("The same pixels cost {} tokens as a file of {less} kB, and {found} as one of {more} kB: the server counts the base64 as text.", small.tokens));
        return Ok(true);
    }
    Ok(false)
}

fn does_not_fit(check: &mut CheckContext, one: &Costed) {
    check.step(&one.sent).excused = is_optional(&one.request);
    check.note_the_context(format!(
        "At {} tokens, {} does not fit the context. The server says so.",
        one.tokens,
        one.name()
    ));
}

/// The count that prompts are cut to, if they are. The largest image is tried too, since a cut may leave it cheap.
fn cut_at(check: &mut CheckContext, costs: &[Costed]) -> Result<Option<u64>, Error> {
    let answered = || costs.iter().filter(|one| one.sent.is_healthy());
    let largest = answered().max_by_key(|one| one.size.area());
    let most_tokens = answered().max_by_key(|one| one.sent.tokens());
    let with_more_tokens =
        most_tokens.filter(|one| one.sent.tokens() > largest.and_then(|largest| largest.sent.tokens()));
    for one in largest.into_iter().chain(with_more_tokens) {
        if let Some(limit) = cut_with(check, one)? {
            return Ok(Some(limit));
        }
    }
    Ok(None)
}

/// More text must raise the count. If it does not, this is what the count came to.
fn cut_with(check: &mut CheckContext, one: &Costed) -> Result<Option<u64>, Error> {
    check.recover()?;
    let texts = [0, FILLER].map(|words| check.text_tokens(&one.sent.step.request.prompt, words));
    let mut request = filler::before_the_prompt(one.request.clone(), FILLER, " ");
    request.name = "more-text".into();
    request.role = Role::Suspect;
    let longer = check.send(&request)?;
    if longer.was_too_long() {
        check.excuse(&longer, Reason::SaysTooLong);
    }
    let (Some(before), Some(after), true) = (one.sent.tokens(), longer.tokens(), longer.is_healthy()) else {
        return Ok(None);
    };
    let gained = after.saturating_sub(before);
    if texts[1] <= texts[0] {
        check.leave_open(&longer, Reason::CountsIgnoreText);
    }
    // Every word is a token at least.
    if texts[1] <= texts[0] || gained + SLACK >= FILLER as u64 {
        return Ok(None);
    }
    check.overrule(&longer, Outcome::Truncated, Reason::WordsAddTooLittle { words: FILLER, tokens: gained });
    check.fault(FaultId::CutPrompt,
        format!("With {}, {FILLER} more words add only {gained} tokens: the server cuts prompts to {after} tokens, and does not say so.", one.name()));
    Ok(Some(after))
}
