//! What a comparison has found, in sentences. Settings and commands stand between backticks.

use vdiag_record::comparison::Agreement::{Differs, Same, Unsure};
use vdiag_record::comparison::{Blamed, Comparison, Difference, Grounds, Reference, ReferenceKind, Sample, Side};
use vdiag_record::{Ending, Number, SettingId};

use super::inside;
use crate::document::{Conclusion, Tone};
use crate::format::{count_of, listed, listed_briefly, plain};

/// What a setting controls, as it follows "The cause is".
pub(crate) fn subject(id: SettingId) -> &'static str {
    match id {
        SettingId::Fusion => "a fused kernel",
        SettingId::Graphs => "the capturing or reordering of graphs",
        SettingId::Slots => "the use of several slots",
        SettingId::DraftModel => "speculative decoding",
        SettingId::PrefixCaching => "prefix caching",
        SettingId::ChunkedPrefill => "chunked prefill",
        SettingId::FlashAttention => "flash attention",
        SettingId::MicroBatch => "a kernel for large batches",
        SettingId::Repacking => "a kernel for repacked weights",
        SettingId::Dtype => "the model's dtype",
        SettingId::Encoder => "the vision encoder's backend",
        SettingId::GpuLayers | SettingId::GpuBlocks | SettingId::Layers | SettingId::Device => "the GPU backend",
        SettingId::Cache => "the type of the KV cache",
        SettingId::Context => "the context",
        SettingId::Template => "the chat template",
        SettingId::Rope => "RoPE",
        SettingId::Metadata => "the model's metadata",
    }
}

/// As it follows "The cause is".
pub(crate) fn culprit(blamed: &Blamed) -> String {
    if blamed.change.left_out.contains(&blamed.setting) {
        return format!("the setting {}", blamed.change.left_out.join(" with "));
    }
    let place = match &blamed.change.import {
        Some(import) if import.value.is_some() => " as the model's GGUF file sets it",
        Some(_) => " in the model's Modelfile",
        None => "",
    };
    Vec::from_iter(blamed.controls.iter().map(|&id| subject(id))).join(" together with ") + place
}

pub(super) fn figure(distance: Option<Number>) -> String {
    distance.map_or("-".into(), |distance| format!("{distance:.3}"))
}

/// As it follows "differs from".
pub(crate) fn name_of(reference: &Reference) -> String {
    match reference.kind {
        ReferenceKind::Plainest => "its plainest configuration".into(),
        ReferenceKind::Trial
        | ReferenceKind::Layers
        | ReferenceKind::WithoutOverride
        | ReferenceKind::WithItsRopeBase => {
            format!("itself {}", with(&reference.change))
        }
        ReferenceKind::Url => reference.change.clone(),
        ReferenceKind::Command => "the other command's server".into(),
        ReferenceKind::Model => format!("the original checkpoint {}", reference.change),
        ReferenceKind::Run => format!("the saved run {}", reference.change),
        ReferenceKind::Cell => format!("the reference cell {}", reference.change),
    }
}

/// A change that begins with "without" needs no word before it.
pub(crate) fn with(change: &str) -> String {
    if change.starts_with("without ") { change.into() } else { format!("with {change}") }
}

pub(crate) fn headline(comparison: &Comparison) -> Conclusion {
    let reference = comparison.decisive_reference();
    let name = reference.map(name_of).unwrap_or_default();
    let grounds = reference.map(|reference| reference.difference.grounds);
    let fails = comparison.own.failure().is_some();
    let headline = match (&comparison.blamed, comparison.verdict, grounds) {
        (Some(blamed), ..) if !blamed.confirmed && fails => {
            format!("The answer changes {}, and a request still fails then.", with(&blamed.change.to_string()))
        }
        (Some(blamed), ..) => {
            format!("The answer changes {}, so the cause is {}.", with(&blamed.change.to_string()), culprit(blamed))
        }
        (_, _, None) if comparison.own.samples.iter().all(|sample| !sample.is_measured()) => {
            "The server could not be tested.".into()
        }
        (_, _, None) if fails => "A request fails, and there was nothing to compare it with.".into(),
        (_, _, None) if comparison.ending == Ending::Interrupted => {
            "The run was stopped before anything was compared.".into()
        }
        (_, _, None) => "The server's replies are saved, and there was nothing to compare them with.".into(),
        (_, Differs, Some(Grounds::Inside)) => format!("The server differs from {name}, inside the model."),
        (_, Unsure, Some(Grounds::Preprocessing)) if !fails => {
            format!("The server prepares an image otherwise than {name} does, and no fault was found.")
        }
        (_, Differs, Some(Grounds::ReferenceFails)) => {
            format!("The server differs from {name}, and it is the reference that fails.")
        }
        (_, Differs, _) if reference.is_some_and(|reference| reference.difference.prompts_differ) => {
            format!("The server differs from {name}, and the two see different prompts.")
        }
        (_, Differs, Some(Grounds::Failure | Grounds::KnownAnswers)) => {
            format!("The server goes wrong where {name} does not.")
        }
        (_, Differs, _) => format!("The server differs from {name} by more than noise explains."),
        _ if fails => format!("A request fails, and {name} does not show why."),
        (_, Same, Some(Grounds::Texts)) => format!("The server writes the same text as {name}, which shows little."),
        (_, Same, _) => format!("The server agrees with {name}."),
        (_, Unsure, _) => format!("It is unsure whether the server differs from {name} by a fault."),
    };
    let tone = match comparison.verdict {
        _ if comparison.has_fault() => Tone::Bad,
        Same => Tone::Good,
        _ => Tone::Warning,
    };
    Conclusion { tone, headline, label: Some(comparison.verdict.to_string()), ..Conclusion::default() }
}

