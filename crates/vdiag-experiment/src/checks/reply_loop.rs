//! `reply-loop`: one long reply, and where it starts to go round.

use vdiag_probe::Error;
use vdiag_record::{FaultId, Outcome, Reason, Repetition};

use super::context::CheckContext;

/// In characters.
const PASSAGE: usize = 120;

pub(super) fn run(check: &mut CheckContext) -> Result<(), Error> {
    check.load()?;
    let inputs = check.inputs;
    let good = check.send_good()?;
    check.require_health(&good)?;
    let mut request = check.suspect("long", inputs.suspect.as_ref().unwrap_or(&check.good_image()?));
    request.max_tokens = inputs.defaults.max_tokens;
    // A loop may be in the thinking, so that stays as the user has it.
    request.options = inputs.defaults.options.clone();
    request.send.may_ask_again = true;
    let sent = check.send(&request)?;
    let was_cut = sent.reply().was_cut();
    // The classifier is patient with tables and markup. A whole passage that comes again up to the limit is no table.
    if sent.is_healthy()
        && was_cut
        && sent.step.repetition.is_some_and(|found| found.period >= PASSAGE && found.times >= 3)
    {
        check.overrule(&sent, Outcome::Loop, Reason::PassageRepeats);
        check.step(&sent).repetition = sent.step.repetition;
    }
    let step = check.step(&sent).clone();
    let reply = step.reply.unwrap_or_default();
    // A glyph from the first token on is the mark of NaN, which is another fault.
    let began_well = step.repetition.is_some_and(|repetition| repetition.start > 0);
    if step.outcome == Outcome::Loop || began_well {
        check.fault(
            FaultId::ReplyLoop,
            step.repetition.map_or(
                "The reply goes round, but not in exactly the same words, so it has no period.".into(),
                described,
            ),
        );
    } else if sent.is_healthy() {
        let length = reply
            .completion_tokens
            .map_or(format!("{} characters", sent.text().chars().count()), |tokens| format!("{tokens} tokens"));
        let end = if was_cut { "reached its limit" } else { "ended by itself" };
        check.note(format!("The reply {end} after {length}, with no loop."), None);
    }
    Ok(())
}

fn described(Repetition { start, period, times, start_token, period_tokens }: Repetition) -> String {
    let amount = |characters: usize, tokens: Option<usize>| match tokens {
        Some(tokens) => format!("{tokens} tokens ({characters} characters)"),
        None => format!("{characters} characters"),
    };
    format!(
        "The reply begins to loop after {}, with a period of {}. It went round {times} times.",
        amount(start, start_token),
        amount(period, period_tokens)
    )
}
