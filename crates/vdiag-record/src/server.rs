//! The server that a result is about.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::{Framework, Hardware, Processor};

/// As `--api` names it, and in the order in which an unknown server is compared with them. How to talk to each is in
/// `vdiag-probe/src/servers`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ServerKind {
    Ollama,
    LlamaServer,
    Tgi,
    LmStudio,
    Sglang,
    Vllm,
    /// `transformers serve`.
    Transformers,
    MlxVlm,
    /// Any other server with OpenAI's chat API.
    #[default]
    Openai,
}

/// What a server's own API offers to clear it of NaN, with no restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cure {
    /// The model is unloaded, and loaded again.
    Unload,
    /// A long text request overwrites the stale cells of the KV cache.
    Overwrite,
}

/// What a report needs to know of a kind of server.
pub struct ServerFacts {
    /// How the names of its engine's profiles begin.
    pub engine: Option<&'static str>,
    pub usual_port: u16,
    /// `None` if it may have any.
    pub framework: Option<Framework>,
    /// What follows `vdiag diagnose` to start one. `{model}` stands for the model's name.
    pub start: &'static str,
    /// The command that frees its memory and leaves it running.
    pub unload: Option<&'static str>,
    /// The one that every release of it has.
    pub cure: Option<Cure>,
    /// The prefix by which `--model` names its store of models.
    store: Option<&'static str>,
}

impl ServerKind {
    pub fn facts(self) -> ServerFacts {
        let plain = |engine, start| ServerFacts {
            engine,
            start,
            usual_port: 8000,
            framework: None,
            unload: None,
            cure: None,
            store: None,
        };
        let llama_server = plain(Some("llama.cpp"), "-- llama-server -m MODEL.gguf --mmproj MMPROJ.gguf");
        let on_pytorch = |engine, start| ServerFacts { framework: Some(Framework::Pytorch), ..plain(engine, start) };
        match self {
            Self::Ollama => ServerFacts {
                usual_port: 11434,
                framework: Some(Framework::Ggml),
                cure: Some(Cure::Unload),
                unload: Some("ollama stop {model}"),
                store: Some("ollama"),
                ..plain(Some("ollama"), "--served-model {model} -- ollama serve")
            },
            Self::LlamaServer => ServerFacts {
                usual_port: 8080,
                framework: Some(Framework::Ggml),
                cure: Some(Cure::Overwrite),
                ..llama_server
            },
            Self::Vllm => {
                ServerFacts { cure: Some(Cure::Overwrite), ..on_pytorch(Some("vllm"), "-- vllm serve {model}") }
            }
            Self::Sglang => on_pytorch(Some("sglang"), "-- python -m sglang.launch_server --model-path {model}"),
            Self::Transformers => on_pytorch(Some("transformers"), "-- transformers serve {model}"),
            Self::MlxVlm => ServerFacts {
                usual_port: 8080,
                framework: Some(Framework::Mlx),
                ..plain(Some("mlx"), "-- mlx_vlm.server --model {model}")
            },
            Self::LmStudio => ServerFacts { usual_port: 1234, unload: Some("lms unload --all"), ..llama_server },
            Self::Tgi => on_pytorch(None, "-- text-generation-launcher --model-id {model} --port {port}"),
            Self::Openai => plain(None, "-- SERVER --port {port}"),
        }
    }

    /// What `--model` takes for `model`, if the server keeps its models in a store of its own.
    pub fn name_in_store(self, model: &str) -> Option<String> {
        Some(format!("{}:{model}", self.facts().store?))
    }
}

