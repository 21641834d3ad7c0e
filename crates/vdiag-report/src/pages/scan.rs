use vdiag_record::{Counts, Scan, Scanned, Verdict};

use super::next_command::{not_an_option, on_the_same_server};
use super::server_scan;
use super::shared::{risk_cells, share, table, tower_basis};
use super::words::{verdict_name, what_safe_covers};
use crate::document::{Bar, Block, Cell, Document, Forms, Tone};
use crate::format::{count, count_of, size};
use crate::shell::command_line;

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
    let headline = || match result.server {
        Some(_) => server_scan::headline(result),
        None => headline(result),
    };
    let answer = || Vec::from_iter([Block::finding(tone, headline())].into_iter().chain(next_step(result)));
    let mut blocks = vec![Block::Only(Forms::FILES, answer())];
    let counts = format!(
        "Of {}: {} overflow, {} marginal, {} safe, {} not measured.",
        count_of(result.counts.images(), "image"),
        count(overflows),
        count(marginal),
        count(safe),
        count(not_measured)
    );
    blocks.extend(result.server.is_none().then_some(Block::Text(counts)));
    blocks.extend(gaps.into_iter().map(Block::notice));
    blocks.extend(
        result.server.as_ref().map_or_else(|| tower_basis(&result.tower), |server| server_scan::basis(result, server)),
    );
    blocks
        .extend((result.counts.safe > 0 && result.server.is_none()).then(|| {
            Block::Text(what_safe_covers(&result.tower.device, result.tower.engine.as_ref(), "these images"))
        }));
    if rendered > 0 {
        let pages = count_of(rendered, "page");
        blocks.push(Block::Text(format!(
            "vdiag rendered {pages} of PDFs itself. Another renderer or resolution gives slightly different pixels."
        )));
    }
    let files = count_of(passed_over, "file");
    blocks.extend((passed_over > 0).then(|| Block::Text(format!("Passed over as no images: {files}."))));

    if let Some(highest) = result.histogram.iter().rposition(|&count| count > 0) {
        let margin = margin_of(result);
        let bar = |(bin, &count): (usize, &u64)| {
            let (low, high) = (bin as f32 / 10.0, (bin + 1) as f32 / 10.0);
            let label = if bin + 1 == result.histogram.len() {
                format!("{low:.1} and up")
            } else {
                format!("{low:.1} to {high:.1}")
            };
            let tone = match bin {
                10.. => Tone::Bad,
                _ if high > margin => Tone::Warning,
                _ => Tone::Good,
            };
            Bar { label, count, tone }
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
    blocks.push(Block::Only(Forms::TERMINAL, answer()));
    Document::new(format!("Scan of {}", result.folder), blocks)
}

fn headline(result: &Scan) -> String {
    let Counts { marginal, overflows, not_measured, .. } = result.counts;
    let all = count_of(result.counts.images(), "image");
    let worst = result.worst.first().map_or(String::new(), |image| format!(" The worst is {}.", image.path));
    match (overflows, marginal) {
        (1.., _) => format!("f16 overflows on {} of {all}.{worst}", count(overflows)),
        (_, 1..) => format!("Nothing overflows, but f16 is at risk on {} of {all}.{worst}", count(marginal)),
        _ if result.counts.safe == 0 => "Nothing was measured.".into(),
        _ if not_measured > 0 => {
            format!("All that was measured is safe, and {} of {all} was not.", count(not_measured))
        }
        _ => "Every image is safe in f16.".into(),
    }
}

/// The fraction of the ceiling from which its images count as marginal.
fn margin_of(result: &Scan) -> f32 {
    let typed = result.origin.command.join("=");
    let value = typed.split_once("--margin=").and_then(|(_, rest)| rest.split('=').next()?.parse().ok());
    value.unwrap_or(0.75)
}

/// The command that looks into the worst image, if that fails.
fn next_step(result: &Scan) -> Vec<Block> {
    let is_at_risk = |image: &&Scanned| image.has_failed() || image.risk.verdict > Some(Verdict::Safe);
    let Some(image) = result.worst.iter().find(is_at_risk) else { return Vec::new() };
    // A scan of one document has that file for its folder.
    let folder = result.folder.strip_suffix(image.file());
    let folder = folder.map_or_else(|| format!("{}/", result.folder.trim_end_matches('/')), Into::into);
    let path = format!("{folder}{}", image.path);
    let is_emulated = result.tracing.as_ref().is_some_and(|tracing| tracing.emulate.is_some());
    let (purpose, command) = match &result.server {
        Some(_) if !is_emulated => {
            ("To find the cause and a fix, run:", on_the_same_server("diagnose", Some(&path), &result.origin.command))
        }
        Some(_) => ("To look into the first of them, run:", on_one_image("trace", &path, result)),
        None => {
            ("To see where the worst image overflows and what to do, run:", on_one_image("activations", &path, result))
        }
    };
    vec![Block::Text(purpose.into()), Block::Code(command_line(&command))]
}

/// The scan's own command as `job`, without the options that only a scan has.
fn on_one_image(job: &str, path: &str, result: &Scan) -> Vec<String> {
    let mut command = vec!["vdiag".into(), job.into(), not_an_option(path)];
    let mut typed = result.origin.command.iter().skip(2);
    while let Some(word) = typed.next() {
        let name = word.split('=').next().unwrap_or_default();
        if word == "--" {
            command.extend([word].into_iter().chain(typed.by_ref()).cloned());
        } else if name == "--shard" || (name == "--margin" && job == "trace") {
            _ = (name == word).then(|| typed.next());
        } else if *word != result.folder {
            command.push(word.clone());
        }
    }
    command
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
        1 => "The scan has not come to its end. Go on with --resume DIR, where DIR is this run's folder.".into(),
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
        image.error.as_deref().unwrap_or_default().into(),
    ]
}
