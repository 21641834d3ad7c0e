//! Built-in probes that choose each request by the replies so far, for faults that read well.

mod ask;
mod costs;
mod delivery;
mod exam;
mod isolation;
mod known_model;
mod marks;
mod prompt_length;
mod reply_loop;
mod sees_image;
mod sizes;
mod token_count;

use std::sync::Arc;

use vdiag_record::Request;

pub(crate) use self::exam::Exam;
pub(crate) use self::known_model::Weights;
pub(crate) use self::sees_image::IGNORED;
use crate::picture::Picture;
use crate::visit::Untested;

pub(crate) struct Check {
    pub(crate) name: &'static str,
    /// Whether it can use the user's image. The others need images whose answer is known.
    pub(crate) takes_suspect: bool,
    /// The prompt and reply limit where the user gives none, if they are not the usual ones.
    pub(crate) request: Option<(&'static str, u32)>,
    run: fn(&mut Exam) -> Result<(), Untested>,
}

const fn check(name: &'static str, takes_suspect: bool, run: fn(&mut Exam) -> Result<(), Untested>) -> Check {
    Check { name, takes_suspect, request: None, run }
}

pub(crate) const TOKEN_COUNT: &str = "token-count";

pub(crate) static ALL: [Check; 7] = [
    check("sees-image", false, sees_image::run),
    check(TOKEN_COUNT, true, token_count::run),
    check("isolation", false, isolation::run),
    check("delivery", true, delivery::run),
    check("sizes", true, sizes::run),
    check("prompt-length", true, prompt_length::run),
    Check { request: Some(("Describe the image in detail.", 1024)), ..check("reply-loop", true, reply_loop::run) },
];

/// The first of [`ALL`], from the most harmless to the likeliest to crash a server.
pub(crate) fn quick() -> &'static [Check] {
    &ALL[..5]
}

pub(crate) struct CheckPlan {
    pub(crate) check: &'static Check,
    pub(crate) request: Request,
    pub(crate) good: Arc<Picture>,
    pub(crate) suspect: Option<Arc<Picture>>,
    pub(crate) weights: Weights,
}

impl Check {
    pub(crate) fn unused_suspect(&self) -> String {
        format!("{} draws its own images, whose answers are known, so yours is not sent.", self.name)
    }
}
