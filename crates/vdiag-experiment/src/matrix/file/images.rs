//! The `[images]` table.

use std::collections::HashMap;
use std::path::Path;

use vdiag_image::{Direction, ImageFile, Pattern};
use vdiag_probe::ChatImage;

use crate::config::{ConfigError, Fields, Node, did_you_mean, resolve};

/// Reads or draws each image once, however many cells use it.
#[derive(Default)]
pub(super) struct ImageCache(HashMap<String, ChatImage>);

impl ImageCache {
    pub(super) fn get(&mut self, node: &Node, folder: &Path) -> Result<ChatImage, ConfigError> {
        self.cached(node.json().to_string(), || match node.text() {
            Ok(path) => {
                let image = ImageFile::read(&resolve(&path, folder)).and_then(|file| ChatImage::new(&path, &file));
                image.map_err(|error| node.error(format!("{path}: {error}")))
            }
            Err(_) => draw(node),
        })
    }

    pub(super) fn default_good(&mut self, root: &Node) -> Result<ChatImage, ConfigError> {
        self.cached(String::new(), || ChatImage::red_circle().map_err(|error| root.error(error)))
    }

    fn cached(
        &mut self,
        key: String,
        make: impl FnOnce() -> Result<ChatImage, ConfigError>,
    ) -> Result<ChatImage, ConfigError> {
        if !self.0.contains_key(&key) {
            self.0.insert(key.clone(), make()?);
        }
        Ok(self.0[&key].clone())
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
