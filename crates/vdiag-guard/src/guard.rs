//! Starts a guard, and ends it.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;
use vdiag_probe::{ChatImage, ServerKeeper};
use vdiag_process::Interrupt;
use vdiag_record::Origin;
use vdiag_record::guard::GuardRun;

use crate::evidence::Evidence;
use crate::healer::Healer;
use crate::ledger::{Ledger, Notice};
use crate::proxy::Proxy;
use crate::upstream::Upstream;
use crate::{Error, GuardOptions, limits, listen};

const UNREAD_NOTICES: usize = 1024;

/// It serves on threads of its own. Dropping it ends its connections, and a server that it started.
pub struct Guard {
    proxy: Arc<Proxy>,
    notices: Receiver<Notice>,
    drain: Arc<Notify>,
    serving: JoinHandle<()>,
    /// Ends a good request or a reset that is under way.
    stop_healing: Interrupt,
    _runtime: Runtime,
}

impl Guard {
    /// `interrupt` ends only the wait for a server that it starts.
    pub fn start(options: &GuardOptions, interrupt: &Interrupt) -> Result<Self, Error> {
        let cannot_listen = |error| Error::Listen(options.listen, error);
        let good = options.good.clone().unwrap_or_else(|| ChatImage::red_circle().expect("it is drawn from constants"));
        let listener = TcpListener::bind(options.listen).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let evidence = Evidence::open(&options.out, options.evidence_bytes);
        let evidence = evidence.map_err(|error| Error::Folder(options.out.clone(), error))?;
        let mut keeper = ServerKeeper::start(&options.server, &options.out.join("logs/server.log"), interrupt)?;
        let upstream = Upstream::new(keeper.url())?;
        if upstream.address.to_socket_addrs().into_iter().flatten().any(|server| is_the_same(address, server)) {
            return Err(Error::Loop);
        }
        // Requests are still healed while it drains.
        let stop_healing = Interrupt::default();
        keeper.set_interrupt(&stop_healing);

        let secrets = options.server.secrets();
        let run = GuardRun {
            origin: Origin::now(secrets.hide_in_words(&options.command)),
            url: keeper.url().to_string(),
            listen: address.to_string(),
            observes: options.observes,
            ..GuardRun::default()
        };
        let (sender, notices) = mpsc::sync_channel(UNREAD_NOTICES);
        let proxy = Arc::new(Proxy {
            upstream,
            observes: options.observes,
            longest_silence: options.server.timeouts.reply,
            room_for_bodies: Arc::new(Semaphore::new(limits::ALL_BODIES_BYTES.min(Semaphore::MAX_PERMITS))),
            silence: Default::default(),
            traffic: Default::default(),
            triage: Default::default(),
            healer: Healer::new(keeper, good, options),
            triggers: Default::default(),
            ledger: Ledger::new(run, evidence, secrets, sender),
        });
        let (runtime, drain) = (Runtime::new().map_err(cannot_listen)?, Arc::new(Notify::new()));
        listener.set_nonblocking(true).map_err(cannot_listen)?;
        let listener =
            runtime.block_on(async { tokio::net::TcpListener::from_std(listener) }).map_err(cannot_listen)?;
        let serving = runtime.spawn(listen::serve(listener, proxy.clone(), drain.clone()));
        Ok(Self { proxy, notices, drain, serving, stop_healing, _runtime: runtime })
    }

    /// The run so far.
    pub fn record(&self) -> GuardRun {
        self.proxy.ledger.record()
    }

    pub fn next_notice(&self, wait: Duration) -> Option<Notice> {
        self.notices.recv_timeout(wait).ok()
    }

    /// Takes no more connections, and lets the open requests end.
    pub fn drain(&self) {
        self.drain.notify_one();
    }

    pub fn is_drained(&self) -> bool {
        self.serving.is_finished()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.stop_healing.raise();
    }
}

fn is_the_same(own: SocketAddr, server: SocketAddr) -> bool {
    let is_here = server.ip().is_loopback() || server.ip().is_unspecified();
    let is_a_wildcard = own.ip().is_unspecified() || server.ip().is_unspecified();
    own.port() == server.port() && (own.ip() == server.ip() || (is_here && is_a_wildcard))
}
