//! The charts and the long tables of one image.

use vdiag_record::{Activations, F16Value, Headroom, Hottest, Image, Lane, Stage, Status};

use super::tables;
use crate::document::{Block, Chart, HeatMap, HotBox, Quantity, Series};
use crate::pages::words::part_name;

const GEMMS_SHOWN_FIRST: usize = 8;
const NUMBERED_PATCHES: usize = 8;
/// A line's place here picks its colour and marker, so that a lane looks the same in every chart.
const LINES: [&str; 7] = ["f16", "bf16", "f32", GEMM_LINE, "f16-forced", "f16-acc32", "tf32"];
const GEMM_LINE: &str = "most that must fit in f16 within the block";

pub(super) fn charts_and_tables(result: &Activations, image: &Image) -> Vec<Block> {
    let mut blocks = peaks(result, image);
    blocks.extend(image.hottest.iter().flat_map(|hottest| hot_spots(image, hottest, result.margin)));
    blocks.extend(gemms(result, image));
    blocks.extend(errors(result, image));
    blocks
}

pub(super) fn gemm_peaks(image: &Image) -> Vec<Option<f32>> {
    tables::blocks(image).into_iter().map(|block| Some(tables::tightest_in(image, block)?.1.max_abs.0)).collect()
}

fn style_of(line: &str) -> usize {
    LINES.iter().position(|&known| known == line).unwrap_or(LINES.len())
}

/// A line for each lane that has `value`.
fn by_lane(result: &Activations, image: &Image, value: fn(&Stage) -> Option<f32>) -> Vec<Series> {
    let line = |(name, lane): (&str, &Lane)| Series {
        name: format!("{name} lane"),
        style: style_of(name),
        values: tables::blocks(image).into_iter().map(|block| value(lane.stage(block)?)).collect(),
    };
    tables::lanes(result, image)
        .into_iter()
        .map(line)
        .filter(|series| series.values.iter().any(Option::is_some))
        .collect()
}

pub(super) fn peaks(result: &Activations, image: &Image) -> Vec<Block> {
    let mut series = by_lane(result, image, |stage| Some(stage.max_abs.0));
    if image.headroom.iter().any(Headroom::is_in_f16) {
        series.insert(0, Series { name: GEMM_LINE.into(), style: style_of(GEMM_LINE), values: gemm_peaks(image) });
    }
    let caption = "The largest absolute value of each block's output in each lane. Only what the engine holds in f16 must stay under the \
                   ceiling: ggml keeps a block's output in f32, and PyTorch does not.";
    let table = Block::Table(tables::by_block(result, image));
    vec![
        Block::Subheading("Peak by block".into()),
        Block::Caption(caption.into()),
        Block::Chart(Chart {
            description: "Peak by block for each lane, on a log scale",
            quantity: Quantity::Peak,
            series,
        }),
        Block::Details("As a table".into(), vec![table]),
    ]
}

fn hot_spots(image: &Image, hottest: &Hottest, margin: f32) -> Vec<Block> {
    let Hottest { gemm, lane, .. } = hottest;
    let mut caption = format!(
        "Where the {} of {gemm} is largest, in the {lane} lane. Fainter boxes are closer to the median patch.",
        part_name(hottest.part)
    );
    if image.first_overflow.is_some() {
        caption += " The ring marks the overflow.";
    }
    let mut blocks = vec![Block::Subheading("Hottest patches".into()), Block::Caption(caption)];
    if image.tightest().is_some_and(|gemm| gemm.part == F16Value::PartialSum || gemm.status == Status::DependsOnOrder) {
        blocks.push(Block::notice("The risk here lies in partial sums, which these boxes and channels need not show."));
    }
    let patches = Block::Table(tables::hot_patches(hottest, margin, NUMBERED_PATCHES));
    let channels =
        |title: &str, outliers| vec![Block::Subheading(title.into()), Block::Table(tables::outliers(outliers, margin))];
    blocks.extend([
        Block::Columns(vec![vec![Block::HeatMap(heat_map(image, hottest))], vec![patches]]),
        Block::Subheading("Outlier channels".into()),
        Block::Caption(format!("The channels of {gemm} with the highest peaks, against the median channel's peak.")),
        Block::Columns(vec![channels("Input", &hottest.input), channels("Output", &hottest.output)]),
    ]);
    blocks
}

