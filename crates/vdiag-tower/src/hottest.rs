//! Where in the image, and in which channels, one GEMM's large values lie.

use vdiag_record::{Channel, F16Value, Headroom, Hottest, Number, Outliers};

use crate::lane::Meters;
use crate::layout::Layout;

const PATCHES: usize = 24;
const CHANNELS: usize = 8;

pub(crate) fn hottest(gemm: &Headroom, meters: &Meters, layout: &Layout) -> Option<Hottest> {
    let detail = meters.details.get(&gemm.gemm)?;
    let (part, peaks) = if gemm.part == F16Value::Input {
        (F16Value::Input, &detail.input)
    } else {
        (F16Value::Output, &detail.output)
    };
    let rows = ranked(&peaks.by_row);
    Some(Hottest {
        gemm: gemm.gemm.clone(),
        lane: meters.compute.name().into(),
        part,
        patches: rows.iter().take(PATCHES).map(|&(row, peak)| layout.area(detail.rows, row, peak)).collect(),
        median_patch: median(&rows),
        input: outliers(&detail.input.by_column),
        output: outliers(&detail.output.by_column),
    })
}

/// Peaks with their indexes, largest first. They have no sign, so NaN and infinity lead.
fn ranked(peaks: &[f32]) -> Vec<(usize, f32)> {
    let mut ranked: Vec<(usize, f32)> = peaks.iter().copied().enumerate().collect();
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    ranked
}

fn median(ranked: &[(usize, f32)]) -> Number {
    Number(ranked[ranked.len() / 2].1)
}

fn outliers(by_column: &[f32]) -> Outliers {
    let ranked = ranked(by_column);
    let channels = ranked.iter().take(CHANNELS).map(|&(channel, peak)| Channel { channel, max_abs: Number(peak) });
    Outliers { channels: channels.collect(), median: median(&ranked) }
}
