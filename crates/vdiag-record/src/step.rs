//! One request, its reply, and how that was judged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Fault, Outcome, Product, Reason, Repetition, Trace, Verdict, Worded};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Step {
    /// The image's name in the sequence, or `text` for a request without one.
    pub name: String,
    /// `None` for a step that stands for no request, and in results of the first release.
    #[serde(default)]
    pub role: Option<Role>,
    pub outcome: Outcome,
    /// Why it failed, or was not measured.
    #[serde(flatten, with = "crate::worded::reason")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::reason::Saved<String, crate::Reason>"))]
    pub reason: Option<Worded<Reason>>,
    /// Whether a request for log-probabilities showed NaN. `None` if none was made or answered.
    pub nan_confirmed: Option<bool>,
    /// The tower's verdict, in a prediction.
    pub verdict: Option<Verdict>,
    /// In a prediction, the fraction of the ceiling that the value most at risk reaches.
    #[serde(default)]
    pub share: Option<crate::Number>,
    pub request: Request,
    pub reply: Option<Reply>,
    /// The prompt's tokens less those of the same prompt without the image, markers included.
    pub image_tokens: Option<u64>,
    /// What the model's own files say that the image costs, without markers.
    #[serde(default)]
    pub predicted_tokens: Option<u64>,
    /// For an image given by URL, whether the server fetched it.
    #[serde(default)]
    pub fetched: Option<bool>,
    #[serde(default)]
    pub repetition: Option<Repetition>,
    /// Not measured, and yet no gap: the server declined what it need not take, or vdiag hung up on purpose.
    #[serde(default)]
    pub excused: bool,
    /// Set if the server answered with an error.
    #[serde(default)]
    pub refusal: Option<Refusal>,
    /// What a traced server computed for it.
    #[serde(default)]
    pub trace: Option<Trace>,
    /// The same request without its schema or grammar, if it has one. It gets no letter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconstrained: Option<Box<Step>>,
    /// A request without an image, sent because this first good one failed. It gets no letter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_alone: Option<Box<Step>>,
    /// Kept only for a comparison.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<Token>,
}

/// One token of a reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Token {
    pub token: String,
    /// The likeliest tokens at its place, with their log-probabilities.
    pub top_logprobs: BTreeMap<String, crate::Number>,
}

/// Why a request is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It is expected to pass, so it shows whether the server works.
    Control,
    /// It is under test.
    Suspect,
}

/// What kind of error a server gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Refusal {
    /// The request does not fit the context. `tokens` is the server's count of the prompt.
    TooLong {
        tokens: Option<u64>,
    },
    /// It takes no such format, source or size of file.
    Unsupported,
    /// It wants a key or a pause, or its process died.
    Unfit,
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Request {
    /// The image's file, or the pattern that draws it.
    pub image: Option<String>,
    /// Of the image as given. Only a suspect is sent with exactly those bytes.
    pub image_sha256: Option<String>,
    pub prompt: String,
    pub max_tokens: u32,
    pub options: BTreeMap<String, Value>,
    /// How many images it has, if that is more than the one named.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<usize>,
    /// A hash of all of a request that is more than one prompt and one image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    /// Whether it is a captured request, or has the shape of one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub captured: bool,
    /// The texts that a right answer contains.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expect: Vec<String>,
    /// `None` for a chat, and for Ollama's `/api/generate`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<ApiRoute>,
    /// How many parts it has that are neither text nor an image, such as audio, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attachments: Option<usize>,
}

/// The routes besides a chat's that a request may be written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum ApiRoute {
    Completion,
    Responses,
    /// Anthropic's.
    Messages,
    Embedding,
}

