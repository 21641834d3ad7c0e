//! Saved results are a format. The fixtures were written by the release that they are named for, and never change.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use vdiag_record::diagnosis::{Cause, Diagnosis, Fix, Reproduction, Stage, Suspect, Symptom, Task, Weights};
use vdiag_record::guard::{GuardRun, Incident};
use vdiag_record::printed::{GpuObservations, GpuTrial, VectorFile, VectorReplay};
use vdiag_record::{Fault, Gpu, Product, Refusal, Repetition, StandIn, Trace, Tracing, Untraced};

use crate::support::{Sandbox, fixture, read_json, root};

const FIXTURES: [&str; 7] = ["activations", "matrix", "check-up", "bisect", "hunt", "scan", "repair"];

fn saved(name: &str) -> Value {
    read_json(fixture(&format!("schema-1/{name}.json")))
}

/// A later release may add fields, and may lose none.
pub fn assert_kept(old: &Value, new: &Value, place: &str) {
    match old {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, field)| assert_kept(field, &new[key], &format!("{place}.{key}")))
        }
        Value::Array(items) => {
            assert_eq!(Some(items.len()), new.as_array().map(Vec::len), "{place}");
            items.iter().enumerate().for_each(|(index, item)| assert_kept(item, &new[index], place));
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

#[test]
fn each_kind_of_schema_1_opens_whole_and_in_every_format() {
    let sandbox = Sandbox::new();
    sandbox.write("scan/images.jsonl", std::fs::read(fixture("schema-1/scan-images.jsonl")).unwrap());
    for name in FIXTURES {
        sandbox.write(&format!("{name}/result.json"), saved(name).to_string());
        assert_kept(&saved(name), &sandbox.run(&format!("report {name} --json")).exits(0).json(), name);
        sandbox.run(&format!("report {name}")).exits(0);
        for format in ["markdown", "csv", "junit"] {
            assert!(
                sandbox.run(&format!("report {name} --format {format}")).exits(0).stdout.lines().count() > 1,
                "{name}"
            );
        }
    }
    sandbox.run(&format!("report {} --format markdown", FIXTURES.join(" "))).exits(0).says("blocks.1.mlp.down");
}

#[test]
fn a_newer_schema_is_refused_and_left_as_it_is() {
    let sandbox = Sandbox::new();
    let newer = r#"{"schema": 2, "kind": "matrix", "cells": "in a new form"}"#;
    sandbox.write("run/result.json", newer);
    sandbox.write("m.toml", "images.suspect = 'a.png'\ntower.model = 'qwen'");
    for line in ["report run", "matrix m.toml --resume run", "bisect size a.png -m qwen --resume run"] {
        sandbox.run(line).fails(2, "has schema 2, and this vdiag reads schema 1: upgrade vdiag");
    }
    sandbox.write("run/images.jsonl", "{\"schema\": 2}\n");
    sandbox.run("scan qwen -m qwen --resume run").fails(2, "upgrade vdiag");
    assert_eq!(sandbox.read("run/result.json"), newer.as_bytes());
}

fn keys(value: &Value, found: &mut BTreeSet<String>) {
    const NAMED_BY_THE_RUN: [&str; 9] =
        ["top_logprobs", "logged", "variables", "files", "lanes", "stored", "axes", "rates", "env"];
    for (key, field) in value.as_object().into_iter().flatten() {
        found.insert(key.clone());
        match field {
            _ if key == "options" || key.ends_with("_detail") => {}
            Value::Object(named) if NAMED_BY_THE_RUN.contains(&key.as_str()) => {
                named.values().for_each(|one| keys(one, found))
            }
            _ => keys(field, found),
        }
    }
    value.as_array().into_iter().flatten().for_each(|item| keys(item, found));
}

#[test]
fn the_manual_names_every_field() {
    use vdiag_record::{
        Baseline, Counts, Gate, Image, Lowered, Number, Outcome, ReducedRequest, Request, Rescaled, ResultChecks,
        ScaledEpsilon, ScaledTensor, Scanned, Shift, Step,
    };

    use vdiag_record::comparison::{BlockErrors, Departure, Divergence};

    use crate::released::FRESH_RESULTS;
    let manual = std::fs::read_to_string(root().join("docs/reference/results.md")).unwrap();
    let mut found = BTreeSet::new();
    for (_, result) in FRESH_RESULTS.clone() {
        keys(&result, &mut found);
    }
    crate::compare::results_with_a_comparison().iter().for_each(|result| keys(result, &mut found));
    // What only a GPU, a loop, the hub, the vectors or a traced server would fill in.
    let rare = json!([
        Gpu::default(),
        Repetition::default(),
        StandIn::default(),
        Refusal::TooLong { tokens: None },
        GpuTrial::default(),
        GpuObservations::default(),
        VectorReplay::default(),
        VectorFile::default(),
        Untraced::default(),
        Fault { error: Some(Number(1.0)), wrong_result: Some(Box::default()), ..Fault::default() },
        Tracing { recompute: vec![String::new()], in_segments: true, ..Tracing::default() },
        Trace { checks: Some(ResultChecks::default()), ..Trace::default() },
        Divergence::default(),
        Departure::default(),
        BlockErrors::default(),
        Product::default(),
        ReducedRequest::default(),
        Gate::default(),
        Baseline::default(),
        Shift::default(),
        Image { hardware: Some(String::new()), same_as: Some(0), ..Image::default() },
        Rescaled::default(),
        Lowered::default(),
        ScaledTensor::default(),
        ScaledEpsilon::default(),
        Counts { healthy: 1, failed: 1, rendered: 1, ..Counts::default() },
        Scanned {
            page: Some(1),
            outcome: Some(Outcome::Loop),
            reason: Some(vdiag_record::Reason::NoText.into()),
            poisons: Some(true),
            ..Scanned::default()
        },
        Step {
            unconstrained: Some(Box::default()),
            text_alone: Some(Box::default()),
            request: Request { captured: true, ..Request::default() },
            ..Step::default()
        },
    ]);
    keys(&rare, &mut found);
    let tasks = [Task::Send { suspect: 0 }, Task::Fix { remedy: String::new(), weights: Vec::new() }];
    let parts = json!([Symptom::default(), Cause::default(), Fix::default(), Reproduction::default(), tasks]);
    keys(&json!([Diagnosis::default(), Stage::default(), Suspect::default(), Weights::default(), parts]), &mut found);
    keys(&json!([GuardRun::default(), Incident::default()]), &mut found);
    assert!(found.len() > 150, "{}", found.len());
    found.extend(["unhealed_detail".into(), "why_not_a_card_detail".into()]);
    found.retain(|key| !manual.contains(&format!("`{key}`")));
    assert_eq!(found, BTreeSet::new());
}

#[test]
#[ignore = "needs VDIAG_TEST_PYTHON, and jsonschema in VDIAG_TEST_CLIENTS"]
fn results_of_every_release_fit_the_json_schema() {
    let sandbox = Sandbox::new();
    let mut results = Vec::from_iter(crate::released::FRESH_RESULTS.iter().map(|(_, result)| result.clone()));
    results.extend(crate::compare::results_with_a_comparison());
    results.extend(FIXTURES.map(saved));
    let released = walkdir::WalkDir::new(fixture("released")).into_iter().map(|file| file.unwrap().into_path());
    let is_a_saved_result = |text: &String| vdiag_record::Record::from_json(text).is_ok();
    let released = released.filter_map(|path| std::fs::read_to_string(path).ok()).filter(is_a_saved_result);
    results.extend(released.map(|text| serde_json::from_str::<Value>(&text).unwrap()));
    assert!(results.len() > 70, "{}", results.len());

    let mut wrong = saved("activations");
    wrong["images"][0]["verdict"] = json!("fine");
    results.push(wrong);
    sandbox.write("results.json", json!(results).to_string());

    let checked = std::process::Command::new(std::env::var_os("VDIAG_TEST_PYTHON").unwrap())
        .env("PYTHONPATH", std::env::var_os("VDIAG_TEST_CLIENTS").unwrap())
        .args([root().join("tests/oracle/validate.py"), root().join("docs/reference/result.schema.json")])
        .arg(sandbox.path("results.json"))
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&checked.stdout);
    let refused = Vec::from_iter(printed.lines().map(|line| line.split(':').next().unwrap()));
    assert_eq!(refused, [(results.len() - 1).to_string()], "{printed}{}", String::from_utf8_lossy(&checked.stderr));
}
