//! The parts of a request body that a search may take out, each as a JSON pointer, in the body's own order.

use serde_json::Value;

/// vdiag sets these itself, or they are the content.
const KEPT: [&str; 9] =
    ["model", "messages", "prompt", "images", "stream", "stream_options", "options", "max_tokens", "num_predict"];

fn children(body: &Value, at: &str) -> Vec<String> {
    match body.pointer(at) {
        Some(Value::Array(items)) => (0..items.len()).map(|index| format!("{at}/{index}")).collect(),
        Some(Value::Object(fields)) => {
            fields.keys().map(|name| format!("{at}/{}", name.replace('~', "~0").replace('/', "~1"))).collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn messages(body: &Value) -> Vec<String> {
    children(body, "/messages")
}

/// Its options, with the schema, the tools and the system prompt of `/api/generate` each as one.
pub(super) fn options(body: &Value) -> Vec<String> {
    let all = [children(body, ""), children(body, "/options")].concat();
    all.into_iter().filter(|at| !KEPT.contains(&at.rsplit('/').next().unwrap_or_default())).collect()
}

/// Images, and the other parts of messages that have several.
pub(super) fn parts(body: &Value) -> Vec<String> {
    let of_message = |at: &String| {
        let parts = children(body, &format!("{at}/content"));
        [children(body, &format!("{at}/images")), if parts.len() > 1 { parts } else { Vec::new() }].concat()
    };
    messages(body).iter().flat_map(of_message).chain(children(body, "/images")).collect()
}

pub(super) fn tools(body: &Value) -> Vec<String> {
    children(body, "/tools")
}

/// The properties of its schemas that lie inside `depth` others.
pub(super) fn properties(body: &Value, depth: usize) -> Vec<String> {
    let mut found = Vec::new();
    let mut open: Vec<(String, usize)> = options(body).into_iter().map(|at| (at, 0)).collect();
    while let Some((at, above)) = open.pop() {
        let is_a_table = at.ends_with("/properties");
        if is_a_table && above == depth {
            found.extend(children(body, &at));
        } else {
            open.extend(children(body, &at).into_iter().map(|child| (child, above + usize::from(is_a_table))));
        }
    }
    found
}

/// `body` with only those of `all` whose indexes are `kept`.
pub(super) fn with_only(body: &Value, all: &[String], kept: &[usize]) -> Value {
    let mut body = body.clone();
    // From the end, so that the places in a list hold.
    for (_, at) in all.iter().enumerate().rev().filter(|(index, _)| kept.binary_search(index).is_err()) {
        let Some((parent, name)) = at.rsplit_once('/') else { continue };
        let name = name.replace("~1", "/").replace("~0", "~");
        match (body.pointer_mut(parent), name.parse::<usize>()) {
            (Some(Value::Array(items)), Ok(index)) => drop(items.remove(index)),
            (Some(Value::Object(fields)), _) => drop(fields.remove(&name)),
            _ => {}
        }
        let required =
            parent.strip_suffix("/properties").and_then(|schema| body.pointer_mut(&format!("{schema}/required")));
        if let Some(Value::Array(required)) = required {
            required.retain(|other| *other != name);
        }
    }
    body
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_property_goes_with_the_demand_for_it() {
        let inner = json!({"properties": {"a/b": {}, "c": {}}, "required": ["a/b", "c"]});
        let body = json!({"model": "m", "format": {"properties": {"rows": {"items": inner}}}});
        assert_eq!(properties(&body, 0), ["/format/properties/rows"]);
        let reduced = with_only(&body, &properties(&body, 1), &[1]);
        assert_eq!(
            reduced["format"]["properties"]["rows"]["items"],
            json!({"properties": {"c": {}}, "required": ["c"]})
        );
    }
}
