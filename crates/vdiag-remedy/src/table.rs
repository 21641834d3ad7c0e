//! Reads the table, and chooses from it.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use vdiag_record::RepairMethod;

use crate::{Hardware, Situation};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Remedy {
    pub id: String,
    /// One or two sentences, with settings and commands between backticks.
    pub text: String,
    /// For the end of the server's command.
    pub arguments: Vec<String>,
    /// For the server's environment.
    pub env: BTreeMap<String, String>,
    /// For each request.
    pub options: BTreeMap<String, Value>,
    /// How the weights are written anew.
    pub repair: Option<RepairMethod>,

    faults: Vec<String>,
    /// An empty list here, and in the next three, rules nothing out.
    servers: Vec<String>,
    engines: Vec<String>,
    except_engines: Vec<String>,
    hardware: Vec<Hardware>,
    /// It changes only the vision encoder.
    needs_an_image: bool,
}

#[derive(Deserialize)]
struct Table {
    remedy: Vec<Remedy>,
}

static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("../remedies.toml")).expect("the table is tested"));

impl Remedy {
    /// Whether vdiag can apply it to a server that it starts.
    pub fn can_be_tried(&self) -> bool {
        !self.arguments.is_empty() || !self.env.is_empty() || !self.options.is_empty() || self.repair.is_some()
    }

    fn fits(&self, fault: &str, situation: &Situation) -> bool {
        let lists = |names: &[String], name: &Option<String>| name.as_ref().is_some_and(|name| names.contains(name));
        self.faults.iter().any(|own| own == fault)
            && (self.servers.is_empty() || lists(&self.servers, &situation.server))
            && (self.engines.is_empty() || lists(&self.engines, &situation.engine))
            && !lists(&self.except_engines, &situation.engine)
            && (self.hardware.is_empty() || self.hardware.contains(&situation.hardware))
            && !(self.needs_an_image && situation.is_in_the_language_model)
    }
}

/// In the order in which to try them.
pub fn remedies(fault: &str, situation: &Situation) -> Vec<&'static Remedy> {
    let mut seen = HashSet::new();
    TABLE.remedy.iter().filter(|remedy| remedy.fits(fault, situation) && seen.insert(&remedy.id)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SERVERS: [&str; 7] = ["ollama", "llama-server", "vllm", "sglang", "lm-studio", "tgi", "openai"];

    fn texts(fault: &str, server: &str, engine: Option<&str>, hardware: Hardware) -> String {
        let situation =
            Situation { server: Some(server.into()), engine: engine.map(Into::into), hardware, ..Situation::default() };
        remedies(fault, &situation).iter().map(|remedy| remedy.text.as_str()).collect::<Vec<_>>().join(" ")
    }

    fn faults() -> impl Iterator<Item = &'static String> {
        TABLE.remedy.iter().flat_map(|remedy| &remedy.faults)
    }

    #[test]
    fn each_text_names_the_settings_that_are_tried() {
        for remedy in &TABLE.remedy {
            let env = remedy.env.iter().map(|(name, value)| format!("{name}={value}"));
            let options = remedy.options.iter().map(|(name, value)| format!("{name}={value}"));
            for setting in env.chain(options).chain([remedy.arguments.join(" ")]) {
                assert!(remedy.text.contains(&setting), "{remedy:?}");
            }
            assert!(remedy.text.ends_with('.') && remedy.text.matches('`').count() % 2 == 0, "{remedy:?}");
            assert!(remedy.servers.iter().all(|server| SERVERS.contains(&server.as_str())), "{remedy:?}");
        }
    }

    #[test]
    fn no_server_is_given_the_settings_of_another() {
        let own = [
            ("ollama", ["OLLAMA_", "num_ctx"]),
            ("llama-server", ["--no-mmproj", "-ub"]),
            ("vllm", ["--max-model-len", "--no-enable"]),
            ("sglang", ["radix", "--max-running"]),
        ];
        for (fault, server) in faults().flat_map(|fault| SERVERS.map(|server| (fault, server))) {
            let text = texts(fault, server, None, Hardware::Cuda);
            for (_, words) in own.iter().filter(|(other, _)| *other != server) {
                assert!(!words.iter().any(|word| text.contains(word)), "{server}: {text}");
            }
        }
    }

    #[test]
    fn only_a_server_that_is_known_to_be_on_a_gpu_is_given_cudas_variables() {
        for (fault, server) in faults().flat_map(|fault| SERVERS.map(|server| (fault, server))) {
            for hardware in [Hardware::Cpu, Hardware::Unknown, Hardware::Vulkan, Hardware::Metal] {
                assert!(!texts(fault, server, None, hardware).contains("CUDA"), "{fault} on {server}");
            }
        }
    }

    #[test]
    fn the_variable_is_the_one_that_the_version_reads() {
        let for_ollama = |fault: &str, engine: &str| texts(fault, "ollama", Some(engine), Hardware::Cuda);
        assert!(for_ollama("f16-sums", "ollama-0.33").contains("COMPUTE_TYPE=f32"));
        assert!(for_ollama("f16-sums", "ollama-0.30").contains("COMPUTE_32F=1"));
        assert!(!for_ollama("f16-input", "ollama-0.30").contains("CUDA"), "that variable leaves the input in f16");
        assert!(!for_ollama("f16-sums", "ollama-0.24").contains("CUDA"));
    }
}
