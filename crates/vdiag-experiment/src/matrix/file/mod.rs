//! Reads a matrix file.

mod cell;
mod expand;
mod images;
mod placeholders;
mod reference;
mod targets;

use std::path::Path;

use super::Plan;
use crate::Error;
use crate::config::{Node, read_toml};

impl Plan {
    /// Reads a matrix file.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let text = read_toml(path)?;
        let absolute = std::path::absolute(path);
        let absolute = absolute.map_err(|error| Error::File { path: path.to_owned(), reason: error.to_string() })?;
        let folder = absolute.parent().unwrap_or(&absolute);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let plan = Node::parse(&text).and_then(|root| expand::expand(&root, folder, &name));
        let plan = plan.map_err(|error| error.in_file(path))?;
        Ok(Self { source: Some(plan.without_secrets(text)), ..plan })
    }
}
