//! `vdiag bisect`

use std::path::PathBuf;

use clap::{Subcommand, value_parser};
use vdiag_experiment::{BisectSubject, Effort, Error, Event, Follow, JobEvent, Plan, RunOptions, SearchRange, Tester};
use vdiag_predict::{TowerSession, read_image};
use vdiag_probe::Interrupt;
use vdiag_record::{Answer, Record};

use super::server_args::ServerArgs;
use super::tower_args::{SessionArgs, open_session};
use crate::exit::{self, Failure, Status};
use crate::interrupt::{Catch, exit_now};
use crate::invocation::Invocation;
use crate::output::{self, note};
use crate::run_folder::{RunFolder, read_result};
use crate::saver::Saver;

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
        target: TargetArgs,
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
        #[arg(long, value_name = "WORDS", default_value_t = SearchRange::USUAL_MOST_WORDS, value_parser = value_parser!(u32).range(1..=1_000_000))]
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
        target: TargetArgs,
    },
    /// The fewest GEMMs that must leave f16 for these images to pass
    #[command(after_help = "Example: vdiag bisect layers page.png --model mmproj.gguf")]
    Layers {
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<PathBuf>,
        #[command(flatten)]
        tower: SessionArgs,
    },
}

#[derive(clap::Args)]
struct TargetArgs {
    /// The server's address. Without one, the tower of --model is asked
    #[arg(long, required_unless_present = "model", conflicts_with_all = ["model", "engine", "scale", "emulate"])]
    url: Option<String>,
    /// The model's name on the server [default: its only one]
    #[arg(long, value_name = "NAME", requires = "url")]
    served_model: Option<String>,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    tower: SessionArgs,
}

impl TargetArgs {
    /// Without a URL, the tower is opened and put into `session`.
    fn tester<'a>(
        &self,
        session: &'a mut Option<TowerSession>,
        interrupt: &Interrupt,
        notify: &'a mut dyn FnMut(Event),
    ) -> Result<Tester<'a>, Failure> {
        Ok(match &self.url {
            Some(url) => Tester::on_server(&self.server.probe(url, self.served_model.as_ref()), interrupt, notify)?,
            None => Tester::on_session(session.insert(open_session(&self.tower.options()?)?), interrupt, notify),
        })
    }
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let interrupt = Interrupt::default();
    let mut quiet = |_: Event| {};
    let mut session = None;
    let plan;
    let subject = match &args.subject {
        Subject::Axis { file, axis, fixed } => {
            plan = Plan::read(file)?;
            BisectSubject::Axis { plan: &plan, axis, fixed }
        }
        Subject::Size { image, from, to, step, target } => BisectSubject::Size {
            image: read_image(image)?,
            tester: target.tester(&mut session, &interrupt, &mut quiet)?,
            sides: SearchRange::new(*from, *to, *step),
        },
        Subject::Prompt { image, from, to, step, url, served_model, server } => BisectSubject::Prompt {
            image: image.as_deref().map(read_image).transpose()?,
            tester: Tester::on_server(&server.probe(url, served_model.as_ref()), &interrupt, &mut quiet)?,
            words: SearchRange::new(*from, Some(*to), *step),
        },
        Subject::Region { image, target } => BisectSubject::Region {
            image: read_image(image)?,
            tester: target.tester(&mut session, &interrupt, &mut quiet)?,
        },
        Subject::Layers { images, tower } => BisectSubject::Layers {
            images: images.iter().map(|path| read_image(path)).collect::<Result<_, _>>()?,
            session: session.insert(open_session(&tower.options()?)?),
        },
    };
    search(args, subject, &interrupt, invocation)
}

fn search(
    args: &Args,
    subject: BisectSubject,
    interrupt: &Interrupt,
    invocation: &Invocation,
) -> Result<Status, Failure> {
    let (resumed, saved) = match args.resume.as_deref().map(read_result).transpose()? {
        Some((folder, Record::Bisect(saved))) => (Some(folder), Some(saved)),
        Some((folder, _)) => return Err(Failure::bad_file(&folder, "this is not the result of a search")),
        None => (None, None),
    };
    let folder = RunFolder::resume(args.out.as_deref(), resumed.as_deref(), "bisect")?;
    let mut options = RunOptions::new(folder.path());
    options.command = invocation.command.clone();
    options.interrupt = interrupt.clone();
    let mut effort = Effort::default();
    effort.follow = args.follow;
    effort.repeats = args.repeats.into();
    effort.samples = if args.all { usize::MAX } else { args.samples };

    let _catch = Catch::new(interrupt)?;
    let mut saver = Saver::new(folder, interrupt);
    let outcome = vdiag_experiment::bisect(subject, effort, saved, &options, &mut |event| match event {
        // A download goes on where it was cut off.
        JobEvent::InCell { event: Event::Downloading, .. } if interrupt.is_raised() => exit_now(),
        JobEvent::Trial(result) => {
            note(&output::terminal().trial(result));
            saver.save_if_due(|| Record::Bisect(result.clone()));
        }
        _ => {}
    });
    if let Err(Error::Unfinished { partial, .. }) = &outcome {
        saver.folder.save(partial)?;
    }
    let (result, pixels) = outcome.map_err(|error| saver.take_failure().unwrap_or_else(|| error.into()))?;

    if let Some((reduced, pixels)) = result.reduced.as_ref().zip(pixels) {
        saver.folder.write_image(&reduced.file, &pixels)?;
    }
    let has = |answer: Answer| result.trials.iter().any(|trial| trial.answer == answer);
    let status = Status::of(has(Answer::Bad), has(Answer::Untestable));
    saver.folder.conclude(&Record::Bisect(result), invocation.json).map(|()| status)
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, as in flash=off")?;
    Ok((name.trim().into(), value.trim().into()))
}
