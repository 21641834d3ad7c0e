//! How a server is traced, and how far its traces can be trusted.

use std::path::Path;
use vdiag_checkpoint::free_name;
use vdiag_probe::{Observation, ServerConfig};
use vdiag_record::{
    Architecture, Attempt, Grade, Grades, Hardware, ModelPart, Number, Outcome, Product, Reason, Server, Step, Tracing,
    Untraced, Warning,
};
use vdiag_tower::core_generation;
use vdiag_trace::{Checks, Emulation, Settings, Tracer};

use super::untraceable;
use crate::config::did_you_mean;

/// How a server that vdiag starts is traced.
#[derive(Clone, Debug, Default)]
pub struct TraceOptions {
    /// The GPU whose arithmetic replaces the f16 products of a server on the CPU.
    pub emulate: Option<Architecture>,
    /// The weights whose products get ggml's flag for f32. A name may leave out `.weight`.
    pub promote: Vec<String>,
    pub checks: Checks,
    /// What the same requests gave untraced. If the trace agrees with it, they are not sent again.
    pub known_untraced: Option<Attempt>,
    /// The weights and ops whose results are replaced by their references.
    pub recompute: Vec<String>,
    /// Whether the operands of the first wrong result are saved in the run's folder.
    pub saves_operands: bool,
    /// The Python module to look inside, which an earlier run has blamed.
    pub inside: Option<String>,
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
        if self.checks == Checks::Off && (self.saves_operands || !self.recompute.is_empty()) {
            return Err(
                "without the checks there is no reference to recompute with, and no wrong result to save".into()
            );
        }
        match self.promote.iter().chain(&self.recompute).find(is_unfit) {
            Some(name) => Err(format!("{name:?} is not the name of a weight, such as v.blk.11.ffn_down.weight")),
            None => Ok(()),
        }
    }

    /// `out` is the run's folder.
    pub(crate) fn start(&self, out: &Path) -> Result<Tracer, vdiag_trace::Error> {
        let emulation = |gpu: Architecture| Emulation {
            family: core_generation(gpu),
            is_before_ampere: matches!(gpu, Architecture::Volta | Architecture::Turing),
        };
        Tracer::start(Settings {
            emulated: self.emulate.map(emulation),
            promoted: self.promote.clone(),
            checks: self.checks,
            recomputed: self.recompute.clone(),
            operands_folder: self.saves_operands.then(|| out.join(free_name(out, "operands", ""))),
            takes_fingerprints: false,
            inside: self.inside.clone(),
        })
    }

    pub(crate) fn record(&self) -> Tracing {
        Tracing {
            emulate: self.emulate.map(|gpu| gpu.name().into()),
            promote: self.promote.clone(),
            recompute: self.recompute.clone(),
            in_segments: self.checks == Checks::InSegments,
            untraced: None,
        }
    }
}

/// Marks requests that were not traced as not measured, and warns of settings that had no effect.
pub(crate) fn review(observation: &mut Observation, config: &ServerConfig, tracer: &Tracer, options: &TraceOptions) {
    let Observation { steps, server, warnings, .. } = observation;
    if let Err(error) = tracer.check() {
        let untraced = Reason::from(untraceable::reason(&error, config));
        if steps.iter().any(|step| step.outcome != Outcome::NotMeasured) {
            let replies: Grades = steps.iter().map(|step| step.outcome.grade()).collect();
            warnings.push(Warning::NothingTraced { replies: replies.to_string() });
        }
        for step in steps {
            match step.outcome {
                // What kept the request from being answered also kept it from being traced.
                Outcome::NotMeasured if step.reason.is_some() && !step.excused => {}
                Outcome::Crash => leave_open(step, step.why().and(untraced.clone())),
                _ => leave_open(step, untraced.clone()),
            }
        }
        return;
    }
    let encoded = steps.iter().filter(|step| has_run_an_encoder(step));
    let encoded: Vec<Option<String>> = encoded.map(|step| step.request.image_sha256.clone()).collect();
    for (step, number) in steps.iter_mut().zip(1..) {
        let is_unseen = step.request.image.is_some() && !has_run_an_encoder(step);
        let is_never_seen = is_unseen && step.is_suspect() && !encoded.contains(&step.request.image_sha256);
        if let Some(gap) = gap_in(step, is_never_seen, tracer) {
            leave_open(step, Reason::AnsweredWellBut { gap: gap.into() });
        } else if is_unseen && step.trace.as_ref().is_some_and(|trace| trace.graphs > 0) {
            warnings.push(Warning::NoVisionGraph { number, step: step.name.clone() });
        }
    }
    place_the_tower(server, steps);
    if let Some(gap) = tracer.gap_in_the_emulation() {
        warnings.push(Warning::EmulationIncomplete { gap });
    } else if options.emulate.is_some() && !products(steps).any(|product| product.emulated) {
        warnings.push(Warning::NothingEmulated);
    }
    if steps.iter().flat_map(|step| &step.trace).any(|trace| !trace.framework.is_ggml()) {
        let asked = [
            ("--promote", !options.promote.is_empty()),
            ("--recompute", !options.recompute.is_empty()),
            ("--check segments", options.checks == Checks::InSegments),
            ("--save-operands", options.saves_operands),
        ];
        let useless = asked.into_iter().filter(|(_, is_asked)| *is_asked);
        return warnings.extend(useless.map(|(option, _)| Warning::OnlyForGgml { option: option.into() }));
    }
    warnings.extend(tracer.warnings());
    warnings.extend(options.promote.iter().filter_map(|name| why_promoting_is_useless(name, steps, options)));
}

