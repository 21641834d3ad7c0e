//! What `classify` prints: a line for each reply, and a conclusion.

use vdiag_record::label;
use vdiag_record::printed::{Classification, Classified, FailureRun};

use crate::document::Block;

pub(crate) fn line(Classified { id, outcome, reason, follows }: &Classified) -> String {
    let reason = reason.as_deref().unwrap_or_default();
    let follows = follows.as_ref().map_or(String::new(), |first| format!(" (follows {})", label(first)));
    format!("{} {:<10} {}  {reason}{follows}", outcome.grade().letter(), outcome.name(), label(id))
        .trim_end()
        .to_owned()
}

pub(crate) fn conclusion(result: &Classification) -> Vec<Block> {
    let mut counts = format!("{} of {} replies are garbage.", result.failed, result.failed + result.healthy);
    match result.not_measured {
        0 => {}
        _ if result.failed + result.healthy == 0 => {
            counts = "No reply could be judged, so nothing was measured.".into()
        }
        1 => counts += " One more entry was not measured.",
        more => counts += &format!(" {more} more entries were not measured."),
    }
    let fields = Vec::from_iter(result.fields.iter().map(|field| format!("{field:?}")));
    match &fields[..] {
        [] if result.failed + result.healthy == 0 => {}
        [] => counts += " They were read as an API's replies.",
        [field] => counts += &format!(" They were read from the field {field}."),
        _ => counts += &format!(" They were read from the fields {}.", fields.join(", ")),
    }
    let runs: Vec<_> = result.runs.iter().chain(&result.last_run).filter(|run| run.victims > 0).collect();
    let mut lines = vec![counts];
    lines.extend(runs.iter().map(|run| trigger_and_victims(run)));
    let unlisted = result.victims - runs.iter().map(|run| run.victims).sum::<u64>();
    if unlisted > 0 {
        lines.push(format!("{unlisted} more replies directly follow other failures."));
    }
    if result.victims > 0 {
        lines.push("Reset the server first. To list the replies to run again, add --ids victims.".into());
    }
    if result.failed > 0 {
        lines.push("To find the cause, give vdiag the image or the request behind the first failure:".into());
        lines.push("  vdiag diagnose IMAGE_OR_REQUEST --url URL".into());
    }
    vec![Block::Lines(lines)]
}

fn trigger_and_victims(FailureRun { first, victims, .. }: &FailureRun) -> String {
    let after = match victims {
        1 => "the one after it is probably poisoned: run it again".into(),
        _ => format!("the {victims} after it are probably poisoned: run them again"),
    };
    format!("{}{} failed first; {after}.", if first.is_number() { "Entry " } else { "" }, label(first))
}
