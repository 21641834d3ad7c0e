//! A server for tests, with the faults that real ones cannot be made to show. It takes `NAME=VALUE` arguments.
//!
//! It fails as `fault` says on the bytes of the file `suspect`, on prompts of so many `words`, on oblong images of some
//! `heights`, on `blue`, on a body that has all the `marks`, or on so many `images`. An image with `magenta` is answered
//! well and poisons it. `schema` says what a schema makes of a fault. It appends each POST to `requests.jsonl`. With `eyes` it looks at images, as sight.rs says,
//! with `wordy` it speaks as wordy.rs says, with `busy` as busy.rs says, with `knows` as quiz.rs says, and with `odds` as odds.rs says. All its paths lie `under` a prefix.
//! With `every`, only each so-manyth suspect fails. With `pause`, a suspect's reply waits, and the file `paused` says so. A prompt of `heals` words heals it.

mod busy;
mod odds;
mod quiz;
mod several;
mod sight;
mod wordy;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Result, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use vdiag_image::ImageFile;

struct Server {
    settings: HashMap<String, String>,
    poisoned: AtomicBool,
    suspects: AtomicUsize,
    /// When an unloaded model is really gone.
    unloads_at: Mutex<Option<Instant>>,
    memory: Mutex<sight::Memory>,
}

fn main() -> Result<()> {
    // These are for a test in which its command must look like a real server's.
    let in_a_variable = std::env::var("SCRIPTED").unwrap_or_default();
    let words = in_a_variable.split(' ').map(String::from).chain(std::env::args());
    let settings = words.filter_map(|word| word.split_once('=').map(|(name, value)| (name.into(), value.into())));
    let server = Arc::new(Server {
        settings: settings.collect(),
        poisoned: false.into(),
        suspects: 0.into(),
        unloads_at: None.into(),
        memory: Mutex::default(),
    });
    if server.has("runner") {
        // As Ollama starts its runner on a GPU: the words after `serve`, with another backend in this variable.
        let words = Vec::from_iter(std::env::args().skip(2));
        return Command::new(&words[0]).args(&words[1..]).env("GGML_BACKEND_PATH", "ggml-cuda.dll").status().map(drop);
    } else if server.has("idle") {
        std::thread::sleep(Duration::from_secs(60));
        return Ok(());
    }
    let listener = TcpListener::bind(format!("127.0.0.1:{}", server.get("port")))?;
    println!("{}", listener.local_addr()?);
    eprintln!("{}", server.get("log"));
    if server.has("odds") {
        server.log_its_settings();
    }
    (0..server.get("chatter").parse().unwrap_or(0) << 4).for_each(|_| eprintln!("{}", "a".repeat(1 << 16)));
    if server.has("exit") {
        std::process::exit(3);
    }
    let stubborn_child = || match cfg!(windows) {
        true => Command::new(std::env::current_exe()?).arg("idle=1").spawn(),
        false => Command::new("sh").args(["-c", "trap '' TERM; exec sleep 60"]).spawn(),
    };
    let child = server.has("child").then(stubborn_child);
    append(
        "pids",
        &format!("{} {}", std::process::id(), child.transpose()?.map_or(String::new(), |child| child.id().to_string())),
    )?;
    for stream in listener.incoming() {
        let server = server.clone();
        std::thread::spawn(move || server.serve(stream?));
    }
    Ok(())
}

fn append(file: &str, line: &str) -> Result<()> {
    File::options().create(true).append(true).open(file)?.write_all(format!("{line}\n").as_bytes())
}

/// Those that are inline, in either API.
fn images_in(body: &Value) -> Vec<Vec<u8>> {
    let holders = body["messages"].as_array().into_iter().flatten().chain([body]);
    let items =
        holders.flat_map(|holder| [&holder["images"], &holder["content"]]).filter_map(Value::as_array).flatten();
    let texts = items.filter_map(|item| item.as_str().or(item["image_url"]["url"].as_str()));
    texts.filter_map(|text| BASE64_STANDARD.decode(text.rsplit(',').next()?).ok()).collect()
}

fn whole(mut stream: &TcpStream, status: u16, body: Value) -> Result<()> {
    write!(stream, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}")
}

impl Server {
    fn get(&self, name: &str) -> &str {
        self.settings.get(name).map_or("", String::as_str)
    }

    fn has(&self, name: &str) -> bool {
        !["", "false"].contains(&self.get(name))
    }

