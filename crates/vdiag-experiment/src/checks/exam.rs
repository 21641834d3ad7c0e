//! What every check does: send a request and record it, overrule its letter, and say what was found.

use vdiag_probe::{Client, Exchange, Refusal};
use vdiag_record::{Finding, Outcome, Step};

use super::CheckPlan;
use super::ask::{Ask, Sent};
use crate::Event;
use crate::doubts::PLACEHOLDER_TOKENS;
use crate::sequence::TEXT;
use crate::visit::{Untested, Visit};

pub(super) const GOOD: &str = "good";

/// Resets the server, and connects to it again.
type Reset<'a> = dyn FnMut(&mut Visit, &Client) -> Result<Client, Untested> + 'a;

pub(crate) struct Exam<'a, 'v> {
    pub(crate) plan: &'a CheckPlan,
    pub(crate) visit: &'a mut Visit<'v>,
    pub(crate) client: Client,
    pub(crate) reset: &'a mut Reset<'a>,
    pub(crate) notify: &'a mut dyn FnMut(Event),
}

impl Exam<'_, '_> {
    /// Runs the check. The error says why it ended early.
    pub(crate) fn run(&mut self) -> Result<(), Untested> {
        let ended = (self.plan.check.run)(self);
        let has_run = self.visit.steps.iter().any(Step::is_suspect);
        let is_checked = self.visit.steps.last().is_some_and(|step| step.name == GOOD);
        // Someone else's server must not be left failing without a word.
        if self.visit.is_broken && has_run && !is_checked && self.visit.plan.program.is_none() && ended.is_ok() {
            self.send_good()?;
        }
        self.explain_the_rest();
        ended
    }

    /// Has the model loaded. Unless the check is about just that, one that says it cannot see is not measured.
    pub(super) fn load(&mut self, even_if_text_only: bool) -> Result<(), Untested> {
        let ask = Ask::new(TEXT, None, "");
        let question = ask.question("", &self.plan.request);
        if even_if_text_only { self.client.load_even_if_text_only(&question) } else { self.client.load(&question) }?;
        self.visit.note_residency(&self.client);
        Ok(())
    }

    pub(super) fn send(&mut self, ask: &Ask) -> Result<Sent, Untested> {
        let mut sent = self.send_together(std::slice::from_ref(ask))?;
        Ok(sent.remove(0))
    }

    pub(super) fn send_together(&mut self, asks: &[Ask]) -> Result<Vec<Sent>, Untested> {
        let (client, usual) = (&self.client, &self.plan.request);
        (self.notify)(Event::Sending(&asks[0].step(usual)));
        let exchanges: Vec<Exchange> = std::thread::scope(|scope| {
            let threads = Vec::from_iter(asks.iter().map(|ask| scope.spawn(move || ask.exchange(client, usual))));
            threads.into_iter().map(|thread| thread.join().expect("an exchange does not panic")).collect()
        });
        if self.visit.launch.interrupt.is_raised() {
            return Err(Untested::Interrupted);
        }
        Ok(asks.iter().zip(exchanges).map(|(ask, exchange)| self.record(ask, exchange)).collect())
    }

    fn record(&mut self, ask: &Ask, exchange: Exchange) -> Sent {
        let Exchange { judgement, reply, refusal, repetition, .. } = exchange;
        let refused = if let Some(Refusal::TooLong { tokens }) = refusal { tokens } else { None };
        let sent = Sent {
            index: self.visit.steps.len(),
            outcome: judgement.outcome,
            text: if reply.text.trim().is_empty() { &reply.thinking } else { &reply.text }.trim().into(),
            tokens: reply.prompt_tokens.or(refused),
            refusal,
            status: reply.status,
            repetition,
        };
        let (outcome, reason, reply) = (judgement.outcome, judgement.reason, Some(reply));
        self.visit.keep(Step { outcome, reason, reply, repetition, ..ask.step(&self.plan.request) });
        sent
    }

    /// What a prompt costs without an image. It is no step.
    pub(super) fn text_tokens(&self, prompt: &str, filler: usize) -> Option<u64> {
        let ask = Ask { filler, ..Ask::new(TEXT, None, prompt) };
        self.client.prompt_tokens(&ask.question(&ask.whole_prompt(), &self.plan.request))
    }

    /// Records and returns what the image of `sent` cost, given the tokens of its text.
    pub(super) fn image_tokens(&mut self, sent: &Sent, text: Option<u64>) -> Option<u64> {
        let tokens = sent.tokens.zip(text).map(|(all, text)| all.saturating_sub(text));
        self.step(sent).image_tokens = tokens;
        tokens
    }

