//! The `[images]` table.

use std::collections::HashMap;
use std::path::Path;

use vdiag_image::{Direction, Pattern, Resolution};
use vdiag_probe::ChatImage;

use crate::Error;
use crate::config::{ConfigError, Fields, Node, did_you_mean, resolve};
use crate::requests::suspect::{Suspect, SuspectReader};

/// Reads or draws each image once, however many cells use it.
#[derive(Default)]
pub(super) struct ImageCache {
    images: HashMap<String, ChatImage>,
    suspects: HashMap<String, Vec<Suspect>>,
    pub(super) reader: SuspectReader,
}

impl ImageCache {
    pub(super) fn image(&mut self, node: &Node, folder: &Path) -> Result<ChatImage, ConfigError> {
        cached(&mut self.images, node.json().to_string(), || {
            let Some(path) = file_of(node, &mut self.reader)? else { return draw(node) };
            self.reader.image(&resolve(&path, folder), &path).map_err(|error| unusable(node, &path, error))
        })
    }

    /// A document stands for its pages, and a folder for its images.
    pub(super) fn suspects(&mut self, node: &Node, folder: &Path) -> Result<Vec<Suspect>, ConfigError> {
        cached(&mut self.suspects, node.json().to_string(), || {
            let Some(path) = file_of(node, &mut self.reader)? else { return Ok(vec![Suspect::Image(draw(node)?)]) };
            self.reader.all(&resolve(&path, folder), &path).map_err(|error| unusable(node, &path, error))
        })
    }

    pub(super) fn default_good(&mut self, root: &Node) -> Result<ChatImage, ConfigError> {
        cached(&mut self.images, String::new(), || ChatImage::red_circle().map_err(|error| root.error(error)))
    }
}

fn cached<T: Clone>(
    cache: &mut HashMap<String, T>,
    key: String,
    make: impl FnOnce() -> Result<T, ConfigError>,
) -> Result<T, ConfigError> {
    if !cache.contains_key(&key) {
        cache.insert(key.clone(), make()?);
    }
    Ok(cache[&key].clone())
}

/// `None` for a pattern. It sets the resolution of `reader` to that of the file.
fn file_of(node: &Node, reader: &mut SuspectReader) -> Result<Option<String>, ConfigError> {
    reader.resolution = Resolution::default();
    if !node.entries().is_ok_and(|entries| entries.iter().any(|(key, _)| key == "file")) {
        return Ok(node.text().ok());
    }
    let fields = Fields::of(node, "a file", &["file", "dpi", "longest_side"])?;
    reader.resolution = match (fields.checked("dpi", Resolution::parse_dpi)?, fields.count("longest_side")?) {
        (Some(_), Some(_)) => return Err(node.error("give dpi or longest_side, and not both")),
        (dpi, side) => dpi.or(side.map(Resolution::LongestSide)).unwrap_or_default(),
    };
    fields.required("file")?.text().map(Some)
}

fn unusable(node: &Node, typed: &str, error: Error) -> ConfigError {
    match error {
        Error::File { path, reason } if path.ends_with(typed) => node.error(format!("{typed}: {reason}")),
        other => node.error(other),
    }
}

fn draw(node: &Node) -> Result<ChatImage, ConfigError> {
    let all = Fields::of(node, "a pattern", &["pattern", "cell", "size", "offset", "direction", "seed"])?;
    let kind = all.required("pattern")?.text()?.trim().to_lowercase();
    let cell = all.count("cell")?;
    let offset = match all.get("offset") {
        Some(offset) => {
            let numbers = offset.one_or_more().iter().map(Node::text).collect::<Result<Vec<_>, _>>()?.join(",");
            Pattern::parse_offset(&numbers).map_err(|reason| offset.error(reason))?
        }
        None => (0, 0),
    };
    let direction = all.parsed("direction")?.unwrap_or(Direction::Vertical);
    let seed = all.parsed("seed")?.unwrap_or(0);
    let band = cell.unwrap_or(Pattern::USUAL_CELL);
    let (pattern, own_keys): (Pattern, &[&str]) = match kind.as_str() {
        "checker" | "checks" | "checkerboard" => (Pattern::Checker { cell: band, offset }, &["offset"]),
        "stripes" => (Pattern::Stripes { cell: band, offset, direction }, &["offset", "direction"]),
        "rings" => (Pattern::Rings { cell: band, offset }, &["offset"]),
        "noise" => (Pattern::Noise { cell: cell.unwrap_or(1), seed }, &["seed"]),
        _ => {
            return Err(node.error(format!(
                "there is no pattern {kind:?}; {}",
                did_you_mean(&kind, ["checker", "stripes", "rings", "noise"])
            )));
        }
    };
    Fields::of(node, "this pattern", &[&["pattern", "cell", "size"], own_keys].concat())?;

    // The label is the arguments of `vdiag pattern`.
    let set = node.entries()?.iter().filter(|(key, value)| key != "pattern" && !value.is_unset());
    let flags = set.map(|(key, value)| format!(" --{key} {}", vdiag_record::label(&value.json()).replace(' ', ",")));
    let pixels = pattern.draw(all.parsed("size")?.unwrap_or(Pattern::USUAL_SIZE));
    pixels
        .and_then(|pixels| ChatImage::drawn(&(kind + &flags.collect::<String>()), &pixels))
        .map_err(|error| node.error(error))
}
