//! Letters predicted from a tower. It knows nothing of servers, so it cannot say whether one stays poisoned.

use std::collections::HashMap;

use vdiag_checkpoint::{Hub, HubError};
use vdiag_record::{Attempt, Image, Outcome, PredictingTower, Reading, Step, Verdict};
use vdiag_tower::{Backend, Compute, Cpu, Model, Tower};

use crate::experiment::{Event, Target};
use crate::picture::Picture;
use crate::plan::{CellPlan, TowerPlan};
use crate::{Error, findings};

type Prediction = (Outcome, Option<Verdict>, Option<String>);

#[derive(Default)]
pub(crate) struct TowerTarget {
    /// By model and preprocessing. A model that the hub withheld is not asked for again.
    towers: HashMap<(String, Option<u32>, bool), Result<Tower, String>>,
    /// By settings and image hash.
    predictions: HashMap<(String, String), Prediction>,
}

impl Target for TowerTarget {
    fn attempt(
        &mut self,
        cell: &CellPlan,
        _name: &str,
        notify: &mut dyn FnMut(Event),
    ) -> Result<Option<Attempt>, Error> {
        let Some(plan) = &cell.tower else { return Ok(None) };
        let model = (plan.model.clone(), plan.max_pixels, plan.no_split);
        if !self.towers.contains_key(&model) {
            self.towers.insert(model.clone(), load(plan, notify)?);
        }
        let (tower, backend) = (&self.towers[&model], Cpu::new(plan.emulate, plan.exact));

        let mut steps = Vec::new();
        for step in &cell.steps {
            let (outcome, verdict, reason) = match (tower, &step.picture) {
                (Err(reason), _) => (Outcome::NotMeasured, None, Some(reason.clone())),
                (_, None) => {
                    (Outcome::NotMeasured, None, Some("a tower cannot predict a request without an image".into()))
                }
                (Ok(tower), Some(picture)) => {
                    let key = (format!("{plan:?}"), picture.sha256.clone());
                    if !self.predictions.contains_key(&key) {
                        self.predictions.insert(key.clone(), predict(tower, &backend, plan, picture, notify)?);
                    }
                    self.predictions[&key].clone()
                }
            };
            steps.push(Step { outcome, verdict, reason, ..step.record.clone() });
        }

        let mut attempt = findings::attempt(steps);
        if matches!(attempt.reading, Reading::Recovers | Reading::StaysPoisoned) {
            attempt.reading = Reading::Fails;
        }
        let unloaded = || vdiag_record::Model { name: plan.model.clone(), ..Default::default() };
        attempt.tower = Some(PredictingTower {
            model: tower.as_ref().map_or_else(|_| unloaded(), |tower| tower.identity().clone()),
            device: backend.device(),
            compute: plan.options.lanes.iter().map(ToString::to_string).collect(),
            scales: plan.options.scales.clone(),
        });
        Ok(Some(attempt))
    }
}

/// The inner error is the hub's, which leaves cells unmeasured. The outer one is the user's, which ends the run.
fn load(plan: &TowerPlan, notify: &mut dyn FnMut(Event)) -> Result<Result<Tower, String>, Error> {
    let loaded = Model::find(&plan.model, &Hub::from_env()).and_then(|mut model| {
        if let Some(limit) = plan.max_pixels {
            model.preprocessor_mut().set_max_pixels(limit.into());
        }
        if plan.no_split {
            model.preprocessor_mut().set_single_tile();
        }
        model.load(&mut |_, _| notify(Event::Computing))
    });
    match loaded {
        Err(vdiag_tower::Error::Checkpoint(vdiag_checkpoint::Error::Hub { model, reason }))
            if !matches!(reason, HubError::NoSuchModel) =>
        {
            Ok(Err(format!("cannot get {model}: {reason}")))
        }
        loaded => Ok(Ok(loaded?)),
    }
}

fn predict(
    tower: &Tower,
    backend: &Cpu,
    plan: &TowerPlan,
    picture: &Picture,
    notify: &mut dyn FnMut(Event),
) -> Result<Prediction, Error> {
    tower.check_options(&plan.options)?;
    let pixels = picture.file.decode().map_err(vdiag_tower::Error::from)?;
    Ok(match tower.run(backend, &pixels, &plan.options, &mut |_| notify(Event::Computing)) {
        Ok(run) if plan.options.lanes.contains(&Compute::F16) => in_f16(&run.image),
        // Without an f16 lane, the question is whether the wider lanes heal it.
        Ok(run) => match run.image.lanes.iter().find_map(|(name, lane)| Some((name, lane.first_non_finite()?))) {
            Some((lane, stage)) => {
                (Outcome::GlyphRun, None, Some(format!("the {lane} lane goes non-finite at {}", stage.name)))
            }
            None => (Outcome::Healthy, None, None),
        },
        Err(error) => (Outcome::NotMeasured, None, Some(error.to_string())),
    })
}

fn in_f16(image: &Image) -> Prediction {
    let outcome = match image.verdict {
        Some(Verdict::Overflows) => Outcome::GlyphRun,
        Some(_) => Outcome::Healthy,
        None => return (Outcome::NotMeasured, None, Some("the tower went non-finite outside its GEMMs".into())),
    };
    let reason = image.tightest().map(|gemm| {
        let verb = if outcome == Outcome::Healthy { "comes closest, at" } else { "overflows f16, at" };
        format!("{} {verb} {:.3} of the ceiling", gemm.gemm, gemm.max_abs.0 / vdiag_record::CEILING)
    });
    (outcome, image.verdict, reason)
}
