//! Tries images that are made on the way, on a running server or on a tower.

use std::path::Path;

use serde_json::json;
use vdiag_predict::TowerSession;
use vdiag_probe::{ChatImage, ChatRequest, Interrupt, Secrets};
use vdiag_record::{Attempt, Request, Server};
use vdiag_tower::Compute;

use crate::names::{GOOD, SUSPECT};
use crate::script::{Script, ScriptBuilder};
use crate::sequence::{Sequence, SequenceStep};
use crate::target::{Runner, Target};
use crate::{Error, Event, Probe, filler};

pub struct Tester<'a> {
    runner: Runner,
    target: Target<'a>,
    builder: ScriptBuilder,
    /// All that an answer depends on, but for the image.
    pub(crate) identity: String,
    pub(crate) secrets: Secrets,
    notify: &'a mut dyn FnMut(Event),
}

impl<'a> Tester<'a> {
    /// Each image is the suspect of the probe's sequence. The probe's own suspects are not used.
    pub fn on_server(probe: &Probe, interrupt: &Interrupt, notify: &'a mut dyn FnMut(Event)) -> Result<Self, Error> {
        let server = probe.server()?;
        let builder = probe.script_builder()?;
        if let Some(check) = builder.sequence.check() {
            let reason = format!("{} chooses its own requests, and a search needs a fixed sequence", check.name);
            return Err(Error::Invalid(reason));
        }
        let steps = format!("{:?}", builder.sequence.steps());
        Ok(Self {
            runner: Runner::new(Path::new("."), interrupt),
            identity: json!([server.url, server.model, builder.defaults, steps, builder.images[GOOD].sha256])
                .to_string(),
            secrets: server.secrets(),
            target: Target::Server(server.into()),
            builder,
            notify,
        })
    }

    /// Each image goes through the f16 lane alone.
    pub fn on_session(session: &'a TowerSession, interrupt: &Interrupt, notify: &'a mut dyn FnMut(Event)) -> Self {
        let suspect_alone = Sequence::Fixed(vec![SequenceStep::of(SUSPECT.into())]);
        Self {
            runner: Runner::new(Path::new("."), interrupt),
            target: Target::Tower(session, session.in_lane(Compute::F16).into()),
            builder: ScriptBuilder::new(suspect_alone, Request::default(), [].into()),
            identity: session.key(),
            secrets: Secrets::default(),
            notify,
        }
    }

    /// Whether the same image may get another answer the next time.
    pub(crate) fn can_be_flaky(&self) -> bool {
        !matches!(self.target, Target::Tower(..))
    }

    /// The server, if the last image left it failing.
    pub(crate) fn left_broken(&self) -> Vec<Server> {
        self.runner.servers.left_broken()
    }

    /// So many `words` of filler go before the suspect's prompt.
    pub(crate) fn test(&mut self, suspect: ChatImage, words: usize) -> Result<Attempt, Error> {
        let lengthen = |request: ChatRequest| {
            if request.is_suspect() { filler::before_the_prompt(request, words, "\n\n") } else { request }
        };
        let requests = self.builder.requests(Some(suspect)).map_err(Error::Invalid)?;
        let script = Script::Fixed(requests.into_iter().map(lengthen).collect());
        self.runner.attempt(&self.target, &script, "", self.notify)
    }
}
