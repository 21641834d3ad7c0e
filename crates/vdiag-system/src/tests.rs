//! What both systems must do alike.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use super::*;

#[test]
fn a_channel_cannot_be_opened_twice() {
    let folder = private_temporary_folder("vdiag-test-").unwrap();
    let _channel = Channel::open(folder.path()).unwrap();
    assert!(Channel::open(folder.path()).is_err());
}

#[test]
fn a_channel_keeps_what_a_client_wrote_before_it_left() {
    let folder = private_temporary_folder("vdiag-test-").unwrap();
    let mut channel = Channel::open(folder.path()).unwrap();
    connect(&channel.address).unwrap().write_all(b"gone").unwrap();
    assert_eq!(std::io::read_to_string(channel.accept().unwrap()).unwrap(), "gone");

    let (mut client, mut answer) = (connect(&channel.address).unwrap(), [0; 4]);
    channel.accept().unwrap().write_all(b"here").unwrap();
    client.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"here");
}

#[test]
fn a_link_can_be_read_and_removed() {
    let folder = tempfile::tempdir().unwrap();
    let [file, second] = ["модель 1", "猫"].map(|name| folder.path().join(name));
    fs::write(&file, "weights").unwrap();
    link(&file, &second).unwrap();
    let (opened, mut bytes) = (File::open(&second).unwrap(), [0; 3]);
    read_exact_at(&opened, &mut bytes, 4).unwrap();
    assert!(&bytes == b"hts" && read_exact_at(&opened, &mut bytes, 5).is_err());
    assert!(last_change(&opened).unwrap().1.elapsed().unwrap_or_default().as_secs() < 600);
    drop(opened);
    fs::remove_file(second).unwrap();
    assert_eq!(fs::read(file).unwrap(), b"weights");
}

#[test]
fn a_shell_gets_its_quotes() {
    let (folder, words) = (tempfile::tempdir().unwrap(), in_a_shell(r#"echo done> "a b.txt""#));
    let mut command = Command::new(&words[0]);
    command.current_dir(folder.path()).stdin(Stdio::null());
    assert!(Family::start(command, &words[1..], None, &[]).unwrap().first.wait().unwrap().success());
    assert_eq!(fs::read_to_string(folder.path().join("a b.txt")).unwrap().trim(), "done");
}

#[cfg(not(target_os = "macos"))]
#[test]
fn a_process_has_its_own_program_among_its_libraries() {
    let name = std::env::current_exe().unwrap();
    assert!(libraries_of(std::process::id()).unwrap().iter().any(|library| library.file_name() == name.file_name()));
}
