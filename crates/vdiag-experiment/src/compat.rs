//! Released items, as thin wrappers around what replaced them.
#![allow(deprecated)]

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use serde_json::Value;
use vdiag_checkpoint::Stored;
use vdiag_image::{ImageFile, RgbImage, Size};
use vdiag_predict::{AnyBackend, DeviceOptions, PatternSpec, TowerSession};
pub use vdiag_predict::{Budget, Device, Shard, ranked_rows};
use vdiag_probe::Interrupt;
use vdiag_record::printed::PlannedCell;
use vdiag_record::{self as record, Bisect, Candidate, Hunt, Origin, Repair, Scan, Step};
use vdiag_tower::{Architecture, Engine, Options, Tower};

use crate::bisect::Searcher;
use crate::{Effort, Error, Event, Experiment, JobEvent, Plan, RunOptions, Span, Tester, find_trigger};

#[deprecated(note = "use vdiag_predict::DeviceOptions")]
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Choice {
    pub device: Device,
    pub emulate: Option<Architecture>,
    pub exact: bool,
    pub cublas: Option<PathBuf>,
}

impl Choice {
    pub fn open(&self) -> Result<Machine, Error> {
        let mut options = DeviceOptions::default();
        options.device = self.device;
        options.emulate = self.emulate;
        options.exact = self.exact;
        options.cublas = self.cublas.clone();
        // A program written for the release does not expect to lose memory to a cache.
        options.weight_cache = Some(0);
        Ok(Machine(AnyBackend::open(&options)?))
    }
}

#[deprecated(note = "use vdiag_predict::AnyBackend")]
pub struct Machine(AnyBackend);

impl Machine {
    pub fn why_not_a_card(&self) -> Option<&vdiag_cuda::Error> {
        self.0.why_not_a_gpu()
    }

    pub fn device(&self) -> record::Device {
        self.0.device()
    }

    pub fn architecture(&self) -> Architecture {
        self.0.architecture()
    }

    pub fn check_options(&self, tower: &Tower, options: &Options) -> Result<(), vdiag_tower::Error> {
        self.0.check_options(tower, options)
    }

    pub fn work(&self, tower: &Tower, size: Size, options: &Options) -> Result<f64, vdiag_tower::Error> {
        self.0.work(tower, size, options)
    }

    pub fn run(
        &self,
        tower: &Tower,
        image: &RgbImage,
        options: &Options,
        progress: &mut dyn FnMut(f64),
    ) -> Result<record::Image, vdiag_tower::Error> {
        self.0.run(tower, image, options, &mut |work| {
            progress(work);
            ControlFlow::Continue(())
        })
    }
}

#[deprecated(note = "use vdiag_predict::TowerSession")]
pub struct Bench(TowerSession);

impl Bench {
    pub fn new(tower: Tower, machine: Machine, options: Options) -> Result<Self, Error> {
        Ok(Self(TowerSession::new(tower, machine.0).with_options(options)?))
    }
}

#[deprecated(note = "use vdiag_predict::scan")]
pub struct Scanner<'a>(vdiag_predict::Scanner<'a>);

impl<'a> Scanner<'a> {
    pub fn new(bench: &'a Bench, folder: &Path, shard: Shard, out: &Path, resumes: bool) -> Result<Self, Error> {
        let mut options = vdiag_predict::ScanOptions::new(folder, out);
        options.shard = shard;
        options.resume = resumes;
        Ok(Self(vdiag_predict::Scanner::new(&bench.0, &options)?))
    }

    pub fn pending(&self) -> usize {
        self.0.pending()
    }

    pub fn step(&mut self) -> Result<Option<String>, Error> {
        Ok(self.0.step()?)
    }

    pub fn result(&mut self) -> Scan {
        self.0.result()
    }
}

#[deprecated(note = "use vdiag_predict::find_engine")]
pub fn find_engine(name: &str, folder: &Path) -> Result<Engine, Error> {
    Ok(vdiag_predict::find_engine(name, folder)?)
}

#[deprecated(note = "use vdiag_predict::PatternSpec::built_in")]
pub fn built_in_patterns() -> Result<Vec<(String, ImageFile)>, Error> {
    Ok(PatternSpec::built_in()?)
}

