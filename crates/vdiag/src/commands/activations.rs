//! `vdiag activations`

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use indicatif::DecimalBytes;
use jiff::Timestamp;
use vdiag_checkpoint::Hub;
use vdiag_image::{ImageFile, RgbImage, Size};
use vdiag_record::{Activations, Model as Identity, Record, StandIn, Verdict};
use vdiag_tower::{Backend, DEFAULT_MODEL, Model, Tower};

use super::tower_args::TowerArgs;
use crate::exit::{self, Failure, Status};
use crate::output::{self, note, print};
use crate::progress::Progress;
use crate::run_folder::{RunFolder, recorded_time};

const STAND_IN: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";

/// Run a vision tower under f16, bf16 and f32, and find the GEMM that overflows
#[derive(clap::Args)]
#[command(after_help = format!("Example: vdiag activations page.png --model {STAND_IN} --no-split\n\n{}", exit::HELP))]
pub struct Args {
    /// PNG, JPEG, WebP, GIF, BMP or TIFF files
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    #[command(flatten)]
    tower: TowerArgs,
    /// The verdict from which the exit status is 1
    #[arg(long, value_enum, value_name = "VERDICT", default_value_t, ignore_case = true)]
    fail_on: FailOn,
    /// Where to save result.json and report.html [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum FailOn {
    #[default]
    Overflows,
    Marginal,
}

/// An image that is known to decode. Only its file is kept, so that many images take little memory.
struct Input<'a> {
    path: &'a Path,
    file: ImageFile,
    size: Size,
}

impl<'a> Input<'a> {
    fn read(path: &'a Path) -> Result<Self, Failure> {
        let read = || ImageFile::read(path).and_then(|file| Ok(Self { path, size: Size::of(&file.decode()?), file }));
        read().map_err(|error| Failure::bad_file(path, error))
    }

    fn pixels(&self) -> Result<RgbImage, Failure> {
        self.file.decode().map_err(|error| Failure::bad_file(self.path, error))
    }

    fn name(&self) -> String {
        self.path.display().to_string()
    }
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let started = Timestamp::now();
    let (backend, options) = (args.tower.backend()?, args.tower.options());
    let inputs = args.images.iter().map(|path| Input::read(path)).collect::<Result<Vec<_>, _>>()?;
    let (tower, stand_in_for) = load(&args.tower, &inputs)?;
    tower.check_options(&options)?;
    let folder = RunFolder::create(args.out.as_deref(), "activations", started)?;

    let mut result = Activations {
        version: env!("CARGO_PKG_VERSION").into(),
        started: recorded_time(started),
        command: repeated(args, tower.identity().revision.as_deref()),
        model: Identity { stand_in_for, ..tower.identity().clone() },
        engine: args.tower.engine().into(),
        device: backend.device(),
        compute: options.lanes.iter().map(ToString::to_string).collect(),
        margin: options.margin,
        scales: options.scales.clone(),
        ..Activations::default()
    };
    let terminal = output::terminal();
    let show = |text: String| if json { Ok(()) } else { print(&text) };
    show(terminal.heading(&result))?;

    let total = inputs.iter().map(|input| tower.work(&backend, input.size, &options)).sum::<Result<f64, _>>()?;
    let (mut progress, mut done, mut saved) = (Progress::new(0.0), 0.0, String::new());
    for (index, input) in inputs.iter().enumerate() {
        progress.set_task(&input.name());
        let mut advance = |work: f64| {
            done += work;
            progress.set(done / total);
        };
        let mut image = tower.run(&backend, &input.pixels()?, &options, &mut advance)?.image;
        (image.path, image.sha256) = (input.name(), input.file.sha256());
        if result.model.stand_in_for.is_some() {
            (image.verdict, image.first_overflow) = (None, None);
        }
        progress.aside(|| show(terminal.image(&result, &image)))?;
        result.images.push(image);
        result.not_measured = inputs[index + 1..].iter().map(Input::name).collect();
        saved = Record::Activations(result.clone()).to_json();
        folder.save(&saved, &vdiag_report::html(&result))?;
    }
    drop(progress);

    print(&if json { saved } else { terminal.summary(&result) })?;
    output::announce(&folder.report(), json)?;
    let level = if args.fail_on == FailOn::Marginal { Verdict::Marginal } else { Verdict::Overflows };
    let verdicts = || result.images.iter().map(|image| image.verdict);
    Ok(Status::of(verdicts().any(|verdict| verdict >= Some(level)), verdicts().any(|verdict| verdict.is_none())))
}

/// The tower asked for. Only if none was named and the hub withholds the default does a stand-in take its place.
fn load(args: &TowerArgs, inputs: &[Input]) -> Result<(Tower, Option<StandIn>), Failure> {
    let hub = Hub::from_env();
    let attempt = |name: &str, one_tile: bool| -> Result<Tower, Failure> {
        let mut model = Model::find(name, &hub)?;
        args.adjust(&mut model);
        if one_tile {
            model.preprocessor_mut().set_single_tile();
        }
        for input in inputs {
            model.check_size(input.size).map_err(|error| Failure::bad_file(input.path, error))?;
        }
        Ok(download(model, name, &hub)?)
    };
    let (message, reason) = match attempt(args.model.as_deref().unwrap_or(DEFAULT_MODEL), false) {
        Err(Failure { message, withheld: Some(reason), .. }) if args.model.is_none() => (message, reason),
        outcome => return Ok((outcome?, None)),
    };
    note(&format!("warning: {message}. Trying {STAND_IN} as a stand-in."));
    Ok((attempt(STAND_IN, true)?, Some(StandIn { model: DEFAULT_MODEL.into(), reason })))
}

fn download(model: Model, name: &str, hub: &Hub) -> Result<Tower, vdiag_tower::Error> {
    let mut progress: Option<Progress> = None;
    model.load(&mut |fetched, total| {
        let share = fetched as f64 / total as f64;
        let progress = progress.get_or_insert_with(|| {
            let verb = if fetched > 0 { "Resuming the download of" } else { "Downloading" };
            note(&format!(
                "{verb} the vision tensors of {name} ({}) to {}",
                DecimalBytes(total),
                hub.cache().display()
            ));
            Progress::new(share)
        });
        progress.set_task(&format!("{} of {}", DecimalBytes(fetched), DecimalBytes(total)));
        progress.set(share);
    })
}

/// The command that makes the same run, without the options that only say where its output goes.
fn repeated(args: &Args, commit: Option<&str>) -> Vec<String> {
    let not_a_flag = |text: String| if text.starts_with('-') { format!("./{text}") } else { text };
    let pinned = |model: &str| match commit {
        Some(commit) => format!("{}@{commit}", model.split_once('@').map_or(model, |(id, _)| id)),
        None => model.to_owned(),
    };
    let mut command = vec!["vdiag".to_owned(), "activations".to_owned()];
    command.extend(args.images.iter().map(|path| not_a_flag(path.display().to_string())));
    // An unnamed model stays unnamed: naming a stand-in would turn its figures into a verdict.
    command.extend(args.tower.model.iter().flat_map(|model| ["--model".into(), not_a_flag(pinned(model))]));
    command.extend(args.tower.repeated());
    command.extend(
        (args.fail_on == FailOn::Marginal).then_some(["--fail-on", "marginal"]).into_iter().flatten().map(Into::into),
    );
    command
}
