//! Sequences of requests, built in or from a file.

use std::path::Path;

use crate::Error;
use crate::checks::{self, Check};
use crate::config::{ConfigError, Fields, Node, did_you_mean, read_toml, resolve};
use crate::names::TEXT;

const BUILT_IN: [(&str, &str); 4] = [
    ("poison", include_str!("../probes/poison.toml")),
    ("once", include_str!("../probes/once.toml")),
    ("flaky", include_str!("../probes/flaky.toml")),
    ("text-after", include_str!("../probes/text-after.toml")),
];
pub(crate) const DEFAULT_SEQUENCE: &str = BUILT_IN[0].0;

#[derive(Clone)]
pub(crate) enum Sequence {
    Fixed(Vec<SequenceStep>),
    Check(&'static Check),
}

/// What a step leaves out is as in the matrix's request. Its `Debug` form is in the keys of saved searches.
#[derive(Clone, Debug)]
pub(crate) struct SequenceStep {
    pub(crate) image: String,
    pub(crate) prompt: Option<String>,
    pub(crate) max_tokens: Option<u32>,
}

impl SequenceStep {
    pub(crate) fn of(image: String) -> Self {
        Self { image, prompt: None, max_tokens: None }
    }
}

impl Sequence {
    /// A check has none that are known beforehand.
    pub(crate) fn steps(&self) -> &[SequenceStep] {
        if let Self::Fixed(steps) = self { steps } else { &[] }
    }

    pub(crate) fn check(&self) -> Option<&'static Check> {
        if let Self::Check(check) = self { Some(check) } else { None }
    }
}

/// A built-in sequence or check, or a file relative to `folder`.
pub(crate) fn load(name: &str, folder: &Path) -> Result<Sequence, Error> {
    let path = resolve(name, folder);
    // A file keeps its name, even where a check has the same.
    let normal_name = (!path.is_file()).then(|| name.trim().to_lowercase().replace('_', "-"));
    let is_meant = |known: &str| normal_name.as_deref() == Some(known);
    if let Some(check) = checks::ALL.iter().find(|check| is_meant(check.name)) {
        return Ok(Sequence::Check(check));
    }
    let text = match BUILT_IN.iter().find(|(known, _)| *known == name || is_meant(known)) {
        Some((_, text)) => (*text).to_owned(),
        None if path.is_file() => read_toml(&path)?,
        None => {
            let known = BUILT_IN.iter().map(|(name, _)| *name).chain(checks::ALL.iter().map(|check| check.name));
            let hint = did_you_mean(name, known);
            return Err(Error::Invalid(format!("the sequence {name:?} is neither a file nor built in; {hint}")));
        }
    };
    parse(&text).map(Sequence::Fixed).map_err(|error| error.in_file(&path))
}

fn parse(text: &str) -> Result<Vec<SequenceStep>, ConfigError> {
    let root = Node::parse(text)?;
    let file = Fields::of(&root, "a sequence", &["description", "steps"])?;
    let step = |node: &Node| {
        let step = Fields::of(node, "a step", &["image", "prompt", "max_tokens"])?;
        Ok(SequenceStep {
            image: step.text("image")?.unwrap_or(TEXT.into()),
            prompt: step.text("prompt")?,
            max_tokens: step.count("max_tokens")?,
        })
    };
    file.required("steps")?.items()?.iter().map(step).collect()
}
