//! Parses the start of a GGUF file. Every count is checked against the bytes that are left before it is believed.

use std::collections::HashMap;
use std::io::{BufReader, Read, Seek};

use serde_json::{Map, Value};

/// A text model's vocabulary takes some 10 MB.
const MAX_HEADER_BYTES: u64 = 128 << 20;
const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 18;
const MAX_NAME_BYTES: u64 = 1 << 10;
/// Longer strings and lists are a tokenizer's, and are passed over.
const MAX_KEPT: u64 = 256;
const MAX_DIMENSIONS: u32 = 4;

const FLOAT: u32 = 6;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

pub(crate) struct Header {
    pub(crate) metadata: Map<String, Value>,
    /// Where the value of each key lies that is a 32-bit float.
    pub(crate) floats_at: HashMap<String, u64>,
    pub(super) tensors: Vec<Info>,
    pub(super) alignment: u64,
    pub(super) data_start: u64,
}

pub(super) struct Info {
    pub(super) name: String,
    /// The slowest dimension first, as in safetensors.
    pub(super) shape: Vec<u64>,
    /// Where the header has its type, and after that its offset.
    pub(super) type_at: u64,
    pub(super) type_number: u32,
    /// From the start of the file.
    pub(super) offset: u64,
}

/// Why a header could not be parsed.
pub(crate) struct Unparsed {
    pub(crate) reason: String,
    /// If the file ends inside the header, the least length that it should have.
    pub(crate) needed: Option<u64>,
}

/// Errors give the reason in words.
struct Reader<R> {
    bytes: BufReader<R>,
    at: u64,
    length: u64,
    /// How many items of lists have been kept.
    kept: u64,
}

impl Header {
    pub(crate) fn parse(bytes: impl Read + Seek, length: u64) -> Result<Self, String> {
        Self::parse_or_explain(bytes, length).map_err(|unparsed| unparsed.reason)
    }

    pub(crate) fn parse_or_explain(bytes: impl Read + Seek, length: u64) -> Result<Self, Unparsed> {
        let mut reader = Reader { bytes: BufReader::new(bytes), at: 0, length, kept: 0 };
        // A claim beyond what any header takes comes from a wrong count, and not from a cut.
        let is_cut = |end: &u64| *end > length && *end <= MAX_HEADER_BYTES;
        Self::read(&mut reader).map_err(|reason| Unparsed { reason, needed: Some(reader.at).filter(is_cut) })
    }

    fn read(reader: &mut Reader<impl Read + Seek>) -> Result<Self, String> {
        match &reader.array()? {
            b"GGUF" => {}
            b"vers" => return Err("it is a Git LFS pointer (run `git lfs pull`)".into()),
            start if start.trim_ascii_start().starts_with(b"<") => {
                return Err("it is a web page, saved in place of the file".into());
            }
            _ => return Err("it does not start as a GGUF file does".into()),
        }
        match reader.u32()? {
            2 | 3 => {}
            version if (2..=3).contains(&version.swap_bytes()) => return Err("it is big-endian".into()),
            version => return Err(format!("it claims GGUF version {version}, and vdiag reads 2 and 3")),
        }
        let (tensor_count, key_count) = (reader.count("tensors", MAX_TENSORS)?, reader.count("keys", MAX_KEYS)?);

        let (mut metadata, mut floats_at) = (Map::new(), HashMap::new());
        for _ in 0..key_count {
            let (key, type_number) = (reader.name()?, reader.u32()?);
            floats_at.extend((type_number == FLOAT).then(|| (key.clone(), reader.at)));
            let value = reader.value(type_number).map_err(|reason| format!("{reason}, in the key {key}"))?;
            metadata.insert(key, value);
        }
        let mut tensors = (0..tensor_count).map(|_| reader.tensor()).collect::<Result<Vec<_>, _>>()?;

        let alignment = metadata.get("general.alignment").map_or(Some(32), Value::as_u64);
        let alignment = alignment.filter(|bytes| bytes.is_power_of_two()).ok_or("its alignment is no power of two")?;
        let start = reader.at.next_multiple_of(alignment);
        tensors.iter_mut().for_each(|tensor| tensor.offset = tensor.offset.saturating_add(start));
        Ok(Self { metadata, floats_at, tensors, alignment, data_start: start })
    }

