//! One pass through one cell on a live server: the sequence, the requests after it, and the record.

use std::borrow::Cow;
use std::collections::HashMap;

use vdiag_probe::{Client, Launch, LogFacts, Question, Running};
use vdiag_record::{Attempt, Check, Finding, Outcome, Processor, Server, Step};

use crate::experiment::Event;
use crate::plan::{ServerPlan, StepPlan};
use crate::{doubts, findings};

pub(crate) type Untested = vdiag_probe::Error;

pub(crate) struct Visit<'a> {
    pub(crate) plan: ServerPlan,
    pub(crate) planned: &'a [StepPlan],
    pub(crate) launch: Launch,
    pub(crate) server: Server,
    pub(crate) steps: Vec<Step>,
    /// How many tokens each step generated.
    generated: Vec<u64>,
    pub(crate) context_length: Option<u64>,
    pub(crate) findings: Vec<Finding>,
    /// The log of a server that had to be started again, since that is the one with the crash.
    pub(crate) first_log: Option<LogFacts>,
    pub(crate) warnings: Vec<String>,
    pub(crate) running: Option<Running>,
    pub(crate) client: Option<Client>,
    pub(crate) is_broken: bool,
}

fn question<'a>(step: &'a StepPlan, image: Option<&'a [u8]>) -> Question<'a> {
    let request = &step.record.request;
    let pixels = step.picture.as_ref().map_or(0, |picture| picture.size.area());
    Question { prompt: &request.prompt, image, pixels, max_tokens: request.max_tokens, options: &request.options }
}

impl<'a> Visit<'a> {
    pub(crate) fn new(plan: ServerPlan, planned: &'a [StepPlan], launch: Launch) -> Self {
        let env = plan.set_variables().collect();
        Self {
            launch,
            server: Server { env, required_tower: plan.require, model: plan.model.clone(), ..Server::default() },
            plan,
            planned,
            steps: Vec::new(),
            generated: Vec::new(),
            context_length: None,
            findings: Vec::new(),
            first_log: None,
            warnings: Vec::new(),
            running: None,
            client: None,
            is_broken: false,
        }
    }