impl FromStr for ServerKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain =
            |name: &str| name.to_lowercase().replace(['-', '_', ' ', '.'], "").replace("llamacpp", "llamaserver");
        let names: Vec<String> = Self::VARIANTS.iter().map(Self::to_string).collect();
        match names.iter().position(|name| plain(name) == plain(text)) {
            Some(index) => Ok(Self::VARIANTS[index]),
            None => Err(format!("the kinds of server are {}", names.join(", "))),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Server {
    pub url: String,
    /// What started it. Empty if vdiag did not.
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    #[serde(rename = "dialect")]
    pub kind: Option<ServerKind>,
    pub version: Option<String>,
    /// The engine profile that predicts for this version, if its version is known and one does.
    #[serde(default)]
    pub engine: Option<String>,
    pub model: Option<String>,
    /// The share of the model that is on a GPU, from 0 to 1.
    pub gpu_share: Option<f32>,
    /// Where the vision encoder ran.
    pub tower: Option<Processor>,
    /// The kind of backend that it ran on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tower_backend: Option<Hardware>,
    /// Where it had to run.
    pub required_tower: Option<Processor>,
    /// What shows where it ran.
    pub tower_evidence: Option<String>,
    /// Variables of `env` that the server's program and libraries never mention.
    pub unread_env: Vec<String>,
    /// Fingerprints of its program and of the files that it was given, by which a resumed run notices a change.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// Whether something still listened at its address after vdiag had stopped all that it started.
    #[serde(default)]
    pub left_running: bool,
    pub startup_seconds: Option<f64>,
    pub log_tail: Vec<String>,
    /// The lines of its log around a crash, or else up to the end of the first request that failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log_at_failure: Vec<String>,
    /// Whether it has said that its model takes no images.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_text_only: bool,
    /// The whole log, relative to the result's folder.
    pub log_file: Option<String>,
}

impl Server {
    pub fn is_ollama(&self) -> bool {
        self.kind == Some(ServerKind::Ollama)
    }

    pub fn is_in_python(&self) -> bool {
        self.kind.and_then(|kind| kind.facts().framework).is_some_and(|framework| !framework.is_ggml())
    }

    pub fn name_in_store(&self) -> Option<String> {
        self.kind?.name_in_store(self.model.as_ref()?)
    }

    pub fn place_the_tower(&mut self, hardware: Hardware, evidence: String) {
        self.tower = hardware.processor();
        self.tower_backend = Some(hardware);
        self.tower_evidence = Some(evidence);
    }

    /// What its vision encoder ran on, as far as that is known.
    pub fn hardware(&self) -> Hardware {
        match self.tower {
            Some(Processor::Cpu) => Hardware::Cpu,
            Some(Processor::Gpu) => self.tower_backend.or_else(|| self.backend_of_70c6063()).unwrap_or(Hardware::Gpu),
            None if self.gpu_share > Some(0.0) => Hardware::Gpu,
            None => Hardware::Unknown,
        }
    }

    /// That release saved the backend only as a word of `tower_evidence`, which redaction puts in brackets.
    fn backend_of_70c6063(&self) -> Option<Hardware> {
        let mut backends = self.tower_evidence.as_ref()?.split([' ', ']', ';']).map(Hardware::of_backend);
        backends.find(|backend| backend.processor() == Some(Processor::Gpu))
    }

    /// The folder or the hub's id that the command of a Python server gives it.
    pub fn checkpoint(&self) -> Option<&str> {
        if !self.is_in_python() {
            return None;
        }
        let words = Vec::from_iter(
            self.command.iter().flat_map(|word| word.splitn(if word.starts_with("--") { 2 } else { 1 }, '=')),
        );
        let names_it = |pair: &&[&str]| {
            ["serve", "--model", "--model-path", "--model-id", "--force-model"].contains(&pair[0])
                && !pair[1].starts_with('-')
        };
        // It may come after the options too.
        words
            .windows(2)
            .rfind(names_it)
            .map(|pair| pair[1])
            .or(self.model.as_deref().filter(|model| words.contains(model)))
    }

    /// The GGUF files that its command and its variables name, as they are written there.
    pub fn gguf_files(&self) -> impl Iterator<Item = &str> {
        let values = self.command.iter().map(|word| match word.split_once('=') {
            Some((flag, value)) if flag.starts_with('-') => value,
            _ => word,
        });
        values.chain(self.env.values().map(String::as_str)).filter(|value| value.to_lowercase().ends_with(".gguf"))
    }
}

/// The number in a version of llama-server such as `b9222-3c585b3`, if it is a real one.
pub fn build_number(version: &str) -> Option<u64> {
    // A build from a source archive or a shallow clone counts only the commits that it has.
    const FIRST_REAL_BUILD: u64 = 1000;
    version.strip_prefix('b')?.split('-').next()?.parse().ok().filter(|&number| number >= FIRST_REAL_BUILD)
}
