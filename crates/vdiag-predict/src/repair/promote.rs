//! Stores the GEMMs that are at risk in a wide type, and runs the tower on the new file until that is clean.

use std::collections::BTreeSet;
use std::path::Path;

use tempfile::NamedTempFile;
use vdiag_checkpoint::Stored;
use vdiag_record::Repair;
use vdiag_tower::Tower;

use super::output::{publish, temporary_beside};
use super::trial::{Trial, at_risk, compared};
use crate::{Error, Notify};

/// `blamed` are tensors that overflowed on a server. `output` appears only once it has been tested, and not at all if
/// no stored type would help.
pub(super) fn promote(
    trial: &Trial,
    blamed: &[String],
    stored: Stored,
    output: &Path,
    notify: &mut Notify,
) -> Result<Repair, Error> {
    let source = trial.session.tower();
    let checkpoint = source.model().checkpoint();
    let before = trial.old_weights(notify, &mut |_| Ok(()))?;
    let mut after = before.clone();
    let mut written: Option<NamedTempFile> = None;
    let mut promotions = Promotions::default();
    let is_blamed = |tensor: &&str| blamed.iter().any(|name| name == tensor);
    let blamed = source.gemms().filter(|(_, tensors)| tensors.iter().any(is_blamed)).map(|(gemm, _)| gemm.to_owned());
    let (blamed, mut places) = (Vec::from_iter(blamed), at_risk(&before));
    // A tower that does not show the server's overflow cannot show that it is gone.
    let is_a_witness = blamed.is_empty() || blamed.iter().any(|gemm| places.contains(gemm));
    places.extend(blamed);
    while promotions.update(source, &places) {
        drop(written.take());
        if promotions.promoted.is_empty() {
            after = before.clone();
            break;
        }
        let file = written.insert(temporary_beside(output)?);
        checkpoint.write_widened(&promotions.tensors(source), stored, file.as_file_mut())?;
        after = trial.new_weights(file.path(), output, notify, &mut |_| Ok(()))?;
        places = at_risk(&after);
    }

    let gemms = source.gemms().map(|(gemm, _)| gemm);
    let mut result = Repair {
        stored_as: stored.name().into(),
        promote: gemms.filter(|gemm| promotions.promoted.contains(gemm)).map(Into::into).collect(),
        tensors: promotions.tensors(source),
        ..compared(before, after)
    };
    result.clean &= is_a_witness;
    if let Some(file) = written {
        publish(file, checkpoint, output, &mut result)?;
    }
    Ok(result)
}

/// The names of GEMMs.
#[derive(Default)]
struct Promotions<'a> {
    promoted: BTreeSet<&'a str>,
    /// Still at risk in a wide type, since the engine does not follow the file there.
    unfixable: BTreeSet<&'a str>,
}

impl<'a> Promotions<'a> {
    /// Promotes what is at risk, and puts back what that did not help. Returns whether the file would change.
    fn update(&mut self, tower: &'a Tower, at_risk: &[String]) -> bool {
        let earlier = self.promoted.clone();
        for (gemm, _) in tower.gemms().filter(|(gemm, _)| at_risk.iter().any(|place| place == gemm)) {
            if self.promoted.remove(gemm) {
                self.unfixable.insert(gemm);
            } else if !self.unfixable.contains(gemm) {
                self.promoted.insert(gemm);
            }
        }
        self.promoted != earlier
    }

    /// One tensor may hold the weights of several GEMMs.
    fn tensors(&self, tower: &Tower) -> Vec<String> {
        let promoted = tower.gemms().filter(|(gemm, _)| self.promoted.contains(gemm));
        let tensors: BTreeSet<&str> = promoted.flat_map(|(_, tensors)| tensors).collect();
        tensors.into_iter().map(Into::into).collect()
    }
}
