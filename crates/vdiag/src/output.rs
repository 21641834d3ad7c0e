//! Standard output for results, standard error for everything else. A closed pipe stops neither.

use std::io::{self, ErrorKind, Write};
use std::path::Path;

use console::Term;
use vdiag_record::printed::Printed;
use vdiag_report::{Terminal, printable};

use crate::exit::Failure;

pub fn print(text: &str) -> Result<(), Failure> {
    stream(|out| out.write_all(text.as_bytes()))
}

/// A result that is not saved.
pub fn show(result: &Printed, json: bool) -> Result<(), Failure> {
    print(&if json { result.to_json() } else { terminal().printed(result) })
}

pub fn stream(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::could_not_test(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// One line on standard error. It may quote users and servers, so it is made safe to print.
pub fn note(line: &str) {
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Says where a report is. With `--json`, standard output is kept for the result.
pub fn announce(report: &Path, json: bool) -> Result<(), Failure> {
    let line = format!("Report: {}", report.display());
    if json {
        note(&line);
        return Ok(());
    }
    print(&format!("\n{}\n", printable(&line)))
}

pub fn terminal() -> Terminal {
    let named = || std::env::var("COLUMNS").ok()?.parse().ok().filter(|&columns| columns > 0);
    Terminal::new(Term::stdout().size_checked().map(|(_, columns)| columns).or_else(named), console::colors_enabled())
}
