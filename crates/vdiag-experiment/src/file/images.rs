//! The `[images]` table.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use vdiag_image::{Direction, Pattern};

use super::fields::{Fields, did_you_mean};
use super::resolve;
use super::tree::{Mistake, Node};
use crate::picture::Picture;

/// Reads or draws each image once, however many cells use it.
#[derive(Default)]
pub(super) struct Gallery(HashMap<String, Arc<Picture>>);

impl Gallery {
    pub(super) fn get(&mut self, node: &Node, folder: &Path) -> Result<Arc<Picture>, Mistake> {
        self.cached(node.json().to_string(), || match node.text() {
            Ok(path) => {
                Picture::read(&path, &resolve(&path, folder)).map_err(|error| node.mistake(format!("{path}: {error}")))
            }
            Err(_) => draw(node),
        })
    }

    pub(super) fn default_good(&mut self, root: &Node) -> Result<Arc<Picture>, Mistake> {
        self.cached(String::new(), || Picture::red_circle().map_err(|error| root.mistake(error)))
    }

    fn cached(
        &mut self,
        key: String,
        make: impl FnOnce() -> Result<Picture, Mistake>,
    ) -> Result<Arc<Picture>, Mistake> {
        if !self.0.contains_key(&key) {
            self.0.insert(key.clone(), Arc::new(make()?));
        }
        Ok(self.0[&key].clone())
    }
}

fn draw(node: &Node) -> Result<Picture, Mistake> {
    let all = Fields::of(node, "a pattern", &["pattern", "cell", "size", "offset", "direction", "seed"])?;
    let (kind, cell) = (all.required("pattern")?.text()?.trim().to_lowercase(), all.count("cell")?);
    let offset = match all.get("offset") {
        Some(offset) => {
            let numbers = offset.one_or_more().iter().map(Node::text).collect::<Result<Vec<_>, _>>()?.join(",");
            Pattern::parse_offset(&numbers).map_err(|reason| offset.mistake(reason))?
        }
        None => (0, 0),
    };
    let direction = all.parsed("direction")?.unwrap_or(Direction::Vertical);
    let (seed, band) = (all.parsed("seed")?.unwrap_or(0), cell.unwrap_or(Pattern::USUAL_CELL));
    let (pattern, own_keys): (Pattern, &[&str]) = match kind.as_str() {
        "checker" | "checks" | "checkerboard" => (Pattern::Checker { cell: band, offset }, &["offset"]),
        "stripes" => (Pattern::Stripes { cell: band, offset, direction }, &["offset", "direction"]),
        "rings" => (Pattern::Rings { cell: band, offset }, &["offset"]),
        "noise" => (Pattern::Noise { cell: cell.unwrap_or(1), seed }, &["seed"]),
        _ => {
            return Err(node.mistake(format!(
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
        .and_then(|pixels| Picture::drawn(&(kind + &flags.collect::<String>()), &pixels))
        .map_err(|error| node.mistake(error))
}
