//! What a job tells its caller while it runs.

use std::ops::ControlFlow;
use std::path::Path;

use vdiag_record::{Activations, Candidate, Device, Image, Scan};

use crate::Error;

/// Gets each event. With `Break`, the job ends as soon as it can.
pub type Notify<'a> = dyn FnMut(Event) -> ControlFlow<()> + 'a;

/// Gets each amount of a tower's work as it is done. With `Break`, the tower stops.
pub type Progress<'a> = dyn FnMut(f64) -> ControlFlow<()> + 'a;

pub enum Event<'a> {
    Warning(&'a str),
    /// What a prediction is for, and which of that nobody asked for. It comes before any download or work.
    Assuming(&'a str),
    /// `why_not_a_gpu` is set if `auto` took the CPU.
    DeviceOpened {
        device: &'a Device,
        why_not_a_gpu: Option<&'a str>,
    },
    /// The amounts are in bytes.
    Downloading {
        model: &'a str,
        cache: &'a Path,
        fetched: u64,
        total: u64,
    },
    /// The same for the files of a model that do not hold its tower. A repair needs them to write a whole checkpoint.
    DownloadingTheRest {
        model: &'a str,
        cache: &'a Path,
        fetched: u64,
        total: u64,
    },
    /// All input has been checked, and the long work begins.
    Ready,
    /// `done` is the fraction of the whole job.
    Progress {
        task: &'a str,
        done: f64,
    },
    /// A wide lane has settled this image's verdict, while the others have yet to end. It has no `lanes`.
    Settled(&'a Image),
    /// The result so far: before the first image, and then after each.
    Activations(&'a Activations),
    /// The result so far: at the start, and then twice a minute. Each image is in the journal at once.
    Scan(&'a Scan),
    /// A pattern that a hunt has tried.
    Candidate(&'a Candidate),
    /// A repair is about to run the old or the new weights on an image.
    Repairing {
        image: &'a str,
        is_new_file: bool,
    },
}

pub(crate) fn tell(notify: &mut Notify, event: Event) -> Result<(), Error> {
    if notify(event).is_break() { Err(Error::STOPPED) } else { Ok(()) }
}
