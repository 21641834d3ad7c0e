//! A failure at some length or size may be one that comes and goes, so both sides of the edge are sent again.

use vdiag_probe::{ChatRequest, Error};
use vdiag_record::{FaultId, Finding, Outcome};

use super::context::CheckContext;

/// Two in a row on each side, so that no failure of every second or third request looks steady.
const REPEATS: usize = 2;

enum Edge {
    Steady,
    Unsteady,
    NotRepeated,
}

impl CheckContext<'_, '_> {
    /// Records `finding`, which blames what `failing` has and `passing` lacks, as far as repeating both bears that out.
    pub(super) fn blame_the_edge(
        &mut self,
        passing: &ChatRequest,
        failing: &ChatRequest,
        mut finding: Finding,
    ) -> Result<(), Error> {
        // The repeats get no letters.
        let steps = self.session.steps().len();
        let edge = self.repeat_both_sides(passing, failing);
        self.session.steps_mut().truncate(steps);
        match edge {
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Ok(Edge::Steady) => {
                finding.text +=
                    &format!(" It failed twice more, and the request named {} passed twice more.", passing.name);
            }
            Ok(Edge::Unsteady) => {
                let text = format!(
                    "The failure comes and goes. The request named {} failed after {} had passed, and sending both again \
                     gave other results, so neither its length nor its size is to blame.",
                    failing.name, passing.name
                );
                finding = Finding::of_fault(FaultId::ComesAndGoes, text);
            }
            Ok(Edge::NotRepeated) | Err(_) => {
                finding.text += " That was seen once and could not be repeated, so it may have another cause.";
                finding.seen_once = true;
            }
        }
        self.findings.push(finding);
        Ok(())
    }

    fn repeat_both_sides(&mut self, passing: &ChatRequest, failing: &ChatRequest) -> Result<Edge, Error> {
        for (request, should_pass) in [[(passing, true); REPEATS], [(failing, false); REPEATS]].concat() {
            if self.session.is_broken() {
                self.recover()?;
            } else {
                self.session.forget_earlier_requests(request)?;
            }
            let outcome = self.session.send(request)?.outcome;
            if outcome == Outcome::NotMeasured {
                return Ok(Edge::NotRepeated);
            } else if (outcome == Outcome::Healthy) != should_pass {
                return Ok(Edge::Unsteady);
            }
        }
        Ok(Edge::Steady)
    }
}
