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
    let Some(messages) = body["messages"].as_array() else {
        let mut of_the_user = images(body, "");
        of_the_user.push(Place::Text("/prompt".into()));
        let system = body["system"].is_string().then(|| (Speaker::System, vec![Place::Text("/system".into())]));
        return system.into_iter().chain([(Speaker::User, of_the_user)]).collect();
    };
    let of_message = |(index, message): (usize, &Value)| {
        let at = format!("/messages/{index}");
        let mut places = images(message, &at);
        places.push(Place::Text(format!("{at}/content")));
        for part in (0..count(&message["content"])).map(|part| format!("{at}/content/{part}")) {
            places.push(Place::Text(format!("{part}/text")));
            places.extend(["image_url", "image_url/url"].map(|field| Place::Image(format!("{part}/{field}"))));
        }
        (message["role"].as_str().and_then(Speaker::of_role).unwrap_or(Speaker::User), places)
    };
    messages.iter().enumerate().map(of_message).collect()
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

pub(super) fn drop_images(body: &mut Value) {
    body.as_object_mut().map(|fields| fields.remove("images"));
    for message in body.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten() {
        message.as_object_mut().map(|fields| fields.remove("images"));
        if let Some(parts) = message.get_mut("content").and_then(Value::as_array_mut) {
            parts.retain(|part| part.get("image_url").is_none());
        }
    }
}
