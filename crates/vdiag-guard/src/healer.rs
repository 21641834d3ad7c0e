//! Finds out whether the server works, and resets it if it does not.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;
use vdiag_probe::{Asker, ChatImage, Condition, ServerKeeper};
use vdiag_record::{Outcome, Reason, Warning};

use crate::GuardOptions;
use crate::api::Task;
use crate::chat::Chat;
use crate::ledger::{Ledger, Notice};
use crate::traffic::Traffic;

/// So long after a model could not be healed, its requests get 503 without a look at the server.
const REST: Duration = Duration::from_secs(2);
/// After a reset that did not help, the wait for the next one doubles from the first to the last of these.
const BACK_OFF: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(600)];
const MINUTE: Duration = Duration::from_secs(60);
/// Clients can name any model.
const MOST_MODELS: usize = 64;

/// A model's name, and what it is asked for. It may fail at one task alone.
type Model = (Option<String>, Task);

/// Only one request at a time may heal or overwrite.
pub(crate) struct Healer {
    keeper: Arc<Mutex<ServerKeeper>>,
    good: ChatImage,
    resets_per_minute: usize,
    /// For requests that are not judged, before a reset.
    longest_wait: Duration,
    is_waiting_to_heal: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those of the last minute.
    resets: VecDeque<Instant>,
    unhealed: HashMap<Model, Unhealed>,
    /// Those that say nothing to a good request even after a reset, which is then no sign of poison.
    silent: HashSet<Model>,
    /// How often a good request has failed.
    breaks: u64,
}

#[derive(Clone)]
struct Unhealed {
    why: Reason,
    looked_at: Instant,
    next_reset: Instant,
    back_off: Duration,
}

pub(crate) enum Standing {
    Trusted,
    /// It could not be healed, and is due for another look.
    Doubted,
    Down(Reason),
}

pub(crate) struct Healed {
    pub(crate) was_broken: bool,
    /// Whether a good request has just been answered well. It may also have been refused.
    pub(crate) is_verified: bool,
}

fn model_of(chat: &Chat) -> Model {
    (chat.model().map(Into::into), chat.task())
}

impl Healer {
    pub(crate) fn new(keeper: ServerKeeper, good: ChatImage, options: &GuardOptions) -> Self {
        Self {
            keeper: Arc::new(keeper.into()),
            good,
            resets_per_minute: options.resets_per_minute,
            longest_wait: options.server.timeouts.reply,
            is_waiting_to_heal: false.into(),
            state: Mutex::default(),
        }
    }

    /// Whether the server is known to be broken, and only its open replies keep it from being healed.
    pub(crate) fn is_waiting_to_heal(&self) -> bool {
        self.is_waiting_to_heal.load(Relaxed)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    pub(crate) fn breaks(&self) -> u64 {
        self.state().breaks
    }

    pub(crate) fn unhealed_models(&self) -> usize {
        self.state().unhealed.len()
    }

    pub(crate) fn standing(&self, chat: &Chat) -> Standing {
        let state = self.state();
        let unhealed = (!state.unhealed.is_empty()).then(|| state.unhealed.get(&model_of(chat))).flatten();
        match unhealed {
            None => Standing::Trusted,
            Some(model) if model.looked_at.elapsed() < REST => Standing::Down(model.why.clone()),
            Some(_) => Standing::Doubted,
        }
    }

    async fn with_the_keeper<T: Send + 'static>(
        &self,
        chat: &Arc<Chat>,
        work: impl FnOnce(&mut ServerKeeper, &Asker, &Chat) -> T + Send + 'static,
    ) -> T {
        let (keeper, chat) = (self.keeper.clone(), chat.clone());
        let work = move || work(&mut keeper.lock().expect("the keeper does not panic"), &chat.asker(), &chat);
        tokio::task::spawn_blocking(work).await.expect("the keeper does not panic")
    }

    /// It changes nothing, so any request may ask while others are served.
    pub(crate) async fn condition(&self, chat: &Arc<Chat>) -> Condition {
        let good = self.good.clone();
        let ask = move |keeper: &mut ServerKeeper, asker: &Asker, chat: &Chat| {
            keeper.condition(asker, &chat.good_twin(&good))
        };
        match self.with_the_keeper(chat, ask).await {
            Condition::Silent if self.state().silent.contains(&model_of(chat)) => Condition::Works,
            condition => condition,
        }
    }

    pub(crate) async fn first_token_is_nan(&self, chat: &Arc<Chat>) -> Option<bool> {
        self.with_the_keeper(chat, |keeper, asker, chat| keeper.first_token_is_nan(asker, &chat.captured()?)).await
    }

    /// Whether the one image of `chat` gets garbage under another prompt too.
    pub(crate) async fn image_garbles_alone(&self, chat: &Arc<Chat>) -> bool {
        let ask = |keeper: &mut ServerKeeper, asker: &Asker, chat: &Chat| {
            chat.image_under_another_prompt().is_some_and(|request| keeper.garbles(asker, &request))
        };
        self.with_the_keeper(chat, ask).await
    }

    /// For a request whose reply looked like NaN, which the server's caches may now hold.
    pub(crate) async fn note_garbage(&self, chat: &Arc<Chat>) {
        self.with_the_keeper(chat, |keeper, _, chat| chat.captured().inspect(|request| keeper.note_garbage(request)))
            .await;
    }

