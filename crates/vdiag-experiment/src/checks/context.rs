//! What every check does: make and send a request, overrule its letter, and say what was found.

use serde_json::Value;
use vdiag_image::Size;
use vdiag_probe::{ChatImage, ChatRequest, Error, HostAddress, ServerSession};
use vdiag_record::{FaultId, Finding, Outcome, Reason, Request, Role, Step};
use vdiag_remedy::shown_by;

use super::known_model::Weights;
use super::sent_step::SentStep;
use crate::requests::filler;
use crate::requests::marks::{self, Mark};
use crate::requests::names::{GOOD, TEXT, TEXT_PROMPT};
use crate::sending::ocr;
use crate::sending::warnings::PLACEHOLDER_TOKENS;

/// Enough to tell garbage from text, and too little for a weak model to start looping.
const SHORT_REPLY: u32 = 16;
/// No server splits a prompt of fewer tokens.
const SMALLEST_BATCH: u64 = 512;

/// What the user gives a check.
pub struct CheckInputs {
    /// The prompt, the limit of a long reply, and the options.
    pub(crate) defaults: Request,
    pub(crate) good: ChatImage,
    pub(crate) suspect: Option<ChatImage>,
    pub(crate) weights: Weights,
    pub(crate) image_host: HostAddress,
}

/// What a check has learnt of the model. Once that changes, the check starts again, so that its requests are alike.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Adaptation {
    /// The option that turns its thinking off.
    pub(super) no_thinking: Option<(&'static str, Value)>,
    /// Whether it says nothing about a shape, so that marks need their colour in writing.
    pub(super) only_reads: bool,
    /// Whether it gets no images, not even in a good request.
    pub(super) is_text_only: bool,
}

pub(super) struct CheckContext<'a, 'session> {
    pub(super) inputs: &'a CheckInputs,
    pub(super) session: &'a mut ServerSession<'session>,
    pub(super) findings: &'a mut Vec<Finding>,
    pub(super) adaptation: Adaptation,
}

impl CheckContext<'_, '_> {
    /// A request for a short reply, with the user's options.
    pub(super) fn request(&self, role: Role, name: &str, image: Option<&ChatImage>, prompt: &str) -> ChatRequest {
        let mut request = ChatRequest::new(name, image.cloned(), prompt, SHORT_REPLY);
        request.role = role;
        request.options = self.inputs.defaults.options.clone();
        request.options.extend(self.adaptation.no_thinking.clone().map(|(name, value)| (name.into(), value)));
        request
    }

    /// Asks what `image` shows.
    pub(super) fn question(&self, role: Role, name: &str, image: Option<&ChatImage>) -> ChatRequest {
        let mut request = self.request(role, name, image, marks::PROMPT);
        request.max_tokens = marks::ROOM_TO_ANSWER;
        request
    }

    /// `image` under test, with the user's prompt.
    pub(super) fn suspect(&self, name: &str, image: &ChatImage) -> ChatRequest {
        self.request(Role::Suspect, name, Some(image), &self.inputs.defaults.prompt)
    }

    /// Has the model loaded. One that says it cannot see is not measured.
    pub(super) fn load(&mut self) -> Result<(), Error> {
        self.session.require_vision()?;
        self.load_even_if_text_only()
    }

    pub(super) fn load_even_if_text_only(&mut self) -> Result<(), Error> {
        self.session.load(&self.request(Role::Control, TEXT, None, ""))
    }

    pub(super) fn send(&mut self, request: &ChatRequest) -> Result<SentStep, Error> {
        let index = self.session.steps().len();
        let mut step = self.session.send(request)?;
        let starts_again = || Err(Error::NotReady(Reason::CheckRestarts));
        let is_cut_in_thought = step.reply.as_ref().is_some_and(|reply| reply.has_only_thinking() && reply.was_cut());
        if is_cut_in_thought && !step.outcome.is_garbage() && !request.send.may_ask_again {
            let option = self.session.adapter().option_against_thinking();
            if let Some(option) = option.filter(|(name, _)| !request.options.contains_key(*name)) {
                self.adaptation.no_thinking = Some(option);
                return starts_again();
            }
            // Sound thinking shows that the server works, which is all that a short reply is asked for.
            if request.max_tokens > SHORT_REPLY || step.outcome == Outcome::NotMeasured {
                let mut with_room = request.clone();
                with_room.role = Role::Suspect;
                with_room.send.may_ask_again = true;
                self.session.steps_mut().pop();
                step = self.session.send(&with_room)?;
                self.session.steps_mut()[index].role = Some(request.role);
            }
        }
        if ocr::found_no_text(request, &step) {
            let is_the_first_image = self.session.steps()[..index].iter().all(|step| step.request.image.is_none());
            if self.adaptation.only_reads {
                ocr::leave_open(self.session);
                step = self.session.steps()[index].clone();
            } else if is_the_first_image && ocr::reads_text(self.session, request)? {
                self.adaptation.only_reads = true;
                return starts_again();
            }
        }
        Ok(SentStep { index, step })
    }

