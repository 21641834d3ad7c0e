//! `delivery`: does the same image arrive in each format, and by each kind of URL?

use std::path::Path;

use vdiag_image::{ImageFile, RgbImage, encode};
use vdiag_probe::{BaseUrl, ImageHost, Refusal, Route};
use vdiag_record::Outcome;

use super::ask::{Ask, Sent};
use super::exam::{Exam, GOOD, undrawn};
use super::marks::{self, MARKS, Mark, USUAL_SIZE};
use crate::doubts::PLACEHOLDER_TOKENS;
use crate::picture::Picture;
use crate::visit::Untested;

/// Blue, so that a decoder that swaps the channels shows.
const MARK: Mark = MARKS[1];
const SEND_INLINE: &str = "Send images inline, as base64, and report this to the server's makers.";

/// How the image fared inline, which the other ways are held to.
struct Baseline<'a> {
    picture: &'a Picture,
    text_tokens: Option<u64>,
    /// Whether the image showed in the prompt's count.
    is_counted: bool,
    /// Whether the image is the mark, and the model named it.
    is_named: bool,
}

pub(super) fn run(exam: &mut Exam) -> Result<(), Untested> {
    exam.load(false)?;
    let (plan, drawn) = (exam.plan, MARK.draw(USUAL_SIZE)?);
    let picture = plan.suspect.as_deref().unwrap_or(&drawn);
    let inline = exam.send(&marks::ask(if plan.suspect.is_some() { "inline" } else { GOOD }, Some(picture)))?;
    exam.require_health(&inline)?;
    let text_tokens = exam.text_tokens(marks::PROMPT, 0);
    if marks::misses_the_image(&inline.text) {
        exam.leave_open(&inline, "even inline, the model says that it has no image; run sees-image");
        return Ok(());
    }
    let is_counted = exam.image_tokens(&inline, text_tokens) > Some(PLACEHOLDER_TOKENS);
    let is_named = plan.suspect.is_none() && MARK.is_named_in(&inline.text);
    if !is_counted && !is_named {
        exam.leave_open(&inline, "neither the answer nor the count shows that the image arrived; run sees-image");
    }
    let baseline = Baseline { picture, text_tokens, is_counted, is_named };

    let pixels = picture.file.decode().map_err(undrawn)?;
    if plan.suspect.is_some() {
        as_format(exam, &baseline, &pixels, "PNG")?;
    }
    as_format(exam, &baseline, &pixels, "JPEG")?;
    by_url(exam, &baseline)?;
    // Last, since a file that a server cannot decode may crash it.
    as_format(exam, &baseline, &pixels, "WebP")
}

fn as_format(exam: &mut Exam, baseline: &Baseline, pixels: &RgbImage, format: &str) -> Result<(), Untested> {
    exam.recover()?;
    let name = format.to_lowercase();
    let file = encode(pixels, &Path::new("image").with_extension(&name)).and_then(ImageFile::from_bytes);
    let picture = file.and_then(|file| Picture::of(&baseline.picture.label, file)).map_err(undrawn)?;
    let sent = exam.send(&marks::ask(name, Some(&picture)))?;
    let next = format!("Convert {format} files before sending them, and report this to the server's makers.");
    // PNG and JPEG are what every client sends, so a server may decline only their size.
    if sent.is_an_error() && (format == "WebP" || sent.status == Some(413)) && exam.outlives(&sent)? {
        exam.excuse(&sent, format!("the server declines this {format} file"));
        exam.note(format!("The server declines the image as {format}, and says so."), None);
    } else if sent.outcome.letter() == 'X' {
        exam.fault("format-fails", format!("As {format} the image fails ({}).", sent.outcome.name()), next);
    } else if was_lost(exam, baseline, &sent, false) {
        exam.fault(
            "format-fails",
            format!("As {format} the model gets another image or none, and answers all the same."),
            next,
        );
    }
    Ok(())
}

/// Whether a healthy reply shows that the image did not arrive. It sets the step's letter.
fn was_lost(exam: &mut Exam, baseline: &Baseline, sent: &Sent, was_fetched: bool) -> bool {
    if !sent.is_healthy() {
        return false;
    }
    let cost = exam.image_tokens(sent, baseline.text_tokens).filter(|_| baseline.is_counted);
    let names_it = baseline.is_named && MARK.is_named_in(&sent.text);
    let names_another = !marks::colours(&sent.text).is_empty() && !marks::colours(&sent.text).contains(&MARK.colour);
    let reason = match cost {
        Some(..=PLACEHOLDER_TOKENS) => "the image is missing from the prompt's count",
        _ if baseline.is_named && names_another => "it names another colour than it did for the PNG",
        _ if baseline.is_named && !names_it && marks::misses_the_image(&sent.text) => {
            "the model says that it has no image"
        }
        None if !names_it && !was_fetched => {
            exam.leave_open(sent, "neither the answer nor the count shows that the image arrived");
            return false;
        }
        _ => return false,
    };
    exam.overrule(sent, Outcome::WrongImage, reason);
    true
}

