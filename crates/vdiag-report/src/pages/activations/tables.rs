//! The tables of an `activations` result.

use vdiag_record::{Activations, Headroom, Hottest, Image, Lane, Number, Outliers, Stage, Status};

use crate::document::{Cell, Table, Tone};
use crate::format::{amount, count, percent, size};
use crate::pages::words::{part_name, status_name, verdict_name};

const OF_THE_CEILING: &str = "of the ceiling";

/// The image's lanes, in the order asked for.
pub(crate) fn lanes<'a>(result: &'a Activations, image: &'a Image) -> Vec<(&'a str, &'a Lane)> {
    result.compute.iter().filter_map(|name| Some((name.as_str(), image.lanes.get(name)?))).collect()
}

/// The lane that is closest to the truth.
pub(crate) fn widest_lane(image: &Image) -> Option<(&str, &Lane)> {
    let named = ["f32", "bf16"].iter().find_map(|name| image.lanes.get_key_value(*name));
    named.or(image.lanes.first_key_value()).map(|(name, lane)| (name.as_str(), lane))
}

fn is_branch(stage: &Stage) -> bool {
    stage.name.matches('.').count() > 1
}

fn stages(image: &Image) -> impl Iterator<Item = &Stage> {
    widest_lane(image).into_iter().flat_map(|(_, lane)| &lane.stages)
}

/// `patch_embed`, each block, and `output`.
pub(crate) fn blocks(image: &Image) -> Vec<&str> {
    stages(image).filter(|stage| !is_branch(stage)).map(|stage| stage.name.as_str()).collect()
}

/// The GEMM of `block` that is most at risk, and its name within the block.
pub(crate) fn tightest_in<'a>(image: &'a Image, block: &str) -> Option<(&'a str, &'a Headroom)> {
    let within = |headroom: &'a Headroom| match block {
        "output" => headroom.gemm.starts_with("projector").then_some(headroom.gemm.as_str()),
        _ if headroom.gemm == block => Some(headroom.gemm.as_str()),
        _ => headroom.gemm.strip_prefix(block)?.strip_prefix('.'),
    };
    let tightest =
        Headroom::tightest(image.headroom.iter().filter(|place| place.is_in_f16() && within(place).is_some()))?;
    Some((within(tightest)?, tightest))
}

fn stage_peak(lane: Option<&Lane>, stage: &str, margin: f32) -> Cell {
    lane.and_then(|lane| lane.stage(stage)).map_or_else(Cell::missing, |stage| Cell::peak(stage.max_abs, margin))
}

/// The peak, and its fraction of the ceiling.
fn headroom_cells(headroom: &Headroom, margin: f32) -> [Cell; 2] {
    let peak = match headroom.status {
        Status::Wide => Cell::number(status_name(Status::Wide)),
        status => Cell::peak(headroom.max_abs, margin).toned(Tone::of_status(status)),
    };
    let share = peak.share();
    [peak, share]
}

pub(crate) fn by_block(result: &Activations, image: &Image) -> Table {
    let lanes = lanes(result, image);
    let mut header = vec![Cell::text("stage")];
    header.extend(lanes.iter().map(|(name, _)| Cell::number(format!("{name} lane"))));
    if image.headroom.iter().any(Headroom::is_in_f16) {
        header.extend([Cell::text("GEMM most at risk"), Cell::number("its peak"), Cell::number(OF_THE_CEILING)]);
    }
    let row = |block: &str| {
        let mut row = vec![Cell::text(block)];
        row.extend(lanes.iter().map(|(_, lane)| stage_peak(Some(lane), block, result.margin)));
        if let Some((name, headroom)) = tightest_in(image, block) {
            row.push(Cell::text(name));
            row.extend(headroom_cells(headroom, result.margin));
        }
        row.resize(header.len(), Cell::missing());
        row
    };
    Table { rows: blocks(image).into_iter().map(row).collect(), header }
}

