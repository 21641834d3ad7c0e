//! Where all the tensors of a GGUF file lie, whatever their types.

use std::ops::Range;

use super::header::{Header, Info};
use super::types::type_name;
use crate::Stored;

pub(crate) struct Extent {
    pub(crate) name: String,
    /// `None` for a type that vdiag does not read.
    pub(crate) stored: Option<Stored>,
    /// Of an unknown type, only the first byte is known to be there.
    pub(crate) bytes: Range<u64>,
}

/// In the order of their bytes. Errors give the reason in words.
pub(crate) fn extents(header: &Header) -> Result<Vec<Extent>, String> {
    let mut extents = header.tensors.iter().map(extent).collect::<Result<Vec<_>, _>>()?;
    extents.sort_by_key(|extent| (extent.bytes.start, extent.bytes.end));
    match extents.windows(2).find(|pair| pair[0].bytes.end > pair[1].bytes.start) {
        Some(pair) => Err(format!("its tensors {} and {} overlap", pair[0].name, pair[1].name)),
        None => Ok(extents),
    }
}

fn extent(Info { name, shape, type_number, offset, .. }: &Info) -> Result<Extent, String> {
    let type_name = type_name(*type_number);
    let stored = type_name.and_then(Stored::named);
    let too_large = || format!("tensor {name} claims the shape {shape:?} at byte {offset}");
    let values = shape.iter().try_fold(1u64, |values, &size| values.checked_mul(size)).ok_or_else(too_large)?;
    let length = match (stored, type_name) {
        (Some(stored), _) => {
            let block = stored.block_values();
            if !shape.last().unwrap_or(&1).is_multiple_of(block as u64) {
                return Err(format!("the rows of tensor {name} are not whole blocks of {}", stored.name()));
            }
            (values / block as u64).checked_mul(stored.bytes(block) as u64)
        }
        (None, Some("I16")) => values.checked_mul(2),
        (None, Some("I32")) => values.checked_mul(4),
        (None, Some("I64" | "F64")) => values.checked_mul(8),
        (None, _) => Some(values.min(1)),
    };
    let end = length.and_then(|length| offset.checked_add(length)).ok_or_else(too_large)?;
    Ok(Extent { name: name.clone(), stored, bytes: *offset..end })
}
