//! A comparison, with only what is known to be safe. Its distances stay, and its tokens go.

use vdiag_record::comparison::{
    Blamed, Comparison, Departure, Difference, Divergence, Noise, Reference, RequestDistances, Sample, Side,
    TriedSetting,
};
use vdiag_record::{Import, Override, SettingChange};

use super::facts;
use super::names::{Names, hash};
use super::servers::{origin, server, step};

pub(super) fn comparison(names: &mut Names, old: &Comparison) -> Comparison {
    let blamed = |names: &mut Names, old: &Blamed| Blamed {
        setting: names.name(&old.setting),
        controls: old.controls.clone(),
        change: change(names, &old.change),
        command: names.command(&old.command),
        ..*old
    };
    let noise = |names: &mut Names, old: &Noise| Noise {
        change: old.change.as_deref().map(|text| words(names, text)),
        requests: requests(names, &old.requests),
        ..*old
    };
    Comparison {
        own: side(names, &old.own),
        references: old.references.iter().map(|old| reference(names, old)).collect(),
        blamed: old.blamed.as_ref().map(|old| blamed(names, old)),
        noise: old.noise.as_ref().map(|old| noise(names, old)),
        overrides: overrides(names, &old.overrides),
        folder: None,
        warnings: facts::warnings(&old.warnings),
        left_broken: old.left_broken.iter().map(|old| server(names, old)).collect(),
        origin: origin(names, &old.origin),
        ..*old
    }
}

pub(super) fn overrides(names: &mut Names, old: &[Override]) -> Vec<Override> {
    old.iter().map(|old| Override { name: names.name(&old.name), of: old.of }).collect()
}

pub(super) fn change(names: &mut Names, old: &SettingChange) -> SettingChange {
    SettingChange {
        left_out: names.all(&old.left_out),
        replaced: names.all(&old.replaced),
        arguments: names.command(&old.arguments),
        variables: names.keys(&old.variables, |names, _, value| names.name(value)),
        options: names.keys(&old.options, Names::setting),
        import: old.import.as_ref().map(|old| Import {
            setting: names.name(&old.setting),
            model: names.typed(&old.model),
            modelfile: names.typed(&old.modelfile),
            ..*old
        }),
    }
}

fn words(names: &mut Names, text: &str) -> String {
    names.command(&Vec::from_iter(text.split(' ').map(String::from))).join(" ")
}

fn reference(names: &mut Names, old: &Reference) -> Reference {
    Reference {
        change: words(names, &old.change),
        difference: Difference { requests: requests(names, &old.difference.requests), ..old.difference },
        settings: old.settings.iter().map(|old| TriedSetting { change: words(names, &old.change), ..*old }).collect(),
        side: side(names, &old.side),
        first_divergence: old.first_divergence.as_ref().map(|old| Divergence {
            weight: names.optional(&old.weight),
            name: old.name.as_deref().map(|name| words(names, name)),
            values: values(names, &old.values),
            ..*old
        }),
        by_block: old.by_block.clone(),
        departures: old
            .departures
            .iter()
            .map(|old| Departure {
                name: old.name.as_deref().map(|name| words(names, name)),
                values: values(names, &old.values),
                ..*old
            })
            .collect(),
        ..*old
    }
}

fn values(names: &mut Names, old: &Option<[String; 2]>) -> Option<[String; 2]> {
    old.as_ref().map(|both| both.each_ref().map(|value| words(names, value)))
}

fn requests(names: &mut Names, old: &[RequestDistances]) -> Vec<RequestDistances> {
    old.iter()
        .map(|old| RequestDistances { key: names.numbered(&old.key), distances: old.distances.clone(), ..*old })
        .collect()
}

fn side(names: &mut Names, old: &Side) -> Side {
    let sample = |names: &mut Names, old: &Sample| {
        let mut step = step(names, &old.step);
        if !old.is_built_in {
            step.name = if old.step.request.image.is_some() {
                names.image(&old.step.name, None)
            } else {
                names.request(&old.step.name)
            };
        }
        // A key is a hash of the prompt, which could be guessed from it.
        Sample { key: names.numbered(&old.key), step, continuations: Vec::new(), ..*old }
    };
    Side {
        server: server(names, &old.server),
        weights_sha256: old.weights_sha256.iter().map(|old| hash(old)).collect(),
        rendered_prompt: None,
        logged: old.logged.iter().map(|(id, value)| (*id, names.name(value))).collect(),
        samples: old.samples.iter().map(|old| sample(names, old)).collect(),
        repeat: None,
        error: facts::reason(&old.error),
        ..*old
    }
}
