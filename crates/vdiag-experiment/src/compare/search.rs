//! Finds the smallest change with which a server agrees with its plainest configuration, and then the layer.

use vdiag_probe::servers;
use vdiag_probe::setting::Purpose;
use vdiag_record::comparison::{Agreement, Blamed, BlamedLayer, Difference, Grounds, Reference, ReferenceKind, Side};
use vdiag_record::{Ending, SettingId, Warning};

use super::candidates::{Candidate, all_of};
use super::comparer::{Comparer, is_out_of_time, narrowed_to};
use super::questions::Question;
use crate::error::Error;

pub(super) struct Search<'a, 'comparer> {
    comparer: &'a mut Comparer<'comparer>,
    /// The index of its reference.
    plainest: usize,
    /// From the plainest configuration, of the last that was asked everything and did not agree with it.
    to_explain: Difference,
}

enum Stop {
    OutOfTime,
    Failed(Error),
}

impl<'a, 'comparer> Search<'a, 'comparer> {
    pub(super) fn new(comparer: &'a mut Comparer<'comparer>, plainest: usize) -> Self {
        let to_explain = comparer.result.references[plainest].difference.clone();
        Self { comparer, plainest, to_explain }
    }

    /// `settings` are those of the plainest configuration, from the cheapest to keep.
    pub(super) fn run(mut self, settings: Vec<Candidate>) -> Result<(), Error> {
        match self.search(settings) {
            Ok(()) => {}
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::OutOfTime) => {
                self.comparer.result.ending = Ending::OutOfTime;
                if self.comparer.result.blamed.is_none() {
                    self.comparer.warn(Warning::SearchUnfinished);
                }
            }
        }
        Ok(())
    }

    fn search(&mut self, mut open: Vec<Candidate>) -> Result<(), Stop> {
        let plainest = self.plainest_side().clone();
        if !self.comparer.is_steady(&plainest, &self.the_worst(), None).map_err(Stop::Failed)? {
            return Ok(());
        }
        let mut needed: Vec<Candidate> = Vec::new();
        // A quantized cache is further off than noise without any fault, so it would hide what else matters.
        if open[0].setting.purpose == Purpose::Override {
            needed.push(open.remove(0));
            if self.confirms(&needed)? {
                self.put_it_down_to_the_cache(&needed);
                return Ok(());
            }
        }
        while !open.is_empty() {
            // The shortest run of the cheapest settings that is enough ends in one that is needed.
            let (mut too_few, mut enough) = (0, open.len());
            while enough - too_few > 1 {
                let middle = too_few.midpoint(enough);
                let settings = [&needed[..], &open[..middle]].concat();
                let side = self.sample(&settings, &self.the_worst())?;
                if self.add(ReferenceKind::Trial, &settings, side) { enough = middle } else { too_few = middle }
            }
            needed.push(open.remove(enough - 1));
            if self.confirms(&needed)? {
                self.blame(&needed);
                return self.find_the_layer(&needed);
            }
        }
        self.comparer.warn(Warning::NoSingleChange);
        Ok(())
    }

    /// The one question that a trial is asked.
    fn the_worst(&self) -> Vec<Question> {
        let key = self.to_explain.requests.first().map(|request| &request.key);
        self.comparer.questions.iter().filter(|question| Some(&question.key) == key).cloned().collect()
    }

    fn sample(&mut self, settings: &[Candidate], questions: &[Question]) -> Result<Side, Stop> {
        let side =
            self.comparer.try_a_change(&all_of(settings), questions, self.comparer.left()).map_err(Stop::Failed)?;
        if is_out_of_time(&side) { Err(Stop::OutOfTime) } else { Ok(side) }
    }

    fn plainest_side(&self) -> &Side {
        &self.comparer.result.references[self.plainest].side
    }

    fn against_the_plainest(&self, side: &Side) -> Difference {
        let plainest = Side { error: None, ..narrowed_to(self.plainest_side(), side) };
        self.comparer.difference(side, &plainest, None)
    }

    /// Returns whether `side` agrees with the plainest configuration.
    fn add(&mut self, kind: ReferenceKind, settings: &[Candidate], side: Side) -> bool {
        let found = self.against_the_plainest(&side);
        let is_far_nearer =
            found.mean_distance.zip(self.to_explain.mean_distance).is_some_and(|(now, before)| 3.0 * now.0 < before.0);
        let agrees = side.error.is_none()
            && match (found.verdict, found.grounds) {
                (Agreement::Same, _) => true,
                (Agreement::Unsure, Grounds::Distance) => is_far_nearer,
                // There was a failure, or nothing would be searched for, and it has gone.
                (Agreement::Unsure, Grounds::Texts | Grounds::Sampling) => {
                    self.to_explain.grounds != Grounds::Distance && side.failure().is_none()
                }
                _ => false,
            };
        let reference = self.comparer.reference(kind, settings, side);
        self.comparer.add(Reference { agrees_with_plainest: Some(agrees), ..reference });
        agrees
    }

    /// Asks every question.
    fn confirms(&mut self, settings: &[Candidate]) -> Result<bool, Stop> {
        let mut questions = self.comparer.questions.clone();
        questions.retain(|question| self.plainest_side().sample(&question.key).is_some());
        let side = self.sample(settings, &questions)?;
        let difference = self.against_the_plainest(&side);
        let agrees = self.add(ReferenceKind::Trial, settings, side);
        if !agrees && !difference.requests.is_empty() {
            self.to_explain = difference;
        }
        Ok(agrees)
    }

    /// The last reference has confirmed them.
    fn blame(&mut self, settings: &[Candidate]) {
        let result = &mut self.comparer.result;
        let last = result.references.len() - 1;
        if result.references[last].difference.verdict == Agreement::Differs {
            result.decisive = Some(last);
        }
        let first_plainer =
            settings.iter().find(|candidate| candidate.setting.purpose == Purpose::Plainer).unwrap_or(&settings[0]);
        result.blamed = Some(Blamed {
            setting: first_plainer.change.name().cloned().unwrap_or_default(),
            controls: settings.iter().map(|candidate| candidate.setting.id).collect(),
            change: all_of(settings),
            confirmed: result.references[last].side.failure().is_none(),
            ..Blamed::default()
        });
    }

    fn put_it_down_to_the_cache(&mut self, cache: &[Candidate]) {
        if self.to_explain.grounds != Grounds::Distance {
            return self.blame(cache);
        }
        let last = self.comparer.result.references.len() - 1;
        for index in [self.plainest, last] {
            let difference = &mut self.comparer.result.references[index].difference;
            difference.verdict = Agreement::Unsure;
            difference.grounds = Grounds::OtherFunction;
        }
        self.comparer.decide_by(last);
    }

    fn find_the_layer(&mut self, needed: &[Candidate]) -> Result<(), Stop> {
        let own = self.comparer.result.own.clone();
        let logged = |side: &Side, id: SettingId| side.logged.get(&id)?.parse::<u32>().ok();
        let ([cpu], Some(on_the_gpu), Some(layers)) =
            (needed, logged(&own, SettingId::GpuLayers), logged(&own, SettingId::Layers))
        else {
            return Ok(());
        };
        if cpu.setting.id != SettingId::GpuLayers || on_the_gpu == 0 {
            return Ok(());
        }
        let adapter = servers::of(own.server.kind.unwrap_or_default());
        // Each with the number of blocks among those layers. The user's own number is tried again, since large
        // batches no longer go to the GPU for the other layers.
        let mut agrees = (0, Some(0));
        let mut differs = (on_the_gpu + 1, None);
        while differs.0 - agrees.0 > 1 {
            let middle = agrees.0.midpoint(differs.0);
            let Some(change) = adapter.with_gpu_layers(middle) else { return Ok(()) };
            let settings = [Candidate { setting: cpu.setting, change, logged_as: Some(middle.to_string()) }];
            let side = self.sample(&settings, &self.the_worst())?;
            if logged(&side, SettingId::GpuLayers) != Some(middle) || side.error.is_some() {
                return Ok(());
            }
            let point = (middle, logged(&side, SettingId::GpuBlocks));
            if self.add(ReferenceKind::Layers, &settings, side) { agrees = point } else { differs = point }
        }
        // The last blocks go to the GPU first.
        let block =
            differs.1.filter(|&blocks| Some(blocks) > agrees.1).and_then(|blocks| layers.checked_sub(blocks + 1));
        if let Some(blamed) = &mut self.comparer.result.blamed
            && differs.0 <= on_the_gpu
        {
            blamed.layer = Some(BlamedLayer { most_that_agree: agrees.0, block });
        }
        Ok(())
    }
}
