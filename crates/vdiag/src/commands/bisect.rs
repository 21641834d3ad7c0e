//! `vdiag bisect`

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::{Subcommand, value_parser};
use vdiag_experiment::{
    BisectSubject, Effort, Error, Follow, Plan, Reduction, RunOptions, SearchEvent, SearchRange, Tester,
};
use vdiag_predict::{TowerSession, read_images, warning_about};
use vdiag_process::Interrupt;
use vdiag_record::{Answer, Bisect, Record, ReducedRequest};

use super::address_args::{AddressArgs, ServedArgs, with_any_address};
use super::model_name::served_name;
use super::page_args::PageArgs;
use super::tower_args::{SessionArgs, open_session};
use crate::exit::{self, Failure, Status};
use crate::interrupt::Catch;
use crate::invocation::Invocation;
use crate::notices::Notices;
use crate::output::{self, note};
use crate::run_folder::{RunFolder, read_resumed};
use crate::saver::Saver;

/// Narrow a failure down to a release, a size, a prompt length, a region, a small request or a set of GEMMs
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
    #[command(flatten)]
    pages: PageArgs,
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
        #[command(flatten)]
        server: ServedArgs,
    },
    /// Take messages, images, words and options out of a captured request while it still fails, and save what is left
    #[command(after_help = "Example: vdiag bisect request request.json --url 127.0.0.1:11434")]
    Request {
        /// The body of a request, as its client sent it
        #[arg(value_name = "REQUEST")]
        file: PathBuf,
        #[command(flatten)]
        server: ServedArgs,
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
#[command(mut_group("a_server", |group| group.conflicts_with_all(["for_server", "engine", "scale", "emulate"])))]
#[command(mut_group("any_server", with_any_address))]
struct TargetArgs {
    #[command(flatten)]
    server: AddressArgs,
    #[command(flatten)]
    tower: SessionArgs,
}

impl TargetArgs {
    /// Without a server, the tower is opened and put into `session`.
    fn tester<'a>(&self, session: &'a mut Option<TowerSession>, interrupt: &Interrupt) -> Result<Tester<'a>, Failure> {
        let tower = self.tower.options()?;
        let served = self.tower.source.served_model.clone().or(tower.model.as_deref().map(served_name));
        if let Some(probe) = self.server.probe(served.as_ref()) {
            Ok(Tester::on_server(&probe, interrupt)?)
        } else if tower.model.is_some() {
            Ok(Tester::on_session(session.insert(open_session(&tower)?), interrupt))
        } else {
            Err(Failure::bad_input("name a server with --url or `-- COMMAND`, or a tower with --model or --for-server"))
        }
    }
}

fn on_server<'a>(server: &ServedArgs, interrupt: &Interrupt) -> Result<Tester<'a>, Failure> {
    let probe = server.probe().ok_or_else(|| Failure::bad_input("name a server with --url or `-- COMMAND`"))?;
    Ok(Tester::on_server(&probe, interrupt)?)
}

