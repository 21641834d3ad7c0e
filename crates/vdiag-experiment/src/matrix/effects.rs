//! What a cell's grades mean when they are set against those of other cells.

use std::collections::HashMap;

use vdiag_record::{Attempt, Cell, Change, Effect, Grades, Processor, Server, Step, Warning};

/// Compares steady, fully measured cells that differ in `axis` alone. `None` if it has had one value only.
pub(super) fn effect(axis: &str, axes: &[String], cells: &[Cell]) -> Option<Effect> {
    cells.iter().find(|cell| cell.axes.get(axis) != cells[0].axes.get(axis))?;
    let usable: Vec<&Cell> = cells.iter().filter(|cell| !cell.has_gaps() && cell.rates.len() == 1).collect();
    let mut groups = HashMap::<Vec<String>, Vec<&Cell>>::new();
    for &cell in &usable {
        groups
            .entry(axes.iter().filter(|other| *other != axis).map(|other| cell.label(other)).collect())
            .or_default()
            .push(cell);
    }

    let first = usable.first().map(|cell| cell.label(axis));
    let mut change = Change::NotCompared;
    let mut equals_first = HashMap::<String, bool>::new();
    for group in groups.values() {
        for cell in &group[1..] {
            let difference = difference(&group[0].shown, &cell.shown);
            change = change.max(difference);
            if Some(group[0].label(axis)) == first {
                *equals_first.entry(cell.label(axis)).or_insert(true) &= difference == Change::Nothing;
            }
        }
    }
    let labels = usable.iter().map(|cell| cell.label(axis));
    Some(Effect {
        axis: axis.into(),
        change,
        first,
        same_as_first: labels.filter(|label| equals_first.remove(label) == Some(true)).collect(),
    })
}

fn difference(a: &Attempt, b: &Attempt) -> Change {
    let up_to_suspect = |attempt: &Attempt| {
        let end = attempt.steps.iter().position(Step::is_suspect).map_or(attempt.steps.len(), |index| index + 1);
        attempt.pattern.iter().copied().take(end).collect::<Grades>()
    };
    // A clamped product may change no letter.
    if a.tracing.is_some() && b.tracing.is_some() && a.first_fault().is_some() != b.first_fault().is_some() {
        return Change::Failure;
    }
    match a.check.as_ref().zip(b.check.as_ref()) {
        Some((a, b)) if a.faults().eq(b.faults()) => Change::Nothing,
        Some(_) => Change::Failure,
        None if a.pattern == b.pattern => Change::Nothing,
        None if up_to_suspect(a) == up_to_suspect(b) && up_to_suspect(a).any_failed() => Change::Recovery,
        None => Change::Failure,
    }
}

/// A warning if some cells ran the tower on the CPU, without being told to, and others on a GPU.
pub(super) fn mixed_processors(axes: &[String], cells: &[Cell]) -> Option<Warning> {
    const NAMED: usize = 8;
    let has = |cell: &Cell, test: fn(&Server) -> bool| {
        cell.attempts().filter_map(|attempt| attempt.server.as_ref()).any(test)
    };
    let strayed = |server: &Server| server.tower == Some(Processor::Cpu) && server.required_tower.is_none();
    let uses_gpu = |server: &Server| server.tower.map_or(server.gpu_share > Some(0.0), |tower| tower == Processor::Gpu);
    let strays: Vec<&Cell> = cells.iter().filter(|cell| has(cell, strayed)).collect();
    (!strays.is_empty() && cells.iter().any(|cell| has(cell, uses_gpu))).then(|| {
        let name = |cell: &&Cell| axes.iter().map(|axis| cell.label(axis)).collect::<Vec<_>>().join(", ");
        let names: Vec<String> = strays.iter().take(NAMED).map(name).collect();
        let more = if strays.len() > NAMED { "; and more" } else { "" };
        Warning::MixedProcessors { cells: names.join("; ") + more }
    })
}

#[cfg(test)]
mod tests {
    use vdiag_record::{Outcome, Request};

    use super::*;

    /// `names` has `g` for a good image, `s` for a suspect and `t` for text.
    fn of(names: &str, pattern: &str) -> Attempt {
        let step = |(name, letter): (char, char)| Step {
            name: if name == 's' { "suspect" } else { "good" }.into(),
            outcome: [Outcome::Healthy, Outcome::Loop, Outcome::NotMeasured]["HX-".find(letter).unwrap()],
            request: Request { image: (name != 't').then(String::new), ..Request::default() },
            ..Step::default()
        };
        Attempt::observed(names.chars().zip(pattern.chars()).map(step).collect(), None)
    }

    #[test]
    fn an_axis_is_judged_only_where_nothing_else_differs() {
        let axes = ["type", "flash", "card", "build"].map(String::from);
        let cells = [
            (["f16", "on", "a", "1"], "HXH"),
            (["f16", "off", "a", "1"], "HXX"),
            (["q8", "on", "a", "1"], "HXH"),
            (["f32", "on", "a", "1"], "HHH"),
            (["f16", "on", "b", "1"], "HXH"),
            (["f16", "on", "a", "2"], "---"),
            (["f32", "off", "b", "2"], "HHH"),
        ];
        let cells = cells.map(|(values, pattern)| Cell {
            axes: axes.iter().cloned().zip(values.map(Into::into)).collect(),
            shown: of("gsg", pattern),
            rates: [(pattern.parse().unwrap(), 1)].into(),
            ..Cell::default()
        });
        let effects = axes.clone().map(|axis| effect(&axis, &axes, &cells).unwrap());
        assert_eq!(
            effects.clone().map(|effect| effect.change),
            [Change::Failure, Change::Recovery, Change::Nothing, Change::NotCompared]
        );
        assert_eq!(effects[0].same_as_first, ["q8"]);
    }
}
