//! What is known of a server, as far as its remedies depend on that.

use vdiag_record::diagnosis::{Diagnosis, Setup, Task};
use vdiag_record::{
    Attempt, Evidence, Framework, Hardware, ModelPart, Server, ServerKind, SettingId, Step, VariantArray, build_number,
};

#[derive(Clone, Debug, Default)]
pub struct Situation {
    /// An unknown one gets only the remedies for any server.
    pub server: Option<ServerKind>,
    /// The profile of its version.
    pub engine: Option<String>,
    /// The number of a build of llama-server.
    pub build: Option<u64>,
    /// Empty unless vdiag started the server.
    pub command: Vec<String>,
    pub hardware: Hardware,
    pub framework: Framework,
    /// Whether a trace has seen no product in f16.
    pub(crate) is_without_float16: bool,
    /// Only a diagnosis knows these.
    pub(crate) overridden: Vec<SettingId>,
    /// Whether the fault is known to lie outside the vision encoder.
    pub(crate) is_in_the_language_model: bool,
    /// Whether the fault is known to lie in another kernel than cuBLAS.
    pub(crate) is_outside_cublas: bool,
}

impl Situation {
    pub fn of_server(server: &Server) -> Self {
        Self {
            server: server.kind,
            engine: server.engine.clone(),
            build: server.version.as_deref().and_then(build_number),
            command: server.command.clone(),
            hardware: server.hardware(),
            framework: framework_of(server.kind),
            ..Self::default()
        }
    }

    pub fn of_diagnosis(diagnosis: &Diagnosis) -> Self {
        let trace = diagnosis.stage(&Task::Trace).and_then(|stage| stage.attempt.as_ref());
        let traced = trace.filter(|attempt| attempt.steps.iter().any(|step| !step.products().is_empty()));
        let mut situation = traced.map(Self::of).or(diagnosis.server().map(Self::of_server)).unwrap_or_default();
        if matches!(situation.hardware, Hardware::Unknown | Hardware::Gpu)
            && traced.is_none()
            && let Some(product) = &diagnosis.setup.hardware
        {
            situation.hardware = Hardware::of_product(product).or(situation.hardware);
        }
        situation.overridden = diagnosis.setup.overrides.iter().map(|setting| setting.of).collect();
        // The address of a running server may be a tunnel to another machine.
        let has_no_gpu = diagnosis.setup.is_started && diagnosis.setup.gpu.as_deref() == Some(Setup::NO_GPU);
        if situation.hardware == Hardware::Unknown && has_no_gpu {
            situation.hardware = Hardware::Cpu;
        }
        situation.is_in_the_language_model = !diagnosis.is_about_images()
            || diagnosis.cause.as_ref().is_some_and(|cause| cause.part == Some(ModelPart::Language));
        situation
    }

    /// A try shows by itself whether it helps, so a GPU's settings are worth one unless they are known not to apply.
    pub fn for_trying(self) -> Self {
        Self { hardware: self.hardware.or(Hardware::Gpu), ..self }
    }

    /// For a prediction under the profile `engine`, on hardware as `--emulate` names it.
    pub fn of_engine(engine: &str, hardware: &str) -> Self {
        let is_its_server = |kind: &ServerKind| kind.facts().engine.is_some_and(|program| engine.starts_with(program));
        let server = ServerKind::VARIANTS.iter().copied().find(is_its_server);
        Self {
            server,
            framework: framework_of(server),
            engine: Some(engine.into()),
            hardware: Hardware::of_product(hardware).or(Hardware::Cuda),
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
        situation.framework = attempt.framework().unwrap_or(situation.framework);
        let products = || attempt.steps.iter().flat_map(Step::products);
        if attempt.ran_in_python() {
            situation.is_without_float16 = products().all(|product| product.stored != "f16" && !product.emulated);
        } else if products().next().is_some() {
            // A program of ggml that is no server is one of llama.cpp's, which share their settings.
            situation.server.get_or_insert(ServerKind::LlamaServer);
        }
        situation.is_in_the_language_model = attempt.first_failure().is_some_and(|step| step.request.image.is_none());
        if let Some(fault) = attempt.steps.iter().find_map(Step::fault) {
            situation.is_in_the_language_model = fault.part == ModelPart::Language;
            situation.is_outside_cublas = fault.avoids_cublas;
            situation.hardware = match fault.evidence {
                Evidence::Emulated => Hardware::Cuda,
                _ => Hardware::of_backend(&fault.backend).or(Hardware::Gpu),
            };
        } else if attempt.fails_only_untraced() {
            let backends = attempt.steps.iter().flat_map(Step::products).flat_map(|product| &product.backends);
            let mut used = backends.map(|backend| Hardware::of_backend(backend).or(Hardware::Gpu));
            situation.hardware = used.find(|&hardware| hardware != Hardware::Cpu).unwrap_or(Hardware::Cpu);
        }
        situation
    }
}

fn framework_of(server: Option<ServerKind>) -> Framework {
    server.and_then(|kind| kind.facts().framework).unwrap_or_default()
}
