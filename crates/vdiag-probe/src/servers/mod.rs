//! One file for each kind of server.

mod llama_server;
mod lm_studio;
mod mlx_vlm;
pub mod ollama;
mod openai;
mod python;
mod sglang;
mod tgi;
mod transformers;
mod vllm;

use regex::Regex;
use std::sync::LazyLock;
use vdiag_process::LogEvent;
use vdiag_record::{ServerKind, SettingId, VariantArray, excerpt};

use crate::Adapter;
use crate::local_process::LocalProcess;

/// Whatever the server, these change what a GPU computes.
const SHARED_PREFIXES: [&str; 2] = ["CUDA_VISIBLE_", "HIP_VISIBLE_"];

pub fn of(kind: ServerKind) -> &'static dyn Adapter {
    match kind {
        ServerKind::Ollama => &ollama::Ollama,
        ServerKind::LlamaServer => &llama_server::LlamaServer,
        ServerKind::Tgi => &tgi::Tgi,
        ServerKind::LmStudio => &lm_studio::LmStudio,
        ServerKind::Sglang => &sglang::Sglang,
        ServerKind::Vllm => &vllm::Vllm,
        ServerKind::Transformers => &transformers::Transformers,
        ServerKind::MlxVlm => &mlx_vlm::MlxVlm,
        ServerKind::Openai => &openai::OpenAi,
    }
}

pub fn all() -> impl Iterator<Item = &'static dyn Adapter> {
    ServerKind::VARIANTS.iter().map(|&kind| of(kind))
}

/// The Python server that `command` starts. Such a one may take minutes for that.
pub fn python_server_in(command: &[String]) -> Option<ServerKind> {
    all().find(|server| server.is_started_by(command)).map(Adapter::kind)
}

/// Whether the variable `name` configures a server, and is no credential.
pub fn is_a_setting(name: &str) -> bool {
    let mut prefixes = all().flat_map(Adapter::variable_prefixes).chain(&SHARED_PREFIXES);
    // MAX_TOKENS is a setting, and HF_TOKEN is none.
    let names_a_token = name.split('_').any(|word| word.ends_with("TOKEN"));
    let is_a_credential = names_a_token || ["KEY", "SECRET", "PASS"].iter().any(|word| name.contains(word));
    prefixes.any(|prefix| name.starts_with(prefix)) && !is_a_credential
}

/// A log is read before its server is recognised, and Ollama's has llama.cpp's lines in it.
pub(crate) fn read_log_line(line: &str) -> Vec<LogEvent> {
    static PATTERNS: LazyLock<Vec<(SettingId, Regex)>> = LazyLock::new(|| {
        let compiled = |&(id, pattern): &(SettingId, &str)| (id, Regex::new(pattern).expect("the patterns are tested"));
        all().flat_map(Adapter::logged_settings).map(compiled).collect()
    });
    let setting = |(id, pattern): &(SettingId, Regex)| {
        Some(LogEvent::Setting(*id, excerpt(&pattern.captures(line)?[1]).to_lowercase()))
    };
    all().filter_map(|server| server.read_log_line(line)).chain(PATTERNS.iter().filter_map(setting)).collect()
}

/// Those of `variables` that configure a server. Each is `NAME=VALUE`.
pub fn settings_among(variables: impl Iterator<Item = String>) -> Vec<String> {
    let is_wanted = |variable: &String| {
        let name = variable.split('=').next().unwrap_or_default();
        // Addresses are private, and change no result.
        is_a_setting(name) && !["HOST", "PORT", "ORIGINS"].iter().any(|word| name.contains(word))
    };
    let mut settings: Vec<_> = variables.filter(is_wanted).collect();
    settings.sort();
    settings
}

/// The servers among this machine's processes, with their ports. None of them is sent anything.
pub fn running_here() -> Vec<(ServerKind, u16)> {
    let of = |process: &LocalProcess| all().find_map(|server| Some((server.kind(), server.port_of(process)?)));
    let mut found = Vec::from_iter(LocalProcess::all().iter().filter_map(of));
    found.sort_by_key(|&(_, port)| port);
    found.dedup();
    found
}

#[cfg(test)]
mod tests {
    use vdiag_process::{LogFacts, Secrets};
    use vdiag_record::Hardware;

    use super::*;

    fn facts(log: &str) -> LogFacts {
        LogFacts::read(log.as_bytes(), &Secrets::new(Some("sk-123"), []), read_log_line)
    }

