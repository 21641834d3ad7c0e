//! The requests of each stage.

use serde_json::Value;
use vdiag_experiment::requests::filler;
use vdiag_experiment::requests::names::{GOOD, SUSPECT, TEXT, USUAL_PROMPT};
use vdiag_experiment::requests::suspect::Suspect;
use vdiag_experiment::{Error, Probe, SHORT_REPLY, Script, ScriptBuilder, asks_about_the_red_circle, takes_a_suspect};
use vdiag_image::{Filter, resize};
use vdiag_predict::PatternSpec;
use vdiag_probe::{ChatImage, ChatRequest, Message, MessagePart, Speaker};
use vdiag_record::diagnosis::{self, Diagnosis, Task};
use vdiag_record::{ApiRoute, Attempt, Outcome, Step, Warning};

use crate::cause::{failing_control, passing_control};
use crate::symptom::{has_worked, is_healed};

/// Long enough for a loop that begins late.
const LONG_REPLY: u32 = 1024;
/// One reply may pass by luck, so what a cause or a fix rests on is sent so many times more.
const MORE_TRIES: usize = 4;
/// So many sound replies in a row rule out a failure of one request in three, with 95% confidence.
const REPEATS: usize = 8;

/// So many copies of a request are sent at the same time.
const AT_ONCE: usize = 4;
/// The side that the smallest common towers take without cutting tiles.
const SMALL_SIDE: u64 = 336;

/// Each is answered on the CPU too.
const MOST_COMPARED: usize = 3;

pub(crate) struct StageRequests {
    builder: ScriptBuilder,
    /// As the record lists them. A pattern is drawn when it is needed.
    own: Vec<Suspect>,
    patterns: [PatternSpec; 4],
    /// Whether each script must show how it leaves the server.
    is_running: bool,
    has_the_users_good_image: bool,
    /// Set once a check-up has found that the model takes no images.
    pub(crate) is_text_only: bool,
}

impl StageRequests {
    /// With the warnings about the suspects.
    pub(crate) fn read(probe: &Probe) -> Result<(Self, Vec<Warning>), Error> {
        let (builder, mut reader) = probe.requests.read()?;
        let own = probe.requests.suspects(&builder, &mut reader)?;
        let stage_requests = Self {
            builder,
            own,
            patterns: PatternSpec::reported(),
            is_running: probe.command.is_empty(),
            has_the_users_good_image: probe.requests.good.is_some(),
            is_text_only: false,
        };
        Ok((stage_requests, reader.take_warnings()))
    }

    pub(crate) fn suspects(&self) -> Result<Vec<diagnosis::Suspect>, Error> {
        let described = |index: usize| {
            let name = self.suspect(index)?.label().into();
            let request = self.under_test(index)?;
            let has_pixels = request.images().all(ChatImage::has_pixels);
            let largest = request.images().map(|image| image.size).max_by_key(|size| size.area());
            let lengths = request.texts().map(|text| text.split_whitespace().count());

            let words = if request.has_separate_prompts() { lengths.max().unwrap_or(0) } else { lengths.sum() };
            Ok(diagnosis::Suspect {
                name,
                is_pattern: index >= self.own.len(),
                is_a_prompt: !request.is_captured() && request.images().next().is_none(),
                earlier_messages: request.messages.len().saturating_sub(1),
                has_tools: request.has_tools(),
                attachments: request.attachments(),
                route: request.route(),
                has_an_expectation: !request.expect.is_empty(),
                is_plain: !request.is_captured()
                    && request.images().next().is_some()
                    && request.texts().eq([USUAL_PROMPT])
                    && request.options.is_empty(),
                is_made_greedy: !request.is_captured() && !request.options.contains_key("temperature"),
                images: request.images().count(),
                size: if has_pixels { largest.map(|size| [size.width, size.height]) } else { None },
                words,
            })
        };
        (0..self.own.len() + self.patterns.len()).map(described).collect()
    }