    /// Clears NaN from slots and cached prompts that a good request does not reach.
    pub(crate) async fn clear_leftovers(&self, chat: &Arc<Chat>, traffic: &Traffic) {
        if self.with_the_keeper(chat, |keeper, asker, _| keeper.needs_overwriting(asker)).await {
            traffic.until_the_server_is_idle().await;
            self.with_the_keeper(chat, |keeper, asker, _| keeper.overwrite_the_cache(asker)).await;
        }
    }

    /// Leaves the model of `chat` working, or says why it cannot.
    ///
    /// `has_garbled` says that it has just given garbage. Then it is reset even if the good request shows nothing either way.
    pub(crate) async fn heal(
        &self,
        chat: &Arc<Chat>,
        has_garbled: bool,
        traffic: &Traffic,
        ledger: &Ledger,
    ) -> Result<Healed, Reason> {
        if let Standing::Down(why) = self.standing(chat) {
            return Err(why);
        }
        let was_busy = traffic.load().in_flight > 0;
        let mut condition = self.condition(chat).await;
        if let Condition::Broken(outcome, _) = condition {
            // A reset would end the replies that are still sound, and the good request may only have been queued.
            self.is_waiting_to_heal.store(outcome.is_garbage(), Relaxed);
            traffic.until_the_server_is_idle().await;
            self.is_waiting_to_heal.store(false, Relaxed);
            if outcome == Outcome::Hang && was_busy {
                condition = self.condition(chat).await;
            }
        }
        let model = model_of(chat);
        let mut was_broken = matches!(condition, Condition::Broken(..));
        let earlier = self.state().unhealed.get(&model).cloned();
        if was_broken {
            self.state().breaks += 1;
            if let Some(earlier) = earlier.clone().filter(|earlier| Instant::now() < earlier.next_reset) {
                return Err(self.give_up(model, Unhealed { looked_at: Instant::now(), ..earlier }));
            }
            condition = self.reset(chat, &condition, traffic, ledger).await;
        } else if condition == Condition::Silent || (has_garbled && condition != Condition::Works) {
            if condition == Condition::Unknown {
                ledger.tell(Notice::Warning(Warning::GoodRequestRefused));
            }
            condition = self.reset(chat, &condition, traffic, ledger).await;
            was_broken = condition == Condition::Works;
            self.state().breaks += u64::from(was_broken);
        }
        match condition {
            Condition::Broken(_, why) => {
                let back_off = earlier.map_or(BACK_OFF[0], |earlier| BACK_OFF[1].min(2 * earlier.back_off));
                let now = Instant::now();
                return Err(self.give_up(model, Unhealed { why, looked_at: now, next_reset: now + back_off, back_off }));
            }
            Condition::Silent => self.take_as_silent(model.clone(), ledger),
            _ => self.clear_leftovers(chat, traffic).await,
        }
        self.state().unhealed.remove(&model);
        Ok(Healed { was_broken, is_verified: condition != Condition::Unknown })
    }

    fn take_as_silent(&self, model: Model, ledger: &Ledger) {
        ledger.tell(Notice::Warning(Warning::SilentModel));
        let silent = &mut self.state().silent;
        if silent.len() >= MOST_MODELS {
            silent.clear();
        }
        silent.insert(model);
    }

    fn give_up(&self, model: Model, unhealed: Unhealed) -> Reason {
        let (mut state, why) = (self.state(), unhealed.why.clone());
        if state.unhealed.len() >= MOST_MODELS {
            state.unhealed.clear();
        }
        state.unhealed.insert(model, unhealed);
        why
    }

    fn count_a_reset(&self, ledger: &Ledger) {
        self.state().resets.push_back(Instant::now());
        ledger.count_a_reset();
    }

    /// Returns the server's condition afterwards.
    async fn reset(&self, chat: &Arc<Chat>, before: &Condition, traffic: &Traffic, ledger: &Ledger) -> Condition {
        traffic.until_a_reset_would_cut_nothing(self.longest_wait).await;
        let oldest = {
            let resets = &mut self.state().resets;
            (resets.len() >= self.resets_per_minute).then(|| resets.pop_front()).flatten()
        };
        if let Some(oldest) = oldest {
            tokio::time::sleep_until(oldest + MINUTE).await;
        }
        let may_hold_nan = !matches!(before, Condition::Broken(outcome, _) if !outcome.is_garbage());
        let overwrite = |keeper: &mut ServerKeeper, asker: &Asker, _: &Chat| {
            !keeper.has_a_reset_command() && keeper.overwrite_the_cache(asker)
        };
        let is_overwritten = may_hold_nan && self.with_the_keeper(chat, overwrite).await;
        if is_overwritten && self.condition(chat).await == Condition::Works {
            self.count_a_reset(ledger);
            return Condition::Works;
        }
        let was_possible = match self.with_the_keeper(chat, |keeper, asker, _| keeper.reset(asker)).await {
            Ok(was_possible) => was_possible || is_overwritten,
            Err(error) => {
                self.state().resets.push_back(Instant::now());
                return Condition::Broken(Outcome::Crash, error.reason());
            }
        };
        if was_possible {
            self.count_a_reset(ledger);
        }

        match self.condition(chat).await {
            Condition::Broken(outcome, why) if was_possible => {
                Condition::Broken(outcome, Reason::FailsAfterAReset { reason: why.into() })
            }
            Condition::Broken(outcome, why) => {
                Condition::Broken(outcome, Reason::FailsWithNoReset { reason: why.into() })
            }
            other => other,
        }
    }
}
