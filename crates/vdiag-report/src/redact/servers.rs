//! What was sent to a server and what came back, with only what is known to be safe.

use vdiag_record::{
    Attempt, BeyondF16, CheckResult, Fault, Finding, Origin, Outcome, Product, Reply, Request, ResultChecks, Server,
    Step, TensorShape, Trace, Tracing, Unchecked, WrongKernel, WrongResult,
};

use super::facts::{self, WITHHELD};
use super::names::{Names, time};
use super::towers::predicting_tower;
use super::vocabulary::is_known;
use crate::faults;

const OWN_PROMPTS: [&str; 10] = [
    "The ball is green. What color is the ball?",
    "Repeat this sentence exactly: \"The old lighthouse keeper feeds seven cats.\"",
    "What word is written in the image?",
    "The seven days of the week are Monday,",
    "Name the color and the shape in each of the two images.",
    "",
    "Describe the image.",
    "Describe the image in detail.",
    "Name the color and the shape in the image.",
    "Name a colour.",
];

pub(super) fn attempt(names: &mut Names, old: &Attempt) -> Attempt {
    Attempt {
        pattern: old.pattern.clone(),
        steps: old.steps.iter().map(|old| step(names, old)).collect(),
        server: old.server.as_ref().map(|old| server(names, old)),
        tower: old.tower.as_ref().map(|old| predicting_tower(names, old)),
        warnings: facts::warnings(&old.warnings),
        check: old.check.as_ref().map(check),
        tracing: old.tracing.as_ref().map(|old| tracing(names, old)),
        ..*old
    }
}

pub(super) fn tracing(names: &mut Names, old: &Tracing) -> Tracing {
    Tracing {
        emulate: names.optional(&old.emulate),
        promote: names.all(&old.promote),
        recompute: names.all(&old.recompute),
        untraced: old.untraced.clone(),
        ..*old
    }
}

/// Notes are left out, since nothing of them would be left.
fn check(old: &CheckResult) -> CheckResult {
    let finding = |old: &Finding| {
        let text = faults::meaning_of(old.fault?).into();
        let next = Some("docs/reference/checks.md describes this fault, and the report says what to try.".into());
        Some(Finding { text, next, ..*old })
    };
    CheckResult { findings: old.findings.iter().filter_map(finding).collect(), name: old.name }
}

pub(super) fn server(names: &mut Names, old: &Server) -> Server {
    Server {
        url: names.typed(&old.url),
        command: names.command(&old.command),
        env: names
            .keys(&old.env, |names, name, value| vdiag_record::label(&names.setting(name, &value.as_str().into()))),
        engine: names.optional(&old.engine),

        version: old.version.as_deref().map(|version| version_of(names, version)),
        // llama-server calls its model by the file's name, which is then no other file.
        model: old.model.as_ref().map(|model| {
            names.typed(old.command.iter().find(|word| word.ends_with(&format!("/{model}"))).unwrap_or(model))
        }),
        tower_evidence: old
            .tower_evidence
            .as_deref()
            .map(|words| facts::phrases_in(words).unwrap_or_else(|| names.name(words))),
        unread_env: names.all(&old.unread_env),
        files: Default::default(),
        log_tail: old.log_tail.iter().filter_map(|line| facts::phrases_in(line)).collect(),
        log_at_failure: old.log_at_failure.iter().filter_map(|line| facts::phrases_in(line)).collect(),
        log_file: None,
        ..*old
    }
}

/// `b9222-3c585b3` is a build and its commit.
fn version_of(names: &mut Names, version: &str) -> String {
    let is_a_commit = |end: &str| (7..=10).contains(&end.len()) && end.chars().all(|c| c.is_ascii_hexdigit());
    match version.rsplit_once('-').filter(|(_, end)| is_a_commit(end)) {
        Some((build, commit)) => format!("{}-{commit}", names.name(build)),
        None => names.name(version),
    }
}

