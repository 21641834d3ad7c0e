//! A copy of a checkpoint that is changed where nobody sees it, and then appears whole.

mod bfloat16;
mod config;

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::file_hash::weights_sha256;
use crate::folder::{CONFIG, MAX_JSON_BYTES, files_below, holds_weights, is_in_another_format, weight_files};
use crate::gguf::header_on_disk;
use crate::header::{Wanted, plain_name};
use crate::shard::Shard;
use crate::{Error, Tensor, read_text, write_whole};

/// The note that says what was scaled is this and `.json`. A folder that was rescaled again has a numbered one too.
const NOTE: &str = "vdiag-rescale";
/// The note's fields by which a later repair knows its own output.
const OLD_WEIGHTS: &str = "old_files_sha256";
const NEW_WEIGHTS: &str = "new_files_sha256";

/// What a draft is a copy of.
pub(crate) enum Original<'a> {
    Gguf(&'a Path),
    /// Each file's name in the checkpoint, and where it is.
    Files(BTreeMap<PathBuf, PathBuf>),
}

/// A GGUF file or a checkpoint folder. It is deleted unless it is published.
pub struct Draft {
    /// Beside the output, so that renaming is enough.
    hidden: TempDir,
    path: PathBuf,
    output: PathBuf,
    /// A hash of all the weights that it is a copy of.
    source: String,
    left_out: Vec<PathBuf>,
    /// The exponent that each run of values has now, by its tensor and its first value.
    exponents: HashMap<(String, usize), i32>,
}

impl Draft {
    pub(crate) fn new(original: Original, source: String, output: &Path) -> Result<Self, Error> {
        let hidden = tempfile::Builder::new().prefix(".vdiag-").tempdir_in(output.parent().unwrap_or(output));
        let hidden = hidden.map_err(Error::Unwritable)?;
        let path = hidden.path().join("new");
        let mut left_out = Vec::new();
        match original {
            Original::Gguf(file) => copy(file, &path)?,
            Original::Files(mut files) => {
                // A loader that prefers those would serve the old weights.
                left_out.extend(files.extract_if(.., |name, _| is_in_another_format(name)).map(|(name, _)| name));
                files.iter().try_for_each(|(name, file)| copy(file, &path.join(name)))?;
            }
        }
        Ok(Self { hidden, path, output: output.into(), source, left_out, exponents: HashMap::new() })
    }

    /// The hash of the weights that `output` was made from, if it was published from a draft and not changed since.
    pub(crate) fn source_of(output: &Path) -> Option<String> {
        let note = if output.is_dir() { last_note_if_untouched(output)? } else { Self::note_beside(output) };
        let note: Value = serde_json::from_str(&read_text(&note, MAX_JSON_BYTES).ok()?).ok()?;
        let source = note[OLD_WEIGHTS].as_str()?;
        (note[NEW_WEIGHTS] == weights_sha256(output).ok()?).then(|| source.into())
    }

    /// Where the note of a GGUF file goes.
    pub fn note_beside(file: &Path) -> PathBuf {
        file.with_added_extension(format!("{NOTE}.json"))
    }

    /// Refuses an `output` folder that has a file which will not be in the new one.
    pub(crate) fn check_nothing_is_lost(output: &Path, is_copied: impl Fn(&Path) -> bool) -> Result<(), Error> {
        let files = WalkDir::new(output).min_depth(1).into_iter().flatten().filter(|entry| !entry.file_type().is_dir());
        let mut names = files.filter_map(|file| file.path().strip_prefix(output).map(PathBuf::from).ok());
        match names.find(|name| !is_copied(name) && !is_a_note(name)) {
            Some(name) => Err(Error::WouldBeLost(output.join(name))),
            None => Ok(()),
        }
    }

    /// Where it can be loaded from meanwhile.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes each of the original's `tensors` times two to the power of its exponent, whatever was written before.
    pub fn scale(&mut self, tensors: &[(&Tensor, i32)]) -> Result<(), Error> {
        let places = self.places(tensors)?;
        for &(tensor, exponent) in tensors {
            let run = (tensor.name().to_owned(), tensor.first());
            if self.exponents.insert(run, exponent).unwrap_or(0) == exponent {
                continue;
            }
            let lacks = || Error::Lacks { place: "the copy".into(), what: format!("tensor {}", tensor.name()) };
            let (file, start) = places.get(tensor.name()).ok_or_else(lacks)?;
            write_at(file, start + tensor.stored().bytes(tensor.first()) as u64, &tensor.scaled_bytes(exponent)?)?;
        }
        Ok(())
    }

