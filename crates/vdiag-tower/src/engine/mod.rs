//! Engines: what decides a tower's pixels, and where its lanes round. Each is a profile in `engines/`.

mod maths;
mod profile;
mod spelling;

use std::collections::BTreeMap;

use vdiag_image::Preprocessor;
use vdiag_record as record;

pub(crate) use self::maths::Maths;
use self::profile::Profile;
pub(crate) use self::profile::{Facts, File};
use crate::Error;

macro_rules! profiles {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../../engines/", $name, ".toml")))),*] };
}

/// An engine's versions go from old to new.
const BUILT_IN: &[(&str, &str)] = profiles![
    "reference",
    "llama.cpp-b9222",
    "llama.cpp-b10488",
    "llama.cpp-0.6",
    "ollama-0.7",
    "ollama-0.24",
    "ollama-0.30",
    "ollama-0.33",
    "ollama-0.34",
    "transformers-5.27",
    "vllm-0.35"
];

/// A profile, with those that it is based on.
#[derive(Clone, Debug)]
pub struct Engine {
    name: String,
    /// From the base upwards.
    profiles: Vec<Profile>,
    /// The text of a user's own profile.
    text: Option<String>,
}

/// An engine, applied to one model on one kind of hardware.
pub(crate) struct Setup {
    pub(crate) preprocessor: Preprocessor,
    pub(crate) maths: Maths,
    pub(crate) record: record::Engine,
    /// Why the engine cannot run this model at all.
    pub(crate) refusal: Option<String>,
}

impl Engine {
    /// The names of the built-in profiles.
    pub fn names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|&(name, _)| name)
    }

    /// A built-in profile. A name without a version means the newest.
    pub fn find(name: &str) -> Result<Self, Error> {
        let wanted = name.trim().to_lowercase().replace("llama-cpp", "llama.cpp").replace("llamacpp", "llama.cpp");
        let is_wanted = |name: &str| name == wanted || name.split_once('-').is_some_and(|(bare, _)| bare == wanted);
        match BUILT_IN.iter().rfind(|(name, _)| is_wanted(name)) {
            Some((name, text)) => Self::stacked(name, text),
            None => Err(Error::UnknownEngine { name: name.into(), known: Vec::from_iter(Self::names()).join(", ") }),
        }
    }

    /// A user's own profile. `name` is what results call it.
    pub fn parse(name: &str, text: &str) -> Result<Self, Error> {
        Ok(Self { text: Some(text.into()), ..Self::stacked(name, text)? })
    }

    fn stacked(name: &str, text: &str) -> Result<Self, Error> {
        let wrong = |reason: String| Error::Profile { name: name.into(), reason };
        let profile = Profile::parse(text).map_err(wrong)?;
        let mut profiles = match &profile.based_on {
            Some(base) => Self::find(base).map_err(|error| wrong(format!("based_on: {error}")))?.profiles,
            None => Vec::new(),
        };
        profiles.push(profile);
        Ok(Self { name: name.into(), profiles, text: None })
    }

    /// With its version.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn set_up(&self, facts: Facts, mut preprocessor: Preprocessor) -> Setup {
        let (mut maths, mut unmodelled) = (Maths::new(facts.file != File::Safetensors), BTreeMap::new());
        let mut refusal = None;
        for layer in self.profiles.iter().flat_map(|profile| profile.layers(facts)) {
            layer.pixels.inspect(|changes| preprocessor.change(changes));
            refusal = layer.refuses.map(String::from).or(refusal);
            maths.change(layer.arithmetic);
            unmodelled.extend(layer.unmodelled);
        }
        let own = self.profiles.last().expect("an engine has its own profile");
        let remedies = self.profiles.iter().rev().find_map(|profile| profile.remedies.clone()).unwrap_or_default();
        let record = record::Engine {
            name: self.name.clone(),
            about: own.about.clone().unwrap_or("a profile of your own".into()),
            checked: own.checked.clone(),
            unmodelled: unmodelled.into_values().filter(|text| !text.is_empty()).cloned().collect(),
            narrow_stream: maths.stream(crate::Compute::F16).is_some(),
            widens_gemms: remedies.gemms,
            widens_sums: remedies.sums,
            profile: self.text.clone(),
        };
        Setup { preprocessor, maths, record, refusal }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_profile_loads_and_a_bare_name_is_the_newest() {
        Engine::names().for_each(|name| assert_eq!(Engine::find(name).unwrap().name(), name));
        for (name, newest) in [("llama.cpp", "llama.cpp-0.6"), (" Ollama", "ollama-0.34"), ("vLLM", "vllm-0.35")] {
            assert_eq!(Engine::find(name).unwrap().name(), newest);
        }
        assert!(Engine::find("ollama-0.3").is_err());
    }
}
