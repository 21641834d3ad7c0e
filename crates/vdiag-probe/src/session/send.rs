//! The one way by which a request reaches a server and its reply becomes a step.

use vdiag_record::{Cure, Outcome, Reason, Server, Step, Trace, Warning};
use vdiag_trace::Tracer;

use super::lifecycle::Lifecycle;
use super::{Notice, answer};
use crate::client::Client;
use crate::{Adapter, ChatImage, ChatRequest, Error};

/// For a look at the server.
const GOOD_REPLY_TOKENS: u32 = 16;

/// What a session is waiting for.
pub enum SessionEvent<'a> {
    /// The server is being started, reset or waited for.
    Starting,
    Sending(&'a Step),
    Notice(Notice),
}

/// A server that is ready, and the steps that it has been sent. [`ServerPool`](crate::ServerPool) opens one.
#[must_use = "closing it heals a running server"]
pub struct ServerSession<'a> {
    pub(super) lifecycle: Lifecycle<'a>,
    tracer: Option<&'a Tracer>,
    pub(super) notify: &'a mut dyn FnMut(SessionEvent),
    pub(super) client: Client,
    pub(super) steps: Vec<Step>,
    pub(super) context_length: Option<u64>,
    pub(super) is_broken: bool,
    /// Whether a reply has been garbage since the last reset.
    pub(super) has_garbled: bool,
    pub(super) has_sent_a_suspect: bool,
    pub(super) ends_in_a_garbled_suspect: bool,

    /// One that a working server answers well.
    pub(super) good_request: Option<ChatRequest>,
}

impl<'a> ServerSession<'a> {
    pub(super) fn new(
        lifecycle: Lifecycle<'a>,
        client: Client,
        tracer: Option<&'a Tracer>,
        notify: &'a mut dyn FnMut(SessionEvent),
    ) -> Self {
        Self {
            lifecycle,
            tracer,
            notify,
            client,
            steps: Vec::new(),
            context_length: None,
            is_broken: false,
            has_garbled: false,
            has_sent_a_suspect: false,
            ends_in_a_garbled_suspect: false,

            good_request: None,
        }
    }

    /// Sends `request`, judges the reply, and adds it to [`ServerSession::steps`]. Only an interrupt is an error.
    ///
    /// The step that is returned also has the short repeat that a healthy reply may end in.
    pub fn send(&mut self, request: &ChatRequest) -> Result<Step, Error> {
        Ok(self.send_together(std::slice::from_ref(request))?.remove(0))
    }

    /// As [`ServerSession::send`], with all of `requests` in flight at once. The first step gets the trace of them all.
    pub fn send_together(&mut self, requests: &[ChatRequest]) -> Result<Vec<Step>, Error> {
        if let Some(first) = requests.first() {
            (self.notify)(SessionEvent::Sending(&first.unsent()));
        }
        if self.good_request.is_none() {
            let with_its_options = |first: &ChatRequest| first.plain_text_control().limited_to(GOOD_REPLY_TOKENS);
            self.good_request = requests.first().map(with_its_options);
        }
        self.has_sent_a_suspect |= requests.iter().any(ChatRequest::is_suspect);
        // A warm-up, or a request that only counts tokens, belongs to no step.
        self.take_trace();
        let client = &self.client;
        let mut steps: Vec<Step> = std::thread::scope(|scope| {
            let threads: Vec<_> =
                requests.iter().map(|request| scope.spawn(|| answer::chat(client, request))).collect();
            threads.into_iter().map(|thread| thread.join().expect("a request does not panic")).collect()
        });
        if self.lifecycle.launch.interrupt.is_raised() {
            return Err(Error::Interrupted);
        }
        if let Some(first) = steps.first_mut() {
            first.trace = self.take_trace();
        }

        for (request, step) in requests.iter().zip(&steps) {
            if step.outcome != Outcome::NotMeasured {
                self.is_broken =
                    !step.outcome.reads_well() && !matches!(step.outcome, Outcome::Rejected | Outcome::Truncated);
                self.ends_in_a_garbled_suspect = request.is_suspect() && step.outcome.is_garbage();
            }
            self.has_garbled |= step.outcome.is_garbage();
            self.lifecycle.record.is_text_only |= step.why().has(&|reason| *reason == Reason::TakesNoImages);
            if step.outcome.is_failure() {
                self.lifecycle.keep_the_log_so_far();
            }
            if step.outcome == Outcome::Healthy && !request.is_suspect() && request.images().all(ChatImage::has_pixels)
            {
                self.good_request = Some(request.limited_to(GOOD_REPLY_TOKENS));
            }
            let repetition = step.repetition.filter(|_| matches!(step.outcome, Outcome::Loop | Outcome::GlyphRun));
            self.steps.push(Step { repetition, ..step.clone() });
        }

        self.note_residency();
        Ok(steps)
    }

