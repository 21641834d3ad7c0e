//! Finds every process that a command has started, also those that left its process group.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::PipeWriter;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use super::process_list::{self, Process};

/// The processes of one command.
pub(super) struct Descendants {
    /// A variable that only they inherit. `None` for a container engine, whose helpers other containers share.
    pub mark: Option<String>,
    /// What `/proc` calls the pipe of their log, which one that has cleared its variables may still write to.
    output: Option<PathBuf>,
    /// The id and start time of each that has been seen, since one without the mark can lose its parent.
    seen: RefCell<BTreeSet<(u32, u64)>>,
}

impl Descendants {
    pub(super) fn new(is_marked: bool, log: Option<&PipeWriter>) -> Self {
        let mark = is_marked.then(|| format!("VDIAG_STARTED_{:016X}", RandomState::new().hash_one(std::process::id())));
        let output = log.and_then(|log| fs::read_link(format!("/proc/self/fd/{}", log.as_raw_fd())).ok());
        Self { mark, output, seen: RefCell::default() }
    }

    /// Those that live: the members of `group`, those with the mark, and all their descendants.
    pub(super) fn members(&self, group: u32) -> Vec<u32> {
        let (mut others, mut seen) = (process_list::recent(), self.seen.borrow_mut());
        let is_member = |process: &mut Process| {
            process.group == group || seen.contains(&(process.id, process.started)) || self.has_marked(process.id)
        };
        let mut members: Vec<Process> = others.extract_if(.., is_member).collect();
        let mut next = 0;
        while self.mark.is_some()
            && let Some(parent) = members.get(next).map(|member| member.id)
        {
            members.extend(others.extract_if(.., |process| process.parent == parent));
            next += 1;
        }
        *seen = members.iter().map(|member| (member.id, member.started)).collect();
        members.iter().map(|member| member.id).collect()
    }

    fn has_marked(&self, id: u32) -> bool {
        let writes_to = |output: &PathBuf| fs::read_link(format!("/proc/{id}/fd/2")).is_ok_and(|own| own == *output);
        self.mark
            .as_ref()
            .is_some_and(|mark| process_list::has_variable(id, mark) || self.output.as_ref().is_some_and(writes_to))
    }
}
