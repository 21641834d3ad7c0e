//! Looks for a pattern that overflows a tower. It takes turns between new patterns and the best ones' neighbours.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use vdiag_record::{Candidate, Hunt, Origin, Risk, Verdict};
use vdiag_tower::Compute;

use crate::{Error, Event, Notify, PatternSpec, TowerSession, preview};

/// So many of the best are listed.
const LISTED: usize = 20;

/// A hunt ends at the first of these. The pattern at work is finished, and one is always tried.
#[derive(Clone, Copy, Debug, Default)]
pub struct Budget {
    pub time: Duration,
    pub tries: Option<usize>,
    /// An overflow at this fraction of the f16 maximum is trigger enough.
    pub enough: f32,
}

/// Gives each candidate's pattern too. If it is stopped, it gives what it has.
pub fn hunt(session: &TowerSession, budget: Budget, notify: &mut Notify) -> Result<(Hunt, Vec<PatternSpec>), Error> {
    let origin = Origin::now(Vec::new());
    let started = Instant::now();
    let options = session.in_lane(Compute::F16);
    let mut ranked: Vec<(PatternSpec, Candidate)> = Vec::new();
    let mut spread = (0..).map(PatternSpec::spread);
    loop {
        let pattern = next_pattern(&ranked, &mut spread);
        let mut progress = |_work| notify(Event::Progress { task: &pattern.arguments(), done: 0.0 });
        let risk = match session.run(&pattern.draw()?, &options, &mut progress) {
            Err(vdiag_tower::Error::Stopped) if !ranked.is_empty() => break,
            image => Risk::of(&image?),
        };
        let is_enough =
            risk.verdict == Some(Verdict::Overflows) && risk.share.is_some_and(|share| share.0 >= budget.enough);
        // If nothing runs in f16, no other pattern will do better.
        let is_pointless = risk.verdict.is_some() && risk.share.is_none();
        let command = format!("vdiag pattern {} -o trigger.png", pattern.arguments());
        let candidate = Candidate { command: command.split(' ').map(Into::into).collect(), risk, observed: None };
        let is_stopped = notify(Event::Candidate(&candidate)).is_break();
        ranked.push((pattern, candidate));
        ranked.sort_by_key(|(_, candidate)| Reverse(candidate.risk.rank()));
        let is_spent = Some(ranked.len()) == budget.tries || started.elapsed() >= budget.time;
        if is_enough || is_pointless || is_stopped || is_spent {
            break;
        }
    }

    let tried = ranked.len();
    let (patterns, candidates): (Vec<PatternSpec>, _) = ranked.into_iter().take(LISTED).unzip();
    let result = Hunt {
        origin,
        tower: session.describe(&options),
        seconds: started.elapsed().as_secs_f64(),
        tried,
        candidates,
        best: Some(0),
        preview: Some(preview(&patterns[0].draw()?)?),
        ..Hunt::default()
    };
    Ok((result, patterns))
}

fn next_pattern(ranked: &[(PatternSpec, Candidate)], spread: &mut impl Iterator<Item = PatternSpec>) -> PatternSpec {
    let is_new = |pattern: &PatternSpec| ranked.iter().all(|(tried, _)| tried != pattern);
    let is_time_to_climb = ranked.len() >= 6 && ranked.len().is_multiple_of(2);
    let neighbour = ranked.iter().take(3).flat_map(|(pattern, _)| pattern.neighbours()).find(is_new);
    neighbour.filter(|_| is_time_to_climb).or_else(|| spread.find(is_new)).expect("the spread is endless")
}
