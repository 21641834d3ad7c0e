//! Sends every image below a folder to a server, and blames none for what an earlier one left behind.

use serde_json::json;
use vdiag_image::ImageFile;
use vdiag_predict::{Examiner, Notify, ScanOptions, why_unreadable};
use vdiag_probe::{ChatImage, ChatRequest, Observation, ServerPool, ServerSession, SessionEvent};
use vdiag_process::Secrets;
use vdiag_record::{FaultKind, Outcome, Reason, Request, Role, Scan, Scanned, Step, Warning, Worded};
use vdiag_trace::{Checks, Tracer};

use crate::job::key_of;
use crate::requests::names::{GOOD, SUSPECT};
use crate::runner::has_run_an_encoder;
use crate::script::SHORT_REPLY;
use crate::sending::controls::{self, ready_to_send, send_aside};
use crate::sending::{ocr, warnings};
use crate::{Error, Probe, RunOptions, TraceOptions, unless_raised};

/// The probe's own suspects and sequence are not used. If it is traced, a peak from `margin` of the f16 maximum on is marginal.
pub fn scan_server(
    probe: &Probe,
    scan: &ScanOptions,
    margin: f32,
    options: &RunOptions,
    notify: &mut Notify,
    tell: &mut dyn FnMut(SessionEvent),
) -> Result<Scan, Error> {
    let config = probe.config()?;
    let (builder, mut reader) = probe.requests.read()?;
    if !builder.defaults.expect.is_empty() {
        return Err(Error::Invalid("each page of a scan has its own answer, so it takes no --expect".into()));
    }
    let secrets = config.secrets();
    let mut servers = ServerPool::new(&options.out, &options.interrupt);
    let files = servers.files_of(&config);
    // A scan asks which images overflow, and a wrong kernel is none's fault.
    let start = |trace: &TraceOptions| TraceOptions { checks: Checks::Off, ..trace.clone() }.start(&options.out);
    let tracer = probe.trace.as_ref().map(start).transpose();
    let tracer = tracer.map_err(|error| Error::Untestable(error.to_string()))?;
    let untestable = |observation: Observation| match observation.stopped_by {
        Some(error) if !options.interrupt.is_raised() => Error::Untestable(secrets.hide(&error.to_string())),
        _ => Error::Interrupted,
    };

    let mut session = servers.open(&config, tracer.as_ref(), "scan", tell).map_err(|unopened| untestable(*unopened))?;
    let mut server = session.server().clone();
    let tracing = probe.trace.as_ref().map(TraceOptions::record);
    let good = builder.images[GOOD].clone();
    // The address is left out, since each shard may have a server of its own.
    let model = server.model.as_deref().map(|name| name.trim_end_matches(":latest"));
    let key = json!([server.kind, server.version, model, builder.defaults, good.sha256, tracing, margin]);
    secrets.hide_in_server(&mut server);
    let mut examiner = ServerExaminer {
        settings: key_of(&json!([probe.command, files, session.model_digest()]).to_string()),
        session: &mut session,
        secrets: &secrets,
        defaults: &builder.defaults,
        good,
        margin,
        blank: Scan { key: key_of(&key.to_string()), server: Some(server), tracing, ..Scan::default() },
        unchecked: None,
        is_halted: false,
    };
    if let Err(error) = examiner.start() {
        return Err(untestable(session.close(Err(error))));
    }
    let scanned = vdiag_predict::scan(examiner, scan, &mut |event| {
        notify(event)?;
        unless_raised(&options.interrupt)
    });
    // No good image has followed the last page of a scan that is cut short, as by a full disk.
    let observation = session.close(if scanned.is_ok() { Ok(()) } else { Err(vdiag_probe::Error::Interrupted) });
    let mut result = scanned?;
    let mut server = observation.server;
    let mut warnings =
        [reader.take_warnings(), observation.warnings, warnings::about_the_server(&server, &[], &observation.log)]
            .concat();
    warnings.extend(tracer.as_ref().and_then(what_the_trace_lacks));
    result.warnings = warnings.into_iter().map(Worded::from).collect();
    secrets.hide_in_warnings(&mut result.warnings);
    result.left_broken = servers.left_broken();
    result.left_broken.iter_mut().chain([&mut server]).for_each(|server| secrets.hide_in_server(server));
    result.server = Some(server);
    Ok(result)
}