impl ApiRoute {
    /// Whether a model that serves it can be expected to chat too.
    pub fn is_a_conversation(self) -> bool {
        matches!(self, Self::Responses | Self::Messages)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Reply {
    pub status: Option<u16>,
    pub text: String,
    pub thinking: String,
    /// The names and arguments of the tools that it calls, as they were streamed.
    #[serde(default)]
    pub tool_calls: String,
    /// What the server counts for thinking that it may not show.
    #[serde(default)]
    pub reasoning_tokens: Option<u64>,
    pub finish_reason: Option<String>,
    /// The server's own words.
    pub error: Option<String>,
    pub prompt_tokens: Option<u64>,
    pub cached_tokens: Option<u64>,
    pub completion_tokens: Option<u64>,
    /// How many pieces of text the stream had. They count the tokens where the server does not.
    #[serde(default)]
    pub pieces: Option<u64>,
    pub first_token_seconds: Option<f64>,
    pub seconds: f64,
}

impl Reply {
    /// Whether it has text or calls a tool. Some servers leave the thinking in the text, between its tags.
    pub(crate) fn has_an_answer(&self) -> bool {
        !self.answer().is_empty() || !self.tool_calls.is_empty()
    }

    /// Its text, less any thinking that opens it.
    pub fn answer(&self) -> &str {
        let after_thinking = |rest| str::split_once(rest, "</think>").map_or("", |(_, answer)| answer);
        self.text.trim_start().strip_prefix("<think>").map_or(self.text.as_str(), after_thinking).trim()
    }

    /// Whether the model thought, and gave no answer.
    pub fn has_only_thinking(&self) -> bool {
        !self.has_an_answer() && self.has_thought()
    }

    /// In the open or not.
    pub fn has_thought(&self) -> bool {
        let in_the_text = self
            .text
            .trim_start()
            .strip_prefix("<think>")
            .is_some_and(|rest| !rest.replace("</think>", "").trim().is_empty());
        !self.thinking.trim().is_empty() || self.reasoning_tokens > Some(0) || in_the_text
    }

    /// Whether the server says that most of the prompt came from its cache.
    pub fn was_mostly_cached(&self) -> bool {
        self.cached_tokens.zip(self.prompt_tokens).is_some_and(|(cached, all)| 2 * cached > all)
    }

    /// Whether the token limit ended it.
    pub fn was_cut(&self) -> bool {
        matches!(self.finish_reason.as_deref(), Some("length" | "max_tokens"))
    }
}

impl Step {
    /// It stands for requests that were never made.
    pub fn skipped(name: &str, reason: Reason) -> Self {
        Self { name: name.into(), reason: Some(reason.into()), ..Self::default() }
    }

    /// Gives it another outcome than its reply alone earned.
    pub fn overrule(&mut self, outcome: Outcome, reason: Reason) {
        self.outcome = outcome;
        self.reason = Some(reason.into());
    }

    /// Marks it as not measured.
    pub fn leave_open(&mut self, reason: Reason) {
        self.overrule(Outcome::NotMeasured, reason);
    }

    /// Its reason, to build another on.
    pub fn why(&self) -> Reason {
        self.reason.as_ref().map_or_else(Reason::default, Worded::meaning)
    }

    /// The first that its trace found.
    pub fn fault(&self) -> Option<&Fault> {
        self.trace.as_ref()?.first_fault.as_ref()
    }

    /// Empty unless it was traced.
    pub fn products(&self) -> &[Product] {
        self.trace.as_ref().map_or(&[], |trace| &trace.products)
    }

    /// NaN garbles a reply from its first token, so this is another fault.
    pub fn loops_after_a_good_start(&self) -> bool {
        let began_well = self.repetition.is_some_and(|repetition| repetition.start > 0);
        (self.outcome == Outcome::Loop || (self.outcome.is_garbage() && began_well)) && self.nan_confirmed != Some(true)
    }

    /// Whether NaN was seen, or the reply is what NaN gives and the server would not say.
    pub fn may_be_nan(&self) -> bool {
        let is_one_token = self.repetition.is_some_and(|repetition| repetition.period_tokens == Some(1));
        let has_control_tokens = self.why().has(&|reason| matches!(reason, Reason::ControlTokens { .. }));
        let looks_like_it = matches!(self.outcome, Outcome::GlyphRun | Outcome::Empty)
            || (self.outcome.is_garbage() && (is_one_token || has_control_tokens));
        self.nan_confirmed.unwrap_or(looks_like_it && !self.loops_after_a_good_start())
    }

    /// Whether it has failed by finite but wrong numbers, as far as its looks tell.
    pub fn is_finite_but_wrong(&self) -> bool {
        let is_unparsable = self.why().has(&|reason| *reason == Reason::UnparsableReply);
        (self.outcome.is_garbage() && !self.may_be_nan()) || self.outcome == Outcome::WrongAnswer || is_unparsable
    }

    /// Whether the server said that the request does not fit its context.
    pub fn is_too_long(&self) -> bool {
        matches!(self.refusal, Some(Refusal::TooLong { .. }))
    }

    pub fn is_suspect(&self) -> bool {
        self.role.unwrap_or_else(|| Role::by_name(&self.name, self.request.image.is_some())) == Role::Suspect
    }
}

impl Role {
    /// How files say it: every image is a suspect, except those whose names start with `good`.
    pub fn by_name(name: &str, has_image: bool) -> Self {
        if has_image && !name.starts_with("good") { Self::Suspect } else { Self::Control }
    }
}
