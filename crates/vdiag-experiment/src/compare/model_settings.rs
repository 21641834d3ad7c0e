//! Settings that are in the model and in no command: Ollama's template, and a RoPE base that a reference shows to differ.
//!
//! They change the function, so one is to blame only if a failure goes away with the change.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use vdiag_checkpoint::{ModelEdit, OllamaModel, free_name, write_whole};
use vdiag_probe::servers::{self, ollama};
use vdiag_process::Wrapper;
use vdiag_record::comparison::{Grounds, ReferenceKind, Side, TriedSetting};
use vdiag_record::{Import, Outcome, SettingChange, SettingId, Step, Warning};

use super::comparer::Comparer;
use super::overrides::has_something_to_heal;
use crate::error::Error;

impl Comparer<'_> {
    /// Without a `TEMPLATE`, Ollama chooses one by the chat template in the GGUF file.
    pub(super) fn try_the_files_own_template(&mut self) -> Result<(), Error> {
        let Some(model) = self.model_to_import().filter(|_| may_come_of_the_prompt(&self.result.own)) else {
            return Ok(());
        };
        if !model.overrides_its_template().unwrap_or(false) {
            return Ok(());
        }
        let import = self.write_a_modelfile(&model, ModelEdit::NoTemplate, "TEMPLATE", None);
        self.try_an_import(ReferenceKind::WithoutOverride, SettingId::Template, import, None)
    }

    pub(super) fn try_the_references_rope_base(&mut self) -> Result<(), Error> {
        let own = &self.result.own;
        let does_better = self.result.decisive_reference().filter(|reference| {
            reference.kind != ReferenceKind::Cell
                && matches!(reference.difference.grounds, Grounds::Failure | Grounds::KnownAnswers)
        });
        let theirs = does_better.and_then(|reference| rope_base(&reference.side));
        let Some((_, base)) = rope_base(own).zip(theirs).filter(|(ours, theirs)| ours != theirs) else { return Ok(()) };
        let kind = ReferenceKind::WithItsRopeBase;

        let flag = servers::of(own.server.kind.unwrap_or_default()).with_rope_base(base);
        if let Some(change) = flag.filter(|_| !self.config.command().is_empty()) {
            return self.try_in_the_model(kind, SettingId::Rope, change);
        }
        let Some(model) = self.model_to_import() else { return Ok(()) };
        let copy = self.free_path(".gguf");
        let import = model.copy_with_rope_base(base, &copy).and_then(|()| {
            let edit = ModelEdit::File { replaced: &model.weights()?, replacement: &copy };
            self.write_a_modelfile(&model, edit, OllamaModel::ROPE_BASE, Some(base))
        });
        self.try_an_import(kind, SettingId::Rope, import, Some(copy))
    }

    /// `None` unless vdiag starts an Ollama on this machine, whose model it finds in the store.
    fn model_to_import(&self) -> Option<OllamaModel> {
        let command = self.config.command();
        ollama::program_in(command).filter(|_| Wrapper::of(command, &self.config.folder).is_none())?;
        let model = OllamaModel::find(self.result.own.server.model.as_deref()?).ok()?;
        // The server may have another store, with another model of that name.
        let weights = model.weights().ok()?;
        self.files.iter().any(|served| served.file_name() == weights.file_name()).then_some(model)
    }

    fn free_path(&self, ending: &str) -> PathBuf {
        self.pool.out.join(free_name(&self.pool.out, "fixed", ending))
    }

    fn write_a_modelfile(
        &mut self,
        model: &OllamaModel,
        edit: ModelEdit,
        setting: &str,
        value: Option<f32>,
    ) -> Result<Import, vdiag_checkpoint::Error> {
        let (modelfile, path) = (model.modelfile(edit)?, self.free_path(".Modelfile"));
        write_whole(&path, |file| file.write_all(modelfile.text.as_bytes()))
            .map_err(vdiag_checkpoint::Error::Unwritable)?;
        modelfile.left_out.into_iter().for_each(|part| self.warn(Warning::ModelfileLacks { part }));
        Ok(Import {
            setting: setting.into(),
            value,
            model: format!("{}-fixed:{}", modelfile.model, modelfile.tag),
            modelfile: path.display().to_string(),
        })
    }

    /// What did not help is deleted, since it looks like a fix. `weights` were written for it.
    fn try_an_import(
        &mut self,
        kind: ReferenceKind,
        id: SettingId,
        import: Result<Import, vdiag_checkpoint::Error>,
        weights: Option<PathBuf>,
    ) -> Result<(), Error> {
        let mut files = Vec::from_iter(weights);
        let tried = match import {
            Ok(import) => {
                files.push(import.modelfile.clone().into());
                self.try_in_the_model(kind, id, SettingChange { import: Some(import), ..SettingChange::default() })
            }
            Err(error) => {
                self.warn(Warning::ModelNotChanged { error: error.to_string() });
                Ok(())
            }
        };
        if self.result.blamed.is_none() {
            files.iter().for_each(|file| _ = fs::remove_file(file));
        }
        tried
    }

    fn try_in_the_model(&mut self, kind: ReferenceKind, id: SettingId, change: SettingChange) -> Result<(), Error> {
        let tried = |_: &Side| vec![TriedSetting { id, change: change.to_string(), took_effect: None }];
        let index = self.try_another_function(kind, &change, tried)?;
        // Ollama falls back to the bare prompt where it knows no such template, and that may pass one request by luck.
        let [own, changed] = [&self.result.own, &self.result.references[index].side].map(|side| side.known_answers().0);
        if changed >= own {
            self.blame_if_it_heals(index, change)?;
        }
        Ok(())
    }
}

/// Any other prompt may get past an overflow, a crash or the end of the context.
fn may_come_of_the_prompt(side: &Side) -> bool {
    let is_in_the_text = |step: &Step| step.is_finite_but_wrong() || step.outcome == Outcome::Empty;
    has_something_to_heal(side) && side.failure().is_none_or(|sample| is_in_the_text(&sample.step))
}

fn rope_base(side: &Side) -> Option<f32> {
    side.logged.get(&SettingId::Rope)?.parse().ok().filter(|base: &f32| base.is_normal() && *base > 0.0)
}
