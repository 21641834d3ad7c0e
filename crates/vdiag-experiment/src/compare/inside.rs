//! Starts both sides once more under the tracer, to see where inside the model they part.

use vdiag_probe::{ServerConfig, servers};
use vdiag_record::comparison::{Agreement, Divergence, DivergenceStage, Grounds, Side};
use vdiag_record::{ModelPart, SettingChange, SettingId, Warning, block_of};
use vdiag_trace::{Checks, Fingerprints, Settings, Tracer};

use super::comparer::Comparer;
use super::divergence;
use super::questions::Question;
use super::sampling::Errand;
use crate::changed::config_with;
use crate::error::Error;

/// Whether it has a framework that a tracer can follow.
pub(super) fn may_be_traced(config: &ServerConfig, side: &Side) -> bool {
    config.program.is_some() && side.server.kind.is_some_and(|kind| kind.facts().framework.is_some())
}

impl Comparer<'_> {
    /// The reference at `index` is the server of `config`, with `change`.
    pub(super) fn look_inside(
        &mut self,
        index: usize,
        config: &ServerConfig,
        change: &SettingChange,
    ) -> Result<(), Error> {
        let (own, reference) = (&self.result.own, &self.result.references[index]);
        if !self.looks_inside || !may_be_traced(&self.config, own) || !may_be_traced(config, &reference.side) {
            return Ok(());
        }
        let keys = Vec::from_iter(reference.difference.requests.iter().map(|request| &request.key));
        let ranked = keys.iter().filter_map(|key| self.questions.iter().find(|question| question.key == **key));
        // The one that differs most of all, of the user's own, with an image, and without.
        let kinds: [fn(&Question) -> bool; 4] = [
            |_| true,
            |question| question.answer.is_none(),
            Question::has_an_image,
            |question| !question.has_an_image(),
        ];
        let mut questions: Vec<Question> = Vec::new();
        for is_of_the_kind in kinds {
            if !questions.iter().any(is_of_the_kind) {
                questions
                    .extend(ranked.clone().find(|question| is_of_the_kind(question)).map(Question::for_its_prompt));
            }
        }
        let configs = [self.for_a_trace(&self.config, own), self.for_a_trace(config, &reference.side)];
        let is_the_same_file = own.weights_sha256 == reference.side.weights_sha256;

        let is_across_engines = own.server.kind != reference.side.server.kind;
        let has_python = own.server.is_in_python() || reference.side.server.is_in_python();
        let ours = self.fingerprints(&configs[0], &SettingChange::default(), &questions)?;
        let theirs = if ours.is_ok() { self.fingerprints(&configs[1], change, &questions)? } else { Ok(Vec::new()) };
        let (ours, theirs) = match ours.and_then(|ours| Ok((ours, theirs?))) {
            Ok(both) => both,
            Err(why) => {
                self.warn(Warning::NotComparedInside { why });
                return Ok(());
            }
        };
        let found = ours.iter().zip(&theirs).map(|(ours, theirs)| divergence::between(ours, theirs, is_the_same_file));
        // Engines prepare an image in their own ways, which must not hide a fault of the language model.
        let may_be_usual = |first: &Divergence| is_across_engines && first.part == ModelPart::Vision;
        let reference = &mut self.result.references[index];
        (reference.first_divergence, reference.by_block) = found
            .min_by_key(|(first, parts)| {
                (first.is_none(), first.as_ref().is_some_and(may_be_usual), usize::MAX - parts.len())
            })
            .unwrap_or_default();

        // Another model parts at its first product, and another quantization nowhere.
        let is_local = reference.first_divergence.as_ref().is_some_and(|found| match found.stage {
            DivergenceStage::Parameters => true,
            DivergenceStage::Input | DivergenceStage::Output => {
                !is_the_same_file && found.weight.as_deref().and_then(block_of).is_some_and(|(_, block)| block > 0)
            }
            _ => false,
        });
        let is_open = matches!(
            reference.difference.grounds,
            Grounds::Distance | Grounds::OtherWeights | Grounds::Texts | Grounds::UnknownWeights
        ) && reference.difference.verdict != Agreement::Differs;
        if is_local && is_open && (!is_across_engines || has_python) {
            (reference.difference.verdict, reference.difference.grounds) = (Agreement::Differs, Grounds::Inside);
        }
        Ok(())
    }

    /// A draft model has no part in the prompt's result, and its weights have the same names as the model's.
    pub(super) fn for_a_trace(&self, config: &ServerConfig, side: &Side) -> ServerConfig {
        let settings = servers::of(side.server.kind.unwrap_or_default()).settings();
        let draft = settings.iter().find(|setting| setting.id == SettingId::DraftModel);
        let without_it = draft.and_then(|draft| draft.change(&config.settings_in_variables(), config.command()));
        config_with(&self.pinned(config, side), &without_it.unwrap_or_default())
    }

    /// One for each of `questions`, or else why there are none.
    pub(super) fn fingerprints(
        &mut self,
        config: &ServerConfig,
        change: &SettingChange,
        questions: &[Question],
    ) -> Result<Result<Vec<Fingerprints>, String>, Error> {
        let tracer =
            match Tracer::start(Settings { checks: Checks::Off, takes_fingerprints: true, ..Settings::default() }) {
                Ok(tracer) => tracer,
                Err(error) => return Ok(Err(error.to_string())),
            };
        let errand = Errand {
            config,
            change,
            questions,
            guide: None,
            is_thorough: false,
            needs_options: self.is_against_itself,
            tracer: Some(&tracer),
            time: self.left() / 2,
            name: String::new(),
        };
        let sampled = self.sample("a trace", errand)?;
        let is_whole = |prints: &Fingerprints| !prints.products.is_empty();
        Ok(match (sampled.side.error, tracer.check()) {
            (Some(error), _) => Err(error.to_string()),
            (_, Err(error)) => Err(error.to_string()),
            _ if sampled.fingerprints.len() < questions.len() || !sampled.fingerprints.iter().all(is_whole) => {
                Err("a request ran no product".into())
            }
            _ => Ok(sampled.fingerprints),
        })
    }
}
