use vdiag_record::{Counts, Scan, Scanned};

use super::server_scan;
use super::shared::{risk_cells, share, table, tower_basis};
use super::words::verdict_name;
use super::words::what_safe_covers;
use crate::document::{Bar, Block, Cell, Document, Tone};
use crate::format::{count, count_of, size};

pub(crate) const COLUMNS: [&str; 7] = ["image", "verdict", "peak", "gemm", "size", "sha256", "error"];

pub(super) fn page(result: &Scan, rows: usize) -> Document {
    let Counts { safe, marginal, overflows, not_measured, passed_over, healthy, failed, rendered } = result.counts;
    let gaps = gaps(result);
    let tone = if overflows + failed > 0 {
        Tone::Bad
    } else if marginal + not_measured > 0 || safe + healthy == 0 || !gaps.is_empty() {
        Tone::Warning
    } else {
        Tone::Good
    };
    let [all, safe, marginal, overflows, not_measured] =
        [result.counts.images(), safe, marginal, overflows, not_measured].map(count);
    let headline = match result.server {
        Some(_) => server_scan::headline(result),
        None => format!(
            "Of {all} images: {overflows} overflow, {marginal} marginal, {safe} safe, {not_measured} not measured."
        ),
    };
    let mut blocks = vec![Block::finding(tone, headline)];
    blocks.extend(gaps.into_iter().map(Block::notice));
    blocks.extend(
        result.server.as_ref().map_or_else(|| tower_basis(&result.tower), |server| server_scan::basis(result, server)),
    );
    blocks.extend((result.counts.safe > 0 && result.server.is_none()).then(|| {
        Block::Text(what_safe_covers(
            &result.tower.device,
            result.tower.engine.as_ref().map_or("reference", |engine| &engine.name),
            "these images",
        ))
    }));
    if rendered > 0 {
        let pages = count_of(rendered, "page");
        blocks.push(Block::Text(format!(
            "vdiag rendered {pages} of PDFs itself. Another renderer or resolution gives slightly different pixels."
        )));
    }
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
        let picture = |image: &Scanned| {
            let about = image
                .outcome
                .filter(|_| image.risk.share.is_none())
                .map_or_else(|| share(&image.risk), |outcome| outcome.name().into());
            Some((format!("{}: {about}", image.path), image.preview.clone()?))
        };
        let row = |image: &Scanned| {
            let [verdict, peak, gemm] = risk_cells(&image.risk);
            [Cell::text(&image.path), verdict, peak, gemm, Cell::text(image.size.map(size).unwrap_or_default())]
        };
        blocks.extend([
            Block::Subheading("Most at risk".into()),
            Block::Pictures(result.worst.iter().take(Scan::PICTURED).filter_map(picture).collect()),
            Block::Table(match result.server {
                Some(_) => server_scan::worst(result, rows),
                None => table(["image", "verdict", "peak", "GEMM", "size"], result.worst.iter().take(rows).map(row)),
            }),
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
    blocks.extend(result.server.iter().flat_map(|server| server_scan::next_step(result, server)));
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
    let is_whole = missing.is_none() && unfinished.is_none();
    let empty = (is_whole && result.is_empty()).then(|| "No image was found, so nothing was measured.".into());
    missing.into_iter().chain(unfinished).chain(empty).collect()
}

pub(crate) fn row(image: &Scanned) -> Vec<String> {
    vec![
        image.path.clone(),
        // A server that is not traced gives outcomes and no verdicts.
        if image.outcome.is_some() && image.risk.verdict.is_none() { "" } else { verdict_name(image.risk.verdict) }
            .into(),
        image.risk.share.map(|share| share.0.to_string()).unwrap_or_default(),
        image.risk.gemm.clone().unwrap_or_default(),
        image.size.map(size).unwrap_or_default(),
        image.sha256.clone().unwrap_or_default(),
        image.error.clone().unwrap_or_default(),
    ]
}
