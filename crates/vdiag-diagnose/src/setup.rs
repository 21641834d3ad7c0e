//! What a bug report must say of the server: its machine, its command and its weights.

use std::path::{Path, PathBuf};

use vdiag_checkpoint::{Checkpoint, Hub};
use vdiag_experiment::checkpoint_folder;
use vdiag_probe::setting::overrides;
use vdiag_probe::{BaseUrl, ServerConfig, ServerDescription, ThisMachine, servers};
use vdiag_record::Server;
use vdiag_record::diagnosis::{Setup, Weights};

/// The names of `general.file_type` from 0 on, which says how most of a GGUF file's tensors are stored.
const FILE_TYPES: &str = "F32,F16,Q4_0,Q4_1,,,,Q8_0,Q5_0,Q5_1,Q2_K,Q3_K_S,Q3_K_M,Q3_K_L,Q4_K_S,Q4_K_M,Q5_K_S,Q5_K_M,Q6_K,\
                          IQ2_XXS,IQ2_XS,Q2_K_S,IQ3_XS,IQ3_XXS,IQ1_S,IQ4_NL,IQ3_S,IQ3_M,IQ2_S,IQ2_M,IQ4_XS,IQ1_M,BF16,,,,\
                          TQ1_0,TQ2_0,MXFP4_MOE";

/// `description` is that of a running server. Returns the file of each of the weights that it has listed.
pub(crate) fn fill_in(
    setup: &mut Setup,
    config: &ServerConfig,
    server: &Server,
    description: Option<&ServerDescription>,
) -> Vec<Option<PathBuf>> {
    let mut listed = Vec::new();
    if setup.is_started || config.url.parse::<BaseUrl>().is_ok_and(|url| url.is_local()) {
        let machine = ThisMachine::look();
        setup.platform = Some(machine.platform);
        setup.cpu = machine.cpu;
        setup.gpu = machine.gpu;
    }
    let mut names = weights_of(server);
    if let Some(description) = description {
        setup.command = config.secrets().hide_in_words(&description.command);
        setup.likely_command = description.likely_command.clone();
        setup.variables =
            config.secrets().hide_in_words(&servers::settings_among(description.variables.iter().cloned()));
        setup.hardware = description.hardware.as_ref().map(|(name, _)| name.clone());
        let blob = description.weights.first().map(Path::new).filter(|blob| blob.is_file() && server.is_ollama());
        setup.ollama_store = blob.and_then(|blob| Some(blob.parent()?.parent()?.display().to_string()));
        names =
            Server { command: description.command.clone(), ..Server::default() }.gguf_files().map(Into::into).collect();
        if server.is_in_python() && !description.command.is_empty() {
            names = weights_of(&Server { command: description.command.clone(), ..server.clone() });
        }
        if description.quantization.is_some() {
            let quantization = description.quantization.clone();
            let weights = Weights { name: description.model.clone(), quantization, ..Weights::default() };
            listed.push((weights, None));
        }
        if setup.ollama_store.is_some() {
            names = description.weights.clone();
        } else if server.is_ollama() {
            // A blob that cannot be read has its hash as its name all the same.
            let name = format!("{} blob", description.model);
            let of_a_blob = |blob: &String| (Weights { name: name.clone(), ..Weights::default() }, Some(blob.into()));
            listed.extend(description.weights.iter().map(of_a_blob));
        }
    }
    let settings = servers::of(server.kind.unwrap_or_default()).settings();
    setup.overrides = overrides(settings, &setup.variables, &setup.command);
    listed.extend(names.iter().flat_map(|name| files_in(name)));
    let (weights, files) = listed.into_iter().unzip();
    setup.weights = weights;
    files
}

/// As `--model` takes them, for a server that vdiag started.
pub(crate) fn weights_of(server: &Server) -> Vec<String> {
    if let Some(name) = server.name_in_store() {
        return vec![name];
    }
    if let Some(folder) = server.checkpoint().and_then(|name| checkpoint_folder(name, &server.command)) {
        return vec![folder.display().to_string()];
    }
    let files = server.gguf_files().filter(|file| Path::new(file).is_file());
    // A server such as vLLM is given a folder.
    let folders = server.command.iter().skip(1).filter(|word| Path::new(word).join("config.json").is_file());
    files.map(Into::into).chain(folders.cloned()).collect()
}

/// The language model and the tower, which may be one file.
fn files_in(name: &str) -> Vec<(Weights, Option<PathBuf>)> {
    let hub = Hub::from_env();
    let text = Checkpoint::holding(name, &["token_embd.weight".into()], &hub).ok().flatten();
    let is_another = |tower: &Checkpoint| text.as_ref().is_none_or(|text| text.gguf_file() != tower.gguf_file());
    let tower = Checkpoint::find(name, &hub).ok().filter(is_another);
    let is_one_of_two = text.is_some() && tower.is_some();
    let described = |(checkpoint, part): (Option<Checkpoint>, &str)| {
        let checkpoint = checkpoint?;
        let config = checkpoint.config();
        let file_type =
            config["general.file_type"].as_u64().and_then(|number| FILE_TYPES.split(',').nth(number as usize));
        let quantization = file_type.or(config["dtype"].as_str()).or(config["torch_dtype"].as_str());
        let name = if is_one_of_two { format!("{name} {part}") } else { name.into() };
        let keys = ["general.name", "general.architecture", "clip.projector_type", "model_type"];
        let about = keys.iter().filter_map(|key| config[key].as_str()).collect::<Vec<_>>().join(", ");
        let filled = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let weights =
            Weights { name, quantization: quantization.and_then(filled), about: filled(&about), sha256: None };
        Some((weights, checkpoint.gguf_file().map(PathBuf::from)))
    };
    let files: Vec<_> = [(text, "model"), (tower, "projector")].into_iter().filter_map(described).collect();
    if files.is_empty() {
        vec![(Weights { name: name.into(), ..Weights::default() }, Some(name.into()))]
    } else {
        files
    }
}
