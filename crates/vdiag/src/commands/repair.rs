//! `vdiag repair`

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use jiff::Timestamp;
use vdiag_checkpoint::{Checkpoint, Hub, Modelfile, Stored};
use vdiag_experiment::{built_in_patterns, repair};
use vdiag_record::{Record, Repair};
use vdiag_tower::Model;

use super::bench_args::BenchArgs;
use super::model_args::Input;
use crate::exit::{Failure, Status};
use crate::output::note;
use crate::run_folder::{RunFolder, origin};
use crate::whole_file::write_whole;

/// Write a GGUF file in which the GEMMs that overflow are stored in a wider type
#[derive(clap::Args)]
#[command(after_help = "Example: vdiag repair page.png --model mmproj.gguf -o fixed.gguf\n\n\
    Exit status: 0 every image is safe now, 1 not all are, 2 bad arguments or input, 125 could not test.")]
pub struct Args {
    /// The images that must pass [default: built-in patterns]
    #[arg(value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// The new GGUF file
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
    /// Replace that file even if it is not one of this model
    #[arg(long)]
    force: bool,
    /// f32 keeps every weight as it is. bf16 adds no bytes, and rounds them
    #[arg(long = "type", value_enum, value_name = "TYPE", default_value = "f32", ignore_case = true)]
    stored: Wide,
    /// Where to save result.json and report.html [default: a new folder under reports/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    tower: BenchArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Wide {
    F32,
    Bf16,
}

pub fn run(args: &Args, json: bool) -> Result<Status, Failure> {
    if args.tower.source.model.is_none() {
        return Err(Failure::bad_input("name the file to repair with --model: a GGUF file, or ollama:NAME"));
    } else if !args.tower.machine.options().scales.is_empty() {
        return Err(Failure::bad_input("--scale is a what-if, and a repair is for the file as it is"));
    }
    let (started, model) = (Timestamp::now(), args.tower.find()?);
    check_output(args, &model)?;
    let modelfile = model.checkpoint().modelfile(&args.output).map_err(vdiag_tower::Error::from)?;
    let images = match &args.images[..] {
        [] => built_in_patterns()?,
        paths => paths.iter().map(|path| Input::read(path).map(Input::into_parts)).collect::<Result<_, _>>()?,
    };
    let (bench, folder) = (args.tower.open(model)?, RunFolder::create(args.out.as_deref(), "repair", started)?);

    let stored = if args.stored == Wide::F32 { Stored::F32 } else { Stored::Bf16 };
    let mut on_image =
        |name: &str, is_new: bool| note(&format!("Running the {} file on {name}", if is_new { "new" } else { "old" }));
    let mut result =
        Repair { origin: origin(started), ..repair(&bench, &images, stored, &args.output, &mut on_image)? };
    if let (Some(modelfile), Some(_)) = (modelfile, &result.output) {
        write_modelfile(modelfile, &args.output, &mut result)?;
    }
    let is_unjudged = result.after.images.iter().any(|image| image.verdict.is_none());
    let status = Status::of(!result.beyond_repair.is_empty(), is_unjudged);
    folder.conclude(&Record::Repair(result), json).map(|()| status)
}

fn check_output(args: &Args, model: &Model) -> Result<(), Failure> {
    let Some(source) = model.checkpoint().gguf_file() else {
        return Err(Failure::bad_input(
            "repair rewrites the GGUF file that a server loads, and this model is none; with transformers or vLLM, load it in bfloat16",
        ));
    };
    let Ok(existing) = args.output.canonicalize() else { return Ok(()) };
    let mut inputs = args.images.iter().map(PathBuf::as_path).chain([source]);
    if inputs.any(|input| input.canonicalize().is_ok_and(|input| input == existing)) {
        return Err(Failure::bad_file(&args.output, "this would overwrite an input; choose another name"));
    }
    if !existing.is_file() {
        return Err(Failure::bad_file(&args.output, "this is no file; name one, as in -o fixed.gguf"));
    }
    let earlier = Checkpoint::find(&existing.to_string_lossy(), &Hub::from_env());
    if args.force || earlier.is_ok_and(|earlier| earlier.config() == model.checkpoint().config()) {
        return Ok(());
    }
    Err(Failure::bad_file(&args.output, "another file is there already; choose another name, or give --force"))
}

fn write_modelfile(modelfile: Modelfile, output: &Path, result: &mut Repair) -> Result<(), Failure> {
    let mut path = output.as_os_str().to_owned();
    path.push(".Modelfile");
    let shown = path.to_string_lossy().into_owned();
    write_whole(path.as_ref(), modelfile.text.as_bytes())
        .map_err(|error| Failure::could_not_test(format!("cannot write {shown}: {error}")))?;
    let name = format!("{}-repaired:{}", modelfile.model, modelfile.tag);
    result.ollama_create = Some(vec!["ollama".into(), "create".into(), name, "-f".into(), shown]);
    result.warnings.extend(modelfile.left_out.iter().map(|part| format!("The Modelfile lacks {part}.")));
    Ok(())
}
