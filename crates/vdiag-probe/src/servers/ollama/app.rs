//! An Ollama on this machine. Its app starts it with settings that its users have never typed.

use std::path::PathBuf;
use std::{env, fs};

use regex::Regex;
use vdiag_record::ServerKind;

use crate::ServerDescription;
use crate::adapter::place_of;
use crate::local_process::LocalProcess;

/// They would put a second Ollama in the way of the first. Its store is named apart.
const NOT_PASSED_ON: [&str; 3] = ["OLLAMA_HOST=", "OLLAMA_MODELS=", "OLLAMA_ORIGINS="];
/// Its log has every setting. These change what it computes, and are empty, 0 or false unless they were set.
const FROM_THE_LOG: &str = r"\b(OLLAMA_(?:CONTEXT_LENGTH|FLASH_ATTENTION|GPU_OVERHEAD|KV_CACHE_TYPE|LLM_LIBRARY|NEW_ENGINE|NUM_PARALLEL|SCHED_SPREAD|VULKAN)|(?:CUDA|HIP|GGML_VK)_VISIBLE_DEVICES):([\w,.-]+)";

pub(super) fn port_of(process: &LocalProcess) -> Option<u16> {
    (place_of(&process.arguments, "ollama", Some("serve")) == Some(0))
        .then(|| port_in(process.value(&["OLLAMA_HOST"]).unwrap_or_default()))
}

fn port_in(host: &str) -> u16 {
    let port = host.trim_matches([' ', '"', '\'', '/']).rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    port.unwrap_or(ServerKind::Ollama.facts().usual_port)
}

/// Adds the command and the variables of the one on `port`: from its process, or where that is hidden from its log.
pub(super) fn describe(port: u16, description: &mut ServerDescription) {
    let process = LocalProcess::find(|process| port_of(process) == Some(port));
    let is_passed_on = |variable: &&String| !NOT_PASSED_ON.iter().any(|name| variable.starts_with(name));
    let (mut program, mut variables) = (None, Vec::new());
    if let Some(process) = &process {
        (program, variables) =
            (Some(process.program()), process.variables.iter().filter(is_passed_on).cloned().collect());
    }
    if variables.is_empty()
        && let Some(logged) = log_of_the_app().and_then(|log| Logged::read(&log, port))
    {
        (program, variables) = (program.or(logged.program), logged.variables);
    }
    description.command = program.map(|program| vec![program, "serve".into()]).unwrap_or_default();
    description.variables = variables;
}

fn log_of_the_app() -> Option<String> {
    let folder = match cfg!(windows) {
        true => PathBuf::from(env::var_os("LOCALAPPDATA")?).join("Ollama"),
        false => env::home_dir()?.join(".ollama/logs"),
    };
    Some(String::from_utf8_lossy(&fs::read(folder.join("server.log")).ok()?).into_owned())
}

#[derive(Debug, PartialEq)]
struct Logged {
    program: Option<String>,
    variables: Vec<String>,
}

impl Logged {
    /// Of its last start, if that was on `port`.
    fn read(log: &str, port: u16) -> Option<Self> {
        let (settings, since) = log.rsplit_once("server config")?.1.split_once('\n')?;
        let host = settings.split_once("OLLAMA_HOST:")?.1.split(' ').next()?;
        let pattern = |text: &str| Regex::new(text).expect("it is fixed");
        let setting = pattern(FROM_THE_LOG);
        let set = setting
            .captures_iter(settings)
            .filter(|found| &found[2] != "false" && (&found[2] != "0" || found[1].contains("VISIBLE")));
        // Its runner is the same program, or from 0.30 a llama-server that lies beside it or below.
        let runner =
            pattern(r#"cmd="([^"\n]+?)(?:lib[\\/]+ollama[\\/]+)?(?:ollama(\.exe)? runner|llama-server(\.exe)?) "#);
        let program = runner.captures(since).map(|found| {
            let ending = found.get(2).or(found.get(3)).map_or("", |ending| ending.as_str());
            format!("{}ollama{ending}", found[1].replace(r"\\", r"\"))
        });
        (port_in(host) == port)
            .then(|| Self { program, variables: set.map(|found| format!("{}={}", &found[1], &found[2])).collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_gives_the_program_and_what_was_set_at_the_last_start() {
        let start = |context: u32| {
            format!(
                "level=INFO msg=\"server config\" env=\"map[CUDA_VISIBLE_DEVICES:0 HIP_VISIBLE_DEVICES: OLLAMA_CONTEXT_LENGTH:{context} \
                 OLLAMA_FLASH_ATTENTION:false OLLAMA_GPU_OVERHEAD:0 OLLAMA_HOST:http://0.0.0.0:11434/ OLLAMA_KV_CACHE_TYPE:q4_0]\"\r\n"
            )
        };
        let variables = Vec::from(
            ["CUDA_VISIBLE_DEVICES=0", "OLLAMA_CONTEXT_LENGTH=8192", "OLLAMA_KV_CACHE_TYPE=q4_0"].map(String::from),
        );
        for (runner, program) in [
            (r"C:\\Program Files\\Ollama\\ollama.exe runner", r"C:\Program Files\Ollama\ollama.exe"),
            (r"C:\\Program Files\\Ollama\\lib\\ollama\\llama-server.exe", r"C:\Program Files\Ollama\ollama.exe"),
            (
                "/Applications/Ollama.app/Contents/Resources/llama-server",
                "/Applications/Ollama.app/Contents/Resources/ollama",
            ),
        ] {
            let log = format!(
                "{}{}msg=\"starting runner\" cmd=\"{runner} --model blob --port 1\"\n",
                start(2048),
                start(8192)
            );
            assert_eq!(
                Logged::read(&log, 11434),
                Some(Logged { program: Some(program.into()), variables: variables.clone() })
            );
            assert_eq!(Logged::read(&log, 11435), None);
        }
        assert_eq!(["", "0.0.0.0", ":4090", "[::1]", "http://eye:80/"].map(port_in), [11434, 11434, 4090, 11434, 80]);
    }
}