    fn take_trace(&self) -> Option<Trace> {
        Some(self.tracer?.take(&|| self.lifecycle.launch.interrupt.is_raised()))
    }

    /// Has the server load the model with the options of `request`, so that loading is not taken for a hang.
    pub fn load(&mut self, request: &ChatRequest) -> Result<(), Error> {
        self.adapter().load(&self.client.server, request)?;
        self.note_residency();
        Ok(())
    }

    fn note_residency(&mut self) {
        if self.lifecycle.record.gpu_share.is_none() {
            let residency = self.adapter().residency(&self.client.server);
            self.lifecycle.record.gpu_share = residency.gpu_share;
            self.context_length = residency.context_length;
        }
    }

    /// Clears a server that a request has broken: by a new start, its reset commands, or its own API.
    pub fn reset(&mut self) -> Result<(), Error> {
        (self.notify)(SessionEvent::Starting);
        let may_hold_nan = std::mem::take(&mut self.has_garbled) || !self.client.exposure.is_empty();
        self.client = self.lifecycle.reset(&self.client, may_hold_nan, self.steps.len() + 1)?;
        Ok(())
    }

    /// Has the server forget every prompt and image, if no option of a request does that. Returns whether either is possible.
    pub fn forget_earlier_requests(&mut self, next: &ChatRequest) -> Result<bool, Error> {
        if self.adapter().option_against_caches().is_some() {
            return Ok(true);
        }
        let is_unloaded = self.client.cure() == Some(Cure::Unload) && self.client.unload();
        self.load(next)?;
        Ok(is_unloaded)
    }

    /// What the prompt costs, by a request for one token. It adds no step.
    pub fn prompt_tokens(&self, request: &ChatRequest) -> Option<u64> {
        self.client.count_prompt(request)
    }

    /// Whether the server reuses a prompt that it has seen, and cannot be told not to.
    pub fn always_caches(&self) -> bool {
        self.adapter().always_caches(&self.client.server)
    }

    /// Whether the first token's log-probability is NaN. `None` if the server does not say. It adds no step.
    pub fn first_token_is_nan(&self, request: &ChatRequest) -> Option<bool> {
        self.client.starts_with_nan(request)
    }

    /// Whether the server says that the model has no vision.
    pub fn is_text_only(&mut self) -> bool {
        self.lifecycle.record.is_text_only |= self.adapter().is_text_only(&self.client.server);
        self.lifecycle.record.is_text_only
    }

    /// Refuses a model that says it has no vision, since Ollama would answer all the same.
    pub fn require_vision(&mut self) -> Result<(), Error> {
        if self.is_text_only() { Err(Error::Invalid(Reason::NoVision { model: self.model().into() })) } else { Ok(()) }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// For a caller that knows more of a step than its reply shows, or that has one which could not be sent.
    pub fn steps_mut(&mut self) -> &mut Vec<Step> {
        &mut self.steps
    }

    /// Adds a reason not to trust the session's steps.
    pub fn warn(&mut self, warning: Warning) {
        self.lifecycle.warnings.push(warning);
    }

    /// Whether the last request that was measured failed.
    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// For a caller that knows that the last failure was none, such as an OCR model's empty reply to a shape.
    pub fn mark_as_working(&mut self) {
        self.is_broken = false;
    }

    /// Whether vdiag started the server, and so will stop it.
    pub fn is_own(&self) -> bool {
        self.lifecycle.config.program.is_some()
    }

    /// Whether the server's address is one of this machine's loopback.
    pub fn is_local(&self) -> bool {
        self.lifecycle.url().is_local()
    }

    pub fn adapter(&self) -> &'static dyn Adapter {
        self.client.adapter
    }

    /// The model's name on the server.
    pub fn model(&self) -> &str {
        &self.client.server.model
    }

    /// What is known of the server so far.
    pub fn server(&self) -> &Server {
        &self.lifecycle.record
    }

    /// A hash of the model's files, if the server gives one.
    pub fn model_digest(&self) -> Option<String> {
        self.adapter().model_digest(&self.client.server)
    }

    /// In tokens, if the server says.
    pub fn context_length(&self) -> Option<u64> {
        self.context_length
    }
}
