//! Where the APIs have a request's texts and images.

use std::collections::HashMap;

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use serde_json::Value;
use vdiag_image::ImageFile;

use super::error::RequestError;
use crate::{ChatImage, Message, MessagePart, Speaker};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The type of a part that is no attachment has one of these words.
const OF_THE_DIALOGUE: [&str; 5] = ["text", "tool", "thinking", "reasoning", "refusal"];

enum Place {
    Text(String),
    Image(String),
}

/// Each message's speaker, and the JSON pointers at which it may have a part.
fn places(body: &Value) -> Vec<(Speaker, Vec<Place>)> {
    let count = |list: &Value| list.as_array().map_or(0, Vec::len);
    let images = |holder: &Value, at: &str| {
        (0..count(&holder["images"])).map(|index| Place::Image(format!("{at}/images/{index}"))).collect::<Vec<_>>()
    };
    let within = |at: String| places_within(body, &at);
    let system = ["system", "instructions"].into_iter().filter(|field| !body[field].is_null());
    let system = system.map(|field| (Speaker::System, within(format!("/{field}"))));
    let Some(list) = list_of_messages(body) else {
        let field = if body["prompt"].is_null() { "/input" } else { "/prompt" };
        let of_the_user = images(body, "").into_iter().chain(within(field.into())).collect();
        return system.chain([(Speaker::User, of_the_user)]).collect();
    };
    let of_message = |(index, message): (usize, &Value)| {
        let at = format!("/{list}/{index}");
        let places = images(message, &at)
            .into_iter()
            .chain(["content", "output"].into_iter().flat_map(|field| within(format!("{at}/{field}"))))
            .collect();
        (message["role"].as_str().and_then(Speaker::of_role).unwrap_or(Speaker::User), places)
    };
    system.chain(body[list].as_array().into_iter().flatten().enumerate().map(of_message)).collect()
}

/// What is `at` that pointer is a text, or a list of texts or of parts.
fn places_within(body: &Value, at: &str) -> Vec<Place> {
    let mut places = vec![Place::Text(at.into())];
    for (index, part) in body.pointer(at).and_then(Value::as_array).into_iter().flatten().enumerate() {
        places.push(Place::Text(format!("{at}/{index}{}", if part.is_object() { "/text" } else { "" })));
        let fields =
            if part["type"] == "image" { ["source/data", "source/url"] } else { ["image_url", "image_url/url"] };
        places.extend(fields.map(|field| Place::Image(format!("{at}/{index}/{field}"))));
        if part["type"] == "tool_result" {
            places.extend(places_within(body, &format!("{at}/{index}/content")));
        }
    }
    places
}

/// The name of the field that has them.
fn list_of_messages(body: &Value) -> Option<&'static str> {
    ["messages", "input"].into_iter().find(|field| body[field][0].is_object())
}

/// Each image as the body spells it: a URL, a data URL or bare base64.
pub(crate) fn image_spellings(body: &Value) -> impl Iterator<Item = &str> {
    places(body).into_iter().flat_map(|(_, places)| places).filter_map(|place| match place {
        Place::Image(pointer) => body.pointer(&pointer)?.as_str(),
        Place::Text(_) => None,
    })
}

/// The messages of `body`, and where it has null in place of each of their parts.
pub(super) fn take_out(
    body: &mut Value,
    name: &str,
    known: &[&ChatImage],
    spelling: &dyn Fn(&ChatImage) -> String,
) -> Result<(Vec<Message>, Vec<String>), RequestError> {
    let known: HashMap<String, &ChatImage> = known.iter().map(|&image| (spelling(image), image)).collect();
    let mut messages = Vec::new();
    let mut pointers = Vec::new();
    let mut images = 0;
    for (speaker, places) in places(body) {
        let mut parts = Vec::new();
        for place in places {
            let (Place::Text(pointer) | Place::Image(pointer)) = &place;
            let Some(Value::String(text)) =
                body.pointer_mut(pointer).filter(|value| value.is_string()).map(Value::take)
            else {
                continue;
            };
            parts.push(match place {
                Place::Text(_) => MessagePart::Text(text),
                Place::Image(_) => {
                    images += 1;
                    MessagePart::Image(
                        known.get(&text).map_or_else(|| read_image(&text, name, images), |&image| Ok(image.clone()))?,
                    )
                }
            });
            pointers.push(pointer.clone());
        }
        messages.push(Message::new(speaker, parts));
    }
    Ok((messages, pointers))
}

