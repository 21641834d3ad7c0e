//! `vdiag hunt`, on a tiny tower.

use serde_json::Value;

use crate::support::server::Scripted;
use crate::support::{Sandbox, number};

const TOWER: &str = "hunt -m qwen --max-pixels 12544";

fn draws(sandbox: &Sandbox, candidate: &Value) -> Vec<u8> {
    let words = candidate["command"].as_array().unwrap()[1..].iter().map(|word| word.as_str().unwrap());
    sandbox.run(&Vec::from_iter(words).join(" ")).exits(0);
    sandbox.read("trigger.png")
}

#[test]
fn it_climbs_to_a_trigger_whose_line_draws_the_saved_image_and_confirms_it() {
    let sandbox = Sandbox::new();
    let hunt = |more: &str, status: i32| sandbox.run(&format!("{TOWER} --json -o out {more}")).exits(status).json();
    let (first, longer) =
        (hunt("--scale projector.1=1000 --tries 1", 0), hunt("--scale projector.1=1000 --tries 12", 0));
    let shares =
        Vec::from_iter(longer["candidates"].as_array().unwrap().iter().map(|candidate| number(&candidate["share"])));
    assert!(
        shares.len() == 12
            && shares.is_sorted_by(|a, b| a >= b)
            && shares[0] > 1.05 * number(&first["candidates"][0]["share"])
    );
    assert_eq!(draws(&sandbox, &longer["candidates"][0]), sandbox.read("out/closest.png"));

    let fault = format!("--scale projector.1={} --tries 12", 1030.0 / shares[0]);
    let found = hunt(&fault, 1);
    assert_eq!(draws(&sandbox, &found["candidates"][0]), sandbox.read("out/trigger.png"));
    for (settings, words) in [
        ("suspect=trigger.png", "Confirmed on"),
        ("", "Not confirmed"),
        ("suspect=trigger.png; fault=422", "Not confirmed"),
    ] {
        let server = Scripted::start(&sandbox, settings);
        sandbox.run(&format!("{TOWER} {fault} --url {}", server.address)).exits(1).says(words);
    }
    assert_eq!(hunt("--budget 0.001", 0)["tried"], 1);
}
