//! Holds a server to the checkpoint that its model was converted from: its files, its pixels, and each of its blocks.

use std::cmp::Reverse;

use vdiag_image::Tile;
use vdiag_predict::original::{ComparedFile, Original, ServersProduct, Towers};
use vdiag_probe::ChatImage;
use vdiag_record::comparison::{
    Agreement, Departure, DepartureKind, Difference, Divergence, DivergenceStage, Grounds, Reference, ReferenceKind,
};
use vdiag_record::{ModelPart, SettingChange, Warning};
use vdiag_trace::Fingerprints;

use super::comparer::{CompareEvent, Comparer};
use super::divergence::{self, Measured};
use super::inside::may_be_traced;
use super::questions::about_one_image;
use crate::deadline::Deadline;
use crate::error::Error;
use crate::job::{Activity, unless_raised};

/// Of a checkpoint that is another model's, every tensor would be listed.
const MOST_OF_A_KIND: usize = 32;
const NAMES_LISTED: usize = 4;

impl Comparer<'_> {
    /// Returns the index of the new reference.
    pub(super) fn against_the_original(&mut self, label: &str, original: &Original) -> Result<usize, Error> {
        let mut reference = Reference { change: label.into(), kind: ReferenceKind::Model, ..Reference::default() };
        let files = self.files.clone();
        let mut compared = Vec::new();
        if !self.result.own.server.is_text_only {
            let (question, image) = about_one_image(&self.questions)?;
            let traced = match may_be_traced(&self.config, &self.result.own) && !self.result.own.server.is_in_python() {
                true => self.fingerprints(
                    &self.for_a_trace(&self.config, &self.result.own),
                    &SettingChange::default(),
                    &[question],
                )?,
                false => Err("only a llama-server or Ollama that vdiag starts shows its pixels and products".into()),
            };
            let engine = self.result.own.server.engine.clone();
            let ended = self.computing(label, |notify| {
                let towers = original.load_the_towers(&files, notify)?;
                let mut progress = |_| notify(vdiag_predict::Event::Ready);
                let in_the_file = towers.compare_the_files(&mut progress)?;
                reference.departures.extend(in_the_file.iter().flatten().cloned());
                let traced = traced.map_err(vdiag_predict::Error::NotComparable)?;
                compare_the_encoder(&towers, &traced[0], (&image, engine.as_deref()), &mut reference, &mut progress)?;
                let unread = || {
                    vdiag_predict::Error::NotComparable(
                        "its file is not on this machine, or not of a known family".into(),
                    )
                };
                in_the_file.map(drop).ok_or_else(unread)
            })?;
            compared.push(ended.map_err(|why| self.warn(Warning::EncoderNotCompared { why })).is_ok());
        }
        match self.computing(label, |notify| original.compare_the_language_model(&files, notify))? {
            Ok(ComparedFile { departures, left_out }) => {
                reference.departures.extend(departures);
                compared.push(left_out.is_empty());
                if !left_out.is_empty() {
                    let more = if left_out.len() > NAMES_LISTED { " and more" } else { "" };
                    self.warn(Warning::TensorsNotCompared {
                        names: left_out[..left_out.len().min(NAMES_LISTED)].join(", ") + more,
                    });
                }
            }
            Err(why) => {
                self.warn(Warning::LanguageModelNotCompared { why });
                compared.push(false);
            }
        }
        conclude(&mut reference, !compared.contains(&false));
        Ok(self.add(reference))
    }

    /// Gives `work` the time that is left. The inner error says why it did not come to its end.
    fn computing<T>(
        &mut self,
        label: &str,
        work: impl FnOnce(&mut vdiag_predict::Notify) -> Result<T, vdiag_predict::Error>,
    ) -> Result<Result<T, String>, Error> {
        let deadline = Deadline::new(self.left(), &self.pool.interrupt);
        let ended = work(&mut |event| {
            let is_a_download = matches!(
                event,
                vdiag_predict::Event::Downloading { .. } | vdiag_predict::Event::DownloadingTheRest { .. }
            );
            let activity = if is_a_download { Activity::Downloading } else { Activity::Computing };
            (self.notify)(CompareEvent::Waiting { change: label, activity, left: deadline.left() });
            unless_raised(&deadline.interrupt)
        });
        match ended {
            Err(_) if self.pool.interrupt.is_raised() => Err(Error::Interrupted),
            Err(_) if deadline.left().is_zero() => Ok(Err("the budget ran out; raise --budget".into())),
            ended => Ok(ended.map_err(|error| error.to_string())),
        }
    }
}

