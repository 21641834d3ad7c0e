//! `multi-image`: does each image arrive, when one message has two, and when a chat gets a new one on each turn?
//!
//! A weak model mixes up the images that it gets, so a wrong colour alone is no fault. A count that lacks an image is one.

use vdiag_image::Size;
use vdiag_probe::{Caches, ChatImage, ChatRequest, Error, Message, MessagePart, Speaker};
use vdiag_record::{FaultId, Outcome, Reason, Role};

use super::context::CheckContext;
use crate::requests::marks::{self, MARKS, Mark, USUAL_SIZE};
use crate::requests::names::TEXT;
use crate::sending::warnings::PLACEHOLDER_TOKENS;

const OTHER_SIZE: Size = Size { width: 504, height: 336 };
const ABOUT_BOTH: &str = "Name the color and the shape in each of the two images.";
/// It names no colour that the model could copy.
const EARLIER_ANSWER: &str = "I have seen it.";
const WEAK: &str = "Among several images the model does not always name the right colours, though each image is counted. It \
                    may be too weak for that, so only the counts were checked.";

/// An image, and what became of it alone.
struct Single {
    mark: Mark,
    image: ChatImage,
    /// `None` if the server does not count it.
    cost: Option<u64>,
    is_named: bool,
}

/// A request with several images.
struct Several<'a> {
    request: ChatRequest,
    all: Vec<&'a Single>,
    /// How many of them, from the end, it asks about.
    asked: usize,
    /// What is special about it, as it would follow "with".
    how: String,
}

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    check.load()?;
    let text = check.text_tokens(marks::PROMPT, 0);
    let mut singles = Vec::new();
    for (mark, size) in MARKS.into_iter().zip([USUAL_SIZE, USUAL_SIZE, OTHER_SIZE]) {
        let image = check.draw(mark, size)?;
        let sent = check.send(&check.question(Role::Control, mark.colour, Some(&image.fresh_copy(u64::MAX)?)))?;
        check.require_health(&sent)?;
        let cost = check.image_tokens(&sent, text).filter(|&cost| cost > PLACEHOLDER_TOKENS);
        singles.push(Single { mark, image, cost, is_named: mark.is_named_in(sent.text()) });
    }

    let mut counts_pairs = false;
    for (name, other, how) in [("two-sizes", 2, "two images"), ("same-size", 1, "two images of one size")] {
        let all = vec![&singles[0], &singles[other]];
        let mut request = check.question(Role::Suspect, name, None);
        request.messages = vec![asking(&all, ABOUT_BOTH)?];
        let pair = Several { request, all, asked: 2, how: format!("{how} in one message") };
        counts_pairs = send_and_judge(check, &pair, counts_pairs)?;
        check.recover()?;
    }

    let mut request = check.question(Role::Suspect, TEXT, None);
    request.messages = vec![asking(&[&singles[0]], marks::PROMPT)?];
    request.summary = Some(marks::PROMPT.into());
    // A chat's earlier turns are in the server's cache.
    request.send.caches = Caches::Allowed;
    for turn in 2..=singles.len() {
        let all: Vec<&Single> = singles[..turn].iter().collect();
        request.name = format!("turn-{turn}");
        request.messages.push(Message::new(Speaker::Assistant, vec![MessagePart::Text(EARLIER_ANSWER.into())]));
        request.messages.push(asking(&all[turn - 1..], marks::PROMPT)?);
        let chat =
            Several { request: request.clone(), all, asked: 1, how: format!("a new image on turn {turn} of a chat") };
        send_and_judge(check, &chat, false)?;
        if check.session.is_broken() {
            break;
        }
    }
    Ok(())
}

fn asking(singles: &[&Single], prompt: &str) -> Result<Message, Error> {
    let images = singles.iter().map(|single| single.image.fresh_copy(u64::MAX).map(MessagePart::Image));
    Ok(Message::new(Speaker::User, images.chain([Ok(MessagePart::Text(prompt.into()))]).collect::<Result<_, _>>()?))
}

/// Returns whether every image is counted. Where that is known to be `usual`, a right answer does not excuse a low count.
fn send_and_judge(
    check: &mut CheckContext,
    Several { request, all, asked, how }: &Several,
    usual: bool,
) -> Result<bool, Error> {
    let sent = check.send(request)?;
    if sent.was_declined() || sent.was_too_long() {
        check.excuse(&sent, Reason::Declines { what: format!("{how}, and says so") });
    } else if sent.outcome().is_failure() {
        let text = format!("Each image passes alone, and the request fails ({}) with {how}.", sent.outcome().name());
        fault(check, FaultId::FailsWithSeveral, text);
    }
    if !sent.is_healthy() {
        return Ok(false);
    }

    let new = &all[all.len() - asked..];
    let named = marks::colours(sent.text());
    let is_right = new.iter().all(|single| named.contains(&single.mark.colour));
    let cost = check.image_tokens(&sent, check.session.prompt_tokens(&request.without_images()));
    let counted = cost.zip(all.iter().map(|single| single.cost).collect::<Option<Vec<u64>>>());
    let too_few = counted.as_ref().filter(|(cost, costs)| lacks_an_image(*cost, costs));
    let too_few = too_few.map(|(cost, costs)| Reason::CheaperTogether { together: *cost, apart: costs.iter().sum() });
    match &too_few {
        Some(too_few) if usual || !is_right => {
            check.overrule(&sent, Outcome::Miscounted, too_few.clone());
            fault(check, FaultId::MergedImages, format!("With {how} {too_few}, so the server drops or merges one."));
        }
        _ if !is_right && marks::misses_the_image(sent.text()) && new.iter().all(|single| single.is_named) => {
            check.overrule(&sent, Outcome::WrongImage, Reason::SaysNoImage);
            fault(
                check,
                FaultId::LostImage,
                format!("The model names each image alone, and says that it has none with {how}."),
            );
        }
        Some(too_few) => check.note(
            format!(
                "With {how} the answer is right, though {too_few}. The server may drop older images, or shrink them."
            ),
            None,
        ),
        None if is_right => {}
        None if counted.is_none() => check.leave_open(&sent, Reason::NoCountsNoColours),

        None => check.note(WEAK, Some("Try a larger model on this server.")),
    }
    Ok(counted.is_some() && too_few.is_none())
}

/// Each fault is told once, by the first request that shows it.
fn fault(check: &mut CheckContext, fault: FaultId, text: String) {
    if check.findings.iter().all(|finding| finding.fault != Some(fault)) {
        check.fault(fault, text);
    }
}

/// Whether `cost` is short of at least most of one image. Some models give each of several images fewer tiles, which is
/// far less than one alone costs.
fn lacks_an_image(cost: u64, costs: &[u64]) -> bool {
    let least = costs.iter().copied().min().unwrap_or(0);
    cost + least / 2 < costs.iter().sum::<u64>()
        && (10 * cost >= 7 * least || cost <= PLACEHOLDER_TOKENS * costs.len() as u64)
}
