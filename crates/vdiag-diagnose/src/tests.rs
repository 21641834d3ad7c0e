//! The planner against servers that are only a table of answers. Nothing is started or sent.

use proptest::prelude::*;
use vdiag_record::diagnosis::{Diagnosis, Fix, Setup, Stage, Suspect, Task};
use vdiag_record::{
    Attempt, Candidate, CheckResult, Damage, Ending, Evidence, Fault, FaultCause, FaultId, FileCheck, Finding, Hunt,
    ModelPart, Outcome, Processor, Product, Repetition, Reply, Role, Server, ServerKind, Step, Trace,
};

use crate::conclusion::conclude;
use crate::planner::next_task;

const STARTED: bool = true;
const RUNNING: bool = false;

fn page() -> Suspect {
    Suspect { is_plain: true, is_made_greedy: true, images: 1, size: Some([800, 600]), words: 6, ..Suspect::default() }
}

fn captured() -> Suspect {
    Suspect { is_plain: false, is_made_greedy: false, words: 400, ..page() }
}

/// H is healthy, X a run of one glyph, N the same with NaN, L a loop, T a hang, C a healthy reply that was cut,
/// G finite gibberish, W a wrong answer.
fn step(letter: char, role: Role) -> Step {
    let outcome = match letter {
        'H' | 'C' => Outcome::Healthy,
        'X' | 'N' => Outcome::GlyphRun,
        'L' => Outcome::Loop,
        'G' => Outcome::Gibberish,
        'W' => Outcome::WrongAnswer,
        'T' => Outcome::Hang,
        _ => Outcome::NotMeasured,
    };
    let mut step =
        Step { outcome, role: Some(role), nan_confirmed: (letter == 'N').then_some(true), ..Step::default() };
    step.request.image = Some("a.png".into());
    step.repetition = (letter == 'L').then(|| Repetition { start: 100, ..Repetition::default() });
    step.reply = Some(Reply { finish_reason: (letter == 'C').then(|| "length".into()), ..Reply::default() });
    step
}

fn answered(letters: &str) -> Stage {
    let role = |index: usize| if letters.len() == 3 && index != 1 { Role::Control } else { Role::Suspect };
    let steps = Vec::from_iter(letters.chars().enumerate().map(|(index, letter)| step(letter, role(index))));
    let server = Server { kind: Some(ServerKind::LlamaServer), ..Server::default() };
    Stage { attempt: Some(Attempt { server: Some(server), ..Attempt::observed(steps, None) }), ..Stage::default() }
}

fn left_broken(letters: &str) -> Stage {
    Stage { left_broken: true, ..answered(letters) }
}

/// With a fault in the input of `weight`, unless that is empty.
fn traced(letters: &str, part: ModelPart, weight: &str) -> Stage {
    let (cause, evidence) = (Some(FaultCause::Input), Evidence::Measured);
    let fault = Fault { part, cause, backend: "CPU".into(), evidence, weight: Some(weight.into()), ..Fault::default() };
    let first_fault = Some(fault).filter(|_| !weight.is_empty());
    let mut stage = answered(letters);
    let attempt = stage.attempt.as_mut().unwrap();
    attempt.server.as_mut().unwrap().tower = Some(Processor::Cpu);
    let products = vec![Product { backends: vec!["CPU".into()], ..Product::default() }];
    attempt.steps[1].trace = Some(Trace { first_fault, products, ..Trace::default() });
    stage
}

fn found(letters: &str, fault: FaultId) -> Stage {
    let mut stage = answered(letters);
    let findings = vec![Finding { fault: Some(fault), ..Finding::default() }];
    stage.attempt.as_mut().unwrap().check = Some(CheckResult { findings, ..CheckResult::default() });
    stage
}

fn name(task: &Task) -> String {
    match task {
        Task::Send { suspect } => format!("send-{suspect}"),
        Task::Check { name } => name.name().into(),
        Task::Fix { remedy, weights } => [std::slice::from_ref(remedy), weights].concat().join("+"),
        other => serde_json::to_value(other).unwrap()["kind"].as_str().unwrap().into(),
    }
}

fn begun(is_started: bool, own: &[Suspect]) -> Diagnosis {
    let pattern = Suspect { is_pattern: true, ..page() };
    let (suspects, setup) = ([own, &[pattern.clone(), pattern]].concat(), Setup { is_started, ..Setup::default() });
    Diagnosis { budget: 600.0, setup, suspects, ..Diagnosis::default() }
}

