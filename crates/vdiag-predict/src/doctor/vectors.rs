//! Replays files of tensor-core inputs and outputs. docs/reference/arithmetic.md gives their format.

use std::fs;
use std::path::{Path, PathBuf};

use safetensors::{Dtype, SafeTensors};
use vdiag_numerics::{CoreGeneration, Format, Mode, TensorCore, fast_dot};
use vdiag_record::printed::{VectorFile, VectorReplay};

use crate::Error;

pub(super) fn replay(folder: &Path) -> Result<VectorReplay, Error> {
    let listing = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = listing.map_err(|error| Error::file(folder, error))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "safetensors"));
    paths.sort();
    if paths.is_empty() {
        return Err(Error::file(folder, "it holds no .safetensors files of vectors"));
    }
    let replay = |path: &PathBuf| replay_file(path).map_err(|reason| Error::file(path, reason));
    let files = paths.iter().map(replay).collect::<Result<Vec<_>, _>>()?;
    Ok(VectorReplay {
        rows: files.iter().map(|file| file.rows).sum(),
        matched: files.iter().map(|file| file.matched).sum(),
        files,
    })
}

fn replay_file(path: &Path) -> Result<VectorFile, String> {
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    let damaged = |error| format!("not a whole safetensors file ({error})");
    let (_, header) = SafeTensors::read_metadata(&bytes).map_err(damaged)?;
    let tensors = SafeTensors::deserialize(&bytes).map_err(damaged)?;
    let label = |key: &str| {
        let value = header.metadata().as_ref().and_then(|labels| labels.get(key));
        value.map(String::as_str).ok_or(format!("not a file of vectors: its metadata has no {key}"))
    };
    let family = match label("family")? {
        "volta" => CoreGeneration::Volta,
        "ampere" => CoreGeneration::Ampere,
        "hopper" => CoreGeneration::Hopper,
        other => return Err(format!("there is no model of the family {other}")),
    };
    let mode = match (label("input")?, label("accumulate")?) {
        ("f16", "f16") => Mode::F16ToF16,
        ("f16", "f32") => Mode::F16ToF32,
        ("bf16", "f32") => Mode::Bf16ToF32,
        ("tf32", "f32") => Mode::Tf32ToF32,
        (input, accumulate) => return Err(format!("there is no mode from {input} to {accumulate}")),
    };
    let core = TensorCore::new(family, mode).ok_or(format!("{family:?} has no mode {mode:?}"))?;

    let (a, shape) = bits(&tensors, "a", mode.operand())?;
    let (b, b_shape) = bits(&tensors, "b", mode.operand())?;
    let (c, _) = bits(&tensors, "c", mode.accumulator())?;
    let (d, _) = bits(&tensors, "d", mode.accumulator())?;
    let (rows, k) = match shape[..] {
        [rows, k] if !a.is_empty() && b_shape == shape && c.len() == rows && d.len() == rows => (rows, k),
        _ => return Err("a and b must be N x K, and c and d must hold N values".into()),
    };
    let matches = |row: usize| {
        let (a, b) = (&a[row * k..][..k], &b[row * k..][..k]);
        core.dot(a, b, c[row]) == d[row] && (mode != Mode::F16ToF16 || fast_dot(family, a, b, c[row]) == d[row])
    };
    let mismatches: Vec<usize> = (0..rows).filter(|&row| !matches(row)).collect();
    Ok(VectorFile {
        name: path.file_name().unwrap_or_default().to_string_lossy().into(),
        origin: label("origin").unwrap_or("unknown").into(),
        rows,
        matched: rows - mismatches.len(),
        first_mismatch: mismatches.first().copied(),
    })
}

/// A tensor's values as bit patterns, and its shape.
fn bits(tensors: &SafeTensors, name: &str, format: Format) -> Result<(Vec<u32>, Vec<usize>), String> {
    let tensor = tensors.tensor(name).map_err(|_| format!("it has no tensor {name}"))?;
    let values = match (format, tensor.dtype()) {
        (Format::F32, Dtype::F32) => {
            tensor.data().as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect()
        }
        (Format::F16, Dtype::F16) | (Format::Bf16, Dtype::BF16) => {
            tensor.data().as_chunks().0.iter().map(|&bytes| u16::from_le_bytes(bytes).into()).collect()
        }
        (_, stored) => return Err(format!("tensor {name} is {stored}, and its mode calls for {format:?}")),
    };
    Ok((values, tensor.shape().to_vec()))
}
