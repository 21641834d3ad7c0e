//! Takes a chat request to its end. After a failure it tells a false alarm, a victim and a trigger apart.
//!
//! One failure cannot tell them apart, since an earlier request may have poisoned the server and been answered well.
//! So a request is called a trigger only if it fails again, alone, just after a good request has passed. Other requests
//! are held only once there is more against a reply than its looks.

use std::sync::Arc;

use hyper::StatusCode;
use vdiag_probe::Condition;
use vdiag_record::guard::{Handling, Incident};
use vdiag_record::{Outcome, Reason, Worded};
use vdiag_reply::{Patience, Sureness};

use crate::api::Problem;
use crate::caller::Caller;
use crate::chat::Chat;
use crate::exchange::{Failure, exchange};
use crate::healer::{Healed, Standing};
use crate::proxy::Proxy;

pub(crate) async fn serve(proxy: Arc<Proxy>, chat: Arc<Chat>, caller: Caller) {
    let incident = Incident::default();
    let visit = Visit { proxy: &proxy, chat: &chat, caller, incident, has_garbled: false, is_the_image: false };
    if proxy.observes { visit.observe().await } else { visit.guard().await }
}

struct Visit<'a> {
    proxy: &'a Proxy,
    chat: &'a Arc<Chat>,
    caller: Caller,
    /// What is known so far.
    incident: Incident,
    has_garbled: bool,
    /// Whether its image has poisoned the server under another prompt too.
    is_the_image: bool,
}

/// What a look at the server makes of a failure, while other requests go on.
enum FirstLook {
    FalseAlarm,
    /// The guard stopped a reply that may yet have ended well.
    TooEarly,
    /// It is garbage, and the server is sound.
    OwnFault,
    Trouble,
}

/// NaN and crashes spread to other requests, and a model's own loops do not.
fn may_be_a_victim(failure: &Failure) -> bool {
    !matches!(failure.alarm.outcome, Outcome::Loop | Outcome::Gibberish)
}

