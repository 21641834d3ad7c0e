//! A server against another one, a saved run, or the reference cell of a matrix.

use serde_json::json;

use crate::compare::on_a_new_server;
use crate::diagnose::result;
use crate::support::server::{Scripted, patterns, program};
use crate::support::{Ran, Sandbox};

const SOUND: &str = "odds=true; kind=llama-server";

fn against(own: &str, other: &str, job: &str) -> Ran {
    let sandbox = Sandbox::new();
    let [own, other] = [own, other].map(|settings| Scripted::start(&sandbox, &format!("{SOUND}; {settings}")));
    sandbox.run(&format!("{job} --url {} --against-url {}", own.address, other.address))
}

#[test]
fn a_distance_blames_only_the_same_weights_with_the_same_prompts() {
    let wrong = "wrong_unless=--never";
    against("", "fails_on=Oslo", "compare").exits(125).says("The reference did not answer train");
    against("", "say=It is green and red, near a lighthouse between Oslo and Paris,", "compare")
        .exits(125)
        .says("stop strings");
    against("", "", "compare").exits(0).says("The server agrees with http://127.0.0.1");
    against(wrong, "", "compare").exits(1).says("by more than noise explains");
    against(wrong, "kind=ollama", "compare")
        .exits(125)
        .says("Nothing shows that the two have the same weights")
        .says("got 5 of 5 right");
    against(wrong, "prompt_tokens=40", "compare")
        .exits(1)
        .says("your server counts 50 tokens for bicycle, and the reference 40");
    against(wrong, "kind=vllm; prompt_tokens=40", "compare").exits(125).says("The two see different prompts");
    against("say=I do not know.", "kind=ollama", "compare")
        .exits(1)
        .says("gets known answers right that your server gets wrong");
    against("no_logprobs=true; say=Green, red, Oslo, Paris and a lighthouse.", "", "compare")
        .exits(125)
        .says("Different texts show little");
}

#[test]
fn a_diagnosis_takes_a_reference_too() {
    against("wrong_unless=--never", "", "diagnose --prompt Hello")
        .exits(1)
        .says("the server differs from its reference");
    against("", "", "diagnose --prompt Hello").exits(0);
    against("", "garbles_unless=--never", "diagnose --prompt Hello").exits(125).says("it is no measure of yours");

    // The setting is a fault of its own, and the server is unlike the reference without it too.
    let sandbox = Sandbox::new();
    for (reference, says) in [("off_by=0", "the fix is confirmed"), ("off_by=-0.18", "the fix is not confirmed")] {
        let other = Scripted::start(&sandbox, &format!("{SOUND}; wrong_unless=--never; {reference}"));
        let job = format!("diagnose --prompt Hello --against-url {}", other.address);
        on_a_new_server(&sandbox, &job, "wrong_unless=-fa off", "").exits(1).says(says);
    }
    against("", "key=another-secret", "diagnose --prompt Hello").exits(125);
}

#[test]
fn each_server_gets_only_its_own_key_and_no_result_has_one() {
    let sandbox = Sandbox::new();
    let own = Scripted::start(&sandbox, &format!("{SOUND}; key=first-secret"));
    let other = Scripted::start(&sandbox, &format!("{SOUND}; key=first-secret"));
    let mut command = sandbox.command(&format!("compare --url {} --against-url {} -o out", own.address, other.address));
    Ran::of(command.env("VDIAG_API_KEY", "first-secret")).exits(125).says("wants");
    Ran::of(command.env("VDIAG_AGAINST_API_KEY", "first-secret")).exits(0);

    let line = format!("{} port={{port}} odds=true kind=llama-server --api-key second-secret", program().display());
    Ran::of(command.args(["--against-command", &line])).exits(0);
    assert!(!String::from_utf8(sandbox.read("out/result.json")).unwrap().contains("-secret"));
}

