//! A table with known keys. In an experiment a misspelt key must fail, or a cell would only repeat the control.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use super::node::{ConfigError, Node};

pub(crate) struct Fields<'a> {
    node: &'a Node,
    entries: &'a [(String, Node)],
    place: &'a str,
}

/// The nearest of `known`, or else all of them, in words.
pub(crate) fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let distance = |candidate: &&str| strsim::damerau_levenshtein(&word.to_lowercase(), candidate);
    match known.iter().copied().min_by_key(distance) {
        Some(nearest) if distance(&nearest) <= (word.len() / 3).max(2) => format!("did you mean {nearest:?}?"),
        Some(_) => format!("the choices are {}", known.join(", ")),
        None => "there are none to choose from".into(),
    }
}

/// Options of the command line may keep their hyphens.
fn is_key(written: &str, key: &str) -> bool {
    written.replace('-', "_") == key
}

impl<'a> Fields<'a> {
    pub(crate) fn of(node: &'a Node, place: &'a str, known: &[&str]) -> Result<Self, ConfigError> {
        let entries = node.entries()?;
        match entries.iter().find(|(written, _)| !known.iter().any(|key| is_key(written, key))) {
            Some((key, node)) => {
                Err(node.error(format!("{place} has no key {key:?}; {}", did_you_mean(key, known.iter().copied()))))
            }
            None => Ok(Self { node, entries, place }),
        }
    }

    pub(crate) fn get(&self, key: &str) -> Option<&'a Node> {
        self.entries.iter().find(|(written, node)| is_key(written, key) && !node.is_unset()).map(|(_, node)| node)
    }

    pub(crate) fn required(&self, key: &str) -> Result<&'a Node, ConfigError> {
        self.get(key).ok_or_else(|| self.node.error(format!("{} needs the key {key:?}", self.place)))
    }

    pub(crate) fn text(&self, key: &str) -> Result<Option<String>, ConfigError> {
        self.get(key).map(Node::text).transpose()
    }

    pub(crate) fn parsed<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, ConfigError> {
        self.checked(key, |text| text.parse().map_err(|error: T::Err| error.to_string()))
    }

    pub(crate) fn checked<T>(
        &self,
        key: &str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, ConfigError> {
        let Some(node) = self.get(key) else { return Ok(None) };
        let text = node.text()?;
        read(text.trim()).map(Some).map_err(|reason| node.error(format!("{key} cannot be {text:?}: {reason}")))
    }

    pub(crate) fn flag(&self, key: &str) -> Result<Option<bool>, ConfigError> {
        self.checked(key, |text| text.to_lowercase().parse().map_err(|_| "it must be true or false".into()))
    }

    pub(crate) fn count(&self, key: &str) -> Result<Option<u32>, ConfigError> {
        self.checked(key, |text| {
            text.parse().ok().filter(|&count| count > 0).ok_or("it must be a whole number from 1 up".into())
        })
    }

    pub(crate) fn seconds(&self, key: &str) -> Result<Option<Duration>, ConfigError> {
        self.checked(key, vdiag_probe::Timeouts::parse_seconds)
    }

    /// The entries of a table with free keys.
    pub(crate) fn table(&self, key: &str) -> Result<&'a [(String, Node)], ConfigError> {
        self.get(key).map_or(Ok(&[]), Node::entries)
    }

    pub(crate) fn words(&self, key: &str) -> Result<Vec<String>, ConfigError> {
        self.get(key).map_or(Ok(Vec::new()), words)
    }

    /// One command, or a list of them.
    pub(crate) fn commands(&self, key: &str) -> Result<Vec<Vec<String>>, ConfigError> {
        match self.get(key) {
            Some(node) if node.one_or_more().iter().all(|item| item.items().is_ok()) => {
                node.items()?.iter().map(command).collect()
            }
            Some(node) => Ok(vec![command(node)?]),
            None => Ok(Vec::new()),
        }
    }
}

fn words(node: &Node) -> Result<Vec<String>, ConfigError> {
    let items = node
        .items()
        .map_err(|_| node.error("no shell reads this, so write a list of arguments: [\"program\", \"--flag\"]"))?;
    items.iter().map(Node::text).collect()
}

pub(crate) fn command(node: &Node) -> Result<Vec<String>, ConfigError> {
    Some(words(node)?).filter(|words| !words.is_empty()).ok_or_else(|| node.error("this command is empty"))
}
