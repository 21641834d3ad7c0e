//! What is known of a server, as far as its remedies depend on that.

use serde::Deserialize;
use vdiag_record::diagnosis::{Diagnosis, Task};
use vdiag_record::{Attempt, Evidence, ModelPart, Processor, Server, Step, build_number};

#[derive(Clone, Debug, Default)]
pub struct Situation {
    /// Its API, as `--api` names it. An unknown one gets only the remedies for any server.
    pub server: Option<String>,
    /// The profile of its version.
    pub engine: Option<String>,
    /// The number of a build of llama-server.
    pub build: Option<u64>,
    /// Empty unless vdiag started the server.
    pub command: Vec<String>,
    pub hardware: Hardware,
    /// Whether the fault is known to lie outside the vision encoder.
    pub is_in_the_language_model: bool,
    /// Whether the fault is known to lie in another kernel than cuBLAS.
    pub is_outside_cublas: bool,
}

/// What the failing part of the model runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Hardware {
    Cpu,
    Cuda,
    Rocm,
    Vulkan,
    Metal,
    /// Of an unknown kind.
    Gpu,
    #[default]
    Unknown,
}

impl Hardware {
    /// From text that names one of ggml's backends, or from a name that `--emulate` takes.
    pub fn named_in(text: &str) -> Option<Self> {
        let names: [(&[&str], Self); 5] = [
            (&["cuda", "nvidia", "pascal", "volta", "turing", "ampere", "ada", "hopper", "blackwell"], Self::Cuda),
            (&["rocm", "hip", "cdna"], Self::Rocm),
            (&["vulkan"], Self::Vulkan),
            (&["metal", "mtl"], Self::Metal),
            (&["cpu", "blas", "x86"], Self::Cpu),
        ];
        let text = text.to_lowercase();
        let words = || text.split(|c: char| !c.is_ascii_alphanumeric());
        // A backend has the number of its device, as in CUDA0.
        let has = |name: &&str| words().any(|word| word == *name || word.trim_end_matches(char::is_numeric) == *name);
        names.into_iter().find(|(names, _)| names.iter().any(has)).map(|(_, hardware)| hardware)
    }
}

impl Situation {
    pub fn of_server(server: &Server) -> Self {
        let hardware = match server.tower {
            Some(Processor::Cpu) => Hardware::Cpu,
            Some(Processor::Gpu) => {
                let named = server.tower_evidence.as_deref().and_then(Hardware::named_in);
                named.filter(|&hardware| hardware != Hardware::Cpu).unwrap_or(Hardware::Gpu)
            }
            None if server.gpu_share > Some(0.0) => Hardware::Gpu,
            None => Hardware::Unknown,
        };
        Self {
            server: server.dialect.clone(),
            engine: server.engine.clone(),
            build: server.version.as_deref().and_then(build_number),
            command: server.command.clone(),
            hardware,
            ..Self::default()
        }
    }

    pub fn of_diagnosis(diagnosis: &Diagnosis) -> Self {
        let trace = diagnosis.stage(&Task::Trace).and_then(|stage| stage.attempt.as_ref());
        let traced = trace.filter(|attempt| attempt.steps.iter().any(|step| !step.products().is_empty()));
        let mut situation = traced.map(Self::of).or(diagnosis.server().map(Self::of_server)).unwrap_or_default();
        if matches!(situation.hardware, Hardware::Unknown | Hardware::Gpu) && traced.is_none() {
            situation.hardware =
                diagnosis.setup.hardware.as_deref().and_then(Hardware::named_in).unwrap_or(situation.hardware);
        }
        // The address of a running server may be a tunnel to another machine.
        let has_no_gpu = diagnosis.setup.is_started && diagnosis.setup.gpu.as_deref() == Some("none");
        if situation.hardware == Hardware::Unknown && has_no_gpu {
            situation.hardware = Hardware::Cpu;
        }
        situation.is_in_the_language_model =
            diagnosis.cause.as_ref().is_some_and(|cause| cause.part == Some(ModelPart::Language));
        situation
    }

    /// A try shows by itself whether it helps, so a GPU's settings are worth one unless they are known not to apply.
    pub fn for_trying(self) -> Self {
        Self { hardware: if self.hardware == Hardware::Unknown { Hardware::Gpu } else { self.hardware }, ..self }
    }

    /// For a prediction under the profile `engine`, on hardware as `--emulate` names it.
    pub fn of_engine(engine: &str, hardware: &str) -> Self {
        let programs = [("llama.cpp", "llama-server"), ("ollama", "ollama"), ("vllm", "vllm"), ("sglang", "sglang")];
        let server = programs.into_iter().find(|(program, _)| engine.starts_with(program));
        let hardware = Hardware::named_in(hardware).unwrap_or(Hardware::Cuda);
        Self {
            server: server.map(|(_, server)| server.into()),
            engine: Some(engine.into()),
            hardware,
            ..Self::default()
        }
    }

    /// Whether the input of a product with F32 weights still becomes f16 where that matters, so that only BF16 helps.
    pub fn rounds_f32_weights(&self, is_the_input_at_risk: bool) -> bool {
        self.hardware == Hardware::Metal || (self.hardware == Hardware::Vulkan && is_the_input_at_risk)
    }

    /// A traced fault shows the hardware better than the log does.
    pub fn of(attempt: &Attempt) -> Self {
        let mut situation = attempt.server.as_ref().map(Self::of_server).unwrap_or_default();
        // A program that is no server can be traced only if it is one of llama.cpp's, which share their settings.
        if attempt.steps.iter().any(|step| !step.products().is_empty()) {
            situation.server.get_or_insert("llama-server".into());
        }
        if let Some(fault) = attempt.steps.iter().find_map(Step::fault) {
            situation.is_in_the_language_model = fault.part == ModelPart::Language;
            situation.is_outside_cublas = fault.avoids_cublas;
            situation.hardware = match fault.evidence {
                Evidence::Emulated => Hardware::Cuda,
                _ => Hardware::named_in(&fault.backend).unwrap_or(Hardware::Gpu),
            };
        } else if attempt.fails_only_untraced() {
            let backends = attempt.steps.iter().flat_map(Step::products).flat_map(|product| &product.backends);
            let mut used = backends.map(|backend| Hardware::named_in(backend).unwrap_or(Hardware::Gpu));
            situation.hardware = used.find(|&hardware| hardware != Hardware::Cpu).unwrap_or(Hardware::Cpu);
        }
        situation
    }
}
