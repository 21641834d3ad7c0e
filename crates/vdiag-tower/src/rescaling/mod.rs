//! Chooses powers of two that bring a tower's values under the margin and leave its function as it is.

mod demands;

use std::collections::{BTreeMap, BTreeSet};

use vdiag_checkpoint::{Draft, Tensor};
use vdiag_record::{Activations, F16Value, Lowered, Obstacle, Rescaled, ScaledEpsilon, ScaledTensor, Status};

use self::demands::{Demand, Wired};
use crate::metadata::Metadata;
use crate::wiring::{Level, STREAM, Wiring};
use crate::{Error, Tower};

/// The factors that have been chosen for one tower. At first all are 1.
pub struct Rescaling<'a> {
    tower: &'a Tower,
    wiring: Wiring<'a>,
    /// By the number of the factor.
    chosen: BTreeMap<usize, Chosen>,
    /// Factors that lower one value at risk only by raising another.
    abandoned: BTreeSet<usize>,
    obstacles: BTreeMap<String, Obstacle>,
}

#[derive(Clone, PartialEq)]
struct Chosen {
    exponent: i32,
    /// The value that called for it.
    place: String,
    part: F16Value,
}

impl<'a> Rescaling<'a> {
    pub fn new(tower: &'a Tower) -> Self {
        let mut wiring = Wiring::default();
        tower.weights.wire(&mut wiring);
        Self { tower, wiring, chosen: BTreeMap::new(), abandoned: BTreeSet::new(), obstacles: BTreeMap::new() }
    }

    /// Lowers what is at risk in `run`, which was made with the factors so far. Returns whether any has changed.
    ///
    /// An overflow can hide the bound on a GEMM's sums, so the next run may call for more.
    pub fn lower(&mut self, run: &Activations) -> Result<bool, Error> {
        let (wired, mut demands) =
            (Wired { wiring: &self.wiring, exponent: &|level| self.exponent(level) }, Vec::new());
        for image in run.images.iter().filter(|image| image.same_as.is_none()) {
            for place in image.headroom.iter().filter(|place| place.status > Status::Fits) {
                demands.extend(wired.demands(run, image, place)?.into_iter().map(|demand| (&place.gemm, demand)));
            }
        }
        let earlier = self.chosen.clone();
        self.obstacles.clear();
        for (place, demand) in demands {
            if let Err(obstacle) = self.meet(demand, &earlier) {
                self.obstacles.insert(place.clone(), obstacle);
            }
        }
        self.scaled().try_for_each(|(tensor, exponent)| tensor.check_scalable(exponent))?;
        Ok(self.chosen != earlier)
    }

    /// `earlier` are the factors with which the demand was measured.
    fn meet(&mut self, demand: Demand, earlier: &BTreeMap<usize, Chosen>) -> Result<(), Obstacle> {
        let (number, direction) = match demand.level {
            _ if !demand.excess.is_finite() => return Err(Obstacle::NotFinite),
            Level::Free(number) => (number, -1),
            Level::Inverse(number) => (number, 1),
            Level::Fixed(obstacle) => return Err(obstacle),
        };
        if self.exponent(demand.level) > 0 || self.abandoned.contains(&number) {
            self.abandoned.insert(number);
            self.chosen.remove(&number);
            return Err(Obstacle::QueriesAndKeys);
        }
        let halvings = (demand.excess.log2().ceil() as i32).max(1);
        let exponent = earlier.get(&number).map_or(0, |chosen| chosen.exponent) + direction * halvings;
        if self.chosen.get(&number).is_none_or(|chosen| exponent.abs() > chosen.exponent.abs()) {
            self.chosen.insert(number, Chosen { exponent, place: demand.name, part: demand.part });
        }
        Ok(())
    }

    fn exponent(&self, level: Level) -> i32 {
        match level {
            Level::Free(number) => self.chosen.get(&number).map_or(0, |chosen| chosen.exponent),
            Level::Inverse(_) => -self.exponent(level.inverse()),
            Level::Fixed(_) => 0,
        }
    }

    /// Every wired tensor with its exponent.
    fn tensors(&self) -> impl Iterator<Item = (&'a Tensor, i32)> {
        let exponent = |times, over: Option<Level>| self.exponent(times) - over.map_or(0, |over| self.exponent(over));
        self.wiring.terms.iter().map(move |term| (term.tensor, exponent(term.times, term.over)))
    }

    fn scaled(&self) -> impl Iterator<Item = (&'a Tensor, i32)> {
        self.tensors().filter(|&(_, exponent)| exponent != 0)
    }

    fn epsilon(&self) -> Option<ScaledEpsilon> {
        let (epsilon, checkpoint) = (self.wiring.epsilon?, self.tower.model.checkpoint());
        let key = if checkpoint.is_gguf() { Metadata(checkpoint).key(epsilon.key?) } else { epsilon.key?.into() };
        let new = epsilon.value * 4f32.powi(self.exponent(STREAM));
        (new != epsilon.value).then_some(ScaledEpsilon { key, old: epsilon.value, new })
    }

    /// Applies the factors to a draft of the tower's checkpoint, whatever it was given before.
    pub fn write(&self, draft: &mut Draft) -> Result<(), Error> {
        draft.scale(&Vec::from_iter(self.tensors()))?;
        self.epsilon().iter().try_for_each(|epsilon| Ok(draft.set(&epsilon.key, epsilon.new)?))
    }

    /// The factors, and what stood in the way when [`Rescaling::lower`] was last called.
    pub fn record(&self) -> Rescaled {
        let lowered = |(&number, chosen): (&usize, &Chosen)| Lowered {
            gemm: chosen.place.clone(),
            part: chosen.part,
            is_the_stream: Level::Free(number) == STREAM,
            divisor: 2f32.powi(chosen.exponent.abs()),
        };
        let scaled = |(tensor, exponent): (&Tensor, i32)| ScaledTensor {
            name: tensor.name().into(),
            rows: tensor.rows_in_the_whole(),
            factor: 2f32.powi(exponent),
        };
        Rescaled {
            lowered: self.chosen.iter().map(lowered).collect(),
            tensors: self.scaled().map(scaled).collect(),
            epsilon: self.epsilon(),
            obstacles: self.obstacles.clone(),
            ..Rescaled::default()
        }
    }
}
