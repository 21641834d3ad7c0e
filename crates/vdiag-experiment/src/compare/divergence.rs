//! Finds where two runs part: by their token ids, their pixels, their ops' parameters, and their products.

use super::counterparts::{self, Pair};
use vdiag_checkpoint::Stored;
use vdiag_image::{Size, Tile};
use vdiag_record::comparison::{BlockErrors, Divergence, DivergenceStage};
use vdiag_record::{ModelPart, Number, block_of};
use vdiag_trace::{Fingerprints, Parameter, Pixels, ProductPrints};

/// Between sound runs, an error grew at most six times from one product to the next.
const JUMP: f32 = 10.0;
/// What f16 gives. No less is taken for the error so far.
const LEAST_ERROR: f32 = 0.001;
/// What kernels give that round their input to 8 bits.
const ERROR_IF_QUANTIZED: f32 = 0.01;
/// For a weight of a Python server, of which it is only known that it is quantized.
const ERROR_OF_FOUR_BITS: f32 = 0.1;

/// How far one product is from the reference's.
pub(super) struct Measured<'a> {
    pub(super) product: &'a ProductPrints,
    /// Of its input and of its output.
    pub(super) errors: [Option<f32>; 2],
    /// What the types of its two weights explain.
    pub(super) expected: f32,
}

/// `other` is the type of the reference's weight, if that is stored in GGUF too.
pub(super) fn explained_by_the_types(own: &str, other: Option<&str>) -> f32 {
    let of = |name: &str| match Stored::of_ggml(name) {
        Some(stored) if other == Some(own) && stored.is_quantized() => ERROR_IF_QUANTIZED,
        Some(stored) => stored.usual_error(),
        None if name == "quantized" => ERROR_OF_FOUR_BITS,
        None => ERROR_IF_QUANTIZED,
    };
    of(own).max(other.map_or(0.0, of))
}

/// With the errors by block. An image's rows reach the language model, so the vision encoder comes first.
pub(super) fn between<'a>(
    own: &'a Fingerprints,
    other: &Fingerprints,
    is_the_same_file: bool,
) -> (Option<Divergence>, Vec<BlockErrors>) {
    // Python servers look up a token for each row of an image too, each in its own way.
    let has_an_image = own.products.iter().any(|product| product.part != ModelPart::Language);
    let are_tokens_alike = !has_an_image || (own.framework.is_ggml() && other.framework.is_ggml());
    if let Some(place) =
        own.tokens.iter().zip(&other.tokens).position(|(own, other)| own != other).filter(|_| are_tokens_alike)
    {
        // Later stages have other inputs, and say nothing.
        let name = Some((place + 1).to_string());
        return (Some(Divergence { stage: DivergenceStage::Tokens, name, ..Divergence::default() }), Vec::new());
    }
    let measured = |(product, theirs, errors): Pair<'a, '_>| Measured {
        product,
        errors,
        expected: explained_by_the_types(&product.stored, Some(&theirs.stored)),
    };
    let mut products: Vec<Measured> = counterparts::pairs(own, other).into_iter().map(measured).collect();
    products.sort_by_key(|measured| measured.product.part == ModelPart::Language);

    if !is_the_same_file {
        products.chunk_by_mut(|one, next| one.product.part == next.product.part).for_each(allow_for_another_quantizer);
    }

    let jump = first_jump(&products);
    let place_of = |weight: &String| products.iter().position(|measured| measured.product.weight == *weight);
    let order = |found: &Divergence| (found.part == ModelPart::Language, found.weight.as_ref().and_then(place_of));
    let in_the_model = jump.into_iter().chain(first_other_parameter(own, other)).min_by_key(order);
    (in_the_pixels(&own.pixels, &other.pixels).or(in_the_model), by_block(&products))
}

/// Two files of one type have other values if they were quantized apart, which shows in the first such product.
fn allow_for_another_quantizer(products: &mut [Measured]) {
    let is_quantized =
        |measured: &&Measured| Stored::of_ggml(&measured.product.stored).is_some_and(Stored::is_quantized);
    if products
        .iter()
        .find(is_quantized)
        .and_then(|first| first.errors[1])
        .is_some_and(|error| error > 3.0 * ERROR_IF_QUANTIZED)
    {
        for measured in products {
            measured.expected = measured.expected.max(explained_by_the_types(&measured.product.stored, None));
        }
    }
}

