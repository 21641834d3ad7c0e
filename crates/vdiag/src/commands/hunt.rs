//! `vdiag hunt`

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use vdiag_experiment::{Budget, Tester, hunt};
use vdiag_image::encode;
use vdiag_probe::Timeouts;
use vdiag_record::{Candidate, Hunt, Reading, Record, Verdict};

use super::bench_args::BenchArgs;
use super::drive::catch_interrupt;
use super::server_args::ServerArgs;
use crate::exit::{self, Failure, Status};
use crate::output::{self, note};
use crate::run_folder::{RunFolder, origin};

/// Find a pattern that overflows a model, to share in place of a private image
#[derive(clap::Args)]
#[command(after_help = format!("Example: vdiag hunt --model mmproj.gguf --url 127.0.0.1:8080\n\n{}", exit::HELP))]
pub struct Args {
    /// How long to search. The pattern at work is finished
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = Timeouts::parse_seconds)]
    budget: Duration,
    /// Stop after this many patterns
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    tries: Option<u32>,
    /// Stop at an overflow that reaches this share of the ceiling
    #[arg(long, value_name = "SHARE", default_value_t = 1.1)]
    enough: f32,
    /// A server to confirm the best on. It may be left failing
    #[arg(long)]
    url: Option<String>,
    /// The model's name on the server [default: its only one]
    #[arg(long, value_name = "NAME", requires = "url")]
    served_model: Option<String>,
    /// Where to save the PNG, result.json and report.html [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    tower: BenchArgs,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let (started, bench) = (Timestamp::now(), args.tower.open(args.tower.find()?)?);
    let (interrupt, mut notify) = (catch_interrupt()?, |_: vdiag_experiment::Event| {});
    let probe = args.url.as_ref().map(|url| args.server.probe(url, args.served_model.as_ref()));
    let mut server = probe.as_ref().map(|probe| Tester::on_server(probe, &interrupt, &mut notify)).transpose()?;
    let (folder, mut origin) = (RunFolder::create(args.out.as_deref(), "hunt", started)?, origin(started));
    probe.iter().for_each(|probe| origin.command.iter_mut().for_each(|word| *word = probe.hide_secrets(word)));

    let mut budget = Budget::default();
    (budget.time, budget.tries, budget.enough) = (args.budget, args.tries.map(|tries| tries as usize), args.enough);
    let mut on_try = |candidate: &Candidate| note(&output::terminal().candidate(candidate));
    let (result, pixels) = hunt(&bench, budget, server.as_mut(), &interrupt, &mut on_try)?;

    let best = &result.candidates[result.best.unwrap_or(0)];
    let reading = best.observed.as_ref().map(|attempt| attempt.reading);
    let is_untested = matches!(reading, Some(Reading::NotMeasured | Reading::BrokenFromTheStart));
    let is_found = best.risk.verdict == Some(Verdict::Overflows) || best.is_confirmed();
    let status = Status::of(is_found, is_untested || best.risk.verdict.is_none());
    let file = if is_found { "trigger.png" } else { "closest.png" };
    folder.write(file, &encode(&pixels, Path::new(file)).map_err(Failure::could_not_test)?)?;
    folder.conclude(&Record::Hunt(Hunt { origin, file: Some(file.into()), ..result }), json)?;
    note(&format!("Image: {}", folder.path().join(file).display()));
    Ok(if interrupt.is_raised() { Status::Interrupted } else { status })
}
