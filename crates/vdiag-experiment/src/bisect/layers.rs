//! The fewest GEMMs that must leave f16: add the first that overflows until none does, then try without each.

use std::collections::BTreeSet;

use serde_json::json;
use vdiag_image::ImageFile;
use vdiag_record::{Answer, Bisect, Outcome, Subject, Trial};

use super::Search;
use crate::tower_target::{in_f16, of_suspect, predicted};
use crate::{Bench, Error};

impl Search<'_> {
    /// Without any one GEMM of the result's `promote`, one of `images` overflows.
    pub fn layers(mut self, bench: &Bench, images: &[(String, ImageFile)]) -> Result<Bisect, Error> {
        let hashes = Vec::from_iter(images.iter().map(|(_, file)| file.sha256()));
        self.begin(Subject::Layers, "in f32", 0, json!([bench.key(), hashes]))?;
        let all = Vec::from_iter(bench.tower.gemms().map(|(name, _)| name.to_owned()));
        let in_order = |set: &BTreeSet<String>| Vec::from_iter(all.iter().filter(|name| set.contains(*name)).cloned());
        let mut runs = Vec::from_iter(images.iter().map(|_| bench.machine.retracing(&bench.tower)));
        let mut ask = |search: &mut Self, widened: &BTreeSet<String>| -> Result<Trial, Error> {
            let label = match widened.len() {
                0 => "none".into(),
                count if count == all.len() => "all".into(),
                _ => in_order(widened).join(", "),
            };
            if let Some(index) = search.tried(&label).next() {
                return Ok(search.result.trials[index].clone());
            }
            let (mut options, mut steps, mut culprit) = (bench.in_f16(), Vec::new(), None);
            options.widened = widened.clone();
            for ((name, file), run) in images.iter().zip(&mut runs) {
                let image = run(&bench.decode(file)?, &options)?;
                steps.push(of_suspect(name.clone(), file.sha256(), in_f16(&image)));
                culprit = image.first_overflow.map(|overflow| overflow.gemm);
                if steps.last().is_some_and(|step| step.outcome != Outcome::Healthy) {
                    break;
                }
            }
            let index = search.add(label, None, predicted(steps, bench.describe(&options)), culprit)?;
            Ok(search.result.trials[index].clone())
        };

        let (mut widened, everything) = (BTreeSet::new(), BTreeSet::from_iter(all.iter().cloned()));
        let mut trial = ask(&mut self, &widened)?;
        if trial.answer != Answer::Bad || ask(&mut self, &everything)?.answer != Answer::Good {
            return Ok(self.finish());
        }
        while trial.answer != Answer::Good {
            match trial.culprit.filter(|gemm| all.contains(gemm) && !widened.contains(gemm)) {
                Some(gemm) => _ = widened.insert(gemm),
                // What overflows now is no weight GEMM, so only the roundings of others can decide it.
                None => widened = everything.clone(),
            }
            trial = ask(&mut self, &widened)?;
        }
        loop {
            let before = widened.len();
            for gemm in in_order(&widened).iter().rev() {
                let mut fewer = widened.clone();
                fewer.remove(gemm);
                if ask(&mut self, &fewer)?.answer == Answer::Good {
                    widened = fewer;
                }
            }
            if widened.len() == before {
                self.result.promote = in_order(&widened);
                return Ok(self.finish());
            }
        }
    }
}
