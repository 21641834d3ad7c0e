//! Copies a GGUF file with some tensors in a wider type. Only their bytes, their types and later offsets change.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use half::bf16;

use super::header::Info;
use super::header_on_disk;
use super::types::type_number;
use crate::{Error, Stored, Tensor};

/// One tensor's place in the old file and its length in the new one, both with their padding.
struct Change<'a> {
    info: &'a Info,
    tensor: &'a Tensor,
    old_end: u64,
    new_length: u64,
}

/// `stored` is F32 or BF16.
pub(crate) fn rewrite(
    path: &Path,
    tensors: &[(&str, &Tensor)],
    stored: Stored,
    out: &mut impl Write,
) -> Result<(), Error> {
    let (header, length) = header_on_disk(path)?;
    let mut file = File::open(path).map_err(Error::unreadable(path))?;
    let padded = |bytes: usize| (bytes as u64).next_multiple_of(header.alignment);

    let mut changes = Vec::new();
    for info in &header.tensors {
        let Some(&(_, tensor)) = tensors.iter().find(|(name, _)| *name == info.name) else { continue };
        let old_end = (info.offset + padded(tensor.bytes())).min(length);
        let is_within = |other: &&Info| other.name != info.name && (info.offset..old_end).contains(&other.offset);
        if let Some(other) = header.tensors.iter().find(is_within) {
            return Err(Error::damaged(path.display(), format!("tensors {} and {} overlap", info.name, other.name)));
        }
        let new_length = padded(stored.bytes(tensor.shape().iter().product()));
        changes.push(Change { info, tensor, old_end, new_length });
    }
    changes.sort_by_key(|change| change.info.offset);

    let mut start = vec![0; header.data_start as usize];
    file.rewind().and_then(|()| file.read_exact(&mut start)).map_err(Error::unreadable(path))?;
    for info in &header.tensors {
        let earlier = changes.iter().filter(|change| change.info.offset < info.offset);
        let moved = earlier
            .fold(info.offset, |offset, change| offset + change.new_length - (change.old_end - change.info.offset));
        let is_changed = changes.iter().any(|change| change.info.name == info.name);
        let (type_field, offset_field) = start[info.type_at as usize..][..12].split_at_mut(4);
        type_field.copy_from_slice(&if is_changed { type_number(stored) } else { info.type_number }.to_le_bytes());
        offset_field.copy_from_slice(&(moved - header.data_start).to_le_bytes());
    }
    out.write_all(&start).map_err(Error::Unwritable)?;

    let mut copied_to = header.data_start;
    for change in changes {
        copy(&mut file, copied_to, change.info.offset, out)?;
        let values = change.tensor.read()?;
        let mut bytes: Vec<u8> = match stored {
            Stored::Bf16 => values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes()).collect(),
            _ => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        };
        bytes.resize(change.new_length as usize, 0);
        out.write_all(&bytes).map_err(Error::Unwritable)?;
        copied_to = change.old_end;
    }
    copy(&mut file, copied_to, length, out)
}

fn copy(file: &mut File, start: u64, end: u64, out: &mut impl Write) -> Result<(), Error> {
    let copied = file.seek(SeekFrom::Start(start)).and_then(|_| io::copy(&mut file.take(end - start), out));
    match copied.map_err(Error::Unwritable)? {
        bytes if bytes == end - start => Ok(()),
        _ => Err(Error::Unwritable(io::Error::other("the source was cut short meanwhile"))),
    }
}
