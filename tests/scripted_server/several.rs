//! The model of sight.rs, given several images or a chat. `flaw` says what is wrong with it.

use std::io::Result;
use std::net::TcpStream;

use serde_json::{Value, json};
use vdiag_image::{ImageFile, RgbImage};

use crate::sight::named;
use crate::{Server, images_in, whole};

impl Server {
    pub fn look_at_several(&self, stream: &TcpStream, body: &Value) -> Result<()> {
        let decode = |bytes| ImageFile::from_bytes(bytes).unwrap().decode().unwrap();
        let mut images: Vec<RgbImage> = images_in(body).into_iter().map(decode).collect();
        let is_a_chat = body["messages"][1].is_object();
        match self.get("flaw") {
            "merges" if !is_a_chat => images.dedup_by_key(|image| image.dimensions()),
            "keeps-last" if is_a_chat => images = Vec::from_iter(images.pop()),
            "keeps-oldest" if is_a_chat => images.truncate(1),
            "takes-one" => return whole(stream, 400, json!({"error": "at most 1 image may be provided"})),
            _ => {}
        }
        let text = match self.get("flaw") {
            "third-garbles" if images.len() >= 3 => "<unused32>".repeat(20),
            "misses-the-new" if is_a_chat => "I do not see a new picture.".into(),
            "mixes-up" if !images.is_empty() => named(&images[0]).into(),
            _ => images.iter().map(named).chain(["That is all."]).collect::<Vec<_>>().join(" "),
        };
        let parts =
            body["messages"].as_array().unwrap().iter().flat_map(|message| message["content"].as_array().unwrap());
        let words: usize = parts.filter_map(|part| part["text"].as_str()).map(|text| text.split(' ').count()).sum();
        let most = self.get("most").parse().unwrap_or(u32::MAX);
        let cost: u32 =
            images.iter().map(|image| (image.width().div_ceil(28) * image.height().div_ceil(28)).min(most)).sum();
        let usage = json!({"prompt_tokens": 5 + words + cost as usize, "completion_tokens": 9});
        whole(
            stream,
            200,
            json!({"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": usage}),
        )
    }
}