/// Where several images are compared: the GEMM most at risk in any of them, and the stage that it feeds.
pub(crate) fn compared_at(result: &Activations) -> Option<(&str, &str)> {
    let tightest = Headroom::tightest(result.images.iter().filter_map(Image::tightest));
    let gemm = tightest.map_or("", |tightest| tightest.gemm.as_str());
    let stage = match gemm.rsplit_once('.') {
        Some((branch, _)) if gemm.starts_with("blocks.") => branch,
        _ if gemm.starts_with("patch_embed") => "patch_embed",
        _ => "output",
    };
    (result.images.len() > 1).then_some((gemm, stage))
}

pub(crate) fn side_by_side(result: &Activations, (gemm, stage): (&str, &str)) -> Table {
    let mut header = vec![Cell::text("image"), Cell::text("verdict"), Cell::number("size"), Cell::number("tokens")];
    header.extend(result.compute.iter().map(Cell::number));
    if !gemm.is_empty() {
        header.extend(["inside the GEMM", OF_THE_CEILING].map(Cell::number));
    }
    let row = |image: &Image| {
        let verdict = Cell::text(verdict_name(image.verdict)).toned(Tone::of_verdict(image.verdict));
        let mut row = vec![Cell::text(result.title(image)), verdict];
        row.extend([size(image.size), count(image.tokens as u64)].map(Cell::number));
        row.extend(result.compute.iter().map(|lane| stage_peak(image.lanes.get(lane), stage, result.margin)));
        let inside = image.headroom.iter().find(|headroom| headroom.gemm == gemm);
        row.extend(inside.into_iter().flat_map(|headroom| headroom_cells(headroom, result.margin)));
        row.resize(header.len(), Cell::missing());
        row
    };
    Table { rows: result.images.iter().map(row).collect(), header }
}

/// Every stage's peak in each lane, and each lane's error against f32.
pub(crate) fn by_stage(result: &Activations, image: &Image) -> Table {
    let lanes = lanes(result, image);
    let compared = || lanes.iter().filter(|(_, lane)| lane.stages.iter().any(|stage| stage.error.is_some()));
    let mut header = vec![Cell::text("stage")];
    header.extend(lanes.iter().map(|(name, _)| Cell::number(name)));
    header.extend(["channel", "at x, y"].map(Cell::number));
    header.extend(compared().map(|(name, _)| Cell::number(format!("{name} error"))));
    let row = |stage: &Stage| {
        let mut row = vec![Cell::text(&stage.name)];
        row.extend(lanes.iter().map(|(_, lane)| stage_peak(Some(lane), &stage.name, result.margin)));
        row.extend([stage.at.channel.to_string(), format!("{}, {}", stage.at.x, stage.at.y)].map(Cell::number));
        row.extend(compared().map(|(_, lane)| error_cell(lane.stage(&stage.name).and_then(|stage| stage.error))));
        row
    };
    Table { header, rows: stages(image).map(row).collect() }
}

fn error_cell(error: Option<Number>) -> Cell {
    let tone = |error: Number| if error.0.is_finite() { Tone::Plain } else { Tone::Bad };
    error.map_or_else(Cell::missing, |error| Cell::number(percent(error)).toned(tone(error)))
}

/// How each lane ended.
pub(crate) fn by_lane(result: &Activations, image: &Image) -> Table {
    let mut header = vec![Cell::text("lane"), Cell::text("first non-finite stage")];
    header.extend(["non-finite outputs", "error of the output", "seconds"].map(Cell::number));
    let row = |(name, lane): (&str, &Lane)| {
        let output = lane.stages.last();
        vec![
            Cell::text(name),
            lane.first_non_finite().map_or(Cell::text("none"), |stage| Cell::text(&stage.name).toned(Tone::Bad)),
            Cell::number(count(lane.non_finite_outputs())),
            error_cell(output.and_then(|stage| stage.error)),
            Cell::number(format!("{:.1}", lane.seconds)),
        ]
    };
    Table { header, rows: lanes(result, image).into_iter().map(row).collect() }
}