    fn suspect(&self, index: usize) -> Result<Suspect, Error> {
        let Some(pattern) = index.checked_sub(self.own.len()).map(|index| self.patterns[index]) else {
            return Ok(self.own[index].clone());
        };
        Ok(Suspect::Image(ChatImage::drawn(&pattern.arguments(), &pattern.draw()?)?))
    }

    fn sequence(&self, suspect: &Suspect) -> Result<Vec<ChatRequest>, Error> {
        let mut builder = self.builder.clone();
        // Beside a suspect of the user's, a pattern is sent only to be shared, which the user's prompt would prevent.
        if suspect.image().is_some_and(|image| image.is_drawn) && !self.own.is_empty() {
            builder.defaults.prompt = USUAL_PROMPT.into();
            builder.defaults.expect.clear();
        }
        builder.requests(Some(suspect)).map_err(Error::Invalid)
    }

    pub(crate) fn with_image(&self, image: ChatImage) -> Result<ChatRequest, Error> {
        Ok(self.sequence(&Suspect::Image(image))?.remove(1))
    }

    pub(crate) fn under_test(&self, index: usize) -> Result<ChatRequest, Error> {
        Ok(self.sequence(&self.suspect(index)?)?.remove(1))
    }

    /// The model that the first captured request names.
    pub(crate) fn model(&self) -> Option<&str> {
        self.own.iter().find_map(|suspect| if let Suspect::Request(request) = suspect { request.model() } else { None })
    }

    /// A model that says nothing about a shape has been given a line of text, and must get that from now on.
    pub(crate) fn learn_from(&mut self, health: &diagnosis::Stage) -> Result<(), Error> {
        let text = ChatImage::line_of_text()?;
        let mut steps = health.attempt.iter().flat_map(|attempt| &attempt.steps);
        if steps.any(|step| step.request.image.as_ref() == Some(&text.label)) {
            self.builder.images.insert(GOOD.into(), text);
        }
        // It is known now, and would hide how each suspect fares.
        if health.failure().is_some_and(|step| step.outcome == Outcome::WrongAnswer) {
            self.builder.judges_the_good_image = false;
        }
        let lacks_images = |attempt: &Attempt| {
            attempt.server.as_ref().is_some_and(|server| server.is_text_only)
                || attempt.steps.iter().all(|step| step.request.image.is_none())
        };
        self.is_text_only |= self.own.is_empty() && health.attempt.as_ref().is_some_and(lacks_images);
        Ok(())
    }

    /// A plain request that the same loaded model serves. It has no image only if no suspect has one.
    pub(crate) fn good(&self) -> Result<ChatRequest, Error> {
        let first = self.under_test(0)?;
        let has_images = (self.own.is_empty() && !self.is_text_only)
            || self.own.iter().any(|suspect| match suspect {
                Suspect::Request(request) => {
                    request.images().next().is_some() && request.route() != Some(ApiRoute::Embedding)
                }
                Suspect::Image(_) => true,
            });
        let image = has_images.then(|| self.builder.images[GOOD].clone());
        let mut good = first.plain_control(image, if has_images { USUAL_PROMPT } else { first.plain_prompt() });
        good.name = GOOD.into();
        good.max_tokens = SHORT_REPLY;
        Ok(good)
    }

    /// The task whose requests show the symptom, or else the first suspect's.
    fn failing_task(diagnosis: &Diagnosis) -> Task {
        if diagnosis.symptom_stage().is_some_and(|stage| diagnosis.late_failure(stage).is_some()) {
            return Task::Repeat { suspect: 0 };
        }
        let task = diagnosis.symptom_stage().map(|stage| stage.task.clone());
        task.filter(|task| {
            !matches!(task, Task::Trace | Task::ReadFiles | Task::Compare | Task::CompareWithOthers)
                && (*task != Task::Health || !is_healed(diagnosis))
        })
        .unwrap_or(Task::Send { suspect: 0 })
    }

    pub(crate) fn failing_script(&self, diagnosis: &Diagnosis) -> Result<Script, Error> {
        self.of(&Self::failing_task(diagnosis), diagnosis)
    }