    /// The file and the offset of these tensors, and of others, by name.
    fn places(&self, tensors: &[(&Tensor, i32)]) -> Result<HashMap<String, (PathBuf, u64)>, Error> {
        if self.path.is_file() {
            let (header, _) = header_on_disk(&self.path)?;
            return Ok(header.offsets().map(|(name, offset)| (name.into(), (self.path.clone(), offset))).collect());
        }
        let names = Vec::from_iter(tensors.iter().map(|(tensor, _)| plain_name(tensor.name())));
        let mut places = HashMap::new();
        for file in weight_files(&self.path, Wanted(&names))? {
            let (_, header) = Shard::of_safetensors(&file)?;
            places.extend(header.entries.into_iter().map(|entry| (entry.name, (file.clone(), entry.bytes.start))));
        }
        Ok(places)
    }

    /// `key` is a GGUF file's, which must be there, or a path with dots in `config.json`.
    pub fn set(&mut self, key: &str, number: f32) -> Result<(), Error> {
        if self.path.is_file() {
            let (header, _) = header_on_disk(&self.path)?;
            let lacks = || Error::Lacks { place: "the GGUF file".into(), what: format!("32-bit float under {key}") };
            return write_at(&self.path, *header.floats_at.get(key).ok_or_else(lacks)?, &number.to_le_bytes());
        }
        let file = self.path.join(CONFIG);
        let old = read_text(&file, MAX_JSON_BYTES).map_err(Error::unreadable(&file))?;
        let new = config::with_number(&old, &Vec::from_iter(key.split('.')), number);
        fs::write(&file, new.map_err(|error| Error::damaged(CONFIG, error))?).map_err(Error::Unwritable)
    }

    /// The original's files that hold the same model in another format, and so were not copied.
    pub fn left_out(&self) -> impl Iterator<Item = &PathBuf> {
        self.left_out.iter().filter(|name| holds_weights(name).is_some())
    }

    /// Puts it in the output's place, with `note` in the folder or beside the file. Returns the note's path.
    pub fn publish(self, mut note: Value) -> Result<PathBuf, Error> {
        (note[OLD_WEIGHTS], note[NEW_WEIGHTS]) = (self.source.clone().into(), weights_sha256(&self.path)?.into());
        let write_note = |path: &Path| write_whole(path, |file| writeln!(file, "{note:#}"));
        let sync = |path: &PathBuf| OpenOptions::new().write(true).open(path)?.sync_all();
        if self.path.is_file() {
            let path = Self::note_beside(&self.output);
            let published = sync(&self.path).and_then(|()| fs::rename(&self.path, &self.output));
            return published.and_then(|()| write_note(&path)).map(|()| path).map_err(Error::Unwritable);
        }
        let name = note_names().find(|name| !self.path.join(name).exists()).expect("they are endless");
        let files = files_below(&self.path)?;
        let published = write_note(&self.path.join(&name))
            .and_then(|()| files.values().try_for_each(sync))
            .and_then(|()| self.replace_the_folder());
        published.map(|()| self.output.join(name)).map_err(Error::Unwritable)
    }

    /// Puts a folder in the output's place, with its F16 tensors in BF16.
    pub fn publish_in_bfloat16(self) -> Result<(), Error> {
        if bfloat16::convert(&self.path)? == 0 {
            return Err(Error::Lacks { place: "the checkpoint".into(), what: "tensor in F16".into() });
        }
        self.replace_the_folder().map_err(Error::Unwritable)
    }

    /// A folder cannot be renamed over one that holds files.
    fn replace_the_folder(&self) -> io::Result<()> {
        let old = self.hidden.path().join("old");
        if self.output.exists() {
            fs::rename(&self.output, &old)?;
        }
        fs::rename(&self.path, &self.output).inspect_err(|_| _ = fs::rename(&old, &self.output))
    }
}

fn note_names() -> impl Iterator<Item = String> {
    [format!("{NOTE}.json")].into_iter().chain((2..).map(|number| format!("{NOTE}-{number}.json")))
}

/// `None` if any file in `folder` is newer than its notes.
fn last_note_if_untouched(folder: &Path) -> Option<PathBuf> {
    let note = note_names().map(|name| folder.join(name)).take_while(|note| note.exists()).last()?;
    let changed = |file: &Path| file.metadata().ok()?.modified().ok();
    files_below(folder).ok()?.values().all(|file| changed(file) <= changed(&note)).then_some(note)
}

fn is_a_note(name: &Path) -> bool {
    name.to_str().is_some_and(|name| name.starts_with(NOTE) && name.ends_with(".json"))
}

fn copy(from: &Path, to: &Path) -> Result<(), Error> {
    let mut original = File::open(from).map_err(Error::unreadable(from))?;

    let folder = fs::create_dir_all(to.parent().expect("it is in the hidden folder"));
    let new = folder.and_then(|()| vdiag_system::create_like(&original, to));
    new.and_then(|mut new| io::copy(&mut original, &mut new)).map(drop).map_err(Error::Unwritable)
}

fn write_at(path: &Path, offset: u64, bytes: &[u8]) -> Result<(), Error> {
    let mut file = OpenOptions::new().write(true).open(path).map_err(Error::Unwritable)?;
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes)).map_err(Error::Unwritable)
}
