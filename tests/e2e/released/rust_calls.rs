//! A program written against the release gets the answers that the commands give. Its items are now wrappers.
#![allow(deprecated)]

use std::collections::BTreeMap;

use vdiag_checkpoint::{Hub, Stored};
use vdiag_experiment::{
    Bench, Budget, Choice, Effort, Error, Plan, Scanner, Search, Shard, Span, Tester, hunt, repair,
};
use vdiag_image::ImageFile;
use vdiag_probe::{Client, Interrupt, Manner, Question, Timeouts};
use vdiag_record::{Answer, Bisect, Outcome};
use vdiag_tower::{Architecture, Engine, Model, Options};

use super::{released, with_inputs};
use crate::support::server::{Scripted, chats};
use crate::support::text;

#[test]
fn a_bench_scans_hunts_searches_and_repairs() {
    let sandbox = with_inputs();
    let tower = Model::find(text(&sandbox.path("hot.gguf")), &Hub::from_env()).unwrap().load(&mut |_, _| {}).unwrap();
    let mut choice = Choice::default();
    choice.emulate = Some(Architecture::Ampere);
    let mut options = Options::default();
    options.engine = Some(Engine::find("llama.cpp-b9222").unwrap());
    let bench = Bench::new(tower, choice.open().unwrap(), options).unwrap();
    let images = [("a.png".to_owned(), ImageFile::read(&sandbox.path("a.png")).unwrap())];

    let mut scanner = Scanner::new(&bench, &sandbox.path("pages"), Shard::WHOLE, &sandbox.path(""), false).unwrap();
    while scanner.step().unwrap().is_some() {}
    assert_eq!(scanner.result().key, released("scan")["key"]);
    assert_eq!(serde_json::json!(scanner.result().counts), released("scan")["counts"]);

    let mut budget = Budget::default();
    budget.tries = Some(1);
    let (hunted, _) = hunt(&bench, budget, None, &Interrupt::default(), &mut |_| {}).unwrap();
    assert_eq!(serde_json::json!(hunted.candidates[0].command), released("hunt")["candidates"][0]["command"]);

    let layers = Search::new(Bisect::default(), Effort::default(), &mut |_| Ok(())).layers(&bench, &images).unwrap();
    assert_eq!(serde_json::json!(layers.promote), released("bisect-layers")["promote"]);
    let sides = Span::new(30, 33, 1).unwrap();
    let sizes = Search::new(Bisect::default(), Effort::default(), &mut |_| Ok(()))
        .size(&mut Tester::on_tower(&bench, &mut |_| {}), &images[0].1, sides)
        .unwrap();
    assert!(sizes.complete && sizes.trials.iter().all(|trial| trial.answer == Answer::Bad));
    assert_eq!(sizes.key, released("bisect-size")["key"]);

    let repaired = repair(&bench, &images, Stored::F32, &sandbox.path("fixed.gguf"), &mut |_, _| {}).unwrap();
    assert_eq!(serde_json::json!(repaired.tensors), released("repair")["tensors"]);
    let unwritable = repair(&bench, &images, Stored::F32, &sandbox.path("no/fixed.gguf"), &mut |_, _| {});
    assert!(matches!(unwritable, Err(Error::File { .. })));
    choice.cublas = Some("lib".into());
    assert!(matches!(choice.open(), Err(Error::Invalid(_))));
}

#[test]
fn a_client_is_asked_questions_and_a_plan_is_rehearsed() {
    let sandbox = with_inputs();
    let server = Scripted::start(&sandbox, "");
    let url = server.address.parse().unwrap();
    let mut client =
        Client::connect(&url, None, None, Timeouts::default(), &Interrupt::default(), &mut || Ok(false)).unwrap();
    client.choose_model(None).unwrap();
    let page = sandbox.read("page.png");
    let question =
        Question { prompt: "What?", image: Some(&page), pixels: 9, max_tokens: 7, options: &BTreeMap::new() };
    let exchange = client.ask(&question);
    assert!(exchange.judgement.outcome == Outcome::GlyphRun && exchange.pieces > 0);

    let mut manner = Manner::default();
    manner.text_before = Some("First".into());
    manner.image_url = Some("http://127.0.0.1/a.png".into());
    client.ask_in(&manner, &question);
    let parts = serde_json::json!([
        {"type": "text", "text": "First"},
        {"type": "image_url", "image_url": {"url": "http://127.0.0.1/a.png"}},
        {"type": "text", "text": "What?"},
    ]);
    assert_eq!(chats(&sandbox)[1]["messages"][0]["content"], parts);

    let plan = Plan::read(&sandbox.path("not-started.toml")).unwrap();
    let cell = plan.rehearse().next().unwrap();
    assert_eq!(cell.commands, [("reset", vec!["/bin/echo".into(), "reset".into()])]);
    assert_eq!(cell.steps.iter().map(|step| step.name.as_str()).collect::<Vec<_>>(), ["good", "suspect", "text"]);
}
