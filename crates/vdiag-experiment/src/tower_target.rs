//! Letters predicted from a tower. It knows nothing of servers, so it cannot say whether one stays poisoned.

use std::collections::HashMap;

use vdiag_checkpoint::{Hub, HubError};
use vdiag_record::{Attempt, Image, Number, Outcome, PredictingTower, Reading, Request, Risk, Step, Verdict};
use vdiag_tower::{Model, Options, Tower};

use crate::experiment::{Event, Target};
use crate::picture::Picture;
use crate::plan::{CellPlan, TowerPlan};
use crate::{Error, Machine, findings};

#[derive(Default)]
pub(crate) struct TowerTarget {
    /// By name. A model that the hub withheld is not asked for again.
    towers: HashMap<String, Result<Tower, String>>,
    /// By choice. A card that could not be opened is not tried again.
    machines: HashMap<String, Result<Machine, String>>,
    /// By settings and image hash. Each lacks its name and request.
    predictions: HashMap<(String, String), Step>,
}

impl Target for TowerTarget {
    fn attempt(
        &mut self,
        cell: &CellPlan,
        _name: &str,
        notify: &mut dyn FnMut(Event),
    ) -> Result<Option<Attempt>, Error> {
        let Some(plan) = &cell.tower else { return Ok(None) };
        if !self.towers.contains_key(&plan.model) {
            self.towers.insert(plan.model.clone(), load(plan, notify)?);
        }
        let open = || plan.choice.open().map_err(|error| error.to_string());
        let (tower, machine) =
            (&self.towers[&plan.model], &*self.machines.entry(format!("{:?}", plan.choice)).or_insert_with(open));

        let mut steps = Vec::new();
        for step in &cell.steps {
            let result = match (tower, machine, &step.picture) {
                (Err(reason), _, _) | (_, Err(reason), _) => not_measured(reason),
                (_, _, None) => not_measured("a tower cannot predict a request without an image"),
                (Ok(tower), Ok(machine), Some(picture)) => {
                    let key = (format!("{plan:?}"), picture.sha256.clone());
                    if !self.predictions.contains_key(&key) {
                        self.predictions.insert(key.clone(), predict(tower, machine, plan, picture, notify)?);
                    }
                    self.predictions[&key].clone()
                }
            };
            steps.push(Step { name: step.record.name.clone(), request: step.record.request.clone(), ..result });
        }

        let (tower, machine) = (tower.as_ref().ok(), machine.as_ref().ok());
        let mut attempt = predicted(steps, describe(&plan.model, tower, machine, &plan.options));
        attempt.warnings.extend(tower.iter().flat_map(|tower| tower.model().warnings(&plan.options)));
        Ok(Some(attempt))
    }
}

/// What a prediction comes from. The tower or the machine may be lacking, where it could not be had.
pub(crate) fn describe(
    name: &str,
    tower: Option<&Tower>,
    machine: Option<&Machine>,
    options: &Options,
) -> PredictingTower {
    let unloaded = || vdiag_record::Model { name: name.into(), ..Default::default() };
    PredictingTower {
        engine: tower.map(|tower| tower.model().engine(options, machine.map(Machine::architecture))),
        model: tower.map_or_else(unloaded, |tower| tower.identity().clone()),
        device: machine.map(Machine::device).unwrap_or_default(),
        why_not_a_card: machine.and_then(Machine::why_not_a_card).map(ToString::to_string),
        compute: options.lanes.iter().map(ToString::to_string).collect(),
        scales: options.scales.clone(),
    }
}

/// A predicted `step` as that of the suspect `image`.
pub(crate) fn of_suspect(image: String, sha256: String, step: Step) -> Step {
    let request = Request { image: Some(image), image_sha256: Some(sha256), ..Request::default() };
    Step { name: "suspect".into(), request, ..step }
}

pub(crate) fn predicted(steps: Vec<Step>, tower: PredictingTower) -> Attempt {
    let mut attempt = Attempt { tower: Some(tower), ..findings::attempt(steps) };
    if matches!(attempt.reading, Reading::Recovers | Reading::StaysPoisoned) {
        attempt.reading = Reading::Fails;
    }
    attempt
}

/// The inner error is the hub's, which leaves cells unmeasured. The outer one is the user's, which ends the run.
fn load(plan: &TowerPlan, notify: &mut dyn FnMut(Event)) -> Result<Result<Tower, String>, Error> {
    let loaded =
        Model::find(&plan.model, &Hub::from_env()).and_then(|model| model.load(&mut |_, _| notify(Event::Computing)));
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
    machine: &Machine,
    plan: &TowerPlan,
    picture: &Picture,
    notify: &mut dyn FnMut(Event),
) -> Result<Step, Error> {
    machine.check_options(tower, &plan.options)?;
    let pixels = tower.model().decode(&picture.file, &plan.options)?;
    Ok(match machine.run(tower, &pixels, &plan.options, &mut |_| notify(Event::Computing)) {
        Ok(image) if plan.options.lanes.iter().any(|lane| lane.is_f16()) => in_f16(&image),
        // Without an f16 lane, the question is whether the wider lanes heal it.
        Ok(image) => match image.lanes.iter().find_map(|(name, lane)| Some((name, lane.first_non_finite()?))) {
            Some((lane, stage)) => {
                let reason = Some(format!("the {lane} lane goes non-finite at {}", stage.name));
                Step { outcome: Outcome::GlyphRun, reason, ..Step::default() }
            }
            None => Step { outcome: Outcome::Healthy, ..Step::default() },
        },
        Err(error) => not_measured(&error.to_string()),
    })
}

pub(crate) fn not_measured(reason: &str) -> Step {
    Step { outcome: Outcome::NotMeasured, reason: Some(reason.into()), ..Step::default() }
}

pub(crate) fn in_f16(image: &Image) -> Step {
    let (outcome, verb) = match image.verdict {
        Some(Verdict::Overflows) => (Outcome::GlyphRun, "overflows f16"),
        Some(_) if image.contained.is_some() => (Outcome::Healthy, "overflows f16 without spoiling the output"),
        Some(_) => (Outcome::Healthy, "comes closest"),
        None => return not_measured("the tower went non-finite outside its GEMMs"),
    };
    let Risk { gemm, share, .. } = Risk::of(image);
    Step {
        outcome,
        verdict: image.verdict,
        share,
        reason: gemm.zip(share).map(|(gemm, Number(share))| format!("{gemm} {verb}, at {share:.3} of the ceiling")),
        ..Step::default()
    }
}
