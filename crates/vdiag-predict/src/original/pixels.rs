//! Says how a server's pixels differ from the original's, and how far each difference moves the tower's output.

use ndarray::{Array2, Axis, concatenate};
use vdiag_image::{Aspect, ImageFile, Preprocessor, Tile};
use vdiag_numerics::relative_error;
use vdiag_record::comparison::{Departure, DepartureKind};
use vdiag_record::{ModelPart, Number};
use vdiag_tower::{Engine, Model, Tower};

use crate::error::Error;
use crate::event::Progress;

/// Two libraries decode one JPEG file so far apart at most.
const DECODERS_APART: f32 = 0.03;
/// One level of 255 here and there is no difference.
const NO_DIFFERENCE: f32 = 0.002;
/// Each costs a run of the tower for each difference.
const TILES_RUN: usize = 3;

/// A preprocessor, with what it makes of the image.
struct Prepared {
    by: Preprocessor,
    tiles: Vec<Tile>,
}

pub(super) fn compare(
    original: &Tower,
    servers: &Model,
    engine: Option<&str>,
    measured: &[Tile],
    image: &ImageFile,
    progress: &mut Progress,
) -> Result<Vec<Departure>, Error> {
    let prepare = |by: Preprocessor| Ok::<_, Error>(Prepared { tiles: by.tiles_of(image)?, by });
    let reference = prepare(original.model().preprocessor(&Engine::find("reference")?))?;
    let apart = distance(measured, &reference.tiles);
    if apart.is_some_and(|apart| apart < NO_DIFFERENCE) {
        return Ok(Vec::new());
    }
    // A profile only says what to try. It explains the pixels if it makes the same.
    let profiles = engine.map(Engine::find).into_iter().chain(Engine::names().map(Engine::find)).flatten();
    let mut nearest: Option<(f32, Prepared)> = None;
    for prepared in profiles.filter_map(|profile| prepare(servers.preprocessor(&profile)).ok()) {
        let Some(error) = distance(measured, &prepared.tiles) else { continue };
        if nearest.as_ref().is_none_or(|(least, _)| error < *least) {
            nearest = Some((error, prepared));
        }
        if error < NO_DIFFERENCE || progress(0.0).is_break() {
            break;
        }
    }
    let Some((_, own)) = nearest.filter(|(error, _)| *error < DECODERS_APART) else {
        return Ok(vec![unexplained(original, measured, &reference.tiles, progress)?]);
    };

    let mut departures = Vec::new();
    let mut output = None;
    for aspect in Aspect::ALL {
        let values = [&own, &reference].map(|prepared| prepared.by.setting(aspect));
        let mended = prepare(own.by.with(aspect, &reference.by))?;
        let error = distance(&own.tiles, &mended.tiles);
        if error.is_some_and(|error| error < NO_DIFFERENCE) {
            continue;
        }
        let mut effect = None;
        if error.is_some() {
            let own = match &output {
                Some(output) => output,
                None => output.insert(run(original, &own.tiles, progress)?),
            };
            effect = Some(Number(relative_error(own.view(), run(original, &mended.tiles, progress)?.view())));
        }
        let kind = match aspect {
            Aspect::Normalisation => DepartureKind::Normalisation,
            Aspect::Fit => DepartureKind::Fit,
            Aspect::Filter => DepartureKind::Filter,
            Aspect::Decoding => DepartureKind::Decoding,
        };
        departures.push(Departure { values: Some(values), error: error.map(Number), effect, ..of_the_pixels(kind) });
    }
    departures.extend(apart.is_none().then(|| of_the_size(measured, &reference.tiles)));
    Ok(departures)
}

fn of_the_pixels(kind: DepartureKind) -> Departure {
    Departure { kind, part: ModelPart::Vision, ..Departure::default() }
}

fn of_the_size(measured: &[Tile], reference: &[Tile]) -> Departure {
    let in_words = |tiles: &[Tile]| match tiles {
        [] => "no tile".into(),
        [only] => only.size.to_string(),
        [first, ..] => format!("{} tiles of {}", tiles.len(), first.size),
    };
    Departure { values: Some([measured, reference].map(in_words)), ..of_the_pixels(DepartureKind::Size) }
}

fn unexplained(
    original: &Tower,
    measured: &[Tile],
    reference: &[Tile],
    progress: &mut Progress,
) -> Result<Departure, Error> {
    let Some(error) = distance(measured, reference) else { return Ok(of_the_size(measured, reference)) };
    let matching = Vec::from_iter(measured.iter().filter_map(|tile| Some(nearest(tile, reference)?.1.clone())));
    let effect = relative_error(run(original, measured, progress)?.view(), run(original, &matching, progress)?.view());
    Ok(Departure { error: Some(Number(error)), effect: Some(Number(effect)), ..of_the_pixels(DepartureKind::Pixels) })
}

fn nearest<'a>(tile: &Tile, others: &'a [Tile]) -> Option<(f32, &'a Tile)> {
    others
        .iter()
        .filter_map(|other| Some((tile.distance(other)?, other)))
        .min_by(|one, other| one.0.total_cmp(&other.0))
}

/// The root mean square over the tiles. `None` unless both have as many of one size.
fn distance(tiles: &[Tile], reference: &[Tile]) -> Option<f32> {
    if tiles.len() != reference.len() || tiles.is_empty() {
        return None;
    }
    // Engines differ in whether the overview comes first.
    let in_order = |shift: usize| {
        let squares =
            tiles.iter().cycle().skip(shift).zip(reference).map(|(tile, other)| Some(tile.distance(other)?.powi(2)));
        Some((squares.sum::<Option<f32>>()? / tiles.len() as f32).sqrt())
    };
    Some(in_order(0)?.min(in_order(1)?))
}

/// The output for a few tiles from all over.
fn run(tower: &Tower, tiles: &[Tile], progress: &mut Progress) -> Result<Array2<f32>, Error> {
    let step = tiles.len().saturating_sub(1).div_ceil(TILES_RUN - 1).max(1);
    let outputs = tiles.iter().rev().step_by(step).map(|tile| tower.run_one_tile(tile, &mut |_, _| {}, progress));
    let outputs = outputs.collect::<Result<Vec<_>, _>>()?;
    Ok(concatenate(Axis(0), &Vec::from_iter(outputs.iter().map(|output| output.view()))).expect("they have one width"))
}
