//! A guard's run, with only what is known to be safe.

use vdiag_record::guard::{GuardRun, Incident};

use super::facts;
use super::names::Names;
use super::servers::origin;

pub(super) fn guard(names: &mut Names, old: &GuardRun) -> GuardRun {
    let incident = |names: &mut Names, old: &Incident| Incident {
        time: String::new(),
        route: names.name(&old.route),
        model: names.optional(&old.model),
        reason: facts::reason(&old.reason),
        unhealed: facts::reason(&old.unhealed),
        file: names.optional(&old.file),
        ..*old
    };
    GuardRun {
        incidents: old.incidents.iter().map(|old| incident(names, old)).collect(),
        url: names.typed(&old.url),
        listen: names.typed(&old.listen),
        counts: old.counts.clone(),
        origin: origin(names, &old.origin),
        ..*old
    }
}
