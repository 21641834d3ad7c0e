//! Finds out whether the server works, and resets it if it does not.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;
use vdiag_probe::{Asker, ChatImage, Condition, ServerKeeper};
use vdiag_record::Outcome;

use crate::chat::Chat;
use crate::ledger::{Ledger, Notice};
use crate::traffic::Traffic;

/// So long after a model could not be healed, its requests get 503 without a look at the server.
const REST: Duration = Duration::from_secs(2);
/// After a reset that did not help, the wait for the next one doubles from the first to the last of these.
const BACK_OFF: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(600)];
const MINUTE: Duration = Duration::from_secs(60);
/// Clients can name any model.
const MOST_UNHEALED: usize = 64;

/// Its methods are called by one request at a time.
pub(crate) struct Healer {
    keeper: Arc<Mutex<ServerKeeper>>,
    good: ChatImage,
    resets_per_minute: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those of the last minute.
    resets: VecDeque<Instant>,
    unhealed: HashMap<Option<String>, Unhealed>,
    /// How often a good request has failed.
    breaks: u64,
}

#[derive(Clone)]
struct Unhealed {
    why: String,
    looked_at: Instant,
    next_reset: Instant,
    back_off: Duration,
}

pub(crate) enum Standing {
    Trusted,
    /// It could not be healed, and is due for another look.
    Doubted,
    Down(String),
}

pub(crate) struct Healed {
    pub(crate) was_broken: bool,
    /// Whether a good request has just been answered well. It may also have been refused.
    pub(crate) is_verified: bool,
}

impl Healer {
    pub(crate) fn new(keeper: ServerKeeper, good: ChatImage, resets_per_minute: usize) -> Self {
        Self { keeper: Arc::new(keeper.into()), good, resets_per_minute, state: Mutex::default() }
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
        let unhealed = (!state.unhealed.is_empty()).then(|| state.unhealed.get(&chat.asker().model)).flatten();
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

    async fn condition(&self, chat: &Arc<Chat>) -> Condition {
        let good = self.good.clone();
        self.with_the_keeper(chat, move |keeper, asker, chat| keeper.condition(asker, &chat.good_twin(&good))).await
    }

    pub(crate) async fn first_token_is_nan(&self, chat: &Arc<Chat>) -> Option<bool> {
        self.with_the_keeper(chat, |keeper, asker, chat| keeper.first_token_is_nan(asker, &chat.captured()?)).await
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
    ) -> Result<Healed, String> {
        if let Standing::Down(why) = self.standing(chat) {
            return Err(why);
        }
        let was_busy = traffic.load().in_flight > 0;
        let mut condition = self.condition(chat).await;
        if let Condition::Broken(outcome, _) = condition {
            // A reset would end the replies that are still sound, and the good request may only have been queued.
            traffic.until_the_server_is_idle().await;
            if outcome == Outcome::Hang && was_busy {
                condition = self.condition(chat).await;
            }
        }
        let model = chat.asker().model;
        let mut was_broken = matches!(condition, Condition::Broken(..));
        let earlier = self.state().unhealed.get(&model).cloned();
        if was_broken {
            self.state().breaks += 1;
            if let Some(earlier) = earlier.clone().filter(|earlier| Instant::now() < earlier.next_reset) {
                return Err(self.give_up(model, Unhealed { looked_at: Instant::now(), ..earlier }));
            }
            condition = self.reset(chat, ledger).await;
        } else if has_garbled && condition != Condition::Works {
            if condition == Condition::Unknown {
                let warning =
                    "The server refuses the guard's good request, so the guard cannot tell whether it is poisoned.";
                ledger.tell(Notice::Warning(warning.into()));
            }
            traffic.until_the_server_is_idle().await;
            condition = self.reset(chat, ledger).await;
            was_broken = condition == Condition::Works;
            self.state().breaks += u64::from(was_broken);
        }
        if let Condition::Broken(_, why) = condition {
            let back_off = earlier.map_or(BACK_OFF[0], |earlier| BACK_OFF[1].min(2 * earlier.back_off));
            let now = Instant::now();
            return Err(self.give_up(model, Unhealed { why, looked_at: now, next_reset: now + back_off, back_off }));
        }
        self.state().unhealed.remove(&model);
        Ok(Healed { was_broken, is_verified: condition != Condition::Unknown })
    }

    fn give_up(&self, model: Option<String>, unhealed: Unhealed) -> String {
        let (mut state, why) = (self.state(), unhealed.why.clone());
        if state.unhealed.len() >= MOST_UNHEALED {
            state.unhealed.clear();
        }
        state.unhealed.insert(model, unhealed);
        why
    }

    /// Returns the server's condition afterwards.
    async fn reset(&self, chat: &Arc<Chat>, ledger: &Ledger) -> Condition {
        let oldest = {
            let resets = &mut self.state().resets;
            (resets.len() >= self.resets_per_minute).then(|| resets.pop_front()).flatten()
        };
        if let Some(oldest) = oldest {
            tokio::time::sleep_until(oldest + MINUTE).await;
        }
        let was_possible = match self.with_the_keeper(chat, |keeper, asker, _| keeper.reset(asker)).await {
            Ok(was_possible) => was_possible,
            Err(error) => {
                self.state().resets.push_back(Instant::now());
                return Condition::Broken(Outcome::Crash, error.to_string());
            }
        };
        if was_possible {
            self.state().resets.push_back(Instant::now());
            ledger.count_a_reset();
        }
        let since = if was_possible { "even after a reset" } else { "and the guard has no --reset command" };
        match self.condition(chat).await {
            Condition::Broken(outcome, why) => {
                Condition::Broken(outcome, format!("a good request fails ({why}), {since}"))
            }
            other => other,
        }
    }
}