fn run(mut diagnosis: Diagnosis, mut server: impl FnMut(&Diagnosis, &Task) -> Stage) -> Diagnosis {
    while let Some(task) = next_task(&diagnosis) {
        assert!(diagnosis.stages.len() < 100, "it does not end: {}", steps(&diagnosis));
        let mut stage = server(&diagnosis, &task);
        if let Task::Fix { remedy, .. } = &task {
            let is_clean = stage.attempt.as_ref().is_some_and(|attempt| attempt.first_fault().is_none());
            let confirmed = is_clean && stage.passes() == Some(true);
            stage.fix = Some(Fix { remedy: remedy.clone(), confirmed, ..Fix::default() });
        }
        diagnosis.stages.push(Stage { task, ..stage });
        conclude(&mut diagnosis);
    }
    Diagnosis { ending: Ending::Finished, ..diagnosis }
}

/// A task that `answers` does not name passes. A prediction or a hunt has no result.
fn diagnosed(is_started: bool, own: &[Suspect], answers: &[(&str, Stage)]) -> Diagnosis {
    run(begun(is_started, own), |_, task| match answers.iter().find(|(which, _)| *which == name(task)) {
        Some((_, stage)) => stage.clone(),
        None if matches!(task, Task::Predict | Task::Hunt) => Stage::default(),
        None => answered("H"),
    })
}

fn steps(diagnosis: &Diagnosis) -> String {
    Vec::from_iter(diagnosis.stages.iter().map(|stage| name(&stage.task))).join(" ")
}

fn cause(diagnosis: &Diagnosis) -> Option<FaultId> {
    diagnosis.cause.as_ref().map(|cause| cause.kind)
}

fn fix(diagnosis: &Diagnosis) -> Option<(&str, bool)> {
    diagnosis.fix.as_ref().map(|fix| (fix.remedy.as_str(), fix.confirmed))
}

#[test]
fn garbage_is_traced_and_promoting_follows_the_fault_from_weight_to_weight() {
    let overflows = |weight| traced("HNH", ModelPart::Vision, weight);
    let answers = [
        ("send-0", answered("HNH")),
        ("resaved", answered("N")),
        ("trace", overflows("first")),
        ("promote", overflows("second")),
        ("send-2", answered("HNH")),
    ];
    let diagnosis = diagnosed(STARTED, &[page()], &answers);
    let expected = "health send-0 trace promote promote+second hunt send-1 send-2";
    assert_eq!(steps(&diagnosis), expected);
    let cause = diagnosis.cause.as_ref().unwrap();
    assert_eq!((cause.evidence, cause.likely, cause.weight.as_deref()), (Evidence::Measured, false, Some("first")));
    assert_eq!(fix(&diagnosis), Some(("promote", true)));
}

#[test]
fn a_trigger_that_the_server_confirms_ends_the_search_for_one() {
    let (command, observed) = (vec![String::new(); 5], answered("HXH").attempt);
    let candidate = Candidate { command, observed, ..Candidate::default() };
    let hunt = Hunt { candidates: vec![candidate], best: Some(0), ..Hunt::default() };
    let hunted = Stage { hunt: Some(hunt), ..Stage::default() };
    let answers = [("send-0", answered("HNH")), ("resaved", answered("N")), ("hunt", hunted)];
    assert!(steps(&diagnosed(RUNNING, &[page()], &answers)).ends_with(" predict hunt"));
}

#[test]
fn a_running_server_gets_a_likely_cause_and_no_confirmed_fix() {
    let diagnosis = diagnosed(RUNNING, &[page()], &[("send-0", left_broken("HNX")), ("resaved", left_broken("NX"))]);
    assert_eq!(steps(&diagnosis), "health send-0 reset text-alone good-image resaved reset predict hunt send-1 send-2");
    assert!(cause(&diagnosis) == Some(FaultId::F16Overflow) && diagnosis.cause.as_ref().unwrap().likely);
    assert_eq!(fix(&diagnosis), Some(("wide-projector", false)));
    assert!(!diagnosis.is_left_broken());
}

