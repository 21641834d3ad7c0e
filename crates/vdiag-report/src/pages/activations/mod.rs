//! The page of an `activations` result.

mod advice;
mod csv;
mod engines;
mod finding;
mod image;
mod repair;
mod tables;

use vdiag_record::{Activations, Image, Risk};

pub(crate) use self::advice::{advice, rescaling_step};
pub(crate) use self::csv::csv_rows;
pub(crate) use self::finding::{prediction_in_plain_words, verdict_in_words};
pub(crate) use self::repair::repair_command;
use super::shared::{how_to_repeat, risk_cells, table};
use super::words;
use crate::document::{Block, Cell, Chart, Conclusion, Document, Forms, Quantity, Series};

/// With more images than this, the top of a page has only their headlines.
const EXPLAINED_AT_THE_TOP: usize = 3;

pub(crate) fn page(result: &Activations) -> Document {
    let numbered = || result.images.iter().zip(1..);
    let mut document = heading(result);
    // On a page the basis would push the verdict off a phone's first screen.
    document.blocks = vec![Block::Only(Forms::TERMINAL, basis(result))];
    document.blocks.extend(notices(result));
    document.blocks.extend([
        Block::Only(Forms::FILES, verdicts_by_engine(result)),
        Block::Only(Forms::HTML, numbered().map(|(image, number)| linked_verdict(result, image, number)).collect()),
        Block::Only(Forms::FILES, what_to_do(result)),
        Block::Only(Forms::FILES, basis(result)),
        Block::Only(Forms::HTML, vec![Block::Caption("The ceiling is 65,504, the largest finite f16.".into())]),
        Block::Only(Forms::FILES, side_by_side(result)),
    ]);
    document.blocks.extend(
        numbered().flat_map(|(image, number)| opening(result, image, number).into_iter().chain(figures(result, image))),
    );
    document.blocks.push(Block::Only(Forms::TERMINAL, summary(result)));
    document.blocks.push(how_to_repeat(&result.command, provenance(result)));
    document
}

/// The start of the page, which needs no finished image.
pub(crate) fn heading(result: &Activations) -> Document {
    let mut blocks = basis(result);
    blocks.extend(notices(result));
    Document {
        command: Some("activations"),
        title: words::model_name(result),
        title_note: result.model.revision.as_ref().map_or(String::new(), |commit| format!(" at {commit:.12}")),
        blocks,
    }
}

pub(crate) fn opening(result: &Activations, image: &Image, number: usize) -> Vec<Block> {
    vec![
        Block::Section { number, title: result.title(image), mark: mark(result), note: words::shape(image) },
        Block::Only(Forms::MARKDOWN, vec![Block::Conclusion(verdict(result, image))]),
        Block::Only(
            Forms::TERMINAL,
            vec![Block::Conclusion(Conclusion { body: Vec::new(), ..verdict(result, image) })],
        ),
    ]
}

pub(crate) fn figures(result: &Activations, image: &Image) -> Vec<Block> {
    let caption = "A lane is one run of the vision encoder in one type, and its column has the largest absolute value of each \
                   block's output. A GEMM is a matrix product. The ceiling is 65,504, the largest finite f16.";
    let mut table = vec![Block::Table(tables::by_block(result, image))];
    if result.images.first().is_some_and(|first| std::ptr::eq(first, image)) {
        table.push(Block::Caption(caption.into()));
    }
    let details = verdict_in_words(result, image).details.join(" ");
    let mut in_html = if result.images.len() > EXPLAINED_AT_THE_TOP { verdict(result, image).body } else { Vec::new() };
    in_html.extend(image::charts_and_tables(result, image));
    vec![
        Block::Only(Forms::TEXT, table),
        Block::Only(Forms::TERMINAL, Vec::from_iter((!details.is_empty()).then_some(Block::Text(details)))),
        Block::Only(Forms::HTML, in_html),
    ]
}

/// What a terminal ends with.
pub(crate) fn summary(result: &Activations) -> Vec<Block> {
    [side_by_side(result), verdicts_by_engine(result), what_to_do(result)].into_iter().flatten().collect()
}

/// The run as one part of a joined page: its worst image, and a row for each.
pub(super) fn brief(result: &Activations) -> Document {
    let mut blocks = Vec::new();
    if let Some(worst) = result.images.iter().max_by_key(|image| Risk::of(image).rank()) {
        let mut finding = verdict(result, worst);
        finding.headline =
            format!("{} ({}): {}", result.title(worst), finding.label.take().unwrap_or_default(), finding.headline);
        blocks.push(Block::Conclusion(finding));
        blocks.extend(worst.preview.clone().map(|jpeg| Block::Pictures(vec![(worst.path.clone(), jpeg)])));
    }
    blocks.extend(notices(result));
    let row = |image| {
        let [verdict, peak, gemm] = risk_cells(&Risk::of(image));
        [Cell::text(result.title(image)), verdict, peak, gemm]
    };
    blocks.push(Block::Table(table(["image", "verdict", "peak", "GEMM"], result.images.iter().map(row))));
    blocks.extend(basis(result));
    Document::new(format!("The tower of {}", words::model_name(result)), blocks)
}