    /// The same with more tries of the failing request, unless that is a long reply at temperature 0.
    pub(crate) fn insistent_script(&self, diagnosis: &Diagnosis) -> Result<Script, Error> {
        let mut script = self.failing_script(diagnosis)?;
        if let (Script::Fixed(requests), Task::Send { .. }) = (&mut script, Self::failing_task(diagnosis)) {
            requests.extend(std::iter::repeat_n(self.failing_request(diagnosis)?, MORE_TRIES).flatten());
        }
        Ok(script)
    }

    /// Whether `request` has the user's good image, text or options.
    pub(crate) fn is_the_users(&self, request: &ChatRequest) -> bool {
        let is_good = |image: &ChatImage| image.label == self.builder.images[GOOD].label;
        let has_other_text = request.texts().any(|text| ![USUAL_PROMPT, request.plain_prompt()].contains(&text));
        let has_own_options = request.is_captured() || !self.builder.defaults.options.is_empty();
        has_other_text || has_own_options || (self.has_the_users_good_image && request.images().any(is_good))
    }

    /// `None` for a check, which chooses its own.
    pub(crate) fn failing_request(&self, diagnosis: &Diagnosis) -> Result<Option<ChatRequest>, Error> {
        let script = self.failing_script(diagnosis)?;
        Ok(script.requests().iter().find(|request| request.is_suspect()).or(script.requests().first()).cloned())
    }

    /// The request that fails, with the room that it failed with, or else the user's first few.
    pub(crate) fn to_compare(&self, diagnosis: &Diagnosis) -> Result<Vec<ChatRequest>, Error> {
        let named = |index: usize| Ok(ChatRequest::named(self.under_test(index)?, self.suspect(index)?.label()));
        let stage = diagnosis.symptom_stage();
        let Some(index) = stage.and_then(|stage| stage.task.suspect()) else {
            return (0..self.own.len().min(MOST_COMPARED)).map(named).collect();
        };
        let request: ChatRequest = named(index)?;
        let limit = stage.and_then(diagnosis::Stage::failure).map_or(0, |step| step.request.max_tokens);
        Ok(vec![request.limited_to(limit.max(request.max_tokens))])
    }

    pub(crate) fn of(&self, task: &Task, diagnosis: &Diagnosis) -> Result<Script, Error> {
        Ok(match task {
            Task::Health => {
                let mut good = self.good()?;
                good.send.needs_an_answer = true;
                good.send.has_a_known_answer = asks_about_the_red_circle(&good);
                Script::Fixed(vec![good])
            }
            Task::SmallImage => {
                let mut small = self.good()?;
                small.refresh_images(SMALL_SIDE * SMALL_SIDE)?;
                let requests = vec![small; 2];
                if self.is_running { Script::AfterReset(requests) } else { Script::Fixed(requests) }
            }
            Task::Together { suspect } => {
                let mut request = self.under_test(*suspect)?;
                // A context that its requests share may be too small for so many.
                request.send.needs_an_answer = false;
                let after = self.is_running.then(|| self.good()).transpose()?;
                Script::Together(std::iter::repeat_n(request, AT_ONCE).chain(after).collect())
            }
            Task::Reset => Script::AfterReset(vec![self.good()?]),
            Task::Send { suspect } => Script::Fixed(self.sequence(&self.suspect(*suspect)?)?),
            Task::LongerReply { suspect } => {
                let mut builder = self.builder.clone();
                builder.defaults.max_tokens = builder.defaults.max_tokens.max(LONG_REPLY);
                let requests = builder.requests(Some(&self.suspect(*suspect)?)).map_err(Error::Invalid)?;
                Script::Fixed(requests[1..].into())
            }
            Task::Repeat { suspect } => {
                let after = self.is_running.then(|| self.good()).transpose()?;
                Script::Repeats(std::iter::repeat_n(self.under_test(*suspect)?, REPEATS).chain(after).collect())
            }
            Task::OwnSampling { suspect } => {
                let unset = [("temperature".into(), Value::Null), ("seed".into(), 1.into())];
                self.of(&Task::LongerReply { suspect: *suspect }, diagnosis)?.with_options(&unset.into_iter().collect())
            }
            Task::Check { name } => {
                let suspect =
                    self.own.get(diagnosis.symptom_stage().and_then(|stage| stage.task.suspect()).unwrap_or(0));
                let image = if takes_a_suspect(*name) { suspect.and_then(Suspect::image) } else { None };
                self.builder.check(*name, image.cloned())
            }
            Task::SameControl => {
                let control = match passing_control(diagnosis).expect("the planner has seen one") {
                    Task::Health => {
                        let mut good = self.good()?;
                        // A loop that begins late needs as much room here to show.
                        if diagnosis
                            .symptom_stage()
                            .and_then(diagnosis::Stage::failure)
                            .is_some_and(Step::loops_after_a_good_start)
                        {
                            good.max_tokens = self.control(&Task::GoodImage, diagnosis)?.max_tokens;
                        }
                        good
                    }
                    task => self.control(&task, diagnosis)?,
                };
                Script::Fixed(vec![control; MORE_TRIES])
            }
            Task::FailingControl { .. } => {
                self.of(&failing_control(diagnosis).expect("the planner has seen one"), diagnosis)?
            }
            // Even a good image may have poisoned it.
            Task::TextAlone if self.is_running && !has_worked(diagnosis) => {
                Script::AfterReset(vec![self.control(task, diagnosis)?])
            }
            _ if task.is_a_control() => {
                let after = self.is_running.then(|| self.good()).transpose()?;
                Script::Fixed([self.control(task, diagnosis)?].into_iter().chain(after).collect())
            }
            _ => self.failing_script(diagnosis)?,
        })
    }

