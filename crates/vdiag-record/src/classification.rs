//! What `classify` makes of a log. The replies pass through it, so its size does not grow with their number.

use serde::Serialize;
use serde_json::Value;

use crate::Outcome;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Classified {
    /// The reply's own, or else the number of its line.
    pub id: Value,
    pub outcome: Outcome,
    pub reason: Option<String>,
    /// For a failure that directly follows another, the id of the first in that run of failures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follows: Option<Value>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Classification {
    /// The first few fields that replies were read from. An API's own replies add none.
    pub fields: Vec<String>,
    pub healthy: u64,
    pub failed: u64,
    pub not_measured: u64,
    /// How many failures follow another.
    pub victims: u64,
    /// The first runs of two or more failures.
    pub runs: Vec<FailureRun>,
    /// The run that the last reply belongs to, if that failed.
    pub last_run: Option<FailureRun>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FailureRun {
    /// The id of the reply that failed first.
    pub first: Value,
    /// How many failed after it.
    pub victims: u64,
    /// Whether all of them are empty, as the replies to blank pages are.
    is_empty: bool,
}

impl Classification {
    const MOST_RUNS: usize = 10;
    const MOST_FIELDS: usize = 10;

    pub fn add_field(&mut self, field: String) {
        if !self.fields.contains(&field) && self.fields.len() < Self::MOST_FIELDS {
            self.fields.push(field);
        }
    }

    /// Counts `reply`, and gives it back with what it follows. One that was not measured ends no run of failures.
    pub fn add(&mut self, mut reply: Classified) -> Classified {
        let is_empty = reply.outcome == Outcome::Empty;
        // Garbage after a blank page is a trigger of its own.
        let follows_blanks =
            reply.outcome.is_failure() && !is_empty && self.last_run.as_ref().is_some_and(|run| run.is_empty);
        if reply.outcome == Outcome::Healthy || follows_blanks {
            let ended = self.last_run.take();
            self.runs.extend(ended.filter(|run| run.victims > 0 && self.runs.len() < Self::MOST_RUNS));
        }
        match (reply.outcome, &mut self.last_run) {
            (Outcome::NotMeasured, _) => self.not_measured += 1,
            (Outcome::Healthy, _) => self.healthy += 1,
            (_, None) => {
                self.failed += 1;
                self.last_run = Some(FailureRun { first: reply.id.clone(), victims: 0, is_empty });
            }
            (_, Some(run)) => {
                self.failed += 1;
                self.victims += 1;
                run.victims += 1;
                reply.follows = Some(run.first.clone());
            }
        }
        reply
    }
}