fn by_url(exam: &mut Exam, baseline: &Baseline) -> Result<(), Untested> {
    if !exam.client.dialect().may_take_urls() {
        exam.note("Ollama's own API takes no URLs, so only the formats were tried.", None);
        return Ok(());
    }
    exam.recover()?;
    // A server on another machine would knock at its own loopback.
    if exam.visit.plan.image_host.is_loopback() && !exam.visit.plan.url.parse::<BaseUrl>()?.is_local() {
        exam.visit
            .skip("url", "the server is on another machine; give --serve-on an address of this one that it can reach");
        return Ok(());
    }
    let host = match ImageHost::start(&exam.visit.plan.image_host, baseline.picture.file.bytes().into()) {
        Ok(host) => host,
        Err(error) => {
            exam.visit.skip("url", &error.to_string());
            return Ok(());
        }
    };

    let routes =
        [(Route::Plain, "url"), (Route::Redirect, "redirect"), (Route::Query, "query"), (Route::Missing, "url-404")];
    for (route, name) in routes {
        exam.recover()?;
        let mut ask: Ask = marks::ask(name, Some(baseline.picture));
        ask.manner.image_url = Some(host.url(route));
        let sent = exam.send(&ask)?;
        exam.step(&sent).fetched = Some(host.was_fetched(route));
        if sent.is_an_error() && !exam.outlives(&sent)? {
            exam.fault("url-fails", format!("The server goes down on the request named {name}."), SEND_INLINE);
            continue;
        } else if route == Route::Plain && !host.was_asked(route) && sent.is_an_error() {
            takes_no_urls(exam, &sent);
            break;
        }
        match route {
            Route::Missing => judge_missing(exam, &sent),
            _ => judge_present(exam, baseline, &sent, route, host.was_fetched(route)),
        }
    }
    Ok(())
}

fn takes_no_urls(exam: &mut Exam, sent: &Sent) {
    if sent.refusal == Some(Refusal::Unsupported) {
        exam.excuse(sent, "the server takes no URLs");
        exam.note("The server takes no URLs, and says so.", None);
    } else {
        exam.leave_open(sent, "the server refused the URL without asking for it");
        exam.note(
            "The server takes no URLs, or cannot reach this one. Neither is a fault.",
            Some("If it runs in a container, give --serve-on an address that it can reach."),
        );
    }
}

fn judge_present(exam: &mut Exam, baseline: &Baseline, sent: &Sent, route: Route, was_fetched: bool) {
    let way = match route {
        Route::Redirect => "a URL that redirects",
        Route::Query => "a URL with a query string",
        _ => "a plain URL",
    };
    if sent.is_healthy() && !was_fetched {
        exam.overrule(sent, Outcome::WrongImage, "the image was never fetched");
        match marks::misses_the_image(&sent.text) {
            true => exam.fault(
                "url-ignored",
                format!("The server accepts {way}, and passes the model no image."),
                SEND_INLINE,
            ),
            false => exam.fault(
                "invented-image",
                format!("Given {way}, the model described an image that the server never fetched."),
                SEND_INLINE,
            ),
        }
    } else if was_lost(exam, baseline, sent, true) {
        exam.fault(
            "url-ignored",
            format!("The server fetches {way}, but the model gets another image or none."),
            SEND_INLINE,
        );
    } else if sent.is_an_error() || sent.outcome.letter() == 'X' {
        if sent.is_an_error() {
            exam.overrule(sent, Outcome::Rejected, format!("the server fails on {way}"));
        }
        let fetch = if was_fetched { "although it fetched the image" } else { "and never fetched the image" };
        exam.fault(
            "url-fails",
            format!("The server fails on {way}, {fetch}."),
            "Give it the final, plain URL, or send images inline.",
        );
    }
}

fn judge_missing(exam: &mut Exam, sent: &Sent) {
    if sent.is_an_error() {
        exam.overrule(sent, Outcome::Healthy, "the server gives an error, as it should");
    } else if sent.is_healthy() && marks::misses_the_image(&sent.text) {
        exam.overrule(sent, Outcome::Healthy, "the model says that it has no image");
        exam.note("For a URL that gives 404 the server sends no error. This model noticed; another may not.", None);
    } else if sent.is_healthy() {
        exam.overrule(sent, Outcome::WrongImage, "there is no image at that URL");
        exam.fault("invented-image", "Given a URL that gives 404, the model described an image.", SEND_INLINE);
    }
}