#[deprecated(note = "use vdiag_predict::repair")]
pub fn repair(
    bench: &Bench,
    images: &[(String, ImageFile)],
    stored: Stored,
    output: &Path,
    on_image: &mut dyn FnMut(&str, bool),
) -> Result<Repair, Error> {
    Ok(bench.0.promote(images, stored, output, &mut |event| {
        if let vdiag_predict::Event::Repairing { image, is_new_file } = event {
            on_image(image, is_new_file);
        }
        ControlFlow::Continue(())
    })?)
}

#[deprecated(note = "use find_trigger")]
pub fn hunt(
    bench: &Bench,
    budget: Budget,
    server: Option<&mut Tester>,
    interrupt: &Interrupt,
    on_try: &mut dyn FnMut(&Candidate),
) -> Result<(Hunt, RgbImage), Error> {
    let options = RunOptions { interrupt: interrupt.clone(), ..RunOptions::new(".") };
    let (result, pixels) = find_trigger(&bench.0, budget, server, &options, &mut |event| {
        if let JobEvent::Candidate(candidate) = event {
            on_try(candidate);
        }
    })?;
    Ok((Hunt { origin: Origin::default(), file: None, ..result }, pixels))
}

impl<'a> Tester<'a> {
    #[deprecated(note = "use Tester::on_session")]
    pub fn on_tower(bench: &'a Bench, notify: &'a mut dyn FnMut(Event)) -> Self {
        Self::on_session(&bench.0, &Interrupt::default(), notify)
    }
}

#[deprecated(note = "use bisect")]
pub struct Search<'a>(Searcher<'a>);

impl<'a> Search<'a> {
    pub fn new(earlier: Bisect, effort: Effort, on_trial: &'a mut dyn FnMut(&Bisect) -> Result<(), Error>) -> Self {
        Self(Searcher::new(earlier, effort, on_trial))
    }

    pub fn axis(
        mut self,
        experiment: &mut Experiment,
        axis: &str,
        fixed: &[(String, String)],
        notify: &mut dyn FnMut(Event),
    ) -> Result<Bisect, Error> {
        self.0.axis(experiment, axis, fixed, notify).map(|()| self.0.finish())
    }

    pub fn size(mut self, tester: &mut Tester, image: &ImageFile, sides: Span) -> Result<Bisect, Error> {
        self.0.size(tester, image, sides).map(|()| self.0.finish())
    }

    pub fn prompt(mut self, tester: &mut Tester, image: Option<&ImageFile>, words: Span) -> Result<Bisect, Error> {
        self.0.prompt(tester, image, words).map(|()| self.0.finish())
    }

    pub fn region(
        mut self,
        tester: &mut Tester,
        image: &ImageFile,
        file: &str,
    ) -> Result<(Bisect, Option<RgbImage>), Error> {
        self.0.region(tester, image, file).map(|reduced| (self.0.finish(), reduced))
    }

    pub fn layers(mut self, bench: &Bench, images: &[(String, ImageFile)]) -> Result<Bisect, Error> {
        self.0.layers(&bench.0, images, &Interrupt::default()).map(|()| self.0.finish())
    }
}

#[deprecated(note = "use Plan::dry_run")]
#[non_exhaustive]
pub struct Rehearsal {
    pub axes: BTreeMap<String, Value>,
    pub env: BTreeMap<String, Option<String>>,
    pub commands: Vec<(&'static str, Vec<String>)>,
    pub url: Option<String>,
    pub tower: Option<String>,
    pub steps: Vec<Step>,
    pub check: Option<&'static str>,
}

impl Plan {
    #[deprecated(note = "use Plan::dry_run")]
    pub fn rehearse(&self) -> impl Iterator<Item = Rehearsal> {
        self.cells.iter().map(|cell| {
            let PlannedCell { axes, env, commands, url, tower, check, .. } = cell.dry_run();
            let commands = commands.into_iter().map(|planned| (planned.purpose, planned.command)).collect();
            Rehearsal { axes, env, commands, url, tower, steps: cell.shown_steps(), check }
        })
    }
}
