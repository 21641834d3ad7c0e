//! Takes messages, options, images, parts of the schema and words out of a captured request, while it still fails.

use serde_json::Value;
use vdiag_probe::{ChatRequest, MessagePart};
use vdiag_record::{Answer, Outcome, ReducedRequest, RequestSize, Subject, Trial};

use super::key::Identity;
use super::search::{SearchEvent, Searcher};
use super::{body, subset};
use crate::requests::curl;
use crate::requests::suspect::Suspect;
use crate::sending::controls;
use crate::{Error, Tester};

/// What the record calls the request that is left.
const FILE: &str = "request.json";
/// Lists and texts are cut no finer than into so many chunks at a time.
const CHUNKS_OF_A_LIST: usize = 16;
const CHUNKS_OF_A_TEXT: usize = 8;
const MOST_NEW_TRIALS: usize = 300;
/// A longer word is text without spaces, and is cut into characters.
const LONGEST_WORD: usize = 40;

struct Reducer<'a, 'search, 'tester> {
    search: &'a mut Searcher<'search>,
    tester: &'a mut Tester<'tester>,
    /// The smallest that has failed, and its trial.
    smallest: ChatRequest,
    failure: Option<Trial>,
    new_trials: usize,
}

impl Searcher<'_> {
    /// Gives the body of the smallest request that failed, as it was sent.
    pub(super) fn request(&mut self, tester: &mut Tester) -> Result<Option<String>, Error> {
        let whole = tester.replayed().filter(|_| tester.server().is_some()).cloned().ok_or_else(|| {
            Error::Invalid(
                "this search needs a server and a captured request; for an image there is `bisect region`".into(),
            )
        })?;
        self.begin(
            Identity { subject: Subject::Region, tester: Some(tester), inputs: Vec::new(), span: None },
            "request",
            0,
        )?;
        self.result.images = vec![whole.name.clone()];
        let before = size_of(&whole, tester);
        self.result.request = Some(ReducedRequest { after: before.clone(), before, ..ReducedRequest::default() });

        let repeats = self.repeats(true);
        let mut reducer = Reducer { search: self, tester, smallest: whole.clone(), failure: None, new_trials: 0 };
        for nth in 0..repeats {
            if reducer.fails_on_try(nth, "all", whole.clone())? {
                return reducer.reduce();
            }
        }
        Ok(None)
    }
}

