//! What reading the files of weights has shown, and the settings that override them.

use vdiag_record::diagnosis::{Setup, Stage};
use vdiag_record::{Damage, FileCheck, Override, SettingId};

use crate::document::{Block, Cell};
use crate::pages::comparison::words::subject;
use crate::pages::shared::{distinct, table};

use crate::format::{count, count_of, listed, plain};

/// As it follows the name of the file.
fn in_words(damage: &Damage) -> String {
    match damage {
        Damage::NonFinite { tensor, count } => {
            format!("has NaN or infinity in {} of {tensor}", count_of(*count, "value"))
        }
        Damage::NonFiniteScales { tensor, count } => {
            format!("has NaN or infinity in {} of {tensor}", count_of(*count, "scale"))
        }
        Damage::HugeValues { tensor, count } => {
            format!("has {} in {tensor} far above all its others", count_of(*count, "number"))
        }
        Damage::Cut { bytes, needed } => {
            format!("is cut: it has {} bytes, and needs at least {}", count(*bytes), count(*needed))
        }
        Damage::WrongDigest => "does not have the SHA-256 that Ollama stores it under".into(),
    }
}

/// A sentence on the first damage, and one that counts the rest.
pub(super) fn damage(stage: &Stage) -> Option<String> {
    let (file, first) = stage.damage()?;
    let others = stage.files.iter().map(|file| file.damage.len()).sum::<usize>() - 1;
    let more = if others > 0 {
        format!(" The report lists {} more.", count_of(others as u64, "finding"))
    } else {
        String::new()
    };
    Some(format!("{} {}.{more}", file.file, in_words(first)))
}

pub(super) fn in_brief(stage: &Stage) -> String {
    if let Some((_, first)) = stage.damage() {
        return format!("one {}", in_words(first));
    }
    let sum = |of: fn(&FileCheck) -> u64| stage.files.iter().map(of).sum::<u64>();
    let unchecked = sum(|file| file.unchecked_tensors);
    let gaps = [
        (unchecked > 0).then(|| format!("; {} could not be checked", count(unchecked))),
        stage.skipped.as_ref().map(|reason| format!("; not all were read: {reason}")),
    ];
    format!(
        "no damage in {}{}",
        count_of(sum(|file| file.tensors).saturating_sub(unchecked), "tensor"),
        String::from_iter(gaps.into_iter().flatten())
    )
}

pub(super) fn table_of(stage: &Stage) -> Option<Block> {
    let row = |file: &FileCheck| {
        let found = Vec::from_iter(file.damage.iter().map(in_words)).join("; ");
        let when = if file.remembered { " (as it was read before, and it has not changed)" } else { "" };
        let result = format!("{}{when}", if found.is_empty() { "no damage" } else { &found });
        [file.file.clone(), count(file.bytes), count(file.tensors), result].map(Cell::text)
    };
    (!stage.files.is_empty())
        .then(|| Block::Table(table(["file", "bytes", "tensors", "result"], stage.files.iter().map(row))))
}

/// `None` if no setting overrides anything.
pub(super) fn overrides(setup: &Setup) -> Option<String> {
    let of_one_kind = |alike: &[Override]| {
        let names = Vec::from_iter(alike.iter().map(|setting| setting.name.as_str()));
        format!("{} sets {}", names.join(" with "), subject(alike[0].of))
    };
    let each = Vec::from_iter(setup.overrides.chunk_by(|one, next| one.of == next.of).map(of_one_kind));
    (!each.is_empty()).then(|| listed(&Vec::from_iter(each.iter().map(String::as_str))))
}

/// A point for wrong answers that nothing else explains. `None` unless the weights or the KV cache are quantized.
pub(super) fn quantization(setup: &Setup) -> Option<(String, String)> {
    let is_quantized = |name: &String| {
        let unquantized = ["f32", "f16", "bf16", "float32", "float16", "bfloat16", "auto", "unknown"];
        !unquantized.contains(&name.to_lowercase().as_str())
    };
    let words = [&setup.variables[..], &setup.command].concat();
    let value_of = |setting: &Override| {
        (0..words.len()).rev().find_map(|at| match words[at].strip_prefix(&setting.name)? {
            "" => words.get(at + 1).cloned(),
            rest => rest.strip_prefix('=').map(String::from),
        })
    };
    let weights = distinct(setup.weights.iter().flat_map(|weights| weights.quantization.clone()).filter(is_quantized));
    let caches = setup.overrides.iter().filter(|setting| setting.of == SettingId::Cache);
    let cache = distinct(caches.filter_map(value_of).filter(is_quantized));
    let stored = match (weights.join(" and "), cache.join(" and ")) {
        _ if weights.is_empty() && cache.is_empty() => return None,
        (weights, cache) if cache.is_empty() => format!("The weights are stored as {weights}"),
        (weights, cache) if weights.is_empty() => format!("The KV cache is stored as {cache}"),
        (weights, cache) => format!("The weights are stored as {weights}, and the KV cache as {cache}"),
    };
    let text = format!(
        "{}. Few bits alone can cause wrong answers and loops. To test that, give `--against-command` the same model with more bits.",
        plain(&stored)
    );
    Some(("Quantization (not shown to be the cause)".into(), text))
}