    fn serve(&self, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let mut reader = BufReader::new(&stream);
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header = |name: &str| {
            let mut fields = head.iter().filter_map(|line| line.split_at_checked(name.len()));
            fields.find(|(start, _)| start.eq_ignore_ascii_case(name)).map_or("", |(_, rest)| rest)
        };
        let mut body = vec![0; header("content-length: ").parse().unwrap_or(0)];
        reader.read_exact(&mut body)?;
        let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or_default();
        let path = path.strip_prefix(self.get("under")).unwrap_or_default();
        let text = String::from_utf8_lossy(&body);
        let body: Value = serde_json::from_slice(&body).unwrap_or_default();
        if body.is_object() && !self.has("unlogged") {
            append("requests.jsonl", &json!({"path": path, "body": body, "text": text}).to_string())?;
        }
        if self.unloads_at.lock().unwrap().is_some_and(|at| at <= Instant::now()) && !self.has("unhealable")
            || fs::remove_file("reset").is_ok()
        {
            self.poisoned.store(false, SeqCst);
        }

        let model = json!([{"name": "eye:latest", "model": "eye:latest", "id": "eye", "size": 100, "size_vram": self.get("vram").parse().unwrap_or(0)}]);
        let answer = match (self.get("kind"), path) {
            _ if self.has("redirect") => {
                return write!(
                    &stream,
                    "HTTP/1.1 307 X\r\nLocation: http://{}{path}\r\nContent-Length: 0\r\n\r\n",
                    self.get("redirect")
                );
            }
            _ if self.has("loading") => return whole(&stream, 503, json!({"error": {"message": "Loading model"}})),
            _ if self.has("key") && header("authorization: Bearer ") != self.get("key") => {
                return whole(&stream, 401, json!({}));
            }
            _ if self.has("basic") && header("authorization: Basic ") != self.get("basic") => {
                return whole(&stream, 401, json!({}));
            }
            (_, "/state") => json!({"poisoned": self.poisoned.load(SeqCst)}),
            (_, "/echo") => return busy::echo(&stream, &head, &text),
            (_, "/v1/chat/completions" | "/api/chat") if self.has("busy") => {
                return self.work(&stream, &body, path, header("accept-encoding: "));
            }
            (_, "/v1/chat/completions" | "/api/chat") if self.has("odds") => return self.give_the_odds(&stream, &body),
            (_, route) if self.has("knows") && body.is_object() => return self.take_the_quiz(&stream, &body, route),
            (_, "/v1/chat/completions") if self.has("wordy") => return self.speak(&stream, &body),
            (_, "/v1/chat/completions")
                if self.has("eyes") && (images_in(&body).len() > 1 || body["messages"][1].is_object()) =>
            {
                return self.look_at_several(&stream, &body);
            }
            (_, "/v1/chat/completions") if self.has("eyes") => return self.look(&stream, &body),
            ("ollama", "/api/chat") | (_, "/v1/chat/completions") => return self.chat(&stream, &body, path),
            ("ollama", "/api/generate") if body["prompt"].is_string() => return self.chat(&stream, &body, path),
            ("ollama", "/api/version") | ("vllm", "/version") => json!({"version": "1.2"}),
            ("ollama", "/api/show") => {
                json!({"capabilities": if self.has("blind") { ["completion"] } else { ["vision"] }})
            }
            ("ollama", "/api/generate") if self.has("unloadable") => {
                return whole(&stream, 500, json!({"error": "no memory"}));
            }
            ("ollama", "/api/generate") => {
                *self.unloads_at.lock().unwrap() =
                    (body["keep_alive"] == 0).then(|| Instant::now() + Duration::from_millis(100));
                json!({"done": true})
            }
            ("ollama", "/api/ps")
                if self.unloads_at.lock().unwrap().is_some_and(|at| at <= Instant::now())
                    && !self.poisoned.load(SeqCst) =>
            {
                json!({"models": []})
            }
            ("ollama", "/api/ps" | "/api/tags") => json!({"models": model}),
            (_, "/v1/models") | ("lm-studio", "/api/v0/models") => json!({"data": model}),
            ("llama-server", "/props") => json!({"total_slots": 1, "build_info": "1.2"}),
            ("tgi", "/info") => json!({"router": "text-generation-router", "version": "1.2"}),
            ("sglang", "/server_info") => json!({"model_path": "eye", "version": "1.2"}),
            ("lm-studio", _) => json!({"error": "Unexpected endpoint or method."}),
            _ => return whole(&stream, 404, json!({"error": "not found"})),
        };
        whole(&stream, 200, answer)
    }

    fn fails_on(&self, image: &[u8], message: &Value) -> bool {
        let pixels = || ImageFile::from_bytes(image.into()).unwrap().decode().unwrap();
        let is_within = |name: &str, amount: usize| {
            let bands = self.get(name).split(',').filter_map(|band| band.split_once('-'));
            bands.into_iter().any(|(low, high)| (low.parse().unwrap()..=high.parse().unwrap()).contains(&amount))
        };
        let prompt = message["content"].as_str().or(message["content"][1]["text"].as_str()).unwrap_or_default();
        fs::read(self.get("suspect")).is_ok_and(|suspect| suspect == image)
            || is_within("words", prompt.split_whitespace().count())
            || (self.has("heights")
                && pixels().width() != pixels().height()
                && is_within("heights", pixels().height() as usize))
            || (self.has("blue") && pixels().pixels().any(|pixel| pixel.0 == [0, 0, 255]))
    }

