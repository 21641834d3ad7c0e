//! One job can follow another.

use std::ffi::OsString;

use vdiag_record::Record;

use super::root;
use crate::cli::run;
use crate::exit::Status;
use crate::run_folder::read_result;

#[test]
fn jobs_follow_one_another_and_each_records_its_own_command() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let model = root().join("tests/fixtures/tiny/qwen2_5_vl").display().to_string();
    let vdiag = |words: &[&str]| run(["vdiag"].iter().chain(words).map(OsString::from).collect());
    let image = path("a.png");
    let matrix =
        format!("sequence = 'once'\nimages.suspect = 'a.png'\ntower = {{ model = '{model}', device = 'cpu' }}");
    std::fs::write(path("m.toml"), matrix).unwrap();

    assert_eq!(vdiag(&["pattern", "rings", "--size", "56", "-o", &image]), Status::NothingFound);
    assert_eq!(vdiag(&["activations"]), Status::BadInput);
    // All three catch Ctrl-C, for which a process has only one handler.
    assert_eq!(vdiag(&["matrix", &path("m.toml"), "-o", &path("first")]), Status::NothingFound);
    assert_eq!(vdiag(&["matrix", &path("m.toml"), "-o", &path("second")]), Status::NothingFound);
    let search = ["bisect", "layers", &image, "-m", &model, "--emulate", "ampere", "--scale", "projector.1=1e9"];
    assert_eq!(vdiag(&[&search[..], &["-o", &path("third")]].concat()), Status::FaultFound);

    let (_, Record::Bisect(result)) = read_result(path("third").as_ref()).unwrap() else { panic!("another kind") };
    assert_eq!(result.origin.command[1..], search);
    assert_eq!(result.promote, ["projector.1"]);
}
