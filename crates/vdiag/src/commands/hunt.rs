//! `vdiag hunt`

use std::path::PathBuf;
use std::time::Duration;

use vdiag_experiment::{HuntEvent, RunOptions, Tester, find_trigger, predict_for_server};
use vdiag_predict::Budget;
use vdiag_probe::Timeouts;
use vdiag_process::Interrupt;
use vdiag_record::{Reading, Record, Verdict};

use super::address_args::{AddressArgs, with_any_address};
use super::model_name::NamedModel;
use super::tower_args::{SessionArgs, open_session};
use crate::exit::{self, Failure, Status};
use crate::interrupt::Catch;
use crate::invocation::Invocation;
use crate::notices::Notices;
use crate::output::{self, note};
use crate::run_folder::RunFolder;

/// Find a pattern that overflows a model, to share in place of a private image. A server can confirm it
#[derive(clap::Args)]
#[command(after_help = format!("Example: vdiag hunt --model mmproj.gguf --url 127.0.0.1:8080\n\n{}", exit::HELP))]
#[command(mut_group("any_server", with_any_address))]
pub struct Args {
    /// How long to search. The pattern at work is finished
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = Timeouts::parse_seconds)]
    budget: Duration,
    /// Stop after this many patterns
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    tries: Option<u32>,
    /// Stop at an overflow that reaches this fraction of the ceiling
    #[arg(long, value_name = "SHARE", default_value_t = 1.1)]
    enough: f32,
    /// Where to save the PNG, result.json and report.html [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    tower: SessionArgs,
    #[command(flatten)]
    server: AddressArgs,
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let mut tower = args.tower.options()?;
    let model = NamedModel::of(args.tower.source.model.as_deref(), args.tower.source.served_model.as_deref());
    let probe = args.server.probe(model.served.as_ref());
    if let Some(probe) = probe.as_ref().filter(|_| model.weights.is_none() && args.tower.source.model.is_some()) {
        // `-m` is a name on the server, so the server must say where the weights are.
        tower.model = model.served.filter(|_| probe.server.url.is_empty()).map(|name| format!("ollama:{name}"));
        if tower.model.is_none() {
            predict_for_server(&probe.server, &mut tower)?.iter().for_each(|sentence| note(sentence));
        }
    }
    tower.device.gpu_is_shared = probe.is_some();
    let session = open_session(&tower)?;
    let interrupt = Interrupt::default();
    let _catch = Catch::new(&interrupt)?;
    let mut notices = Notices::new(&interrupt);
    let mut server = probe.map(|probe| Tester::on_server(&probe, &interrupt)).transpose()?;
    let folder = RunFolder::create(args.out.as_deref(), "hunt")?;

    let mut options = RunOptions::new(folder.path());
    options.command = invocation.command.clone();
    options.interrupt = interrupt.clone();
    let budget = Budget { time: args.budget, tries: args.tries.map(|tries| tries as usize), enough: args.enough };
    let (result, pixels) = find_trigger(&session, budget, server.as_mut(), &options, &mut |event| match event {
        HuntEvent::Candidate(candidate) => note(&output::terminal().candidate(candidate)),
        HuntEvent::Activity(activity) => notices.show(&activity),
    })?;

    let best = &result.candidates[result.best.unwrap_or(0)];
    let reading = best.observed.as_ref().map(|attempt| attempt.reading);
    let is_untested = matches!(reading, Some(Reading::NotMeasured | Reading::BrokenFromTheStart));
    let is_found = best.risk.verdict == Some(Verdict::Overflows) || best.is_confirmed();
    let status = Status::of(is_found, is_untested || best.risk.verdict.is_none());
    let file = result.file.clone().unwrap_or_default();
    folder.write_image(&file, &pixels)?;
    folder.conclude(&Record::Hunt(result), invocation)?;
    note(&format!("Image: {}", folder.path().join(file).display()));
    Ok(if interrupt.is_raised() { Status::Interrupted } else { status })
}
