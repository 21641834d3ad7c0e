//! A copy of a checkpoint with its F16 tensors in BF16, for an engine that computes in the type that is stored.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use half::{bf16, f16};
use safetensors::Dtype;
use serde_json::Value;

use crate::error::Error;
use crate::folder::{CONFIG, MAX_JSON_BYTES, files_below};
use crate::header::Header;
use crate::shard::Shard;
use crate::text::read_text;

const BYTES_AT_ONCE: u64 = 1 << 20;

/// Returns how many tensors it has changed.
pub(super) fn convert(folder: &Path) -> Result<usize, Error> {
    let mut changed = 0;
    for file in
        files_below(folder)?.into_values().filter(|file| file.extension().is_some_and(|end| end == "safetensors"))
    {
        let (_, header) = Shard::of_safetensors(&file)?;
        changed += header.entries.iter().filter(|entry| entry.info.dtype == Dtype::F16).count();
        rewrite(&file, &header).map_err(Error::Unwritable)?;
    }
    let config = folder.join(CONFIG);
    let text = read_text(&config, MAX_JSON_BYTES).map_err(Error::unreadable(&config))?;
    fs::write(&config, text.replace("\"float16\"", "\"bfloat16\"")).map_err(Error::Unwritable)?;
    Ok(changed)
}

/// Both types have two bytes, so only the header grows.
fn rewrite(file: &Path, header: &Header) -> io::Result<()> {
    let mut old = File::open(file)?;
    let mut length = [0; 8];
    old.read_exact(&mut length)?;
    let mut json: Value = serde_json::from_reader(io::BufReader::new((&old).take(u64::from_le_bytes(length))))?;
    for entry in header.entries.iter().filter(|entry| entry.info.dtype == Dtype::F16) {
        json[&entry.name]["dtype"] = "BF16".into();
    }
    let mut json = json.to_string().into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');

    let path = file.with_added_extension("new");
    let mut new = BufWriter::new(File::create_new(&path)?);
    new.get_ref().set_permissions(old.metadata()?.permissions())?;
    new.write_all(&[&(json.len() as u64).to_le_bytes()[..], &json].concat())?;
    for entry in &header.entries {
        old.seek(SeekFrom::Start(entry.bytes.start))?;
        for start in entry.bytes.clone().step_by(BYTES_AT_ONCE as usize) {
            let mut bytes = vec![0; BYTES_AT_ONCE.min(entry.bytes.end - start) as usize];
            old.read_exact(&mut bytes)?;
            if entry.info.dtype == Dtype::F16 {
                for value in bytes.as_chunks_mut().0 {
                    *value = bf16::from_f32(f16::from_le_bytes(*value).to_f32()).to_le_bytes();
                }
            }
            new.write_all(&bytes)?;
        }
    }
    new.into_inner()?.sync_all()?;
    fs::rename(path, file)
}
