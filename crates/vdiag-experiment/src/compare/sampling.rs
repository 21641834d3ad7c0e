//! Takes the questions to one server, and brings back its side of the comparison.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use vdiag_probe::{ChatRequest, ServerConfig, ServerPool, ServerSession, SessionEvent};
use vdiag_record::comparison::{Continuation, Sample, Side};
use vdiag_record::{Outcome, Reason, Reply, SettingChange, SettingId, Step, Warning, Worded};
use vdiag_trace::{Fingerprints, Tracer};

use super::distance;
use super::questions::Question;
use crate::changed::config_with;
use crate::deadline::Deadline;
use crate::weights::checkpoint_folder;

/// A stretch of a reply that is shorter is not worth another pass over the prompt.
const SHORTEST_STRETCH: usize = 6;

pub(super) struct Errand<'a> {
    pub(super) config: &'a ServerConfig,
    pub(super) change: &'a SettingChange,
    pub(super) questions: &'a [Question],
    /// The side whose replies give the starts to go on from. Without one, its own do.
    pub(super) guide: Option<&'a Side>,
    /// Whether to note its weights and its template, and to repeat a request.
    pub(super) is_thorough: bool,
    /// Whether this side or a later one has other options, which must then reach the server.
    pub(super) needs_options: bool,
    pub(super) tracer: Option<&'a Tracer>,
    pub(super) time: Duration,
    /// It names the log.
    pub(super) name: String,
}

#[derive(Default)]
pub(super) struct Sampled {
    pub(super) side: Side,
    pub(super) files: Vec<PathBuf>,
    pub(super) warnings: Vec<Warning>,
    /// For each sample, if it was traced.
    pub(super) fingerprints: Vec<Fingerprints>,
}

/// It ends early when its time is over, or when the pool's interrupt is raised.
pub(super) fn sample(pool: &mut ServerPool, errand: &Errand, notify: &mut dyn FnMut(SessionEvent)) -> Sampled {
    let started = Instant::now();
    let deadline = Deadline::new(errand.time, &pool.interrupt);
    let interrupt = std::mem::replace(&mut pool.interrupt, deadline.interrupt.clone());
    pool.unloads_after_a_session = !errand.change.options.is_empty();
    let mut sampled = Sampled::default();
    let observation = match pool.open(&config_with(errand.config, errand.change), errand.tracer, &errand.name, notify) {
        Ok(mut session) => {
            let ended = ask_all(&mut session, errand, &mut sampled);
            session.close(ended)
        }
        Err(unopened) => *unopened,
    };
    pool.interrupt = interrupt;
    pool.unloads_after_a_session = false;

    let secrets = &observation.secrets;
    let side = &mut sampled.side;
    let reason = observation.stopped_by.map(|error| match error {
        vdiag_probe::Error::Interrupted if !pool.interrupt.is_raised() => {
            Reason::OutOfItsTime { seconds: errand.time.as_secs() }
        }
        other => other.reason(),
    });
    side.error = secrets.hide_in_reason(&reason.map(Worded::from));
    side.server = observation.server;
    side.logged = observation.log.settings;
    if side.server.gpu_share == Some(0.0) {
        side.logged.entry(SettingId::GpuLayers).or_insert("0".into());
    }
    side.seconds = started.elapsed().as_secs_f64();
    secrets.hide_in_server(&mut side.server);
    side.rendered_prompt = side.rendered_prompt.as_deref().map(|prompt| secrets.hide(prompt));
    for sample in side.samples.iter_mut().chain(&mut side.repeat) {
        secrets.hide_in_step(&mut sample.step);
        if sample.step.tokens.is_empty() {
            sample.continuations.clear();
        }
    }
    sampled
        .warnings
        .extend(observation.warnings.into_iter().filter(|warning| *warning != Warning::VariablesNotChecked));
    sampled
}