impl Visit<'_> {
    async fn observe(mut self) {
        let _flight = self.proxy.traffic.admit().await;
        match self.exchange(Patience::Long).await {
            Ok(handling) => self.proxy.ledger.count(handling),
            Err(failure) if failure.alarm.sureness == Sureness::Unsure => self.proxy.ledger.count(Handling::NotJudged),
            Err(failure) => {
                self.note(&failure);
                self.record(Handling::Observed).await;
                if !failure.is_whole {
                    self.caller.break_off(&failure.alarm.reason.to_string());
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
        let mut patience = Patience::Short;
        let failure = loop {
            let failure = match self.exchange(patience).await {
                Ok(Handling::Cancelled) if self.proxy.silence.is_too_long(self.proxy.longest_silence) => {
                    let (_trouble, _turn) = (flight.into_trouble(), self.proxy.triage.lock().await);
                    return self.look_for_a_hang().await;
                }
                Ok(handling) => return ledger.count(handling),
                Err(failure) => failure,
            };
            self.note(&failure);
            match self.first_look(&failure, breaks_before).await {
                FirstLook::FalseAlarm => return self.pass_after_all(&failure).await,
                FirstLook::TooEarly => patience = Patience::Long,
                FirstLook::OwnFault => return self.refuse(&failure).await,
                FirstLook::Trouble => break failure,
            }
        };
        let was_alone = flight.is_alone();
        let (_trouble, _turn) = (flight.into_trouble(), self.proxy.triage.lock().await);
        let may_go_again = self.may_go_again();
        if failure.alarm.sureness != Sureness::Sure || !may_be_a_victim(&failure) || !may_go_again {
            if let Err(why) = self.heal().await {
                return self.give_up(&failure, why, was_alone).await;
            }
            let was_broken = healer.breaks() > breaks_before;
            if !was_broken && self.is_a_false_alarm(&failure).await {
                return self.pass_after_all(&failure).await;
            } else if !may_go_again || !(was_broken || may_be_a_victim(&failure)) {
                healer.clear_leftovers(self.chat, traffic).await;
                return self.refuse(&failure).await;
            }
        }
        self.send_again(failure, was_alone).await;
    }

    async fn exchange(&mut self, patience: Patience) -> Result<Handling, Failure> {
        exchange(self.proxy, self.chat, &mut self.caller, patience).await
    }

    fn may_go_again(&self) -> bool {
        !self.caller.has_a_part() && !self.caller.has_hung_up()
    }

    async fn first_look(&mut self, failure: &Failure, breaks_before: u64) -> FirstLook {
        let healer = &self.proxy.healer;
        let is_sure = failure.alarm.sureness == Sureness::Sure && !failure.was_stopped_early;
        if (is_sure && may_be_a_victim(failure)) || healer.breaks() > breaks_before {
            return FirstLook::Trouble;
        }
        let condition = healer.condition(self.chat).await;
        if matches!(condition, Condition::Broken(..) | Condition::Silent) || healer.breaks() > breaks_before {
            FirstLook::Trouble
        } else if self.is_a_false_alarm(failure).await {
            FirstLook::FalseAlarm
        } else if failure.was_stopped_early && self.may_go_again() && self.is_nan().await != Some(true) {
            FirstLook::TooEarly
        } else if condition == Condition::Works
            && !may_be_a_victim(failure)
            && self.incident.nan_confirmed != Some(true)
        {
            FirstLook::OwnFault
        } else {
            FirstLook::Trouble
        }
    }

    /// Clients that give up before the guard does would otherwise hide a server that hangs.
    async fn look_for_a_hang(mut self) {
        let healed = self.heal().await;
        if healed.as_ref().is_ok_and(|healed| !healed.was_broken) {
            return self.proxy.ledger.count(Handling::Cancelled);
        }
        self.incident.outcome = Outcome::Hang;
        self.incident.reason = Some(Reason::ClientsGaveUp.into());
        self.incident.unhealed = healed.err().map(Worded::from);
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
        // The verdict may have been about what another request left behind.
        self.incident.nan_confirmed = None;
        let has_found_it_broken = self.incident.resets > 0;
        if has_found_it_broken && before.is_verified && first.alarm.outcome.is_garbage() {
            match self.image_poisons_alone().await {
                Ok(true) => return self.refuse(&first).await,
                Ok(false) => {}
                Err(why) => return self.give_up(&first, why, was_alone).await,
            }
        }

        let mut patience = Patience::Short;
        let (second, after) = loop {
            let second = match self.exchange(patience).await {
                Ok(Handling::Cancelled) => return drop(self.record(Handling::Cancelled).await),
                Ok(_) => return drop(self.record(Handling::SentAgain).await),
                Err(failure) => failure,
            };
            self.note(&second);
            let after = self.heal().await;
            let is_sound = after.as_ref().is_ok_and(|after| !after.was_broken);
            let is_garbage = is_sound && second.alarm.outcome.is_garbage();
            let is_nan = is_garbage && self.is_nan().await == Some(true);
            if is_sound && self.is_a_false_alarm(&second).await {
                return self.pass_after_all(&second).await;
            } else if !(is_garbage && second.was_stopped_early && !is_nan && self.may_go_again()) {
                break (second, after);
            }
            patience = Patience::Long;
        };
        self.proxy.healer.clear_leftovers(self.chat, &self.proxy.traffic).await;
        let poisons = after.as_ref().map_or(true, |after| after.was_broken);
        self.incident.is_trigger = before.is_verified;
        self.incident.poisons = before.is_verified.then_some(poisons);
        self.incident.unhealed = after.err().map(Worded::from);
        self.refuse(&second).await;
    }

    /// For a server that has just been healed. It is left so.
    async fn image_poisons_alone(&mut self) -> Result<bool, Reason> {
        if !self.proxy.healer.image_garbles_alone(self.chat).await {
            return Ok(false);
        }
        self.is_the_image = self.heal().await?.was_broken;
        if self.is_the_image {
            self.incident.is_trigger = true;
            self.incident.poisons = Some(true);
        }
        Ok(self.is_the_image)
    }

    fn note(&mut self, failure: &Failure) {
        self.incident.outcome = failure.alarm.outcome;
        self.incident.reason = Some(failure.alarm.reason.clone().into());
        self.has_garbled = failure.alarm.outcome.is_garbage() && failure.alarm.sureness != Sureness::Unsure;
    }

    async fn heal(&mut self) -> Result<Healed, Reason> {
        let Proxy { healer, traffic, ledger, .. } = self.proxy;
        let resets = ledger.resets();
        let has_garbled = std::mem::take(&mut self.has_garbled);
        if has_garbled && self.incident.outcome != Outcome::Loop {
            healer.note_garbage(self.chat).await;
        }
        let healed = healer.heal(self.chat, has_garbled, traffic, ledger).await;
        self.incident.resets += ledger.resets() - resets;
        healed
    }

    /// Whether its first token is NaN. `None` if the server does not say.
    async fn is_nan(&mut self) -> Option<bool> {
        if self.incident.nan_confirmed.is_none() {
            self.incident.nan_confirmed = self.proxy.healer.first_token_is_nan(self.chat).await;
        }
        self.incident.nan_confirmed
    }

    /// For a server that works.
    async fn is_a_false_alarm(&mut self, failure: &Failure) -> bool {
        match failure.alarm.sureness {
            Sureness::Sure => false,
            Sureness::Likely => self.is_nan().await == Some(false),
            Sureness::Unsure => failure.is_the_servers_error || self.is_nan().await != Some(true),
        }
    }

    async fn record(&self, handling: Handling) -> Incident {
        self.proxy.ledger.add(self.chat, Incident { handling, ..self.incident.clone() }).await
    }

    async fn pass_after_all(mut self, failure: &Failure) {
        self.caller.pass_all();
        // A blank page is no incident.
        if failure.is_the_servers_error || failure.alarm.outcome == Outcome::Empty {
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
        // Looks may be a false alarm, a hang only a slow machine, and memory may be freed.
        let lacked_memory = incident.reason.as_ref().is_some_and(|reason| reason.meaning().quotes("memory"));
        let has_crashed = incident.outcome == Outcome::Crash && !lacked_memory;
        let is_steady = has_crashed || incident.poisons == Some(true) || incident.nan_confirmed == Some(true);
        if self.is_the_image {
            self.proxy.triggers.add_image(self.chat, &incident);
        } else if incident.is_trigger && is_steady {
            self.proxy.triggers.add_request(self.chat, &incident);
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
    async fn give_up(mut self, failure: &Failure, why: Reason, was_alone: bool) {
        self.incident.unhealed = Some(why.clone().into());
        if self.caller.has_a_part() || (was_alone && failure.alarm.outcome.is_garbage()) {
            return self.refuse(failure).await;
        }
        self.record(Handling::Unavailable).await;
        self.caller.fail(unhealed(&why));
    }
}

fn unhealed(why: &Reason) -> Problem {
    Problem::unavailable(format!("the server is broken and could not be healed: {why}"))
}

fn refusal(incident: &Incident, lead: &str) -> Problem {
    let (status, code, what) = match incident.outcome {
        Outcome::Hang => (StatusCode::GATEWAY_TIMEOUT, "server_stalled", "the server stalled on this request"),
        Outcome::Crash => (StatusCode::UNPROCESSABLE_ENTITY, "server_crashed", "the server failed on this request"),
        _ => (StatusCode::UNPROCESSABLE_ENTITY, "garbled_reply", "the reply to this request was garbage"),
    };
    let number = incident.number;
    let reason = incident.reason.as_deref().unwrap_or_default();
    Problem::new(status, code, format!("{lead}{what} ({reason}). That is incident {number}."))
}