pub(crate) fn points(comparison: &Comparison) -> Vec<(String, String)> {
    let mut points: Vec<(&str, String)> = Vec::new();
    points.extend(comparison.own.error.iter().map(|error| ("Not measured", plain(&format!("Your server: {error}.")))));
    if let Some(Sample { step, .. }) = comparison.own.samples.iter().find(|sample| !sample.is_measured()) {
        let text = format!("Your server did not answer {}: {:.200}.", step.name, step.why().to_string());
        points.push(("Not measured", plain(&text)));
    }
    if let Some(sample) = comparison.own.failure() {
        let reason = sample.step.reason.as_ref().map_or(String::new(), |reason| format!(": {reason:.200}"));
        points.push((
            "What fails (observed)",
            plain(&format!("{} ({}{reason}).", sample.step.name, sample.step.outcome.name())),
        ));
    }
    if let Some(reference) = comparison.decisive_reference() {
        points.extend(gaps(reference).map(|text| ("Not measured", text)));
        if !reference.difference.requests.is_empty() {
            points.push(("How far (observed)", how_far(comparison, &reference.difference)));
        }
        if reference.departures.is_empty() {
            points.extend(inside::where_they_part(reference).map(|text| ("Where (measured)", text)));
        }
        points.extend(meaning(comparison, reference).map(|text| ("What that shows", text)));
        points.extend(prompts(&comparison.own, reference).map(|text| ("Prompts", text)));
        points.extend(in_the_logs(comparison).map(|text| ("Settings (from the logs)", text)));
        points.extend(known_answers(&comparison.own, &reference.side).map(|text| ("Known answers (observed)", text)));
        if reference.kind == ReferenceKind::Plainest {
            points.push(("Plainest configuration", what_was_changed(reference)));
        }
    }
    points.extend(
        comparison.references.iter().flat_map(inside::departures).map(|text| ("Unlike the original (measured)", text)),
    );
    points.extend(comparison.blamed.iter().flat_map(layer).map(|text| ("Layer (observed)", text)));
    points.extend(overrides(comparison).map(|text| ("Overridden", text)));
    points.into_iter().map(|(label, text)| (label.into(), text)).collect()
}

/// What kept the reference from answering.
pub(crate) fn gaps(reference: &Reference) -> Option<String> {
    let side = &reference.side;
    let unanswered = side.samples.iter().find(|sample| sample.is_an_error() || !sample.is_measured());
    let of_a_request = || {
        unanswered.map(|sample| {
            format!("The reference did not answer {}: {:.200}.", sample.step.name, sample.step.why().to_string())
        })
    };
    side.error.as_ref().map(|error| format!("The reference: {error}.")).or_else(of_a_request).map(|text| plain(&text))
}

