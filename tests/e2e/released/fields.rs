//! Today's results have every field of the last release's, with its value.

use std::path::PathBuf;

use serde_json::Value;

use super::{FRESH_RESULTS, RELEASES, results_in, with_inputs};
use crate::support::{fixture, read_json};

/// These depend on the machine or the moment, or are sentences for people. Only their presence is held.
const MAY_DIFFER: &str = "started version platform kernels threads features preview url title log_tail key exact_rows at \
                          hottest reason error warnings text next about checked unmodelled why_not_a_card \
                          time cpu gpu curl listen skipped";

fn latest(file: &str) -> PathBuf {
    fixture(&format!("released/{}/{file}", RELEASES[RELEASES.len() - 1]))
}

fn no_digits(text: &str) -> String {
    text.replace(|c: char| c.is_ascii_digit(), "")
}

/// Lists what `new` has lost of `old`. With `values`, whole numbers, names and booleans must be equal too.
fn compare(old: &Value, new: &Value, values: bool, place: &str, lost: &mut Vec<String>) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, field) in old {
                let values = values && MAY_DIFFER.split(' ').all(|other| other != key);
                match new.get(key) {
                    Some(new) => compare(field, new, values, &format!("{place}.{key}"), lost),
                    None => lost.push(format!("{place}.{key} is gone")),
                }
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() || !values => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                compare(old, new, values, &format!("{place}[{index}]"), lost);
            }
        }
        (Value::Number(old), Value::Number(_)) if old.is_f64() || !values => {}
        (Value::String(_), Value::String(_)) if !values => {}
        // This file is packed as tightly as the deflate library can, so its bytes are that library's.
        (Value::String(_), Value::String(_)) if place == "probe-token-count.cells[0].steps[0].request.image_sha256" => {
        }
        // The guard of 70c6063 did not ask for log-probabilities after this failure.
        (Value::Null, Value::Bool(true)) if place.starts_with("guard") && place.ends_with(".nan_confirmed") => {}
        // The scripted server is built anew.
        (Value::String(_), Value::String(_)) if place.ends_with(".files../scripted_server") => {}
        // Commands hold ports and process ids.
        (Value::String(old), Value::String(new)) if place.contains(".command") && no_digits(old) == no_digits(new) => {}
        _ if old == new => {}
        _ => lost.push(format!("{place} was {old:.200}, and is {new:.200}")),
    }
}

#[test]
fn released_commands_and_files_give_the_released_fields() {
    if let Some(released_program) = std::env::var_os("VDIAG_RECORD_RELEASE") {
        let mut sandbox = with_inputs();
        sandbox.program = released_program.into();
        for (name, result) in results_in(&sandbox) {
            std::fs::write(latest(&format!("{name}.json")), result.to_string() + "\n").unwrap();
            if name.starts_with("scan") {
                let journal = sandbox.read(&format!("{name}-run/images.jsonl"));
                std::fs::write(latest(&format!("{name}.jsonl")), journal).unwrap();
            }
        }
        panic!("recorded; run this again without VDIAG_RECORD_RELEASE");
    }
    let mut lost = Vec::new();
    for (name, result) in &*FRESH_RESULTS {
        let result = if *name == "probe-check-up" { &without_known_answers(result) } else { result };
        compare(&read_json(latest(&format!("{name}.json"))), result, true, name, &mut lost);
    }
    assert!(lost.is_empty(), "{lost:#?}");
}

/// A check-up has gained that check as its first cell, as the changelog says.
fn without_known_answers(result: &Value) -> Value {
    let mut result = result.clone();
    let cells = result["cells"].as_array_mut().unwrap();
    assert_eq!(cells.remove(0)["check"]["name"], "known-answers");
    cells.iter_mut().zip(0..).for_each(|(cell, place)| cell["key"] = place.to_string().into());
    result["planned"] = (result["planned"].as_u64().unwrap() - 1).into();
    result
}
