//! Hunts for a trigger on a tower, and confirms it on a server.

use vdiag_image::RgbImage;
use vdiag_predict::{Budget, PatternSpec, TowerSession, preview};
use vdiag_probe::ChatImage;
use vdiag_record::{Candidate, Hunt, Reading, Verdict};

use crate::job::unless_raised;
use crate::{Activity, Error, RunOptions, Tester};

/// So many of the best are sent to a server at most.
const SENT: usize = 3;

pub enum HuntEvent<'a> {
    /// A pattern that the tower has tried.
    Candidate(&'a Candidate),
    Activity(Activity<'a>),
}

/// Gives the best pattern's pixels too, for the caller to save as the record's `file`.
///
/// After an interrupt it gives what it has, and sends nothing.
pub fn find_trigger(
    session: &TowerSession,
    budget: Budget,
    server: Option<&mut Tester>,
    options: &RunOptions,
    notify: &mut dyn FnMut(HuntEvent),
) -> Result<(Hunt, RgbImage), Error> {
    server.iter().try_for_each(|server| server.refuse_an_expectation("a hunt"))?;
    let (mut result, patterns) = vdiag_predict::hunt(session, budget, &mut |event| {
        if let vdiag_predict::Event::Candidate(candidate) = event {
            notify(HuntEvent::Candidate(candidate));
        }
        unless_raised(&options.interrupt)
    })?;
    result.origin.command = options.command.clone();
    if let Some(server) = server {
        result.origin.command = server.secrets.hide_in_words(&options.command);
        server.write_logs_under(&options.out);
        if !options.interrupt.is_raised() {
            confirm(&mut result, &patterns, server, &mut |activity| notify(HuntEvent::Activity(activity)))?;
        }
    }

    let best = result.best.unwrap_or(0);
    let pixels = patterns[best].draw()?;
    let candidate = &result.candidates[best];
    let is_found = candidate.risk.verdict == Some(Verdict::Overflows) || candidate.is_confirmed();
    result.file = Some(if is_found { "trigger.png" } else { "closest.png" }.into());
    result.preview = Some(preview(&pixels)?);
    Ok((result, pixels))
}

fn confirm(
    result: &mut Hunt,
    patterns: &[PatternSpec],
    server: &mut Tester,
    notify: &mut dyn FnMut(Activity),
) -> Result<(), Error> {
    for (index, (pattern, candidate)) in patterns.iter().zip(&mut result.candidates).enumerate().take(SENT) {
        let observed = server.test(ChatImage::drawn(&pattern.arguments(), &pattern.draw()?)?, 0, notify)?;
        let can_take_another = matches!(observed.reading, Reading::Healthy | Reading::Recovers);
        candidate.observed = Some(observed);
        result.left_broken = server.left_broken();
        if candidate.is_confirmed() {
            result.best = Some(index);
        }
        if candidate.is_confirmed() || !can_take_another {
            break;
        }
    }
    Ok(())
}
