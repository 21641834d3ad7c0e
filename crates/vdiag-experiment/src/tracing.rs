//! Loads the tracer into a server, and says how far its traces can be trusted.

use vdiag_probe::{Observation, Program, ServerConfig};
use vdiag_record::{Attempt, ModelPart, Outcome, Processor, Product, Server, Step, Tracing, Untraced};
use vdiag_tower::Architecture;
use vdiag_trace::{Emulation, Tracer};

use crate::config::did_you_mean;
use crate::untraceable;

/// How a server that vdiag starts is traced.
#[derive(Clone, Debug, Default)]
pub struct TraceOptions {
    /// The GPU whose arithmetic replaces the f16 products of a server on the CPU.
    pub emulate: Option<Architecture>,
    /// The weights whose products get ggml's flag for f32. A name may leave out `.weight`.
    pub promote: Vec<String>,
}

impl TraceOptions {
    pub(crate) fn check(&self) -> Result<(), String> {
        match self.emulate {
            Some(Architecture::X86) => {
                return Err(
                    "a trace emulates a GPU, and x86 is none; leave it out to measure the server's own CPU".into()
                );
            }
            Some(other) if !other.has_tensor_cores() => {
                let name = other.name();
                return Err(format!(
                    "a trace emulates NVIDIA's tensor cores; `vdiag activations --emulate {name}` predicts for {name}"
                ));
            }
            _ => {}
        }
        let is_unfit = |name: &&String| name.is_empty() || name.contains(|c: char| c == ',' || !c.is_ascii_graphic());
        match self.promote.iter().find(is_unfit) {
            Some(name) => Err(format!("{name:?} is not the name of a weight, such as v.blk.11.ffn_down.weight")),
            None => Ok(()),
        }
    }

    pub(crate) fn start(&self) -> Result<Tracer, vdiag_trace::Error> {
        let emulation = |gpu: Architecture| Emulation {
            family: gpu.family(),
            is_before_ampere: matches!(gpu, Architecture::Volta | Architecture::Turing),
        };
        Tracer::start(self.emulate.map(emulation), &self.promote)
    }

    pub(crate) fn record(&self) -> Tracing {
        Tracing { emulate: self.emulate.map(|gpu| gpu.name().into()), promote: self.promote.clone(), untraced: None }
    }
}

pub(crate) fn with_the_library(config: &ServerConfig, tracer: &Tracer) -> ServerConfig {
    let mut traced = config.clone();
    let is_a_container = matches!(config.program, Some(Program::Container(_)));
    traced.program_env = tracer.variables(|name| match config.env.get(name) {
        Some(value) => value.clone(),
        None => std::env::var(name).ok().filter(|_| !is_a_container),
    });
    if let Some(Program::Container(container)) = &mut traced.program {
        let folder = tracer.folder().display();
        container.args.extend(["-v".into(), format!("{folder}:{folder}:ro")]);
    }
    traced
}

/// Takes away the letters of requests that were not traced, and warns of settings that had no effect.
pub(crate) fn review(observation: &mut Observation, config: &ServerConfig, tracer: &Tracer, options: &TraceOptions) {
    let Observation { steps, server, warnings, .. } = observation;
    if let Err(error) = tracer.check() {
        let error = untraceable::reason(&error, config);
        let letters: String = steps.iter().map(|step| step.outcome.letter()).collect();
        if letters.contains(['H', 'X']) {
            warnings.push(format!("Nothing inside the program was measured. Its replies alone were {letters}."));
        }
        for step in steps {
            let reason = match &step.reason {
                // What kept the request from being answered also kept it from being traced.
                Some(_) if step.outcome == Outcome::NotMeasured && !step.excused => continue,
                Some(reason) if step.outcome == Outcome::Crash => format!("{reason}; {error}"),
                _ => error.clone(),
            };
            leave_open(step, reason);
        }
        return;
    }
    let encoded = steps.iter().filter(|step| has_run_an_encoder(step));
    let encoded: Vec<Option<String>> = encoded.map(|step| step.request.image_sha256.clone()).collect();
    for (step, number) in steps.iter_mut().zip(1..) {
        let is_unseen = step.request.image.is_some() && !has_run_an_encoder(step);
        let is_never_seen = is_unseen && step.is_suspect() && !encoded.contains(&step.request.image_sha256);
        if let Some(gap) = gap_in(step, is_never_seen, tracer) {
            leave_open(step, format!("it was answered well, but {gap}"));
        } else if is_unseen && step.trace.as_ref().is_some_and(|trace| trace.graphs > 0) {
            let name = &step.name;
            warnings
                .push(format!("No vision graph ran for request {number} ({name}): its image was cached or dropped."));
        }
    }
    place_the_tower(server, steps);
    if let Some(gap) = tracer.gap_in_the_emulation() {
        warnings.push(format!("The emulation is incomplete: {gap}."));
    } else if options.emulate.is_some() && !products(steps).any(|product| product.emulated) {
        let warning = "No product with a weight was emulated, since none has F16 weights. The f16 sums inside a GPU's \
                       kernels for quantized weights are not emulated.";
        warnings.push(warning.into());
    }
    warnings.extend(options.promote.iter().filter_map(|name| why_promoting_is_useless(name, steps, options)));
}

