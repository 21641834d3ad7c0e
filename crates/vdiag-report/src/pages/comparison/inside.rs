//! Where inside the model two sides part, and how a server departs from the original checkpoint.

use vdiag_record::Number;
use vdiag_record::comparison::{BlockErrors, Departure, DepartureKind, Divergence, DivergenceStage, Reference};

use crate::document::{Block, Chart, Quantity, Series};
use crate::format::{count, percent, plain};
use crate::pages::trace::part_of_the_model;

const LISTED_OF_A_KIND: usize = 6;

fn share(error: Option<Number>) -> String {
    error.map_or("an unknown share".into(), percent)
}

fn both(values: &Option<[String; 2]>) -> String {
    values.as_ref().map_or("different values".into(), |[own, other]| format!("{own} against {other}"))
}

/// `None` unless the two were traced.
pub(crate) fn where_they_part(reference: &Reference) -> Option<String> {
    let Some(Divergence { stage, part, weight, error, jump, name, values }) = &reference.first_divergence else {
        let worst = reference
            .by_block
            .iter()
            .flat_map(|part| part.errors.iter().flatten())
            .max_by(|one, other| one.0.total_cmp(&other.0))?;
        return Some(format!("No single step parts them. The largest error of any product is {}.", percent(*worst)));
    };
    let (name, part) = (name.as_deref().unwrap_or_default(), part_of_the_model(*part));
    let product = |side: &str| {
        let jump = jump.map_or(String::new(), |jump| format!(", {:.0} times the worst before it", jump.0));
        format!(
            "They first part at the {side} of the product with {}, in the {part} graph. It is off by {}{jump}.",
            weight.as_deref().unwrap_or_default(),
            share(*error)
        )
    };
    Some(plain(&match stage {
        DivergenceStage::Tokens => {
            format!("They first part at token {name} of the prompt, so their chat templates or tokenizers differ.")
        }
        DivergenceStage::Pixels if values.is_some() => format!("They first part at the pixels: {}.", both(values)),
        DivergenceStage::Pixels => format!("They first part at the pixels, which are off by {}.", share(*error)),
        DivergenceStage::Parameters => format!("They first part at the {name} of the {part} graph: {}.", both(values)),
        DivergenceStage::Weights => format!("They first part at the tensor {}.", weight.as_deref().unwrap_or_default()),
        DivergenceStage::Input => product("input") + " So the cause lies between that product and the one before it.",
        DivergenceStage::Output => product("output") + " Its input agrees, so the cause is that weight or its kernel.",
    }))
}

/// A sentence for each, the gravest first.
pub(crate) fn departures(reference: &Reference) -> Vec<String> {
    let in_words = |alike: &[Departure]| {
        let more = (alike.len() > LISTED_OF_A_KIND).then(|| {
            format!(
                "More of the {} model differs so, which suggests that it was made from another checkpoint.",
                part_of_the_model(alike[0].part)
            )
        });
        Vec::from_iter(alike.iter().take(LISTED_OF_A_KIND).map(departure).chain(more))
    };
    reference.departures.chunk_by(Departure::is_like).flat_map(in_words).collect()
}

fn departure(Departure { kind, part, name, values, error, wrong_rows, effect }: &Departure) -> String {
    let name = name.as_deref().unwrap_or_default();
    let [own, original] = values.clone().unwrap_or_default();
    let what = match (kind, wrong_rows) {
        (DepartureKind::Normalisation, _) => {
            format!("The file normalises pixels with {own}, and the original with {original}.")
        }
        (DepartureKind::Setting, _) => format!(
            "The {} model's {name} is {own} in the file, and {original} in the original.",
            part_of_the_model(*part)
        ),
        (DepartureKind::Weights, Some([wrong, all])) => {
            format!(
                "{name} differs by more than its type explains in {} of {} rows, by up to {}.",
                count(*wrong as u64),
                count(*all as u64),
                share(*error)
            )
        }
        (DepartureKind::Weights, None) => format!("{name} has the shape {own}, and the original {original}."),
        (DepartureKind::Computation, _) => format!(
            "On the server's own pixels, the product with {name} is the first that is off, by {}.",
            share(*error)
        ),
        (DepartureKind::Pixels, _) => {
            format!("The pixels are off by {}, and no preprocessing that vdiag knows gives them.", share(*error))
        }
        (DepartureKind::Fit, _) => {
            format!("The server fits the image to its frame by {own}, and the original by {original}.")
        }
        (DepartureKind::Filter, _) => format!("The server's resize filter is {own}, and the original's is {original}."),
        (DepartureKind::Decoding, _) => format!("The server's image is {own}, and the original's is {original}."),
        (DepartureKind::Size, _) => format!("The server gives the encoder {own}, and the original {original}."),
    };
    let moves =
        effect.map_or(String::new(), |effect| format!(" That moves the encoder's output by {}.", percent(effect)));
    plain(&(what + &moves))
}

pub(super) fn charts(reference: &Reference) -> Vec<Block> {
    let chart = |BlockErrors { part, errors }: &BlockErrors| {
        // A log scale has no place for 0.
        let values =
            errors.iter().map(|error| error.map(|error| if error.0 < 1e-6 { 1e-6 } else { error.0 })).collect();
        let series = vec![Series { name: "the largest relative error of any product".into(), style: 0, values }];
        [
            Block::Subheading(format!("The error by block in the {} graph", part_of_the_model(*part))),
            Block::Chart(Chart {
                description: "The relative error by block, on a log scale",
                quantity: Quantity::Error,
                series,
            }),
        ]
    };
    reference.by_block.iter().flat_map(chart).collect()
}
