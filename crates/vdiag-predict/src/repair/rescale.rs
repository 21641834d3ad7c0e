//! Multiplies weights by powers of two, and shows on the written files that the tower is safe and the same.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use serde_json::{Value, json};
use vdiag_checkpoint::{Draft, Hub};
use vdiag_numerics::max_abs;
use vdiag_record::{Activations, Number, Repair, Rescaled, Warning, Worded};
use vdiag_tower::Rescaling;

use super::options::RepairOptions;
use super::output::folder_of;
use super::trial::{Trial, at_risk, compared};
use crate::backend::Outputs;
use crate::{Error, Event, Notify, TowerSession};

/// One round lowers the values and the next their bounds, so this is never the limit that counts.
const MOST_ROUNDS: usize = 6;

pub(super) fn rescale(trial: &Trial, options: &RepairOptions, notify: &mut Notify) -> Result<Repair, Error> {
    let (session, output) = (trial.session, &options.output);
    let unsaved = |reason| Error::Unsaved { path: output.clone(), reason };
    let mut old_outputs = OldOutputs(tempfile::tempfile_in(folder_of(output)).map_err(unsaved)?);
    let before = trial.old_weights(notify, &mut |outputs| old_outputs.add(&outputs).map_err(unsaved))?;

    let mut rescaling = Rescaling::new(session.tower());
    if !rescaling.lower(&before)? {
        let rescaled = Rescaled { tolerance: options.tolerance, ..rescaling.record() };
        return Ok(Repair { rescaled: Some(rescaled), ..compared(before.clone(), before) });
    }
    let mut draft = draft(session, output, notify)?;
    let mut round = 0;
    let (after, change) = loop {
        rescaling.write(&mut draft)?;
        old_outputs.0.rewind().map_err(unsaved)?;
        let mut change = 0.0;
        let after = trial.new_weights(draft.path(), output, notify, &mut |outputs| {
            change = max_abs(change, old_outputs.change_to(&outputs).map_err(unsaved)?);
            Ok(())
        })?;
        round += 1;
        if round == MOST_ROUNDS || !rescaling.lower(&after)? {
            break (after, change);
        }
    };

    let mut rescaled = Rescaled { change: Some(Number(change)), tolerance: options.tolerance, ..rescaling.record() };
    let mut result = compared(before, after);
    if change <= options.tolerance && result.unexplained_error.is_none() && has_helped(&result.before, &result.after) {
        result.warnings = warnings(&draft, &result, &rescaled);
        rescaled.note = Some(draft.publish(note(&result, &rescaled))?.display().to_string());
        result.output = Some(output.display().to_string());
        result.tensors = rescaled.tensors.iter().map(|tensor| tensor.name.clone()).collect();
        result.tensors.sort();
        result.tensors.dedup();
    } else {
        result =
            Repair { unexplained_error: result.unexplained_error, ..compared(result.before.clone(), result.before) };
    }
    Ok(Repair { rescaled: Some(rescaled), ..result })
}

fn draft(session: &TowerSession, output: &Path, notify: &mut Notify) -> Result<Draft, Error> {
    let (checkpoint, hub) = (session.tower().model().checkpoint(), Hub::from_env());
    Ok(checkpoint.draft(output, &mut |fetched, total| {
        let _ = notify(Event::DownloadingTheRest { model: checkpoint.name(), cache: hub.cache(), fetched, total });
    })?)
}

/// Lowering the queries raises the keys, so new weights can be worse.
fn has_helped(before: &Activations, after: &Activations) -> bool {
    let mut pairs = before.images.iter().zip(&after.images);
    pairs.all(|(before, after)| after.verdict <= before.verdict) && at_risk(after).len() < at_risk(before).len()
}

fn warnings(draft: &Draft, result: &Repair, rescaled: &Rescaled) -> Vec<Worded<Warning>> {
    let left_out = |name: &std::path::PathBuf| Warning::OtherFormatLeftOut { file: name.display().to_string() }.into();
    let mut warnings = Vec::from_iter(draft.left_out().map(left_out));
    if result.before.model.family == "glm_ocr" && rescaled.lowered.iter().any(|value| value.is_the_stream) {
        warnings.push(Warning::ExtraNormInLlamaCpp.into());
    }
    warnings
}

/// It may be published with the weights, so it names no image and no path.
fn note(result: &Repair, rescaled: &Rescaled) -> Value {
    json!({
        "about": "vdiag multiplied these tensors by powers of two. The vision tower computes the same with smaller values.",
        "version": env!("CARGO_PKG_VERSION"),
        "old_revision": result.before.model.revision,
        "old_sha256": result.before.model.sha256,
        "new_sha256": result.after.model.sha256,
        "change": rescaled.change,
        "lowered": rescaled.lowered,
        "epsilon": rescaled.epsilon,
        "tensors": rescaled.tensors,
    })
}

/// What the old weights made of each image in turn. It is on disk, since a page can make 30 MB.
struct OldOutputs(File);

impl OldOutputs {
    fn add(&mut self, outputs: &Outputs) -> io::Result<()> {
        self.0.write_all(&Vec::from_iter(outputs.iter().flatten().flat_map(|value| value.to_le_bytes())))
    }

    /// `‖new − old‖ / ‖old‖` for the next image, of the output where it is largest. NaN stays.
    fn change_to(&mut self, outputs: &Outputs) -> io::Result<f32> {
        outputs.iter().try_fold(0.0, |largest, new| {
            let mut bytes = vec![0; size_of_val(&new[..])];
            self.0.read_exact(&mut bytes)?;
            let old = bytes.as_chunks().0.iter().map(|&bytes| f64::from(f32::from_le_bytes(bytes)));
            let (difference, size) = old.zip(new).fold((0.0, 0.0), |(difference, size), (old, &new)| {
                (difference + (f64::from(new) - old).powi(2), size + old * old)
            });
            Ok(max_abs(largest, if difference == 0.0 { 0.0 } else { f64::sqrt(difference / size) as f32 }))
        })
    }
}
