//! `vdiag scan`

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use vdiag_experiment::{Activity, Probe, RunOptions, TraceOptions, scan_server};
use vdiag_image::Document;
use vdiag_predict::{Event, ScanOptions, Shard, TowerOptions, TowerSession, ranked_rows};
use vdiag_record::{Counts, Record, Scan, Scanned};
use vdiag_report::ScanCsv;
use vdiag_tower::Engine;

use super::address_args::{AddressArgs, with_any_address};
use super::model_name::served_name;
use super::page_args::PageArgs;
use super::tower_args::{SessionArgs, open_session};
use crate::exit::{self, Failure, Status};
use crate::interrupt::Catch;
use crate::invocation::Invocation;
use crate::notices::Notices;
use crate::output::note;
use crate::progress::Progress;
use crate::run_folder::{RunFolder, read_resumed};

const EXAMPLES: &str = "Examples:
  vdiag scan pages/ --model ollama:qwen2.5vl:3b
  vdiag scan pages/ --for-server 127.0.0.1:11434 --served-model qwen2.5vl:3b
  vdiag scan pages/ --url 127.0.0.1:11434 --served-model qwen2.5vl:3b
  vdiag scan pages/ -- llama-server -m model.gguf --mmproj mmproj.gguf";

/// Screen every image and page in a folder: with a model's tower, or on a real server
#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\n{}", exit::HELP))]
#[command(mut_group("a_server", |group| group.conflicts_with_all(["for_server", "engine", "scale", "max_pixels", "no_split", "exact", "cublas"])))]
#[command(mut_group("any_server", with_any_address))]
#[command(mut_arg("sequence", |arg| arg.hide(true)))]
pub struct Args {
    /// The folder, with those below it, or one PDF or TIFF file
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Take only the Ith of N parts, counted from 1. `vdiag report` merges them
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Go on with the scan saved in this folder, or start one there
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    resume: Option<PathBuf>,
    /// Where to save result.json, report.html and images.csv [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    tower: SessionArgs,
    #[command(flatten, next_help_heading = "Server")]
    server: AddressArgs,
    #[command(flatten)]
    pages: PageArgs,
}

enum Target {
    Tower(Box<TowerSession>),
    Server(Box<Probe>),
}

impl Args {
    /// `None` if no server is named. With one, --model is its name there, and --emulate is as for `trace`.
    fn probe(&self, tower: &TowerOptions) -> Result<Option<Probe>, Failure> {
        let Some(mut probe) = self.server.probe(self.tower.source.served_model.as_ref()) else { return Ok(None) };
        if probe.requests.sequence.is_some() {
            return Err(Failure::bad_input("a scan chooses its own requests, so it takes no --sequence"));
        }
        probe.server.model = probe.server.model.or(tower.model.as_deref().map(served_name));
        probe.requests.resolution = self.pages.resolution();
        if !probe.command.is_empty() || tower.device.emulate.is_some() {
            probe.trace.insert(TraceOptions::default()).emulate = tower.device.emulate;
        }
        Ok(Some(probe))
    }
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let whole_file = args.folder.to_str().and_then(|name| name.rsplit_once('#')).map(|(file, _)| Path::new(file));
    if !args.folder.exists() && whole_file.is_some_and(Path::is_file) {
        let reason = "a scan takes whole files; `vdiag activations` and `vdiag probe` take one page";
        return Err(Failure::bad_file(&args.folder, reason));
    } else if !args.folder.exists() {
        return Err(Failure::bad_file(&args.folder, "no such folder"));
    } else if !args.folder.is_dir()
        && !Document::read(&args.folder).map_err(|error| Failure::bad_file(&args.folder, error))?.has_pages()
    {
        return Err(Failure::bad_file(&args.folder, "this is no folder; `vdiag activations` takes files"));
    }
    let mut tower = args.tower.options()?;
    // A later release may have another newest profile than the scan was begun with.
    let saved = args.resume.as_deref().and_then(saved_engine).filter(|saved| args.tower.source.allows(saved.name()));
    tower.engines = saved.map_or(tower.engines, |saved| vec![saved]);
    let target = match args.probe(&tower)? {
        Some(probe) => Target::Server(probe.into()),
        None => Target::Tower(open_session(&tower)?.into()),
    };
    let folder = RunFolder::resume(args.out.as_deref(), args.resume.as_deref(), "scan")?;
    let mut options = ScanOptions::new(&args.folder, folder.path());
    options.resolution = args.pages.resolution();
    options.shard = args.shard.unwrap_or(Shard::WHOLE);
    options.resume = args.resume.is_some();
    let command: Vec<String> = match &target {
        Target::Server(probe) => probe.secrets().hide_in_words(&invocation.command),
        Target::Tower(_) => invocation.command.clone(),
    };
    let with_command = |mut result: Scan| {
        result.origin.command = command.clone();
        Record::Scan(result)
    };

    let mut progress: Option<Progress> = None;
    let mut saved = Ok(());
    let mut notify = |event: Event| {
        // The clock starts only once the journal of an earlier run has been read.
        let progress = progress.get_or_insert_with(|| Progress::new(0.0));
        match event {
            Event::Scan(result) => saved = folder.save(&with_command(result.clone())),
            Event::Progress { task, done } => {
                progress.set_task(task);
                progress.set(done);
            }
            _ => {}
        }
        if saved.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let outcome = match &target {
        Target::Tower(session) => vdiag_predict::scan(&**session, &options, &mut notify).map_err(Failure::from),
        Target::Server(probe) => {
            let run = RunOptions::new(folder.path());
            let _catch = Catch::new(&run.interrupt)?;
            let mut notices = Notices::new(&run.interrupt);
            scan_server(probe, &options, tower.run.margin, &run, &mut notify, &mut |event| {
                notices.show(&Activity::Server(event))
            })
            .map_err(Failure::from)
        }
    };
    drop(progress);
    saved?;
    let result = outcome?;

    let Counts { overflows, not_measured, failed, .. } = result.counts;
    // A shard may be empty by chance. A whole folder without an image is a mistake.
    let is_a_mistake = result.is_empty() && !vdiag_predict::has_pictures(&args.folder);
    if is_a_mistake {
        note(&format!("warning: there is no image anywhere below {}.", args.folder.display()));
    }
    let is_left_running = result.server.as_ref().is_some_and(|server| server.left_running);
    let status = Status::of(overflows + failed > 0, not_measured > 0 || is_a_mistake || is_left_running);
    folder.spare_earlier_result()?;
    folder.stream("images.csv", |file| write_csv(&result, &[folder.path().into()], file, &mut |row| row))?;
    folder.conclude(&with_command(result), invocation).map(|()| status)
}

fn saved_engine(folder: &Path) -> Option<Engine> {
    let (_, Some(Record::Scan(scan))) = read_resumed(Some(folder)).ok()? else { return None };
    let engine = scan.tower.engine.filter(|engine| engine.profile.is_none())?;
    Engine::find(&engine.name).ok()
}

/// Every image of `scan`, whose shards are in `folders`, the worst first.
pub fn write_csv(
    scan: &Scan,
    folders: &[PathBuf],
    out: impl Write,
    shown: &mut dyn FnMut(Scanned) -> Scanned,
) -> io::Result<()> {
    let mut csv = ScanCsv::of(scan, out)?;
    ranked_rows(folders, &mut |row| csv.add(&shown(row)))?;
    csv.finish()
}
