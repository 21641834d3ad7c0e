use vdiag_record::{Counts, Scan, Scanned};

use super::shared::{risk_cells, share, table, tower_basis};
use super::words::verdict_name;
use crate::document::{Bar, Block, Cell, Document, Tone};
use crate::format::{count, size};

pub(crate) const COLUMNS: [&str; 7] = ["image", "verdict", "peak", "gemm", "size", "sha256", "error"];

pub(super) fn page(result: &Scan, rows: usize) -> Document {
    let Counts { safe, marginal, overflows, not_measured, passed_over } = result.counts;
    let gaps = gaps(result);
    let tone = if overflows > 0 {
        Tone::Bad
    } else if marginal + not_measured > 0 || safe == 0 || !gaps.is_empty() {
        Tone::Warning
    } else {
        Tone::Good
    };
    let [all, safe, marginal, overflows, not_measured] =
        [safe + marginal + overflows + not_measured, safe, marginal, overflows, not_measured].map(count);
    let headline = format!(
        "Of {all} images: {overflows} overflow, {marginal} marginal, {safe} safe, {not_measured} not measured."
    );
    let mut blocks = vec![Block::finding(tone, headline)];
    blocks.extend(gaps.into_iter().map(Block::notice));
    blocks.extend(tower_basis(&result.tower));
    blocks.extend(
        (passed_over > 0).then(|| Block::Text(format!("Passed over as no images: {} files.", count(passed_over)))),
    );

    if let Some(highest) = result.histogram.iter().rposition(|&count| count > 0) {
        let bar = |(bin, &count): (usize, &u64)| {
            let (low, high) = (bin as f32 / 10.0, (bin + 1) as f32 / 10.0);
            let label = if bin + 1 == result.histogram.len() {
                format!("{low:.1} and up")
            } else {
                format!("{low:.1} to {high:.1}")
            };
            Bar { label, count, tone: if bin >= 10 { Tone::Bad } else { Tone::Good } }
        };
        blocks.push(Block::Subheading("Images by peak".into()));
        blocks.push(Block::Bars(result.histogram.iter().enumerate().take(highest.max(10) + 1).map(bar).collect()));
    }
    if !result.worst.is_empty() {
        let picture =
            |image: &Scanned| Some((format!("{}: {}", image.path, share(&image.risk)), image.preview.clone()?));
        let row = |image: &Scanned| {
            let [verdict, peak, gemm] = risk_cells(&image.risk);
            [Cell::text(&image.path), verdict, peak, gemm, Cell::text(image.size.map(size).unwrap_or_default())]
        };
        blocks.extend([
            Block::Subheading("Most at risk".into()),
            Block::Pictures(result.worst.iter().take(Scan::PICTURED).filter_map(picture).collect()),
            Block::Table(table(["image", "verdict", "peak", "GEMM", "size"], result.worst.iter().take(rows).map(row))),
        ]);
    }
    if !result.unreadable.is_empty() {
        let line = |image: &Scanned| format!("{}: {}", image.path, image.error.as_deref().unwrap_or_default());
        blocks.extend([
            Block::Subheading("Not measured".into()),
            Block::List(result.unreadable.iter().take(rows).map(line).collect()),
        ]);
    }
    blocks.push(Block::Text("Every image has a row in the CSV.".into()));
    Document::new(format!("Scan of {}", result.folder), blocks)
}

/// What the counts leave out.
pub(crate) fn gaps(result: &Scan) -> Vec<String> {
    let named = |shards: Vec<u32>| {
        const MOST: usize = 40;
        let names = shards
            .iter()
            .take(MOST)
            .map(|shard| format!("{shard}/{}", result.shard_count))
            .collect::<Vec<_>>()
            .join(", ");
        let more = if shards.len() > MOST { format!(" and {} more", shards.len() - MOST) } else { String::new() };
        (!shards.is_empty()).then(|| names + &more)
    };
    let missing = named(result.missing_shards().collect())
        .map(|shards| format!("Missing shards: {shards}. Their images are not counted here."));
    let unfinished = named(result.unfinished.clone()).map(|shards| match result.shard_count {
        1 => "The scan has not come to its end. Go on with --resume.".into(),
        _ => format!("Unfinished shards: {shards}. Go on with --resume."),
    });
    missing.into_iter().chain(unfinished).collect()
}

pub(crate) fn row(image: &Scanned) -> Vec<String> {
    vec![
        image.path.clone(),
        verdict_name(image.risk.verdict).into(),
        image.risk.share.map(|share| share.0.to_string()).unwrap_or_default(),
        image.risk.gemm.clone().unwrap_or_default(),
        image.size.map(size).unwrap_or_default(),
        image.sha256.clone().unwrap_or_default(),
        image.error.clone().unwrap_or_default(),
    ]
}
