//! Narrows a failure down. `search` keeps the trials, and each subject decides what to try.

mod body;
mod follow;
mod key;
mod layers;
mod line;
mod region;
mod request;
mod search;
mod span;
mod subjects;
mod subset;

use vdiag_image::{ImageFile, RgbImage};
use vdiag_predict::TowerSession;
use vdiag_process::Secrets;
use vdiag_record::{Bisect, Origin, Record};

pub use self::follow::Follow;
use self::search::Searcher;
pub use self::search::{Effort, SearchEvent};
pub use self::subjects::SearchRange;
use crate::matrix::Experiment;
use crate::{Error, Plan, RunOptions, Tester};

/// What the record calls the image that a search for a region leaves.
const REDUCED: &str = "reduced.png";

/// What a search varies. Each image comes with its name.
pub enum BisectSubject<'a> {
    /// The values of `axis` in the file's order. `fixed` gives other axes one value each.
    Axis { plan: &'a Plan, axis: &'a str, fixed: &'a [(String, String)] },
    /// The length of the image's longer side, by default up to its own. The shape stays.
    Size { tester: Tester<'a>, image: (String, ImageFile), sides: SearchRange },
    /// The words of filler before the prompt. Without an image, a red circle is sent if the model takes one.
    Prompt { tester: Tester<'a>, image: Option<(String, ImageFile)>, words: SearchRange },
    /// The part of the image that is not blanked.
    Region { tester: Tester<'a>, image: (String, ImageFile) },
    /// The GEMMs that run in f32.
    Layers { session: &'a TowerSession, images: Vec<(String, ImageFile)> },
    /// The content and options of the captured request that `tester` has read.
    Request { tester: Tester<'a> },
}

/// What a search leaves for its caller to save, under the name that the record gives it.
pub enum Reduction {
    Image(RgbImage),
    /// A request's body.
    Request(String),
}

/// Goes on from a `saved` search, if there is one.
pub fn bisect(
    subject: BisectSubject,
    effort: Effort,
    saved: Option<Bisect>,
    options: &RunOptions,
    notify: &mut dyn FnMut(SearchEvent),
) -> Result<(Bisect, Option<Reduction>), Error> {
    let mut earlier = saved.unwrap_or_else(|| Bisect { origin: Origin::now(Vec::new()), ..Bisect::default() });
    // The key has the hash of the weights, and not that of the model's settings.
    let mut saved_towers = earlier.trials.iter().flat_map(|trial| &trial.attempt.tower);
    if let Some(model) = subject.session().map(|session| session.tower().identity())
        && saved_towers.any(|saved| saved.model.sha256 == model.sha256 && saved.model.differs_from(model))
    {
        return Err(Error::Stale(model.name.clone()));
    }
    earlier.origin.command = subject.secrets().hide_in_words(&options.command);
    earlier.images = subject.images().iter().map(|(name, _)| name.clone()).collect();
    earlier.complete = false;

    let mut search = Searcher { result: earlier, is_cut_short: false, has_new_trials: false, effort, options, notify };
    match subject.search(&mut search) {
        Ok(reduced) => Ok((Bisect { complete: !search.is_cut_short, ..search.result }, reduced)),
        Err(error) if search.has_new_trials => Err(error.with_partial(Record::Bisect(search.result))),
        Err(error) => Err(error),
    }
}

impl BisectSubject<'_> {
    fn secrets(&self) -> Secrets {
        match self {
            Self::Axis { plan, .. } => plan.secrets(),
            Self::Size { tester, .. }
            | Self::Prompt { tester, .. }
            | Self::Region { tester, .. }
            | Self::Request { tester } => tester.secrets.clone(),
            Self::Layers { .. } => Secrets::default(),
        }
    }

    fn session(&self) -> Option<&TowerSession> {
        match self {
            Self::Axis { .. } => None,
            Self::Size { tester, .. }
            | Self::Prompt { tester, .. }
            | Self::Region { tester, .. }
            | Self::Request { tester } => tester.session(),
            Self::Layers { session, .. } => Some(session),
        }
    }

    fn images(&self) -> &[(String, ImageFile)] {
        match self {
            Self::Axis { .. } | Self::Request { .. } => &[],
            Self::Size { image, .. } | Self::Region { image, .. } => std::slice::from_ref(image),
            Self::Prompt { image, .. } => image.as_slice(),
            Self::Layers { images, .. } => images,
        }
    }

    fn search(mut self, search: &mut Searcher) -> Result<Option<Reduction>, Error> {
        let Searcher { effort, options, .. } = *search;
        if let Self::Size { tester, .. }
        | Self::Prompt { tester, .. }
        | Self::Region { tester, .. }
        | Self::Request { tester } = &mut self
        {
            tester.write_logs_under(&options.out);
        }
        match self {
            Self::Axis { plan, axis, fixed } => {
                search.axis(&mut Experiment::new(plan, &options.out, &options.interrupt), axis, fixed)?;
            }
            Self::Size { mut tester, image: (_, file), sides } => {
                let (width, height) = file.decode()?.dimensions();
                search.size(&mut tester, &file, sides.span(width.max(height), effort)?)?;
            }
            Self::Prompt { mut tester, image, words } => {
                let span = words.span(SearchRange::USUAL_MOST_WORDS, effort)?;
                search.prompt(&mut tester, image.as_ref().map(|(_, file)| file), span)?;
            }
            Self::Region { mut tester, image: (_, file) } => {
                tester.refuse_an_expectation("a search for a region")?;
                return Ok(search.region(&mut tester, &file, REDUCED)?.map(Reduction::Image));
            }
            Self::Request { mut tester } => return Ok(search.request(&mut tester)?.map(Reduction::Request)),
            Self::Layers { session, images } => search.layers(session, &images)?,
        }
        Ok(None)
    }
}