    /// A suspect's own bytes. A good image is made new to every cache, and no larger than an earlier suspect:
    /// a longer prompt would overwrite what the suspect left behind, and so cure the server.
    fn image(&self, index: usize) -> Result<Option<Cow<'a, [u8]>>, Untested> {
        let step = &self.planned[index];
        let Some(picture) = &step.picture else { return Ok(None) };
        if step.record.is_suspect() {
            return Ok(Some(picture.file.bytes().into()));
        }
        let suspects =
            self.planned[..index].iter().filter(|step| step.record.is_suspect()).flat_map(|step| &step.picture);
        let copy = picture.fresh_copy(suspects.map(|suspect| suspect.size.area()).min().unwrap_or(u64::MAX));
        copy.map(|bytes| Some(bytes.into())).map_err(|error| Untested::Model(error.to_string()))
    }

    pub(crate) fn send_all(&mut self, client: &Client, notify: &mut dyn FnMut(Event)) -> Result<(), Untested> {
        client.load(&question(&self.planned[0], None))?;
        for (index, step) in self.planned.iter().enumerate() {
            notify(Event::Sending(&step.record));
            let exchange = client.ask(&question(step, self.image(index)?.as_deref()));
            let (mut outcome, mut reason) = (exchange.judgement.outcome, exchange.judgement.reason);
            if outcome == Outcome::Rejected && !self.planned[..=index].iter().any(|step| step.record.is_suspect()) {
                outcome = Outcome::NotMeasured;
                reason = reason.map(|reason| format!("even before the suspect, {reason}"));
            }
            self.generated.push(exchange.reply.completion_tokens.unwrap_or(exchange.pieces));
            let (reply, repetition) = (Some(exchange.reply), exchange.repetition);
            self.keep(Step { outcome, reason: reason.clone(), reply, repetition, ..step.record.clone() });
            if index == 0 && outcome == Outcome::NotMeasured {
                // The suspect might poison a server that cannot even be measured.
                return Err(Untested::NotReady(reason.unwrap_or_default()));
            }
            self.note_residency(client);
        }
        if self.steps.last().is_some_and(|step| !matches!(step.outcome, Outcome::Hang | Outcome::Crash)) {
            self.follow_up(client)?;
        }
        Ok(())
    }

    /// Adds a step that was sent.
    pub(crate) fn keep(&mut self, mut step: Step) {
        step.repetition = step.repetition.filter(|_| matches!(step.outcome, Outcome::Loop | Outcome::GlyphRun));
        if step.outcome != Outcome::NotMeasured {
            self.is_broken = !matches!(step.outcome, Outcome::Healthy | Outcome::Rejected);
        }
        self.steps.push(step);
    }

    /// Adds a step that could not be sent.
    pub(crate) fn skip(&mut self, name: &str, reason: &str) {
        self.steps.push(Step { name: name.into(), reason: Some(reason.into()), ..Step::default() });
    }

    pub(crate) fn note_residency(&mut self, client: &Client) {
        if self.server.gpu_share.is_none() {
            let residency = client.residency();
            (self.server.gpu_share, self.context_length) = (residency.gpu_share, residency.context_length);
        }
    }

    fn count_image_tokens(&mut self, client: &Client) {
        let mut text_tokens = HashMap::new();
        for (step, planned) in self.steps.iter_mut().zip(self.planned).filter(|(_, planned)| planned.picture.is_some())
        {
            if let Some(all) = step.reply.as_ref().and_then(|reply| reply.prompt_tokens) {
                let text = text_tokens
                    .entry(&planned.record.request.prompt)
                    .or_insert_with(|| client.prompt_tokens(&question(planned, None)));
                step.image_tokens = text.map(|text| all.saturating_sub(text));
            }
        }
    }

    /// The requests that would disturb the sequence, and so come after it.
    fn follow_up(&mut self, client: &Client) -> Result<(), Untested> {
        let is_garbage = |step: &Step| {
            matches!(step.outcome, Outcome::GlyphRun | Outcome::Gibberish | Outcome::Empty | Outcome::Loop)
        };
        let first_garbage = self.steps.iter().position(is_garbage);
        if let Some(index) = first_garbage {
            let image = self.image(index)?;
            let (again, step) = (question(&self.planned[index], image.as_deref()), &mut self.steps[index]);
            step.nan_confirmed = client.first_token_is_nan(&again);
            // A reply that was broken off has no counts.
            if let Some(reply) = step.reply.as_mut().filter(|reply| reply.prompt_tokens.is_none()) {
                reply.prompt_tokens = client.prompt_tokens(&again);
            }
        }
        self.count_image_tokens(client);

        // Someone else's server has just had the suspect again, so make sure that it is still as the sequence found it.
        let last = self.planned.len() - 1;
        if first_garbage.is_some()
            && self.running.is_none()
            && !self.is_broken
            && !self.planned[last].record.is_suspect()
        {
            self.is_broken =
                client.ask(&question(&self.planned[last], self.image(last)?.as_deref())).judgement.outcome.letter()
                    == 'X';
            self.warnings.extend(
                self.is_broken.then(|| "When the suspect was sent a second time, the server did not recover.".into()),
            );
        }
        Ok(())
    }

    /// `check` names the check that chose the steps.
    pub(crate) fn conclude(self, log: LogFacts, check: Option<&str>) -> Attempt {
        let Self { mut server, mut steps, mut warnings, mut findings, .. } = self;
        let off_the_gpu =
            (server.gpu_share == Some(0.0)).then(|| (Processor::Cpu, "none of the model is on a GPU".into()));
        (server.tower, server.tower_evidence) = log.tower.clone().or(off_the_gpu).unzip();
        server.gpu_share = server.gpu_share.or(log.gpu_share);
        server.log_tail = log.tail.iter().cloned().collect();
        warnings.extend(doubts::about_the_server(&server, &steps, &log));
        if check.is_none() {
            warnings.extend(doubts::about_the_steps(&steps, &self.generated, self.context_length, &log));
        }
        doubts::enforce_requirement(&server, &mut steps);
        if steps.iter().all(|step| step.outcome.letter() != 'X') {
            findings.retain(|finding| finding.fault.is_none());
        }

        let attempt = match check {
            Some(name) => findings::checked(steps, Check { name: name.into(), findings }),
            None => findings::attempt(steps),
        };
        let mut attempt = Attempt { server: Some(server), warnings, ..attempt };
        hide_secrets(&mut attempt, &self.launch);
        attempt
    }
}

/// A server may echo a key in a reply, an error or its log, and a command may hold one.
fn hide_secrets(attempt: &mut Attempt, launch: &Launch) {
    let mut texts: Vec<&mut String> = attempt.warnings.iter_mut().collect();
    if let Some(server) = &mut attempt.server {
        texts.extend(
            server
                .command
                .iter_mut()
                .chain(server.env.values_mut())
                .chain(&mut server.version)
                .chain(&mut server.model),
        );
    }
    for step in &mut attempt.steps {
        step.request.options.values_mut().for_each(|value| launch.secrets.hide_in(value));
        texts.extend(step.reason.iter_mut().chain([&mut step.request.prompt]));
        if let Some(reply) = &mut step.reply {
            texts.extend(
                [&mut reply.text, &mut reply.thinking]
                    .into_iter()
                    .chain(&mut reply.error)
                    .chain(&mut reply.finish_reason),
            );
        }
    }
    texts.into_iter().for_each(|text| *text = launch.secrets.hide(text));
}
