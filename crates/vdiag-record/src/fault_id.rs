//! Every fault that vdiag can name. `remedies.toml` lists what helps against each, and `vdiag-report` words them.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::{Fault, FaultCause, FaultKind, Outcome};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FaultId {
    // Found inside the model, by a trace or a prediction.
    F16Overflow,
    F16Input,
    F16Sums,
    F16Stored,
    F16BlockSums,
    F16CacheSums,
    F16Attention,
    NonFinite,
    NonFiniteAttention,
    BadWeight,
    BadUpdate,
    FailsOnlyUntraced,
    WrongKernel,
    WrongAttention,
    WrongFusion,

    // Found by reading the weights.
    DamagedFile,

    // Inferred from the replies to a suspect and its controls.
    #[default]
    Garbage,
    FiniteGarbage,
    EveryImage,
    FiniteEveryImage,
    LanguageModel,
    Poisoned,
    Broken,
    Schema,
    RequestText,
    TooLong,
    ComesAndGoes,
    Tokenizer,
    Template,
    MissedEnd,
    LimitTooLow,
    Tools,
    History,
    Attachment,
    Route,

    // Found by a comparison.
    Setting,
    UnlikeTheOriginal,
    Differs,

    // Found by a check.
    Blind,
    CountFollowsBytes,
    CutPrompt,
    DroppedImage,
    DroppedUnderLoad,
    FailsAtLength,
    FailsAtSize,
    FailsUnderLoad,
    FailsWhenLarge,
    FailsWithSeveral,
    FormatFails,
    IgnoredImage,
    InventedImage,
    LeakedImage,
    LostImage,
    MergedImages,
    OvercountedImage,
    ReplyLoop,
    ShrunkImage,
    StaleImage,
    UrlFails,
    UrlIgnored,
    ExchangedColours,
    LostColours,
    LostRegion,
    WrongAtLength,
    WrongWhenLarge,

    // A failed request that nothing explains, named after its outcome.
    Crash,
    Empty,
    Gibberish,
    GlyphRun,
    Hang,
    Loop,
    Miscounted,
    Rejected,
    Truncated,
    WrongImage,
    WrongAnswer,
    NoAnswer,
}

impl FaultId {
    /// `None` unless the outcome is a failure.
    pub fn of_outcome(outcome: Outcome) -> Option<Self> {
        match outcome {
            Outcome::Healthy | Outcome::NotMeasured => None,
            Outcome::Crash => Some(Self::Crash),
            Outcome::Empty => Some(Self::Empty),
            Outcome::Gibberish => Some(Self::Gibberish),
            Outcome::GlyphRun => Some(Self::GlyphRun),
            Outcome::Hang => Some(Self::Hang),
            Outcome::Loop => Some(Self::Loop),
            Outcome::Miscounted => Some(Self::Miscounted),
            Outcome::Rejected => Some(Self::Rejected),
            Outcome::Truncated => Some(Self::Truncated),
            Outcome::WrongImage => Some(Self::WrongImage),
            Outcome::WrongAnswer => Some(Self::WrongAnswer),
            Outcome::NoAnswer => Some(Self::NoAnswer),
            Outcome::Differs => Some(Self::Differs),
        }
    }

    /// The same value gets the same name, whether a trace measured it or a tower predicts it.
    pub fn of_cause(cause: FaultCause) -> Self {
        match cause {
            FaultCause::Input => Self::F16Input,
            FaultCause::PartialSum | FaultCause::Output => Self::F16Sums,
            FaultCause::Stored => Self::F16Stored,
            FaultCause::BlockSum => Self::F16BlockSums,
            FaultCause::AttentionSum => Self::F16Attention,
            FaultCause::Weight => Self::BadWeight,
            FaultCause::Update => Self::BadUpdate,
        }
    }

    pub fn of_traced(fault: &Fault) -> Self {
        let is_in_flash_attention = fault.op == Fault::FLASH_ATTENTION;
        match (fault.kind, fault.cause) {
            (FaultKind::StaleCache, _) => Self::Poisoned,
            (FaultKind::WrongResult, _) if fault.wrong_result.iter().any(|wrong| !wrong.fused.is_empty()) => {
                Self::WrongFusion
            }
            (FaultKind::WrongResult, _) if is_in_flash_attention => Self::WrongAttention,
            (FaultKind::WrongResult, _) => Self::WrongKernel,
            (_, Some(FaultCause::Input)) if is_in_flash_attention => Self::F16Attention,
            (_, Some(FaultCause::BlockSum)) if fault.weight.is_none() => Self::F16CacheSums,
            (_, Some(cause)) => Self::of_cause(cause),
            (_, None) if is_in_flash_attention && fault.tensor.is_none() => Self::NonFiniteAttention,
            (FaultKind::Clamped, None) => Self::F16Sums,
            (FaultKind::NonFinite, None) => Self::NonFinite,
        }
    }

    /// The broader name that a diagnosis gives as the kind of its cause.
    pub fn kind(self) -> Self {
        use FaultId::*;
        match self {
            F16Input | F16Sums | F16Stored | F16BlockSums | F16CacheSums | F16Attention => F16Overflow,
            NonFiniteAttention => NonFinite,
            WrongAttention | WrongFusion => WrongKernel,
            other => other,
        }
    }

    /// Whether the model sees no image at all, so that no reply about one proves anything.
    pub fn hides_every_image(self) -> bool {
        matches!(self, Self::IgnoredImage | Self::Blind)
    }
}
