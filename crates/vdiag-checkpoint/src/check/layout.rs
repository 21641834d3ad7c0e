//! What a file's header says that the file holds, in either format.

use crate::gguf::{self, Extent, Unparsed, extents, is_gguf};
use crate::header::{Entry, Header};
use crate::shard::Shard;
use crate::{Error, Stored};

pub(super) struct Layout {
    /// In the order of their bytes, and with no overlap. It is empty if the header is cut.
    pub(super) tensors: Vec<Extent>,
    /// The least length of the whole file.
    pub(super) needed: u64,
}

impl Layout {
    pub(super) fn read(shard: &Shard, length: u64, is_blob: bool) -> Result<Self, Error> {
        let mut start = vec![0; length.min(9) as usize];
        shard.read_at(0, &mut start)?;
        let is_named_safetensors = shard.path.extension().is_some_and(|end| end.eq_ignore_ascii_case("safetensors"));
        if is_gguf(&shard.path) {
            Self::of_gguf(shard, length, &start)
        } else if is_named_safetensors || start.get(8) == Some(&b'{') {
            Self::of_safetensors(shard, length, &start)
        } else if is_blob {
            Self::of_gguf(shard, length, &start)
        } else {
            let name = shard.path.display().to_string();
            Err(Error::NotAModel { name, reason: "is neither a GGUF nor a safetensors file" })
        }
    }

    fn cut(needed: u64) -> Self {
        Self { tensors: Vec::new(), needed }
    }

    fn of_gguf(shard: &Shard, length: u64, start: &[u8]) -> Result<Self, Error> {
        let damaged = |reason: String| Error::damaged(shard.path.display(), reason);
        let starts_right = start.iter().zip(b"GGUF").all(|(found, magic)| found == magic);
        let header = match gguf::Header::parse_or_explain(Shard::file(&shard.path)?.0, length) {
            Ok(header) => header,
            Err(Unparsed { needed: Some(needed), .. }) if starts_right => return Ok(Self::cut(needed)),
            Err(Unparsed { reason, .. }) => return Err(damaged(reason)),
        };
        let tensors = extents(&header).map_err(damaged)?;
        Ok(Self { needed: tensors.last().map_or(0, |last| last.bytes.end), tensors })
    }

    fn of_safetensors(shard: &Shard, length: u64, start: &[u8]) -> Result<Self, Error> {
        let damaged = |reason: String| Error::damaged(shard.path.display(), reason);
        let Some(&first) = start.first_chunk() else { return Ok(Self::cut(8)) };
        let json_length = Header::json_length(first).map_err(damaged)?;
        if 8 + json_length > length {
            return Ok(Self::cut(8 + json_length));
        }
        let mut json = vec![0; json_length as usize];
        shard.read_at(8, &mut json)?;
        let header = Header::parse(&json).map_err(damaged)?;
        let extent =
            |Entry { name, info, bytes }| Extent { name, stored: Stored::named(&info.dtype.to_string()), bytes };
        Ok(Self { tensors: header.entries.into_iter().map(extent).collect(), needed: header.file_length })
    }
}
