//! Counts what became of each request, and tells of each incident.

use std::fmt::Write;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use jiff::Timestamp;
use vdiag_process::Secrets;
use vdiag_record::guard::{GuardRun, Handling, Incident};
use vdiag_record::{VariantArray, Warning};

use crate::chat::Chat;
use crate::evidence::Evidence;
use crate::traffic::Load;

/// A client names the model and the route, and a server gives the reason.
const LONGEST_TEXT: usize = 400;

pub enum Notice {
    Incident(Incident),
    Warning(Warning),
}

pub(crate) struct Ledger {
    run: Mutex<GuardRun>,
    started: Instant,
    evidence: Arc<Mutex<Evidence>>,
    secrets: Secrets,
    notices: SyncSender<Notice>,
}

impl Ledger {
    pub(crate) fn new(run: GuardRun, evidence: Evidence, secrets: Secrets, notices: SyncSender<Notice>) -> Self {
        Self { run: run.into(), started: Instant::now(), evidence: Arc::new(evidence.into()), secrets, notices }
    }

    fn run(&self) -> MutexGuard<'_, GuardRun> {
        self.run.lock().expect("nothing panics under this lock")
    }

    pub(crate) fn record(&self) -> GuardRun {
        GuardRun { seconds: self.started.elapsed().as_secs_f64(), ..self.run().clone() }
    }

    pub(crate) fn count(&self, handling: Handling) {
        *self.run().counts.entry(handling).or_default() += 1;
    }

    pub(crate) fn count_a_reset(&self) {
        self.run().resets += 1;
    }

    pub(crate) fn resets(&self) -> u64 {
        self.run().resets
    }

    /// It is dropped if nobody has read the earlier ones. The journal has every incident.
    pub(crate) fn tell(&self, notice: Notice) {
        _ = self.notices.try_send(notice);
    }

    /// Numbers `incident`, and saves it with its request, unless that was only a victim or is saved already.
    pub(crate) async fn add(&self, chat: &Chat, mut incident: Incident) -> Incident {
        let secrets = Vec::from_iter(chat.secrets().chain([self.secrets.clone()]));
        let safe = |text: &str| secrets.iter().fold(text.to_owned(), |text, secrets| secrets.hide(&text));
        let short = |text: &str| format!("{:.LONGEST_TEXT$}", safe(text));
        incident.time = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        incident.seconds = self.started.elapsed().as_secs_f64();
        (incident.route, incident.model) = (short(chat.head.uri.path()), chat.model().map(short));
        for reason in incident.reason.iter_mut().chain(&mut incident.unhealed) {
            *reason = reason.map_texts(short);
        }
        let is_saved =
            !matches!(incident.handling, Handling::SentAgain | Handling::KnownTrigger | Handling::FalseAlarm);
        let body = is_saved.then(|| {
            let body = String::from_utf8_lossy(&chat.unpacked_body()).into_owned();
            secrets.iter().fold(body, |body, secrets| secrets.hide_in_json(&body))
        });

        let evidence = self.evidence.clone();
        let keep = move || {
            let kept = evidence.lock().expect("nothing panics under this lock").keep(&mut incident, body.as_deref());
            (incident, kept)
        };
        let (incident, kept) = tokio::task::spawn_blocking(keep).await.expect("saving does not panic");
        self.count(incident.handling);
        let mut run = self.run();
        run.incidents.push(incident.clone());
        if run.incidents.len() > GuardRun::MOST_INCIDENTS {
            run.incidents.remove(0);
        }
        self.tell(Notice::Incident(incident.clone()));
        if let Err(error) = kept {
            self.tell(Notice::Warning(Warning::IncidentNotSaved { number: incident.number, error: error.to_string() }));
        }
        incident
    }

    /// In Prometheus's text format.
    pub(crate) fn metrics(&self, load: Load, unhealed: usize) -> String {
        let (run, mut text) = (self.run(), String::new());
        let mut metric = |name: &str, help: &str, values: Vec<(String, u64)>| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = writeln!(text, "# HELP vdiag_guard_{name} {help}\n# TYPE vdiag_guard_{name} {kind}");
            values.iter().for_each(|(labels, value)| _ = writeln!(text, "vdiag_guard_{name}{labels} {value}"));
        };
        let requests =
            Handling::VARIANTS.iter().map(|&one| (format!("{{handling={}}}", serde_json::json!(one)), run.count(one)));
        metric("requests_total", "Chat requests, by what became of them.", requests.collect());
        for (name, help, value) in [
            ("resets_total", "Resets of the server.", run.resets),
            ("requests_in_flight", "Requests at the server.", (load.in_flight + load.passing) as u64),
            ("requests_held", "Requests that wait for the server to be healed.", load.held as u64),
            ("unhealed_models", "Models that could not be healed, whose requests get 503.", unhealed as u64),
        ] {
            metric(name, help, vec![(String::new(), value)]);
        }
        text
    }
}
