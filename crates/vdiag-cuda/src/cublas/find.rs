//! Where a cuBLAS may be: on the loader's path, in a toolkit, in a pip wheel, or in Ollama's bundle.

use std::env;
use std::path::{Path, PathBuf};

/// Glob patterns for folders below a prefix.
const IN_TOOLKIT: &[&str] = &["lib64", "lib", "bin", "bin/x64", "Library/bin"];
const IN_PYTHON: &[&str] = &[
    "lib/python3*/site-packages/nvidia/cu*/lib",
    "lib/python3*/dist-packages/nvidia/cu*/lib",
    "Lib/site-packages/nvidia/cu*/bin",
    "Lib/site-packages/nvidia/cu*/bin/x86_64",
];
const IN_OLLAMA: &[&str] = &["lib/ollama/cuda_v*"];

/// The name of version `major` of `library`: `cublas` or `cublasLt`.
fn file_name(library: &str, major: i32) -> String {
    if cfg!(windows) { format!("{library}64_{major}.dll") } else { format!("lib{library}.so.{major}") }
}

/// What to try, in order. A bare name is for the system's loader. `majors` are the versions that can run here.
pub(super) fn candidates(majors: &[i32]) -> Vec<PathBuf> {
    let variables = |names: &[&str]| names.iter().filter_map(env::var_os).map(PathBuf::from).collect::<Vec<_>>();
    let system = ["/usr/local", "/usr"].map(PathBuf::from).to_vec();
    let toolkits = [
        variables(&["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]),
        matching(Path::new("/"), "usr/local/cuda*"),
        vec!["/opt/cuda".into()],
    ];
    let user: Vec<_> = env::home_dir().map(|home| home.join(".local")).into_iter().collect();
    let pythons = [
        variables(&["VIRTUAL_ENV", "CONDA_PREFIX"]),
        prefixes_of("python3"),
        prefixes_of("python"),
        user,
        system.clone(),
    ];
    let ollamas = [prefixes_of("ollama"), system];

    let mut found: Vec<_> = majors.iter().map(|&major| PathBuf::from(file_name("cublas", major))).collect();
    for (prefixes, patterns) in
        [(toolkits.concat(), IN_TOOLKIT), (pythons.concat(), IN_PYTHON), (ollamas.concat(), IN_OLLAMA)]
    {
        let folders = prefixes.iter().flat_map(|prefix| patterns.iter().flat_map(|pattern| matching(prefix, pattern)));
        let folders: Vec<_> = folders.into_iter().collect();
        for file in majors.iter().flat_map(|&major| folders.iter().flat_map(move |folder| in_folder(folder, &[major])))
        {
            found.extend(Some(file).filter(|file| !found.contains(file)));
        }
    }
    found
}

/// A bundle may have a library under its full version alone.
fn library_in(folder: &Path, library: &str, major: i32) -> Option<PathBuf> {
    matching(folder, &(file_name(library, major) + "*")).pop()
}

/// The version that a library's name gives.
pub(super) fn major_of(cublas: &Path) -> Option<i32> {
    let name = cublas.file_name()?.to_string_lossy();
    [12, 13].into_iter().find(|&major| name.starts_with(&file_name("cublas", major)))
}

/// The cuBLASLt that lies beside `cublas`.
pub(super) fn helper_of(cublas: &Path) -> Option<PathBuf> {
    library_in(cublas.parent()?, "cublasLt", major_of(cublas)?)
}

pub(super) fn in_folder(folder: &Path, majors: &[i32]) -> Vec<PathBuf> {
    majors.iter().filter_map(|&major| library_in(folder, "cublas", major)).collect()
}

/// Where `program` is installed: each folder of `PATH` that has it, and the folder above.
fn prefixes_of(program: &str) -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let programs = env::split_paths(&path).map(|folder| folder.join(format!("{program}{}", env::consts::EXE_SUFFIX)));
    // A virtual environment's Python is a link to another's, and a link to Ollama leads to its bundle.
    let programs = programs.filter_map(|program| Some([dunce::canonicalize(&program).ok()?, program]));
    let folders = programs.flat_map(|[real, linked]| [linked, real]).filter(|program| program.is_absolute());
    folders.flat_map(|program| program.ancestors().skip(1).take(2).map(Path::to_owned).collect::<Vec<_>>()).collect()
}

/// What exists at `pattern` below `root`, the highest names first.
fn matching(root: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(pattern);
    let mut paths: Vec<PathBuf> = glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().collect();
    paths.retain(|path| path.exists());
    paths.reverse();
    paths
}
