//! The tower sessions of a matrix. Each model is loaded once, and each device opened once.

use std::collections::HashMap;
use std::rc::Rc;

use vdiag_checkpoint::{Hub, HubError};
use vdiag_predict::{AnyBackend, TowerSession};
use vdiag_process::Interrupt;
use vdiag_record::{Attempt, PredictingTower, Worded};
use vdiag_tower::{Model, Tower};

use super::plan::TowerPlan;
use crate::runner::{not_sent, predict};
use crate::script::Script;
use crate::{Activity, Error};

/// What could not be had is kept as the reason, and not tried again.
type OrWhyNot<T> = Result<Rc<T>, String>;

#[derive(Default)]
pub(super) struct Towers {
    /// By model and device.
    sessions: HashMap<(String, String), TowerSession>,
    towers: HashMap<String, OrWhyNot<Tower>>,
    backends: HashMap<String, OrWhyNot<AnyBackend>>,
}

impl Towers {
    pub(super) fn load(&mut self, model: &str, notify: &mut dyn FnMut(Activity)) -> Result<&OrWhyNot<Tower>, Error> {
        if !self.towers.contains_key(model) {
            self.towers.insert(model.into(), load(model, notify)?);
        }
        Ok(&self.towers[model])
    }

    pub(super) fn predict(
        &mut self,

        plan: &TowerPlan,
        script: &Script,
        interrupt: &Interrupt,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Attempt, Error> {
        self.load(&plan.model, notify)?;
        let device = format!("{:?}", plan.device);
        // Each has a memory budget of its own, so only the one at work may fill it.
        for (_, backend) in self.backends.iter().filter(|(other, _)| **other != device) {
            backend.iter().for_each(|backend| backend.drop_weights());
        }
        let open = || AnyBackend::open(&plan.device).map(Rc::new).map_err(|error| error.to_string());
        let backend = &*self.backends.entry(device.clone()).or_insert_with(open);
        let tower = &self.towers[&plan.model];

        let mut attempt = match (tower, backend) {
            (Ok(tower), Ok(backend)) => {
                let new = || TowerSession::new(tower.clone(), backend.clone());
                let session = self.sessions.entry((plan.model.clone(), device)).or_insert_with(new);
                predict(session, &plan.options, script.requests(), interrupt, notify)?
            }
            (Err(reason), _) | (_, Err(reason)) => {
                let steps = script.requests().iter().map(|request| not_sent(request, reason.clone().into())).collect();
                Attempt::from_tower(steps, describe_what_there_is(plan, tower.as_deref().ok(), backend.as_deref().ok()))
            }
        };
        attempt.warnings.extend(tower.iter().flat_map(|tower| tower.model().warnings(&plan.options)).map(Worded::from));
        Ok(attempt)
    }
}

/// The inner error is the hub's, which leaves cells unmeasured. The outer one is the user's, which ends the run.
fn load(name: &str, notify: &mut dyn FnMut(Activity)) -> Result<OrWhyNot<Tower>, Error> {
    let mut progress = |_fetched, _total| {
        notify(Activity::Computing);
        notify(Activity::Downloading);
    };
    let loaded = Model::find(name, &Hub::from_env()).and_then(|model| model.load(&mut progress));
    match loaded {
        Err(vdiag_tower::Error::Checkpoint(vdiag_checkpoint::Error::Hub { model, reason }))
            if !matches!(reason, HubError::NoSuchModel) =>
        {
            Ok(Err(format!("cannot get {model}: {reason}")))
        }
        loaded => Ok(Ok(loaded?.into())),
    }
}

fn describe_what_there_is(plan: &TowerPlan, tower: Option<&Tower>, backend: Option<&AnyBackend>) -> PredictingTower {
    let unloaded = || vdiag_record::Model { name: plan.model.clone(), ..Default::default() };
    PredictingTower {
        engine: tower.map(|tower| tower.model().engine(&plan.options, None)),
        model: tower.map_or_else(unloaded, |tower| tower.identity().clone()),
        device: backend.map(AnyBackend::device).unwrap_or_default(),
        why_not_a_card: backend.and_then(AnyBackend::why_not_a_gpu),
        compute: plan.options.lanes.iter().map(ToString::to_string).collect(),
        scales: plan.options.scales.clone(),
    }
}
