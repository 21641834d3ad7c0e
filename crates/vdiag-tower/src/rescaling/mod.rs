//! Chooses powers of two that bring a tower's values under the margin and leave its function as it is.

mod wiring;

use std::collections::BTreeMap;

use vdiag_checkpoint::{Draft, Tensor};
use vdiag_record::{CEILING, Headroom, Image, Lowered, Obstacle, Part, Rescaled, ScaledEpsilon, ScaledTensor, Status};

pub(crate) use self::wiring::{AT_AN_ACTIVATION, Level, PIXELS, STREAM, TOKENS, Wiring};
use crate::check::QUANTIZED_BLOCK;
use crate::metadata::Metadata;
use crate::{Compute, Error, Tower};

/// A value at risk is brought under this share of the margin, and a bound under this share of the ceiling.
const ROOM: f32 = 0.9;

/// The factors that have been chosen for one tower. At first all are 1.
pub struct Rescaling<'a> {
    tower: &'a Tower,
    wiring: Wiring<'a>,
    /// By the number of the factor.
    chosen: BTreeMap<usize, Chosen>,
    obstacles: BTreeMap<String, Obstacle>,
}

#[derive(Clone)]
struct Chosen {
    exponent: i32,
    /// The value that called for it.
    place: String,
    part: Part,
}

impl<'a> Rescaling<'a> {
    pub fn new(tower: &'a Tower) -> Self {
        let mut wiring = Wiring::default();
        tower.weights.wire(&mut wiring);
        Self { tower, wiring, chosen: BTreeMap::new(), obstacles: BTreeMap::new() }
    }

    /// Lowers what is at risk in `images`, which were measured with the factors so far. Returns whether any changed.
    ///
    /// An image shows only the worst value of each GEMM, so the next run may call for more.
    pub fn lower<'i>(&mut self, images: impl IntoIterator<Item = &'i Image>, margin: f32) -> Result<bool, Error> {
        let earlier = self.chosen.clone();
        let mut has_changed = false;
        self.obstacles.clear();
        for image in images {
            for place in image.headroom.iter().filter(|place| place.status > Status::Fits) {
                let (part, excess) = excess(place, margin);
                let (number, direction) = match self.factor_for(self.level_at(image, place, part), excess) {
                    Ok(factor) => factor,
                    Err(obstacle) => {
                        self.obstacles.insert(place.gemm.clone(), obstacle);
                        continue;
                    }
                };
                let halvings = (excess.log2().ceil() as i32).max(1);
                let exponent = earlier.get(&number).map_or(0, |chosen| chosen.exponent) + direction * halvings;
                if self.chosen.get(&number).is_none_or(|chosen| exponent.abs() > chosen.exponent.abs()) {
                    self.chosen.insert(number, Chosen { exponent, place: place.gemm.clone(), part });
                    has_changed = true;
                }
            }
        }
        self.scaled().try_for_each(|(tensor, _)| tensor.check_scalable())?;
        Ok(has_changed)
    }

    /// The number of the factor that lowers a value, and the sign that its exponent must have for that.
    fn factor_for(&self, level: Level, excess: f32) -> Result<(usize, i32), Obstacle> {
        match level {
            _ if !excess.is_finite() => Err(Obstacle::NotFinite),
            // It has been raised to lower its partner.
            _ if self.exponent(level) > 0 => Err(Obstacle::QueriesAndKeys),
            Level::Free(number) => Ok((number, -1)),
            Level::Inverse(number) => Ok((number, 1)),
            Level::Fixed(obstacle) => Err(obstacle),
        }
    }

    fn level_at(&self, image: &Image, place: &Headroom, part: Part) -> Level {
        let name = match place.gemm.strip_suffix("inputs") {
            Some(attention) => largest_input(image, attention, place.max_abs.0),
            None => Some(place.gemm.clone()),
        };
        match name.map(|name| self.wiring.places.get(&name)) {
            Some(Some(&[input, output])) => {
                if part == Part::Input {
                    input
                } else {
                    output
                }
            }
            // Only the inputs of activations have a check and no wiring.
            Some(None) => AT_AN_ACTIVATION,
            None => Level::Fixed(Obstacle::Norm),
        }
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

/// The side of a place that must shrink, and how many times too large it is.
fn excess(place: &Headroom, margin: f32) -> (Part, f32) {
    // An infinity in the f16 lane hides the bound until the next run.
    let bound = if place.bound.0.is_finite() { place.bound.0 } else { place.max_abs.0 };
    let [peak, bound] = [place.max_abs.0 / (ROOM * margin * CEILING), bound / (ROOM * CEILING)];
    match place.part {
        _ if place.status == Status::NotModelled => (Part::Input, bound * QUANTIZED_BLOCK),
        Part::Input if peak > 1.0 => (Part::Input, peak),
        Part::Input => (Part::PartialSum, bound),
        Part::Weight => (Part::Weight, peak),
        part => (part, vdiag_numerics::max_abs(peak, bound)),
    }
}

/// The GEMM whose output is the `peak` of an attention's inputs. RoPE and a bias move a value a little, and a norm of
/// the heads any distance.
fn largest_input(image: &Image, attention: &str, peak: f32) -> Option<String> {
    let lane = image.lanes.get(Compute::F32.name())?;
    let gemms = ["q", "k", "v"].into_iter().filter_map(|part| lane.gemm(&format!("{attention}{part}")));
    let largest = gemms.max_by(|a, b| a.output_max.0.total_cmp(&b.output_max.0))?;
    (0.5..2.0).contains(&(largest.output_max.0 / peak)).then(|| largest.name.clone())
}
