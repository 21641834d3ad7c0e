//! The peaks of a request's products, block by block.

use vdiag_record::{Attempt, F16Value, FaultCause, ModelPart, Number, Product, Step, Trace, block_of};

use crate::document::{Block, Cell, Chart, Forms, Quantity, Series, Table, Tone};
use crate::pages::shared::table;

/// From this fraction of the f16 maximum on, a peak is marked.
const MARGIN: f32 = 0.75;

const PRODUCTS_LISTED: usize = 12;

pub(crate) fn part_of_the_model(part: ModelPart) -> &'static str {
    match part {
        ModelPart::Vision => "vision",
        ModelPart::Audio => "audio",
        ModelPart::Language => "language",
    }
}

/// The larger of a product's finite peaks.
fn peak_of(product: &Product) -> (F16Value, Number) {
    let Product { finite_input_max: input, finite_output_max: output, .. } = *product;
    if input.0 > output.0 { (F16Value::Input, input) } else { (F16Value::Output, output) }
}

pub(super) fn highest_peak<'a>(products: impl Iterator<Item = &'a Product>) -> Option<(&'a Product, F16Value, Number)> {
    let peaks = products.map(|product| (product, peak_of(product).0, peak_of(product).1));
    peaks.max_by(|a, b| a.2.0.total_cmp(&b.2.0))
}

fn is_non_finite(product: &Product) -> bool {
    !product.input_max.0.is_finite() || !product.output_max.0.is_finite()
}

/// A run of numbered blocks, such as `v.blk`, with the products before and after it.
struct Stack {
    part: ModelPart,
    prefix: String,
    before: Vec<Product>,
    blocks: Vec<Vec<Product>>,
    after: Vec<Product>,
}

/// The blamed product's output is given as it would be in f32, where that is known.
fn products_of(trace: &Trace) -> impl Iterator<Item = Product> {
    trace.products.iter().map(|product| {
        let fault = trace.first_fault.iter().find(|fault| fault.weight.as_ref() == Some(&product.weight));
        let true_result =
            fault.filter(|fault| fault.cause == Some(FaultCause::Output)).and_then(|fault| fault.true_result);
        Product { finite_output_max: true_result.unwrap_or(product.finite_output_max), ..product.clone() }
    })
}

fn stacks(trace: &Trace) -> Vec<Stack> {
    let mut stacks: Vec<Stack> = Vec::new();
    for product in products_of(trace) {
        let block = block_of(&product.weight);
        let takes_it = |stack: &Stack| {
            stack.part == product.part
                && block.is_none_or(|(prefix, _)| stack.blocks.is_empty() || stack.prefix == prefix)
        };
        let place = stacks.iter().rposition(takes_it).unwrap_or_else(|| {
            let part = product.part;
            stacks.push(Stack {
                part,
                prefix: String::new(),
                before: Vec::new(),
                blocks: Vec::new(),
                after: Vec::new(),
            });
            stacks.len() - 1
        });
        let stack = &mut stacks[place];
        match block {
            Some((prefix, number)) => {
                stack.prefix = prefix.into();
                stack.blocks.resize(stack.blocks.len().max(number + 1), Vec::new());
                stack.blocks[number].push(product);
            }
            None if stack.blocks.is_empty() => stack.before.push(product),
            None => stack.after.push(product),
        }
    }
    stacks
}

impl Stack {
    /// In the order of a chart: the embedding, each block, and the output.
    fn stages(&self) -> impl Iterator<Item = &Vec<Product>> {
        [&self.before].into_iter().chain(&self.blocks).chain([&self.after])
    }

    fn title(&self) -> String {
        let blocks = if self.prefix.is_empty() { String::new() } else { format!(" ({})", self.prefix) };
        format!("Peak by block in the {} graph{blocks}", part_of_the_model(self.part))
    }

    fn chart(&self) -> Block {
        let line = |name: &str, style: usize, value: fn(&Product) -> Option<f32>| {
            let highest = |products: &Vec<Product>| products.iter().filter_map(value).max_by(f32::total_cmp);
            Series { name: name.into(), style, values: self.stages().map(highest).collect() }
        };
        let mut series = vec![
            line("largest finite output", 2, |product| Some(product.finite_output_max.0).filter(|&peak| peak > 0.0)),
            line("largest finite input", 1, |product| Some(product.finite_input_max.0).filter(|&peak| peak > 0.0)),
            line("has NaN or infinity", 0, |product| is_non_finite(product).then_some(f32::NAN)),
        ];
        series.retain(|series| series.values.iter().any(Option::is_some));
        let description = "The peaks of the products by block, on a log scale";
        Block::Chart(Chart { description, quantity: Quantity::Peak, series })
    }

