//! Values by block or by token on a log scale, as SVG. No text of a result goes into it: the legend is HTML.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use vdiag_record::{CEILING, Number};

use crate::format::{amount, count};

/// For a desktop and for a phone, where the first would shrink until its labels could not be read.
const SIZES: [(u32, u32); 2] = [(880, 340), (420, 320)];
/// The room that a label of the horizontal axis needs.
const LABEL_WIDTH: usize = 48;

/// A smaller one is drawn there.
const LEAST_DISTANCE: f64 = 1e-4;

// The style sheet finds these colours by value, to swap them in the dark scheme.
const INK: RGBColor = RGBColor(0x55, 0x5E, 0x68);
const GRID: RGBColor = RGBColor(0xE1, 0xE4, 0xE8);
const LIMIT: RGBColor = RGBColor(0xC0, 0x28, 0x28);
const SERIES: [RGBColor; 6] = [
    RGBColor(0xD5, 0x5E, 0x00),
    RGBColor(0x00, 0x8A, 0x64),
    RGBColor(0x00, 0x66, 0xB8),
    RGBColor(0x8E, 0x44, 0xAD),
    RGBColor(0x9A, 0x7B, 0x00),
    RGBColor(0x3A, 0x3F, 0x45),
];

type Drawn<T> = Result<T, DrawingAreaErrorKind<std::io::Error>>;
type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Quantity {
    /// Sizes, with the ceiling drawn.
    Peak,
    /// Relative errors.
    Error,
    /// By token, with the limit for their mean drawn.
    Distance { limit: f32 },
}

pub(crate) struct Series {
    pub(crate) name: String,
    /// Picks a colour and a marker. Markers differ in shape and size, so that equal lines can be told apart.
    pub(crate) style: usize,
    /// For the patch embedding, each block, and the output, or for each token.
    pub(crate) values: Vec<Option<f32>>,
}

pub(crate) struct Chart {
    /// For those who cannot see it.
    pub(crate) description: &'static str,
    pub(crate) quantity: Quantity,
    pub(crate) series: Vec<Series>,
}

impl Chart {
    pub(super) fn svgs(&self) -> [String; 2] {
        SIZES.map(|size| svg(size, |canvas| draw(canvas, self.quantity, &self.series)))
    }
}

impl Series {
    /// Its line and marker, for the legend.
    pub(super) fn key(&self) -> String {
        svg((30, 16), |canvas| {
            canvas.draw(&PathElement::new([(0, 8), (30, 8)], colour(self.style).stroke_width(2)))?;
            marker(canvas, (15, 8), self.style)
        })
    }
}