fn read_image(spelling: &str, name: &str, number: usize) -> Result<ChatImage, RequestError> {
    let label = format!("image {number} of {name}");
    if !spelling.starts_with("data:") && spelling.contains("://") {
        return Ok(ChatImage::passed_on(&format!("{label}, a URL"), spelling));
    }
    let base64 = spelling.split_once("base64,").map_or(spelling, |(_, base64)| base64);
    let base64: String = base64.split_ascii_whitespace().collect();
    let bytes = BASE64.decode(base64.replace('-', "+").replace('_', "/")).or(Err(RequestError::NotBase64(number)))?;
    match ImageFile::from_bytes(bytes).and_then(|file| ChatImage::new(&label, &file)) {
        Ok(image) => Ok(ChatImage { url: Some(spelling.into()), ..image }),
        Err(error) if error.is_an_unread_picture() => Ok(ChatImage::passed_on(&label, spelling)),
        Err(error) => Err(RequestError::Image(number, error)),
    }
}

/// What a control may take out of a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Piece {
    Images,
    /// Audio, video and files.
    Attachments,
    Tools,
    /// All that comes before the user's last message, and after it.
    History,
}

fn kind_of(part: &Value) -> Option<Piece> {
    match part["type"].as_str() {
        _ if part.get("image_url").is_some() => Some(Piece::Images),
        Some("image") => Some(Piece::Images),
        Some(kind) if !OF_THE_DIALOGUE.iter().any(|word| kind.contains(word)) => Some(Piece::Attachments),
        _ => None,
    }
}

pub(super) fn count_attachments(body: &Value) -> usize {
    let messages = list_of_messages(body).and_then(|list| body[list].as_array()).into_iter().flatten();
    let parts = messages.filter_map(|message| message["content"].as_array()).flatten();
    parts.filter(|part| kind_of(part) == Some(Piece::Attachments)).count()
}

impl Piece {
    pub(crate) fn take_out_of(self, body: &mut Value) {
        let fields: &[&str] = match self {
            Self::Images => &["images"],
            Self::Attachments => &[],
            Self::Tools => &Self::OF_TOOLS,
            Self::History => &["system", "instructions", "context", "previous_response_id"],
        };
        fields.iter().for_each(|field| _ = body.as_object_mut().map(|all| all.remove(*field)));
        let Some(Value::Array(messages)) = list_of_messages(body).map(|list| &mut body[list]) else { return };
        if self == Self::History {
            // Anthropic's API has the results of tools in messages of the user.
            let is_a_question =
                |message: &Value| message["role"] == "user" && message["content"][0]["type"] != "tool_result";
            if let Some(last) = messages.iter().rposition(is_a_question) {
                *messages = vec![messages.swap_remove(last)];
            }
        }
        for message in messages.iter_mut().filter_map(Value::as_object_mut) {
            if self == Self::Images {
                message.remove("images");
            }
            message
                .iter_mut()
                .filter(|(field, _)| ["content", "output"].contains(&field.as_str()))
                .for_each(|(_, parts)| self.take_out_of_parts(parts));
        }
    }

    fn take_out_of_parts(self, parts: &mut Value) {
        let Value::Array(parts) = parts else { return };
        parts.retain(|part| kind_of(part) != Some(self));
        // The result of a tool has parts of its own.
        parts.iter_mut().filter_map(|part| part.get_mut("content")).for_each(|inner| self.take_out_of_parts(inner));
    }

    pub(crate) const OF_TOOLS: [&str; 5] =
        ["tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"];
}
