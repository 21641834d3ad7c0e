//! Screens every image below a folder.

mod attempts;
mod examiner;
mod journal;
mod options;
mod resume;
mod scanner;
mod shard;

use std::path::Path;
use std::time::{Duration, Instant};

use vdiag_record::{Origin, Scan};

pub use self::examiner::Examiner;
pub use self::journal::ranked_rows;
pub use self::options::ScanOptions;
pub use self::scanner::Scanner;
pub use self::shard::Shard;
use crate::event::tell;
use crate::walk::{read_picture, walk};
use crate::{Error, Event, Notify};

const SUMMARIES_APART: Duration = Duration::from_secs(30);

/// Whether any shard of `folder` has something to measure or to list.
pub fn has_pictures(folder: &Path) -> bool {
    let whole = dunce::canonicalize(folder).unwrap_or(folder.into());
    walk(folder.into()).any(|(_, path)| path.map_or(true, |path| !matches!(read_picture(&whole, &path), Ok(None))))
}

/// `examiner` may be a [`TowerSession`](crate::TowerSession).
///
/// The record's `command` is left empty. It holds only the worst images; [`ranked_rows`] gives them all.
pub fn scan(examiner: impl Examiner, options: &ScanOptions, notify: &mut Notify) -> Result<Scan, Error> {
    let origin = Origin::now(Vec::new());
    let summary = |scanner: &mut Scanner| Scan { origin: origin.clone(), ..scanner.result() };
    let mut scanner = Scanner::new(examiner, options)?;
    tell(notify, Event::Scan(&summary(&mut scanner)))?;

    let pending = scanner.pending();
    let mut last_summary = Instant::now();
    while let Some(name) = scanner.step()? {
        let done = scanner.files_begun;
        let task = format!("file {done} of {pending}, {name}");
        tell(notify, Event::Progress { task: &task, done: done as f64 / pending.max(done) as f64 })?;
        if last_summary.elapsed() >= SUMMARIES_APART {
            tell(notify, Event::Scan(&summary(&mut scanner)))?;
            last_summary = Instant::now();
        }
    }
    Ok(summary(&mut scanner))
}
