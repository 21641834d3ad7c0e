//! Puts a request of Anthropic's, the Responses or LM Studio's API into OpenAI's chat API, so that vdiag can ask about it.

use serde_json::{Value, json};

/// The image of a message's part, as a URL.
fn image_of(part: &Value) -> Option<String> {
    let source = &part["source"];
    match (source["media_type"].as_str(), source["data"].as_str()) {
        (Some(kind), Some(data)) if part["type"] == "image" => Some(format!("data:{kind};base64,{data}")),
        _ => {
            [&source["url"], &part["image_url"], &part["data_url"]].into_iter().find_map(Value::as_str).map(Into::into)
        }
    }
}

fn parts_of(content: &Value) -> Vec<Value> {
    let text = [content, &content["text"], &content["content"]].into_iter().find_map(Value::as_str);
    match (content, image_of(content), text) {
        (Value::Array(parts), ..) => parts.iter().flat_map(parts_of).collect(),
        (_, Some(url), _) => vec![json!({"type": "image_url", "image_url": {"url": url}})],
        (_, None, Some(text)) => vec![json!({"type": "text", "text": text})],
        _ => Vec::new(),
    }
}

/// It has the texts and the images, and leaves out tools and options.
pub(crate) fn as_a_chat_completion(body: &Value) -> Value {
    let message = |role: &str, content: &Value| json!({"role": role, "content": parts_of(content)});
    let system = ["system", "instructions", "system_prompt"].into_iter().filter_map(|field| body.get(field));
    let mut messages: Vec<Value> = system.map(|text| message("system", text)).collect();
    let input = body.get("messages").unwrap_or(&body["input"]);
    match input.as_array().filter(|items| items.iter().any(|item| item["role"].is_string())) {
        Some(turns) => {
            messages.extend(turns.iter().filter_map(|turn| Some(message(turn["role"].as_str()?, &turn["content"]))));
        }
        None => messages.push(message("user", input)),
    }
    messages.retain(|message| message["content"] != json!([]));
    json!({"model": body["model"], "messages": messages})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_api_gives_the_same_chat() {
        let url = "data:image/png;base64,AAAA";
        let source = json!({"type": "base64", "media_type": "image/png", "data": "AAAA"});
        let anthropic = [json!({"type": "image", "source": source}), json!({"type": "text", "text": "Read it."})];
        let responses = [json!({"type": "input_image", "image_url": url}), json!({"text": "Read it."})];
        let lm_studio = [json!({"type": "image", "data_url": url}), json!({"type": "message", "content": "Read it."})];
        let parts =
            [json!({"type": "image_url", "image_url": {"url": url}}), json!({"type": "text", "text": "Read it."})];
        let system = json!({"role": "system", "content": [{"type": "text", "text": "Be brief."}]});
        for body in [
            json!({"system": [{"type": "text", "text": "Be brief."}], "messages": [{"role": "user", "content": anthropic}]}),
            json!({"instructions": "Be brief.", "input": [{"role": "user", "content": responses}]}),
            json!({"system_prompt": "Be brief.", "input": lm_studio}),
        ] {
            assert_eq!(as_a_chat_completion(&body)["messages"], json!([system, {"role": "user", "content": parts}]));
        }
    }
}