/// A request that misses its deadline only under the tracer has not hung. Some GPUs hand their memory over very slowly.
pub(crate) fn excuse_slow_steps(steps: &mut [Step], untraced: &Attempt) {
    let answered = |name: &str| {
        let mut same = untraced.steps.iter().filter(|step| step.name == name).peekable();
        same.peek().is_some() && same.all(|step| ![Outcome::Hang, Outcome::NotMeasured].contains(&step.outcome))
    };
    for step in steps.iter_mut().filter(|step| step.outcome == Outcome::Hang && answered(&step.name)) {
        let bytes = step.trace.as_ref().and_then(|trace| trace.bytes_read).unwrap_or(0);
        leave_open(step, Reason::SlowUnderTheTracer { gigabytes: Number(bytes as f32 / 1e9) });
    }
}

fn leave_open(step: &mut Step, reason: Reason) {
    step.leave_open(reason);
    step.excused = false;
}

pub(crate) fn has_run_an_encoder(step: &Step) -> bool {
    step.products().iter().any(|product| product.part != ModelPart::Language)
}

/// Why a healthy reply with no fault in its trace does not show that there was none.
fn gap_in(step: &Step, has_an_unseen_image: bool, tracer: &Tracer) -> Option<Reason> {
    let trace = step.trace.as_ref().filter(|trace| trace.first_fault.is_none() && step.outcome == Outcome::Healthy)?;
    if trace.graphs == 0 {
        Some(Reason::NoGraph)
    } else if trace.cut_off {
        Some(Reason::GraphCutOff)
    } else if has_an_unseen_image {
        Some(Reason::NoVisionGraph)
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
        let backends = product.backends.iter().map(|backend| Hardware::of_backend(backend).or(Hardware::Gpu));
        let hardware = backends.min_by_key(|&hardware| hardware == Hardware::Cpu).unwrap_or(Hardware::Cpu);
        server
            .place_the_tower(hardware, format!("{} was traced on {}", product.weight, product.backends.join(" and ")));
    }
}

fn why_promoting_is_useless(name: &str, steps: &[Step], options: &TraceOptions) -> Option<Warning> {
    let Some(product) = products(steps).find(|product| product.is_named(name)) else {
        let whole_name = format!("{}.weight", name.trim_end_matches(".weight"));
        let mut known: Vec<&str> = products(steps).map(|product| product.weight.as_str()).collect();
        known.sort_by_key(|weight| strsim::damerau_levenshtein(weight, &whole_name));
        let hint = did_you_mean(&whole_name, known.into_iter().take(1));
        return Some(Warning::PromotedNothing { weight: name.into(), hint });
    };
    let fault = steps.iter().filter_map(Step::fault).find(|fault| fault.weight.as_ref() == Some(&product.weight));
    let weight = product.weight.clone();
    match fault {
        _ if product.ran_on_the_cpu() && options.emulate.is_none() => Some(Warning::PromotedOnTheCpu { weight }),
        Some(fault) if fault.forced_to_f16 => Some(Warning::PromotionOverridden { weight }),
        Some(_) => Some(Warning::PromotionFails { weight }),
        None if product.stored != "f16" && options.emulate.is_some() => Some(Warning::PromotedNoF16 { weight }),
        None => None,
    }
}