fn compare_the_encoder(
    towers: &Towers,
    traced: &Fingerprints,
    (image, engine): (&ChatImage, Option<&str>),
    reference: &mut Reference,
    progress: &mut vdiag_predict::Progress,
) -> Result<(), vdiag_predict::Error> {
    let all: Vec<Tile> = traced.pixels.iter().flat_map(divergence::tiles_in).collect();
    if all.is_empty() || !towers.takes(&all) {
        return Err(vdiag_predict::Error::NotComparable(
            "the server's pixels were not seen in a form that the original takes".into(),
        ));
    }
    let products = Vec::from_iter(traced.products.iter().filter(|product| product.part == ModelPart::Vision));
    let sampled = Vec::from_iter(products.iter().map(|product| ServersProduct {
        weight: &product.weight,
        widths: product.widths,
        rows: &product.first_rows,
    }));
    let first_tiles = Vec::from_iter(divergence::tiles_in(&traced.pixels[0]));
    let errors = towers.compare_the_products(&first_tiles, &sampled, progress)?;
    let measured = Vec::from_iter(products.into_iter().zip(errors).map(|(product, errors)| Measured {
        product,
        errors,
        expected: divergence::explained_by_the_types(&product.stored, None),
    }));
    reference.by_block = divergence::by_block(&measured);
    reference.first_divergence = divergence::first_jump(&measured);
    reference.departures.extend(reference.first_divergence.iter().map(|found| Departure {
        kind: DepartureKind::Computation,
        part: found.part,
        name: found.weight.clone(),
        error: found.error,
        effect: measured.iter().rev().find_map(|last| last.errors[1]).map(vdiag_record::Number),
        ..Departure::default()
    }));

    let file = image.file().map_err(|error| vdiag_predict::Error::NotComparable(error.to_string()))?;
    reference.departures.extend(towers.compare_the_pixels(&all, &file, engine, progress)?);
    if reference.by_block.is_empty() {
        return Err(vdiag_predict::Error::NotComparable("none of the server's products has a known name".into()));
    }
    Ok(())
}

/// Ranks the departures, and names the gravest as the place where the two part.
fn conclude(reference: &mut Reference, is_all_compared: bool) {
    let rank = |one: &Departure| match one.kind.is_a_fault() {
        true => (one.kind, Reverse(0)),
        false => (DepartureKind::Fit, Reverse(one.effect.map_or(0, |effect| effect.0.to_bits()))),
    };
    reference.departures.sort_by_key(rank);
    let kinds = reference.departures.chunk_by(Departure::is_like);
    reference.departures = kinds.flat_map(|alike| alike.iter().take(MOST_OF_A_KIND)).cloned().collect();
    let gravest = reference.departures.first();
    let (verdict, grounds) = match gravest {
        Some(one) if one.kind.is_a_fault() => (Agreement::Differs, Grounds::Inside),
        Some(_) => (Agreement::Unsure, Grounds::Preprocessing),
        None if is_all_compared => (Agreement::Same, Grounds::Inside),
        None => (Agreement::Unsure, Grounds::NotMeasured),
    };
    reference.difference = Difference { verdict, grounds, ..Difference::default() };
    if let Some(Departure { kind, part, name, values, error, .. }) =
        gravest.filter(|one| one.kind != DepartureKind::Computation).cloned()
    {
        let (stage, weight, name) = match kind {
            DepartureKind::Setting => (DivergenceStage::Parameters, None, name),
            DepartureKind::Weights => (DivergenceStage::Weights, name, None),
            _ => (DivergenceStage::Pixels, None, None),
        };
        reference.first_divergence = Some(Divergence { stage, part, weight, error, jump: None, name, values });
    }
}
