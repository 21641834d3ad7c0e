//! Counts the requests at the server, and holds new ones while a failure is looked into.

use tokio::sync::watch;

use crate::api::Problem;
use crate::limits;

#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) in_flight: usize,
    pub(crate) held: usize,
    /// The requests that have failed and are not settled yet.
    troubled: usize,
    /// Ever.
    admitted: u64,
}

#[derive(Default)]
pub(crate) struct Traffic(watch::Sender<Load>);

/// One of a count, until it is dropped.
pub(crate) struct Counted<'a> {
    traffic: &'a Traffic,
    count: fn(&mut Load) -> &mut usize,
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.traffic.0.send_modify(|load| *(self.count)(load) -= 1);
    }
}

pub(crate) struct Flight<'a> {
    counted: Counted<'a>,
    at_its_start: Load,
}

impl<'a> Flight<'a> {
    /// Whether no other request has been at the server with it.
    pub(crate) fn is_alone(&self) -> bool {
        self.at_its_start.in_flight == 1 && self.counted.traffic.load().admitted == self.at_its_start.admitted
    }

    /// New requests are held while the result lives.
    pub(crate) fn into_trouble(self) -> Counted<'a> {
        self.counted.traffic.count(|load| &mut load.troubled)
    }
}

impl Traffic {
    pub(crate) fn load(&self) -> Load {
        *self.0.borrow()
    }

    fn count(&self, count: fn(&mut Load) -> &mut usize) -> Counted<'_> {
        self.0.send_modify(|load| *count(load) += 1);
        Counted { traffic: self, count }
    }

    async fn until(&self, holds: impl FnMut(&Load) -> bool) {
        self.0.subscribe().wait_for(holds).await.map(drop).expect("the sender is this one");
    }

    pub(crate) async fn until_the_server_is_idle(&self) {
        self.until(|load| load.in_flight == 0).await;
    }

    pub(crate) async fn until_all_is_settled(&self) {
        self.until(|load| load.in_flight == 0 && load.troubled == 0).await;
    }

    pub(crate) async fn wait_out_any_trouble(&self) -> Result<(), Problem> {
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

    pub(crate) async fn admit(&self) -> Result<Flight<'_>, Problem> {
        let mut admitted = None;
        loop {
            self.wait_out_any_trouble().await?;
            self.0.send_if_modified(|load| {
                if load.troubled == 0 {
                    (load.in_flight, load.admitted) = (load.in_flight + 1, load.admitted + 1);
                    admitted = Some(*load);
                }
                // Nobody waits for more traffic.
                false
            });
            if let Some(at_its_start) = admitted {
                return Ok(Flight {
                    counted: Counted { traffic: self, count: |load| &mut load.in_flight },
                    at_its_start,
                });
            }
        }
    }
}