fn what_the_trace_lacks(tracer: &Tracer) -> Option<Warning> {
    match tracer.check() {
        Err(error) => Some(Warning::PagesNotTraced { error: error.to_string() }),
        Ok(()) => tracer.gap_in_the_emulation().map(|gap| Warning::EmulationIncomplete { gap }),
    }
}

struct ServerExaminer<'a, 'session> {
    session: &'a mut ServerSession<'session>,
    secrets: &'a Secrets,
    defaults: &'a Request,
    good: ChatImage,
    margin: f32,
    blank: Scan,
    settings: String,
    /// The last page, if no good image has followed it.
    unchecked: Option<ChatRequest>,
    is_halted: bool,
}

type Sent<T> = Result<T, vdiag_probe::Error>;

impl ServerExaminer<'_, '_> {
    fn request(&self, role: Role, image: ChatImage) -> ChatRequest {
        let Request { prompt, max_tokens, options, .. } = self.defaults;
        let (name, limit) =
            if role == Role::Suspect { (SUSPECT, *max_tokens) } else { (GOOD, SHORT_REPLY.min(*max_tokens)) };
        let mut request = ChatRequest::new(name, Some(image), prompt, limit);
        request.role = role;
        request.options = options.clone();
        request.send.may_ask_again = true;
        request
    }

    fn control(&self) -> ChatRequest {
        self.request(Role::Control, self.good.clone())
    }

    /// A good image, no larger than the `page` before it.
    fn send_good(&mut self, page: Option<&ChatRequest>) -> Sent<Step> {
        let requests: Vec<ChatRequest> = page.cloned().into_iter().chain([self.control()]).collect();
        send_aside(self.session, &ready_to_send(&requests, requests.len() - 1)?)
    }

    /// The error says why the server does not answer a good image.
    fn start(&mut self) -> Sent<()> {
        let control = self.control();
        self.session.require_vision()?;
        self.session.load(&control)?;
        let step = self.send_good(None)?;
        if ocr::found_no_text(&control, &step) && ocr::reads_text(self.session, &control)? {
            self.good = ChatImage::line_of_text()?;
        } else if step.outcome != Outcome::Healthy && !(step.outcome.is_failure() && self.heal()?) {
            return Err(vdiag_probe::Error::NotReady(Reason::GoodImageFails { reason: step.why().into() }));
        }
        Ok(())
    }

    /// Resets the server. If it fails even so, the scan is halted.
    fn heal(&mut self) -> Sent<bool> {
        let control = self.control();
        self.is_halted =
            !(controls::reset(self.session, &control)? && self.send_good(None)?.outcome == Outcome::Healthy);
        Ok(!self.is_halted)
    }

    /// Whether a good image fails after `page`. Then the server is healed, if that can be done.
    fn is_poisoned_after(&mut self, page: &ChatRequest) -> Sent<Option<bool>> {
        let good = self.send_good(Some(page))?;
        let is_poisoned = has_failed(&good);
        if is_poisoned {
            self.heal()?;
        } else if !self.session.is_own() {
            // The next page may get another slot than the good image has.
            self.session.clear_leftovers();
        }
        Ok((good.outcome != Outcome::NotMeasured).then_some(is_poisoned))
    }

    /// Sends `page`, which was answered well, to a clean server, to see whether it breaks that for the next request.
    fn check_again(&mut self, page: &ChatRequest, row: &mut Scanned) -> Sent<()> {
        send_aside(self.session, page)?;
        row.poisons = self.is_poisoned_after(page)?;
        Ok(())
    }

