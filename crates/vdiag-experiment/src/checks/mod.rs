//! Built-in probes that choose each request by the replies so far, for silent failures.

mod context;
mod costs;
mod delivery;
mod edge;
mod isolation;
mod known_answers;
mod known_model;
mod multi_image;
mod prompt_length;
mod reply_loop;
mod sees_image;
mod sent_step;
mod sizes;
mod text_requests;
mod token_count;

use vdiag_probe::{Error, ServerSession};
use vdiag_record::{CheckId, Finding};

pub(crate) use self::context::CheckInputs;
use self::context::{Adaptation, CheckContext};
pub use self::known_model::Weights;

/// Whether it can use the user's image. The others need images whose answer is known.
pub fn takes_a_suspect(id: CheckId) -> bool {
    !matches!(
        id,
        CheckId::KnownAnswers | CheckId::TextRequests | CheckId::SeesImage | CheckId::Isolation | CheckId::MultiImage
    )
}

/// The prompt and reply limit where the user gives none, if they are not the usual ones.
pub(crate) fn own_request(id: CheckId) -> Option<(&'static str, u32)> {
    (id == CheckId::ReplyLoop).then_some(("Describe the image in detail.", 1024))
}

/// The error says why it ended early.
pub(crate) fn run(
    id: CheckId,
    session: &mut ServerSession,
    inputs: &CheckInputs,
    findings: &mut Vec<Finding>,
) -> Result<(), Error> {
    let body = match id {
        CheckId::KnownAnswers => known_answers::run,
        CheckId::TextRequests => text_requests::run,
        CheckId::SeesImage => sees_image::run,
        CheckId::TokenCount => token_count::run,
        CheckId::Isolation => isolation::run,
        CheckId::Delivery => delivery::run,
        CheckId::Sizes => sizes::run,
        CheckId::MultiImage => multi_image::run,
        CheckId::PromptLength => prompt_length::run,
        CheckId::ReplyLoop => reply_loop::run,
    };
    let adaptation =
        Adaptation { is_text_only: id == CheckId::TextRequests || session.is_text_only(), ..Adaptation::default() };
    let mut check = CheckContext { inputs, session, findings, adaptation };
    let ended = loop {
        let adaptation = check.adaptation.clone();
        let ended = body(&mut check);
        if check.adaptation == adaptation {
            break ended;
        }
        check.session.steps_mut().clear();
        check.findings.clear();
    };
    if let Some((name, value)) = check.adaptation.no_thinking.clone() {
        check.note(format!("The model thinks before it answers, so vdiag's own requests had {name}={value}."), None);
    }
    if check.adaptation.only_reads {
        check.note(
            "The model says nothing about a shape and reads text, so each mark had its colour written below it.",
            None,
        );
    }
    if ended.is_ok() {
        check.see_how_the_server_is_left()?;
    }
    check.explain_other_failures();
    ended
}