fn ask_all(session: &mut ServerSession, errand: &Errand, sampled: &mut Sampled) -> Result<(), vdiag_probe::Error> {
    let with_the_options = |question: &Question| {
        let mut request = question.request.clone();
        if errand.needs_options && session.adapter().ignores_options_of(&request) {
            sampled.warnings.push(Warning::SentAsAPlainChat);
            request = request.as_a_chat();
        }
        request.options.extend(errand.change.options.clone());
        if question.answer.is_some() {
            let adapter = session.adapter();
            for (name, value) in adapter.option_against_thinking().into_iter().chain(adapter.option_against_penalties())
            {
                request.options.entry(name.into()).or_insert(value);
            }
        }
        request
    };
    let requests: Vec<ChatRequest> = errand.questions.iter().map(with_the_options).collect();
    let Some(first) = requests.first() else { return Ok(()) };
    session.load(first)?;
    let side = &mut sampled.side;
    if errand.is_thorough {
        let weights = session.served_weights();
        let folder = weights.checkpoint.and_then(|name| checkpoint_folder(&name, errand.config.command()));
        sampled.files = folder.map_or(weights.files, |folder| safetensors_in(&folder));
        side.weights_bytes = weights.bytes;
        side.is_quantized = weights.is_quantized;
        side.rendered_prompt = session.render_prompt(&first.plain_text_control());
    }
    for (question, request) in errand.questions.iter().zip(&requests) {
        if question.has_an_image() && question.answer.is_none() {
            session.require_vision()?;
        } else if question.has_an_image() && session.is_text_only() {
            continue;
        }
        let sample = ask(session, question, request)?;
        sampled.fingerprints.extend(errand.tracer.map(Tracer::take_fingerprints));
        if sample.step.reply.as_ref().is_some_and(Reply::was_mostly_cached) {
            sampled.warnings.push(Warning::CachesStayOn);
        }
        let has_died = sample.step.outcome == Outcome::Hang
            || sample.step.why().has(&|reason| matches!(reason, Reason::ServerDown | Reason::ConnectionBroke));
        let is_worth_repeating = errand.is_thorough && side.repeat.is_none() && !sample.step.tokens.is_empty();
        // It is kept even if the time runs out in what follows.
        side.samples.push(sample);
        if has_died {
            return Err(vdiag_probe::Error::NotReady(Reason::OrdinaryRequestFailed));
        } else if is_worth_repeating {
            side.repeat = Some(ask(session, question, request)?);
        }
        go_on(session, request, side.samples.last_mut().expect("it has just been added"), errand.guide)?;
    }
    Ok(())
}

fn ask(session: &mut ServerSession, question: &Question, request: &ChatRequest) -> Result<Sample, vdiag_probe::Error> {
    let mut step = session.sample(request)?;
    let lacks =
        |answer: &&str| step.reply.as_ref().is_some_and(|reply| !reply.answer().to_lowercase().contains(answer));
    if let Some(answer) = question.answer.filter(lacks)
        && step.outcome == Outcome::Healthy
    {
        step.overrule(Outcome::WrongAnswer, Reason::LacksTheAnswer { expected: format!("{answer:?}") });
    }
    Ok(Sample { key: question.key.clone(), is_built_in: question.answer.is_some(), step, continuations: Vec::new() })
}

/// The first side goes on from places in its own reply. A later one does so only where it has parted from that.
fn go_on(
    session: &mut ServerSession,
    request: &ChatRequest,
    sample: &mut Sample,
    guide: Option<&Side>,
) -> Result<(), vdiag_probe::Error> {
    let Some(prompt_tokens) = sample.step.reply.as_ref().and_then(|reply| reply.prompt_tokens) else { return Ok(()) };
    let guide = guide.and_then(|guide| guide.sample(&sample.key));
    let starts = match guide {
        _ if sample.step.tokens.is_empty() || sample.is_broken() || request.constraint().is_some() => Vec::new(),
        Some(guide) => {
            guide.continuations.iter().map(|own| (own.given.clone(), own.position, own.tokens.len())).collect()
        }

        None => starts_in(&sample.step, if sample.is_built_in { 2 } else { 3 }),
    };
    for (given, position, length) in starts {
        if guide.is_some_and(|guide| distance::between(guide, sample).distances.len() > position) {
            continue;
        }
        let Some(tokens) = session.sample_after(request, (&given, position), length as u32, prompt_tokens)? else {
            break;
        };
        sample.continuations.push(Continuation { given, position, tokens });
    }
    Ok(())
}

/// Cuts a reply into so many `stretches`. For each but the first it gives the text before it, its place and its length.
fn starts_in(step: &Step, stretches: usize) -> Vec<(String, usize, usize)> {
    let tokens = &step.tokens;
    let Some(reply) = step.reply.as_ref().filter(|reply| !reply.has_thought() && reply.tool_calls.is_empty()) else {
        return Vec::new();
    };
    let stretches = stretches.min(tokens.len() / SHORTEST_STRETCH);
    let before = |place: usize| -> String { tokens[..place].iter().map(|token| token.token.as_str()).collect() };
    // Templates trim a message, and a word that is cut would get other tokens.
    let is_between_words = |&place: &usize| {
        !tokens[place - 1].token.ends_with(char::is_whitespace)
            && !tokens[place].token.starts_with(|c: char| c.is_ascii_alphanumeric())
    };
    let near =
        |stretch: usize| (stretch * tokens.len() / stretches..).take(SHORTEST_STRETCH / 2).find(is_between_words);
    let mut places: Vec<usize> = (1..stretches).filter_map(near).collect();
    places.retain(|&place| reply.text.trim_start().starts_with(before(place).trim_start()));
    let ends = places.iter().skip(1).copied().chain([tokens.len()]);
    places.iter().zip(ends).map(|(&place, end)| (before(place), place, end - place)).collect()
}

fn safetensors_in(folder: &Path) -> Vec<PathBuf> {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|ending| ending == "safetensors")).collect()
}
