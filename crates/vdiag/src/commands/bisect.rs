//! `vdiag bisect`

use std::path::{Path, PathBuf};

use clap::{Subcommand, value_parser};
use jiff::Timestamp;
use vdiag_experiment::{Bench, Effort, Error, Event, Experiment, Follow, Plan, Probe, Search, Span, Tester};
use vdiag_image::{ImageFile, encode};
use vdiag_probe::Interrupt;
use vdiag_record::{Answer, Bisect, Record};

use super::bench_args::BenchArgs;
use super::drive::catch_interrupt;
use super::model_args::Input;
use super::server_args::ServerArgs;
use crate::exit::{self, Failure, Status};
use crate::output::{self, note};
use crate::run_folder::{RunFolder, origin, read_result};

const REDUCED: &str = "reduced.png";
/// A sweep without a --step has about this many points.
const SWEPT: u32 = 64;

/// Narrow a failure down to a release, a size, a prompt length, a region or a set of GEMMs
#[derive(clap::Args)]
#[command(after_help = format!("Example: vdiag bisect size page.png --url 127.0.0.1:8080\n\n{}", exit::HELP))]
pub struct Args {
    #[command(subcommand)]
    subject: Subject,
    /// What counts as bad: an outcome such as glyph-run or hang, sticky, or any [default: what the failing end does]
    #[arg(long = "match", global = true, value_name = "OUTCOME", help_heading = "Search")]
    follow: Option<Follow>,
    /// Try every point. For sizes and prompts, --step says how many there are
    #[arg(long, global = true, help_heading = "Search")]
    all: bool,
    /// How many evenly spread points to try besides, since a fault may come and go
    #[arg(long, global = true, value_name = "N", default_value_t = 7, help_heading = "Search")]
    samples: usize,
    /// How often a server is asked on each side of a boundary
    #[arg(long, global = true, value_name = "N", default_value_t = 2, value_parser = value_parser!(u8).range(1..), help_heading = "Search")]
    repeats: u8,
    /// Go on with the search saved in this folder
    #[arg(long, global = true, value_name = "DIR", help_heading = "Search")]
    resume: Option<PathBuf>,
    /// Where to save result.json and report.html [default: a new folder under reports/]
    #[arg(long, short, global = true, value_name = "DIR", help_heading = "Search")]
    out: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Subject {
    /// Where along an ordered axis of a matrix, such as releases, the behaviour changes
    #[command(after_help = "Example: vdiag bisect axis matrix.toml --axis release")]
    Axis {
        /// The matrix, in TOML
        file: PathBuf,
        /// The axis. Its values are taken in the file's order
        #[arg(long, value_name = "NAME")]
        axis: String,
        /// Hold another axis at one value. May be repeated
        #[arg(long = "where", value_name = "NAME=VALUE", value_parser = setting)]
        fixed: Vec<(String, String)>,
    },
    /// The sizes at which an image fails, and the largest that is safe to send
    #[command(after_help = "Example: vdiag bisect size page.png --url 127.0.0.1:8080")]
    Size {
        image: PathBuf,
        /// The least length of the longer side, in pixels
        #[arg(long, value_name = "PIXELS", default_value_t = 64, value_parser = value_parser!(u32).range(1..))]
        from: u32,
        /// The greatest [default: the image's own]
        #[arg(long, value_name = "PIXELS")]
        to: Option<u32>,
        /// The distance between points [default: 1, or with --all a 64th of the range]
        #[arg(long, value_name = "PIXELS", value_parser = value_parser!(u32).range(1..))]
        step: Option<u32>,
        #[command(flatten)]
        target: Target,
    },
    /// The prompt length at which a request hangs or fails
    #[command(after_help = "Example: vdiag bisect prompt page.png --url 127.0.0.1:8080 --to 2000")]
    Prompt {
        /// The image to send with it [default: a red circle]
        image: Option<PathBuf>,
        /// The fewest words of filler before the prompt
        #[arg(long, value_name = "WORDS", default_value_t = 0)]
        from: u32,
        /// The most
        #[arg(long, value_name = "WORDS", default_value_t = 2048, value_parser = value_parser!(u32).range(1..=1_000_000))]
        to: u32,
        /// The distance between points [default: 1, or with --all a 64th of the range]
        #[arg(long, value_name = "WORDS", value_parser = value_parser!(u32).range(1..))]
        step: Option<u32>,
        /// The server's address
        #[arg(long)]
        url: String,
        /// The model's name on the server [default: its only one]
        #[arg(long, value_name = "NAME")]
        served_model: Option<String>,
        #[command(flatten)]
        server: ServerArgs,
    },
    /// Blank out parts of an image while it still fails, and save what is left
    #[command(after_help = "Example: vdiag bisect region page.png --model mmproj.gguf")]
    Region {
        image: PathBuf,
        #[command(flatten)]
        target: Target,
    },
    /// The fewest GEMMs that must leave f16 for these images to pass
    #[command(after_help = "Example: vdiag bisect layers page.png --model mmproj.gguf")]
    Layers {
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<PathBuf>,
        #[command(flatten)]
        tower: BenchArgs,
    },
}

#[derive(clap::Args)]
struct Target {
    /// The server's address. Without one, the tower of --model is asked
    #[arg(long, required_unless_present = "model", conflicts_with_all = ["model", "engine", "scale", "emulate"])]
    url: Option<String>,
    /// The model's name on the server [default: its only one]
    #[arg(long, value_name = "NAME", requires = "url")]
    served_model: Option<String>,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    tower: BenchArgs,
}

/// What is asked, checked before anything is saved.
enum Opened {
    Matrix(Plan),
    Server(Box<Probe>),
    Tower(Box<Bench>),
}

impl Subject {
    fn images(&self) -> &[PathBuf] {
        match self {
            Self::Axis { .. } => &[],
            Self::Size { image, .. } | Self::Region { image, .. } => std::slice::from_ref(image),
            Self::Prompt { image, .. } => image.as_slice(),
            Self::Layers { images, .. } => images,
        }
    }

