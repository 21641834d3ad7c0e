//! Finds every process that a command has started, also those that left its process group. Only Linux can tell.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

/// The processes of one command.
pub(crate) struct Descendants {
    /// A variable that only they inherit. `None` for a container engine, whose helpers other containers share.
    pub mark: Option<String>,
    /// What `/proc` calls the pipe of their log, which one that has cleared its variables may still write to.
    pub output: Option<PathBuf>,
    /// The id and start time of each that has been seen, since one without the mark can lose its parent.
    seen: BTreeSet<(u32, u64)>,
}

struct Process {
    id: u32,
    parent: u32,
    group: u32,
    started: u64,
}

impl Descendants {
    pub(crate) fn new(is_marked: bool) -> Self {
        let mark = is_marked.then(|| format!("VDIAG_STARTED_{:016X}", RandomState::new().hash_one(std::process::id())));
        Self { mark, output: None, seen: BTreeSet::new() }
    }

    /// Those that live: the members of `group`, those with the mark, and all their descendants.
    pub(crate) fn members(&mut self, group: u32) -> Vec<u32> {
        let own_start = process(std::process::id()).map_or(0, |own| own.started);
        let ids = fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let mut others: Vec<Process> = ids.filter_map(process).filter(|process| process.started >= own_start).collect();
        let is_member = |process: &mut Process| {
            process.group == group || self.seen.contains(&(process.id, process.started)) || self.has_marked(process.id)
        };
        let mut members: Vec<Process> = others.extract_if(.., is_member).collect();
        let mut next = 0;
        while self.mark.is_some()
            && let Some(parent) = members.get(next).map(|member| member.id)
        {
            members.extend(others.extract_if(.., |process| process.parent == parent));
            next += 1;
        }
        self.seen = members.iter().map(|member| (member.id, member.started)).collect();
        members.iter().map(|member| member.id).collect()
    }

    fn has_marked(&self, id: u32) -> bool {
        let is_in = |mark: &String| {
            fs::read(format!("/proc/{id}/environ"))
                .is_ok_and(|all| memchr::memmem::find(&all, mark.as_bytes()).is_some())
        };
        let writes_to = |output: &PathBuf| fs::read_link(format!("/proc/{id}/fd/2")).is_ok_and(|own| own == *output);
        self.mark.as_ref().is_some_and(|mark| is_in(mark) || self.output.as_ref().is_some_and(writes_to))
    }
}

/// `None` if it has ended.
fn process(id: u32) -> Option<Process> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit(") ").next()?.split(' ').collect();
    let is_a_zombie = fields[0] == "Z";
    if is_a_zombie {
        return None;
    }
    let started = fields.get(19)?.parse().ok()?;
    Some(Process { id, parent: fields[1].parse().ok()?, group: fields[2].parse().ok()?, started })
}
