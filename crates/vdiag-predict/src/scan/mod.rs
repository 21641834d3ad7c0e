//! Screens every image below a folder.

mod journal;
mod scanner;
mod shard;
mod walk;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use vdiag_record::{Origin, Scan};

pub use self::journal::ranked_rows;
pub use self::scanner::Scanner;
pub use self::shard::Shard;
use crate::event::tell;
use crate::{Error, Event, Notify, TowerSession};

const SUMMARIES_APART: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ScanOptions {
    pub folder: PathBuf,
    /// The folder that holds the journal.
    pub out: PathBuf,
    pub shard: Shard,
    /// Whether to go on with a journal that is there. Without this, one is refused.
    pub resume: bool,
}

impl ScanOptions {
    pub fn new(folder: impl Into<PathBuf>, out: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), out: out.into(), shard: Shard::WHOLE, resume: false }
    }
}

/// The record's `command` is left empty. It holds only the worst images; [`ranked_rows`] gives them all.
pub fn scan(session: &TowerSession, options: &ScanOptions, notify: &mut Notify) -> Result<Scan, Error> {
    let origin = Origin::now(Vec::new());
    let summary = |scanner: &mut Scanner| Scan { origin: origin.clone(), ..scanner.result() };
    let mut scanner = Scanner::new(session, &options.folder, options.shard, &options.out, options.resume)?;
    tell(notify, Event::Scan(&summary(&mut scanner)))?;

    let pending = scanner.pending();
    let mut last_summary = Instant::now();
    let mut done = 0;
    while let Some(name) = scanner.step()? {
        done += 1;
        let task = format!("file {done} of {pending}, {name}");
        tell(notify, Event::Progress { task: &task, done: done as f64 / pending.max(done) as f64 })?;
        if last_summary.elapsed() >= SUMMARIES_APART {
            tell(notify, Event::Scan(&summary(&mut scanner)))?;
            last_summary = Instant::now();
        }
    }
    Ok(summary(&mut scanner))
}
