//! Sequences of requests, built in or from a file.

use std::path::Path;

use crate::Error;
use crate::file::{Fields, Node, did_you_mean, read_text};

const BUILT_IN: [(&str, &str); 4] = [
    ("poison", include_str!("../probes/poison.toml")),
    ("once", include_str!("../probes/once.toml")),
    ("flaky", include_str!("../probes/flaky.toml")),
    ("text-after", include_str!("../probes/text-after.toml")),
];
pub(crate) const DEFAULT_SEQUENCE: &str = BUILT_IN[0].0;
/// The name of a step without an image.
pub(crate) const TEXT: &str = "text";

/// What a step leaves out is as in the matrix's request.
#[derive(Clone, Debug)]
pub(crate) struct SequenceStep {
    pub(crate) image: String,
    pub(crate) prompt: Option<String>,
    pub(crate) max_tokens: Option<u32>,
}

/// The steps of a built-in sequence, or of a file relative to `folder`.
pub(crate) fn load(name: &str, folder: &Path) -> Result<Vec<SequenceStep>, Error> {
    let path = folder.join(name);
    let text = match BUILT_IN.iter().find(|(known, _)| *known == name) {
        Some((_, text)) => (*text).to_owned(),
        None if path.is_file() => read_text(&path)?,
        None => {
            let hint = did_you_mean(name, BUILT_IN.map(|(name, _)| name));
            return Err(Error::Invalid(format!("the sequence {name:?} is neither a file nor built in; {hint}")));
        }
    };
    let steps = || {
        let root = Node::parse(&text)?;
        let file = Fields::of(&root, "a sequence", &["description", "steps"])?;
        let steps = file.required("steps")?.items()?.iter().map(|step| {
            let step = Fields::of(step, "a step", &["image", "prompt", "max_tokens"])?;
            Ok(SequenceStep {
                image: step.text("image")?.unwrap_or(TEXT.into()),
                prompt: step.text("prompt")?,
                max_tokens: step.count("max_tokens")?,
            })
        });
        steps.collect::<Result<Vec<_>, _>>()
    };
    steps().map_err(|mistake: crate::file::Mistake| mistake.in_file(&path))
}
