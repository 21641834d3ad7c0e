//! Reads the table, and chooses from it.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::Value;
use vdiag_record::{FaultId, Framework, Hardware, RepairMethod, ServerKind, SettingId};

use crate::Situation;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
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
    /// The checkpoint is copied with its F16 tensors in BF16.
    pub stores_bfloat16: bool,

    faults: Vec<FaultId>,
    /// An empty list here, and in the next four, rules nothing out.
    servers: Vec<ServerKind>,
    engines: Vec<String>,
    except_engines: Vec<String>,
    hardware: Vec<Hardware>,
    /// A server whose framework is not known counts as one of ggml.
    frameworks: Vec<Framework>,
    /// The first build of llama-server that may have it.
    from_build: u64,
    /// A flag that the server's command must have.
    needs_argument: Option<String>,
    /// What one of the server's settings must override.
    needs_override: Option<SettingId>,
    /// It changes only the vision encoder.
    needs_an_image: bool,
    /// It changes only the products that go to cuBLAS.
    needs_cublas: bool,
    /// It changes nothing for a model that is known to run in a wider type.
    needs_float16: bool,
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
        !self.arguments.is_empty()
            || !self.env.is_empty()
            || !self.options.is_empty()
            || self.repair.is_some()
            || self.stores_bfloat16
    }

    fn fits(&self, fault: FaultId, situation: &Situation) -> bool {
        let lists = |names: &[String], name: &Option<String>| name.as_ref().is_some_and(|name| names.contains(name));
        let has_argument = |flag: &String| situation.command.iter().any(|word| word.split('=').next() == Some(flag));
        self.faults.contains(&fault)
            && (self.servers.is_empty() || situation.server.is_some_and(|kind| self.servers.contains(&kind)))
            && (self.engines.is_empty() || lists(&self.engines, &situation.engine))
            && !lists(&self.except_engines, &situation.engine)
            && (self.hardware.is_empty() || self.hardware.contains(&situation.hardware))
            && (self.frameworks.is_empty() || self.frameworks.contains(&situation.framework))
            && !(self.needs_float16 && situation.is_without_float16)
            && situation.build.is_none_or(|build| build >= self.from_build)
            && self.needs_argument.as_ref().is_none_or(has_argument)
            && self.needs_override.is_none_or(|needed| situation.overridden.contains(&needed))
            && !(self.needs_cublas && situation.is_outside_cublas)
            && !(self.needs_an_image && situation.is_in_the_language_model)
    }
}

/// In the order in which to try them.
pub fn remedies(fault: FaultId, situation: &Situation) -> Vec<&'static Remedy> {
    let mut seen = HashSet::new();
    TABLE.remedy.iter().filter(|remedy| remedy.fits(fault, situation) && seen.insert(&remedy.id)).collect()
}

#[cfg(test)]
mod tests {
    use vdiag_record::VariantArray;

    use super::*;

    fn texts(fault: FaultId, server: ServerKind, engine: Option<&str>, hardware: Hardware) -> String {
        let situation =
            Situation { server: Some(server), engine: engine.map(Into::into), hardware, ..Situation::default() };
        remedies(fault, &situation).iter().map(|remedy| remedy.text.as_str()).collect::<Vec<_>>().join(" ")
    }

    fn each_fault_on_each_server() -> impl Iterator<Item = (FaultId, ServerKind)> {
        FaultId::VARIANTS.iter().flat_map(|&fault| ServerKind::VARIANTS.iter().map(move |&server| (fault, server)))
    }