/// A request that misses its deadline only under the tracer has not hung. Some GPUs hand their memory over very slowly.
pub(crate) fn excuse_slow_steps(steps: &mut [Step], untraced: &Attempt) {
    let answered = |name: &str| {
        let mut same = untraced.steps.iter().filter(|step| step.name == name).peekable();
        same.peek().is_some() && same.all(|step| ![Outcome::Hang, Outcome::NotMeasured].contains(&step.outcome))
    };
    for step in steps.iter_mut().filter(|step| step.outcome == Outcome::Hang && answered(&step.name)) {
        let gigabytes = step.trace.as_ref().and_then(|trace| trace.bytes_read).unwrap_or(0) as f64 / 1e9;
        let reason = format!(
            "it was answered untraced, and ran out of time under the tracer, which had read {gigabytes:.1} GB by then. \
             Raise --timeout, or trace a smaller image"
        );
        leave_open(step, reason);
    }
}

fn leave_open(step: &mut Step, reason: String) {
    step.outcome = Outcome::NotMeasured;
    step.reason = Some(reason);
    step.excused = false;
}

pub(crate) fn has_run_an_encoder(step: &Step) -> bool {
    step.products().iter().any(|product| product.part != ModelPart::Language)
}

/// Why a healthy reply with no fault in its trace does not show that there was none.
fn gap_in(step: &Step, has_an_unseen_image: bool, tracer: &Tracer) -> Option<&'static str> {
    let trace = step.trace.as_ref().filter(|trace| trace.first_fault.is_none() && step.outcome == Outcome::Healthy)?;
    if trace.graphs == 0 {
        Some("no graph was seen")
    } else if trace.cut_off {
        Some("a graph was not traced to its end")
    } else if has_an_unseen_image {
        Some("no vision graph ran, so its image was cached or dropped")
    } else {
        tracer.gap_in_the_emulation()
    }
}

fn products(steps: &[Step]) -> impl Iterator<Item = &Product> {
    steps.iter().flat_map(Step::products)
}

/// A trace shows where the vision encoder ran even if the log does not.
fn place_the_tower(server: &mut Server, steps: &[Step]) {
    let vision: Vec<&Product> = products(steps).filter(|product| product.part == ModelPart::Vision).collect();
    if server.tower.is_none()
        && let Some(product) = vision.iter().find(|product| !product.ran_on_the_cpu()).or(vision.first())
    {
        server.tower = Some(if product.ran_on_the_cpu() { Processor::Cpu } else { Processor::Gpu });
        server.tower_evidence = Some(format!("{} was traced on {}", product.weight, product.backends.join(" and ")));
    }
}

fn why_promoting_is_useless(name: &str, steps: &[Step], options: &TraceOptions) -> Option<String> {
    let Some(product) = products(steps).find(|product| product.is_named(name)) else {
        let whole_name = format!("{}.weight", name.trim_end_matches(".weight"));
        let mut known: Vec<&str> = products(steps).map(|product| product.weight.as_str()).collect();
        known.sort_by_key(|weight| strsim::damerau_levenshtein(weight, &whole_name));
        let hint = did_you_mean(&whole_name, known.into_iter().take(1));
        return Some(format!("Promoting {name} did nothing, since no product with that weight ran; {hint}"));
    };
    let fault = steps.iter().filter_map(Step::fault).find(|fault| fault.weight.as_ref() == Some(&product.weight));
    let why = if product.ran_on_the_cpu() && options.emulate.is_none() {
        "ggml's CPU code ignores the flag. Store that weight as F32 instead"
    } else if fault.is_some_and(|fault| fault.forced_to_f16) {
        "GGML_CUDA_CUBLAS_COMPUTE_TYPE beats the flag. Unset that variable"
    } else if fault.is_some() {
        "that product fails with the flag for f32 too"
    } else if product.stored != "f16" && options.emulate.is_some() {
        "it is not stored as F16, so the emulated GPU would not sum it in f16"
    } else {
        return None;
    };
    Some(format!("Promoting {} is useless here: {why}.", product.weight))
}

/// Tracing keeps a backend from fusing nodes, so the same requests were also sent to an `untraced` server.
pub(crate) fn compare(attempt: &mut Attempt, options: &TraceOptions, untraced: Option<&Attempt>) {
    let mut tracing = options.record();
    if let Some(untraced) = untraced {
        let same_replies = suspects_replies(attempt) == suspects_replies(untraced);
        let mut letters = attempt.pattern.chars().zip(untraced.pattern.chars());
        let has_other_letters = letters.any(|(traced, other)| traced != other && traced != '-');
        if !tracing.changes_the_server() && has_other_letters {
            attempt.warnings.push(format!(
                "Untraced, the server gave {} and not {}. Tracing turns off fused kernels and CUDA graphs, so the \
                 trace may not show what the server usually does.",
                untraced.pattern, attempt.pattern
            ));
        } else if !tracing.changes_the_server() && !same_replies {
            let warning = "Untraced, the letters were the same and the suspect's reply was worded differently. Tracing \
                           prevents fused kernels, which can change the rounding; so can sampling without a seed.";
            attempt.warnings.push(warning.into());
        }
        let seconds = untraced.steps.iter().flat_map(|step| &step.reply).map(|reply| reply.seconds).sum();
        tracing.untraced = Some(Untraced { pattern: untraced.pattern.clone(), same_replies, seconds });
    }
    attempt.tracing = Some(tracing);
}

fn suspects_replies(attempt: &Attempt) -> Vec<(&str, &str)> {
    let replies = attempt.steps.iter().filter(|step| step.is_suspect()).flat_map(|step| &step.reply);
    replies.map(|reply| (reply.thinking.as_str(), reply.text.as_str())).collect()
}