    fn chat(&self, mut stream: &TcpStream, body: &Value, path: &str) -> Result<()> {
        let message = &body["messages"][0];
        let images = images_in(body);
        let image = images.first();
        let starts = fs::read_to_string("pids")?.lines().count();
        let is_spared = std::env::var("SCRIPTED_HEALED").is_ok() || (self.has("flaky") && starts % 2 == 1);
        let has_the_marks =
            self.has("marks") && self.get("marks").split(',').all(|mark| body.to_string().contains(mark));
        let has_too_many = images.len() >= self.get("images").parse().unwrap_or(usize::MAX);
        let is_suspect =
            (images.iter().any(|image| self.fails_on(image, message)) || has_the_marks || has_too_many) && !is_spared;
        let every = self.get("every").parse().unwrap_or(1);
        let is_suspect = is_suspect && (self.suspects.fetch_add(1, SeqCst) + 1).is_multiple_of(every);
        let words = message["content"].to_string().split_whitespace().count();
        self.poisoned.fetch_and(words < self.get("heals").parse().unwrap_or(usize::MAX), SeqCst);
        self.poisoned.fetch_or(is_suspect && self.has("sticky"), SeqCst);
        if is_suspect && self.has("pause") {
            fs::write("paused", "")?;
            std::thread::sleep(Duration::from_secs(30));
        }
        let fault = if is_suspect || self.poisoned.load(SeqCst) { self.get("fault") } else { "" };
        let is_magenta = |image: &Vec<u8>| {
            ImageFile::from_bytes(image.clone()).unwrap().decode().unwrap()[(0, 0)].0 == [255, 0, 255]
        };
        self.poisoned.fetch_or(self.has("magenta") && images.iter().any(is_magenta), SeqCst);
        let has_a_schema = !body["response_format"].is_null() || !body["format"].is_null();
        let fault = if has_a_schema && !fault.is_empty() && self.has("schema") { self.get("schema") } else { fault };
        match fault {
            _ if self.get("hangs_at_start") == starts.to_string() => {
                fs::write("hanging", "")?;
                std::thread::sleep(Duration::from_secs(60));
            }
            "500" => return whole(stream, 500, json!({"error": "Unexpected empty grammar stack"})),
            "422" => {
                return whole(stream, 422, json!({"error": "`inputs` must be <= 4096. Given: 96721 `inputs` tokens"}));
            }
            "endless-line" => {
                write!(stream, "HTTP/1.1 200 OK\r\n\r\ndata: ")?;
                return std::io::copy(&mut std::io::repeat(b'a'), &mut stream).map(drop);
            }
            "error-200" => {
                return whole(
                    stream,
                    200,
                    json!({"error": format!("cannot process this image for {}", self.get("key"))}),
                );
            }
            _ => {}
        }

        let is_ollama = path.starts_with("/api");
        write!(stream, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        let mut send = |message: Value| {
            let line = if is_ollama { format!("{message}\n") } else { format!("data: {message}\n\n") };
            stream.write_all(format!("{:x}\r\n{line}\r\n", line.len()).as_bytes())
        };
        let piece = |text: &str| match is_ollama {
            true => json!({"message": {"content": text}, "done": false}),
            false => {
                let logprobs = (body["logprobs"] == true)
                    .then(|| json!({"content": [{"logprob": (fault != "glyphs").then_some(-0.5)}]}));
                json!({"choices": [{"delta": {"content": text}, "logprobs": logprobs}]})
            }
        };
        match fault {
            "glyphs" | "zeros" => (0..31).try_for_each(|_| send(piece(if fault == "zeros" { "0" } else { "?" })))?,
            "endless" => (0..1_000_000).try_for_each(|_| send(piece(" and the jar")))?,
            "flood" => (0u64..).try_for_each(|n| {
                send(piece(&format!("Item {} is here. ", n.wrapping_mul(n).wrapping_mul(7919) % 100_003)))
            })?,
            "hang" => std::thread::sleep(Duration::from_secs(60)),
            "stall" | "crash" => {
                send(piece("A red"))?;
                std::thread::sleep(Duration::from_millis(if fault == "stall" { 60_000 } else { 20 }));
                std::process::exit(1);
            }
            _ => send(piece(self.settings.get("say").map_or("A red circle.", String::as_str)))?,
        }
        let prompt = 10 + if image.is_some() { 64 } else { 0 };
        match is_ollama {
            true if fault == "glyphs" => {}
            true => send(json!({"done": true, "done_reason": "stop", "prompt_eval_count": prompt, "eval_count": 4}))?,
            false => send(
                json!({"choices": [{"finish_reason": "length"}], "usage": {"prompt_tokens": prompt, "completion_tokens": 31}}),
            )?,
        }
        write!(stream, "0\r\n\r\n")
    }
}
