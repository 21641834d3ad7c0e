//! Leaves out the user's own overrides. They change the function, so one is to blame only if a failure goes with it.

use vdiag_probe::setting::Purpose;
use vdiag_record::comparison::{Agreement, Blamed, Grounds, Reference, ReferenceKind, Sample, Side, TriedSetting};
use vdiag_record::{Override, SettingChange, SettingId};

use super::candidates::{self, Candidate, candidates};
use super::comparer::Comparer;
use crate::error::Error;

/// The names of each that can be left out alone, and then of all together.
pub fn ways_to_leave_out(overrides: &[Override]) -> Vec<Vec<String>> {
    // The keys and the values of the cache are one setting.
    let groups = overrides.chunk_by(|one, next| one.of == SettingId::Cache && next.of == SettingId::Cache);
    let names = |group: &[Override]| Vec::from_iter(group.iter().map(|setting| setting.name.clone()));
    let mut ways: Vec<Vec<String>> = groups.map(names).collect();
    if ways.len() > 1 {
        ways.push(names(overrides));
    }
    ways
}

impl Comparer<'_> {
    /// Returns whether a failure has gone with one. That is to blame, unless the failure goes by itself too.
    pub(super) fn blame_an_override(&mut self) -> Result<bool, Error> {
        let own = &self.result.own;
        if !has_something_to_heal(own) {
            return Ok(false);
        }
        let mut overrides = self.result.overrides.clone();
        // The built-in questions fit any context.
        overrides.retain(|setting| setting.of != SettingId::Context || own.failure().is_some());
        for names in ways_to_leave_out(&overrides) {
            let index = self.leave_out(&names)?;
            if self.blame_if_it_heals(index, SettingChange::leaving_out(&names))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns whether a failure has gone in the reference at `index`, which has `change`.
    pub(super) fn blame_if_it_heals(&mut self, index: usize, change: SettingChange) -> Result<bool, Error> {
        let reference = &self.result.references[index];
        if !matches!(reference.difference.grounds, Grounds::Failure | Grounds::KnownAnswers) {
            return Ok(false);
        }
        let controls = reference.settings.iter().map(|setting| setting.id).collect();
        let side = reference.side.clone();
        self.decide_by(index);
        let mut questions = self.questions.clone();
        questions.retain(|question| self.result.own.failure().is_none_or(|failure| failure.key == question.key));
        if self.is_steady(&side, &questions, Some(Grounds::OtherFunction))? {
            self.result.blamed = Some(Blamed {
                setting: change.name().cloned().unwrap_or_default(),
                controls,
                change,
                confirmed: side.error.is_none()
                    && side.failure().is_none()
                    && side.samples.iter().all(Sample::is_measured),
                ..Blamed::default()
            });
        }
        Ok(true)
    }

    /// Where nothing fails, shows how far those that change the model itself move its output.
    pub(super) fn size_the_overrides(&mut self) -> Result<(), Error> {
        let changes_the_model = |setting: &&Override| ![SettingId::Context, SettingId::Cache].contains(&setting.of);
        let names: Vec<String> =
            self.result.overrides.iter().filter(changes_the_model).map(|setting| setting.name.clone()).collect();
        if names.is_empty() { Ok(()) } else { self.leave_out(&names).map(drop) }
    }

    /// Returns the index of the new reference.
    fn leave_out(&mut self, names: &[String]) -> Result<usize, Error> {
        let mut settings: Vec<Candidate> = candidates(&self.config, &self.result.own, Purpose::Override);
        for candidate in &mut settings {
            candidate.change.left_out.retain(|name| names.contains(name));
        }
        settings.retain(|candidate| candidate.change.needs_a_start());
        let tried = |side: &Side| candidates::tried(&settings, side);
        self.try_another_function(ReferenceKind::WithoutOverride, &SettingChange::leaving_out(names), tried)
    }

    /// Returns the index of the new reference. `tried` says what its log shows of `change`.
    pub(super) fn try_another_function(
        &mut self,
        kind: ReferenceKind,
        change: &SettingChange,
        tried: impl Fn(&Side) -> Vec<TriedSetting>,
    ) -> Result<usize, Error> {
        let side = self.try_a_change(change, &self.questions.clone(), self.left() / 3)?;
        let mut difference = self.difference(&self.result.own, &side, Some(Grounds::OtherFunction));
        if difference.grounds == Grounds::ReferenceFails {
            difference.verdict = Agreement::Unsure;
        }
        Ok(self.add(Reference {
            change: change.to_string(),
            kind,
            difference,
            settings: tried(&side),
            side,
            ..Reference::default()
        }))
    }
}

/// A weak model may miss one known answer.
pub(super) fn has_something_to_heal(side: &Side) -> bool {
    let (right, asked) = side.known_answers();
    side.failure().is_some() || asked - right >= 2
}