#[test]
fn a_poisoned_server_is_reset_first_and_one_that_no_reset_heals_gets_no_more_requests() {
    let diagnosis = diagnosed(RUNNING, &[page()], &[("health", left_broken("X"))]);
    assert!(steps(&diagnosis).starts_with("health reset send-0 "), "{}", steps(&diagnosis));
    assert_eq!(cause(&diagnosis), Some(FaultId::Poisoned));

    let diagnosis = diagnosed(RUNNING, &[page()], &[("send-0", left_broken("HNX")), ("reset", left_broken("X"))]);
    assert_eq!(steps(&diagnosis), "health send-0 reset predict hunt");
    assert!(diagnosis.is_left_broken());
}

#[test]
fn text_alone_splits_the_language_model_from_the_image_path() {
    let broken = [("health", answered("X")), ("send-0", answered("XXX"))];
    assert_eq!(cause(&diagnosed(RUNNING, &[page()], &broken)), Some(FaultId::EveryImage));
    let diagnosis = diagnosed(RUNNING, &[page()], &[&broken[..], &[("text-alone", answered("X"))]].concat());
    assert_eq!(
        (steps(&diagnosis).as_str(), cause(&diagnosis)),
        ("health send-0 text-alone", Some(FaultId::LanguageModel))
    );
}

#[test]
fn each_control_that_differs_names_its_cause() {
    let large = Suspect { size: Some([2000, 2000]), ..page() };
    let cases: [(Suspect, &[&str], FaultId); 7] = [
        (page(), &["again"], FaultId::FormatFails),
        (page(), &["good-image", "resaved"], FaultId::FailsAtSize),
        (large, &["good-image", "resaved"], FaultId::FailsAtSize),
        (Suspect { images: 3, ..page() }, &["good-image", "resaved"], FaultId::FailsWithSeveral),
        (Suspect { images: 3, ..page() }, &["good-image", "one-image", "resaved"], FaultId::FailsAtSize),
        (captured(), &["again"], FaultId::RequestText),
        (captured(), &["filler"], FaultId::FailsAtLength),
    ];
    for (suspect, failing, expected) in cases {
        let mut answers = vec![("send-0", answered("HTH"))];
        answers.extend(failing.iter().map(|&task| (task, answered("T"))));
        if matches!(expected, FaultId::FailsAtSize | FaultId::FailsAtLength) {
            assert_eq!(
                cause(&diagnosed(RUNNING, std::slice::from_ref(&suspect), &answers)),
                None,
                "it failed only once"
            );
        }
        answers.push(("failing-control", answered("T")));
        let diagnosis = diagnosed(RUNNING, &[suspect], &answers);
        assert_eq!(cause(&diagnosis), Some(expected), "{}", steps(&diagnosis));
    }
}

#[test]
fn a_failure_that_comes_and_goes_has_no_cause_unless_load_explains_it() {
    let diagnosis = diagnosed(RUNNING, &[page()], &[("send-0", answered("HXH"))]);
    assert!(steps(&diagnosis).ends_with("resaved again predict isolation"), "{}", steps(&diagnosis));
    assert!(diagnosis.cause.is_none() && diagnosis.fix.is_none() && !diagnosis.is_healthy());
    let lucky = [("send-0", answered("HTH")), ("again", answered("HTH")), ("same-control", answered("HHTH"))];
    assert_eq!(cause(&diagnosed(RUNNING, &[page()], &lucky)), None);
    let answers = [("send-0", answered("HXH")), ("isolation", found("X", FaultId::LeakedImage))];
    assert_eq!(cause(&diagnosed(RUNNING, &[page()], &answers)), Some(FaultId::LeakedImage));
}

#[test]
fn garbage_under_a_clean_trace_is_not_called_an_overflow() {
    let answers =
        [("send-0", answered("HXH")), ("resaved", answered("X")), ("trace", traced("HXH", ModelPart::Vision, ""))];
    let diagnosis = diagnosed(STARTED, &[page()], &answers);
    assert_eq!(
        (steps(&diagnosis).as_str(), cause(&diagnosis)),
        ("health send-0 trace text-alone good-image resaved", None)
    );
}