    fn open(&self) -> Result<Opened, Failure> {
        let on_tower = |tower: &BenchArgs| tower.open(tower.find()?).map(|bench| Opened::Tower(Box::new(bench)));
        match self {
            Self::Axis { file, .. } => Ok(Opened::Matrix(Plan::read(file)?)),
            Self::Prompt { url, served_model, server, .. } => {
                Ok(Opened::Server(server.probe(url, served_model.as_ref()).into()))
            }
            Self::Layers { tower, .. } => on_tower(tower),
            Self::Size { target, .. } | Self::Region { target, .. } => match &target.url {
                Some(url) => Ok(Opened::Server(target.server.probe(url, target.served_model.as_ref()).into())),
                None => on_tower(&target.tower),
            },
        }
    }
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let started = Timestamp::now();
    let images = args.subject.images().iter().map(|path| Input::read(path).map(Input::into_parts));
    let (images, opened) = (images.collect::<Result<Vec<_>, _>>()?, args.subject.open()?);
    let (resumed, mut earlier) = match args.resume.as_deref().map(read_result).transpose()? {
        Some((folder, Record::Bisect(saved))) => (Some(folder), saved),
        Some((folder, _)) => return Err(Failure::bad_file(&folder, "this is not the result of a search")),
        None => (None, Bisect { origin: origin(started), ..Bisect::default() }),
    };
    earlier.images = images.iter().map(|(name, _)| name.clone()).collect();
    earlier.origin.command = Vec::from_iter(origin(started).command.iter().map(|word| match &opened {
        Opened::Matrix(plan) => plan.hide_secrets(word),
        Opened::Server(probe) => probe.hide_secrets(word),
        Opened::Tower(_) => word.clone(),
    }));

    let folder = RunFolder::resume(args.out.as_deref(), resumed.as_deref(), "bisect", started)?;
    let mut effort = Effort::default();
    (effort.follow, effort.repeats) = (args.follow, args.repeats.into());
    effort.samples = if args.all { usize::MAX } else { args.samples };
    let mut on_trial = |result: &Bisect| {
        note(&output::terminal().trial(result));
        folder.keep(&Record::Bisect(result.clone())).map_err(|failure| Error::Unsaved(failure.message))
    };
    let result = search(args, Search::new(earlier, effort, &mut on_trial), &opened, &images, &folder)?;

    let has = |answer: Answer| result.trials.iter().any(|trial| trial.answer == answer);
    let status = Status::of(has(Answer::Bad), has(Answer::Untestable));
    folder.conclude(&Record::Bisect(result), json).map(|()| status)
}

fn search(
    args: &Args,
    search: Search,
    opened: &Opened,
    images: &[(String, ImageFile)],
    folder: &RunFolder,
) -> Result<Bisect, Failure> {
    // Every trial is saved as it ends, so on a tower Ctrl-C can end the program as it stands.
    let interrupt = if matches!(opened, Opened::Tower(_)) { Interrupt::default() } else { catch_interrupt()? };
    let mut notify = |event: Event| {
        if matches!(event, Event::Computing) && interrupt.is_raised() {
            std::process::exit(Status::Interrupted as i32);
        }
    };
    let span = |from: u32, to: u32, step: Option<u32>| {
        Span::new(from, to, step.unwrap_or(if args.all { to.saturating_sub(from).div_ceil(SWEPT) } else { 1 }))
    };
    let mut tester = match (&args.subject, opened) {
        (Subject::Axis { axis, fixed, .. }, Opened::Matrix(plan)) => {
            return Ok(search.axis(&mut Experiment::new(plan, folder.path(), &interrupt), axis, fixed, &mut notify)?);
        }
        (Subject::Layers { .. }, Opened::Tower(bench)) => return Ok(search.layers(bench, images)?),
        (_, Opened::Server(probe)) => Tester::on_server(probe, &interrupt, &mut notify)?,
        (_, Opened::Tower(bench)) => Tester::on_tower(bench, &mut notify),
        (_, Opened::Matrix(_)) => unreachable!("only an axis opens a matrix"),
    };
    let image = images.first().map(|(_, file)| file);
    match (&args.subject, image) {
        (&Subject::Prompt { from, to, step, .. }, _) => Ok(search.prompt(&mut tester, image, span(from, to, step)?)?),
        (&Subject::Size { from, to, step, .. }, Some(image)) => {
            let (width, height) = image.decode().map_err(Failure::bad_input)?.dimensions();
            Ok(search.size(&mut tester, image, span(from, to.unwrap_or(width.max(height)), step)?)?)
        }
        (_, image) => {
            let (result, reduced) = search.region(&mut tester, image.expect("a region has an image"), REDUCED)?;
            if let Some(reduced) = reduced {
                folder.write(REDUCED, &encode(&reduced, Path::new(REDUCED)).map_err(Failure::could_not_test)?)?;
            }
            Ok(result)
        }
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, as in flash=off")?;
    Ok((name.trim().into(), value.trim().into()))
}
