//! The pages of results that are printed and not saved.

use std::collections::BTreeMap;

use serde_json::json;
use vdiag_record::printed::{Doctor, DryRun, GpuObservations, GpuTest, ImageSizes, PlannedCell, Printed, VectorReplay};
use vdiag_record::{Gpu, SCHEMA, label};

use crate::document::{Block, Cell, Document, Table};
use crate::format::{count, size};
use crate::shell::command_line;

/// The columns that a label of `doctor` takes.
const LABEL_WIDTH: usize = 9;

pub(crate) fn page(result: &Printed) -> Document {
    match result {
        Printed::Tokens(result) => tokens(&result.model.name, &result.images),
        Printed::Doctor(result) => Document::new("", vec![Block::LabelledLines(doctor(result), LABEL_WIDTH)]),
        Printed::DryRun(result) => Document::new("", dry_run(result)),
        Printed::Pattern { path, size: sides } => {
            Document::new("", vec![Block::Text(format!("Wrote {path} ({})", size(*sides)))])
        }
    }
}

pub(crate) fn tokens(model: &str, images: &[ImageSizes]) -> Document {
    let note = "A server's count adds the chat template, and markers around the image and between its tiles.";
    Document::new(model, vec![Block::Table(sizes(images)), Block::Text(note.into())])
}

/// What each image is resized to, and what it costs.
fn sizes(images: &[ImageSizes]) -> Table {
    let has_content = images.iter().any(|image| image.content.is_some());
    let mut header = vec![Cell::text("image"), Cell::text("engine"), Cell::number("size"), Cell::number("resized")];
    header.extend(has_content.then(|| Cell::number("picture in it")));
    header.extend(["tiles", "patches", "tokens"].map(Cell::number));
    let row = |image: &ImageSizes| {
        let mut row = vec![Cell::text(&image.path), Cell::text(&image.engine)];
        row.extend([image.size, image.resized].map(|sides| Cell::number(size(sides))));
        row.extend(has_content.then(|| Cell::number(size(image.content.unwrap_or(image.resized)))));
        row.extend([image.tiles, image.patches, image.tokens].map(|number| Cell::number(count(number as u64))));
        row
    };
    Table { header, rows: images.iter().map(row).collect() }
}

fn dry_run(result: &DryRun) -> Vec<Block> {
    result.cells.iter().zip(1..).map(|(cell, number)| Block::Lines(planned_cell(&result.axes, cell, number))).collect()
}

fn planned_cell(axes: &[String], cell: &PlannedCell, number: usize) -> Vec<String> {
    let labels: Vec<String> =
        axes.iter().filter_map(|axis| Some(format!("{axis} = {}", label(cell.axes.get(axis)?)))).collect();
    let mut lines = vec![format!("Cell {number}: {}", labels.join(", "))];
    let mut add = |purpose: &str, text: &str| lines.push(format!("  {purpose:<7}{text}"));
    for (name, value) in &cell.env {
        match value {
            Some(value) => add("env", &command_line(&[format!("{name}={value}")])),
            None => add("unset", name),
        }
    }
    for planned in &cell.commands {
        add(planned.purpose, &command_line(&planned.command));
    }
    cell.url.iter().for_each(|url| add("url", url));
    cell.tower.iter().for_each(|model| add("tower", model));
    if let Some(tracing) = &cell.tracing {
        let emulated = tracing.emulate.iter().map(|gpu| format!(", emulating {gpu}"));
        let changes: String =
            emulated.chain(tracing.promote.iter().map(|name| format!(", promoting {name}"))).collect();
        add("trace", &format!("yes{changes}; then once more untraced"));
    }
    let images: Vec<&str> = cell.requests.iter().map(|request| request.image.as_deref().unwrap_or("text")).collect();
    add("send", &cell.check.map_or(images.join("; "), |check| format!("the requests of {check}")));
    if let Some(request) = cell.requests.first() {
        add("ask", &format!("{:?} with {}", request.prompt, json!(request.options)));
    }
    lines
}