pub(super) fn step(names: &mut Names, old: &Step) -> Step {
    let is_a_run = old.outcome == Outcome::GlyphRun;
    let reply = |names: &mut Names, old: &Reply| Reply {
        text: facts::reply(&old.text, is_a_run),
        thinking: facts::reply(&old.thinking, is_a_run),
        tool_calls: facts::reply(&old.tool_calls, false),
        finish_reason: names.optional(&old.finish_reason),
        error: old.error.as_deref().map(facts::reduced),
        ..*old
    };
    // A tower's reason is a GEMM's name and a figure.
    let if_known = |name: &str| if is_known(name) { name.into() } else { facts::reduced(name) };
    let reason = match &old.reason {
        Some(reason) if old.verdict.is_some() => Some(reason.reworded(if_known)),
        other => facts::reason(other),
    };
    Step {
        name: names.name(&old.name),
        reason,
        request: request(names, &old.request),
        tokens: Vec::new(),
        reply: old.reply.as_ref().map(|old| reply(names, old)),
        trace: old.trace.as_ref().map(|old| trace(names, old)),
        text_alone: old.text_alone.as_ref().map(|old| step(names, old).into()),
        unconstrained: old.unconstrained.as_ref().map(|old| step(names, old).into()),
        ..*old
    }
}

fn request(names: &mut Names, old: &Request) -> Request {
    Request {
        image: old.image.as_deref().map(|path| names.image(path, old.image_sha256.as_deref())),
        image_sha256: None,
        sha256: None,
        prompt: OWN_PROMPTS.into_iter().find(|own| *own == old.prompt).unwrap_or(WITHHELD).into(),
        options: names.keys(&old.options, Names::setting),
        expect: vec![WITHHELD.into(); old.expect.len()],
        ..*old
    }
}

fn trace(names: &mut Names, old: &Trace) -> Trace {
    let fault = |names: &mut Names, old: &Fault| Fault {
        op: names.name(&old.op),
        node: names.name(&old.node),
        weight: names.optional(&old.weight),
        nearest_weight: names.optional(&old.nearest_weight),
        backend: names.name(&old.backend),
        tensor: names.optional(&old.tensor),
        wrong_result: old.wrong_result.as_ref().map(|old| wrong_result(names, old).into()),
        ..*old
    };
    let product = |names: &mut Names, old: &Product| Product {
        weight: names.name(&old.weight),
        stored: names.name(&old.stored),
        backends: names.all(&old.backends),
        ..*old
    };
    let checks = |names: &mut Names, old: &ResultChecks| ResultChecks {
        unchecked: old
            .unchecked
            .iter()
            .map(|old| Unchecked { op: names.name(&old.op), backend: names.name(&old.backend), ..*old })
            .collect(),
        wrong: old
            .wrong
            .iter()
            .map(|old| WrongKernel {
                op: names.name(&old.op),
                weight: names.optional(&old.weight),
                backend: names.name(&old.backend),
                ..*old
            })
            .collect(),
        recomputed: old.recomputed.as_ref().map(|old| fault(names, old)),
        ..*old
    };
    Trace {
        beyond_f16: old.beyond_f16.as_ref().map(|old| BeyondF16 { name: names.name(&old.name), ..*old }),
        mask_in: names.optional(&old.mask_in),
        checks: old.checks.as_ref().map(|old| checks(names, old)),
        first_fault: old.first_fault.as_ref().map(|old| fault(names, old)),
        products: old.products.iter().map(|old| product(names, old)).collect(),
        ..*old
    }
}

fn wrong_result(names: &mut Names, old: &WrongResult) -> WrongResult {
    let mut tensor =
        |old: &TensorShape| TensorShape { name: names.name(&old.name), stored: names.name(&old.stored), ..*old };
    let is_numbers = |line: &&String| line.bytes().all(|byte| byte.is_ascii_digit() || b" -".contains(&byte));
    WrongResult {
        result: tensor(&old.result),
        operands: old.operands.iter().map(tensor).collect(),
        fused: names.all(&old.fused),
        test_line: old.test_line.as_ref().filter(is_numbers).cloned(),
        saved_in: None,
        ..*old
    }
}

/// It comes last in each result, so that the images in its command have their names.
pub(super) fn origin(names: &mut Names, old: &Origin) -> Origin {
    Origin { version: names.name(&old.version), started: time(&old.started), command: names.command(&old.command) }
}
