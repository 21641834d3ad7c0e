//! The result of comparing a server with itself under other settings, or with other servers.

mod difference;
mod inside;
mod side;

use serde::{Deserialize, Serialize};

pub use self::difference::{Agreement, Difference, Grounds, Noise, RequestDistances};
pub use self::inside::{BlockErrors, Departure, DepartureKind, Divergence, DivergenceStage};
pub use self::side::{Continuation, Sample, Side};
use crate::{Ending, Origin, Override, Server, SettingChange, SettingId, Warning, Worded};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Comparison {
    #[serde(flatten)]
    pub origin: Origin,
    pub verdict: Agreement,
    pub blamed: Option<Blamed>,
    /// The index of the reference that the verdict rests on.
    pub decisive: Option<usize>,
    pub noise: Option<Noise>,
    /// How often a server was started, or its model loaded with other options.
    pub starts: usize,
    pub overrides: Vec<Override>,
    pub ending: Ending,
    /// Where it was saved, for the commands that go on from it.
    pub folder: Option<String>,
    #[serde(flatten, with = "crate::worded::warnings")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::warnings::Saved<crate::Warning>"))]
    pub warnings: Vec<Worded<Warning>>,
    /// Servers that vdiag did not start, and that were still failing when it left them.
    pub left_broken: Vec<Server>,
    /// In the order that they were run.
    pub references: Vec<Reference>,
    /// The server as the user runs it.
    pub own: Side,
}

/// What the user's server was held against.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Reference {
    /// The settings that were changed, or the other server's address, command or folder.
    pub change: String,
    pub kind: ReferenceKind,
    /// From the user's server.
    #[serde(flatten)]
    pub difference: Difference,
    /// Set for the trials of a search.
    pub agrees_with_plainest: Option<bool>,
    /// Where inside the model the two part. `None` too if they were not traced, and `by_block` is then empty.
    #[serde(default)]
    pub first_divergence: Option<Divergence>,
    #[serde(default)]
    pub by_block: Vec<BlockErrors>,
    /// From the original checkpoint, the gravest first.
    #[serde(default)]
    pub departures: Vec<Departure>,
    pub settings: Vec<TriedSetting>,
    pub side: Side,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ReferenceKind {
    /// The same server with every optimisation off that could be turned off.
    #[default]
    Plainest,
    /// With some of them off.
    Trial,
    /// With fewer layers on the GPU.
    Layers,
    WithoutOverride,
    /// With the RoPE base of another server.
    WithItsRopeBase,
    Url,
    Command,
    Run,
    /// The reference cell of a matrix.
    Cell,
    /// The original checkpoint. Its side is empty.
    Model,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct TriedSetting {
    pub id: SettingId,
    pub change: String,
    /// What the server's log says. `None` if it says nothing of this setting.
    pub took_effect: Option<bool>,
}

/// The smallest change that was found to matter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Blamed {
    /// The name of its flag, variable or option.
    pub setting: String,
    pub controls: Vec<SettingId>,
    pub change: SettingChange,
    /// Whether no request fails under it, and all agree with the plainest configuration unless it is an override.
    pub confirmed: bool,
    /// The user's command with that change, or the one that creates the changed model. Empty for a request's option.
    pub command: Vec<String>,
    pub layer: Option<BlamedLayer>,
}

/// Where the output begins to differ, as more layers go to the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct BlamedLayer {
    /// With so many layers on the GPU it agrees, and with one more it does not.
    pub most_that_agree: u32,
    /// The block that is added then. `None` for the output layer, or if the log does not say.
    pub block: Option<u32>,
}

impl ReferenceKind {
    pub fn is_another_server(self) -> bool {
        matches!(self, Self::Url | Self::Command | Self::Run | Self::Cell)
    }
}

impl Comparison {
    pub fn decisive_reference(&self) -> Option<&Reference> {
        self.references.get(self.decisive?)
    }

    /// The verdict on the user's server, which a reference that fails says nothing about.
    pub fn verdict_on_its_own(&self) -> Agreement {
        let is_no_measure =
            self.decisive_reference().is_some_and(|reference| reference.difference.grounds == Grounds::ReferenceFails);
        if is_no_measure { Agreement::Unsure } else { self.verdict }
    }

    /// Where the server first departs from the original checkpoint by a fault.
    pub fn departure_from_the_original(&self) -> Option<&Divergence> {
        let is_faulty = |reference: &&Reference| {
            reference.kind == ReferenceKind::Model && reference.difference.verdict == Agreement::Differs
        };
        self.references.iter().find(is_faulty)?.first_divergence.as_ref()
    }

    /// A request that fails is a fault, even where it fails on every side.
    pub fn has_fault(&self) -> bool {
        self.verdict == Agreement::Differs || self.own.failure().is_some()
    }
}