/// A line without a label goes on from the one before.
type Labelled = (&'static str, String);

fn doctor(result: &Doctor) -> Vec<String> {
    let Doctor { version, platform, kernels, threads, .. } = result;
    let mut lines = vec![
        ("vdiag", format!("{version} on {platform}, results of schema {SCHEMA}")),
        ("CPU", format!("{kernels} kernels, threads: {threads}, features: {}", result.features.join(" "))),
    ];
    lines.extend(result.gpus.iter().flat_map(gpu_test));
    lines.push(("cache", result.cache.clone()));
    lines.extend(result.vectors.iter().flat_map(vector_replay));
    lines.into_iter().map(|(label, text)| format!("{label:<LABEL_WIDTH$}{text}")).collect()
}

fn gpu_test(test: &GpuTest) -> Vec<Labelled> {
    let Some(gpu) = &test.gpu else {
        return vec![("GPU", format!("not usable: {}", test.error.as_deref().unwrap_or_default()))];
    };
    let Gpu { index, name, architecture, compute_capability, driver, cublas, cublas_path, .. } = gpu;
    let memory = format!("{:.2} GiB", gpu.memory as f64 / f64::from(1 << 30));
    let mut lines = vec![
        (
            "GPU",
            format!("cuda:{index} {name}, {architecture} ({compute_capability}), {memory}, driver for CUDA {driver}"),
        ),
        ("", format!("cuBLAS {cublas} from {cublas_path}")),
    ];
    for lacking in &gpu.rounded_only {
        lines.push(("", format!("no {lacking}: operands are rounded to it and multiplied in f32")));
    }
    if !test.trials.is_empty() {
        let passed = test.trials.iter().filter(|trial| trial.failure.is_none()).count();
        lines.push(("", format!("self-test: {passed} of {} trials match the CPU", test.trials.len())));
    }
    for trial in &test.trials {
        lines.extend(trial.failure.iter().map(|failure| ("FAILED", format!("{}: {failure}", trial.name))));
    }
    if let Some(observed) = &test.observations {
        let GpuObservations {
            partial_sum_overflows,
            equal_to_emulator,
            equal_where_aligned,
            compared,
            products_per_rounding,
        } = observed;
        let verb = if *partial_sum_overflows { "overflows" } else { "does not overflow" };
        lines.extend([
            ("", format!("observed: a partial sum {verb} under CUBLAS_COMPUTE_16F")),
            ("", format!("observed: sums are rounded to f16 after every {products_per_rounding} products")),
            (
                "",
                format!(
                    "observed: {equal_where_aligned} of {compared} f16 outputs equal the {architecture} emulator's at \
                     k = 1280"
                ),
            ),
            ("", format!("observed: {equal_to_emulator} do at k = 3420, where cuBLAS may sum in another order")),
        ]);
    }
    lines.extend(test.error.iter().map(|error| ("", format!("not finished: {error}"))));
    lines
}

fn vector_replay(replay: &VectorReplay) -> Vec<Labelled> {
    let mut lines = vec![("vectors", format!("{} of {} rows match bit for bit", replay.matched, replay.rows))];
    let mut by_origin = BTreeMap::<&str, (usize, usize)>::new();
    for file in &replay.files {
        let (matched, rows) = by_origin.entry(&file.origin).or_default();
        *matched += file.matched;
        *rows += file.rows;
    }
    lines.extend(by_origin.iter().map(|(origin, (matched, rows))| ("", format!("{origin}: {matched} of {rows}"))));
    for file in &replay.files {
        if let Some(first) = file.first_mismatch {
            let differing = file.rows - file.matched;
            lines.push(("MISMATCH", format!("{}: {differing} of {} rows, first in row {first}", file.name, file.rows)));
        }
    }
    lines
}
