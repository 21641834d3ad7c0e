//! Runs a program that is no server to its end. What it prints is the reply of the only step.

use vdiag_process::{Finished, Launch, run_once};
use vdiag_record::{Outcome, Reason, Reply, Role, Step, Worded};
use vdiag_reply::{Judgement, classify};
use vdiag_trace::Tracer;

use super::{Observation, ServerPool, SessionEvent};
use crate::{Error, ServerConfig, servers};

impl ServerPool {
    pub fn run_once(
        &mut self,
        config: &ServerConfig,
        tracer: Option<&Tracer>,
        name: &str,
        notify: &mut dyn FnMut(SessionEvent),
    ) -> Observation {
        let config = tracer.map_or_else(|| config.clone(), |tracer| config.traced_by(tracer));
        let launch =
            Launch { interrupt: self.interrupt.clone(), ..config.launch() }.with_variables(&config.program_env);
        let log_file = self.new_log(name);
        let mut observation = Observation { secrets: launch.secrets.clone(), ..Observation::default() };
        observation.server.command = config.command().into();
        observation.server.log_file = Some(log_file.clone());

        let mut step = Step { name: "command".into(), role: Some(Role::Suspect), ..Step::default() };
        notify(SessionEvent::Sending(&step));
        let limit = config.timeouts.reply;
        let Finished { status, output, seconds, log } =
            match run_once(config.command(), &launch, &self.out.join(log_file), servers::read_log_line, limit) {
                Ok(finished) => finished,
                Err(error) => {
                    step.leave_open(Error::from(error).reason());
                    return Observation { steps: vec![step], ..observation };
                }
            };
        let Judgement { outcome, reason } = match status {
            None => Judgement::new(Outcome::Hang, Reason::CommandTooSlow { limit }),
            Some(status) if !status.success() => {
                let failed = Reason::CommandFailed { status: status.to_string() };
                Judgement::new(
                    Outcome::Crash,
                    log.tail.back().map_or(failed.clone(), |line| failed.quoting(line.clone())),
                )
            }
            Some(_) if output.trim().is_empty() => Judgement::new(Outcome::NotMeasured, Reason::CommandSilent),
            Some(_) => classify(&output, None),
        };
        observation.steps.push(Step {
            outcome,
            reason: reason.map(Worded::from),
            // A benchmark or a tool that writes a file owes no reply.
            excused: outcome == Outcome::NotMeasured,
            reply: Some(Reply { text: output, seconds, ..Reply::default() }),
            trace: tracer.map(|tracer| tracer.take(&|| self.interrupt.is_raised())),
            ..step
        });
        observation.with_log(log)
    }
}