    #[test]
    fn every_fault_has_a_remedy_or_is_known_to_have_none() {
        use FaultId::*;
        // These are a broader name for others, their own fix, an outcome that nothing explains, or a fault whose cause is not known.
        let without = [
            F16Overflow,
            Setting,
            ComesAndGoes,
            Differs,
            Empty,
            Gibberish,
            GlyphRun,
            Loop,
            Miscounted,
            Truncated,
            WrongImage,
        ];
        for fault in FaultId::VARIANTS {
            assert_ne!(
                TABLE.remedy.iter().any(|remedy| remedy.faults.contains(fault)),
                without.contains(fault),
                "{fault}"
            );
        }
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
        }
    }

    #[test]
    fn no_server_is_given_the_settings_of_another() {
        let own = [
            (ServerKind::Ollama, ["OLLAMA_", "num_ctx"]),
            (ServerKind::LlamaServer, ["--no-mmproj", "-ub"]),
            (ServerKind::Vllm, ["--max-model-len", "--no-enable"]),
            (ServerKind::Sglang, ["radix", "--max-running"]),
        ];
        for (fault, server) in each_fault_on_each_server() {
            let text = texts(fault, server, None, Hardware::Cuda);
            let is_its_own_too = |word: &str| server == ServerKind::Transformers && word == "--max-model-len";
            for (_, words) in own.iter().filter(|(other, _)| *other != server) {
                assert!(!words.iter().any(|word| text.contains(word) && !is_its_own_too(word)), "{server}: {text}");
            }
        }
    }

    #[test]
    fn only_a_server_that_is_known_to_be_on_a_gpu_is_given_cudas_variables() {
        for (fault, server) in each_fault_on_each_server() {
            for hardware in [Hardware::Cpu, Hardware::Unknown, Hardware::Vulkan, Hardware::Metal] {
                assert!(!texts(fault, server, None, hardware).contains("CUDA"), "{fault} on {server}");
            }
        }
    }

    fn variables(fault: FaultId, situation: &Situation) -> Vec<&'static str> {
        remedies(fault, situation).into_iter().flat_map(|remedy| remedy.env.keys()).map(String::as_str).collect()
    }

    #[test]
    fn a_build_is_given_the_variable_that_it_reads() {
        const NEW: &str = "GGML_CUDA_CUBLAS_COMPUTE_TYPE";
        const OLD: &str = "GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F";
        let of_build = |fault: FaultId, build: u64| {
            let profile = if build < 9890 { "llama.cpp-b9222" } else { "llama.cpp-b9890" };
            variables(fault, &Situation { build: Some(build), ..Situation::of_engine(profile, "cuda") })
        };
        for build in [8606, 9889, 9890, 10_090] {
            assert_eq!(of_build(FaultId::F16Sums, build), [NEW, OLD]);
        }
        assert!(of_build(FaultId::F16Sums, 8224).is_empty() && of_build(FaultId::F16Input, 9889).is_empty());
        assert_eq!(of_build(FaultId::F16Input, 9890), [NEW]);

        let for_ollama = |fault: FaultId, engine: &str| texts(fault, ServerKind::Ollama, Some(engine), Hardware::Cuda);
        for engine in ["ollama-0.30", "ollama-0.33", "ollama-0.40"] {
            assert!([NEW, OLD].iter().all(|name| for_ollama(FaultId::F16Sums, engine).contains(name)), "{engine}");
        }
        assert!(!for_ollama(FaultId::F16Input, "ollama-0.30").contains("CUDA"), "its variable leaves the input in f16");
        assert!(!for_ollama(FaultId::F16Sums, "ollama-0.24").contains("CUDA"));
    }

    #[test]
    fn ollama_moves_the_encoder_alone_where_it_can() {
        let moves = |engine: &str| {
            let text = texts(FaultId::Crash, ServerKind::Ollama, Some(engine), Hardware::Cuda);
            ["LLAMA_ARG_MMPROJ_OFFLOAD=0", "num_gpu=0"].map(|setting| text.contains(setting))
        };
        assert_eq!([moves("ollama-0.30"), moves("ollama-0.24")], [[true, false], [false, true]]);
    }

    #[test]
    fn each_backend_has_its_own_switches_for_a_failure_that_tracing_hides() {
        let on = |hardware: &str| variables(FaultId::FailsOnlyUntraced, &Situation::of_engine("llama.cpp", hardware));
        assert_eq!(on("cuda"), ["GGML_CUDA_DISABLE_FUSION", "GGML_CUDA_DISABLE_GRAPHS"]);
        assert_eq!(on("vulkan"), ["GGML_VK_DISABLE_FUSION", "GGML_VK_DISABLE_GRAPH_OPTIMIZE"]);
    }

    #[test]
    fn a_quantized_tgi_is_not_started_with_another_dtype() {
        let is_tried = |command: &[&str]| {
            let command = command.iter().map(|&word| word.into()).collect();
            remedies(FaultId::Garbage, &Situation { server: Some(ServerKind::Tgi), command, ..Situation::default() })[0]
                .can_be_tried()
        };
        assert!(is_tried(&["launcher"]) && !is_tried(&["launcher", "--quantize=awq"]));
    }
}
