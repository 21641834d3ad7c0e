//! Sends a chat request once, and passes its reply on as far as that has been cleared.

use std::sync::Once;
use std::time::Instant;

use http_body_util::BodyExt;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName};
use vdiag_probe::{Alarm, Flow, ReplyWatch};
use vdiag_record::Outcome;
use vdiag_record::guard::Handling;

use crate::caller::{Caller, whole};
use crate::chat::Chat;
use crate::ledger::Notice;
use crate::limits;
use crate::proxy::Proxy;
use crate::upstream::in_words;

/// What the caller holds of the reply has not been passed on.
pub(crate) struct Failure {
    pub(crate) alarm: Alarm,
    /// Whether the body came to its end.
    pub(crate) is_whole: bool,
    /// Whether what is held is an error of the server's, and no garbage.
    pub(crate) is_the_servers_error: bool,
}

pub(crate) async fn exchange(proxy: &Proxy, chat: &Chat, caller: &mut Caller) -> Result<Handling, Failure> {
    let (mut watch, hangs_up) = (None, caller.hangs_up());
    let mut last_heard = Instant::now();
    let relayed = tokio::select! {
        relayed = relay(proxy, chat, caller, &mut watch, &mut last_heard) => Some(relayed),
        () = hangs_up => None,
    };
    match relayed {
        Some(Ok(())) => {}
        Some(Err(_)) if watch.as_ref().is_some_and(ReplyWatch::is_closed) => {}
        Some(Err(alarm)) => return Err(Failure { alarm, is_whole: false, is_the_servers_error: false }),
        // Many clients hang up as soon as they have the last message.
        None if watch.as_ref().is_some_and(ReplyWatch::is_complete) => {}
        None => {
            proxy.silence.add(last_heard.elapsed());
            return Ok(Handling::Cancelled);
        }
    }
    let Some(mut watch) = watch else { return Ok(Handling::NotJudged) };
    match watch.end() {
        Ok(outcome) => {
            caller.pass_all();
            Ok(if outcome == Outcome::Healthy { Handling::Healthy } else { Handling::NotJudged })
        }
        Err(alarm) => {
            let is_the_servers_error = watch.has_an_error() && !alarm.outcome.is_garbage();
            Err(Failure { alarm, is_whole: true, is_the_servers_error })
        }
    }
}

fn header_has(headers: &HeaderMap, name: HeaderName, words: &[&str]) -> bool {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.map(str::to_lowercase).any(|value| words.iter().any(|word| value.contains(word)))
}

/// `watch` stays `None` for a reply that cannot be read.
async fn relay(
    proxy: &Proxy,
    chat: &Chat,
    caller: &mut Caller,
    watch: &mut Option<ReplyWatch>,
    last_heard: &mut Instant,
) -> Result<(), Alarm> {
    let crash = |why: String| Alarm::sure(Outcome::Crash, why);
    let sent = proxy.upstream.send(chat.head.clone(), whole(chat.body.clone()));
    let (head, mut body) = unless_silent(proxy, sent).await?.map_err(crash)?.into_parts();
    if header_has(&head.headers, CONTENT_ENCODING, &["gzip", "br", "zstd", "deflate"]) {
        static ONCE: Once = Once::new();
        let warning = "The server compresses its replies, so they are passed on without being judged.";
        ONCE.call_once(|| proxy.ledger.tell(Notice::Warning(warning.into())));
    } else {
        let is_a_stream = header_has(&head.headers, CONTENT_TYPE, &["event-stream", "ndjson"]);
        *watch = Some(ReplyWatch::new(head.status.as_u16(), is_a_stream));
    }
    caller.hold_head(head);
    let passes_at_once = proxy.observes || watch.is_none();
    let mut length = 0;
    loop {
        if passes_at_once {
            caller.pass_all();
        }
        let Some(frame) = unless_silent(proxy, body.frame()).await? else { return Ok(()) };
        let frame = frame.map_err(|error| crash(format!("the connection broke ({})", in_words(&error))))?;
        let bytes = frame.into_data().unwrap_or_default();
        length += bytes.len();
        *last_heard = Instant::now();
        proxy.silence.end();
        if length > limits::BODY_BYTES {
            return Err(Alarm::sure(Outcome::Loop, format!("the reply is over {} MiB", limits::BODY_BYTES >> 20)));
        }
        let flow = watch.as_mut().map(|watch| watch.feed(&bytes)).filter(|_| !passes_at_once);
        if flow == Some(Flow::PassEarlier) {
            caller.pass_lines();
        }
        caller.hold(&bytes);
        match flow {
            Some(Flow::Pass) => caller.pass_lines(),
            Some(Flow::Stop) => return Ok(()),
            _ => {}
        }
    }
}

async fn unless_silent<T>(proxy: &Proxy, work: impl Future<Output = T>) -> Result<T, Alarm> {
    if proxy.observes {
        return Ok(work.await);
    }
    let limit = proxy.longest_silence;
    let silent = |_| Alarm::sure(Outcome::Hang, format!("the server was silent for {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(silent)
}
