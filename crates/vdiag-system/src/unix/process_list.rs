//! The living processes, from `/proc` where there is one. That is quick, and also shows where each writes.

use std::fs;
use std::path::Path;

use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};

pub(super) struct Process {
    pub id: u32,
    pub parent: u32,
    pub group: u32,
    pub started: u64,
}

fn has_proc() -> bool {
    Path::new("/proc/self/stat").exists()
}

/// Those that are no older than vdiag.
pub(super) fn recent() -> Vec<Process> {
    let mut all = if has_proc() { in_proc() } else { by_the_system() };
    let own_start = all.iter().find(|process| process.id == std::process::id()).map_or(0, |own| own.started);
    all.retain(|process| process.started >= own_start);
    all
}

pub(super) fn has_variable(id: u32, name: &str) -> bool {
    match has_proc() {
        true => fs::read(format!("/proc/{id}/environ"))
            .is_ok_and(|all| memchr::memmem::find(&all, name.as_bytes()).is_some()),
        false => has_variable_by_the_system(id, name),
    }
}

fn in_proc() -> Vec<Process> {
    let process = |entry: fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<&str> = stat.rsplit(") ").next()?.split(' ').collect();
        let (is_a_zombie, started) = (fields[0] == "Z", fields.get(19)?.parse().ok()?);
        (!is_a_zombie).then_some(Process {
            id,
            parent: fields[1].parse().ok()?,
            group: fields[2].parse().ok()?,
            started,
        })
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(process).collect()
}

fn by_the_system() -> Vec<Process> {
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
    let process = |process: &sysinfo::Process| {
        let id = process.pid().as_u32();
        // rustix assumes that no group is 0, but that of a kernel thread is.
        #[allow(unsafe_code, reason = "it calls the C library")]
        // SAFETY: The call takes and gives plain numbers.
        let group = unsafe { libc::getpgid(id.try_into().ok()?) }.try_into().ok()?;
        Some(Process {
            id,
            parent: process.parent().map_or(0, sysinfo::Pid::as_u32),
            group,
            started: process.start_time(),
        })
    };
    system
        .processes()
        .values()
        .filter(|process| process.status() != ProcessStatus::Zombie)
        .filter_map(process)
        .collect()
}

fn has_variable_by_the_system(id: u32, name: &str) -> bool {
    let (mut system, id) = (System::new(), sysinfo::Pid::from_u32(id));
    let variables = ProcessRefreshKind::nothing().without_tasks().with_environ(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), true, variables);
    let mut variables = system.process(id).into_iter().flat_map(sysinfo::Process::environ);
    variables.any(|variable| variable.as_encoded_bytes().starts_with(name.as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::process::CommandExt;
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_child_is_seen_without_proc_too() {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "echo; read never"]).env("VDIAG_MARK", "1").process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        let id = child.id();
        for list in [recent(), by_the_system()] {
            let found = list.iter().find(|process| process.id == id).unwrap();
            assert_eq!([found.parent, found.group], [std::process::id(), id]);
        }
        assert_eq!(["VDIAG_MARK", "VDIAG_OTHER"].map(|name| has_variable_by_the_system(id, name)), [true, false]);
        child.wait().unwrap();
    }
}
