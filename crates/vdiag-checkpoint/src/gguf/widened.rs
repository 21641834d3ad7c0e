//! Recognises a file that [`rewrite()`] made, by making it again.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use super::types::type_number;
use super::{Gguf, header_on_disk, rewrite};
use crate::{Error, Stored};

/// Takes what is written only as long as it is what the file holds.
struct SameAs(File);

impl Write for SameAs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut own = vec![0; bytes.len()];
        self.0.read_exact(&mut own)?;
        if own == bytes { Ok(bytes.len()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Whether `copy` is `source` with some tensors in a wider type, byte for byte. What cannot be read is not.
pub(crate) fn is_widened_from(copy: &Path, source: &Path) -> bool {
    let compare = || -> Result<bool, Error> {
        let (new, old) = (header_on_disk(copy)?.0, header_on_disk(source)?.0);
        let changed = || new.tensors.iter().zip(&old.tensors).filter(|(new, old)| new.type_number != old.type_number);
        let is_bf16 = changed().any(|(new, _)| new.type_number == type_number(Stored::Bf16));
        let names = Vec::from_iter(changed().map(|(_, old)| old.name.clone()));
        let Some(gguf) = Gguf::holding(source, &names)? else { return Ok(false) };
        let tensors = gguf.tensors()?;
        let chosen = Vec::from_iter(tensors.iter().map(|(name, tensor)| (name.as_str(), tensor)));
        let mut same = SameAs(File::open(copy).map_err(Error::unreadable(copy))?);
        rewrite(source, &chosen, if is_bf16 { Stored::Bf16 } else { Stored::F32 }, &mut same)?;
        Ok(same.0.read(&mut [0]).is_ok_and(|more| more == 0))
    };
    compare().unwrap_or(false)
}
