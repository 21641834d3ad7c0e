//! One tower on each image, under each engine, on each kind of hardware.

use std::collections::HashMap;
use std::rc::Rc;

use vdiag_image::{ImageFile, Size};
use vdiag_record::{Activations, Image};
use vdiag_tower::{Options, Tower};

use crate::event::tell;
use crate::tokens::decode;
use crate::{AnyBackend, Error, Event, Notify, TowerSession};

pub(super) struct Passes<'a> {
    /// One for each kind of hardware.
    sessions: Vec<TowerSession>,
    engines: Vec<Options>,
    runs_every_lane: bool,
    /// By hardware first, so that one set of prepared weights is kept at a time.
    all: Vec<Pass<'a>>,
}

struct Pass<'a> {
    session: usize,
    input: &'a (String, ImageFile),
    engine: usize,
    /// An earlier pass that comes out the same.
    same_as: Option<usize>,
    work: f64,
}

/// For the progress of a whole job.
pub(super) struct Work {
    done: f64,
    total: f64,
}

impl Work {
    pub(super) fn of<'a>(towers: impl Iterator<Item = &'a Passes<'a>>) -> Self {
        let distinct = towers.flat_map(|passes| &passes.all).filter(|pass| pass.same_as.is_none());
        Self { done: 0.0, total: distinct.map(|pass| pass.work).sum() }
    }
}

impl<'a> Passes<'a> {
    pub(super) fn plan(
        tower: Tower,
        inputs: &'a [(String, ImageFile)],
        engines: Vec<Options>,
        backends: &[Rc<AnyBackend>],
        runs_every_lane: bool,
    ) -> Result<Self, Error> {
        let tower = Rc::new(tower);
        let hardware = Vec::from_iter(backends.iter().map(|backend| backend.architecture()));
        let mut pairs = Vec::new();
        for input in inputs {
            for (engine, options) in engines.iter().enumerate() {
                let pixels = decode(tower.model(), input, options)?;
                pairs.push((input, engine, Size::of(&pixels), tower.fingerprints(&pixels, options, &hardware)?));
            }
        }
        let (mut all, mut first_with) = (Vec::new(), HashMap::new());
        for (session, backend) in backends.iter().enumerate() {
            for &(input, engine, size, ref fingerprints) in &pairs {
                let first = *first_with.entry(fingerprints[session]).or_insert(all.len());
                let (same_as, work) =
                    ((first < all.len()).then_some(first), backend.work(&tower, size, &engines[engine])?);
                all.push(Pass { session, input, engine, same_as, work });
            }
        }
        let sessions = backends.iter().map(|backend| TowerSession::new(tower.clone(), backend.clone())).collect();
        Ok(Self { sessions, engines, runs_every_lane, all })
    }

    pub(super) fn tower(&self) -> &Tower {
        self.sessions[0].tower()
    }

    /// With every pass listed as not measured.
    pub(super) fn empty_record(&self) -> Activations {
        let mut result = self.sessions[0].empty_record(&self.engines);
        result.not_measured = self.all.iter().map(|pass| result.title(&self.named(pass, Image::default()))).collect();
        result
    }

    fn named(&self, pass: &Pass, measured: Image) -> Image {
        let (path, file) = pass.input;
        Image {
            path: path.clone(),
            sha256: file.sha256(),
            dpi: file.dpi(),
            engine: self.engines[pass.engine].engine.as_ref().expect("a gate names each engine").name().into(),
            hardware: Some(self.sessions[pass.session].backend().architecture().name().into()),
            same_as: pass.same_as,
            ..measured
        }
    }

    pub(super) fn run(&self, result: &mut Activations, work: &mut Work, notify: &mut Notify) -> Result<(), Error> {
        for (index, pass) in self.all.iter().enumerate() {
            let measured = match pass.same_as {
                Some(earlier) => Image { lanes: Default::default(), preview: None, ..result.images[earlier].clone() },
                None => self.measure(pass, &result.not_measured[0], work, notify)?,
            };
            result.images.push(self.named(pass, measured));
            result.not_measured.remove(0);
            tell(notify, Event::Activations(result))?;
            if self.all.get(index + 1).is_none_or(|next| next.session != pass.session) {
                self.sessions[pass.session].backend().drop_weights();
            }
        }
        Ok(())
    }

    fn measure(&self, pass: &Pass, task: &str, work: &mut Work, notify: &mut Notify) -> Result<Image, Error> {
        let (session, options) = (&self.sessions[pass.session], &self.engines[pass.engine]);
        let pixels = decode(self.tower().model(), pass.input, options)?;
        let end = work.done + pass.work;
        let mut progress = |amount: f64| {
            work.done = end.min(work.done + amount);
            notify(Event::Progress { task, done: work.done / work.total })
        };
        let run = if self.runs_every_lane { TowerSession::run } else { TowerSession::screen_pixels };
        let image = run(session, &pixels, options, &mut progress)?;
        work.done = end;
        Ok(image)
    }
}
