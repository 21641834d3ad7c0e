//! `vdiag doctor`

use std::collections::BTreeMap;
use std::path::PathBuf;

use vdiag_checkpoint::Hub;
use vdiag_record::SCHEMA;
use vdiag_report::printable;
use vdiag_tower::{Architecture, Backend, Cpu};

use super::vectors::{Replay, replay};
use crate::exit::{Failure, Status};
use crate::output::print;

/// Show what this machine can do, and check the arithmetic against stored vectors
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag doctor --vectors vectors/")]
pub struct Args {
    /// Replay the tensor-core vectors (.safetensors) in this folder, and compare bit for bit
    #[arg(long, value_name = "DIR")]
    vectors: Option<PathBuf>,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let vectors = args.vectors.as_deref().map(replay).transpose()?;
    let (version, cpu) = (env!("CARGO_PKG_VERSION"), Cpu::new(Architecture::Ampere, false).device());
    let cache = Hub::from_env().cache().display().to_string();
    if json {
        let result = serde_json::json!({
            "schema": SCHEMA, "kind": "doctor", "version": version, "platform": cpu.platform,
            "kernels": cpu.kernels, "threads": cpu.threads, "cache": cache, "vectors": vectors,
        });
        print(&format!("{result:#}\n"))?;
    } else {
        let mut lines = vec![
            format!("vdiag    {version} on {}", cpu.platform),
            format!("CPU      {} kernels, threads: {}", cpu.kernels, cpu.threads),
            format!("cache    {cache}"),
        ];
        lines.extend(vectors.iter().flat_map(describe));
        print(&lines.iter().map(|line| printable(line) + "\n").collect::<String>())?;
    }
    Ok(Status::of(vectors.is_some_and(|vectors| vectors.matched < vectors.rows), false))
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
