//! The options that say how to ask a running server.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use vdiag_experiment::{Probe, RequestOptions};
use vdiag_probe::{ServerConfig, Timeouts, servers};
use vdiag_record::ServerKind;
use vdiag_system::in_a_shell;

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct ServerArgs {
    /// An image that the model handles well [default: a red circle]
    #[arg(long, value_name = "IMAGE")]
    good: Option<PathBuf>,
    /// poison, once, flaky, text-after, or a file of steps [default: poison]. For probe also the checks: known-answers,
    /// text-requests, sees-image, token-count, isolation, delivery, sizes, multi-image, prompt-length, reply-loop
    #[arg(long, value_name = "NAME|FILE")]
    sequence: Option<String>,
    /// ollama, llama-server, vllm, sglang, transformers, mlx-vlm, lm-studio, tgi or openai [default: told by its replies]
    #[arg(long, value_name = "KIND")]
    api: Option<ServerKind>,
    /// The variable that holds the API key [default: VDIAG_API_KEY]
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// What to ask. Without an image or a request, it is sent alone [default: "Describe the image."]
    #[arg(long)]
    prompt: Option<String>,

    /// Text that a right answer contains, in any case and spacing. May be repeated, and then all must be there
    #[arg(long, value_name = "TEXT", allow_negative_numbers = true)]
    expect: Vec<String>,
    /// The most tokens in a reply, also for a captured request [default: 40]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: Option<u32>,
    /// A request option to pass through, as in num_ctx=8192. May be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = option)]
    option: Vec<(String, Value)>,
    /// The server's log, which shows where the vision encoder runs
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The deadline for a whole reply [default: 600]. It also stands for the other two if they are not given
    #[arg(long, value_name = "SECONDS", value_parser = Timeouts::parse_seconds)]
    timeout: Option<Duration>,
    /// The deadline for the first token [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = Timeouts::parse_seconds)]
    first_token_timeout: Option<Duration>,
    /// The deadline for the server to be ready and its model loaded [default: 300, and 1200 for a Python server]
    #[arg(long, value_name = "SECONDS", value_parser = Timeouts::parse_seconds)]
    startup_timeout: Option<Duration>,
    /// A shell command that clears the server between two suspects, or after a crash. Ollama, llama-server and LM Studio need none
    #[arg(long, value_name = "COMMAND")]
    reset: Option<String>,
}

impl ServerArgs {
    pub fn probe(&self, url: Option<&str>, command: &[String], model: Option<String>) -> Probe {
        let mut usual = Timeouts::default();
        if servers::python_server_in(command).is_some() {
            usual.startup = Timeouts::PYTHON_STARTUP;
        }
        let server = ServerConfig {
            url: url.unwrap_or_default().into(),
            model,
            kind: self.api,
            key_variable: self.api_key_env.clone(),
            log: self.log.clone(),
            reset: self.reset.iter().map(|line| in_a_shell(line)).collect(),
            timeouts: Timeouts {
                startup: self.startup_timeout.or(self.timeout).unwrap_or(usual.startup),
                first_token: self.first_token_timeout.or(self.timeout).unwrap_or(usual.first_token),
                reply: self.timeout.unwrap_or(usual.reply),
            },
            ..ServerConfig::default()
        };
        let requests = RequestOptions {
            good: self.good.clone(),
            sequence: self.sequence.clone(),
            prompt: self.prompt.clone(),
            expect: self.expect.clone(),
            max_tokens: self.max_tokens,
            options: self.option.iter().cloned().collect(),
            ..RequestOptions::default()
        };
        Probe { server, command: command.into(), trace: None, requests }
    }
}

/// The value is JSON if it reads as JSON, and else a string.
fn option(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, as in num_ctx=8192")?;
    Ok((name.trim().into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}
