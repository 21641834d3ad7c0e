//! The one switch between a server, which is observed, and a tower, which predicts.

use std::path::Path;
use std::sync::Arc;

use vdiag_predict::TowerSession;
use vdiag_probe::{ChatRequest, Interrupt, Observation, ServerConfig, ServerPool, SessionEvent};
use vdiag_record::{Attempt, CheckResult, Evidence, Finding, Outcome, Server, Step};
use vdiag_remedy::{Situation, remedies};
use vdiag_tower::{Engine, Options};
use vdiag_trace::Tracer;

use crate::job::unless_raised;
use crate::script::Script;
use crate::{Error, Event, TraceOptions, fixed_sequence, repeats, tracing, warnings};

pub(crate) enum Target<'a> {
    Server(Arc<ServerConfig>),
    /// A server that vdiag starts twice: with the tracer in it, and without.
    Traced(Arc<ServerConfig>, TraceOptions),
    Tower(&'a TowerSession, Box<Options>),
}

/// Takes scripts to targets, and remembers how it left the servers.
pub(crate) struct Runner {
    pub(crate) servers: ServerPool,
    pub(crate) interrupt: Interrupt,
}

impl Runner {
    /// Servers' logs are written under `out`.
    pub(crate) fn new(out: &Path, interrupt: &Interrupt) -> Self {
        Self { servers: ServerPool::new(out, interrupt), interrupt: interrupt.clone() }
    }

    /// Takes the place of the one that it was made with.
    pub(crate) fn set_interrupt(&mut self, interrupt: &Interrupt) {
        self.servers.set_interrupt(interrupt);
        self.interrupt = interrupt.clone();
    }

    /// One pass through `script`. `name` is unique to it, and names its log.
    pub(crate) fn attempt(
        &mut self,
        target: &Target,
        script: &Script,
        name: &str,
        notify: &mut dyn FnMut(Event),
    ) -> Result<Attempt, Error> {
        match target {
            Target::Server(config) => {
                let (observation, findings) = self.observe(config, script, name, None, notify)?;
                Ok(conclude(observation, script, findings))
            }
            Target::Traced(config, options) => self.trace(config, options, script, name, notify),
            Target::Tower(session, options) => self.predict(session, options, script.requests(), notify),
        }
    }

    fn observe(
        &mut self,
        config: &ServerConfig,
        script: &Script,
        name: &str,
        tracer: Option<&Tracer>,
        notify: &mut dyn FnMut(Event),
    ) -> Result<(Observation, Vec<Finding>), Error> {
        let take_trace = || tracer.map(|tracer| tracer.take(&|| self.interrupt.is_raised()));
        let mut notify = |event: SessionEvent| match event {
            SessionEvent::Sending(step) => {
                // A warm-up, or a request that only counts tokens, belongs to no step.
                take_trace();
                notify(Event::Sending(step));
            }
            SessionEvent::Answered(step) => step.trace = take_trace(),
            SessionEvent::Notice(notice) => notify(Event::Notice(notice)),
            _ => notify(Event::Starting),
        };
        let mut config = config.clone();
        config.model = config.model.or(script.model().map(Into::into));
        let config = &config;
        let mut findings = Vec::new();
        let servers = &mut self.servers;
        let observation = match script {
            Script::Fixed(requests) => {
                servers.with_session(config, name, &mut notify, |session| fixed_sequence::send(session, requests))
            }
            Script::AfterReset(requests) => servers.with_session(config, name, &mut notify, |session| {
                session.reset().and_then(|()| fixed_sequence::send(session, requests))
            }),
            Script::Repeats(requests) => {
                servers.with_session(config, name, &mut notify, |session| repeats::send(session, requests))
            }
            Script::Check(check, inputs) => {
                servers.with_session(config, name, &mut notify, |session| check.run(session, inputs, &mut findings))
            }
            Script::Command => servers.run_once(config, name, &mut notify),
        };
        if self.interrupt.is_raised() {
            return Err(Error::Interrupted);
        }
        Ok((observation, findings))
    }

