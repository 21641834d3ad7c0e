//! One pass through a script on a server.

use std::path::Path;

use vdiag_probe::{Observation, ServerConfig, ServerPool, ServerSession};
use vdiag_process::Interrupt;
use vdiag_record::{Attempt, CheckResult, Evidence, Finding, Outcome, Reason, Server, Step, Worded};
use vdiag_remedy::{Situation, remedies};
use vdiag_tower::Engine;
use vdiag_trace::{Checks, Tracer};

use super::prediction::not_sent;
use super::tracing::{self, TraceOptions};
use crate::sending::{fixed_sequence, repeats, warnings};
use crate::{Activity, Error, Script, checks};

/// Takes scripts to servers, and remembers how it left them.
pub struct Runner {
    pub servers: ServerPool,
}

impl Runner {
    /// Servers' logs are written under `out`.
    pub fn new(out: &Path, interrupt: &Interrupt) -> Self {
        Self { servers: ServerPool::new(out, interrupt) }
    }

    /// `name` is unique to the attempt, and names its log. A traced server is started with the tracer and without,
    /// and if those two answer differently, once more for its fused kernels. So is one in which only a Python
    /// module is blamed, to look inside that.
    pub fn attempt(
        &mut self,
        config: &ServerConfig,
        trace: Option<&TraceOptions>,
        script: &Script,
        name: &str,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Attempt, Error> {
        let Some(options) = trace else {
            let (observation, findings) = self.observe(config, None, script, name, notify)?;
            return Ok(conclude(observation, script, findings));
        };
        let mut untraced = None;
        let attempt = self.traced(config, options, script, name, &mut untraced, notify)?;
        if let Some(fault) = attempt.first_fault().filter(|fault| fault.needs_a_closer_look) {
            let options = TraceOptions { inside: Some(fault.node.clone()), ..options.clone() };
            let closer = self.traced(config, &options, script, &format!("{name}-inside"), &mut untraced, notify)?;
            let is_settled = match closer.first_fault() {
                Some(_) => closer.pattern == attempt.pattern,
                // Otherwise the fault may only have stayed away this time.
                None => closer.steps.iter().flat_map(|step| &step.trace).any(|trace| trace.mask_in.is_some()),
            };
            return Ok(if is_settled { closer } else { attempt });
        }
        if !untraced.as_ref().is_some_and(|untraced| tracing::may_hide_a_fused_kernel(&attempt, options, untraced)) {
            return Ok(attempt);
        }
        let options = TraceOptions { checks: Checks::InSegments, ..options.clone() };
        let fused = self.traced(config, &options, script, &format!("{name}-segments"), &mut untraced, notify)?;
        Ok(if fused.has_gaps() && fused.first_fault().is_none() { attempt } else { fused })
    }

    /// `untraced` is run if it is still missing, and if anything could be traced.
    fn traced(
        &mut self,
        config: &ServerConfig,
        options: &TraceOptions,
        script: &Script,
        name: &str,
        untraced: &mut Option<Attempt>,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Attempt, Error> {
        let tracer = match options.start(&self.servers.out) {
            Ok(tracer) => tracer,
            Err(error) => {
                let mut steps = Vec::new();
                add_the_unsent(&mut steps, script, error.to_string().into());
                let server = Some(Server::default());
                return Ok(Attempt { server, tracing: Some(options.record()), ..Attempt::observed(steps, None) });
            }
        };
        let (mut observation, findings) = self.observe(config, Some(&tracer), script, name, notify)?;
        tracing::review(&mut observation, config, &tracer, options);
        if untraced.is_none() && tracer.check().is_ok() {
            *untraced = options.known_untraced.clone().filter(|known| tracing::agrees_with(&observation.steps, known));
        }
        if untraced.is_none() && tracer.check().is_ok() {
            // Without a trace, perhaps nothing shows where the tower runs.
            let plain = ServerConfig { require: None, ..config.clone() };
            *untraced = Some(self.attempt(&plain, None, script, &format!("{name}-untraced"), notify)?);
        }
        if let Some(untraced) = untraced {
            tracing::excuse_slow_steps(&mut observation.steps, untraced);
            if matches!(script, Script::Command) {
                tracing::review_a_scripts_output(&mut observation, untraced);
            }
        }
        let mut attempt = conclude(observation, script, findings);
        if tracer.has_emulated() {
            attempt.evidence = Some(Evidence::Emulated);
        }
        tracing::compare(&mut attempt, options, untraced.as_ref());
        Ok(attempt)
    }

    fn observe(
        &mut self,
        config: &ServerConfig,
        tracer: Option<&Tracer>,
        script: &Script,
        name: &str,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<(Observation, Vec<Finding>), Error> {
        let mut config = config.clone();
        config.model = config.model.or(script.model().map(Into::into));
        let mut findings = Vec::new();
        let observation = match script {
            Script::Command => {
                self.servers.run_once(&config, tracer, name, &mut |event| notify(Activity::Server(event)))
            }
            _ => match self.servers.open(&config, tracer, name, &mut |event| notify(Activity::Server(event))) {
                Ok(mut session) => {
                    let ended = send(script, &mut session, &mut findings);
                    session.close(ended)
                }
                Err(unopened) => *unopened,
            },
        };
        if self.servers.interrupt.is_raised() { Err(Error::Interrupted) } else { Ok((observation, findings)) }
    }
}

fn send(script: &Script, session: &mut ServerSession, findings: &mut Vec<Finding>) -> Result<(), vdiag_probe::Error> {
    match script {
        Script::Fixed(requests) => fixed_sequence::send(session, requests),
        Script::AfterReset(requests) => session.reset().and_then(|()| fixed_sequence::send(session, requests)),
        Script::Repeats(requests) => repeats::send(session, requests),
        Script::Together(requests) => repeats::send_together(session, requests),
        Script::Check(id, inputs) => checks::run(*id, session, inputs, findings),
        Script::Command => Ok(()),
    }
}

fn conclude(observation: Observation, script: &Script, mut findings: Vec<Finding>) -> Attempt {
    let Observation { mut server, mut steps, mut warnings, log, context_length, stopped_by, secrets } = observation;
    if let Some(error) = stopped_by {
        add_the_unsent(&mut steps, script, error.reason());
    }
    server.engine = server.engine.and_then(|version| Some(Engine::find(&version).ok()?.name().into()));
    warnings.extend(warnings::about_the_server(&server, &steps, &log));
    warnings.extend(warnings::about_the_thinking(&steps));
    if script.check().is_none() {
        warnings.extend(warnings::about_the_steps(&steps, context_length, &log));
        warnings::blame_a_cut_prompt(
            &mut steps,
            script.requests(),
            context_length,
            log.cut_a_prompt && !server.command.is_empty(),
        );
    }
    warnings::enforce_requirement(&server, &mut steps);

    if !steps.iter().any(|step| step.outcome.is_failure()) {
        findings.retain(|finding| finding.fault.is_none());
    }
    for finding in findings.iter_mut().filter(|finding| finding.next.is_none()) {
        let Some(fault) = finding.cause_or_fault() else { continue };
        let texts: Vec<&str> =
            remedies(fault, &Situation::of_server(&server)).iter().map(|remedy| remedy.text.as_str()).collect();
        finding.next = (!texts.is_empty()).then(|| texts.join(" "));
    }
    let check = script.check().map(|name| CheckResult { name, findings });
    let warnings = warnings.into_iter().map(Worded::from).collect();
    let mut attempt = Attempt { server: Some(server), warnings, ..Attempt::observed(steps, check) };
    secrets.hide_in_attempt(&mut attempt);
    attempt
}

fn add_the_unsent(steps: &mut Vec<Step>, script: &Script, reason: Reason) {
    let is_said = steps.last().is_some_and(|step| step.outcome == Outcome::NotMeasured && !step.excused);
    match script {
        Script::Fixed(requests)
        | Script::AfterReset(requests)
        | Script::Repeats(requests)
        | Script::Together(requests) => {
            steps.extend(requests.iter().skip(steps.len()).map(|request| not_sent(request, reason.clone())))
        }
        Script::Command => steps.push(Step::skipped("command", reason)),
        Script::Check(..) if is_said => {}
        Script::Check(check, _) => {
            steps.push(Step::skipped(if steps.is_empty() { check.name() } else { "the rest" }, reason))
        }
    }
}
