//! The format of a profile. docs/reference/engines.md describes each key.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use serde::Deserialize;
use vdiag_image::Changes;
use vdiag_record::Architecture;

use super::maths::MathsChanges;

/// What a `[[when]]` table may name. A test holds it to the families that exist.
const FAMILY_NAMES: [&str; 12] = [
    "qwen2_vl",
    "qwen2_5_vl",
    "qwen3_vl",
    "qwen3_5",
    "gemma3",
    "gemma4",
    "gemma4_unified",
    "glm4v",
    "glm_ocr",
    "paddleocr_vl",
    "idefics3",
    "llava",
];

/// What a `[[when]]` table can ask about.
#[derive(Clone, Copy)]
pub(crate) struct Facts {
    pub(crate) family: &'static str,
    pub(crate) file: File,
    pub(crate) longest_edge: bool,
    pub(crate) quantized: bool,
    pub(crate) non_causal: bool,
    pub(crate) names_its_activation: bool,
    /// The least and the greatest area that a GGUF file states.
    pub(crate) stated_limits: [Option<NonZeroU64>; 2],
    /// Pixels are worked out without it.
    pub(crate) hardware: Option<Architecture>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum File {
    Safetensors,
    /// llama.cpp's GGUF file of the tower alone.
    Mmproj,
    /// Ollama's GGUF file of the text model and the tower together.
    Combined,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Profile {
    pub(super) about: Option<String>,
    pub(super) checked: Option<String>,
    /// The hardware that `checked` is about.
    pub(super) run_on: Vec<Architecture>,
    pub(super) based_on: Option<String>,
    /// It replaces the base's whole.
    remedies: Option<Remedies>,
    pixels: Changes,
    arithmetic: MathsChanges,
    unmodelled: BTreeMap<String, String>,
    when: Vec<When>,
}

/// Settings of the server that take work on a GPU off f16.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Remedies {
    pub(super) gemms: Option<String>,
    pub(super) sums: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct When {
    family: Option<OneOrMore<String>>,
    file: Option<OneOrMore<File>>,
    hardware: Option<OneOrMore<Architecture>>,
    longest_edge: Option<bool>,
    quantized: Option<bool>,
    non_causal: Option<bool>,
    names_its_activation: Option<bool>,
    refuses: Option<String>,
    remedies: Option<Remedies>,
    pixels: Option<Changes>,
    arithmetic: MathsChanges,
    unmodelled: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "toml::Value", bound = "T: serde::de::DeserializeOwned")]
struct OneOrMore<T>(Vec<T>);

/// Settings that apply. Each layer overrides those before it.
pub(super) struct Layer<'a> {
    pub(super) refuses: Option<&'a str>,
    pub(super) remedies: Option<&'a Remedies>,
    pub(super) pixels: Option<&'a Changes>,
    pub(super) arithmetic: &'a MathsChanges,
    pub(super) unmodelled: &'a BTreeMap<String, String>,
}

impl<T: serde::de::DeserializeOwned> TryFrom<toml::Value> for OneOrMore<T> {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let list = if value.is_array() { value } else { vec![value].into() };
        list.try_into().map(Self).map_err(|error| error.message().to_owned())
    }
}

impl Profile {
    /// Errors give the line and the reason in words.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = &super::spelling::as_usual(text).ok_or("it sets nothing")?;
        let profile: Self = toml::from_str(text).map_err(|error| {
            let line =
                error.span().map_or(1, |span| text.as_bytes()[..span.start].split(|&byte| byte == b'\n').count());
            format!("line {line}: {}", error.message().trim())
        })?;
        for when in &profile.when {
            let mut named = when.family.iter().flat_map(|names| &names.0);
            if let Some(name) = named.find(|name| !FAMILY_NAMES.contains(&name.as_str())) {
                return Err(format!("there is no family {name:?}; the families are {}", FAMILY_NAMES.join(", ")));
            }
            if when.hardware.is_some() && when.pixels.is_some() {
                return Err("pixels cannot depend on the hardware".into());
            }
        }
        Ok(profile)
    }

    pub(super) fn layers(&self, facts: Facts) -> impl Iterator<Item = Layer<'_>> {
        fn allows<T>(condition: &Option<OneOrMore<T>>, is_met: impl Fn(&T) -> bool) -> bool {
            condition.as_ref().is_none_or(|values| values.0.iter().any(is_met))
        }
        let applies = move |when: &&When| {
            allows(&when.family, |family| family == facts.family)
                && allows(&when.file, |&file| file == facts.file)
                && allows(&when.hardware, |&hardware| Some(hardware) == facts.hardware)
                && when.longest_edge.is_none_or(|wanted| wanted == facts.longest_edge)
                && when.quantized.is_none_or(|wanted| wanted == facts.quantized)
                && when.non_causal.is_none_or(|wanted| wanted == facts.non_causal)
                && when.names_its_activation.is_none_or(|wanted| wanted == facts.names_its_activation)
        };
        let always = Layer {
            refuses: None,
            remedies: self.remedies.as_ref(),
            pixels: Some(&self.pixels),
            arithmetic: &self.arithmetic,
            unmodelled: &self.unmodelled,
        };
        std::iter::once(always).chain(self.when.iter().filter(applies).map(|when| Layer {
            refuses: when.refuses.as_deref(),
            remedies: when.remedies.as_ref(),
            pixels: when.pixels.as_ref(),
            arithmetic: &when.arithmetic,
            unmodelled: &when.unmodelled,
        }))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_profile_can_name_every_family() {
        assert_eq!(super::FAMILY_NAMES, crate::families::FAMILIES.map(|family| family.name));
    }
}