/// The GEMMs, and the other places that hold values in f16, in the order that they run.
pub(crate) fn places(image: &Image) -> Vec<&str> {
    match widest_lane(image) {
        Some((_, lane)) if image.headroom.is_empty() => lane.gemms.iter().map(|gemm| gemm.name.as_str()).collect(),
        _ => image.headroom.iter().map(|headroom| headroom.gemm.as_str()).collect(),
    }
}

/// The meters of the `places` of those names.
pub(crate) fn gemms(result: &Activations, image: &Image, places: &[&str]) -> Table {
    let mut header = ["GEMM", "weights", "runs in"].map(Cell::text).to_vec();
    header.extend(["k", "input", "output", "partial sums", "bound"].map(Cell::number));
    header.extend([Cell::text("largest"), Cell::number("peak"), Cell::number(OF_THE_CEILING), Cell::text("in f16")]);
    let row = |&name: &&str| {
        let judged = image.lanes.get(image.judged_in.as_deref().unwrap_or("f16")).and_then(|lane| lane.gemm(name));
        let widest = widest_lane(image).and_then(|(_, lane)| lane.gemm(name));
        let mut partial_sums = [judged, widest].into_iter().filter_map(|gemm| gemm?.in_f16.as_ref()?.partial_max);
        let peak = |value: Option<Number>| value.map_or_else(Cell::missing, |value| Cell::peak(value, result.margin));
        let gemm = widest.or(judged);
        let words = [gemm.and_then(|gemm| gemm.stored.as_deref()), judged.map(|gemm| gemm.compute.as_str())];
        let mut row = vec![Cell::text(name)];
        row.extend(words.map(|word| Cell::text(word.unwrap_or("-"))));
        row.push(gemm.map_or_else(Cell::missing, |gemm| Cell::number(count(gemm.shape[1] as u64))));
        let partial_max = partial_sums.find(|peak| !peak.0.is_nan());
        row.extend([gemm.map(|gemm| gemm.input_max), gemm.map(|gemm| gemm.output_max), partial_max].map(peak));
        let headroom = image.headroom.iter().find(|headroom| headroom.gemm == name);
        match headroom.filter(|headroom| headroom.is_in_f16()) {
            Some(headroom) => {
                row.extend([Cell::peak(headroom.bound, 1.0), Cell::text(part_name(headroom.part))]);
                row.extend(headroom_cells(headroom, result.margin));
            }
            None => row.extend([Cell::missing(), Cell::text("-"), Cell::missing(), Cell::missing()]),
        }
        let status = headroom.map_or(Status::NotMeasured, |headroom| headroom.status);
        row.push(Cell::text(status_name(status)).toned(Tone::of_status(status)));
        row
    };
    Table { header, rows: places.iter().map(row).collect() }
}

fn times_median(value: Number, median: Number) -> Cell {
    if median.0 > 0.0 { Cell::number(amount(Number(value.0 / median.0))) } else { Cell::missing() }
}

pub(crate) fn outliers(outliers: &Outliers, margin: f32) -> Table {
    let rows = outliers.channels.iter().map(|channel| {
        let peak = Cell::peak(channel.max_abs, margin);
        vec![Cell::number(channel.channel.to_string()), peak, times_median(channel.max_abs, outliers.median)]
    });
    Table { header: ["channel", "max abs", "× median"].map(Cell::number).into(), rows: rows.collect() }
}

pub(crate) fn hot_patches(hottest: &Hottest, margin: f32, most: usize) -> Table {
    let rows = hottest.patches.iter().take(most).zip(1..).map(|(patch, rank): (_, u32)| {
        vec![
            Cell::number(rank.to_string()),
            Cell::number(format!(
                "{:.0}, {:.0}",
                (patch.x + patch.width / 2.0).floor(),
                (patch.y + patch.height / 2.0).floor()
            )),
            Cell::peak(patch.max_abs, margin),
            times_median(patch.max_abs, hottest.median_patch),
        ]
    });
    Table { header: ["#", "x, y", "max abs", "× median"].map(Cell::number).into(), rows: rows.collect() }
}
