//! LM Studio's files on this machine. Their layout is not documented, and follows its users' reports.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;
use walkdir::WalkDir;

use crate::connection::items;

pub(super) struct App {
    home: PathBuf,
}

fn json_in(file: PathBuf) -> Value {
    fs::read(file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

fn letters_of(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase()
}

fn name_of(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl App {
    pub(super) fn find() -> Option<Self> {
        let user = env::home_dir()?;
        let moved = fs::read_to_string(user.join(".lmstudio-home-pointer")).ok().map(|path| PathBuf::from(path.trim()));
        let mut homes = moved.into_iter().chain([user.join(".lmstudio"), user.join(".cache").join("lm-studio")]);
        homes.find(|home| home.is_dir()).map(|home| Self { home })
    }

    pub(super) fn port(&self) -> Option<u16> {
        json_in(self.home.join(".internal/http-server-config.json"))["port"].as_u64()?.try_into().ok()
    }

    /// That of the runtime which the app has chosen.
    pub(super) fn llama_server(&self) -> Option<PathBuf> {
        let preferences = json_in(self.home.join(".internal/backend-preferences-v1.json"));
        let chosen = items(&preferences).find(|runtime| runtime["model_format"] == "gguf")?;
        let runtime = format!("{}-{}", chosen["name"].as_str()?, chosen["version"].as_str()?);
        let folder = self.home.join("extensions").join("backends").join(runtime);
        Some(folder.join(format!("llama-server{}", env::consts::EXE_SUFFIX))).filter(|program| program.is_file())
    }

    /// The only GGUF file that fits an `entry` of its list of models, which names none.
    pub(super) fn file_of(&self, entry: &Value) -> Option<PathBuf> {
        let moved = json_in(self.home.join("settings.json"))["downloadsFolder"].as_str().map(PathBuf::from);
        let models = moved.unwrap_or(self.home.join("models"));
        let is_a_model = |file: &PathBuf| {
            let name = name_of(file);
            name.ends_with(".gguf")
                && !name.contains("mmproj")
                && (!name.contains("-of-0") || name.contains("-00001-of-"))
        };
        let files = WalkDir::new(&models)
            .follow_links(true)
            .max_depth(4)
            .into_iter()
            .flatten()
            .map(walkdir::DirEntry::into_path);
        let mut fitting =
            files.filter(is_a_model).filter(|file| is_the_file_of(file.strip_prefix(&models).unwrap_or(file), entry));
        fitting.next().filter(|_| fitting.next().is_none())
    }
}

/// An id is a name such as `qwen/qwen2.5-vl-7b` or `qwen2.5-vl-3b-instruct@q4_k_m`.
pub(super) fn is_the_file_of(file: &Path, entry: &Value) -> bool {
    let id = entry["id"].as_str().unwrap_or_default();
    let name = letters_of(id.rsplit('/').next().unwrap_or(id).split(['@', ':']).next().unwrap_or(id));
    let quantization = entry["quantization"].as_str().unwrap_or_default().to_lowercase();
    let is_so_quantized = quantization.is_empty() || name_of(file).split(['-', '.']).any(|part| part == quantization);
    !name.is_empty() && letters_of(&file.to_string_lossy()).contains(&name) && is_so_quantized
}

/// The app takes the one in the model's folder.
pub(super) fn projector_beside(model: &Path) -> Option<PathBuf> {
    let files = model.parent()?.read_dir().ok()?.flatten().map(|file| file.path());
    let mut projectors = files.filter(|file| name_of(file).contains("mmproj") && name_of(file).ends_with(".gguf"));
    projectors.next().filter(|_| projectors.next().is_none())
}

pub(super) fn is_a_runtimes(program: &Path) -> bool {
    program.ancestors().nth(2).is_some_and(|folder| folder.ends_with("extensions/backends"))
}

/// The folders with CUDA's or ROCm's libraries, without which a runtime's `program` does not start.
pub(super) fn vendor_folders(program: &Path) -> Vec<PathBuf> {
    let manifest = json_in(program.with_file_name("backend-manifest.json"));
    let vendor = program.ancestors().nth(2).unwrap_or(program).join("vendor");
    let packages = items(&manifest["vendor_lib_package_names"]).filter_map(Value::as_str).map(|name| vendor.join(name));
    packages.flat_map(|package| [package.join("bin"), package]).filter(|folder| folder.is_dir()).collect()
}