    fn trace(
        &mut self,
        config: &ServerConfig,
        options: &TraceOptions,
        script: &Script,
        name: &str,
        notify: &mut dyn FnMut(Event),
    ) -> Result<Attempt, Error> {
        let tracer = match options.start() {
            Ok(tracer) => tracer,
            Err(error) => {
                let mut steps = Vec::new();
                add_the_unsent(&mut steps, script, &error.to_string());
                let server = Some(Server::default());
                return Ok(Attempt { server, tracing: Some(options.record()), ..Attempt::observed(steps, None) });
            }
        };
        let traced = tracing::with_the_library(config, &tracer);
        let (mut observation, findings) = self.observe(&traced, script, name, Some(&tracer), notify)?;
        tracing::review(&mut observation, config, &tracer, options);

        let mut untraced = None;
        if tracer.check().is_ok() {
            // Without a trace, perhaps nothing shows where the tower runs.
            let mut plain = config.clone();
            plain.require = None;
            let attempt = self.attempt(&Target::Server(plain.into()), script, &format!("{name}-untraced"), notify)?;
            tracing::excuse_slow_steps(&mut observation.steps, &attempt);
            untraced = Some(attempt);
        }
        let mut attempt = conclude(observation, script, findings);
        if tracer.has_emulated() {
            attempt.evidence = Some(Evidence::Emulated);
        }
        tracing::compare(&mut attempt, options, untraced.as_ref());
        Ok(attempt)
    }

    fn predict(
        &self,
        session: &TowerSession,
        options: &Options,
        requests: &[ChatRequest],
        notify: &mut dyn FnMut(Event),
    ) -> Result<Attempt, Error> {
        let mut progress = |_work| {
            notify(Event::Computing);
            unless_raised(&self.interrupt)
        };
        let mut steps = Vec::new();
        for request in requests {
            let mut predicted = Vec::new();
            for image in request.images().filter(|image| image.has_pixels()) {
                predicted.push(session.predict(&image.file()?, options, &mut progress)?);
            }
            let is_whole = predicted.len() == request.images().count();
            let badness = |step: &Step| {
                ("H-X".find(step.outcome.letter()), step.verdict, step.share.map(|share| share.0.to_bits()))
            };
            steps.push(match predicted.into_iter().max_by_key(badness) {
                Some(worst) if is_whole || worst.outcome != Outcome::Healthy => of_request(request, worst),
                None if is_whole => not_sent(request, "a tower cannot predict a request without an image"),
                _ => not_sent(request, "a tower cannot predict an image that vdiag does not fetch or decode"),
            });
        }
        Ok(Attempt::from_tower(steps, session.describe(options)))
    }
}

/// A predicted step under the name of `request`.
fn of_request(request: &ChatRequest, predicted: Step) -> Step {
    let Step { name, role, request, .. } = request.unsent();
    Step { name, role, request, ..predicted }
}

pub(crate) fn not_sent(request: &ChatRequest, reason: &str) -> Step {
    Step { reason: Some(reason.into()), ..request.unsent() }
}

fn conclude(observation: Observation, script: &Script, mut findings: Vec<Finding>) -> Attempt {
    let Observation { mut server, mut steps, mut warnings, log, context_length, stopped_by, secrets, .. } = observation;
    if let Some(error) = stopped_by {
        add_the_unsent(&mut steps, script, &error.to_string());
    }
    server.engine = server.engine.and_then(|version| Some(Engine::find(&version).ok()?.name().into()));
    warnings.extend(warnings::about_the_server(&server, &steps, &log));
    warnings.extend(warnings::about_ollama(&server, &steps, &log));
    warnings.extend(warnings::about_the_thinking(&steps));
    if script.check_name().is_none() {
        warnings.extend(warnings::about_the_steps(&steps, context_length, &log));
    }
    warnings::enforce_requirement(&server, &mut steps);
    if steps.iter().all(|step| step.outcome.letter() != 'X') {
        findings.retain(|finding| finding.fault.is_none());
    }

    for finding in &mut findings {
        let fitting = finding.cause_or_fault().map(|cause| remedies(cause, &Situation::of_server(&server)));
        let texts = Vec::from_iter(fitting.into_iter().flatten().map(|remedy| remedy.text.as_str()));
        finding.next = finding.next.take().or((!texts.is_empty()).then(|| texts.join(" ")));
    }
    let check = script.check_name().map(|name| CheckResult { name: name.into(), findings });
    let mut attempt = Attempt { server: Some(server), warnings, ..Attempt::observed(steps, check) };
    secrets.hide_in_attempt(&mut attempt);
    attempt
}

fn add_the_unsent(steps: &mut Vec<Step>, script: &Script, reason: &str) {
    let is_said = steps.last().is_some_and(|step| step.outcome == Outcome::NotMeasured && !step.excused);
    match script {
        Script::Fixed(requests) | Script::AfterReset(requests) | Script::Repeats(requests) => {
            steps.extend(requests.iter().skip(steps.len()).map(|request| not_sent(request, reason)))
        }
        Script::Command => steps.push(Step::skipped("command", reason)),
        Script::Check(..) if is_said => {}
        Script::Check(check, _) => {
            steps.push(Step::skipped(if steps.is_empty() { check.name } else { "the rest" }, reason))
        }
    }
}