fn svg(size: (u32, u32), paint: impl FnOnce(&Canvas) -> Drawn<()>) -> String {
    let mut svg = String::new();
    let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    paint(&canvas).and_then(|()| canvas.present()).expect("drawing into a string cannot fail");
    drop(canvas);
    // Inside HTML the namespace is implied, and without it the page holds no address at all.
    svg.replacen(r#" xmlns="http://www.w3.org/2000/svg""#, "", 1)
}

fn colour(style: usize) -> RGBColor {
    SERIES[style % SERIES.len()]
}

fn marker(canvas: &Canvas, (x, y): (i32, i32), style: usize) -> Drawn<()> {
    let (line, solid) = (colour(style).stroke_width(2), colour(style).filled());
    match (style + style / SERIES.len()) % 5 {
        0 => canvas.draw(&Circle::new((x, y), 7, line)),
        1 => canvas.draw(&Rectangle::new([(x - 4, y - 4), (x + 4, y + 4)], line)),
        2 => canvas.draw(&Circle::new((x, y), 3, solid)),
        3 => canvas.draw(&TriangleMarker::new((x, y), 5, solid)),
        _ => canvas.draw(&Cross::new((x, y), 4, line)),
    }
}

fn draw(canvas: &Canvas, quantity: Quantity, series: &[Series]) -> Drawn<()> {
    let steps = series.iter().map(|series| series.values.len()).max().unwrap_or(0).max(2);
    let values = || series.iter().flat_map(|series| series.values.iter().flatten().map(|&value| f64::from(value)));
    let (always, limit) = match quantity {
        Quantity::Peak => (f64::from(CEILING) * 1.3, Some((f64::from(CEILING), "f16 ceiling, 65,504"))),
        Quantity::Error => (0.01, None),
        Quantity::Distance { limit } => {
            (1.0, Some((f64::from(limit).clamp(LEAST_DISTANCE, 1.0), "limit for the mean")))
        }
    };
    let is_by_token = matches!(quantity, Quantity::Distance { .. });
    let decades = values().chain([always]).filter(|value| value.is_finite() && *value > 0.0).map(f64::log10);
    let (low, high) = decades.fold((f64::MAX, f64::MIN), |(low, high), decade| (low.min(decade), high.max(decade)));
    let low = if is_by_token { LEAST_DISTANCE.log10().round() } else { (low - 0.1).floor() };
    let high = high + 0.15;
    // Non-finite values get a line of their own above the scale.
    let beyond = values().any(|value| !value.is_finite()).then_some(high + 0.08 * (high - low));
    let top = beyond.unwrap_or(high);

    let mut chart = ChartBuilder::on(canvas)
        .margin(14)
        .margin_right(26)
        .x_label_area_size(34)
        .y_label_area_size(76)
        .build_cartesian_2d(-0.5..steps as f64 - 0.5, (10f64.powf(low)..10f64.powf(top)).log_scale())?;
    let label = |text: &str, at: (i32, i32), colour: &RGBColor, across: HPos| {
        canvas.draw_text(text, &("sans-serif", 16).into_font().color(colour).pos(Pos::new(across, VPos::Center)), at)
    };
    let across = |value: f64| vec![(-0.5, value), (steps as f64 - 0.5, value)];

    let ticks = (low as i32..=high.floor() as i32)
        .step_by(((high - low) / 8.0).ceil() as usize)
        .map(|decade| 10f64.powi(decade));
    let ticks = ticks.map(|value| (value, tick_label(quantity, value)));
    for (value, text) in ticks.chain(beyond.map(|decade| (10f64.powf(decade), "inf, NaN".into()))) {
        chart.draw_series(LineSeries::new(across(value), GRID))?;
        let (x, y) = chart.backend_coord(&(-0.5, value));
        label(&text, (x - 8, y), &INK, HPos::Right)?;
    }
    let (width, height) = canvas.dim_in_pixel();
    let every = steps.div_ceil((width as usize - 116) / LABEL_WIDTH);
    for step in 0..steps {
        let text = match step {
            _ if is_by_token && step % every == 0 => (step + 1).to_string(),
            _ if is_by_token => continue,
            0 => "embed".into(),
            _ if step == steps - 1 => "output".into(),
            _ if step % every == 0 && step + every < steps => (step - 1).to_string(),
            _ => continue,
        };
        let (x, y) = chart.backend_coord(&(step as f64, 10f64.powf(low)));
        label(&text, (x, y + 14), &INK, HPos::Center)?;
    }
    label(
        if is_by_token { "token of the reply" } else { "block" },
        (width as i32 / 2 + 32, height as i32 - 12),
        &INK,
        HPos::Center,
    )?;
    if let Some((value, text)) = limit {
        chart.draw_series(DashedLineSeries::new(across(value), 8, 5, LIMIT.stroke_width(2)))?;
        let (x, y) = chart.backend_coord(&(-0.5, value));
        label(text, (x + 6, y + 13), &LIMIT, HPos::Left)?;
    }

    for series in series {
        let height =
            |value: f32| if value.is_finite() { f64::from(value).max(10f64.powf(low)) } else { 10f64.powf(top) };
        let points =
            series.values.iter().enumerate().filter_map(|(step, value)| Some((step as f64, height((*value)?))));
        let all = Vec::from_iter(points.clone());
        // No line crosses the tokens that were not compared.
        for run in all.chunk_by(|one, next| !is_by_token || next.0 - one.0 < 1.5) {
            chart.draw_series(LineSeries::new(run.iter().copied(), colour(series.style).stroke_width(2)))?;
        }
        points.into_iter().try_for_each(|point| marker(canvas, chart.backend_coord(&point), series.style))?;
    }
    Ok(())
}

fn tick_label(quantity: Quantity, value: f64) -> String {
    let plain = |value: f64| match value {
        1e7.. | ..0.0009 => amount(Number(value as f32)).replace(".00", ""),
        0.9.. => count(value.round() as u64),
        _ => (value as f32).to_string(),
    };
    match quantity {
        Quantity::Peak => plain(value),
        Quantity::Error => plain(value * 100.0) + "%",
        Quantity::Distance { .. } => (value as f32).to_string(),
    }
}