    /// The failing request with one thing changed.
    pub(crate) fn control(&self, task: &Task, diagnosis: &Diagnosis) -> Result<ChatRequest, Error> {
        let failing = self.failing_request(diagnosis)?.map_or_else(|| self.good(), Ok)?;
        // A schema would hide what the reply is like.
        let mut request = failing.unconstrained();
        if *task != Task::Resaved {
            request.expect.clear();
        }
        match task {
            Task::NoAttachments => request = request.without_attachments(),
            Task::NoTools => request = request.without_tools(),
            Task::NoHistory => request = request.without_history(),
            Task::AsAChat => request = request.as_a_chat(),
            Task::TextAlone if request.is_captured() && has_worked(diagnosis) => {
                request = request.without_images().without_attachments()
            }
            Task::TextAlone => request = request.plain_text_control(),
            Task::OneImage => {
                let all_good = self.control(&Task::GoodImage, diagnosis)?;
                let largest = all_good.images().max_by_key(|image| image.size.area());
                request = request.plain_control(largest.cloned(), USUAL_PROMPT);
            }
            Task::GoodImage | Task::Resaved => {
                for image in request.images_mut() {
                    let source = if *task == Task::GoodImage { &self.builder.images[GOOD] } else { &*image };
                    let pixels = resize(&source.file()?.decode()?, image.size, Filter::Bicubic);
                    *image = ChatImage::drawn(&source.label, &pixels)?;
                    // An empty reply to it is no sign of an OCR model.
                    image.is_drawn = false;
                }
            }
            _ => {
                let prompt = if failing.images().next().is_some() { USUAL_PROMPT } else { failing.plain_prompt() };
                let parts = failing.images().cloned().map(MessagePart::Image).chain([MessagePart::Text(prompt.into())]);
                request = request.plain_control(failing.images().next().cloned(), prompt);
                request.messages = vec![Message::new(Speaker::User, parts.collect())];
                if *task == Task::Filler {
                    request =
                        filler::before_the_prompt(request, diagnosis.suspect().map_or(0, |suspect| suspect.words), " ");
                }
            }
        }
        request.send.has_a_known_answer = false;
        request.name = if *task == Task::TextAlone { TEXT } else { SUSPECT }.into();
        request.role = vdiag_record::Role::Suspect;
        Ok(request)
    }
}
