//! Stores the GEMMs that are at risk in a wide type, and runs the tower on the new file until that is clean.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;
use vdiag_checkpoint::{Hub, Stored, temporary_in};
use vdiag_image::ImageFile;
use vdiag_record::{Activations, Image, Repair, Status, Verdict};
use vdiag_tower::{Model, Tower};

use crate::event::tell;
use crate::session::to_the_end;
use crate::{Error, Event, Notify, TowerSession};

impl TowerSession {
    /// The core of [`repair`](crate::repair()), which checks `output` first and writes what Ollama needs.
    ///
    /// `output` appears only once it has been tested, and not at all if no stored type would help.
    pub fn promote(
        &self,
        images: &[(String, ImageFile)],
        stored: Stored,
        output: &Path,
        notify: &mut Notify,
    ) -> Result<Repair, Error> {
        let source = self.tower();
        let checkpoint = source.model().checkpoint();
        let unwritable = |error: io::Error| Error::file(output, format!("cannot be written: {error}"));
        let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        temporary_in(folder).map_err(unwritable)?;

        let before = measure(self, images, false, notify)?;
        let mut after = before.clone();
        let mut written: Option<NamedTempFile> = None;
        let mut promotions = Promotions::default();
        while promotions.update(source, &at_risk(&after)) {
            drop(written.take());
            if promotions.promoted.is_empty() {
                after = before.clone();
                break;
            }
            let file = written.insert(temporary_in(folder).map_err(unwritable)?);
            let widened = checkpoint.write_widened(&promotions.tensors(source), stored, file.as_file_mut());
            widened.map_err(vdiag_tower::Error::from)?;
            let tower = Model::find(&file.path().to_string_lossy(), &Hub::from_env())?.load(&mut |_, _| {})?;
            after = measure(&self.with_tower(tower), images, true, notify)?;
            after.model.name = output.display().to_string();
        }

        let gemms = source.gemms().map(|(gemm, _)| gemm);
        let mut result = Repair {
            stored_as: stored.name().into(),
            promote: gemms.filter(|gemm| promotions.promoted.contains(gemm)).map(Into::into).collect(),
            tensors: promotions.tensors(source),
            beyond_repair: at_risk(&after),
            clean: after.images.iter().all(|image| image.verdict == Some(Verdict::Safe)),
            before,
            after,
            ..Repair::default()
        };
        if let Some(file) = written {
            let length = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
            result.bytes_added = length(file.path()).saturating_sub(checkpoint.gguf_file().map_or(0, length));
            file.as_file().sync_all().map_err(unwritable)?;
            file.persist(output).map_err(|error| unwritable(error.error))?;
            result.output = Some(output.display().to_string());
        }
        Ok(result)
    }
}

/// The names of GEMMs.
#[derive(Default)]
struct Promotions<'a> {
    promoted: BTreeSet<&'a str>,
    /// Still at risk in a wide type, since the engine does not follow the file there.
    unfixable: BTreeSet<&'a str>,
}

impl<'a> Promotions<'a> {
    /// Promotes what is at risk, and puts back what that did not help. Returns whether the file would change.
    fn update(&mut self, tower: &'a Tower, at_risk: &[String]) -> bool {
        let earlier = self.promoted.clone();
        for (gemm, _) in tower.gemms().filter(|(gemm, _)| at_risk.iter().any(|place| place == gemm)) {
            if self.promoted.remove(gemm) {
                self.unfixable.insert(gemm);
            } else if !self.unfixable.contains(gemm) {
                self.promoted.insert(gemm);
            }
        }
        self.promoted != earlier
    }

    /// One tensor may hold the weights of several GEMMs.
    fn tensors(&self, tower: &Tower) -> Vec<String> {
        let promoted = tower.gemms().filter(|(gemm, _)| self.promoted.contains(gemm));
        let tensors: BTreeSet<&str> = promoted.flat_map(|(_, tensors)| tensors).collect();
        tensors.into_iter().map(Into::into).collect()
    }
}

fn measure(
    session: &TowerSession,
    images: &[(String, ImageFile)],
    is_new_file: bool,
    notify: &mut Notify,
) -> Result<Activations, Error> {
    let options = session.options();
    let mut result = session.empty_record(std::slice::from_ref(options));
    for (name, file) in images {
        tell(notify, Event::Repairing { image: name, is_new_file })?;
        let pixels = session.tower().model().decode(file, options)?;
        let image = session.run(&pixels, options, &mut to_the_end).map_err(|error| match error {
            vdiag_tower::Error::Device(_) => error.into(),
            _ => Error::file(name, error),
        })?;
        result.images.push(Image { path: name.clone(), sha256: file.sha256(), ..image });
    }
    Ok(result)
}

/// The places that overflow or are marginal for any image.
fn at_risk(run: &Activations) -> Vec<String> {
    let mut places: Vec<String> = Vec::new();
    for place in run.images.iter().flat_map(|image| &image.headroom) {
        if place.status > Status::Fits && !places.contains(&place.gemm) {
            places.push(place.gemm.clone());
        }
    }
    places
}
