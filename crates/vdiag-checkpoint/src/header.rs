//! The header of a safetensors file, wherever its bytes come from.

use safetensors::tensor::{Metadata, TensorInfo};

const MAX_HEADER_BYTES: u64 = 100_000_000;

/// Selects tensors by the start of their names, with or without a leading `model.`.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a>(pub(crate) &'a [&'a str]);

impl Wanted<'_> {
    pub(crate) fn includes(self, name: &str) -> bool {
        self.0.iter().any(|prefix| plain_name(name).starts_with(prefix))
    }
}

pub(crate) fn plain_name(name: &str) -> &str {
    // PEFT wraps the model twice.
    let name = name.strip_prefix("base_model.model.").unwrap_or(name);
    name.strip_prefix("model.").unwrap_or(name)
}

/// One tensor of a file.
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) info: TensorInfo,
    /// Where its bytes lie in the file.
    pub(crate) bytes: std::ops::Range<u64>,
}

pub(crate) struct Header {
    /// In the order of their bytes.
    pub(crate) entries: Vec<Entry>,
    pub(crate) file_length: u64,
}

impl Header {
    /// The length of the JSON that follows a file's first eight bytes. Errors give the reason in words.
    pub(crate) fn json_length(start: [u8; 8]) -> Result<u64, String> {
        match u64::from_le_bytes(start) {
            _ if &start == b"version " => Err("it is a Git LFS pointer (run `git lfs pull`)".into()),
            length @ 2..=MAX_HEADER_BYTES => Ok(length),
            _ if start.trim_ascii_start().starts_with(b"<") => {
                Err("it is a web page, saved in place of the file".into())
            }
            2..0x1_0000_0000 => Err(format!("its header is over the limit of {MAX_HEADER_BYTES} bytes")),
            _ => Err("it is not a safetensors file".into()),
        }
    }

    pub(crate) fn parse(json: &[u8]) -> Result<Self, String> {
        let metadata: Metadata =
            serde_json::from_slice(json).map_err(|error| format!("its header is wrong ({error})"))?;
        let at = |offset: usize| (offset as u64).saturating_add(8 + json.len() as u64);
        let entry = |(name, info): (String, &TensorInfo)| Entry {
            name,
            info: info.clone(),
            bytes: at(info.data_offsets.0)..at(info.data_offsets.1),
        };
        let mut entries: Vec<Entry> = metadata.tensors().into_iter().map(entry).collect();
        entries.sort_by(|a, b| (a.bytes.start, a.bytes.end, &a.name).cmp(&(b.bytes.start, b.bytes.end, &b.name)));
        Ok(Self { entries, file_length: at(metadata.data_len()) })
    }
}

/// The start of a safetensors file that holds `entries` one after another.
pub(crate) fn write_header<'a>(entries: impl Iterator<Item = &'a Entry>, origin: &str) -> Vec<u8> {
    let mut json = serde_json::json!({"__metadata__": {"origin": origin}});
    let mut end = 0;
    for Entry { name, info, bytes } in entries {
        let start = end;
        end += bytes.end - bytes.start;
        json[name] = serde_json::json!({"dtype": info.dtype, "shape": info.shape, "data_offsets": [start, end]});
    }
    let mut json = json.to_string().into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    [&(json.len() as u64).to_le_bytes()[..], &json].concat()
}
