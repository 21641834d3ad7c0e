//! A model with log-probabilities, which obeys the flags, variables and options of its `kind` and logs them.
//!
//! With `odds`, it is `off_by` so much (0.2 by default) until it has all of `wrong_unless` or while it has `wrong_with`, and it garbles until it has
//! `garbles_unless` or while it has `garbles_with`. Layers from `wrong_layer` down are wrong on its GPU, and every start rounds by its own `noise`.
//! It exits with `exits_with`, and is slow with `slow_with`. If `deaf` it ignores its flags, and if `erratic` no two replies are alike.
//! It garbles the first request that has `garbles_once` in it, and fails on all that have `fails_on`.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Result;
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{Server, images_in, whole};

const BLOCKS: u32 = 32;
const ANSWER: &str =
    "It is green and red, near a lighthouse between Oslo and Paris, where many people go for a walk on a fine day.";

impl Server {
    /// Its flags, variables and options, each with a space on either side.
    fn state(&self, body: &Value) -> String {
        let flags = std::env::args().skip(1).filter(|word| !word.contains('=') && !self.has("deaf"));
        let variables = std::env::vars().map(|(name, value)| format!("{name}={value}"));
        let options = body["options"].as_object().into_iter().flatten().map(|(name, value)| format!("{name}={value}"));
        format!(" {} ", Vec::from_iter(flags.chain(variables).chain(options)).join(" "))
    }

    fn is_given(&self, name: &str, body: &Value) -> bool {
        self.has(name) && self.get(name).split(',').all(|words| self.state(body).contains(&format!(" {words} ")))
    }

    fn flag(&self, name: &str, usual: &str) -> String {
        let state = self.state(&Value::Null);
        state.rsplit_once(&format!(" {name} ")).map_or(usual, |(_, rest)| rest.split(' ').next().unwrap()).into()
    }

    fn gpu_layers(&self) -> u32 {
        self.flag("-ngl", "99").parse::<u32>().unwrap().min(BLOCKS + 1)
    }

    pub fn log_its_settings(&self) {
        if self.is_given("exits_with", &Value::Null) {
            std::process::exit(1);
        }
        let has = |flag: &str| if self.state(&Value::Null).contains(flag) { "True" } else { "False" };
        let lacks = |flag: &str| if has(flag) == "True" { "False" } else { "True" };
        match self.get("kind") {
            "llama-server" => eprintln!(
                "offloading {} repeating layers to GPU\noffloaded {}/{} layers to GPU\nllama_context: n_ubatch = {}\n\
                 llama_context: flash_attn = {}\nllama_kv_cache: size = 9 MiB, K ({}): 4 MiB",
                self.gpu_layers().saturating_sub(1),
                self.gpu_layers(),
                BLOCKS + 1,
                self.flag("-ub", "512"),
                self.flag("-fa", "auto").replace("off", "disabled"),
                self.flag("-ctk", "f16"),
            ),
            "vllm" => eprintln!(
                "Initializing a V1 LLM engine (v0.20.0) with config: model='eye', dtype=torch.{}, enforce_eager={}, \
                 kv_cache_dtype=auto, enable_prefix_caching={}, enable_chunked_prefill={}",
                self.flag("--dtype", "float16"),
                has("--enforce-eager"),
                lacks("--no-enable-prefix-caching"),
                lacks("--no-enable-chunked-prefill"),
            ),
            "sglang" => eprintln!(
                "server_args=ServerArgs(model_path='eye', dtype='{}', kv_cache_dtype='auto', chunked_prefill_size={}, \
                 disable_radix_cache={})",
                self.flag("--dtype", "auto"),
                self.flag("--chunked-prefill-size", "8192"),
                has("--disable-radix-cache"),
            ),
            _ => {}
        }
    }

    /// By how much the probability of the token at `place` is off.
    fn error_at(&self, place: usize, body: &Value) -> f64 {
        let has_a_wrong_layer =
            self.get("wrong_layer").parse::<u32>().is_ok_and(|block| self.gpu_layers() > BLOCKS - block);
        let is_wrong = has_a_wrong_layer || (self.has("wrong_unless") && !self.is_given("wrong_unless", body));
        let is_wrong = is_wrong || self.is_given("wrong_with", body);
        let is_spared = self.has("images_only") && images_in(body).is_empty();
        let fault = if is_wrong && !is_spared { self.get("off_by").parse().unwrap_or(0.2) } else { 0.0 };
        let flags = Vec::from_iter(std::env::args().filter(|word| !word.starts_with("port=")));
        let chance = BuildHasherDefault::<DefaultHasher>::default().hash_one((
            flags,
            body["options"]["num_batch"].as_u64(),
            place,
        ));
        fault + self.get("noise").parse().unwrap_or(0.0) * (chance % 1000) as f64 / 1000.0
    }

    pub fn give_the_odds(&self, stream: &TcpStream, body: &Value) -> Result<()> {
        if self.is_given("slow_with", body) {
            std::thread::sleep(Duration::from_secs(60));
        }
        let last = body["messages"].as_array().unwrap().last().unwrap();
        let given =
            last["content"].as_str().or(last["content"][0]["text"].as_str()).filter(|_| last["role"] == "assistant");
        let start = given.map_or(0, |given| given.split(' ').count());
        let is_garbled = self.is_given("garbles_with", body)
            || (self.has("garbles_unless") && !self.is_given("garbles_unless", body));
        let holds = |name: &str| self.has(name) && body.to_string().contains(self.get(name));
        if holds("fails_on") {
            return whole(stream, 500, json!({"error": "it failed"}));
        }
        let is_garbled = is_garbled || (holds("garbles_once") && std::fs::File::create_new("garbled").is_ok());
        let salad = "harbour ицы _idx 窗口 }); quil μέν Ledger ación 률 =>{ tarn وقت Vex .fetch ครั้ง 模块 osph ßen ]]; wick ицы μέν _idx";
        let text = if is_garbled { salad } else { self.settings.get("say").map_or(ANSWER, String::as_str) };
        let erratic = if self.has("erratic") { (self.suspects.fetch_add(1, SeqCst) % 2) as f64 * 0.2 } else { 0.0 };

        let token = |(place, word): (usize, &str)| {
            let likely = 0.8 - self.error_at(place, body) - erratic;
            let mut top = [(format!(" {word}"), likely), (format!(" {}", word.to_uppercase()), 0.99 - likely)];
            top.sort_by(|one, other| other.1.total_cmp(&one.1));
            let top = top.map(|(token, probability)| json!({"token": token, "logprob": probability.ln()}));
            json!({"token": top[0]["token"], "logprob": top[0]["logprob"], "top_logprobs": top})
        };
        let tokens = Vec::from_iter(text.split(' ').enumerate().skip(start).map(token));
        let content: String = tokens.iter().map(|token| token["token"].as_str().unwrap()).collect();
        let prompt = self.get("prompt_tokens").parse().unwrap_or(50) + start + 64 * images_in(body).len();
        let logprobs = (body["logprobs"] == true && !self.has("no_logprobs")).then_some(tokens);
        let message = json!({"content": content});
        whole(
            stream,
            200,
            match self.get("kind") {
                "ollama" => {
                    json!({"message": message, "logprobs": logprobs, "done": true, "done_reason": "stop", "prompt_eval_count": prompt})
                }
                _ => {
                    json!({"choices": [{"message": message, "logprobs": {"content": logprobs}, "finish_reason": "stop"}], "usage": {"prompt_tokens": prompt}})
                }
            },
        )
    }
}
