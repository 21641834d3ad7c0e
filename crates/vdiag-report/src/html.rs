//! A result as one HTML file that needs no script and no network.

use askama::Template;
use vdiag_record::{Activations, Headroom, Hottest, Image, Lane, Part, Stage, Status};

use crate::chart::{Chart, Quantity, Series};
use crate::finding::{Finding, finding};
use crate::format::{command_line, printable};
use crate::table::Table;
use crate::{advice, engines, tables, words};

const GEMMS_SHOWN_FIRST: usize = 8;
const NUMBERED_PATCHES: usize = 8;
/// The style of the GEMMs' line. Those before it are the usual lanes'.
const GEMM_STYLE: usize = 3;

#[derive(Template)]
#[template(path = "activations.html")]
struct Page<'a> {
    result: &'a Activations,
    model: String,
    mark: String,
    basis: String,
    engines: Vec<String>,
    verdicts: Option<Table>,
    notices: Vec<(&'static str, String)>,
    /// Each step in pieces, of which every second one is code.
    advice: Vec<Vec<String>>,
    comparison: Option<Comparison>,
    images: Vec<Section>,
    command: String,
}

struct Comparison {
    caption: String,
    table: Table,
    chart: Chart,
}

struct Section {
    path: String,
    sha256: String,
    shape: String,
    finding: Finding,
    widest_lane: String,
    peaks: Chart,
    blocks: Table,
    hottest: Option<HotSpots>,
    top_gemms: Table,
    all_gemms: Table,
    errors: Option<Chart>,
    lanes: Table,
    stages: Table,
}

struct HotSpots {
    gemm: String,
    part: &'static str,
    lane: String,
    preview: Option<String>,
    /// The picture's width in pixels, at which it is no taller than the page can show.
    width: u32,
    aspect: [u32; 2],
    boxes: Vec<HotBox>,
    /// Where the first overflow is, in percent of the picture.
    overflow: Option<[f32; 2]>,
    /// Whether the values at risk are partial sums, which the boxes and channels do not show.
    misses_the_risk: bool,
    patches: Table,
    inputs: Table,
    outputs: Table,
}

/// A patch in percent of the picture.
struct HotBox {
    left: f32,
    top: f32,
    width: f32,
    height: f32,
    /// From 0 at the median patch to 1 at the hottest.
    heat: f32,
    rank: Option<usize>,
}

/// The whole report.
pub fn html(result: &Activations) -> String {
    let page = Page {
        result,
        model: words::model_name(result),
        mark: words::mark(result).map_or(String::new(), |mark| format!(" ({mark})")),
        basis: words::basis(result),
        engines: result.engines.iter().map(engines::described).collect(),
        verdicts: engines::verdicts(result),
        notices: words::notices(result),
        advice: advice::advice(result, true)
            .into_iter()
            .map(|step| step.split('`').map(Into::into).collect())
            .collect(),
        comparison: comparison(result),
        images: result.images.iter().map(|image| section(result, image)).collect(),
        command: command_line(&result.command),
    };
    page.render().expect("writing into a string cannot fail")
}

fn by_block(image: &Image, lane: &Lane, value: impl Fn(&Stage) -> Option<f32>) -> Vec<Option<f32>> {
    tables::blocks(image).into_iter().map(|block| value(lane.stage(block)?)).collect()
}

fn gemm_peaks(image: &Image) -> Vec<Option<f32>> {
    tables::blocks(image).into_iter().map(|block| Some(tables::tightest_in(image, block)?.1.max_abs.0)).collect()
}

fn comparison(result: &Activations) -> Option<Comparison> {
    let place = tables::compared_at(result)?;
    let line = |(style, image): (usize, &Image)| Series {
        name: printable(&result.title(image)),
        style,
        values: gemm_peaks(image),
    };
    let chart = Chart::new(Quantity::Peak, result.images.iter().enumerate().map(line).collect());
    Some(Comparison { caption: words::comparison(result, place), table: tables::side_by_side(result, place), chart })
}