pub(crate) fn how_far(comparison: &Comparison, difference: &Difference) -> String {
    if difference.tokens == 0 {
        let equal = difference.requests.iter().filter(|request| request.texts_are_equal).count();
        return format!(
            "No log-probabilities could be compared. The text is the same for {equal} of {}.",
            count_of(difference.requests.len() as u64, "request")
        );
    }
    let noise = match &comparison.noise {
        Some(noise) => match &noise.change {
            Some(change) => format!(
                " Rounding alone (`{}`) gives {:.3} on average and {:.3} at most.",
                plain(change),
                noise.mean_distance,
                noise.distance
            ),
            None => format!(" Repeating a request gives {:.3} on average.", noise.mean_distance),
        },
        None => String::new(),
    };
    let without = difference.requests.iter().filter(|request| request.measured().next().is_none());
    let names =
        Vec::from_iter(without.filter_map(|request| Some(comparison.own.sample(&request.key)?.step.name.as_str())));
    let by_text = if names.is_empty() {
        String::new()
    } else {
        plain(&format!(" For {}, only the texts could be compared.", listed_briefly(&names)))
    };
    format!(
        "Over {}, the distance between the two sides' next-token probabilities (0 equal, 1 disjoint) is {} on average \
         and {} at most.{noise} The limit for the average is {}.{by_text}",
        count_of(difference.tokens as u64, "token"),
        figure(difference.mean_distance),
        figure(difference.distance),
        figure(difference.limit),
    )
}

pub(crate) fn meaning(comparison: &Comparison, reference: &Reference) -> Option<String> {
    let is_another = reference.kind.is_another_server();
    let has_hashes = [&comparison.own, &reference.side].iter().all(|side| !side.weights_sha256.is_empty());
    let difference = &reference.difference;
    let is_within_the_limit =
        difference.mean_distance.zip(difference.limit).is_some_and(|(mean, limit)| mean.0 < limit.0);
    let text = match (difference.grounds, difference.verdict) {
        (Grounds::Distance, Differs) if is_within_the_limit => "One request, or one token, is far beyond the noise.",
        (Grounds::Distance, Differs) if is_another && has_hashes => {
            "Both have the same weights. The distance does not show which of the two is right."
        }
        (Grounds::Distance, Differs) if is_another => {
            "Both name the same model, though vdiag could not check their files. The distance does not show which is right."
        }
        (Grounds::Distance, Differs) => {
            "That change should leave the result as it is, so one of the two ways computes wrongly. The distance does \
             not show which, and vdiag trusts the plainer one."
        }
        (Grounds::Distance, Same) if is_another => return None,
        (Grounds::Distance, Same) => "A fault that both have, as one in the model's files, does not show in this way.",
        (Grounds::Distance, Unsure) => {
            "The distance is near the limit. A longer reply (`--max-tokens`) or more requests would settle it."
        }
        (Grounds::Texts, Same) => "Equal texts show little: a mild fault often leaves a short reply as it is.",
        (Grounds::Texts, _) => {
            "Different texts show little: rounding alone changes a reply where two tokens are about as likely."
        }
        (Grounds::Sampling, _) => {
            "The two agree on the probabilities, and their texts differ by more than a near tie. So their sampling \
             settings, stop strings or decoding of tokens differ."
        }
        (Grounds::Failure, _) => "A request fails on your server, and not on the reference.",
        (Grounds::ReferenceFails, _) => {
            "The reference fails, or is wrong, where your server is not. So it is no measure of yours."
        }
        (Grounds::KnownAnswers, _) => "The reference gets known answers right that your server gets wrong.",
        (Grounds::Undecided, _) => {
            "The reference passes a request that yours fails, and yet the two are no further apart than rounding may explain. \
             The model may be undecided there."
        }
        (Grounds::OtherWeights, _) => {
            "The two have different weights, and a sound quantization is as far off as a fault. So the distance blames nothing."
        }
        (Grounds::UnknownWeights, _) => {
            "Nothing shows that the two have the same weights and tokenizer. So the distance blames nothing."
        }
        (Grounds::OtherPrompts, _) => {
            "Different prompts get different answers from a sound model too. So the distance blames nothing."
        }
        (Grounds::OtherFunction, _) => {
            "A quantized KV cache or an override changes what is computed, and no failure goes away without it. So the \
             distance blames nothing."
        }
        (Grounds::Inside, Same) => {
            "Its tensors and main settings are the original's, and so are its pixels and its vision encoder's products if it \
             takes images. What the language model computes, its tokenizer and its RoPE scaling were not compared."
        }
        (Grounds::Inside, _) => return None,
        (Grounds::Preprocessing, _) => {
            "That is how this release of the server is known to work, or how the file sizes an image. It can still cost accuracy, and \
             another release or engine may be nearer."
        }
        (Grounds::NotMeasured, _) => "Not everything that should have been compared was.",
    };
    Some(text.into())
}

