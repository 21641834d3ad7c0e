//! The result of going from a symptom to a cause and a fix, stage by stage.

mod bug_report;

use serde::{Deserialize, Serialize};

pub use self::bug_report::*;
use crate::comparison::{Agreement, Blamed, Comparison};
use crate::{
    Activations, ApiRoute, Attempt, CheckId, CheckResult, Cure, Damage, Ending, Evidence, FaultId, FileCheck, Grade,
    Grades, Hunt, ModelPart, Origin, Outcome, Reading, Reason, Repair, Request, Server, Step, Warning, Worded,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Diagnosis {
    #[serde(flatten)]
    pub origin: Origin,
    pub symptom: Option<Symptom>,
    pub cause: Option<Cause>,
    pub fix: Option<Fix>,
    pub reproduction: Option<Reproduction>,
    pub ending: Ending,
    /// In seconds.
    pub budget: f64,
    pub setup: Setup,
    /// The user's first, and then the patterns that were reported to overflow.
    pub suspects: Vec<Suspect>,
    pub stages: Vec<Stage>,
    /// The index of the first stage since it was last resumed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resumed_at: Option<usize>,
    /// Where it was saved, for the commands that go on from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    #[serde(flatten, with = "crate::worded::warnings")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::warnings::Saved<crate::Warning>"))]
    pub warnings: Vec<Worded<Warning>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Symptom {
    /// The index of the stage that shows it.
    pub stage: usize,
    pub pattern: Grades,
    pub reading: Reading,
    /// Of the first request that failed.
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Cause {
    pub kind: FaultId,
    /// The name under which its remedies are listed.
    pub fault: FaultId,
    pub evidence: Evidence,
    /// Set if the evidence points to it, and does not show it.
    pub likely: bool,
    pub part: Option<ModelPart>,
    /// The tensor's name in the file.
    pub weight: Option<String>,
    /// The flag, variable or option that is to blame.
    #[serde(default)]
    pub setting: Option<String>,
    /// The index of the stage that says most about it.
    pub stage: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Fix {
    /// Its id in the table of remedies.
    pub remedy: String,
    /// Relative to the result's folder. `None` for a fix that is only a setting.
    pub file: Option<String>,
    /// Whether a restarted server answered the failing request well.
    pub confirmed: bool,
    /// What applies it. Variables come first in a command, as `NAME=VALUE`.
    pub commands: Vec<Vec<String>>,
    /// Set if it is a change of settings that the table of remedies does not have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<crate::SettingChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Suspect {
    pub name: String,
    /// Whether vdiag drew it.
    pub is_pattern: bool,
    /// Whether it is `--prompt` alone, and no file.
    #[serde(default)]
    pub is_a_prompt: bool,
    /// Whether it has vdiag's usual prompt, and nothing else but its image.
    pub is_plain: bool,
    /// Whether temperature 0 is vdiag's choice, and not the user's.
    pub is_made_greedy: bool,
    pub images: usize,
    /// That of its largest image. `None` unless vdiag can decode them all.
    pub size: Option<[u32; 2]>,
    pub words: usize,
    /// How many messages come before its last, a system prompt included.
    #[serde(default)]
    pub earlier_messages: usize,
    #[serde(default)]
    pub has_tools: bool,
    /// Its parts that are neither text nor an image, such as audio.
    #[serde(default)]
    pub attachments: usize,
    #[serde(default)]
    pub route: Option<ApiRoute>,
    /// Whether the user has said what a right answer contains.
    #[serde(default)]
    pub has_an_expectation: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Stage {
    pub task: Task,
    pub seconds: f64,
    /// Why it has no result.
    #[serde(flatten, with = "crate::worded::skipped")]
    #[cfg_attr(feature = "schema", schemars(with = "crate::worded::skipped::Saved<String, crate::Reason>"))]
    pub skipped: Option<Worded<Reason>>,
    pub attempt: Option<Attempt>,
    /// Whether it left a server that vdiag did not start failing.
    pub left_broken: bool,
    pub activations: Option<Activations>,
    /// The name in the file of the weight that `activations` finds most at risk.
    pub weight: Option<String>,
    pub repair: Option<Repair>,
    /// The fix that it tried.
    pub fix: Option<Fix>,
    pub hunt: Option<Hunt>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<FileCheck>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Task {
    /// A good image alone.
    #[default]
    Health,
    /// The same after a reset.
    Reset,
    /// Good, suspect, good, for one of `suspects`.
    Send {
        suspect: usize,
    },
    LongerReply {
        suspect: usize,
    },
    /// The same at the server's own temperature.
    OwnSampling {
        suspect: usize,
    },
    /// A suspect that has passed, several times more and past every cache.
    Repeat {
        suspect: usize,
    },
    /// A suspect that has passed, several times at once.
    Together {
        suspect: usize,
    },
    /// The failing requests once more.
    Again,
    /// The failing request without its images.
    TextAlone,
    /// The failing request, with a good image of the same size in place of each.
    GoodImage,
    /// One good image, as large as the largest of several.
    OneImage,
    /// The failing request, with its pixels as PNG.
    Resaved,
    /// Its images with vdiag's usual prompt.
    ShortPrompt,
    /// Replaces the prompt with filler of equal word count.
    Filler,
    /// A good image that is smaller than the usual one, which has failed.
    SmallImage,
    /// The failing request without its audio and other parts that are neither text nor an image.
    NoAttachments,
    NoTools,
    /// The failing request with the user's last question alone.
    NoHistory,
    /// The failing request's messages, sent to the chat route in place of its own.
    AsAChat,
    /// The control that passed, several times over.
    SameControl,
    /// The control that failed for its length or its size, once more.
    FailingControl {
        round: u8,
    },
    Check {
        name: CheckId,
    },
    Trace,
    Predict,
    /// `weights` are promoted besides those that the first trace blamed.
    Fix {
        remedy: String,
        weights: Vec<String>,
    },
    Hunt,
    /// Looks for damage in the files of weights. It needs no server.
    ReadFiles,
    /// The failing requests, on the server without these of the user's flags or variables.
    Without {
        settings: Vec<String>,
    },
    /// The server against itself, with plainer settings.
    Compare,
    /// The server against those that the user has named.
    CompareWithOthers,
    /// A trace in segments, of the request on which a comparison has found a setting to matter most.
    TraceTheDifference,
    /// The failing requests, with the reference written over each wrong result.
    Recompute,
}

impl Fix {
    /// The `remedy` of one that has a `change`.
    pub const OF_A_SETTING: &str = "setting";
}

impl Task {
    /// Tries what a comparison has blamed on the requests that fail.
    pub fn try_the_setting() -> Self {
        Self::Fix { remedy: Fix::OF_A_SETTING.into(), weights: Vec::new() }
    }

    /// Whether it is the failing request with one thing changed.
    pub fn is_a_control(&self) -> bool {
        use Task::*;
        matches!(self, TextAlone | GoodImage | OneImage | Resaved | ShortPrompt | Filler | FailingControl { .. })
            || self.leaves_a_part_out()
    }

    /// Whether it is the failing request with the same question, and less around that.
    pub fn leaves_a_part_out(&self) -> bool {
        matches!(self, Self::NoAttachments | Self::NoTools | Self::NoHistory | Self::AsAChat)
    }

    /// The index of the suspect that it sends as it is.
    pub fn suspect(&self) -> Option<usize> {
        match *self {
            Self::Send { suspect }
            | Self::LongerReply { suspect }
            | Self::Repeat { suspect }
            | Self::Together { suspect } => Some(suspect),
            _ => None,
        }
    }
}

impl Stage {
    /// Whether the requests under test were answered well. `None` if they were not measured.
    pub fn passes(&self) -> Option<bool> {
        if let Some(comparison) = &self.comparison {
            let breaks = comparison.own.samples.iter().any(|sample| !sample.is_built_in && sample.is_broken());
            return match comparison.verdict_on_its_own() {
                _ if breaks => Some(false),
                Agreement::Unsure => None,
                verdict => Some(verdict == Agreement::Same),
            };
        }
        let attempt = self.attempt.as_ref()?;
        let mut grades = attempt.grades();
        if self.task.is_a_control() {
            // The good request that follows only shows how the server was left.
            grades = attempt.pattern.get(..1)?;
        }
        match Grade::of_all(grades) {
            Grade::Passed => Some(true),
            Grade::Failed => Some(false),
            Grade::NotMeasured => None,
        }
    }

    /// The first that reading the files found, and its file.
    pub fn damage(&self) -> Option<(&FileCheck, &Damage)> {
        self.files.iter().find_map(|file| Some((file, file.damage.first()?)))
    }

    /// The first request that failed. If a schema hid what is wrong with it, the same without that.
    pub fn failure(&self) -> Option<&Step> {
        let step = self.attempt.as_ref()?.first_failure()?;
        Some(step.unconstrained.as_deref().filter(|free| free.outcome.is_failure()).unwrap_or(step))
    }
}

impl Diagnosis {
    /// The last stage of that task.
    pub fn stage(&self, task: &Task) -> Option<&Stage> {
        self.stages.iter().rfind(|stage| stage.task == *task)
    }

    pub fn symptom_stage(&self) -> Option<&Stage> {
        self.stages.get(self.symptom.as_ref()?.stage)
    }

    /// The suspect behind the symptom, or else the user's first.
    pub fn suspect(&self) -> Option<&Suspect> {
        match self.symptom_stage().and_then(|stage| stage.task.suspect()) {
            Some(suspect) => self.suspects.get(suspect),
            None => self.suspects.first().filter(|suspect| !suspect.is_pattern),
        }
    }

    /// Whether no suspect is the user's own.
    pub fn is_a_check_up(&self) -> bool {
        self.suspects.iter().all(|suspect| suspect.is_pattern)
    }

    /// The index of the comparison that has found a setting to matter, and that setting.
    pub fn blaming_comparison(&self) -> Option<(usize, &Blamed)> {
        let mut stages = self.stages.iter().enumerate();
        stages.find_map(|(index, stage)| Some((index, stage.comparison.as_ref()?.blamed.as_ref()?)))
    }

    pub fn blamed_setting(&self) -> Option<&Blamed> {
        Some(self.blaming_comparison()?.1)
    }

    /// The stage that found a file damaged.
    pub fn damaged_files(&self) -> Option<&Stage> {
        self.stage(&Task::ReadFiles).filter(|stage| stage.damage().is_some())
    }

    /// The trace whose blame a promotion can follow.
    pub fn blaming_trace(&self) -> Option<&Attempt> {
        let attempts = [Task::Trace, Task::Recompute].map(|task| self.stage(&task)?.attempt.as_ref());
        attempts.into_iter().flatten().find(|attempt| !attempt.blamed_weights().is_empty())
    }

    /// The index of the first trace that has found a wrong result, and that trace.
    pub fn trace_with_a_wrong_result(&self) -> Option<(usize, &Attempt)> {
        let traces = self
            .stages
            .iter()
            .enumerate()
            .filter(|(_, stage)| matches!(stage.task, Task::Trace | Task::TraceTheDifference));
        traces
            .filter_map(|(index, stage)| Some((index, stage.attempt.as_ref()?)))
            .find(|(_, attempt)| attempt.wrong_result().is_some())
    }

    /// The file of [`Diagnosis::suspect`], if the user gave one.
    pub fn suspects_file(&self) -> Option<&str> {
        self.suspect()
            .filter(|suspect| !suspect.is_pattern && !suspect.is_a_prompt)
            .map(|suspect| suspect.name.as_str())
    }

    /// Whether an image is part of what is tested.
    pub fn is_about_images(&self) -> bool {
        if self.is_a_check_up() {
            !self.setup.is_text_only
        } else {
            self.suspect().is_some_and(|suspect| suspect.images > 0)
        }
    }

    /// As the user runs it, without any fix.
    pub fn server(&self) -> Option<&Server> {
        let stages = self.symptom_stage().into_iter().chain(&self.stages);
        let mut servers = stages.filter_map(|stage| stage.attempt.as_ref()?.server.as_ref());
        servers.clone().find(|server| server.kind.is_some()).or_else(|| servers.next())
    }

    /// Whether a server that vdiag did not start was failing after the last request.
    pub fn is_left_broken(&self) -> bool {
        let has_reached_it = |stage: &&Stage| {
            stage.left_broken || stage.attempt.as_ref().is_some_and(|attempt| attempt.pattern.any_passed())
        };
        self.stages.iter().rfind(has_reached_it).is_some_and(|stage| stage.left_broken)
    }

    /// By a new start, the user's command, or unloading Ollama's model. Those are sure to clear it.
    pub fn can_reset_the_server(&self) -> bool {
        let cure = self.server().and_then(|server| server.kind?.facts().cure);
        self.setup.is_started || self.setup.has_reset_command || cure == Some(Cure::Unload)
    }

    /// Whether the same request has both passed and failed.
    pub fn comes_and_goes(&self) -> bool {
        self.stages.iter().any(|stage| match stage.task {
            Task::Again | Task::FailingControl { .. } => stage.passes() == Some(true),
            // For a loop it has more room than it had when it passed.
            Task::SameControl
                if self.symptom_stage().and_then(Stage::failure).is_some_and(Step::loops_after_a_good_start) =>
            {
                false
            }
            Task::SameControl | Task::Repeat { .. } => stage.passes() == Some(false),
            _ => {
                let mut faults = stage.attempt.iter().flat_map(|attempt| &attempt.check).flat_map(CheckResult::faults);
                let is_the_same = |step: &Step| {
                    self.passed_request().is_some_and(|own| {
                        let had_room_to_loop =
                            step.loops_after_a_good_start() && step.request.max_tokens > own.max_tokens;
                        own.prompt == step.request.prompt && !had_room_to_loop
                    })
                };
                faults.any(|fault| fault == FaultId::ComesAndGoes) || self.late_failure(stage).is_some_and(is_the_same)
            }
        })
    }

    /// The user's first request, if it was answered well at first.
    fn passed_request(&self) -> Option<&Request> {
        self.suspects.first().filter(|suspect| !suspect.is_pattern)?;
        let stage = self.stage(&Task::Send { suspect: 0 }).filter(|stage| stage.passes() == Some(true))?;
        Some(&stage.attempt.as_ref()?.steps.iter().find(|step| step.is_suspect())?.request)
    }

    /// A step of a check or a trace in which the user's own image or request fails, after it has passed.
    pub fn late_failure<'a>(&self, stage: &'a Stage) -> Option<&'a Step> {
        let own = self.passed_request()?;
        let has_failed = |step: &&Step| match stage.task {
            // Tracing is slow, and may itself make a request miss its deadline.
            Task::Trace => step.outcome.is_garbage() && step.fault().is_none(),
            Task::Check { .. } if step.request.image_sha256 == own.image_sha256 => {
                let is_as_it_was = step.request.prompt == own.prompt || own.captured;
                is_as_it_was && (step.outcome.is_garbage() || matches!(step.outcome, Outcome::Crash | Outcome::Hang))
            }
            _ => false,
        };
        stage.attempt.as_ref()?.steps.iter().filter(|step| step.is_suspect()).find(has_failed)
    }

    /// How often each of the user's requests has been repeated past every cache and answered well, at the least.
    pub fn clean_repeats(&self) -> usize {
        let repeats_of = |suspect: usize| {
            let attempts = self.stage(&Task::Repeat { suspect }).into_iter().flat_map(|stage| &stage.attempt);
            let steps = attempts.flat_map(|attempt| &attempt.steps);
            steps.filter(|step| step.is_suspect() && step.outcome == Outcome::Healthy).count()
        };
        let own = (0..self.suspects.len()).filter(|&index| !self.suspects[index].is_pattern);
        own.map(repeats_of).min().unwrap_or(0)
    }

    /// Whether `stage` is a longer reply that loops only at the temperature that vdiag chose, as many models' do.
    pub fn loops_only_when_greedy(&self, stage: &Stage) -> bool {
        let Task::LongerReply { suspect } = stage.task else { return false };
        self.stage(&Task::OwnSampling { suspect }).and_then(Stage::passes) == Some(true)
    }

    /// Whether it came to its end, and every suspect, or every part of a check-up, was answered well.
    pub fn is_healthy(&self) -> bool {
        let counts = |stage: &&Stage| match stage.task {
            Task::ReadFiles => false,
            // A server may refuse so many requests at once.
            Task::Together { .. } => false,
            // It may have nothing to change, and says so itself.
            Task::Compare => false,
            Task::CompareWithOthers => true,
            _ => self.is_a_check_up() || stage.task.suspect().is_some(),
        };
        let mut stages = self.stages.iter().filter(counts).peekable();
        self.ending == Ending::Finished
            && self.symptom.is_none()
            && stages.peek().is_some()
            && stages.all(|stage| stage.passes() == Some(true) || self.loops_only_when_greedy(stage))
    }
}