    /// Sends it again with more room, if its reply was cut before it `has_answered`.
    pub(super) fn send_for_an_answer(
        &mut self,
        request: &ChatRequest,
        has_answered: &dyn Fn(&str) -> bool,
    ) -> Result<SentStep, Error> {
        let sent = self.send(request)?;
        if !sent.is_healthy() || !sent.reply().was_cut() || has_answered(sent.text()) {
            return Ok(sent);
        }
        let longer = self.send(&request.limited_to(marks::ROOM_FOR_A_PREAMBLE))?;
        let last = self.session.steps_mut().pop().expect("sending adds a step");
        // A weak model that is given more room may begin to loop, which is no fault of the server.
        if longer.step.loops_after_a_good_start() || longer.outcome() == Outcome::NotMeasured {
            self.session.mark_as_working();
            return Ok(sent);
        }
        *self.step(&sent) = last;
        Ok(SentStep { index: sent.index, step: longer.step })
    }

    /// `mark`, as this model can take it.
    pub(super) fn draw(&self, mark: Mark, size: Size) -> Result<ChatImage, Error> {
        mark.draw(size, self.adaptation.only_reads)
    }

    pub(super) fn good_image(&self) -> Result<ChatImage, Error> {
        if self.adaptation.only_reads && self.inputs.good.is_drawn {
            Ok(ChatImage::line_of_text()?)
        } else {
            Ok(self.inputs.good.clone())
        }
    }

    pub(super) fn send_together(&mut self, requests: &[ChatRequest]) -> Result<Vec<SentStep>, Error> {
        let first = self.session.steps().len();
        let steps = self.session.send_together(requests)?;
        Ok((first..).zip(steps).map(|(index, step)| SentStep { index, step }).collect())
    }

    /// Adds a step that could not be sent.
    pub(super) fn skip(&mut self, name: &str, reason: Reason) {
        self.session.steps_mut().push(Step::skipped(name, reason));
    }

    /// What `prompt` costs without an image, after so many `words` of filler. It adds no step.
    pub(super) fn text_tokens(&self, prompt: &str, words: usize) -> Option<u64> {
        let request = self.request(Role::Control, TEXT, None, prompt);
        self.session.prompt_tokens(&filler::before_the_prompt(request, words, " "))
    }

    /// Records and returns what the image of `sent` cost, given the tokens of its text.
    pub(super) fn image_tokens(&mut self, sent: &SentStep, text: Option<u64>) -> Option<u64> {
        let tokens = sent.tokens().zip(text).map(|(all, text)| all.saturating_sub(text));
        self.step(sent).image_tokens = tokens;
        tokens
    }

    /// Whether the count shows that the image of `sent`, an ordinary request, arrived. If it shows otherwise, the step is left open.
    pub(super) fn is_counted(&mut self, sent: &SentStep, text: Option<u64>) -> bool {
        let tokens = self.image_tokens(sent, text);
        if let Some(tokens @ ..=PLACEHOLDER_TOKENS) = tokens {
            self.leave_open(sent, Reason::DroppedOrUncounted { tokens });
        }
        tokens > Some(PLACEHOLDER_TOKENS)
    }

    /// Records the fault of a server that counts other images, and answers about this one without it.
    pub(super) fn dropped(&mut self, sent: &SentStep, image: &str) {
        self.overrule(sent, Outcome::WrongImage, Reason::ImageNotCounted);
        let text = format!("The server drops {image}, and answers all the same.");
        self.fault(FaultId::DroppedImage, text);
    }

    /// Whether the server still works after an error that may be its last word. If not, that step was a crash.
    pub(super) fn outlives(&mut self, sent: &SentStep) -> Result<bool, Error> {
        if sent.outcome() != Outcome::Crash {
            return Ok(true);
        }
        Ok(self.send_good()?.is_healthy())
    }

    /// Ends the check unless `sent`, an ordinary request, was answered well.
    pub(super) fn require_health(&mut self, sent: &SentStep) -> Result<(), Error> {
        let step = self.step(sent);
        let reason = step.why().into();
        match step.outcome {
            Outcome::Healthy => return Ok(()),
            Outcome::Rejected => self.leave_open(sent, Reason::ForAnOrdinaryRequest { reason }),
            _ => {}
        }
        Err(Error::NotReady(Reason::OrdinaryRequestFailed))
    }