/// Tracing keeps a backend from fusing nodes, so the same requests were also sent to an `untraced` server.
pub(crate) fn compare(attempt: &mut Attempt, options: &TraceOptions, untraced: Option<&Attempt>) {
    let mut tracing = options.record();
    if let Some(untraced) = untraced {
        let same_replies = suspects_replies(&attempt.steps) == suspects_replies(&untraced.steps);
        let mut grades = attempt.pattern.iter().zip(untraced.pattern.iter());
        let has_other_grades = grades.any(|(traced, other)| traced != other && *traced != Grade::NotMeasured);
        if !tracing.changes_the_server() && has_other_grades {
            let warning = Warning::OtherGradesUntraced {
                untraced: untraced.pattern.to_string(),
                traced: attempt.pattern.to_string(),
            };
            attempt.warnings.push(warning.into());
        } else if !tracing.changes_the_server() && !same_replies && !attempt.is_of_a_script() {
            attempt.warnings.push(Warning::OtherWordsUntraced.into());
        }
        let seconds = untraced.steps.iter().flat_map(|step| &step.reply).map(|reply| reply.seconds).sum();
        tracing.untraced = Some(Untraced { pattern: untraced.pattern.clone(), same_replies, seconds });
    }
    attempt.tracing = Some(tracing);
}

/// Whether the untraced server has answered otherwise, and no single node shows why.
pub(crate) fn may_hide_a_fused_kernel(attempt: &Attempt, options: &TraceOptions, untraced: &Attempt) -> bool {
    let is_explained =
        attempt.first_fault().is_some() || attempt.result_checks().any(|checks| checks.recomputed.is_some());
    let is_meant_to_differ = options.emulate.is_some() || !options.promote.is_empty();
    let differs =
        attempt.pattern != untraced.pattern || suspects_replies(&attempt.steps) != suspects_replies(&untraced.steps);
    options.checks == Checks::NodeByNode
        && !attempt.ran_in_python()
        && differs
        && !is_explained
        && !is_meant_to_differ
        && !attempt.has_gaps()
}

/// Whether the `traced` requests ended as those of `untraced` did, with the same words for each suspect.
pub(crate) fn agrees_with(traced: &[Step], untraced: &Attempt) -> bool {
    traced.iter().map(|step| step.outcome).eq(untraced.steps.iter().map(|step| step.outcome))
        && suspects_replies(traced) == suspects_replies(&untraced.steps)
}

fn suspects_replies(steps: &[Step]) -> Vec<(&str, &str)> {
    let replies = steps.iter().filter(|step| step.is_suspect()).flat_map(|step| &step.reply);
    replies.map(|reply| (reply.thinking.as_str(), reply.text.as_str())).collect()
}

/// A script may print logs and tensors, which look like garbage. So its output counts only where a fault was traced,
/// or where the untraced run's is worse.
pub(crate) fn review_a_scripts_output(traced: &mut Observation, untraced: &mut Attempt) {
    let ([ours], [theirs]) = (&mut traced.steps[..], &untraced.steps[..]) else { return };
    if ours.trace.as_ref().is_none_or(|trace| trace.framework.is_ggml() || trace.first_fault.is_some()) {
        return;
    }
    let mut theirs = theirs.clone();
    if ours.outcome.is_garbage() {
        traced.warnings.push(Warning::OutputNotJudged);
        for step in [&mut *ours, &mut theirs].into_iter().filter(|step| step.outcome.is_garbage()) {
            step.leave_open(Reason::MayBeNoReply);
            step.excused = true;
        }
    }
    let count_nan = |step: &Step| {
        let words = step.reply.iter().flat_map(|reply| reply.text.split(|c: char| !c.is_alphabetic()));
        words.filter(|word| word.eq_ignore_ascii_case("nan")).count()
    };
    if count_nan(&theirs) > count_nan(ours) && !theirs.outcome.is_failure() {
        theirs.overrule(Outcome::Gibberish, Reason::NanPrinted);
    }
    *untraced = Attempt::observed(vec![theirs], None);
}
