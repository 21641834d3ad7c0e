//! What all connections share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};

use crate::healer::Healer;
use crate::ledger::Ledger;
use crate::silence::Silence;
use crate::traffic::Traffic;
use crate::triggers::Triggers;
use crate::upstream::Upstream;

pub(crate) struct Proxy {
    pub(crate) upstream: Upstream,
    pub(crate) observes: bool,
    pub(crate) longest_silence: Duration,
    pub(crate) silence: Silence,
    /// In bytes.
    pub(crate) room_for_bodies: Arc<Semaphore>,
    pub(crate) traffic: Traffic,
    /// Failures are looked into one at a time, in the order in which they came.
    pub(crate) triage: Mutex<()>,
    pub(crate) healer: Healer,
    pub(crate) triggers: Triggers,
    pub(crate) ledger: Ledger,
}
