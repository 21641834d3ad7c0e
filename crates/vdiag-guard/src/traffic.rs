//! Counts the requests at the server, and holds new ones while a failure is looked into.

use std::time::Duration;

use tokio::sync::watch;

use crate::api::Problem;
use crate::limits;

#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    /// The requests at the server whose replies are judged, and the others.
    pub(crate) in_flight: usize,
    pub(crate) passing: usize,
    pub(crate) held: usize,
    /// The requests that have failed and are not settled yet.
    troubled: usize,
    /// Ever.
    admitted: u64,
}

#[derive(Default)]
pub(crate) struct Traffic(watch::Sender<Load>);

/// One of a count, until it is dropped.
pub(crate) struct Counted {
    load: watch::Sender<Load>,
    count: fn(&mut Load) -> &mut usize,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.load.send_modify(|load| *(self.count)(load) -= 1);
    }
}

pub(crate) struct Flight<'a> {
    traffic: &'a Traffic,
    at_its_start: Load,
    _counted: Counted,
}

impl Flight<'_> {
    /// Whether no other request has been at the model with it.
    pub(crate) fn is_alone(&self) -> bool {
        self.at_its_start.in_flight == 1 && self.traffic.load().admitted == self.at_its_start.admitted
    }

    /// New requests are held while the result lives.
    pub(crate) fn into_trouble(self) -> Counted {
        self.traffic.count(|load| &mut load.troubled)
    }
}

impl Traffic {
    pub(crate) fn load(&self) -> Load {
        *self.0.borrow()
    }

    fn count(&self, count: fn(&mut Load) -> &mut usize) -> Counted {
        self.0.send_modify(|load| *count(load) += 1);
        Counted { load: self.0.clone(), count }
    }

    async fn until(&self, holds: impl FnMut(&Load) -> bool) {
        self.0.subscribe().wait_for(holds).await.map(drop).expect("the sender is this one");
    }

    pub(crate) async fn until_the_server_is_idle(&self) {
        self.until(|load| load.in_flight == 0).await;
    }

    /// Waits for the requests that are not judged too. Those have no deadline of their own, so they get `limit`.
    pub(crate) async fn until_a_reset_would_cut_nothing(&self, limit: Duration) {
        self.until_the_server_is_idle().await;
        _ = tokio::time::timeout(limit, self.until(|load| load.passing == 0)).await;
    }

    pub(crate) async fn until_all_is_settled(&self) {
        self.until(|load| load.in_flight == 0 && load.troubled == 0).await;
    }

    async fn wait_out_any_trouble(&self) -> Result<(), Problem> {
        match self.load() {
            Load { troubled: 0, .. } => return Ok(()),
            Load { held: limits::HELD_REQUESTS.., .. } => {
                return Err(Problem::unavailable("too many requests are waiting for the server to be healed"));
            }
            _ => {}
        }
        let _held = self.count(|load| &mut load.held);
        let waited = tokio::time::timeout(limits::LONGEST_HOLD, self.until(|load| load.troubled == 0)).await;
        waited.map_err(|_| Problem::unavailable("the server is still being healed"))
    }

    /// Changes the load by `enter` as soon as there is no trouble, and returns it.
    async fn enter(&self, enter: fn(&mut Load)) -> Result<Load, Problem> {
        let mut entered = None;
        loop {
            self.wait_out_any_trouble().await?;
            self.0.send_if_modified(|load| {
                if load.troubled == 0 {
                    enter(load);
                    entered = Some(*load);
                }
                // Nobody waits for more traffic.
                false
            });
            if let Some(load) = entered {
                return Ok(load);
            }
        }
    }

    pub(crate) async fn admit(&self) -> Result<Flight<'_>, Problem> {
        let enter = |load: &mut Load| {
            load.in_flight += 1;
            load.admitted += 1;
        };
        let at_its_start = self.enter(enter).await?;
        let counted = Counted { load: self.0.clone(), count: |load| &mut load.in_flight };
        Ok(Flight { traffic: self, at_its_start, _counted: counted })
    }

    /// For a request whose reply is not judged.
    pub(crate) async fn let_pass(&self) -> Result<Counted, Problem> {
        self.enter(|load| load.passing += 1).await?;
        Ok(Counted { load: self.0.clone(), count: |load| &mut load.passing })
    }
}
