//! A model that knows the answers to vdiag's questions, on every route of OpenAI's and Anthropic's APIs.
//!
//! `knows` names its flaw, if it has one. It garbles a body that has all the `marks`.

use std::io::{Result, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use vdiag_image::{ImageFile, RgbImage, lettering};

use crate::{Server, images_in, sight, whole};

impl Server {
    fn read(&self, pixels: &RgbImage) -> String {
        let flaw = self.get("knows");
        let drawn = |&(word, down): &(&str, f32)| {
            let mut blank = RgbImage::from_pixel(pixels.width(), pixels.height(), [255; 3].into());
            lettering::write(&mut blank, word, down);
            blank == *pixels
        };
        let is_large = pixels.width() > 1000;
        match [("GOLDEN", 0.06), ("GOLDEN", 0.94), ("WONDER", 0.06), ("WONDER", 0.94)].into_iter().find(drawn) {
            Some((_, down)) if flaw == "loses-top" && is_large && down < 0.5 => "The page is blank.".into(),
            Some(_) if flaw == "misreads-large" && is_large => "It is too blurred to read.".into(),
            Some(("WONDER", _)) if flaw == "weak" => "Winter.".into(),
            Some((word, _)) => format!("It reads {word}."),
            None if flaw == "swaps" => {
                sight::named(pixels).replace("red", "RED").replace("blue", "red").replace("RED", "blue")
            }
            None if flaw == "grey" => format!("A gray {}", sight::named(pixels).rsplit(' ').next().unwrap()),
            None => sight::named(pixels).into(),
        }
    }

    fn recall(&self, prompt: &str) -> String {
        let after = |start: &str| Some(prompt.split_once(start)?.1.split('.').next()?.to_owned());
        match (self.get("knows"), after("The password is ")) {
            ("short-memory", Some(_)) if prompt.len() > 1000 => "I do not know it.".into(),
            ("weak", Some(word)) if word != "tiger" => "The farmer.".into(),
            (_, Some(word)) => format!("It is {word}."),
            _ if prompt.contains("two plus two") => "It makes Four.".into(),
            _ => after("The ball is ").or_else(|| after("exactly: \"")).unwrap_or("Teal is a fine one".into()) + ".",
        }
    }

    pub fn take_the_quiz(&self, mut stream: &TcpStream, body: &Value, route: &str) -> Result<()> {
        let all = body.to_string().replace("\\\"", "\"");
        let flaw = self.get("knows");
        let is_garbled = self.has("marks") && self.get("marks").split(',').all(|mark| all.contains(mark));
        let image = images_in(body).pop().map(|bytes| ImageFile::from_bytes(bytes).unwrap().decode().unwrap());
        let text = match image {
            Some(_) if flaw == "text-only" => {
                return whole(stream, 500, json!({"error": "image input is not supported"}));
            }
            _ if all.split(' ').count() + body["max_tokens"].as_u64().unwrap_or(0) as usize
                > self.get("context").parse().unwrap_or(usize::MAX) =>
            {
                return whole(stream, 400, json!({"error": "the request exceeds the available context size"}));
            }
            _ if is_garbled => "?".repeat(40),
            Some(pixels) => self.read(&pixels),
            None => self.recall(&all),
        };
        let is_cut = flaw == "wordy" && body["max_tokens"].as_u64() <= Some(40);
        let text = match flaw {
            "wrong-template" => format!("{text} Tell me more [/INST] Gladly, what about?"),
            "chinese" => "这个问题很简单，答案就在上面。".into(),
            "classifier" => "safe".into(),
            _ if is_cut => "Thank you for asking. Before I answer, let me say".into(),
            _ => text,
        };
        let events = match route {
            "/v1/embeddings" => {
                return whole(stream, 200, json!({"data": [{"embedding": [0.5, (!is_garbled).then_some(0.25)]}]}));
            }
            "/v1/completions" => vec![json!({"choices": [{"text": text, "finish_reason": "stop"}]})],
            "/v1/responses" => vec![
                json!({"type": "response.output_text.delta", "delta": text}),
                json!({"type": "response.completed", "response": {"status": "completed"}}),
            ],
            "/v1/messages" => vec![
                json!({"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}),
                json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
                json!({"type": "message_stop"}),
            ],
            _ => vec![
                json!({"choices": [{"delta": {"content": text}, "finish_reason": if is_cut { "length" } else { "stop" }}]}),
            ],
        };
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")?;
        events.iter().try_for_each(|event| write!(stream, "data: {event}\n\n"))
    }
}