    /// Whether the count shows that the image of `sent`, an ordinary request, arrived. If it shows otherwise, the step is left open.
    pub(super) fn is_counted(&mut self, sent: &Sent, text: Option<u64>) -> bool {
        let tokens = self.image_tokens(sent, text);
        if let Some(tokens @ ..=PLACEHOLDER_TOKENS) = tokens {
            self.leave_open(
                sent,
                format!("the image adds {tokens} tokens, so it is dropped or not counted; sees-image tells which"),
            );
        }
        tokens > Some(PLACEHOLDER_TOKENS)
    }

    /// Records the fault of a server that counts other images, and answers about this one without it.
    pub(super) fn dropped(&mut self, sent: &Sent, image: &str) {
        self.overrule(sent, Outcome::WrongImage, "the image is missing from the prompt's count");
        let text = format!("The server drops {image}, and answers all the same.");
        self.fault("dropped-image", text, "Resize such images before sending them, and read the server's log.");
    }

    /// Whether the server still works after an error that may be its last word. If not, that step was a crash.
    pub(super) fn outlives(&mut self, sent: &Sent) -> Result<bool, Untested> {
        if sent.outcome != Outcome::Crash {
            return Ok(true);
        }
        Ok(self.send_good()?.is_healthy())
    }

    /// Ends the check unless `sent`, an ordinary request, was answered well.
    pub(super) fn require_health(&mut self, sent: &Sent) -> Result<(), Untested> {
        let step = self.step(sent);
        let reason = step.reason.clone().unwrap_or_default();
        match step.outcome {
            Outcome::Healthy => return Ok(()),
            Outcome::Rejected => self.leave_open(sent, format!("even for an ordinary request, {reason}")),
            _ => {}
        }
        Err(Untested::NotReady("an ordinary request failed, so the rest was not sent".into()))
    }

    pub(super) fn send_good(&mut self) -> Result<Sent, Untested> {
        let plan = self.plan;
        let fresh = plan.good.fresh().map_err(undrawn)?;
        self.send(&Ask::new(GOOD, Some(&fresh), &plan.request.prompt))
    }

    /// If the last request may have broken the server, resets it and makes sure that it works.
    pub(super) fn recover(&mut self) -> Result<(), Untested> {
        if !self.visit.is_broken {
            return Ok(());
        }
        (self.notify)(Event::Starting);
        self.client = (self.reset)(self.visit, &self.client)?;
        self.load(false)?;
        match self.send_good()?.is_healthy() {
            true => Ok(()),
            false => Err(Untested::NotReady("the server did not recover, so the rest was not sent".into())),
        }
    }

    pub(super) fn step(&mut self, sent: &Sent) -> &mut Step {
        &mut self.visit.steps[sent.index]
    }

    /// Gives a step another outcome than its reply alone earned.
    pub(super) fn overrule(&mut self, sent: &Sent, outcome: Outcome, reason: impl Into<String>) {
        let step = self.step(sent);
        (step.outcome, step.reason) = (outcome, Some(reason.into()));
    }

    pub(super) fn leave_open(&mut self, sent: &Sent, reason: impl Into<String>) {
        self.overrule(sent, Outcome::NotMeasured, reason);
    }

    /// Nothing was measured, and nothing is missing.
    pub(super) fn excuse(&mut self, sent: &Sent, reason: impl Into<String>) {
        self.leave_open(sent, reason);
        self.step(sent).excused = true;
    }

    pub(super) fn fault(&mut self, fault: &str, text: impl Into<String>, next: impl Into<String>) {
        self.visit.findings.push(Finding { fault: Some(fault.into()), text: text.into(), next: Some(next.into()) });
    }

    pub(super) fn note(&mut self, text: impl Into<String>, next: Option<&str>) {
        self.visit.findings.push(Finding { fault: None, text: text.into(), next: next.map(Into::into) });
    }

    /// Names a failure that the check was not looking for.
    fn explain_the_rest(&mut self) {
        let is_explained = self.visit.findings.iter().any(|finding| finding.fault.is_some());
        let failure = self.visit.steps.iter().position(|step| step.outcome.letter() == 'X');
        let Some(index) = failure.filter(|_| !is_explained) else { return };
        let Step { name, outcome, .. } = self.visit.steps[index].clone();
        let next = match outcome {
            _ if index == 0 => "Restart the server, and see whether it answers any request at all.",
            Outcome::Crash | Outcome::Rejected => "Read the server's log, and try its newest release.",
            Outcome::Hang => "If the machine is only slow, raise --timeout. If not, read the server's log.",
            _ => "Run vdiag probe and vdiag activations on the image, to see whether its tower overflows.",
        };
        self.fault(outcome.name(), format!("Request {} ({name}) failed ({}).", index + 1, outcome.name()), next);
    }
}

pub(super) fn undrawn(error: vdiag_image::Error) -> Untested {
    Untested::Model(format!("the image cannot be made: {error}"))
}
