use vdiag_record::{Outcome, Reason};

/// An outcome, and the reason for any but a healthy one.
#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    pub outcome: Outcome,
    pub reason: Option<Reason>,
}

impl Judgement {
    pub(crate) const HEALTHY: Self = Self { outcome: Outcome::Healthy, reason: None };

    pub fn new(outcome: Outcome, reason: Reason) -> Self {
        Self { outcome, reason: Some(reason) }
    }
}