    /// Each block's product with the highest peak.
    fn table(&self) -> Table {
        product_table(self.stages().filter_map(|products| Some(highest_peak(products.iter())?.0)))
    }
}

fn product_table<'a>(products: impl Iterator<Item = &'a Product>) -> Table {
    let row = |product: &Product| {
        let state = if is_non_finite(product) {
            Cell::text("non-finite").toned(Tone::Bad)
        } else if product.clamped {
            Cell::text("clamped").toned(Tone::Bad)
        } else {
            Cell::text("finite")
        };
        let emulated = if product.emulated { ", emulated" } else { "" };
        // Where no value is finite, a peak of 0 would look harmless.
        let peak = |finite: Number, all: Number| Cell::peak(if finite.0 > 0.0 { finite } else { all }, MARGIN);
        let input = peak(product.finite_input_max, product.input_max);
        let output = peak(product.finite_output_max, product.output_max);
        let (input_share, output_share) = (input.share(), output.share());
        [
            Cell::text(&product.weight),
            input,
            input_share,
            output,
            output_share,
            state,
            Cell::text(format!("{} on {}{emulated}", product.stored, product.backends.join(", "))),
        ]
    };
    table(["weight", "input", "of 65,504", "output", "of 65,504", "values", "ran as"], products.map(row))
}

/// The stack with the first fault, or else with the highest peak.
pub(crate) fn peaks_most_at_risk(attempt: &Attempt) -> Vec<Block> {
    let traces =
        || attempt.steps.iter().zip(1..).filter_map(|(step, number)| Some((step, number, step.trace.as_ref()?)));
    let height = |trace: &Trace| highest_peak(trace.products.iter()).map_or(0.0, |(.., peak)| peak.0);
    let highest = || traces().max_by(|a, b| height(a.2).total_cmp(&height(b.2)));
    let chosen: Option<(&Step, usize, _)> = traces().find(|(.., trace)| trace.first_fault.is_some()).or_else(highest);
    let Some((step, number, trace)) = chosen else { return Vec::new() };

    let blamed = trace.first_fault.as_ref().and_then(|fault| fault.weight.as_ref().or(fault.nearest_weight.as_ref()));
    let weight = blamed.or_else(|| Some(&highest_peak(trace.products.iter())?.0.weight));
    let holds_it = |stack: &&Stack| {
        let is_in_its_blocks = weight.and_then(|name| block_of(name)).is_some_and(|(prefix, _)| prefix == stack.prefix);
        is_in_its_blocks || stack.stages().flatten().any(|product| Some(&product.weight) == weight)
    };
    let stacks = stacks(trace);
    let Some(stack) = stacks.iter().find(holds_it).or(stacks.first()) else { return Vec::new() };
    let caption = "Each block's matrix product with the highest peak: its largest finite absolute values. f16 holds at \
                   most 65,504.";
    let as_a_table = || vec![Block::Table(stack.table()), Block::Caption(caption.into())];
    vec![
        Block::Heading(format!("{}, request {number} ({})", stack.title(), step.name)),
        stack.chart(),
        Block::Only(Forms::TEXT, as_a_table()),
        Block::Only(Forms::HTML, vec![Block::Details("As a table".into(), as_a_table())]),
    ]
}

/// A chart for each stack, and the products with the highest peaks.
pub(super) fn all_peaks(trace: &Trace) -> Vec<Block> {
    let mut blocks: Vec<Block> =
        stacks(trace).iter().flat_map(|stack| [Block::Caption(stack.title()), stack.chart()]).collect();
    let mut products: Vec<Product> = products_of(trace).collect();
    products.sort_by(|a, b| peak_of(b).1.0.total_cmp(&peak_of(a).1.0));
    blocks.push(Block::Caption("The products with the highest peaks. result.json has them all.".into()));
    blocks.push(Block::Table(product_table(products.iter().take(PRODUCTS_LISTED))));
    blocks
}