    /// Each tensor's name, and where its bytes begin.
    pub(crate) fn offsets(&self) -> impl Iterator<Item = (&str, u64)> {
        self.tensors.iter().map(|info| (info.name.as_str(), info.offset))
    }
}

impl<R: Read + Seek> Reader<R> {
    fn claim(&mut self, bytes: u64) -> Result<(), String> {
        self.at = self.at.saturating_add(bytes);
        match self.at {
            end if end > self.length => {
                Err(format!("it is truncated or claims too much: it has {} bytes of at least {end}", self.length))
            }
            end if end > MAX_HEADER_BYTES => Err(format!("its header is over the limit of {MAX_HEADER_BYTES} bytes")),
            _ => Ok(()),
        }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), String> {
        self.claim(bytes.len() as u64)?;
        self.bytes.read_exact(bytes).map_err(|error| error.to_string())
    }

    fn skip(&mut self, bytes: u64) -> Result<(), String> {
        self.claim(bytes)?;
        self.bytes.seek_relative(bytes as i64).map_err(|error| error.to_string())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], String> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> Result<u32, String> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, String> {
        self.array().map(u64::from_le_bytes)
    }

    fn count(&mut self, what: &str, limit: u64) -> Result<u64, String> {
        match self.u64()? {
            count if count > limit => Err(format!("it claims {count} {what}, and the limit is {limit}")),
            count => Ok(count),
        }
    }

    fn text(&mut self, length: u64) -> Result<String, String> {
        let mut bytes = vec![0; length as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn name(&mut self) -> Result<String, String> {
        let length = self.count("bytes for one name", MAX_NAME_BYTES)?;
        self.text(length)
    }

    /// Null for what is passed over.
    fn value(&mut self, type_number: u32) -> Result<Value, String> {
        Ok(match type_number {
            0 => u8::from_le_bytes(self.array()?).into(),
            1 => i8::from_le_bytes(self.array()?).into(),
            2 => u16::from_le_bytes(self.array()?).into(),
            3 => i16::from_le_bytes(self.array()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.array()?).into(),
            FLOAT => real(f32::from_le_bytes(self.array()?).into()),
            7 => (self.array()? != [0]).into(),
            STRING => match self.u64()? {
                length if length > MAX_KEPT => self.skip(length).map(|()| Value::Null)?,
                length => self.text(length)?.into(),
            },
            ARRAY => self.list()?,
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.array()?).into(),
            12 => real(f64::from_le_bytes(self.array()?)),
            other => return Err(format!("it has a value of the unknown type {other}")),
        })
    }

    fn list(&mut self) -> Result<Value, String> {
        let (type_number, count) = (self.u32()?, self.count("items in one list", MAX_HEADER_BYTES)?);
        match type_number {
            ARRAY => return Err("it has a list of lists".into()),
            STRING => (0..count).try_for_each(|_| self.u64().and_then(|length| self.skip(length)))?,
            _ if count <= MAX_KEPT => {
                self.kept += count;
                if self.kept > MAX_KEYS {
                    return Err(format!("its short lists hold over {MAX_KEYS} items"));
                }
                return (0..count).map(|_| self.value(type_number)).collect();
            }
            0 | 1 | 7 => self.skip(count)?,
            2 | 3 => self.skip(2 * count)?,
            4..=6 => self.skip(4 * count)?,
            10..=12 => self.skip(8 * count)?,
            other => return Err(format!("it has a list of the unknown type {other}")),
        }
        Ok(Value::Null)
    }

    fn tensor(&mut self) -> Result<Info, String> {
        let (name, dimensions) = (self.name()?, self.u32()?);
        if dimensions > MAX_DIMENSIONS {
            return Err(format!("tensor {name} claims {dimensions} dimensions"));
        }
        let mut shape = (0..dimensions).map(|_| self.u64()).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        Ok(Info { name, shape, type_at: self.at, type_number: self.u32()?, offset: self.u64()? })
    }
}

/// JSON has no NaN, and null would pass for a key that is missing.
fn real(value: f64) -> Value {
    if value.is_finite() { value.into() } else { value.to_string().into() }
}
