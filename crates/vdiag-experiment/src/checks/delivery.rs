//! `delivery`: does the same image arrive in each format, and by each kind of URL?

use std::path::Path;

use vdiag_image::{ImageFile, RgbImage, encode};
use vdiag_probe::{ChatImage, Error, ImageHost, Route};
use vdiag_record::{FaultId, Outcome, Reason, Refusal, Role};

use super::context::CheckContext;
use super::sent_step::SentStep;
use crate::requests::marks::{self, MARKS, Mark, USUAL_SIZE};
use crate::requests::names::GOOD;
use crate::sending::warnings::PLACEHOLDER_TOKENS;

/// Blue, so that a decoder that swaps the channels shows.
const MARK: Mark = MARKS[1];

/// How the image fared inline, which the other ways are held to.
struct Baseline<'a> {
    image: &'a ChatImage,
    text_tokens: Option<u64>,
    /// Whether the image showed in the prompt's count.
    is_counted: bool,
    /// Whether the image is the mark, and the model named it.
    is_named: bool,
}

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    check.load()?;
    let inputs = check.inputs;
    let drawn = check.draw(MARK, USUAL_SIZE)?;
    let image = inputs.suspect.as_ref().unwrap_or(&drawn);
    let (role, name) = if inputs.suspect.is_some() { (Role::Suspect, "inline") } else { (Role::Control, GOOD) };
    let inline = check.send(&check.question(role, name, Some(image)))?;
    check.require_health(&inline)?;
    let text_tokens = check.text_tokens(marks::PROMPT, 0);
    if marks::misses_the_image(inline.text()) {
        check.leave_open(&inline, Reason::SaysNoImageInline);
        return Ok(());
    }
    let is_counted = check.image_tokens(&inline, text_tokens) > Some(PLACEHOLDER_TOKENS);
    let is_named = inputs.suspect.is_none() && MARK.is_named_in(inline.text());
    if !is_counted && !is_named {
        check.leave_open(&inline, Reason::NoSignOfTheImage.and(Reason::RunSeesImage));
    }
    let baseline = Baseline { image, text_tokens, is_counted, is_named };

    let pixels = image.file()?.decode()?;
    if inputs.suspect.is_some() {
        as_format(check, &baseline, &pixels, "PNG")?;
    }
    as_format(check, &baseline, &pixels, "JPEG")?;
    by_url(check, &baseline)?;
    // Last, since a file that a server cannot decode may crash it.
    as_format(check, &baseline, &pixels, "WebP")
}

fn as_format(check: &mut CheckContext, baseline: &Baseline, pixels: &RgbImage, format: &str) -> Result<(), Error> {
    check.recover()?;
    let name = format.to_lowercase();
    let file = ImageFile::from_bytes(encode(pixels, &Path::new("image").with_extension(&name))?)?;
    let image = ChatImage::new(&baseline.image.label, &file)?;
    let sent = check.send(&check.question(Role::Suspect, &name, Some(&image)))?;
    // PNG and JPEG are what every client sends, so a server may decline only their size.
    if sent.is_an_error() && (format == "WebP" || sent.reply().status == Some(413)) && check.outlives(&sent)? {
        check.excuse(&sent, Reason::Declines { what: format!("this {format} file") });
        check.note(format!("The server declines the image as {format}, and says so."), None);
    } else if sent.outcome().is_failure() {
        check.fault(FaultId::FormatFails, format!("As {format} the image fails ({}).", sent.outcome().name()));
    } else if was_lost(check, baseline, &sent, false) {
        check.fault(
            FaultId::FormatFails,
            format!("As {format} the model gets another image or none, and answers all the same."),
        );
    }
    Ok(())
}

/// Whether a healthy reply shows that the image did not arrive. It sets the step's letter.
fn was_lost(check: &mut CheckContext, baseline: &Baseline, sent: &SentStep, was_fetched: bool) -> bool {
    if !sent.is_healthy() {
        return false;
    }
    let cost = check.image_tokens(sent, baseline.text_tokens).filter(|_| baseline.is_counted);
    let names_it = baseline.is_named && MARK.is_named_in(sent.text());
    let names_another = !marks::colours(sent.text()).is_empty() && !marks::colours(sent.text()).contains(&MARK.colour);
    let reason = match cost {
        Some(..=PLACEHOLDER_TOKENS) => Reason::ImageNotCounted,
        _ if baseline.is_named && names_another => Reason::OtherColourThanPng,
        _ if baseline.is_named && !names_it && marks::misses_the_image(sent.text()) => Reason::SaysNoImage,
        None if !names_it && !was_fetched => {
            check.leave_open(sent, Reason::NoSignOfTheImage);
            return false;
        }
        _ => return false,
    };
    check.overrule(sent, Outcome::WrongImage, reason);
    true
}

