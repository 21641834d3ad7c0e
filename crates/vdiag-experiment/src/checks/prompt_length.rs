//! `prompt-length`: an image and a prompt that together end at the edge of a batch, or that put the image across it.

use vdiag_image::Size;
use vdiag_probe::{ChatImage, Error};
use vdiag_record::{FaultId, Finding, Outcome, Reason};

use super::context::CheckContext;
use super::sent_step::SentStep;
use crate::requests::filler;
use crate::requests::marks::MARKS;

const BATCHES: [u64; 6] = [512, 1024, 2048, 4096, 8192, 16384];
/// So many of the edges past the bare request are tried.
const EDGES: usize = 3;
/// The reported hang needed a page; a small image was fine.
const PAGE: Size = Size { width: 896, height: 672 };
/// A count may fall this far short of its aim without having been cut.
const SLACK: u64 = 32;

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    check.load()?;
    let inputs = check.inputs;
    let drawn = check.draw(MARKS[2], PAGE)?;
    let image = inputs.suspect.as_ref().unwrap_or(&drawn);
    let first = check.send(&check.suspect("short", image))?;
    check.require_health(&first)?;
    let [text, some, more] = [0, 22, 110].map(|words| check.text_tokens(&inputs.defaults.prompt, words));
    let is_counted = check.is_counted(&first, text);
    let Some((base, scale)) = first.tokens().zip(Scale::of(text, some, more)) else {
        check.skip("edges", Reason::LengthsGuessed);
        return walk(check, image, 0, false, Scale { per_word: 1.0, joint: 0.0 });
    };
    walk(check, image, base, is_counted, scale)
}

/// What filler costs.
#[derive(Clone, Copy)]
struct Scale {
    per_word: f64,
    /// The tokens between it and the prompt.
    joint: f64,
}

impl Scale {
    /// From the counts with 0, 22 and 110 words.
    fn of(none: Option<u64>, some: Option<u64>, more: Option<u64>) -> Option<Self> {
        let [none, some, more] = [none?, some?, more?].map(|tokens| tokens as f64);
        let per_word = (more - some) / 88.0;
        (per_word >= 0.5).then_some(Self { per_word, joint: some - none - 22.0 * per_word })
    }

    fn words(self, tokens: u64) -> usize {
        ((tokens as f64 - self.joint) / self.per_word).round().max(1.0) as usize
    }
}

/// `base` is the count of the bare request, or 0 if that is unknown.
fn walk(check: &mut CheckContext, image: &ChatImage, base: u64, is_counted: bool, scale: Scale) -> Result<(), Error> {
    let mut longest = base;
    let mut passing = check.suspect("short", image);
    let mut edges = BATCHES.into_iter().filter(|&edge| edge > base + 4).take(EDGES).peekable();
    if edges.peek().is_none() {
        check.skip("longer", Reason::ImageFillsTheBatch);
    }
    for edge in edges {
        let ending_at = |aim: u64| {
            let request = check.suspect(&format!("{aim}-tokens"), image);
            (aim, filler::before_the_prompt(request, scale.words(aim - base), " "))
        };
        let mut requests = Vec::from([edge - 1, edge, edge + 1].map(ending_at));
        if is_counted {
            // What the template puts before the image is unknown, and taken as half of all that is not the image.
            let before = edge - base / 2;
            let request = check.suspect(&format!("image-across-{edge}"), image);
            requests.push((base + before, filler::before_the_image(request, scale.words(before))));
        }

        for (aim, request) in requests {
            if check.session.context_length().is_some_and(|context| aim + u64::from(request.max_tokens) >= context) {
                return end_of_context(check, longest > base, longest);
            }
            let sent = check.send(&request)?;
            if sent.was_too_long() {
                check.excuse(&sent, Reason::SaysTooLong);
                return end_of_context(check, longest > base, longest);
            } else if ends_here(check, &sent, (base > 0).then_some(aim)) {
                return Ok(());
            } else if !sent.is_healthy() {
                let text = format!(
                    "The image is answered with a prompt of {longest} tokens, and fails ({}) in the request named {}.",
                    sent.outcome().name(),
                    request.name
                );
                let finding = Finding::of_fault(FaultId::FailsAtLength, text);
                return check.blame_the_edge(&passing, &request, finding);
            }
            passing = request;
            longest = sent.tokens().filter(|_| base > 0).unwrap_or(aim);
        }
    }
    check
        .note(format!("Prompts of up to {longest} {} were answered.", if base > 0 { "tokens" } else { "words" }), None);
    Ok(())
}

fn end_of_context(check: &mut CheckContext, has_tried_an_edge: bool, longest: u64) -> Result<(), Error> {
    if has_tried_an_edge {
        check.note(format!("Prompts of up to {longest} tokens were answered. The next edge is past the context."), None)
    } else {
        check.skip("longer", Reason::ContextTooSmall)
    }
    Ok(())
}

/// Whether the prompt was cut, or refused for what may be the server's limit.
fn ends_here(check: &mut CheckContext, sent: &SentStep, aim: Option<u64>) -> bool {
    let reason = sent.step.why();
    let is_overcounted = matches!(&reason, Reason::Quoting { reason, .. } if **reason == Reason::Overcounted);
    let is_no_limit = is_overcounted || reason.quotes("batch") || reason.quotes("image");
    match (sent.outcome(), sent.tokens().zip(aim)) {
        (Outcome::Healthy, Some((tokens, aim))) if tokens + SLACK + aim / 20 < aim => {
            check.overrule(sent, Outcome::Truncated, Reason::PromptCut { sent: aim, counted: tokens });
            let text = format!("The server cuts a prompt of about {aim} tokens to {tokens}, and does not say so.");
            check.fault(FaultId::CutPrompt, text);
        }
        (Outcome::NotMeasured, _) => {}
        (Outcome::Rejected, _) if !is_no_limit => {
            check.leave_open(sent, Reason::MayBeItsLimit { reason: reason.into() })
        }
        _ => return false,
    }
    true
}
