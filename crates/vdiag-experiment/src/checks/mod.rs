//! Built-in probes that choose each request by the replies so far, for silent failures.

mod context;
mod costs;
mod delivery;
mod edge;
mod isolation;
mod known_model;
mod marks;
mod multi_image;
mod prompt_length;
mod reply_loop;
mod sees_image;
mod sent_step;
mod sizes;
mod token_count;

use vdiag_probe::{Error, ServerSession};
use vdiag_record::Finding;

pub(crate) use self::context::CheckInputs;
use self::context::{Adaptation, CheckContext};
pub(crate) use self::known_model::Weights;
pub(crate) use self::sees_image::{BLIND, IGNORED};

pub(crate) struct Check {
    pub(crate) name: &'static str,
    /// Whether it can use the user's image. The others need images whose answer is known.
    pub(crate) takes_suspect: bool,
    /// The prompt and reply limit where the user gives none, if they are not the usual ones.
    pub(crate) request: Option<(&'static str, u32)>,
    body: fn(&mut CheckContext) -> Result<(), Error>,
}

const fn check(name: &'static str, takes_suspect: bool, body: fn(&mut CheckContext) -> Result<(), Error>) -> Check {
    Check { name, takes_suspect, request: None, body }
}

pub(crate) const TOKEN_COUNT: &str = "token-count";

pub(crate) static ALL: [Check; 8] = [
    check("sees-image", false, sees_image::run),
    check(TOKEN_COUNT, true, token_count::run),
    check("isolation", false, isolation::run),
    check("delivery", true, delivery::run),
    check("sizes", true, sizes::run),
    check("multi-image", false, multi_image::run),
    check("prompt-length", true, prompt_length::run),
    Check { request: Some(("Describe the image in detail.", 1024)), ..check("reply-loop", true, reply_loop::run) },
];

/// The first of [`ALL`], from the most harmless to the likeliest to crash a server.
pub(crate) fn quick() -> &'static [Check] {
    &ALL[..6]
}

impl Check {
    /// The error says why it ended early.
    pub(crate) fn run(
        &self,
        session: &mut ServerSession,
        inputs: &CheckInputs,
        findings: &mut Vec<Finding>,
    ) -> Result<(), Error> {
        let mut check = CheckContext { inputs, session, findings, adaptation: Adaptation::default() };
        let ended = loop {
            let adaptation = check.adaptation.clone();
            let ended = (self.body)(&mut check);
            if check.adaptation == adaptation {
                break ended;
            }
            check.session.steps_mut().clear();
            check.findings.clear();
        };
        if let Some((name, value)) = check.adaptation.no_thinking.clone() {
            check
                .note(format!("The model thinks before it answers, so vdiag's own requests had {name}={value}."), None);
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

    pub(crate) fn unused_suspect(&self) -> String {
        format!("{} draws its own images, whose answers are known, so yours is not sent.", self.name)
    }
}
