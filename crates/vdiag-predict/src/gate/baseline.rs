//! Compares a model with the one that it was made from.

use std::collections::HashMap;

use vdiag_checkpoint::Hub;
use vdiag_numerics::max_abs;
use vdiag_record::{Activations, Image, Number, Shift};
use vdiag_tower::{Model, Options, Tower};

use crate::Error;
use crate::options::refusal;

pub(super) fn find(name: &str, model: &Model) -> Result<Model, Error> {
    let baseline = Model::find(name, &Hub::from_env())?;
    let [own, other] = [model, &baseline].map(|model| model.identity().family);
    if own == other { Ok(baseline) } else { Err(Error::OtherTower(format!("is of the family {other}, not {own}"))) }
}

pub(super) fn check_shape(baseline: &Tower, model: &Tower) -> Result<(), Error> {
    let [own, other] = [model, baseline].map(|tower| tower.gemms().count());
    if own == other { Ok(()) } else { Err(Error::OtherTower(format!("has {other} GEMMs, not {own}"))) }
}

/// Those of `engines` that can run the baseline. It may be a file of another kind than the model.
pub(super) fn engines_for(baseline: &Model, mut engines: Vec<Options>) -> Result<Vec<Options>, Error> {
    engines.retain(|options| refusal(baseline, options).is_none());
    if engines.is_empty() { Err(Error::OtherTower("runs under none of these engines".into())) } else { Ok(engines) }
}

/// Only the engines that ran both count.
pub(super) fn shifts(baseline: &Activations, model: &Activations) -> Vec<Shift> {
    let in_baseline = HashMap::<_, _>::from_iter(peaks(baseline.images.iter()));
    let shared = model.images.iter().filter(|image| baseline.engine_of(image).is_some());
    let shift = |(gemm, peak): (&str, f32)| {
        Some(Shift { gemm: gemm.into(), in_baseline: Number(*in_baseline.get(gemm)?), in_model: Number(peak) })
    };
    peaks(shared).into_iter().filter_map(shift).collect()
}

/// The largest value of each place, in the order of first sight. NaN stays.
fn peaks<'a>(images: impl Iterator<Item = &'a Image>) -> Vec<(&'a str, f32)> {
    let (mut peaks, mut indexes) = (Vec::new(), HashMap::new());
    for place in images.flat_map(|image| &image.headroom) {
        let index = *indexes.entry(&place.gemm).or_insert_with(|| {
            peaks.push((place.gemm.as_str(), 0.0));
            peaks.len() - 1
        });
        peaks[index].1 = max_abs(peaks[index].1, place.max_abs.0);
    }
    peaks
}
