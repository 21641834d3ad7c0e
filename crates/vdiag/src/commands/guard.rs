//! `vdiag guard`

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use vdiag_guard::{Error, Guard, GuardOptions, Notice};
use vdiag_image::ImageFile;
use vdiag_probe::{ChatImage, ServerConfig, Timeouts};
use vdiag_process::Interrupt;
use vdiag_record::Record;
use vdiag_system::in_a_shell;

use crate::exit::{Failure, Status};
use crate::interrupt::Catch;
use crate::invocation::Invocation;
use crate::output::note;
use crate::run_folder::RunFolder;

const LOOKS_EVERY: Duration = Duration::from_millis(50);
const SAVES_EVERY: Duration = Duration::from_secs(2);
/// A save writes every incident again, so with many of them saves come more rarely.
const LATER_FOR_EACH_INCIDENT: Duration = Duration::from_millis(200);
const AFTER_HELP: &str = "Examples:
  vdiag guard --url 127.0.0.1:11434 --listen 127.0.0.1:11435
  vdiag guard --listen 8081 -- llama-server -m model.gguf --mmproj mmproj.gguf

It runs until Ctrl-C or SIGTERM, lets the open requests end, and exits with 0.";

/// Stand between your pipeline and a server: turn garbled replies into errors, heal the server, and save the request
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
#[command(group = clap::ArgGroup::new("a_server").args(["url", "command"]).multiple(true).required(true))]
pub struct Args {
    /// The address of a running server
    #[arg(long)]
    url: Option<String>,
    /// A server to start, and to start again when it is broken. vdiag gives llama-server and `ollama serve` a port, and
    /// fills in {port} for others
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    /// Where clients connect. A port alone is on loopback
    #[arg(long, value_name = "[HOST:]PORT", default_value = "127.0.0.1:11435", value_parser = address)]
    listen: SocketAddr,
    /// A shell command that clears a running server. Ollama, llama-server and LM Studio need none
    #[arg(long, value_name = "COMMAND", conflicts_with = "command")]
    reset: Option<String>,
    /// Only record failures. Nothing is held back, refused, sent again or reset
    #[arg(long)]
    observe: bool,
    /// An image that the model handles well, to test the server with [default: a red circle]
    #[arg(long, value_name = "IMAGE")]
    good: Option<PathBuf>,
    /// How long the server may be silent on a request before it counts as stalled
    #[arg(long, value_name = "SECONDS", default_value = "600", value_parser = Timeouts::parse_seconds)]
    timeout: Duration,
    /// How long the server may take to be ready after a start or a reset
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = Timeouts::parse_seconds)]
    startup_timeout: Duration,
    /// The most resets in a minute. Requests wait for the next one
    #[arg(long, value_name = "N", default_value = "30", value_parser = clap::value_parser!(u32).range(1..))]
    max_resets: u32,
    /// The most that saved requests may take. The oldest are deleted first
    #[arg(long, value_name = "MIB", default_value = "1024")]
    keep: u32,
    /// Where to save the journal, the report and incidents/ [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim_start_matches("http://").trim_end_matches('/');
    let on_loopback = text.trim_start_matches(':').parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    let resolved = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    on_loopback.or_else(resolved).ok_or("write it as a port, or as in 127.0.0.1:11435")
}

impl Args {
    fn server(&self) -> Result<ServerConfig, Failure> {
        let mut server = ServerConfig {
            url: self.url.clone().unwrap_or_default(),
            folder: ".".into(),
            reset: self.reset.iter().map(|line| in_a_shell(line)).collect(),
            timeouts: Timeouts { startup: self.startup_timeout, first_token: self.timeout, reply: self.timeout },
            ..ServerConfig::default()
        };
        if let Some(program) = self.command.first() {
            server.start_with(&self.command).map_err(Failure::bad_input)?;
            if server.url.is_empty() {
                return Err(Failure::bad_input(format!(
                    "vdiag does not know where {program} listens. Put {{port}} where the command takes its port, or give --url"
                )));
            }
        }
        server.check().map_err(Failure::bad_input)?;
        Ok(server)
    }

