//! Runs the old or the new weights over a repair's images.

use std::collections::HashSet;
use std::path::Path;

use vdiag_checkpoint::Hub;
use vdiag_image::{ImageFile, Size};
use vdiag_record::{Activations, Image, Repair, Status, Verdict};
use vdiag_tower::{Model, Options};

use super::methods::methods_for;
use crate::backend::Outputs;
use crate::event::tell;
use crate::tokens::decode;
use crate::{Error, Event, Notify, TowerSession};

pub(super) struct Trial<'a> {
    pub(super) session: &'a TowerSession,
    engines: Vec<Options>,
    /// Each image with the index of an engine, but for those that would come out as an earlier one does.
    passes: Vec<(&'a (String, ImageFile), usize)>,
}

/// Gets what the f32 lane gives in each pass in turn.
type Sink<'a> = dyn FnMut(Outputs) -> Result<(), Error> + 'a;

impl<'a> Trial<'a> {
    pub(super) fn new(
        session: &'a TowerSession,
        images: &'a [(String, ImageFile)],
        mut engines: Vec<Options>,
    ) -> Result<Self, Error> {
        let (tower, mut passes) = (session.tower(), Vec::new());
        engines.iter_mut().for_each(|options| options.lanes = TowerSession::DECIDING_LANES.into());
        for image @ (name, _) in images {
            let mut seen = HashSet::new();
            for (index, options) in engines.iter().enumerate() {
                let pixels = decode(tower.model(), image, options)?;
                let hashes = tower.fingerprints(&pixels, options, &[session.backend().architecture()]);
                passes.extend(seen.insert(hashes.map_err(about(name))?).then_some((image, index)));
            }
        }
        // The new weights lie elsewhere, and must get the same engine.
        engines.iter_mut().for_each(|options| _ = options.engine.get_or_insert_with(|| tower.model().usual_engine()));
        Ok(Self { session, engines, passes })
    }

    pub(super) fn old_weights(&self, notify: &mut Notify, sink: &mut Sink) -> Result<Activations, Error> {
        let run = self.run(self.session, false, notify, sink)?;
        Ok(Activations { repairs: Some(methods_for(self.session.tower(), &run)), ..run })
    }

    /// They are loaded from `path` as any model is, and called `name`.
    pub(super) fn new_weights(
        &self,
        path: &Path,
        name: &Path,
        notify: &mut Notify,
        sink: &mut Sink,
    ) -> Result<Activations, Error> {
        let tower = Model::find(&path.to_string_lossy(), &Hub::from_env())?.load(&mut |_, _| {})?;
        let mut run = self.run(&self.session.with_tower(tower), true, notify, sink)?;
        run.model.name = name.display().to_string();
        Ok(run)
    }

    fn run(
        &self,
        session: &TowerSession,
        is_new_file: bool,
        notify: &mut Notify,
        sink: &mut Sink,
    ) -> Result<Activations, Error> {
        let mut result = session.empty_record(&self.engines);
        for &((name, file), engine) in &self.passes {
            let options = &self.engines[engine];
            tell(notify, Event::Repairing { image: name, is_new_file })?;
            let pixels = session.tower().model().decode(file, options)?;
            let total = session.backend().work(session.tower(), Size::of(&pixels), options).map_err(about(name))?;
            let mut done = 0.0;
            let ran = session.run_with_outputs(&pixels, options, &mut |work| {
                done += work / total;
                notify(Event::Progress { task: name, done })
            });
            let (image, outputs) = ran.map_err(about(name))?;
            sink(outputs)?;
            result.images.push(Image { path: name.clone(), sha256: file.sha256(), dpi: file.dpi(), ..image });
        }
        Ok(result)
    }
}

fn about(image: &str) -> impl Fn(vdiag_tower::Error) -> Error {
    move |error| match error {
        vdiag_tower::Error::Device(_) | vdiag_tower::Error::Stopped => error.into(),
        _ => Error::file(image, error),
    }
}

/// The places that overflow or are marginal for any image.
pub(super) fn at_risk(run: &Activations) -> Vec<String> {
    let mut places: Vec<String> = Vec::new();
    for place in run.images.iter().flat_map(|image| &image.headroom) {
        if place.status > Status::Fits && !places.contains(&place.gemm) {
            places.push(place.gemm.clone());
        }
    }
    places
}

/// A record that says no more than the two runs do.
pub(super) fn compared(before: Activations, after: Activations) -> Repair {
    let unexplained_error = after.images.iter().filter_map(Image::unexplained_error).max_by(|a, b| a.0.total_cmp(&b.0));
    let clean = unexplained_error.is_none() && after.images.iter().all(|image| image.verdict == Some(Verdict::Safe));
    Repair { beyond_repair: at_risk(&after), unexplained_error, clean, before, after, ..Repair::default() }
}
