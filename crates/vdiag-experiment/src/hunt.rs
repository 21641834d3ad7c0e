//! Looks for a pattern that overflows a tower. It takes turns between new ground and the best one's neighbours.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use vdiag_image::RgbImage;
use vdiag_probe::Interrupt;
use vdiag_record::{Candidate, Hunt, Reading, Risk, Verdict};

use crate::design::Design;
use crate::picture::{Picture, preview};
use crate::{Bench, Error, Tester};

/// So many of the best are listed, and so many sent to a server at most.
const LISTED: usize = 20;
const SENT: usize = 3;

/// A hunt ends at the first of these. The pattern at work is finished, and one is always tried.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Budget {
    pub time: Duration,
    pub tries: Option<usize>,
    /// An overflow at this share of the ceiling is trigger enough.
    pub enough: f32,
}

/// Gives the best pattern's pixels too. After an interrupt it gives what it has, and sends nothing.
pub fn hunt(
    bench: &Bench,
    budget: Budget,
    server: Option<&mut Tester>,
    interrupt: &Interrupt,
    on_try: &mut dyn FnMut(&Candidate),
) -> Result<(Hunt, RgbImage), Error> {
    let (started, options) = (Instant::now(), bench.in_f16());
    let (mut ranked, mut fresh) = (Vec::<(Design, Candidate)>::new(), (0..).map(Design::spread));
    loop {
        let is_new = |design: &Design| ranked.iter().all(|(tried, _)| tried != design);
        let climbs = ranked.len() >= 6 && ranked.len() % 2 == 0;
        let near = ranked.iter().take(3).flat_map(|(design, _)| design.neighbours()).find(is_new);
        let design = near.filter(|_| climbs).or_else(|| fresh.find(is_new)).expect("the spread is endless");
        let risk = Risk::of(&bench.machine.run(&bench.tower, &design.draw()?, &options, &mut |_| {})?);
        let command =
            format!("vdiag pattern {} -o trigger.png", design.arguments()).split(' ').map(Into::into).collect();
        let candidate = Candidate { command, risk, observed: None };
        let Risk { verdict, share, .. } = candidate.risk;
        let is_enough = verdict == Some(Verdict::Overflows) && share.is_some_and(|share| share.0 >= budget.enough);
        // If nothing runs in f16, no other pattern will do better.
        let is_pointless = verdict.is_some() && share.is_none();
        on_try(&candidate);
        ranked.push((design, candidate));
        ranked.sort_by_key(|(_, candidate)| Reverse(candidate.risk.rank()));
        if is_enough
            || is_pointless
            || interrupt.is_raised()
            || Some(ranked.len()) == budget.tries
            || started.elapsed() >= budget.time
        {
            break;
        }
    }

    let (seconds, mut best, mut left_broken) = (started.elapsed().as_secs_f64(), 0, Vec::new());
    if let Some(server) = server.filter(|_| !interrupt.is_raised()) {
        for (index, (design, candidate)) in ranked.iter_mut().enumerate().take(SENT) {
            let observed = server.test(Picture::drawn(&design.arguments(), &design.draw()?)?, None)?;
            let is_fit = matches!(observed.reading, Reading::Healthy | Reading::Recovers);
            (candidate.observed, left_broken) = (Some(observed), server.left_broken());
            if candidate.is_confirmed() {
                best = index;
            }
            if candidate.is_confirmed() || !is_fit {
                break;
            }
        }
    }
    let pixels = ranked[best].0.draw()?;
    let result = Hunt {
        tower: bench.describe(&options),
        seconds,
        left_broken,
        tried: ranked.len(),
        candidates: ranked.into_iter().take(LISTED).map(|(_, candidate)| candidate).collect(),
        best: Some(best),
        preview: Some(preview(&pixels)?),
        ..Hunt::default()
    };
    Ok((result, pixels))
}