fn section(result: &Activations, image: &Image) -> Section {
    let lines = |value: fn(&Stage) -> Option<f32>| {
        let line = |(name, lane): (&str, &Lane)| {
            let style = ["f16", "bf16", "f32"].iter().position(|&known| known == name).or_else(|| {
                ["f16-forced", "f16-acc32", "tf32"]
                    .iter()
                    .position(|&other| other == name)
                    .map(|index| GEMM_STYLE + 1 + index)
            });
            let style = style.unwrap_or(GEMM_STYLE + 1);
            Series { name: format!("{name} lane"), style, values: by_block(image, lane, value) }
        };
        let lines = tables::lanes(result, image).into_iter().map(line);
        lines.filter(|series| series.values.iter().any(Option::is_some)).collect::<Vec<_>>()
    };
    let (mut peaks, errors) = (lines(|stage| Some(stage.max_abs.0)), lines(|stage| Some(stage.error?.0)));
    if image.headroom.iter().any(Headroom::is_in_f16) {
        let name = "most that must fit in f16 within the block".into();
        peaks.insert(0, Series { name, style: GEMM_STYLE, values: gemm_peaks(image) });
    }

    let mut ranked: Vec<&Headroom> = image.headroom.iter().collect();
    ranked.sort_by(|a, b| b.status.cmp(&a.status).then(b.max_abs.0.total_cmp(&a.max_abs.0)));
    let widest = tables::widest_lane(image);
    Section {
        path: printable(&result.title(image)),
        sha256: image.sha256.clone(),
        shape: words::shape(image),
        finding: finding(result, image),
        widest_lane: widest.map_or("", |(name, _)| name).into(),
        peaks: Chart::new(Quantity::Peak, peaks),
        blocks: tables::by_block(result, image),
        hottest: image.hottest.as_ref().map(|hottest| hot_spots(image, hottest, result.margin)),
        top_gemms: tables::gemms(
            result,
            image,
            &Vec::from_iter(ranked.iter().take(GEMMS_SHOWN_FIRST).map(|place| place.gemm.as_str())),
        ),
        all_gemms: tables::gemms(result, image, &tables::places(image)),
        errors: (!errors.is_empty()).then(|| Chart::new(Quantity::Error, errors)),
        lanes: tables::by_lane(result, image),
        stages: tables::by_stage(result, image),
    }
}

fn hot_spots(image: &Image, hottest: &Hottest, margin: f32) -> HotSpots {
    let [across, down] = image.size.map(|side| side as f32 / 100.0);
    let (median, top) = (hottest.median_patch.0, hottest.patches.first().map_or(0.0, |patch| patch.max_abs.0));
    let boxes = hottest.patches.iter().zip(1..).map(|(patch, rank)| {
        let heat = (patch.max_abs.0 - median) / (top - median);
        HotBox {
            left: patch.x / across,
            top: patch.y / down,
            width: patch.width / across,
            height: patch.height / down,
            heat: if patch.max_abs.0.is_finite() && top > median { heat } else { 1.0 },
            rank: (rank <= NUMBERED_PATCHES).then_some(rank),
        }
    });
    HotSpots {
        gemm: hottest.gemm.clone(),
        part: words::part_name(hottest.part),
        lane: hottest.lane.clone(),
        preview: image.preview.clone(),
        width: (520.0 * (across / down).min(1.0)).max(40.0) as u32,
        aspect: image.size,
        overflow: image.first_overflow.as_ref().map(|first| [first.at.x as f32 / across, first.at.y as f32 / down]),
        misses_the_risk: image
            .tightest()
            .is_some_and(|gemm| gemm.part == Part::PartialSum || gemm.status == Status::DependsOnOrder),
        // The hottest are drawn last, so that nothing covers their numbers.
        boxes: boxes.collect::<Vec<_>>().into_iter().rev().collect(),
        patches: tables::hot_patches(hottest, margin, NUMBERED_PATCHES),
        inputs: tables::outliers(&hottest.input, margin),
        outputs: tables::outliers(&hottest.output, margin),
    }
}