#[test]
fn a_late_loop_counts_unless_it_needs_the_temperature_that_vdiag_chose() {
    let loops = [("send-0", answered("HCH")), ("longer-reply", answered("LH"))];
    let diagnosis = diagnosed(STARTED, &[page()], &loops);
    assert!(
        steps(&diagnosis).starts_with("health send-0 known-answers longer-reply own-sampling repeat together trace")
    );
    assert!(diagnosis.is_healthy() && diagnosis.cause.is_none());

    let always = [
        &loops[..],
        &[("own-sampling", answered("LH")), ("resaved", answered("L")), ("flash-attention", answered("LH"))],
    ]
    .concat();
    let diagnosis = diagnosed(STARTED, &[page()], &always);
    assert_eq!(
        steps(&diagnosis),
        "health send-0 known-answers longer-reply own-sampling text-alone good-image resaved trace predict compare flash-attention repeat-penalty"
    );
    assert_eq!((cause(&diagnosis), fix(&diagnosis)), (Some(FaultId::ReplyLoop), Some(("repeat-penalty", true))));
    // The trace sends the request with the room that it looped with, so it is not the one that passed.
    let mut trace = answered("LH");
    trace.attempt.as_mut().unwrap().steps[0].request.max_tokens = 1024;
    let diagnosis = diagnosed(STARTED, &[page()], &[&always[..], &[("trace", trace)]].concat());
    assert!(!diagnosis.comes_and_goes() && cause(&diagnosis) == Some(FaultId::ReplyLoop));
    let steady = [&loops[..], &[("again", answered("LH"))]].concat();
    let diagnosis = diagnosed(RUNNING, &[captured()], &steady);
    assert_eq!(
        (steps(&diagnosis).as_str(), cause(&diagnosis)),
        (
            "health send-0 known-answers longer-reply text-alone short-prompt filler again same-control predict",
            Some(FaultId::ReplyLoop)
        )
    );
}

#[test]
fn a_healthy_server_has_no_cause_and_one_that_was_not_measured_is_not_healthy() {
    let diagnosis = diagnosed(STARTED, &[page(), page()], &[]);
    assert_eq!(
        steps(&diagnosis),
        "health send-0 send-1 known-answers repeat repeat together trace sees-image isolation token-count prompt-length compare"
    );
    assert!(diagnosis.is_healthy() && diagnosis.cause.is_none() && diagnosis.fix.is_none());
    assert!(!diagnosed(STARTED, &[page()], &[("send-0", answered("H-H"))]).is_healthy());
    let down = diagnosed(RUNNING, &[page()], &[("health", answered("-"))]);
    assert!(steps(&down) == "health" && !down.is_healthy() && down.symptom.is_none());
}

#[test]
fn without_an_image_the_check_up_comes_first_and_a_pattern_that_garbles_is_followed_up() {
    let healthy = diagnosed(RUNNING, &[], &[]);
    assert!(
        healthy.is_healthy() && steps(&healthy).starts_with("health known-answers sees-image "),
        "{}",
        steps(&healthy)
    );
    let overflows = traced("HNH", ModelPart::Vision, "first");
    let diagnosis =
        diagnosed(STARTED, &[], &[("send-0", answered("HNH")), ("again", answered("HNH")), ("trace", overflows)]);
    assert!(steps(&diagnosis).ends_with(" send-0 trace promote"), "{}", steps(&diagnosis));
}

#[test]
fn late_in_the_budget_the_trace_comes_before_the_controls() {
    let slow = Stage { seconds: 400.0, ..answered("HGH") };
    assert!(steps(&diagnosed(STARTED, &[page()], &[("send-0", slow)])).starts_with("health send-0 trace"));
}

#[test]
fn damage_in_a_file_ends_the_run_before_any_server_unless_it_is_resumed() {
    let damage = vec![Damage::NonFinite { tensor: "blk.1.ffn_up.weight".into(), count: 3 }];
    let read = Stage { files: vec![FileCheck { damage, ..FileCheck::default() }], ..Stage::default() };
    let server = |_: &Diagnosis, task: &Task| match task {
        Task::ReadFiles => read.clone(),
        Task::Send { .. } => answered("HGH"),
        _ => answered("G"),
    };
    let mut fresh = begun(STARTED, &[page()]);
    fresh.setup.files = vec!["model.gguf".into()];
    let stopped = run(fresh.clone(), server);
    assert_eq!((steps(&stopped).as_str(), cause(&stopped)), ("read-files", Some(FaultId::DamagedFile)));
    assert!(!stopped.cause.as_ref().unwrap().likely && !stopped.is_healthy());

    let resumed = run(Diagnosis { resumed_at: Some(0), ..fresh }, server);
    assert!(steps(&resumed).starts_with("read-files health send-0") && resumed.cause.unwrap().likely);
}