fn prompts(own: &Side, reference: &Reference) -> Option<String> {
    if !reference.difference.prompts_differ {
        return None;
    }
    let counts = reference.side.samples.iter().find_map(|theirs| {
        let [ours, theirs] = [own.sample(&theirs.key)?, theirs]
            .map(|sample| Some((&sample.step.name, sample.step.reply.as_ref()?.prompt_tokens?)));
        ours.zip(theirs).filter(|(ours, theirs)| ours.1 != theirs.1)
    });
    Some(match counts {
        Some(((name, ours), (_, theirs))) => format!(
            "The two see different prompts: your server counts {ours} tokens for {}, and the reference {theirs}. Their \
             chat templates, system prompts, tokenizers or image sizes differ.",
            plain(name)
        ),
        None => "The two see different prompts: their chat templates give different text.".into(),
    })
}

/// What the two servers have chosen differently, by themselves or as they were told.
pub(crate) fn in_the_logs(comparison: &Comparison) -> Option<String> {
    // The first of the worst, whose RoPE base may have been tried since.
    let others = comparison.references.iter().rev().filter(|reference| reference.kind.is_another_server());
    let reference = others.max_by_key(|reference| reference.difference.verdict)?;
    let differing = comparison.own.logged.iter().filter_map(|(id, ours)| {
        let theirs = reference.side.logged.get(id).filter(|theirs| *theirs != ours)?;
        let name = match id {
            SettingId::Rope => "the RoPE base",
            SettingId::Cache => "the KV cache",
            SettingId::Context => "the context",
            SettingId::Dtype => "the dtype",
            SettingId::FlashAttention => "flash attention",
            SettingId::MicroBatch => "the micro-batch",
            SettingId::Device => "the GPU",
            SettingId::Encoder => "the vision encoder's backend",
            SettingId::GpuLayers => "the layers on the GPU",
            _ => return None,
        };
        Some(format!("{name} ({ours} against {theirs})"))
    });
    let differing: Vec<String> = differing.collect();
    let is_worth_saying = reference.difference.verdict != Same && !differing.is_empty();
    is_worth_saying.then(|| {
        plain(&format!(
            "Yours and {} differ in {}.",
            name_of(reference),
            listed(&Vec::from_iter(differing.iter().map(String::as_str)))
        ))
    })
}

pub(crate) fn known_answers(own: &Side, other: &Side) -> Option<String> {
    let [(ours, asked), (theirs, their_share)] = [own, other].map(Side::known_answers);
    (asked > 0 && their_share > 0)
        .then(|| format!("Your server got {ours} of {asked} right, and the reference {theirs} of {their_share}."))
}

fn what_was_changed(reference: &Reference) -> String {
    let sentence = |effect: Option<bool>, start: &str| {
        let settings = reference.settings.iter().filter(|setting| setting.took_effect == effect);
        let changes = Vec::from_iter(settings.map(|setting| format!("`{}`", plain(&setting.change))));
        (!changes.is_empty())
            .then(|| format!("{start} {}.", listed(&Vec::from_iter(changes.iter().map(String::as_str)))))
    };
    let sentences = [
        sentence(Some(true), "The server confirms"),
        sentence(None, "Its log does not show whether it took"),
        sentence(Some(false), "Its log contradicts"),
    ];
    Vec::from_iter(sentences.into_iter().flatten()).join(" ")
}

pub(crate) fn layer(blamed: &Blamed) -> Option<String> {
    let layer = blamed.layer?;
    let block = layer.block.map_or(String::new(), |block| format!(", which puts blk.{block} there"));
    Some(format!(
        "It agrees with {} on the GPU, and differs with one more{block}.",
        count_of(layer.most_that_agree.into(), "layer")
    ))
}

/// Those that change the model itself, where nothing else is to blame.
pub(crate) fn overrides(comparison: &Comparison) -> Option<String> {
    let of_the_model =
        comparison.overrides.iter().filter(|setting| ![SettingId::Context, SettingId::Cache].contains(&setting.of));
    let names = Vec::from_iter(of_the_model.map(|setting| format!("`{}`", plain(&setting.name))));
    if names.is_empty() || comparison.blamed.is_some() {
        return None;
    }
    let without = comparison.references.iter().rfind(|reference| reference.kind == ReferenceKind::WithoutOverride);
    let effect = match without.map(|reference| &reference.difference) {
        Some(difference) if difference.verdict == Same => "Leaving that out changes nothing.".into(),
        Some(difference) if difference.tokens > 0 => format!(
            "Leaving that out moves the output by {} on average, and heals no failure. Keep it only if it is meant.",
            figure(difference.mean_distance)
        ),
        _ => "That was not put to the test.".to_owned(),
    };
    Some(format!("Your command has {} in place of what the model's files say. {effect}", names.join(", ")))
}
