//! Holds a server to its own plainest configuration.

use vdiag_probe::ThisMachine;
use vdiag_probe::setting::{Needs, Purpose};
use vdiag_record::comparison::{Agreement, Difference, Grounds, Reference, ReferenceKind, Sample, Side};
use vdiag_record::{SettingId, Warning};

use super::candidates::{Candidate, all_of, candidates};
use super::comparer::{Comparer, is_out_of_time};
use super::judge;
use super::search::Search;
use crate::error::Error;

const GIGABYTE: u64 = 1_000_000_000;
/// A server in which nothing is found is started no more often.
const STARTS_IF_HEALTHY: usize = 3;

/// The plainest configuration that works.
struct Plainest {
    settings: Vec<Candidate>,
    side: Side,
    /// Whether a GPU still has a part in it.
    lacks_the_cpu: bool,
}

impl Comparer<'_> {
    pub(super) fn against_itself(&mut self, leaves_overrides_out: bool) -> Result<(), Error> {
        if leaves_overrides_out && self.blame_an_override()? {
            return Ok(());
        }
        let Some(Plainest { settings, side, lacks_the_cpu }) = self.plainest()? else { return Ok(()) };
        let first_look = self.difference(&self.result.own, &side, None);
        if first_look.verdict != Agreement::Same
            && first_look.tokens > 0
            && matches!(first_look.grounds, Grounds::Distance | Grounds::Undecided)
        {
            self.measure_the_noise((&self.config.clone(), &side), &all_of(&settings), &first_look)?;
        }
        let reference = self.reference(ReferenceKind::Plainest, &settings, side);
        let reference = self.with_its_doubts(reference, lacks_the_cpu);
        let index = self.add(reference);
        self.decide_by(index);

        let difference = &self.result.references[index].difference;
        let has_a_lossy_cache = settings.iter().any(|candidate| candidate.setting.purpose == Purpose::Override);
        match difference.verdict {
            Agreement::Differs if self.differs_from_itself(difference) => self.warn(Warning::DiffersFromItself),
            Agreement::Differs => Search::new(self, index).run(settings)?,
            Agreement::Same if leaves_overrides_out && self.result.starts < STARTS_IF_HEALTHY => {
                self.size_the_overrides()?
            }
            Agreement::Same | Agreement::Unsure => {}
        }

        // Until a trial has shown otherwise, the quantized cache may account for all of the distance.
        let has_had_no_trial = index + 1 == self.result.references.len();
        let difference = &mut self.result.references[index].difference;
        if has_a_lossy_cache
            && has_had_no_trial
            && difference.verdict != Agreement::Same
            && difference.grounds == Grounds::Distance
        {
            difference.verdict = Agreement::Unsure;
            difference.grounds = Grounds::OtherFunction;
            self.decide_by(index);
        }
        if self.result.verdict != Agreement::Differs {
            self.try_the_files_own_template()?;
        }
        Ok(())
    }

    /// `None` if nothing can be changed.
    fn plainest(&mut self) -> Result<Option<Plainest>, Error> {
        let own = &self.result.own;
        let mut settings = candidates(&self.config, own, Purpose::Override);
        settings.retain(|candidate| candidate.setting.id == SettingId::Cache);
        settings.extend(candidates(&self.config, own, Purpose::Plainer));
        let is_the_cpu = |candidate: &Candidate| candidate.setting.needs == Needs::AGpu;
        let mut lacks_the_cpu = false;
        if settings.iter().any(is_the_cpu)
            && let Some(warning) = self.too_large_for_the_memory()
        {
            self.warn(warning);
            settings.retain(|candidate| !is_the_cpu(candidate));
            lacks_the_cpu = true;
        }

        let mut last = None;
        let mut dropped = Vec::new();
        while !settings.is_empty() {
            let time = self.left() / 2;
            let side = self.try_a_change(&all_of(&settings), &self.questions.clone(), time)?;
            let is_unfinished =
                is_out_of_time(&side) && self.difference(&self.result.own, &side, None).verdict != Agreement::Differs;
            let has_failed = !is_out_of_time(&side) && !self.works(&side);
            let may_fail = |candidate: &Candidate| candidate.setting.may_fail;
            last = Some(Plainest { settings: settings.clone(), side, lacks_the_cpu });
            if has_failed && settings.iter().any(may_fail) {
                dropped = settings.extract_if(.., |candidate| may_fail(candidate)).collect();
            } else if (is_unfinished || has_failed) && settings.iter().any(is_the_cpu) {
                let cpu = settings.extract_if(.., |candidate| is_the_cpu(candidate));
                if is_unfinished {
                    cpu.for_each(drop);
                    self.warn(Warning::TooSlowOnTheCpu { seconds: time.as_secs() });
                } else {
                    dropped.extend(cpu);
                }
                lacks_the_cpu = true;
            } else {
                // If it still fails, nothing shows that those were why.
                if !has_failed && !dropped.is_empty() {
                    self.warn(Warning::SettingsDropped { change: all_of(&dropped).to_string() });
                }
                break;
            }
        }
        if last.is_none() && !lacks_the_cpu {
            self.warn(if self.config.program.is_some() { Warning::NoSettingsKnown } else { Warning::NothingToChange });
        }
        Ok(last)
    }

    /// It would push everything else on this machine out of the memory.
    fn too_large_for_the_memory(&self) -> Option<Warning> {
        let bytes = self.result.own.weights_bytes.filter(|_| self.config.program.is_some())?;
        let free = ThisMachine::free_memory().filter(|&free| free < bytes)?;
        Some(Warning::TooLargeForTheCpu { gigabytes: bytes.div_ceil(GIGABYTE), free: free / GIGABYTE })
    }

    /// Whether it took every request that the user's server did, as the same prompt.
    fn works(&self, side: &Side) -> bool {
        let own = &self.result.own;
        let is_a_new_error = |sample: &Sample| {
            (sample.is_an_error() || !sample.is_measured())
                && own.sample(&sample.key).is_some_and(|own| !own.is_an_error())
        };
        (side.error.is_none() || own.error.is_some())
            && !side.samples.is_empty()
            && !side.samples.iter().any(is_a_new_error)
            && !judge::prompts_differ(own, side)
    }

    /// Agreement says nothing of a setting that was not really changed.
    fn with_its_doubts(&mut self, mut reference: Reference, lacks_the_cpu: bool) -> Reference {
        let difference = &mut reference.difference;
        let with = |effect: bool| reference.settings.iter().filter(move |setting| setting.took_effect == Some(effect));
        // Only the log of a whole load, which has the micro-batch, is sure to be about the language model.
        let is_doubtful =
            |id: SettingId| id == SettingId::GpuLayers && !reference.side.logged.contains_key(&SettingId::MicroBatch);
        let is_ignored = with(false).any(|setting| !is_doubtful(setting.id));
        let [own, plainest] = [&self.result.own, &reference.side].map(|side| side.known_answers().0);
        match difference.verdict {
            Agreement::Same => {
                with(false).for_each(|setting| self.warn(Warning::SettingIgnored { change: setting.change.clone() }));
                if is_ignored || lacks_the_cpu {
                    difference.verdict = Agreement::Unsure;
                    difference.grounds = Grounds::NotMeasured;
                }
            }
            Agreement::Differs if difference.grounds == Grounds::ReferenceFails => {
                difference.verdict = Agreement::Unsure
            }
            Agreement::Differs if difference.grounds == Grounds::Distance && own >= plainest + 2 => {
                difference.verdict = Agreement::Unsure;
                difference.grounds = Grounds::ReferenceFails;
            }
            Agreement::Differs if difference.grounds == Grounds::Distance && difference.prompts_differ => {
                difference.verdict = Agreement::Unsure;
                difference.grounds = Grounds::OtherPrompts;
            }
            Agreement::Differs | Agreement::Unsure => {}
        }
        reference
    }

    /// Whether a repeat is so far off that it would account for `difference`.
    fn differs_from_itself(&self, difference: &Difference) -> bool {
        let own = &self.result.own;
        let again = Side { samples: own.repeat.iter().cloned().collect(), ..Side::default() };
        let means = self.difference(own, &again, None).mean_distance.zip(difference.mean_distance);
        difference.grounds == Grounds::Distance && means.is_some_and(|(repeat, plainest)| 2.0 * repeat.0 >= plainest.0)
    }
}
