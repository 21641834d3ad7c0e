//! Gives each session a clean server: a fresh one, or a running one that has been reset.

use std::time::Duration;

use vdiag_record::{Cure, Reason};
use vdiag_trace::Tracer;

use super::lifecycle::Lifecycle;
use super::pool::External;
use super::{Notice, Observation, ServerPool, ServerSession, SessionEvent};
use crate::client::Client;
use crate::{Error, ServerConfig};

impl ServerPool {
    /// Starts or resets the server. `name` names its log. The session must be closed, which heals a running server.
    ///
    /// With a `tracer`, that is loaded into the server, and each step has its trace. If the server cannot be had, the
    /// error is all that was observed of it.
    pub fn open<'a>(
        &'a mut self,
        config: &ServerConfig,
        tracer: Option<&'a Tracer>,
        name: &str,
        notify: &'a mut dyn FnMut(SessionEvent),
    ) -> Result<ServerSession<'a>, Box<Observation>> {
        notify(SessionEvent::Starting);
        let resets = !self.leaves_resets_to_its_caller;
        let lifecycle = Lifecycle::new(self, config, tracer, name);
        let mut lifecycle =
            lifecycle.map_err(|error| Observation { stopped_by: Some(error), ..Observation::default() })?;
        let earlier = lifecycle.pool.external.get(&lifecycle.record.url).cloned();
        let to_clear = earlier.as_ref().filter(|earlier| resets && !earlier.is_fresh);
        let client = match connect(&mut lifecycle, to_clear) {
            Ok(client) => client,
            Err(error) => return Err(lifecycle.end(Some(error)).into()),
        };

        let cure = client.cure();
        let can_be_reset = config.program.is_some() || !config.reset.is_empty() || !config.before.is_empty();
        if !can_be_reset && cure != Some(Cure::Unload) {
            notify(SessionEvent::Notice(Notice::MayPoison { url: lifecycle.record.url.clone(), cure }));
        }
        let mut session = ServerSession::new(lifecycle, client, tracer, notify);
        if !resets && let Some(External { client: Some(client), has_garbled, .. }) = earlier {
            session.client.exposure = client.exposure;
            session.has_garbled = has_garbled;
        }
        Ok(session)
    }
}

/// A running server is first cleared of what the `earlier` session left in it.
fn connect(lifecycle: &mut Lifecycle, earlier: Option<&External>) -> Result<Client, Error> {
    let may_be_starting = match lifecycle.config.program.clone() {
        Some(program) => lifecycle.start(&program).map(|()| true)?,
        None => clear(lifecycle, earlier)?,
    };
    let client = lifecycle.connect(if may_be_starting { Duration::MAX } else { Duration::ZERO })?;
    let is_resumed = earlier.is_some_and(|earlier| earlier.client.is_none());
    if is_resumed && lifecycle.config.reset.is_empty() {
        client.unload();
    }
    Ok(client)
}

/// Returns whether the server may be restarting.
fn clear(lifecycle: &Lifecycle, earlier: Option<&External>) -> Result<bool, Error> {
    let ServerConfig { reset, before, .. } = &lifecycle.config;
    let by_command = earlier.is_some() && !reset.is_empty();
    if by_command {
        lifecycle.run_all(reset)?;
    } else if let Some(External { client: Some(client), broken, .. }) = earlier {
        let is_unloaded = client.unload();
        if broken.is_some() && !is_unloaded && before.is_empty() {
            return Err(Error::NotReady(Reason::LeftBroken));
        }
    }
    lifecycle.run_all(before)?;
    Ok(by_command || !before.is_empty())
}
