//! What a check asks of a request that has been answered.

use vdiag_record::{Outcome, Refusal, Reply, Step};

pub(super) struct SentStep {
    /// Its place among the session's steps, where a check may overrule it.
    pub(super) index: usize,
    /// As the reply alone was judged.
    pub(super) step: Step,
}

impl SentStep {
    pub(super) fn outcome(&self) -> Outcome {
        self.step.outcome
    }

    pub(super) fn reply(&self) -> &Reply {
        self.step.reply.as_ref().expect("a step that was sent has a reply")
    }

    /// The answer, or the thinking if it never left that.
    pub(super) fn text(&self) -> &str {
        let reply = self.reply();
        [reply.answer(), reply.thinking.trim(), reply.text.trim()]
            .into_iter()
            .find(|text| !text.is_empty())
            .unwrap_or_default()
    }

    /// The prompt's tokens, from the reply or from a refusal.
    pub(super) fn tokens(&self) -> Option<u64> {
        let refused = if let Some(Refusal::TooLong { tokens }) = self.step.refusal { tokens } else { None };
        self.reply().prompt_tokens.or(refused)
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.outcome() == Outcome::Healthy
    }

    /// Whether the server said no in good order, for a reason other than the request's length.
    pub(super) fn was_declined(&self) -> bool {
        self.outcome() == Outcome::Rejected && self.is_an_error()
    }

    /// Servers give an image that they cannot fetch or decode any status, 500 included.
    pub(super) fn is_an_error(&self) -> bool {
        matches!(self.step.refusal, Some(Refusal::Unsupported | Refusal::Other))
    }

    pub(super) fn was_too_long(&self) -> bool {
        self.outcome() == Outcome::NotMeasured && self.step.is_too_long()
    }
}