fn heat_map(image: &Image, hottest: &Hottest) -> HeatMap {
    let [across, down] = image.size.map(|side| side as f32 / 100.0);
    let median = hottest.median_patch.0;
    let top = hottest.patches.first().map_or(0.0, |patch| patch.max_abs.0);
    let boxes = hottest.patches.iter().enumerate().map(|(index, patch)| HotBox {
        left: patch.x / across,
        top: patch.y / down,
        width: patch.width / across,
        height: patch.height / down,
        heat: if patch.max_abs.0.is_finite() && top > median {
            (patch.max_abs.0 - median) / (top - median)
        } else {
            1.0
        },
        rank: (index < NUMBERED_PATCHES).then_some(index + 1),
    });
    HeatMap {
        preview: image.preview.clone(),
        size: image.size,
        // The hottest are drawn last, so that nothing covers their numbers.
        boxes: boxes.rev().collect(),
        ring: image.first_overflow.as_ref().map(|first| [first.at.x as f32 / across, first.at.y as f32 / down]),
    }
}

fn gemms(result: &Activations, image: &Image) -> Vec<Block> {
    let widest = tables::widest_lane(image).map_or("", |(name, _)| name);
    let sums = match result.device.gpu {
        Some(_) => "cuBLAS does not show its partial sums, but",
        None => "Partial sums are those of the emulated f16 accumulator, and",
    };
    let caption = format!(
        "Input, and output before the bias, are the {widest} lane's. {sums} none exceeds the bound in any summation \
         order. Rows without weights are attention's products, or values that the engine keeps in f16 between GEMMs. \
         After an overflow, GEMMs are judged in f16 on the f32 lane's input."
    );
    let mut blocks = vec![Block::Subheading("GEMMs".into()), Block::Caption(caption)];

    let mut ranked: Vec<&Headroom> = image.headroom.iter().collect();
    ranked.sort_by(|a, b| b.status.cmp(&a.status).then(b.max_abs.0.total_cmp(&a.max_abs.0)));
    let most_at_risk: Vec<&str> = ranked.iter().take(GEMMS_SHOWN_FIRST).map(|place| place.gemm.as_str()).collect();
    if !most_at_risk.is_empty() {
        blocks.push(Block::Table(tables::gemms(result, image, &most_at_risk)));
    }
    let all = tables::gemms(result, image, &tables::places(image));
    blocks.push(Block::Details(
        format!("All {} GEMMs and other places, in order", all.rows.len()),
        vec![Block::Table(all)],
    ));
    blocks
}

fn errors(result: &Activations, image: &Image) -> Vec<Block> {
    let series = by_lane(result, image, |stage| Some(stage.error?.0));
    let mut blocks = vec![Block::Subheading("Error against f32".into())];
    if series.is_empty() {
        blocks.push(Block::Caption("Not measured: it takes the f32 lane and one other.".into()));
    } else {
        let caption = "The norm of each lane's difference from the f32 lane, over the norm of the f32 lane's values.";
        let chart =
            Chart { description: "Error against f32 by block, on a log scale", quantity: Quantity::Error, series };
        blocks.extend([Block::Caption(caption.into()), Block::Chart(chart)]);
    }
    let stages = tables::by_stage(result, image);
    blocks.extend([
        Block::Table(tables::by_lane(result, image)),
        Block::Details(format!("All {} stages, branches included", stages.rows.len()), vec![Block::Table(stages)]),
    ]);
    blocks
}
