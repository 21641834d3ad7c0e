//! From what a run found at risk to the values that must shrink, and by how much.

use vdiag_numerics::max_abs;
use vdiag_record::{Activations, CEILING, F16Value, Headroom, Image, Obstacle, Status};

use crate::check::QUANTIZED_BLOCK;
use crate::wiring::{AT_AN_ACTIVATION, Level, Wiring};
use crate::{Arithmetic, Compute, Error};

/// A value at risk is brought under this fraction of the margin, and a bound under this fraction of the ceiling.
const ROOM: f32 = 0.9;

pub(super) struct Demand {
    /// The GEMM, the norm or the other place that the value belongs to.
    pub(super) name: String,
    pub(super) part: F16Value,
    pub(super) level: Level,
    /// How many times too large it is.
    pub(super) excess: f32,
}

/// A tower with the factors that a run was made with.
pub(super) struct Wired<'a> {
    pub(super) wiring: &'a Wiring<'a>,
    pub(super) exponent: &'a dyn Fn(Level) -> i32,
}

impl Wired<'_> {
    pub(super) fn demands(&self, run: &Activations, image: &Image, place: &Headroom) -> Result<Vec<Demand>, Error> {
        let watched = run.margin * CEILING;
        let (part, excess) = worst_side(place, watched);
        if let Some(attention) = place.gemm.strip_suffix(".inputs") {
            let (name, level) = self.largest_input(image, attention, place.max_abs.0)?;
            return Ok(vec![Demand { name, part: F16Value::Output, level, excess }]);
        }
        // Only the inputs of activations have a check and no wiring.
        let [input, output] = self.wiring.places.get(&place.gemm).copied().unwrap_or([AT_AN_ACTIVATION; 2]);
        let demand = |(part, excess)| Demand {
            name: place.gemm.clone(),
            part,
            level: if part == F16Value::Input { input } else { output },
            excess,
        };

        // A headroom has only the side that overflows first.
        let gemms = || image.lanes.values().filter_map(|lane| lane.gemm(&place.gemm));
        let output_is_in_f16 = gemms().any(|gemm| gemm.compute == Arithmetic::F16.name())
            || run.engine_of(image).is_some_and(|engine| engine.narrow_stream);
        let other_side = match image.lanes.get(Compute::F32.name()).and_then(|lane| lane.gemm(&place.gemm)) {
            Some(gemm) if part != F16Value::Input => Some((F16Value::Input, gemm.input_max.0)),
            Some(gemm) if output_is_in_f16 => Some((F16Value::Output, gemm.output_max.0)),
            _ => None,
        };
        let other_side =
            other_side.filter(|&(_, size)| size >= watched).map(|(part, size)| (part, size / (ROOM * watched)));
        Ok([(part, excess)].into_iter().chain(other_side).map(demand).collect())
    }

    /// Which of an attention's queries, keys and values has the `peak`, and what gives it its size.
    fn largest_input(&self, image: &Image, attention: &str, peak: f32) -> Result<(String, Level), Error> {
        let (mut of_gemms, mut of_norms) = (Vec::new(), Vec::new());
        for name in ["q", "k", "v"].map(|part| format!("{attention}.{part}")) {
            let gemm = image.lanes.get(Compute::F32.name()).and_then(|lane| lane.gemm(&name));
            match self.wiring.head_norms.get(&name) {
                Some(&(norm, level)) => {
                    let largest_weight = norm.read()?.fold(0.0, |largest, &weight| max_abs(largest, weight));
                    of_norms.push((largest_weight * 2f32.powi((self.exponent)(level)), format!("{name}_norm"), level));
                }
                None => {
                    of_gemms.extend(gemm.map(|gemm| (gemm.output_max.0, name.clone(), self.wiring.places[&name][1])))
                }
            }
        }
        let [gemm, norm] = [of_gemms, of_norms].map(|sizes| sizes.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)));
        // RoPE moves a value by less than this. A bias can move it further, and then nothing tells whose it is.
        let largest = gemm.filter(|(size, ..)| (0.5..2.0).contains(&(size / peak))).or(norm);
        Ok(largest.map_or((attention.into(), Level::Fixed(Obstacle::Norm)), |(_, name, level)| (name, level)))
    }
}

/// The side of a place that its headroom is about, and how many times too large that is.
fn worst_side(place: &Headroom, watched: f32) -> (F16Value, f32) {
    // An infinity in the f16 lane hides the bound until the next run.
    let bound = if place.bound.0.is_finite() { place.bound.0 } else { place.max_abs.0 };
    let [peak, bound] = [place.max_abs.0 / (ROOM * watched), bound / (ROOM * CEILING)];
    match place.part {
        _ if place.status == Status::NotModelled => (F16Value::Input, bound * QUANTIZED_BLOCK),
        F16Value::Input if peak > 1.0 => (F16Value::Input, peak),
        F16Value::Input => (F16Value::PartialSum, bound),
        F16Value::Weight => (F16Value::Weight, peak),
        part => (part, max_abs(peak, bound)),
    }
}
