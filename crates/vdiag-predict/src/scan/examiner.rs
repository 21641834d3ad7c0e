//! What a scan does with each image. A tower predicts; another crate sends them to a server.

use vdiag_image::ImageFile;
use vdiag_record::{Reason, Risk, Scan, Scanned, Worded};

use crate::{Error, TowerSession, why_unreadable};

pub trait Examiner {
    /// The result before any image. Its `key` covers all that bears on a row.
    fn blank_result(&self) -> Scan;

    /// What must also be the same for a scan to be resumed, and may differ between the machines of its shards.
    fn settings(&self) -> Option<String>;

    /// The row of `image`, less its name. One without a `sha256` is tried again by a resumed scan.
    ///
    /// `previous` is the row that it gave last, which a later image may show to be wrong.
    fn examine(&mut self, image: &ImageFile, previous: Option<&mut Scanned>) -> Result<Scanned, Error>;

    /// The row that every further image gets, if it can examine no more.
    fn halted(&self) -> Option<Scanned> {
        None
    }

    /// It follows the last image.
    fn finish(&mut self, _previous: &mut Scanned) -> Result<(), Error> {
        Ok(())
    }
}

impl Examiner for &TowerSession {
    fn blank_result(&self) -> Scan {
        Scan { tower: self.describe(self.options()), key: self.key(), ..Scan::default() }
    }

    fn settings(&self) -> Option<String> {
        self.tower().identity().settings_sha256.clone()
    }

    fn examine(&mut self, file: &ImageFile, _previous: Option<&mut Scanned>) -> Result<Scanned, Error> {
        use vdiag_tower::Error::{Checkpoint, Device, Image, OutOfMemory, Refused};
        let row = match self.screen(file) {
            Ok(image) => Scanned {
                size: Some(image.size),
                risk: Risk::of(&image),
                error: image.verdict.is_none().then(|| Reason::NonFiniteOutsideGemms.into()),
                ..Scanned::default()
            },
            // These are no fault of the image, so it stays pending.
            Err(error @ (Device(_) | Checkpoint(_) | Refused { .. })) => return Err(error.into()),
            // A resumed scan may have more.
            Err(error @ OutOfMemory(_)) => return Ok(unreadable(Worded::with_text(Reason::OutOfMemory, error))),
            Err(Image(error)) => unreadable(why_unreadable(&error)),
            Err(error) => unreadable(Reason::from(error.to_string()).into()),
        };
        Ok(Scanned { sha256: Some(file.sha256()), ..row })
    }
}

pub(super) fn unreadable(reason: Worded<Reason>) -> Scanned {
    Scanned { error: Some(reason), ..Scanned::default() }
}
