//! Stores the weights that a trace blamed in a wide type. It takes any GGUF file, and runs those that it knows.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use vdiag_checkpoint::{Checkpoint, Hub, Stored};
use vdiag_image::{ImageFile, Resolution};
use vdiag_record::{
    Activations, Architecture, Hardware, Matrix, Model, Repair, RepairMethod, Role, Scan, Server, Verdict, Warning,
};

use super::measured::measured;
use super::options::{RepairCheck, RepairOptions};
use super::output::{Output, publish, temporary_beside};
use crate::event::tell;
use crate::walk::folder_of;
use crate::{Device, Error, Event, Notify, TowerOptions, read_image};

/// What a traced run found.
pub(super) struct Blame<'a> {
    /// There is at least one.
    weights: Vec<String>,
    server: Option<&'a Server>,
    command: &'a [String],
    /// The files of the images that overflowed, with their hashes.
    images: Vec<(PathBuf, Option<&'a String>)>,
    /// The arithmetic that the server had, if it was not a CUDA GPU's own.
    hardware: Option<Architecture>,
}

/// So many of a scan's worst images are run.
const WORST: usize = 8;

impl<'a> Blame<'a> {
    /// That of the first attempt with any.
    pub(super) fn of_trace(run: &'a Matrix) -> Result<Self, Error> {
        let attempts = || run.cells.iter().flat_map(|cell| cell.attempts());
        let Some(attempt) = attempts().find(|attempt| !attempt.blamed_weights().is_empty()) else {
            return Err(Error::NothingToGoBy(match attempts().any(|attempt| attempt.tracing.is_some()) {
                true => "the trace blames no weight that a wider type would help",
                false => "its server was not traced, so it blames no weight (`vdiag trace` does that)",
            }));
        };
        let weights = attempt.blamed_weights().into_iter().map(String::from).collect();
        let faulty = attempts().flat_map(|attempt| &attempt.steps).filter(|step| step.role == Some(Role::Suspect));
        let images =
            faulty.filter_map(|step| Some((step.request.image.as_ref()?.into(), step.request.image_sha256.as_ref())));
        let is_on_vulkan =
            attempt.first_fault().is_some_and(|fault| Hardware::of_backend(&fault.backend) == Hardware::Vulkan);
        let emulated = attempt.tracing.as_ref().and_then(|tracing| tracing.emulate.as_deref());
        Ok(Self {
            weights,
            server: attempt.server.as_ref(),
            command: &run.command,
            images: images.collect(),
            hardware: emulated.or(is_on_vulkan.then_some("vulkan")).and_then(|name| name.parse().ok()),
        })
    }

    /// `None` unless its server was traced, and a product overflowed there.
    pub(super) fn of_scan(scan: &'a Scan) -> Option<Self> {
        let overflows =
            scan.worst.iter().filter(|row| scan.tracing.is_some() && row.risk.verdict == Some(Verdict::Overflows));
        let mut seen = HashSet::new();
        // A fault outside a product has the name of its node.
        let is_a_new_weight = |name: &String| name.ends_with(".weight") && seen.insert(name.clone());
        let folder = folder_of(Path::new(&scan.folder));
        let images = overflows.clone().take(WORST).map(|row| (folder.join(&row.path), row.sha256.as_ref())).collect();
        let hardware = scan.tracing.as_ref()?.emulate.as_ref().and_then(|name| name.parse().ok());
        let (server, command) = (scan.server.as_ref(), &scan.origin.command);
        let weights = Vec::from_iter(overflows.filter_map(|row| row.risk.gemm.clone()).filter(is_a_new_weight));
        (!weights.is_empty()).then_some(Self { weights, server, command, images, hardware })
    }

    /// Those that are still there, and the same.
    fn read_images(&self, resolution: Resolution) -> Vec<(String, ImageFile)> {
        let read = |(path, hash): &(PathBuf, Option<&String>)| {
            let (name, image, _) = read_image(path, resolution).ok()?;
            (image.dpi().is_some() || hash.is_none_or(|hash| *hash == image.sha256())).then_some((name, image))
        };
        self.images.iter().filter_map(read).collect()
    }
}

