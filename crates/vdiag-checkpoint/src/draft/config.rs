//! Changes one number of a JSON file, and no other byte.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// `object` with `number` at the end of `path`. Keys that it lacks are added.
pub(super) fn with_number(object: &str, path: &[&str], number: f32) -> serde_json::Result<String> {
    let [key, rest @ ..] = path else { return Ok(format!("{number:e}")) };
    let object = if object == "null" { "{}" } else { object };
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(object)?;
    Ok(match fields.get(*key).map(|value| value.get()) {
        Some(old) => {
            let start = old.as_ptr().addr() - object.as_ptr().addr();
            [&object[..start], &with_number(old, rest, number)?, &object[start + old.len()..]].concat()
        }
        None => {
            let comma = if fields.is_empty() { "" } else { "," };
            object.replacen('{', &format!("{{\"{key}\": {}{comma}", with_number("{}", rest, number)?), 1)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_number_changes() {
        for (old, new) in [
            ("{\"z\": 1e-06,\r\n \"a\": {\"b\" : 1e-06 }}\n", "{\"z\": 1e-06,\r\n \"a\": {\"b\" : 2.5e-7 }}\n"),
            (r#"{"b": 1, "a": {"c": 2}}"#, r#"{"b": 1, "a": {"b": 2.5e-7,"c": 2}}"#),
            (r#"{"a": null}"#, r#"{"a": {"b": 2.5e-7}}"#),
            (r#" {"c": "{"}"#, r#" {"a": {"b": 2.5e-7},"c": "{"}"#),
        ] {
            assert_eq!(with_number(old, &["a", "b"], 2.5e-7).unwrap(), new);
        }
    }
}
