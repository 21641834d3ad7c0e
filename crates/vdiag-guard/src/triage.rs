//! Takes a chat request to its end. After a failure it tells a false alarm, a victim and a trigger apart.
//!
//! One failure cannot tell them apart, since an earlier request may have poisoned the server and been answered well.
//! So a request is called a trigger only if it fails again, alone, just after a good request has passed.

use std::sync::Arc;

use hyper::StatusCode;
use vdiag_probe::Sureness;
use vdiag_record::Outcome;
use vdiag_record::guard::{Handling, Incident};

use crate::api::Problem;
use crate::caller::Caller;
use crate::chat::Chat;
use crate::exchange::{Failure, exchange};
use crate::healer::{Healed, Standing};
use crate::proxy::Proxy;

pub(crate) async fn serve(proxy: Arc<Proxy>, chat: Arc<Chat>, caller: Caller) {
    let visit = Visit { proxy: &proxy, chat: &chat, caller, incident: Incident::default(), has_garbled: false };
    if proxy.observes { visit.observe().await } else { visit.guard().await }
}

struct Visit<'a> {
    proxy: &'a Proxy,
    chat: &'a Arc<Chat>,
    caller: Caller,
    /// What is known so far.
    incident: Incident,
    has_garbled: bool,
}

impl Visit<'_> {
    async fn observe(mut self) {
        let _flight = self.proxy.traffic.admit().await;
        match exchange(self.proxy, self.chat, &mut self.caller).await {
            Ok(handling) => self.proxy.ledger.count(handling),
            Err(failure) if failure.alarm.sureness == Sureness::Unsure => self.proxy.ledger.count(Handling::NotJudged),
            Err(failure) => {
                self.note(&failure);
                self.record(Handling::Observed).await;
                if !failure.is_whole {
                    self.caller.break_off(&failure.alarm.reason);
                }
            }
        }
    }

    async fn guard(mut self) {
        let Proxy { traffic, healer, ledger, .. } = self.proxy;
        let flight = loop {
            let flight = tokio::select! {
                admitted = traffic.admit() => admitted,
                () = self.caller.hangs_up() => return ledger.count(Handling::Cancelled),
            };
            match (flight, healer.standing(self.chat)) {
                (Ok(flight), Standing::Trusted) => break flight,
                (Ok(flight), Standing::Doubted) => {
                    let (_trouble, _turn) = (flight.into_trouble(), self.proxy.triage.lock().await);
                    // Either way, the model has a new standing.
                    _ = self.heal().await;
                }
                (Ok(_), Standing::Down(why)) => return self.turn_away(unhealed(&why)),
                (Err(problem), _) => return self.turn_away(problem),
            }
        };
        if let Some(known) = self.proxy.triggers.find(self.chat) {
            return self.refuse_as_known(known).await;
        }

        let breaks_before = healer.breaks();
        let failure = match exchange(self.proxy, self.chat, &mut self.caller).await {
            Ok(Handling::Cancelled) if self.proxy.silence.is_too_long(self.proxy.longest_silence) => {
                let (_trouble, _turn) = (flight.into_trouble(), self.proxy.triage.lock().await);
                return self.look_for_a_hang().await;
            }
            Ok(handling) => return ledger.count(handling),
            Err(failure) => failure,
        };
        let was_alone = flight.is_alone();
        let (_trouble, _turn) = (flight.into_trouble(), self.proxy.triage.lock().await);
        self.note(&failure);
        // NaN and crashes spread to other requests, and a model's own loops do not.
        let may_be_a_victim = !matches!(failure.alarm.outcome, Outcome::Loop | Outcome::Gibberish);
        let may_go_again = !self.caller.has_a_part() && !self.caller.has_hung_up();
        if failure.alarm.sureness != Sureness::Sure || !may_be_a_victim || !may_go_again {
            if let Err(why) = self.heal().await {
                return self.give_up(&failure, why, was_alone).await;
            }
            let was_broken = healer.breaks() > breaks_before;
            if !was_broken && self.is_a_false_alarm(&failure).await {
                return self.pass_after_all(&failure).await;
            } else if !may_go_again || !(was_broken || may_be_a_victim) {
                return self.refuse(&failure).await;
            }
        }
        self.send_again(failure, was_alone).await;
    }

    /// Clients that give up before the guard does would otherwise hide a server that hangs.
    async fn look_for_a_hang(mut self) {
        let healed = self.heal().await;
        if healed.as_ref().is_ok_and(|healed| !healed.was_broken) {
            return self.proxy.ledger.count(Handling::Cancelled);
        }
        self.incident.outcome = Outcome::Hang;
        self.incident.reason = "clients gave up on a silent server, and a good request failed too".into();
        self.incident.unhealed = healed.err();
        self.record(Handling::Cancelled).await;
    }

    async fn send_again(mut self, first: Failure, was_alone: bool) {
        if let Some(known) = self.proxy.triggers.find(self.chat) {
            return self.refuse_as_known(known).await;
        }
        self.proxy.traffic.until_the_server_is_idle().await;
        let before = match self.heal().await {
            Ok(healed) => healed,
            Err(why) => return self.give_up(&first, why, was_alone).await,
        };
        let second = match exchange(self.proxy, self.chat, &mut self.caller).await {
            Ok(Handling::Cancelled) => return drop(self.record(Handling::Cancelled).await),
            Ok(_) => return drop(self.record(Handling::SentAgain).await),
            Err(failure) => failure,
        };
        self.note(&second);
        let after = self.heal().await;
        let poisons = after.as_ref().map_or(true, |after| after.was_broken);
        if !poisons && self.is_a_false_alarm(&second).await {
            return self.pass_after_all(&second).await;
        }
        self.incident.is_trigger = before.is_verified;
        (self.incident.poisons, self.incident.unhealed) = (before.is_verified.then_some(poisons), after.err());
        self.refuse(&second).await;
    }

    fn note(&mut self, failure: &Failure) {
        (self.incident.outcome, self.incident.reason) = (failure.alarm.outcome, failure.alarm.reason.clone());
        self.has_garbled = failure.alarm.outcome.is_garbage() && failure.alarm.sureness != Sureness::Unsure;
    }

    async fn heal(&mut self) -> Result<Healed, String> {
        let Proxy { healer, traffic, ledger, .. } = self.proxy;
        let resets = ledger.resets();
        let healed = healer.heal(self.chat, std::mem::take(&mut self.has_garbled), traffic, ledger).await;
        self.incident.resets += ledger.resets() - resets;
        healed
    }

    /// For a server that works.
    async fn is_a_false_alarm(&mut self, failure: &Failure) -> bool {
        let sureness = failure.alarm.sureness;
        if sureness != Sureness::Sure && !failure.is_the_servers_error && self.incident.nan_confirmed.is_none() {
            self.incident.nan_confirmed = self.proxy.healer.first_token_is_nan(self.chat).await;
        }
        match (sureness, self.incident.nan_confirmed) {
            (Sureness::Sure, _) | (_, Some(true)) => false,
            (Sureness::Likely, nan) => nan == Some(false),
            _ => true,
        }
    }

    async fn record(&self, handling: Handling) -> Incident {
        self.proxy.ledger.add(self.chat, Incident { handling, ..self.incident.clone() }).await
    }

    async fn pass_after_all(mut self, failure: &Failure) {
        self.caller.pass_all();
        if failure.is_the_servers_error {
            self.proxy.ledger.count(Handling::NotJudged);
        } else {
            self.record(Handling::FalseAlarm).await;
        }
    }

    fn turn_away(self, problem: Problem) {
        self.proxy.ledger.count(Handling::Unavailable);
        self.caller.fail(problem);
    }

    async fn refuse(mut self, failure: &Failure) {
        let has_a_part = self.caller.has_a_part();
        let incident = self.record(if has_a_part { Handling::CutShort } else { Handling::Refused }).await;
        // A hang may only be a slow machine, a loop may not come again, and memory may be freed.
        let lacked_memory = incident.outcome == Outcome::Crash && incident.reason.to_lowercase().contains("memory");
        let may_pass = lacked_memory || matches!(incident.outcome, Outcome::Hang | Outcome::Loop);
        let is_steady = incident.poisons == Some(true) || !may_pass;
        if incident.is_trigger && is_steady {
            self.proxy.triggers.add(self.chat, &incident);
        }
        if has_a_part && failure.is_the_servers_error {
            return self.caller.pass_all();
        }
        self.caller.fail(refusal(&incident, ""));
    }

    async fn refuse_as_known(mut self, known: Incident) {
        let problem = refusal(&known, "it was not sent, since earlier ");
        self.incident = Incident { resets: self.incident.resets, unhealed: None, ..known };
        self.record(Handling::KnownTrigger).await;
        self.caller.fail(problem);
    }

    /// Without a clean server nothing can be told apart, so only a request that was there alone is refused for good.
    async fn give_up(mut self, failure: &Failure, why: String, was_alone: bool) {
        self.incident.unhealed = Some(why.clone());
        if self.caller.has_a_part() || (was_alone && failure.alarm.outcome.is_garbage()) {
            return self.refuse(failure).await;
        }
        self.record(Handling::Unavailable).await;
        self.caller.fail(unhealed(&why));
    }
}

fn unhealed(why: &str) -> Problem {
    Problem::unavailable(format!("the server is broken and could not be healed: {why}"))
}

fn refusal(incident: &Incident, lead: &str) -> Problem {
    let (status, code, what) = match incident.outcome {
        Outcome::Hang => (StatusCode::GATEWAY_TIMEOUT, "server_stalled", "the server stalled on this request"),
        Outcome::Crash => (StatusCode::UNPROCESSABLE_ENTITY, "server_crashed", "the server failed on this request"),
        _ => (StatusCode::UNPROCESSABLE_ENTITY, "garbled_reply", "the reply to this request was garbage"),
    };
    let Incident { number, reason, .. } = incident;
    Problem::new(status, code, format!("{lead}{what} ({reason}). That is incident {number}."))
}
