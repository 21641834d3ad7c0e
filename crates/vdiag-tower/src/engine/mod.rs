//! Engines: what decides a tower's pixels, and where its lanes round. Each is a profile in `engines/`.

mod maths;
mod profile;
mod spelling;
mod versions;

use std::collections::BTreeMap;

use vdiag_image::{Changes, Preprocessor};
use vdiag_record::{self as record, Basis};

pub(crate) use self::maths::Maths;
use self::profile::Profile;
pub(crate) use self::profile::{Facts, File};
use self::versions::{BUILT_IN, OF_NO_SERVER};
use crate::Error;

/// A profile, with those that it is based on.
#[derive(Clone, Debug)]
pub struct Engine {
    name: String,
    /// From the base upwards.
    profiles: Vec<Profile>,
    /// The text of a user's own profile.
    text: Option<String>,
    /// Why it may not fit the version that it was found for.
    warning: Option<String>,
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
        BUILT_IN.iter().map(|profile| profile.name)
    }

    /// The built-in profile for a program and any version of it. A name without a version means the newest.
    pub fn find(name: &str) -> Result<Self, Error> {
        match versions::find(name) {
            Some((profile, warning)) => Ok(Self { warning, ..Self::stacked(profile.name, profile.text)? }),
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
        let base = profile.based_on.as_deref().map(Self::find).transpose();
        let base = base.map_err(|error| wrong(format!("based_on: {error}")))?;
        let (mut profiles, warning) = base.map_or((Vec::new(), None), |base| (base.profiles, base.warning));
        profiles.push(profile);
        Ok(Self { name: name.into(), profiles, text: None, warning })
    }

    /// With its version.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same, with a sentence that its results carry on why it may not fit the server.
    pub fn with_warning(self, warning: String) -> Self {
        Self { warning: Some(warning), ..self }
    }

    pub(crate) fn set_up(&self, facts: Facts, mut preprocessor: Preprocessor) -> Setup {
        let (mut maths, mut unmodelled) = (Maths::new(facts.file != File::Safetensors), BTreeMap::new());
        let mut refusal = None;
        let mut remedies = None;
        for layer in self.profiles.iter().flat_map(|profile| profile.layers(facts)) {
            layer.pixels.inspect(|changes| preprocessor.change(changes));
            if layer.pixels.is_some_and(|changes| changes.file_limits == Some(true)) {
                let mut stated = Changes::default();
                [stated.min_pixels, stated.max_pixels] = facts.stated_limits;
                preprocessor.change(&stated);
            }
            remedies = layer.remedies.or(remedies);
            refusal = layer.refuses.map(String::from).or(refusal);
            maths.change(layer.arithmetic);
            unmodelled.extend(layer.unmodelled);
        }
        let own = self.profiles.last().expect("an engine has its own profile");
        let remedies = remedies.cloned().unwrap_or_default();
        let is_of_a_server = self.text.is_none() && !OF_NO_SERVER.contains(&self.name.as_str());
        let basis = |hardware| if own.run_on.contains(&hardware) { Basis::Run } else { Basis::Read };
        let record = record::Engine {
            name: self.name.clone(),
            about: own.about.clone().unwrap_or("a profile of your own".into()),
            checked: own.checked.clone(),
            basis: facts.hardware.filter(|_| is_of_a_server).map(basis),
            warning: self.warning.clone(),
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
    fn every_profile_loads() {
        Engine::names().for_each(|name| assert_eq!(Engine::find(name).unwrap().name(), name));
    }
}