/// The chart of its worst image, as part of another page.
pub(super) fn peaks_of_the_worst(result: &Activations) -> Vec<Block> {
    let worst = result.images.iter().max_by_key(|image| Risk::of(image).rank());
    worst.into_iter().flat_map(|worst| image::peaks(result, worst)).chain(basis(result)).collect()
}

/// Where the figures come from.
fn basis(result: &Activations) -> Vec<Block> {
    [words::basis(result)].into_iter().chain(result.engines.iter().map(words::engine)).map(Block::Caption).collect()
}

fn notices(result: &Activations) -> impl Iterator<Item = Block> {
    words::notices(result).into_iter().map(|(title, text)| Block::Notice(Some(title), text))
}

fn mark(result: &Activations) -> String {
    words::mark(result).map_or(String::new(), |mark| format!(" ({mark})"))
}

fn verdict(result: &Activations, image: &Image) -> Conclusion {
    let words = verdict_in_words(result, image);
    let body = words.details.into_iter().map(Block::Text).collect();
    Conclusion { tone: words.tone, label: Some(words.label), section: None, headline: words.headline, body }
}

fn linked_verdict(result: &Activations, image: &Image, number: usize) -> Block {
    let mut finding = Conclusion { section: Some((number, result.title(image))), ..verdict(result, image) };
    if result.images.len() > EXPLAINED_AT_THE_TOP {
        finding.body.clear();
    }
    Block::Conclusion(finding)
}

fn verdicts_by_engine(result: &Activations) -> Vec<Block> {
    let Some(table) = engines::verdicts(result) else { return Vec::new() };
    vec![Block::Text(engines::VERDICTS_CAPTION.into()), Block::Table(table)]
}

fn what_to_do(result: &Activations) -> Vec<Block> {
    let steps = advice(result, false);
    let mut blocks = Vec::from_iter((!steps.is_empty()).then_some(Block::Advice(steps)));
    blocks.extend(repair::offer(result));
    if !blocks.is_empty() {
        blocks.insert(0, Block::Heading("What to do".into()));
    }
    blocks
}

fn side_by_side(result: &Activations) -> Vec<Block> {
    let Some(place) = tables::compared_at(result) else { return Vec::new() };
    let line = |(style, image)| Series { name: result.title(image), style, values: image::gemm_peaks(image) };
    let chart = Chart {
        description: "Peak by block for each image, on a log scale",
        quantity: Quantity::Peak,
        series: result.images.iter().enumerate().map(line).collect(),
    };
    let caption = Block::Caption("The most that must fit in f16 within each block:".into());
    vec![
        Block::Only(Forms::FILES, vec![Block::Heading(format!("The images side by side{}", mark(result)))]),
        Block::Text(words::comparison(result, place)),
        Block::Table(tables::side_by_side(result, place)),
        Block::Only(Forms::HTML, vec![caption, Block::Chart(chart)]),
    ]
}

fn provenance(result: &Activations) -> Vec<Block> {
    let Activations { model, device, version, started, .. } = result;
    let revision = model.revision.as_ref().map_or(String::new(), |commit| format!(", revision {commit}"));
    let stored: Vec<String> = model.stored.iter().map(|(stored, count)| format!("{count} {stored}")).collect();
    let stored =
        if stored.is_empty() { String::new() } else { format!("; GEMMs by stored type: {}", stored.join(", ")) };
    let hardware = match &device.gpu {
        Some(gpu) => format!(
            "{}, compute capability {}, driver for CUDA {}, cuBLAS {} from {}",
            gpu.name, gpu.compute_capability, gpu.driver, gpu.cublas, gpu.cublas_path
        ),
        None => format!("{} kernels, threads: {}", device.kernels, device.threads),
    };

    let mut facts = vec![
        ("Model", format!("{}, {}{revision}", words::model_name(result), model.family)),
        ("Vision tensors", format!("SHA-256 {}{stored}", model.sha256)),
    ];
    facts.extend(
        result.images.iter().map(|image| ("Image", format!("{}, SHA-256 {}", result.title(image), image.sha256))),
    );
    facts.extend([
        ("Engine", result.engine.clone()),
        ("Device", format!("{} ({}), {hardware}", device.kind, device.platform)),
        ("Run", format!("vdiag {version}, {started}")),
    ]);
    let mut in_html = vec![Block::Facts(facts)];
    for engine in &result.engines {
        if let Some(profile) = &engine.profile {
            in_html.extend([Block::Caption(format!("The profile {}:", engine.name)), Block::Code(profile.clone())]);
        }
    }
    let in_markdown = vec![Block::Text(format!("vdiag {version}, {}", device.platform))];
    vec![Block::Only(Forms::HTML, in_html), Block::Only(Forms::MARKDOWN, in_markdown)]
}
