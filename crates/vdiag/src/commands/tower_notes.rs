//! What is said on standard error while a tower is being opened.

use std::ops::ControlFlow;

use indicatif::DecimalBytes;
use vdiag_predict::Event;

use crate::output::note;
use crate::progress::Progress;

#[derive(Default)]
pub struct TowerNotes {
    download: Option<Progress>,
}

impl TowerNotes {
    /// Events of the job itself are left to its command.
    pub fn show(&mut self, event: &Event) -> ControlFlow<()> {
        if !matches!(event, Event::Downloading { .. } | Event::DownloadingTheRest { .. }) {
            self.download = None;
        }
        match *event {
            Event::Warning(warning) => note(&format!("warning: {warning}")),
            Event::Assuming(text) => note(text),
            Event::DeviceOpened { why_not_a_gpu: Some(reason), .. } => note(&format!("Using the CPU, since {reason}")),
            Event::DeviceOpened { device, .. } => {
                if let Some(gpu) = &device.gpu {
                    note(&format!("Using cuda:{}, {}, which passed its self-test", gpu.index, gpu.name));
                }
            }
            Event::Downloading { model, cache, fetched, total }
            | Event::DownloadingTheRest { model, cache, fetched, total } => {
                let part =
                    if matches!(event, Event::Downloading { .. }) { "vision tensors" } else { "shards and settings" };
                let done = fetched as f64 / total as f64;
                let progress = self.download.get_or_insert_with(|| {
                    let verb = if fetched > 0 { "Resuming the download of" } else { "Downloading" };
                    note(&format!("{verb} the {part} of {model} ({}) to {}", DecimalBytes(total), cache.display()));
                    Progress::new(done)
                });
                progress.set_task(&format!("{} of {}", DecimalBytes(fetched), DecimalBytes(total)));
                progress.set(done);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