pub(super) fn tiles_in(pixels: &Pixels) -> impl Iterator<Item = Tile> {
    let size = Size::new(pixels.width, pixels.height);
    pixels.values.chunks(3 * size.area() as usize).map(move |values| Tile { size, values: values.into() })
}

/// `None` also where one side's pixels were not seen.
fn in_the_pixels(own: &[Pixels], other: &[Pixels]) -> Option<Divergence> {
    let sizes = [own, other].map(|all| {
        let count = all.iter().flat_map(tiles_in).count();
        Some(format!("{count} x {}x{}", all.first()?.width, all[0].height))
    });
    let found = Divergence { stage: DivergenceStage::Pixels, part: ModelPart::Vision, ..Divergence::default() };
    let [Some(ours), Some(theirs)] = sizes else { return None };
    if ours != theirs {
        return Some(Divergence { values: Some([ours, theirs]), ..found });
    }
    let pairs = own.iter().flat_map(tiles_in).zip(other.iter().flat_map(tiles_in));
    let error =
        pairs.filter_map(|(own, other)| own.distance(&other)).max_by(|one, other| one.abs().total_cmp(&other.abs()))?;
    (error.is_nan() || error > JUMP * LEAST_ERROR).then_some(Divergence { error: Some(Number(error)), ..found })
}

/// Only one that both have, and where each has a value that the other lacks.
fn first_other_parameter(own: &Fingerprints, other: &Fingerprints) -> Option<Divergence> {
    let is_in = |side: &Fingerprints, one: &Parameter| {
        side.parameters.iter().any(|its| (its.part, its.name, &its.value) == (one.part, one.name, &one.value))
    };
    let differing = own.parameters.iter().filter(|ours| !is_in(other, ours)).filter_map(|ours| {
        let theirs = other
            .parameters
            .iter()
            .find(|theirs| (theirs.part, theirs.name) == (ours.part, ours.name) && !is_in(own, theirs))?;
        Some(Divergence {
            stage: DivergenceStage::Parameters,
            part: ours.part,
            weight: ours.after.map(|place| own.products[place].weight.clone()),
            name: Some(ours.name.into()),
            values: Some([ours.value.clone(), theirs.value.clone()]),
            ..Divergence::default()
        })
    });
    differing.min_by_key(|found| found.part == ModelPart::Language)
}

/// No one limit fits every type, so an error is held to the worst before it.
pub(super) fn first_jump(products: &[Measured]) -> Option<Divergence> {
    let mut worst = LEAST_ERROR;
    for Measured { product, errors, expected } in products {
        // Its input comes of the same kinds of weights.
        worst = worst.max(*expected);
        for (stage, error) in [DivergenceStage::Input, DivergenceStage::Output].into_iter().zip(errors) {
            let Some(error) = *error else { continue };
            if error >= JUMP * worst {
                let (weight, jump) = (Some(product.weight.clone()), Some(Number(error / worst)));
                return Some(Divergence {
                    stage,
                    part: product.part,
                    weight,
                    error: Some(Number(error)),
                    jump,
                    ..Divergence::default()
                });
            }
            worst = worst.max(error);
        }
    }
    None
}

pub(super) fn by_block(products: &[Measured]) -> Vec<BlockErrors> {
    let of_a_part = |products: &[Measured]| {
        let blocks =
            products.iter().filter_map(|measured| Some(block_of(&measured.product.weight)?.1 + 1)).max().unwrap_or(0);
        let mut errors = vec![None::<Number>; blocks + 2];
        let mut is_past_a_block = blocks == 0;
        for Measured { product, errors: own, .. } in products {
            let block = block_of(&product.weight).map(|(_, number)| number + 1);
            is_past_a_block |= block.is_some();
            let worst = &mut errors[block.unwrap_or(if is_past_a_block { blocks + 1 } else { 0 })];
            *worst = own.iter().flatten().copied().chain(worst.map(|worst| worst.0)).reduce(f32::max).map(Number);
        }
        BlockErrors { part: products[0].product.part, errors }
    };
    let parts = products.chunk_by(|one, next| one.product.part == next.product.part).map(of_a_part);
    parts.filter(|part| part.errors.iter().any(Option::is_some)).collect()
}
