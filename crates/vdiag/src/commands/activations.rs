//! `vdiag activations`

use std::path::PathBuf;

use clap::ValueEnum;
use jiff::Timestamp;
use vdiag_checkpoint::Hub;
use vdiag_image::Size;
use vdiag_record::{Activations, Device, Image, Model as Identity, Record, StandIn, Verdict};
use vdiag_tower::{DEFAULT_MODEL, Model, Options, Tower};

use super::model_args::{Input, ModelArgs, download, sizes};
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
    source: ModelArgs,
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

/// A tower, and what it is to run on.
struct Loaded {
    tower: Tower,
    engines: Vec<Options>,
    /// Of each input under each engine in turn.
    sizes: Vec<Image>,
    stand_in_for: Option<StandIn>,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    let started = Timestamp::now();
    let options = args.tower.options();
    let engines = args.source.for_each_engine(options.clone())?;
    let inputs = args.images.iter().map(|path| Input::read(path)).collect::<Result<Vec<_>, _>>()?;
    let machine = args.tower.rest.machine()?;
    let Loaded { tower, engines, sizes, stand_in_for } = load(args.source.model.as_deref(), &inputs, &engines)?;
    let runs = || inputs.iter().flat_map(|input| engines.iter().map(move |options| (input, options)));
    let work =
        |((_, options), Image { size, .. }): (_, &Image)| machine.work(&tower, Size::new(size[0], size[1]), options);
    let total = runs().zip(&sizes).map(work).sum::<Result<f64, _>>()?;
    let folder = RunFolder::create(args.out.as_deref(), "activations", started)?;

    let engine = Vec::from_iter(sizes[..engines.len()].iter().map(|image| image.engine.as_str())).join(",");
    let mut result = Activations {
        version: env!("CARGO_PKG_VERSION").into(),
        started: recorded_time(started),
        command: repeated(args, tower.identity(), &engine, &machine.device()),
        model: Identity { stand_in_for, ..tower.identity().clone() },
        engine,
        engines: engines.iter().map(|options| tower.model().engine(options, Some(machine.architecture()))).collect(),
        device: machine.device(),
        compute: options.lanes.iter().map(ToString::to_string).collect(),
        margin: options.margin,
        scales: options.scales.clone(),
        ..Activations::default()
    };
    let terminal = output::terminal();
    let show = |text: String| if json { Ok(()) } else { print(&text) };
    show(terminal.heading(&result))?;

    let titles: Vec<String> = sizes.iter().map(|image| result.title(image)).collect();
    let (mut progress, mut done, mut saved) = (Progress::new(0.0), 0.0, String::new());
    for (index, (input, options)) in runs().enumerate() {
        progress.set_task(&titles[index]);
        let mut advance = |work: f64| {
            done += work;
            progress.set(done / total);
        };
        let pixels = input.pixels(tower.model(), options)?;
        let mut image = input.named(machine.run(&tower, &pixels, options, &mut advance)?);
        if result.model.stand_in_for.is_some() {
            (image.verdict, image.first_overflow, image.contained) = (None, None, None);
        }
        progress.aside(|| show(terminal.image(&result, &image)))?;
        result.images.push(image);
        result.not_measured = titles[index + 1..].to_vec();
        saved = Record::Activations(result.clone()).to_json();
        if let Err(failure) = folder.save(&saved, &vdiag_report::html(&result)) {
            // What cannot be saved is still shown.
            return print(if json { &saved } else { "" }).and(Err(failure));
        }
    }
    drop(progress);

    print(&if json { saved } else { terminal.summary(&result) })?;
    output::announce(&folder.report(), json)?;
    let level = if args.fail_on == FailOn::Marginal { Verdict::Marginal } else { Verdict::Overflows };
    let verdicts = || result.images.iter().map(|image| image.verdict);
    Ok(Status::of(verdicts().any(|verdict| verdict >= Some(level)), verdicts().any(|verdict| verdict.is_none())))
}

/// The tower asked for. Only if none was named and the hub withholds the default does a stand-in take its place.
fn load(named: Option<&str>, inputs: &[Input], engines: &[Options]) -> Result<Loaded, Failure> {
    let hub = Hub::from_env();
    let attempt = |name: &str, stand_in_for: Option<StandIn>| -> Result<Loaded, Failure> {
        let (model, mut engines) = (Model::find(name, &hub)?, engines.to_vec());
        engines.iter_mut().for_each(|options| options.single_tile |= stand_in_for.is_some());
        let sizes = sizes(&model, inputs, &engines)?;
        for Image { path, size, .. } in &sizes {
            model.check_size(Size::new(size[0], size[1])).map_err(|error| Failure::bad_file(path.as_ref(), error))?;
        }
        Ok(Loaded { tower: download(model, name, &hub)?, engines, sizes, stand_in_for })
    };
    match attempt(named.unwrap_or(DEFAULT_MODEL), None) {
        Err(Failure { message, withheld: Some(reason), .. }) if named.is_none() => {
            note(&format!("warning: {message}. Trying {STAND_IN} as a stand-in."));
            attempt(STAND_IN, Some(StandIn { model: DEFAULT_MODEL.into(), reason }))
        }
        outcome => outcome,
    }
}

/// The command that makes the same run, without the options that only say where its output goes.
fn repeated(args: &Args, found: &Identity, engine: &str, device: &Device) -> Vec<String> {
    let not_a_flag = |text: String| if text.starts_with('-') { format!("./{text}") } else { text };
    let pinned = |model: &str| match &found.revision {
        Some(commit) => format!("{}@{commit}", found.name.split('@').next().unwrap_or_default()),
        None => model.to_owned(),
    };
    let mut command = vec!["vdiag".to_owned(), "activations".to_owned()];
    command.extend(args.images.iter().map(|path| not_a_flag(path.display().to_string())));
    // An unnamed model stays unnamed: naming a stand-in would turn its figures into a verdict.
    command.extend(args.source.model.iter().flat_map(|model| ["--model".into(), not_a_flag(pinned(model))]));
    // With its version, which a later release would not choose by itself.
    command.extend(
        (engine != "reference" || args.source.names_engines())
            .then(|| ["--engine".into(), engine.into()])
            .into_iter()
            .flatten(),
    );
    command.extend(args.tower.repeated(device));
    command.extend(args.source.repeated());
    command.extend(
        (args.fail_on == FailOn::Marginal).then_some(["--fail-on", "marginal"]).into_iter().flatten().map(Into::into),
    );
    command
}