fn by_url(check: &mut CheckContext, baseline: &Baseline) -> Result<(), Error> {
    if !check.session.adapter().may_take_urls() {
        check.note("The server's own API takes no URLs, so only the formats were tried.", None);
        return Ok(());
    }
    check.recover()?;
    // A server on another machine would knock at its own loopback.
    if check.inputs.image_host.is_loopback() && !check.session.is_local() {
        check.skip("url", Reason::CannotReachUrls);
        return Ok(());
    }
    let host = match ImageHost::start(&check.inputs.image_host, baseline.image.bytes().into()) {
        Ok(host) => host,
        Err(error) => {
            check.skip("url", error.reason());
            return Ok(());
        }
    };

    let routes =
        [(Route::Plain, "url"), (Route::Redirect, "redirect"), (Route::Query, "query"), (Route::Missing, "url-404")];
    for (route, name) in routes {
        check.recover()?;
        let mut linked = baseline.image.clone();
        linked.url = Some(host.url(route));
        let sent = check.send(&check.question(Role::Suspect, name, Some(&linked)))?;
        check.step(&sent).fetched = Some(host.was_fetched(route));
        if sent.is_an_error() && !check.outlives(&sent)? {
            check.fault(FaultId::UrlFails, format!("The server goes down on the request named {name}."));
            continue;
        } else if route == Route::Plain && !host.was_asked(route) && sent.is_an_error() {
            takes_no_urls(check, &sent);
            break;
        }
        match route {
            Route::Missing => judge_missing(check, &sent),
            _ => judge_present(check, baseline, &sent, route, host.was_fetched(route)),
        }
    }
    Ok(())
}

fn takes_no_urls(check: &mut CheckContext, sent: &SentStep) {
    if sent.step.refusal == Some(Refusal::Unsupported) {
        check.excuse(sent, Reason::TakesNoUrls);
        check.note("The server takes no URLs, and says so.", None);
    } else {
        check.leave_open(sent, Reason::UrlNotAskedFor);
        check.note(
            "The server takes no URLs, or cannot reach this one. Neither is a fault.",
            Some("If it runs in a container, give --serve-on an address that it can reach."),
        );
    }
}

fn judge_present(check: &mut CheckContext, baseline: &Baseline, sent: &SentStep, route: Route, was_fetched: bool) {
    let way = match route {
        Route::Redirect => "a URL that redirects",
        Route::Query => "a URL with a query string",
        _ => "a plain URL",
    };
    if sent.is_healthy() && !was_fetched {
        check.overrule(sent, Outcome::WrongImage, Reason::NeverFetched);
        if marks::misses_the_image(sent.text()) {
            check.fault(FaultId::UrlIgnored, format!("The server accepts {way}, and passes the model no image."))
        } else {
            check.fault(
                FaultId::InventedImage,
                format!("Given {way}, the model described an image that the server never fetched."),
            )
        }
    } else if was_lost(check, baseline, sent, true) {
        check
            .fault(FaultId::UrlIgnored, format!("The server fetches {way}, but the model gets another image or none."));
    } else if sent.is_an_error() || sent.outcome().is_failure() {
        if sent.is_an_error() {
            check.overrule(sent, Outcome::Rejected, Reason::FailsOnUrl { way: way.into() });
        }
        let fetch = if was_fetched { "although it fetched the image" } else { "and never fetched the image" };
        check.fault(FaultId::UrlFails, format!("The server fails on {way}, {fetch}."));
    }
}

fn judge_missing(check: &mut CheckContext, sent: &SentStep) {
    if sent.is_an_error() {
        check.overrule(sent, Outcome::Healthy, Reason::RightError);
    } else if sent.is_healthy() && marks::misses_the_image(sent.text()) {
        check.overrule(sent, Outcome::Healthy, Reason::SaysNoImage);
        check.note("For a URL that gives 404 the server sends no error. This model noticed; another may not.", None);
    } else if sent.is_healthy() {
        check.overrule(sent, Outcome::WrongImage, Reason::NoImageAtUrl);
        check.fault(FaultId::InventedImage, "Given a URL that gives 404, the model described an image.");
    }
}
