//! A diagnosis, with only what is known to be safe.

use vdiag_record::diagnosis::{
    Cause, Diagnosis, Fix, Reproduction, SecondRequest, Setup, Stage, Suspect, Task, Weights,
};
use vdiag_record::{Damage, FileCheck};

use super::comparison::{change, comparison, overrides};
use super::curl::curl;
use super::facts;
use super::names::{Names, hash};
use super::runs::{hunt, repair};
use super::servers::{attempt, origin};
use super::towers::activations;

pub(super) fn diagnosis(names: &mut Names, old: &Diagnosis) -> Diagnosis {
    let cause = |names: &mut Names, old: &Cause| Cause {
        weight: names.optional(&old.weight),
        setting: names.optional(&old.setting),
        ..*old
    };
    let reproduction = |names: &mut Names, old: &Reproduction| Reproduction {
        file: names.name(&old.file),
        curl: old.curl.as_deref().and_then(|line| curl(line, &names.name(&old.file))),
        second: old.second.as_ref().map(|old| {
            let file = names.name(&old.file);
            SecondRequest { curl: old.curl.as_deref().and_then(|line| curl(line, &file)), file }
        }),
        trigger: old.trigger.as_ref().map(|(file, command)| (names.name(file), names.all(command))),
        ..*old
    };
    Diagnosis {
        stages: old.stages.iter().map(|old| stage(names, old)).collect(),
        suspects: old
            .suspects
            .iter()
            .map(|old| Suspect {
                name: if old.images == 0 && !old.is_a_prompt {
                    names.request(&old.name)
                } else {
                    names.image(&old.name, None)
                },
                ..*old
            })
            .collect(),
        symptom: old.symptom.clone(),
        cause: old.cause.as_ref().map(|old| cause(names, old)),
        fix: old.fix.as_ref().map(|old| fix(names, old)),
        reproduction: old.reproduction.as_ref().map(|old| reproduction(names, old)),
        setup: setup(names, &old.setup),
        warnings: facts::warnings(&old.warnings),
        origin: origin(names, &old.origin),
        folder: None,
        ..*old
    }
}

fn stage(names: &mut Names, old: &Stage) -> Stage {
    let task = match &old.task {
        Task::Fix { remedy, weights } => Task::Fix { remedy: names.name(remedy), weights: names.all(weights) },
        Task::Without { settings } => Task::Without { settings: names.all(settings) },
        without_text => without_text.clone(),
    };
    Stage {
        task,
        skipped: facts::reason(&old.skipped),
        attempt: old.attempt.as_ref().map(|old| attempt(names, old)),
        activations: old.activations.as_ref().map(|old| activations(names, old)),
        weight: names.optional(&old.weight),
        repair: old.repair.as_ref().map(|old| repair(names, old)),
        fix: old.fix.as_ref().map(|old| fix(names, old)),
        comparison: old.comparison.as_ref().map(|old| comparison(names, old)),
        hunt: old.hunt.as_ref().map(|old| hunt(names, old)),
        files: old.files.iter().map(|old| file_check(names, old)).collect(),
        ..*old
    }
}

fn fix(names: &mut Names, old: &Fix) -> Fix {
    Fix {
        remedy: names.name(&old.remedy),
        change: old.change.as_ref().map(|old| change(names, old)),
        file: names.optional(&old.file),
        commands: old.commands.iter().map(|words| names.command(words)).collect(),
        ..*old
    }
}

fn setup(names: &mut Names, old: &Setup) -> Setup {
    let weights = |names: &mut Names, old: &Weights| Weights {
        name: names.typed(&old.name),
        quantization: names.optional(&old.quantization),
        // The model's name may be private, and its architecture beside that is not.
        about: old
            .about
            .as_ref()
            .map(|about| about.split(", ").map(|part| names.name(part)).collect::<Vec<_>>().join(", ")),
        sha256: old.sha256.as_deref().map(hash),
    };
    Setup {
        command: names.command(&old.command),
        likely_command: names.command(&old.likely_command),
        variables: names.command(&old.variables),
        platform: names.optional(&old.platform),
        cpu: names.optional(&old.cpu),
        gpu: names.optional(&old.gpu),
        hardware: names.optional(&old.hardware),
        weights: old.weights.iter().map(|old| weights(names, old)).collect(),
        ollama_store: None,
        files: old.files.iter().map(|name| names.typed(name)).collect(),
        overrides: overrides(names, &old.overrides),
        ..*old
    }
}

fn file_check(names: &mut Names, old: &FileCheck) -> FileCheck {
    let mut damage = old.damage.clone();
    for one in &mut damage {
        match one {
            Damage::NonFinite { tensor, .. }
            | Damage::NonFiniteScales { tensor, .. }
            | Damage::HugeValues { tensor, .. } => *tensor = names.name(tensor),
            Damage::Cut { .. } | Damage::WrongDigest => {}
        }
    }
    FileCheck { file: names.typed(&old.file), damage, ..*old }
}
