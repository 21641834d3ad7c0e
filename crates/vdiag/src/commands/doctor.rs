//! `vdiag doctor`

use std::collections::BTreeMap;
use std::path::PathBuf;

use vdiag_checkpoint::Hub;
use vdiag_experiment::Device;
use vdiag_record::SCHEMA;
use vdiag_tower::{Architecture, Backend, Cpu};

use super::cards::{Card, examine};
use super::vectors::{Replay, replay};
use crate::exit::{Failure, Status};
use crate::output::{print, terminal};

/// Show what this machine can do, test its GPUs, and check the arithmetic against stored vectors
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag doctor --vectors vectors/")]
pub struct Args {
    /// Replay the tensor-core vectors (.safetensors) in this folder, and compare bit for bit
    #[arg(long, value_name = "DIR")]
    vectors: Option<PathBuf>,
    /// Which GPUs to test: auto for all that there are, cuda[:N] for one that must be there, or cpu for none
    #[arg(long, default_value = "auto")]
    device: Device,
    /// The cuBLAS library to test, or its folder
    #[arg(long, value_name = "PATH")]
    cublas: Option<PathBuf>,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let vectors = args.vectors.as_deref().map(replay).transpose()?;
    let (version, cpu) = (env!("CARGO_PKG_VERSION"), Cpu::new(Architecture::Ampere, false).device());
    let cache = Hub::from_env().cache().display().to_string();
    let features = vdiag_numerics::vector_features();
    let cards = match args.device {
        Device::Cuda(index) => examine(Some(index), args.cublas.as_deref()),
        Device::Cpu => Vec::new(),
        _ => examine(None, args.cublas.as_deref()),
    };
    if json {
        let result = serde_json::json!({
            "schema": SCHEMA, "kind": "doctor", "version": version, "platform": cpu.platform, "features": features,
            "kernels": cpu.kernels, "threads": cpu.threads, "cache": cache, "cards": cards, "vectors": vectors,
        });
        print(&format!("{result:#}\n"))?;
    } else {
        let mut lines = vec![
            format!("vdiag    {version} on {}, results of schema {SCHEMA}", cpu.platform),
            format!("CPU      {} kernels, threads: {}, features: {}", cpu.kernels, cpu.threads, features.join(" ")),
        ];
        lines.extend(cards.iter().flat_map(Card::lines).map(|(label, text)| format!("{label:<9}{text}")));
        lines.push(format!("cache    {cache}"));
        lines.extend(vectors.iter().flat_map(describe));
        print(&terminal().labelled_lines(&lines, 9))?;
    }
    // A machine without a GPU is in order, unless one was asked for.
    let is_wanted = matches!(args.device, Device::Cuda(_)) || args.cublas.is_some();
    let untested = cards.iter().any(|card| card.error.is_some() && (is_wanted || card.gpu.is_some()));
    let differs = vectors.is_some_and(|vectors| vectors.matched < vectors.rows);
    Ok(Status::of(differs || cards.iter().any(Card::has_failed), untested))
}

fn describe(replay: &Replay) -> Vec<String> {
    let mut lines = vec![format!("vectors  {} of {} rows match bit for bit", replay.matched, replay.rows)];
    let mut by_origin = BTreeMap::<&str, (usize, usize)>::new();
    for file in &replay.files {
        let (matched, rows) = by_origin.entry(&file.origin).or_default();
        (*matched, *rows) = (*matched + file.matched, *rows + file.rows);
    }
    lines.extend(by_origin.iter().map(|(origin, (matched, rows))| format!("         {origin}: {matched} of {rows}")));
    lines.extend(replay.files.iter().filter_map(|file| {
        let (name, differing, first) = (&file.name, file.rows - file.matched, file.first_mismatch?);
        Some(format!("MISMATCH {name}: {differing} of {} rows, first in row {first}", file.rows))
    }));
    lines
}