/// `tower` names the file where the run does not.
pub(super) fn promote(
    blame: Blame,
    tower: &TowerOptions,
    options: &RepairOptions,
    notify: &mut Notify,
) -> Result<Repair, Error> {
    if options.method == Some(RepairMethod::Rescale) || !options.images.is_empty() || options.stress {
        return Err(Error::NothingToGoBy(
            "the weights that a trace blames can only be promoted, and that takes no image",
        ));
    }
    let (mut blamed, server, command) = (blame.weights.clone(), blame.server, blame.command);
    for name in &options.more_weights {
        blamed.extend((!blamed.contains(name)).then(|| name.clone()));
    }
    let names =
        tower.model.clone().map(|name| vec![name]).or_else(|| Some(models_of(server?, command))).unwrap_or_default();
    let (source, stored) = file_that_holds(&blamed, names)?;
    let output = Output::check(options, &source)?;

    let held = source.tensors(&[], &mut |_, _| {})?;
    let (mut tensors, mut warnings) = (Vec::new(), Vec::new());
    for (loaded, stored) in blamed.iter().zip(&stored).filter(|(loaded, stored)| stored[..] != [loaded.as_str()]) {
        warnings.push(Warning::TensorRenamed { loaded: loaded.clone(), stored: stored.join(" and ") }.into());
    }
    let mut seen = HashSet::new();
    for name in stored.into_iter().flatten().filter(|name| seen.insert(name.clone())) {
        match held.shape(&name).map(|shape| held.get(&name, shape)).transpose()?.map(|tensor| tensor.stored()) {
            Some(Stored::F32 | Stored::Bf16) => warnings.push(Warning::AlreadyWide { tensor: name }.into()),
            Some(_) => tensors.push(name),
            None => warnings.push(Warning::InAnotherFile { tensor: name }.into()),
        }
    }
    if tensors.is_empty() {
        return Err(Error::NothingToGoBy("this file has the blamed weights in a wide type already"));
    }
    if source.config()["split.count"].as_u64() > Some(1) {
        let part = source.gguf_file().unwrap_or(Path::new("")).display();
        warnings.push(Warning::SplitModel { file: part.to_string() }.into());
    }

    let new_name = output.name_in_ollama().unwrap_or(options.output.display().to_string());
    let trace_again = trace_again(command, source.name(), &new_name);
    let is_left_to_the_caller =
        options.check == RepairCheck::Caller || (options.check == RepairCheck::TraceAgain && trace_again.is_some());
    let model = if is_left_to_the_caller { None } else { tower_of(&source, &tensors) };
    let result = match model {
        Some(model) => {
            let mut tower = tower.clone();
            if tower.device.implied_device()? == Device::Auto || tower.device.device == Device::Cpu {
                tower.device.emulate = tower.device.emulate.or(blame.hardware);
            }
            let images = blame.read_images(tower.resolution);
            measured(model, tower, images, &tensors, options, notify)?
        }
        None => only_widened(&source, tensors, options, notify)?,
    };
    let trace_again = trace_again.filter(|_| result.output.is_some());
    output.finish(Repair { warnings, trace_again, ..result })
}

/// The first of `models` that has the first of the `blamed` weights, and what it calls each of them.
fn file_that_holds(blamed: &[String], models: Vec<String>) -> Result<(Checkpoint, Vec<Vec<String>>), Error> {
    for model in &models {
        let stored = Checkpoint::stored_names(model, blamed)?;
        if let Some(source) = Checkpoint::holding(model, &stored.concat(), &Hub::from_env())? {
            return Ok((source, stored));
        }
    }
    Err(Error::NotHeld { tensor: blamed[0].clone(), files: models })
}

/// `None` unless vdiag can run the file, and all of `tensors` are in its tower.
fn tower_of(source: &Checkpoint, tensors: &[String]) -> Option<vdiag_tower::Model> {
    let find = || vdiag_tower::Model::find(source.name(), &Hub::from_env()).ok();
    let model = find().filter(|model| model.checkpoint().gguf_file() == source.gguf_file())?;
    let tower = find()?.load(&mut |_, _| {}).ok()?;
    tensors.iter().all(|name| tower.gemms().any(|(_, own)| own.contains(&name.as_str()))).then_some(model)
}

fn only_widened(
    source: &Checkpoint,
    tensors: Vec<String>,
    options: &RepairOptions,
    notify: &mut Notify,
) -> Result<Repair, Error> {
    tell(notify, Event::Ready)?;
    let mut file = temporary_beside(&options.output)?;
    source.write_widened(&tensors, options.stored, file.as_file_mut())?;
    let named = |name: String| Activations { model: Model { name, ..Model::default() }, ..Activations::default() };
    let mut result = Repair {
        stored_as: options.stored.name().into(),
        promote: tensors.clone(),
        tensors,
        before: named(source.name().into()),
        after: named(options.output.display().to_string()),
        ..Repair::default()
    };
    publish(file, source, &options.output, &mut result)?;
    Ok(result)
}

/// The server's model in Ollama, or the files that its command and variables name.
fn models_of(server: &Server, command: &[String]) -> Vec<String> {
    if let Some(name) = server.name_in_store() {
        return vec![name];
    }
    // A matrix runs its servers in its own folder.
    let folder = match command {
        [_, job, file, ..] if job == "matrix" => Path::new(file).parent(),
        _ => None,
    };
    let files = server.gguf_files().map(|file| folder.map_or(file.into(), |folder| folder.join(file)));
    files.filter(|file| file.is_file()).map(|file| file.display().to_string()).collect()
}

/// Without `--promote`, which would hide whether the file is enough.
pub(super) fn trace_again(command: &[String], old: &str, new: &str) -> Option<Vec<String>> {
    let is_in_ollama = old.starts_with("ollama:");
    let old = old.trim_start_matches("ollama:").trim_end_matches(":latest");
    let (mut words, mut again, mut is_replaced) = (command.iter(), Vec::new(), false);
    while let Some(word) = words.next() {
        match word
            .trim_end_matches(":latest")
            .strip_suffix(old)
            .filter(|start| start.is_empty() || start.ends_with('='))
        {
            _ if word == "--promote" => _ = words.next(),
            _ if word.starts_with("--promote=") => {}
            Some(start) => {
                again.push(format!("{start}{new}"));
                is_replaced = true;
            }
            None => again.push(word.clone()),
        }
    }
    // A store with one model needs no name for it.
    if is_in_ollama && !is_replaced && again.len() > 2 {
        again.splice(2..2, ["--served-model".into(), new.into()]);
        is_replaced = true;
    }
    (is_replaced && command.get(1)? != "matrix").then_some(again)
}
