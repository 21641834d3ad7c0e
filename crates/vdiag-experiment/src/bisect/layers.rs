//! The fewest GEMMs that must leave f16: add the first that overflows until none does, then try without each.

use std::collections::BTreeSet;

use serde_json::json;
use vdiag_image::ImageFile;
use vdiag_predict::{TowerSession, predicted_step};
use vdiag_record::{Answer, Attempt, Outcome, Request, Role, Step, Subject, Trial};
use vdiag_tower::Compute;

use super::key::Identity;
use super::search::Searcher;
use crate::Error;
use crate::job::unless_raised;
use crate::requests::names::SUSPECT;

impl Searcher<'_> {
    /// Without any one GEMM of the result's `promote`, one of `images` overflows.
    pub(super) fn layers(&mut self, session: &TowerSession, images: &[(String, ImageFile)]) -> Result<(), Error> {
        let hashes: Vec<String> = images.iter().map(|(_, file)| file.sha256()).collect();
        let inputs = vec![json!(session.key()), json!(hashes)];
        self.begin(Identity { subject: Subject::Layers, tester: None, inputs, span: None }, "in f32", 0)?;
        let interrupt = &self.options.interrupt;
        let all: Vec<String> = session.tower().gemms().map(|(name, _)| name.to_owned()).collect();
        let in_order =
            |set: &BTreeSet<String>| all.iter().filter(|name| set.contains(*name)).cloned().collect::<Vec<_>>();
        let mut runs = images.iter().map(|_| session.rerunner()).collect::<Vec<_>>();
        let mut trial_with = |search: &mut Self, widened: &BTreeSet<String>| -> Result<Trial, Error> {
            let label = match widened.len() {
                0 => "none".into(),
                count if count == all.len() => "all".into(),
                _ => in_order(widened).join(", "),
            };
            if let Some(index) = search.tried(&label).next() {
                return Ok(search.result.trials[index].clone());
            }
            let mut options = session.in_lane(Compute::F16);
            options.widened = widened.clone();
            let mut steps = Vec::new();
            let mut culprit = None;
            for ((name, file), run) in images.iter().zip(&mut runs) {
                let pixels = session.tower().model().decode(file, &options)?;
                let image =
                    run(&pixels, &options, &mut |_| unless_raised(interrupt)).map_err(vdiag_predict::Error::from)?;
                let request =
                    Request { image: Some(name.clone()), image_sha256: Some(file.sha256()), ..Request::default() };
                steps.push(Step {
                    name: SUSPECT.into(),
                    role: Some(Role::Suspect),
                    request,
                    ..predicted_step(&image, &options)
                });
                culprit = image.overflow().map(|overflow| overflow.gemm.clone());
                if steps.last().is_some_and(|step| step.outcome != Outcome::Healthy) {
                    break;
                }
            }
            let index = search.add(label, None, Attempt::from_tower(steps, session.describe(&options)), culprit)?;
            Ok(search.result.trials[index].clone())
        };

        let everything: BTreeSet<String> = all.iter().cloned().collect();
        let mut widened = BTreeSet::new();
        let mut trial = trial_with(self, &widened)?;
        if trial.answer != Answer::Bad || trial_with(self, &everything)?.answer != Answer::Good {
            return Ok(());
        }
        while trial.answer != Answer::Good {
            match trial.culprit.filter(|gemm| all.contains(gemm) && !widened.contains(gemm)) {
                Some(gemm) => _ = widened.insert(gemm),
                // What overflows now is no weight GEMM, so only the roundings of others can decide it.
                None => widened = everything.clone(),
            }
            trial = trial_with(self, &widened)?;
        }
        loop {
            let before = widened.len();
            for gemm in in_order(&widened).iter().rev() {
                let mut fewer = widened.clone();
                fewer.remove(gemm);
                if trial_with(self, &fewer)?.answer == Answer::Good {
                    widened = fewer;
                }
            }
            if widened.len() == before {
                self.result.promote = in_order(&widened);
                return Ok(());
            }
        }
    }
}