    pub(super) fn send_good(&mut self) -> Result<SentStep, Error> {
        if self.adaptation.is_text_only {
            return self.send(&self.request(Role::Control, GOOD, None, TEXT_PROMPT));
        }
        let fresh = self.good_image()?.fresh_copy(u64::MAX)?;
        self.send(&self.request(Role::Control, GOOD, Some(&fresh), &self.inputs.defaults.prompt))
    }

    /// If the last request may have broken the server, resets it and makes sure that it works.
    pub(super) fn recover(&mut self) -> Result<(), Error> {
        if !self.session.is_broken() {
            return Ok(());
        }
        self.session.reset()?;
        self.load_even_if_text_only()?;
        if !self.send_good()?.is_healthy() {
            return Err(Error::NotReady(Reason::NoRecovery));
        }
        Ok(())
    }

    /// Someone else's server must not be left failing without a word.
    pub(super) fn see_how_the_server_is_left(&mut self) -> Result<(), Error> {
        let steps = self.session.steps();
        let is_unknown = steps.iter().any(Step::is_suspect) && steps.last().is_some_and(|step| step.name != GOOD);
        if is_unknown && self.session.is_broken() && !self.session.is_own() {
            self.send_good()?;
        }
        Ok(())
    }

    pub(super) fn step(&mut self, sent: &SentStep) -> &mut Step {
        &mut self.session.steps_mut()[sent.index]
    }

    /// Gives a step another outcome than its reply alone earned.
    pub(super) fn overrule(&mut self, sent: &SentStep, outcome: Outcome, reason: Reason) {
        self.step(sent).overrule(outcome, reason);
    }

    pub(super) fn leave_open(&mut self, sent: &SentStep, reason: Reason) {
        self.overrule(sent, Outcome::NotMeasured, reason);
    }

    /// Nothing was measured, and nothing is missing.
    pub(super) fn excuse(&mut self, sent: &SentStep, reason: Reason) {
        self.leave_open(sent, reason);
        self.step(sent).excused = true;
    }

    /// What to try is filled in from the table of remedies, once all is known of the server.
    pub(super) fn fault(&mut self, fault: FaultId, text: impl Into<String>) {
        self.findings.push(Finding::of_fault(fault, text));
    }

    /// For a fault whose remedies are listed under a narrower name.
    pub(super) fn fault_with_cause(&mut self, fault: FaultId, cause: FaultId, text: impl Into<String>) {
        self.findings.push(Finding { cause: Some(cause), ..Finding::of_fault(fault, text) });
    }

    pub(super) fn note(&mut self, text: impl Into<String>, next: Option<&str>) {
        let note = Finding { text: text.into(), next: next.map(Into::into), ..Finding::default() };
        if !self.findings.contains(&note) {
            self.findings.push(note);
        }
    }

    /// For what is no fault, and would go away with a larger context.
    pub(super) fn note_the_context(&mut self, text: impl Into<String>) {
        self.findings.push(Finding { text: text.into(), cause: Some(FaultId::TooLong), ..Finding::default() });
    }

    /// Names a failure that the check was not looking for.
    pub(super) fn explain_other_failures(&mut self) {
        let is_explained = self.findings.iter().any(|finding| finding.fault.is_some());
        let steps = self.session.steps();
        let failure =
            steps.iter().enumerate().find_map(|(index, step)| Some((index, FaultId::of_outcome(step.outcome)?)));
        let Some((index, fault)) = failure.filter(|_| !is_explained) else { return };
        let Step { name, outcome, .. } = &steps[index];
        let mut text = format!("Request {} ({name}) failed ({}).", index + 1, outcome.name());
        let tokens = |step: &Step| step.reply.as_ref()?.prompt_tokens;
        let lengths = tokens(&steps[index]).zip(steps[..index].iter().filter_map(tokens).max());
        let cause = match (outcome, lengths) {
            _ if steps[index].loops_after_a_good_start() => FaultId::ReplyLoop,

            _ if index == 0 => FaultId::Broken,
            (Outcome::Crash | Outcome::Rejected | Outcome::Hang, _) => fault,
            (_, Some((own, others)))
                if own > others.max(SMALLEST_BATCH) && steps[index].nan_confirmed != Some(true) =>
            {
                text += &format!(
                    " Its prompt has {own} tokens, and none that passed had over {others}, so the prompt's length may be the cause."
                );
                FaultId::FailsAtLength
            }
            _ if !steps[index].may_be_nan() => FaultId::FiniteGarbage,
            _ if steps[index].request.image.is_none() => FaultId::LanguageModel,
            _ => FaultId::Garbage,
        };
        self.fault_with_cause(fault, shown_by(&steps[index]).unwrap_or(cause), text);
    }
}