impl Reducer<'_, '_, '_> {
    fn reduce(mut self) -> Result<Option<String>, Error> {
        // What one pass takes out may be what another needed to keep.
        let mut before = None;
        while before != self.smallest.captured_body() {
            before = self.smallest.captured_body();
            // A request that has lost its question lacks the expected text too, whatever the server does.
            if self.failure.as_ref().is_some_and(|failure| failure.outcome == Outcome::WrongAnswer) {
                self.take_out("options", 0, body::options)?;
                self.take_out("tools", 1, body::tools)?;
                continue;
            }
            self.take_out("messages", 1, body::messages)?;
            self.take_out("options", 0, body::options)?;
            self.take_out("parts", 0, body::parts)?;
            self.take_out("tools", 1, body::tools)?;
            for depth in 0..4 {
                self.take_out("properties", 0, |body| body::properties(body, depth))?;
            }
            self.replace_images()?;
            for text in 0..self.smallest.texts().count() {
                self.shorten(text)?;
            }
        }

        let server = self.failure.iter().flat_map(|trial| &trial.attempt.server).next().cloned().unwrap_or_default();
        let requests = self.tester.requests(&Suspect::Request(self.smallest.clone().into()))?;
        let Some(sent) = requests.iter().find(|request| request.is_suspect()) else { return Ok(None) };
        let (path, body) = curl::post(&server, sent);
        if let Some((reduced, config)) = self.search.result.request.as_mut().zip(self.tester.server()) {
            reduced.file = Some(FILE.into());
            reduced.curl = Some(curl::command(config, &server, path, FILE));
        }
        Ok(Some(self.tester.secrets.hide(&body)))
    }

    fn take_out(&mut self, what: &str, fewest: usize, find: impl Fn(&Value) -> Vec<String>) -> Result<(), Error> {
        let base = self.smallest.clone();
        let whole = base.captured_body().unwrap_or_default();
        let all = find(&whole);
        subset::minimise(all.len(), fewest, CHUNKS_OF_A_LIST, |kept| {
            let smaller = base.with_body(body::with_only(&whole, &all, kept));
            let smaller = smaller.map_err(|error| Error::Invalid(error.to_string()))?;
            self.fails(&format!("{} of {} {what}", kept.len(), all.len()), smaller)
        })
        .map(drop)
    }

    /// An image that must be there may still be any image, and then the user's need not be shared.
    fn replace_images(&mut self) -> Result<(), Error> {
        let base = self.smallest.clone();
        let good = self.tester.good_image().clone();
        let count = base.images().filter(|image| image.sha256 != good.sha256).count();
        subset::minimise(count, 0, CHUNKS_OF_A_LIST, |kept| {
            let mut smaller = base.clone();
            let own = smaller.images_mut().filter(|image| image.sha256 != good.sha256).enumerate();
            own.filter(|(index, _)| !kept.contains(index)).for_each(|(_, image)| *image = good.clone());
            self.fails(&format!("{} of {count} own images", kept.len()), smaller)
        })
        .map(drop)
    }

    fn shorten(&mut self, text: usize) -> Result<(), Error> {
        let base = self.smallest.clone();
        let words = base.texts().nth(text).unwrap_or_default().split_inclusive(char::is_whitespace);
        let words: Vec<&str> =
            words.flat_map(|word| word.split_inclusive(move |_| word.len() > LONGEST_WORD)).collect();
        subset::minimise(words.len(), 1, CHUNKS_OF_A_TEXT, |kept| {
            let mut smaller = base.clone();
            let parts = smaller.messages.iter_mut().flat_map(|message| &mut message.parts);
            if let Some(part) = parts.filter(|part| matches!(part, MessagePart::Text(_))).nth(text) {
                *part = MessagePart::Text(kept.iter().map(|&word| words[word]).collect());
            }
            self.fails(&format!("{} of {} words in text {}", kept.len(), words.len(), text + 1), smaller)
        })
        .map(drop)
    }

    fn fails(&mut self, label: &str, request: ChatRequest) -> Result<bool, Error> {
        self.fails_on_try(0, label, request)
    }

    /// If `request` fails as the whole one does, it is the smallest from now on. An earlier trial of it is not repeated.
    fn fails_on_try(&mut self, nth: usize, label: &str, request: ChatRequest) -> Result<bool, Error> {
        // The shape may be the cause, so the controls do not have it.
        let requests = controls::plain(&self.tester.requests(&Suspect::Request(request.clone().into()))?);
        let hash =
            requests.iter().find(|request| request.is_suspect()).and_then(|request| request.unsent().request.sha256);
        let is_of_it =
            |trial: &&Trial| trial.attempt.steps.iter().any(|step| step.is_suspect() && step.request.sha256 == hash);
        let trial = match self.search.result.trials.iter().filter(is_of_it).nth(nth) {
            Some(earlier) => earlier.clone(),
            None if self.search.is_cut_short => return Ok(false),
            None => self.send(label, requests)?,
        };
        let is_the_same = self
            .failure
            .as_ref()
            .is_none_or(|failure| error_of(failure) == error_of(&trial) || failure.outcome != trial.outcome);
        let has_lost_its_question = trial.outcome == Outcome::WrongAnswer
            && self.failure.as_ref().is_some_and(|failure| failure.outcome != trial.outcome);
        if trial.answer != Answer::Bad || !is_the_same || has_lost_its_question {
            return Ok(false);
        }
        self.search.result.request.iter_mut().for_each(|reduced| reduced.after = size_of(&request, self.tester));
        self.smallest = request;
        self.failure = Some(trial);
        Ok(true)
    }

    fn send(&mut self, label: &str, requests: Vec<ChatRequest>) -> Result<Trial, Error> {
        let attempt =
            self.tester.send(requests, &mut |activity| (self.search.notify)(SearchEvent::Activity(activity)))?;
        let has_started =
            attempt.steps.first().is_some_and(|step| step.is_suspect() || step.outcome == Outcome::Healthy);
        self.search.result.left_broken = self.tester.left_broken();
        self.new_trials += 1;
        self.search.is_cut_short = !has_started || self.new_trials == MOST_NEW_TRIALS;
        let index = self.search.add(label.into(), None, attempt, None)?;
        Ok(self.search.result.trials[index].clone())
    }
}

/// The words of a server's error. A request that has lost too much is refused too, but in other words.
fn error_of(trial: &Trial) -> Option<String> {
    let failed = trial.attempt.steps.iter().find(|step| matches!(step.outcome, Outcome::Crash | Outcome::Rejected))?;
    Some(failed.reply.as_ref()?.error.as_ref()?.chars().filter(|c| c.is_alphabetic()).take(40).collect())
}

fn size_of(request: &ChatRequest, tester: &Tester) -> RequestSize {
    RequestSize {
        messages: request.messages.len(),
        images: request.images().count(),
        own_images: request.images().filter(|image| image.sha256 != tester.good_image().sha256).count(),
        words: request.texts().map(|text| text.split_whitespace().count()).sum(),
        fields: request.unsent().request.options.into_keys().collect(),
    }
}