#[test]
fn finite_gibberish_gets_no_remedy_for_an_overflow_and_is_never_put_down_to_poison() {
    let answers = [
        ("health", left_broken("G")),
        ("reset", left_broken("G")),
        ("send-0", left_broken("GGG")),
        ("text-alone", left_broken("G")),
    ];
    let diagnosis = diagnosed(RUNNING, &[page()], &answers);
    assert_eq!(
        (cause(&diagnosis), fix(&diagnosis)),
        (Some(FaultId::LanguageModel), Some(("no-flash-attention", false)))
    );
    assert_eq!(diagnosis.cause.unwrap().fault, FaultId::FiniteGarbage);
}

#[test]
fn a_wrong_answer_gets_only_the_controls_that_keep_the_question() {
    let wrong = [("send-0", answered("HWH")), ("again", answered("HWH")), ("resaved", answered("W"))];
    let diagnosis = diagnosed(RUNNING, &[page()], &wrong);
    assert_eq!(
        (steps(&diagnosis).as_str(), cause(&diagnosis)),
        ("health send-0 known-answers sees-image again resaved predict", None)
    );

    let answers = [("health", answered("W")), ("known-answers", found("W", FaultId::ExchangedColours))];
    assert_eq!(cause(&diagnosed(RUNNING, &[page()], &answers)), Some(FaultId::ExchangedColours));
}

#[test]
fn garbage_at_exactly_ollamas_context_is_likely_a_cut_prompt() {
    for (tokens, letters, expected) in
        [(4096, "HGH", Some(FaultId::CutPrompt)), (4095, "HGH", None), (4096, "HNH", Some(FaultId::F16Overflow))]
    {
        let mut sent = answered(letters);
        let attempt = sent.attempt.as_mut().unwrap();
        attempt.server.as_mut().unwrap().kind = Some(ServerKind::Ollama);
        attempt.steps[1].reply.as_mut().unwrap().prompt_tokens = Some(tokens);
        assert_eq!(cause(&diagnosed(RUNNING, &[page()], &[("send-0", sent), ("resaved", answered("G"))])), expected);
    }
}

proptest! {
    #[test]
    fn whatever_the_server_answers_it_ends_and_claims_no_more_than_it_saw(
        is_started: bool,
        own in prop::sample::subsequence(vec![page(), captured(), Suspect { images: 0, size: None, ..captured() }], 0..3),
        answers in prop::collection::vec(("[HHC][HCXNLTGW-][HHX]|[HHXTGW-]", 0..8), 100),
    ) {
        let mut answers = answers.into_iter();
        let diagnosis = run(begun(is_started, &own), |so_far, task| {
            let (letters, twist) = answers.next().unwrap();
            assert_eq!(next_task(&so_far.clone()).as_ref(), Some(task));
            assert!(*task == Task::Reset || so_far.stage(task).is_none(), "{task:?} again");
            assert!(is_started || !matches!(task, Task::Trace | Task::Fix { .. }));
            match (task, twist) {
                (Task::Predict | Task::Hunt, _) | (_, 0) => Stage::default(),
                (Task::Trace | Task::Fix { .. }, 1..5) if letters.len() == 3 => {
                    traced(&letters, ModelPart::Vision, ["", "a", "b", "c"][twist as usize - 1])
                }
                (Task::Check { .. }, 1) => found("X", FaultId::StaleImage),
                _ if !is_started && letters.ends_with(['X', 'T']) => left_broken(&letters),
                _ => answered(&letters),
            }
        });
        prop_assert!(diagnosis.symptom.is_some() || diagnosis.cause.is_none());
        prop_assert!(diagnosis.cause.is_some() || diagnosis.fix.is_none());
        prop_assert!(is_started || diagnosis.fix.iter().all(|fix| !fix.confirmed));
        let is_measured = diagnosis.cause.as_ref().is_some_and(|cause| cause.evidence == Evidence::Measured);
        prop_assert!(!is_measured || diagnosis.stage(&Task::Trace).is_some());
        let suspects_failed = |stage: &Stage| matches!(stage.task, Task::Send { .. }) && stage.passes() != Some(true);
        prop_assert!(!diagnosis.is_healthy() || !diagnosis.stages.iter().any(suspects_failed));
    }
}
