//! Sends a request once, and passes its reply on as far as that has been cleared.

use std::sync::Once;

use http_body_util::BodyExt;
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderValue};
use tokio::time::Instant;
use vdiag_record::guard::Handling;
use vdiag_record::{Outcome, Reason, Warning};
use vdiag_reply::{Alarm, Flow, Patience, ReplyWatch};

use crate::caller::{AnyBody, Caller, whole};
use crate::chat::Chat;
use crate::compression::Unpacker;
use crate::keep_alive::is_a_keep_alive;
use crate::ledger::Notice;
use crate::limits;
use crate::proxy::Proxy;
use crate::upstream::{has_the_type, in_words};

/// What the caller holds of the reply has not been passed on.
pub(crate) struct Failure {
    pub(crate) alarm: Alarm,
    /// Whether the body came to its end.
    pub(crate) is_whole: bool,
    /// Whether what is held is an error of the server's, and no garbage.
    pub(crate) is_the_servers_error: bool,
    /// Whether more patience might have seen it end well.
    pub(crate) was_stopped_early: bool,
}

struct Relay<'a> {
    proxy: &'a Proxy,
    caller: &'a mut Caller,
    /// It stays `None` for a reply that cannot be read.
    watch: Option<ReplyWatch>,
    /// When the server last sent more than a keep-alive.
    last_heard: Instant,
}

pub(crate) async fn exchange(
    proxy: &Proxy,
    chat: &Chat,
    caller: &mut Caller,
    patience: Patience,
) -> Result<Handling, Failure> {
    let hangs_up = caller.hangs_up();
    let mut relay = Relay { proxy, caller, watch: None, last_heard: Instant::now() };
    let relayed = tokio::select! {
        relayed = relay.run(chat, patience) => Some(relayed),
        () = hangs_up => None,
    };
    let Relay { watch, last_heard, .. } = relay;
    match relayed {
        Some(Ok(())) => {}
        Some(Err(_)) if watch.as_ref().is_some_and(ReplyWatch::is_closed) => {}
        Some(Err(alarm)) => {
            return Err(Failure { alarm, is_whole: false, is_the_servers_error: false, was_stopped_early: false });
        }
        // Many clients hang up as soon as they have the last message.
        None if watch.as_ref().is_some_and(ReplyWatch::is_complete) => {}
        None => {
            proxy.silence.add(last_heard.elapsed());
            return Ok(Handling::Cancelled);
        }
    }
    let Some(mut watch) = watch else { return Ok(Handling::NotJudged) };
    let outcome = match watch.end() {
        Ok(outcome) => outcome,
        Err(alarm) if alarm.outcome == Outcome::Empty && chat.asks_for_a_few_tokens() => alarm.outcome,
        Err(alarm) => {
            let is_the_servers_error = watch.has_an_error() && !alarm.outcome.is_garbage();
            let was_stopped_early = watch.was_stopped_early();
            return Err(Failure { alarm, is_whole: true, is_the_servers_error, was_stopped_early });
        }
    };
    caller.pass_all();
    Ok(if outcome == Outcome::Healthy { Handling::Healthy } else { Handling::NotJudged })
}

fn crash(why: Reason) -> Alarm {
    Alarm::sure(Outcome::Crash, why)
}

impl Relay<'_> {
    async fn run(&mut self, chat: &Chat, patience: Patience) -> Result<(), Alarm> {
        let mut request = chat.head.clone();
        if let Some(accepted) = request.headers.get_mut(ACCEPT_ENCODING) {
            *accepted = HeaderValue::from_static("identity");
        }
        let sent = self.proxy.upstream.send(request, whole(chat.body.clone()));
        let (mut head, body) = self.unless_silent(sent).await?.map_err(crash)?.into_parts();

        let has_events = has_the_type(&head.headers, "event-stream");
        let unpacker = Unpacker::of(&head.headers);
        if unpacker.is_some() {
            let is_a_stream = has_events || has_the_type(&head.headers, "ndjson");
            self.watch = Some(ReplyWatch::new(head.status.as_u16(), is_a_stream, patience));
            if head.headers.remove(CONTENT_ENCODING).is_some() || is_a_stream {
                head.headers.remove(CONTENT_LENGTH);
            }
        } else {
            static ONCE: Once = Once::new();

            ONCE.call_once(|| self.proxy.ledger.tell(Notice::Warning(Warning::UnreadableCompression)));
        }
        let passes_keep_alives = has_events && head.status.is_success();
        self.caller.hold_head(head);
        self.relay_the_body(body, unpacker.unwrap_or(Unpacker::Plain), passes_keep_alives).await
    }

    async fn relay_the_body(
        &mut self,
        mut body: AnyBody,
        mut unpacker: Unpacker,
        passes_keep_alives: bool,
    ) -> Result<(), Alarm> {
        let passes_at_once = self.proxy.observes || self.watch.is_none();
        let mut length = 0;
        let mut is_between_lines = true;
        loop {
            if passes_at_once {
                self.caller.pass_all();
            }
            let Some(frame) = self.unless_silent(body.frame()).await? else { return Ok(()) };
            let frame = frame.map_err(|error| crash(Reason::ConnectionBroke.quoting(in_words(&error))))?;
            let bytes = unpacker.unpack(frame.into_data().unwrap_or_default());
            let bytes = bytes.map_err(|error| crash(Reason::NotUnpacked.quoting(error.to_string())))?;
            length += bytes.len();
            if length > limits::BODY_BYTES {
                return Err(Alarm::sure(Outcome::Loop, Reason::ReplyTooLarge { mebibytes: limits::BODY_BYTES >> 20 }));
            }
            if !is_between_lines || !is_a_keep_alive(&bytes) {
                self.last_heard = Instant::now();
                self.proxy.silence.end();
                is_between_lines = bytes.ends_with(b"\n");
            } else if passes_keep_alives && !passes_at_once && !bytes.trim_ascii().is_empty() {
                self.caller.pass_a_keep_alive(&bytes);
                continue;
            }
            if self.take(&bytes, passes_at_once) == Flow::Stop {
                return Ok(());
            }
        }
    }

    fn take(&mut self, bytes: &[u8], passes_at_once: bool) -> Flow {
        let mut flow = Flow::Hold;
        if let Some(watch) = &mut self.watch {
            flow = watch.feed(bytes);
            if passes_at_once {
                flow = Flow::Hold;
            } else if self.proxy.healer.is_waiting_to_heal() && watch.stop_any_run() {
                flow = Flow::Stop;
            }
        }
        if flow == Flow::PassEarlier {
            self.caller.pass_lines();
        }
        self.caller.hold(bytes);
        if flow == Flow::Pass {
            self.caller.pass_lines();
        }
        flow
    }

    async fn unless_silent<T>(&self, work: impl Future<Output = T>) -> Result<T, Alarm> {
        if self.proxy.observes {
            return Ok(work.await);
        }
        let limit = self.proxy.longest_silence;
        let silent = |_| Alarm::sure(Outcome::Hang, Reason::ServerSilent { limit });
        tokio::time::timeout_at(self.last_heard + limit, work).await.map_err(silent)
    }
}