    #[test]
    fn the_last_word_on_the_encoder_counts() {
        let place = |log: &str| facts(log).tower.map(|tower| tower.0);
        assert_eq!(place("clip_ctx: CLIP using CUDA0 backend"), Some(Hardware::Cuda));
        assert_eq!(place("CLIP using CUDA0 backend\r\nclip_ctx: CLIP using BLAS backend\n"), Some(Hardware::Cpu));
        assert_eq!(place(r#"msg="disabling multimodal projector offload" reason=limited-vram"#), Some(Hardware::Cpu));
        assert_eq!(place("0.00.412.113 I mtmd_backends: using Vulkan0 backend"), Some(Hardware::Vulkan));
        assert_eq!(place("mtmd_backends: using CPU backend"), Some(Hardware::Cpu));
        assert_eq!(place("CLIP using CUDA0 backend\nCLIP using Unheard backend"), None);
        assert_eq!(place("load_tensors: offloaded 37/37 layers to GPU"), None, "the text model's place says nothing");
    }

    #[test]
    fn a_credential_is_no_setting() {
        for name in ["OLLAMA_API_KEY", "OLLAMA_API_KEYS", "LLAMA_ARG_SSL_KEYFILE", "OLLAMA_PASSWD", "LLAMA_ARG_HFTOKEN"]
        {
            assert!(!is_a_setting(name), "{name}");
        }
        assert!(is_a_setting("LLAMA_ARG_IMAGE_MAX_TOKENS") && is_a_setting("OLLAMA_FLASH_ATTENTION"));
    }

    #[test]
    fn an_earlier_start_is_no_evidence() {
        let first = "offloaded 37/37 layers to GPU\nCLIP using CUDA0 backend\nmain: server is listening on http://x\n";
        assert!(facts(first).tower.is_some() && facts(first).gpu_share == Some(1.0));
        for later in [
            "build: 9222 (3c585b3) with cc",
            "srv    load_model: loading model 'a.gguf'",
            "main: server is listening on http://x",
            r#"level=INFO msg="server config" env="map[]""#,
            r#"level=INFO msg="starting runner" cmd=ollama"#,
        ] {
            let facts = facts(&format!("{first}{later}"));
            assert_eq!((facts.tower, facts.gpu_share), (None, None), "{later}");
        }
        assert!(facts(&format!("{first}{first}")).tower.is_some());

        let moved = "disabling multimodal projector offload\nbuild: 1\nmain: server is listening on http://x\n";
        assert_eq!(facts(&format!("{first}{moved}")).tower.map(|tower| tower.0), Some(Hardware::Cpu));
        assert_eq!(facts(&format!("{moved}build: 1")).tower, None);
    }

    #[test]
    fn a_prompt_that_was_cut_before_the_session_was_not_ours() {
        let log = tempfile::NamedTempFile::new().unwrap();
        let earlier = "CLIP using CPU backend\ntruncating input prompt\n";
        std::fs::write(&log, earlier).unwrap();
        let read =
            |since: usize| LogFacts::of_file(log.path(), since as u64, &Secrets::default(), read_log_line).unwrap();
        assert!(read(0).cut_a_prompt && !read(earlier.len()).cut_a_prompt && read(earlier.len()).tower.is_some());
    }

    #[test]
    fn the_errors_of_an_earlier_start_are_not_in_the_tail() {
        let log = tempfile::NamedTempFile::new().unwrap();
        for (later, lines) in [("build: 2\n", 1), ("srv: cleaning up before exit...\n", 0)] {
            let text = format!("CLIP using CUDA0 backend\nCUDA error\n{later}");
            std::fs::write(&log, &text).unwrap();
            let facts = LogFacts::of_file(log.path(), text.len() as u64, &Secrets::default(), read_log_line).unwrap();
            assert_eq!((facts.tower, facts.tail.len()), (None, lines));
        }
    }

    #[test]
    fn other_facts_and_a_bounded_tail_without_the_key() {
        let lines = "offloaded 9/36 layers to GPU\nmsg=\"invalid option provided\" option=dry_base\nmsg=\"truncating input prompt\"\n";
        let facts = facts(&format!("{lines}{}key sk-123", "line\n".repeat(500)));
        assert!(facts.gpu_share == Some(0.25) && facts.cut_a_prompt && facts.unknown_options.contains("dry_base"));
        assert!(facts.tail.len() == 40 && facts.tail[39] == "key [hidden]");
    }
}