    fn good(&self) -> Result<Option<ChatImage>, Failure> {
        let read = |path: &PathBuf| {
            let image = ImageFile::read(path).and_then(|file| ChatImage::new("the good image", &file));
            image.map_err(|error| Failure::bad_file(path, error))
        };
        self.good.as_ref().map(read).transpose()
    }
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let (server, good) = (args.server()?, args.good()?);
    let folder = RunFolder::create(args.out.as_deref(), "guard")?;
    let mut options = GuardOptions::new(folder.path());
    (options.server, options.good, options.listen, options.observes) = (server, good, args.listen, args.observe);
    (options.resets_per_minute, options.evidence_bytes) = (args.max_resets as usize, u64::from(args.keep) << 20);
    options.command = invocation.command.clone();

    let interrupt = Interrupt::default();
    let catch = Catch::new(&interrupt)?;
    let guard = Guard::start(&options, &interrupt).map_err(|error| match error {
        Error::Server(_) if interrupt.is_raised() => Failure::interrupted("the server was stopped"),
        Error::Server(_) => {
            Failure::could_not_test(format!("{error}; its log is in {}", folder.path().join("logs").display()))
        }
        _ => Failure::bad_input(error),
    })?;
    let run = guard.record();
    note(&format!("Listening on http://{} for {}. Incidents go to {}.", run.listen, run.url, folder.path().display()));
    if args.reset.is_none() && args.command.is_empty() && !args.observe {
        note(
            "The guard heals Ollama, llama-server, LM Studio and vLLM through their APIs. Any other server, and one that \
             has crashed, needs --reset COMMAND, or gives 503 until you restart it.",
        );
    }
    if !args.listen.ip().is_loopback() {
        note("warning: other machines can reach this address, and the guard has no TLS or login of its own.");
    }

    let mut watcher = Watcher { guard: &guard, folder: &folder, invocation, saved: None };
    watcher.watch_until(|| interrupt.is_raised());
    // A second signal ends it at once.
    drop(catch);
    guard.drain();
    note("Waiting for the open requests to end.");
    watcher.watch_until(|| guard.is_drained());
    let mut run = guard.record();
    let saved = Record::Guard(run.clone());
    // The next command is pasted here, and not in the run's folder.
    for file in run.incidents.iter_mut().flat_map(|incident| &mut incident.file) {
        *file = folder.path().join(&file).display().to_string();
    }
    folder.conclude_showing(&saved, &Record::Guard(run), invocation).map(|()| Status::NothingFound)
}

struct Watcher<'a> {
    guard: &'a Guard,
    folder: &'a RunFolder,
    invocation: &'a Invocation,
    /// When the next save is due, and how many requests the saved result has.
    saved: Option<(Instant, u64)>,
}

impl Watcher<'_> {
    fn watch_until(&mut self, is_over: impl Fn() -> bool) {
        while !is_over() {
            self.save_if_due();
            self.guard.next_notice(LOOKS_EVERY).into_iter().for_each(|notice| self.show(notice));
        }
        std::iter::from_fn(|| self.guard.next_notice(Duration::ZERO)).for_each(|notice| self.show(notice));
    }

    fn show(&self, notice: Notice) {
        match notice {
            Notice::Incident(incident) => note(&self.invocation.terminal().incident(&incident, self.folder.path())),
            Notice::Warning(warning) => note(&format!("warning: {warning}")),
        }
    }

    /// A full disk must not end the proxy.
    fn save_if_due(&mut self) {
        if self.saved.is_some_and(|(due, _)| Instant::now() < due) {
            return;
        }
        let run = self.guard.record();
        let requests = run.counts.values().sum();
        let pause = SAVES_EVERY.max(LATER_FOR_EACH_INCIDENT * run.incidents.len() as u32);
        if self.saved.is_none_or(|(_, saved)| saved != requests)
            && let Err(failure) = self.folder.save(&Record::Guard(run))
        {
            note(&format!("warning: {}", failure.message));
        }
        self.saved = Some((Instant::now() + pause, requests));
    }
}
