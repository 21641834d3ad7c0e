//! Runs a tower's lanes over images, under each engine.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::path::PathBuf;

use vdiag_checkpoint::{Hub, HubError};
use vdiag_image::{ImageFile, Size};
use vdiag_record::{Activations, Image, Origin, Record, StandIn};
use vdiag_tower::{DEFAULT_MODEL, Model, Options, Tower};

use crate::assumptions::announce;
use crate::event::tell;
use crate::options::{load, open_device};
use crate::tokens::{decode, measurable_sizes};
use crate::{AnyBackend, Error, Event, Notify, TowerOptions, TowerSession, read_images, repair};

/// It runs where no model was named and the hub withholds the default. Its figures get no verdict.
pub const FALLBACK_MODEL: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";

/// What is to be run.
struct Passes<'a> {
    inputs: &'a [(String, ImageFile)],
    engines: Vec<Options>,
    /// Of each input under each engine in turn.
    sizes: Vec<Image>,
    fallback_for: Option<StandIn>,
}

/// The record's `command` is left empty.
pub fn activations(images: &[PathBuf], options: &TowerOptions, notify: &mut Notify) -> Result<Activations, Error> {
    let Origin { version, started, .. } = Origin::now(Vec::new());
    let inputs = read_images(images, options.resolution)?;
    let backend = open_device(&options.device.for_passes(inputs.len() * options.for_each_engine().len()), notify)?;
    let (tower, passes) = load_or_fall_back(options, &inputs, &backend, notify)?;
    let session = TowerSession::new(tower, backend);
    let mut total_work = 0.0;
    for (_, options, Image { size: [width, height], .. }) in passes.iter() {
        total_work += session.backend().work(session.tower(), Size::new(*width, *height), options)?;
    }
    tell(notify, Event::Ready)?;

    let mut result = Activations { version, started, ..session.empty_record(&passes.engines) };
    result.model.stand_in_for = passes.fallback_for.clone();
    tell(notify, Event::Activations(&result))?;
    result.not_measured = passes.sizes.iter().map(|image| result.title(image)).collect();
    let outcome = measure(&session, &passes, total_work, &mut result, notify);
    if outcome.is_ok() {
        result.repairs = Some(repair::methods_for(session.tower(), &result));
    }
    whole_or_partial(result, outcome)
}

/// A job that fails midway keeps the images that it had finished.
pub(crate) fn whole_or_partial(result: Activations, outcome: Result<(), Error>) -> Result<Activations, Error> {
    match outcome {
        Ok(()) => Ok(result),
        Err(cause) if result.images.is_empty() => Err(cause),
        Err(cause) => Err(Error::Unfinished { cause: cause.into(), partial: Record::Activations(result).into() }),
    }
}

fn measure(
    session: &TowerSession,
    passes: &Passes,
    total_work: f64,
    result: &mut Activations,
    notify: &mut Notify,
) -> Result<(), Error> {
    let mut work_done = 0.0;
    for (input, options, sizes) in passes.iter() {
        let task = result.title(sizes);
        let pixels = decode(session.tower().model(), input, options)?;
        let (shared, answer) = (RefCell::new(&mut *notify), Cell::new(ControlFlow::Continue(())));
        let mut settled = |image: &Image| {
            if passes.fallback_for.is_none() {
                let named = Image { path: sizes.path.clone(), engine: sizes.engine.clone(), ..image.clone() };
                answer.set(shared.borrow_mut()(Event::Settled(&named)));
            }
        };
        let measured = session.run_with_an_early_verdict(&pixels, options, &mut settled, &mut |work| {
            answer.get()?;
            work_done += work;
            shared.borrow_mut()(Event::Progress { task: &task, done: (work_done / total_work).min(1.0) })
        })?;
        let mut image = Image { path: sizes.path.clone(), sha256: sizes.sha256.clone(), dpi: sizes.dpi, ..measured };
        if passes.fallback_for.is_some() {
            image = Image { verdict: None, first_overflow: None, contained: None, ..image };
        }
        result.images.push(image);
        result.not_measured.remove(0);
        tell(notify, Event::Activations(result))?;
    }
    Ok(())
}

impl Passes<'_> {
    fn iter(&self) -> impl Iterator<Item = (&(String, ImageFile), &Options, &Image)> {
        let pairs = self.inputs.iter().flat_map(|input| self.engines.iter().map(move |options| (input, options)));
        pairs.zip(&self.sizes).map(|((input, options), sizes)| (input, options, sizes))
    }
}

fn load_or_fall_back<'a>(
    options: &TowerOptions,
    inputs: &'a [(String, ImageFile)],
    backend: &AnyBackend,
    notify: &mut Notify,
) -> Result<(Tower, Passes<'a>), Error> {
    let attempt = |name: &str, fallback_for: Option<StandIn>, notify: &mut Notify| {
        let model = Model::find(name, &Hub::from_env())?;
        let mut engines = options.engines_for(&model).0;
        for options in &mut engines {
            options.single_tile |= fallback_for.is_some();
        }
        // Every image is checked before a download begins.
        let sizes = measurable_sizes(&model, inputs, &engines, notify)?;
        announce(&model, &engines, Some(backend), options, notify)?;
        Ok((load(model, notify)?, Passes { inputs, engines, sizes, fallback_for }))
    };
    let error = match attempt(options.model.as_deref().unwrap_or(DEFAULT_MODEL), None, notify) {
        Err(error) if options.model.is_none() => error,
        loaded => return loaded,
    };
    let Some(reason) = why_withheld(&error) else { return Err(error) };
    tell(notify, Event::Warning(&format!("{error}. Trying {FALLBACK_MODEL} as a stand-in.")))?;
    attempt(FALLBACK_MODEL, Some(StandIn { model: DEFAULT_MODEL.into(), reason }), notify)
}

/// `None` unless it is the hub that would not give the model.
fn why_withheld(error: &Error) -> Option<String> {
    let Error::Tower(vdiag_tower::Error::Checkpoint(vdiag_checkpoint::Error::Hub { reason, .. })) = error else {
        return None;
    };
    (!matches!(reason, HubError::Cache { .. } | HubError::RateLimited { .. })).then(|| reason.to_string())
}