pub fn run(args: &Args, invocation: &Invocation) -> Result<Status, Failure> {
    let interrupt = Interrupt::default();

    let mut session = None;
    let plan;
    let read = |tester: &mut Tester, path: &Path| {
        let (image, warnings) = tester.read_suspect(path, args.pages.resolution())?;
        warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
        Ok::<_, Failure>(image)
    };
    let read_image = |tester: &mut Tester, path: &Path| {
        read(tester, path)?.ok_or_else(|| Failure::bad_file(path, "this request holds no image that vdiag can change"))
    };
    let subject = match &args.subject {
        Subject::Axis { file, axis, fixed } => {
            plan = Plan::read(file)?;
            BisectSubject::Axis { plan: &plan, axis, fixed }
        }
        Subject::Size { image, from, to, step, target } => {
            let mut tester = target.tester(&mut session, &interrupt)?;
            BisectSubject::Size {
                image: read_image(&mut tester, image)?,
                tester,
                sides: SearchRange { from: *from, to: *to, step: *step },
            }
        }
        Subject::Prompt { image, from, to, step, server } => {
            let mut tester = on_server(server, &interrupt)?;
            let image = image.as_deref().map(|path| read(&mut tester, path)).transpose()?.flatten();
            BisectSubject::Prompt { image, tester, words: SearchRange { from: *from, to: Some(*to), step: *step } }
        }
        Subject::Request { file, server } => {
            let saved =
                args.out.as_ref().or(args.resume.as_ref()).and_then(|out| out.join("request.json").canonicalize().ok());
            if saved.is_some() && saved == file.canonicalize().ok() {
                return Err(Failure::bad_file(file, "the small request would be saved over it; choose another --out"));
            }
            let mut tester = on_server(server, &interrupt)?;
            read(&mut tester, file)?;
            BisectSubject::Request { tester }
        }
        Subject::Region { image, target } => {
            let mut tester = target.tester(&mut session, &interrupt)?;
            BisectSubject::Region { image: read_image(&mut tester, image)?, tester }
        }
        Subject::Layers { images, tower } => {
            let images = read_images(images, args.pages.resolution())?;
            let warnings: BTreeSet<_> =
                images.iter().filter_map(|(name, file)| Some(warning_about(name, file)?.to_string())).collect();
            warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
            BisectSubject::Layers { images, session: session.insert(open_session(&tower.options()?)?) }
        }
    };
    search(args, subject, &interrupt, invocation)
}

fn search(
    args: &Args,
    subject: BisectSubject,
    interrupt: &Interrupt,
    invocation: &Invocation,
) -> Result<Status, Failure> {
    let (resumed, saved) = match read_resumed(args.resume.as_deref())? {
        (folder, Some(Record::Bisect(saved))) => (folder, Some(saved)),
        (Some(folder), Some(_)) => return Err(Failure::bad_file(&folder, "this is not the result of a search")),
        (folder, _) => (folder, None),
    };
    let folder = RunFolder::resume(args.out.as_deref(), resumed.as_deref(), "bisect")?;
    let mut options = RunOptions::new(folder.path());
    options.command = invocation.command.clone();
    options.interrupt = interrupt.clone();
    let samples = if args.all { usize::MAX } else { args.samples };
    let effort = Effort { follow: args.follow, repeats: args.repeats.into(), samples };

    let _catch = Catch::new(interrupt)?;
    let mut saver = Saver::new(folder, interrupt);
    let mut notices = Notices::new(&options.interrupt);
    let outcome = vdiag_experiment::bisect(subject, effort, saved, &options, &mut |event| match event {
        SearchEvent::Activity(activity) => notices.show(&activity),
        SearchEvent::Trial(result) => {
            note(&output::terminal().trial(result));
            saver.save_if_due(|| Record::Bisect(result.clone()));
        }
    });
    if let Err(Error::Unfinished { partial, .. }) = &outcome {
        saver.folder.save(partial)?;
    }
    let (result, reduction) = outcome.map_err(|error| saver.take_failure().unwrap_or_else(|| error.into()))?;

    reduction.map_or(Ok(()), |reduction| save(&saver.folder, &result, reduction))?;
    let has = |answer: Answer| result.trials.iter().any(|trial| trial.answer == answer);
    let status = Status::of(has(Answer::Bad), has(Answer::Untestable));
    saver.folder.conclude(&Record::Bisect(result), invocation).map(|()| status)
}

fn save(folder: &RunFolder, result: &Bisect, reduction: Reduction) -> Result<(), Failure> {
    match (reduction, &result.reduced, &result.request) {
        (Reduction::Image(pixels), Some(reduced), _) => folder.write_image(&reduced.file, &pixels),
        (Reduction::Request(body), _, Some(ReducedRequest { file: Some(file), curl: Some(curl), .. })) => {
            folder.write(file, format!("{body}\n").as_bytes())?;
            let (name, start) = match cfg!(windows) {
                true => ("curl.ps1", "Set-Location -LiteralPath $PSScriptRoot"),
                false => ("curl.sh", "#!/bin/sh\ncd \"$(dirname \"$0\")\" || exit"),
            };
            folder.write(name, format!("{start}\n{curl}\n").as_bytes())
        }
        _ => Ok(()),
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE, as in flash=off")?;
    Ok((name.trim().into(), value.trim().into()))
}