    fn try_page(&mut self, image: &ImageFile, previous: Option<&mut Scanned>) -> Sent<Scanned> {
        let page = match ChatImage::new("a page", image) {
            Ok(page) => self.request(Role::Suspect, page),
            Err(error) => {
                return Ok(Scanned {
                    sha256: Some(image.sha256()),
                    error: Some(why_unreadable(&error)),
                    ..Scanned::default()
                });
            }
        };
        let earlier = self.unchecked.take();
        let mut step = self.send_page(&page)?;
        if !has_failed(&step) && step.fault().is_none() {
            self.unchecked = Some(page.clone()).filter(|_| step.outcome == Outcome::Healthy);
            return Ok(self.row(&page, step, None));
        }
        let mut poisons = self.is_poisoned_after(&page)?;
        if poisons != Some(true) || self.is_halted {
            return Ok(self.row(&page, step, poisons));
        }

        // Something before this page may have broken the server, so only a clean one can blame it.
        step = self.send_page(&page)?;
        poisons = self.is_poisoned_after(&page)?;
        if !has_failed(&step) && poisons != Some(true) {
            step.reason = Some(Reason::BrokenByAnother.into());
            if let Some((earlier, row)) = earlier.zip(previous).filter(|_| !self.is_halted) {
                self.check_again(&earlier, row)?;
            }
        }
        Ok(self.row(&page, step, poisons))
    }

    fn send_page(&mut self, page: &ChatRequest) -> Sent<Step> {
        let mut step = send_aside(self.session, page)?;
        let has_stopped = step.reply.as_ref().is_some_and(|reply| !reply.was_cut());
        if step.outcome == Outcome::Empty && has_stopped && page.images().all(is_blank) {
            self.session.mark_as_working();
            step.overrule(Outcome::Healthy, Reason::BlankPage);
        }
        Ok(step)
    }

    fn row(&self, page: &ChatRequest, step: Step, poisons: Option<bool>) -> Scanned {
        let image = page.images().next().expect("a page is an image");
        let is_measured = step.outcome != Outcome::NotMeasured;
        let reason = self.secrets.hide_in_reason(&step.reason);
        // The peaks of the language model alone say nothing about the page.
        let trace =
            step.trace.as_ref().filter(|_| is_measured && (has_run_an_encoder(&step) || step.fault().is_some()));
        Scanned {
            sha256: is_measured.then(|| image.sha256.clone()),
            size: Some([image.size.width, image.size.height]),
            risk: trace.map(|trace| trace.risk(self.margin)).unwrap_or_default(),
            error: reason.clone().filter(|_| !is_measured),
            reason: reason.filter(|_| is_measured),
            outcome: Some(step.outcome),
            poisons,
            ..Scanned::default()
        }
    }
}

/// A reply may read well although it was computed from what an earlier request left behind.
fn has_failed(step: &Step) -> bool {
    step.outcome.is_failure() || step.fault().is_some_and(|fault| fault.kind == FaultKind::StaleCache)
}

fn is_blank(image: &ChatImage) -> bool {
    let pixels = image.file().and_then(|file| file.decode());
    pixels.is_ok_and(|pixels| pixels.pixels().all(|pixel| *pixel == pixels[(0, 0)]))
}

/// Only an interrupt ends a request with an error.
fn stopped(_: vdiag_probe::Error) -> vdiag_predict::Error {
    vdiag_tower::Error::Stopped.into()
}

impl Examiner for ServerExaminer<'_, '_> {
    fn blank_result(&self) -> Scan {
        self.blank.clone()
    }

    fn settings(&self) -> Option<String> {
        Some(self.settings.clone())
    }

    fn examine(&mut self, image: &ImageFile, previous: Option<&mut Scanned>) -> Result<Scanned, vdiag_predict::Error> {
        self.try_page(image, previous).map_err(stopped)
    }

    fn halted(&self) -> Option<Scanned> {
        let row = || Scanned {
            outcome: Some(Outcome::NotMeasured),
            error: Some(Reason::StaysBroken.into()),
            ..Scanned::default()
        };
        self.is_halted.then(row)
    }

    /// The last page has no other after it that would show a broken server.
    fn finish(&mut self, previous: &mut Scanned) -> Result<(), vdiag_predict::Error> {
        let Some(page) = self.unchecked.take() else { return Ok(()) };
        previous.poisons = self.is_poisoned_after(&page).map_err(stopped)?;
        if previous.poisons == Some(true) && !self.is_halted {
            self.check_again(&page, previous).map_err(stopped)?;
        }
        Ok(())
    }
}