#[test]
fn a_saved_run_stands_for_its_server() {
    let sandbox = Sandbox::new();
    let server = Scripted::start(&sandbox, SOUND);
    sandbox
        .run(&format!("compare page.png --url {} -o before", server.address))
        .exits(125)
        .says("--against-run before");
    drop(server);
    on_a_new_server(&sandbox, "compare page.png --against-run before", "", "")
        .exits(0)
        .says("agrees with the saved run before");
    let upgraded = "wrong_unless=--never; images_only=true";
    on_a_new_server(&sandbox, "compare page.png --against-run before", upgraded, "")
        .exits(1)
        .says("furthest apart: page.png");
    sandbox.run("report out --format junit").says("<failure");
    on_a_new_server(&sandbox, "compare --against-run before", upgraded, "").exits(0).says("not given now");
    on_a_new_server(&sandbox, "compare a.png --against-run before", "", "").fails(2, "it has no reply to a.png");

    sandbox.run("compare --url 127.0.0.1:1 --against-run before -o before").fails(2, "over its own reference");
    sandbox.write("redacted/result.json", sandbox.run("report before --redact --json").stdout);
    on_a_new_server(&sandbox, "compare --against-run redacted", "", "").fails(2, "holds no replies");
}

#[test]
fn bad_input_is_refused_before_anything_starts() {
    let sandbox = Sandbox::new();
    sandbox.write("embedding.json", json!({"input": "Hello"}).to_string());
    sandbox.run("activations a.png -m smol -o tower");
    for (arguments, error) in [
        ("embedding.json", "only replies in text can be compared"),
        ("--against-run tower", "holds no comparison"),
        ("--against-run nowhere", "nowhere"),
        ("--against-command 'open", "quote that is not closed"),
        ("--against-command A=1", "names no program"),
        ("--against-command unknown", "does not know where unknown listens"),
        ("--against-served-model eye", "needs --against-url"),
        ("--sequence once", "takes no --sequence"),
    ] {
        on_a_new_server(&sandbox, &format!("compare {arguments}"), "", "").fails(2, error);
    }
    assert!(!sandbox.path("pids").exists());
}

pub fn matrix(reference: &str, sequence: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let start =
        json!([program(), "port={port}", "odds=true", "kind=llama-server", "wrong_unless=--never", "off_by={release}"]);
    let file = format!(
        "reference = {reference}\n{sequence}\naxes.release = ['0.001', '0.002', '0.2', '0.21']\n\
         [server]\nurl = '127.0.0.1:{{port}}'\nstart = {start}\n"
    );
    sandbox.write("matrix.toml", file);
    sandbox
}

#[test]
fn the_cells_of_a_matrix_are_held_to_a_reference_cell() {
    let sandbox = matrix("{ release = '0.002' }", "images.suspect = 'page.png'");
    sandbox.run("matrix matrix.toml -o out").exits(1).says("it differs from the reference, 0.002");
    assert_eq!(patterns(&result(&sandbox)), ["HHH", "HHH", "HXH", "HXH"]);
    let starts = sandbox.read("pids");
    sandbox.run("matrix matrix.toml --resume out").exits(1);
    assert_eq!(sandbox.read("pids"), starts);

    for (reference, sequence, error) in [
        ("{ releas = '0.2' }", "sequence = ['text']", "did you mean"),
        ("{ release = '7' }", "sequence = ['text']", "no cell has release = 7"),
        ("'0.2'", "sequence = 'sees-image'", "a fixed sequence"),
    ] {
        matrix(reference, sequence).run("matrix matrix.toml").fails(2, error);
    }
}

#[test]
fn one_search_finds_the_release_that_changed_the_answer() {
    let sandbox = matrix("'0.001'", "sequence = ['text']");
    sandbox.run("bisect axis matrix.toml --axis release -o out").exits(1);
    assert_eq!(
        result(&sandbox)["boundaries"],
        json!([{"before": "0.002", "after": "0.2", "becomes": "bad", "open": 0}])
    );
}
