//! `vdiag probe`

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use vdiag_experiment::{Plan, Probe};
use vdiag_probe::{Dialect, Timeouts};

use super::drive::drive;
use crate::exit::{self, Failure, Status};

/// Send good, suspect, good to a running server, for each image
#[derive(clap::Args)]
#[command(after_help = format!("Example: vdiag probe page.png --url 127.0.0.1:11434 --served-model qwen2.5vl:3b\n\n{}", exit::HELP))]
pub struct Args {
    /// The suspects. Their bytes are sent as they are
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// The server's address
    #[arg(long)]
    url: String,
    /// The model's name on the server [default: its only one]
    #[arg(long, short = 'm', value_name = "NAME", visible_alias = "model")]
    served_model: Option<String>,
    /// An image that the model handles well [default: a red circle]
    #[arg(long, value_name = "IMAGE")]
    good: Option<PathBuf>,
    /// poison, once, flaky, text-after, or a file of steps [default: poison]
    #[arg(long, value_name = "NAME|FILE")]
    sequence: Option<String>,
    /// ollama, llama-server, vllm, sglang, lm-studio, tgi or openai [default: told by its replies]
    #[arg(long, value_name = "KIND")]
    api: Option<Dialect>,
    /// The variable that holds the API key [default: VDIAG_API_KEY]
    #[arg(long, value_name = "NAME")]
    api_key_env: Option<String>,
    /// [default: "Describe the image."]
    #[arg(long)]
    prompt: Option<String>,
    /// [default: 40]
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
    /// The deadline for the server to be ready and its model loaded [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = Timeouts::parse_seconds)]
    startup_timeout: Option<Duration>,
    /// Where to save result.json and report.html [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let (mut probe, usual) = (Probe::default(), Timeouts::default());
    probe.suspects = args.images.clone();
    probe.url = args.url.clone();
    probe.good = args.good.clone();
    probe.sequence = args.sequence.clone();
    probe.model = args.served_model.clone();
    probe.dialect = args.api;
    probe.key_variable = args.api_key_env.clone();
    probe.log = args.log.clone();
    probe.prompt = args.prompt.clone();
    probe.max_tokens = args.max_tokens;
    probe.options = args.option.iter().cloned().collect();
    probe.timeouts = Timeouts {
        startup: args.startup_timeout.or(args.timeout).unwrap_or(usual.startup),
        first_token: args.first_token_timeout.or(args.timeout).unwrap_or(usual.first_token),
        reply: args.timeout.unwrap_or(usual.reply),
    };
    drive(&Plan::probe(&probe)?, repeated(), args.out.as_deref(), None, json)
}

/// This command line, without the options that only say where its output goes.
fn repeated() -> Vec<String> {
    let mut words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let mut command = vec!["vdiag".to_owned()];
    while let Some(word) = words.next() {
        match word.as_str() {
            "--out" | "-o" => _ = words.next(),
            _ if word == "--json" || word.starts_with("--out=") => {}
            _ => command.push(word),
        }
    }
    command
}

/// The value is JSON if it reads as JSON, and else a string.
fn option(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, as in num_ctx=8192")?;
    Ok((name.trim().into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}
