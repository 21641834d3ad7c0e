//! One traced run of a program: the tracers on disk, the socket beside them, and what has come through that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;
use vdiag_record::{Reason, Trace, Warning};

use crate::event::Obstacle;
use crate::fingerprints::Fingerprints;
use crate::listener::Listener;
use crate::state::Shared;
use crate::{Emulation, Error, python};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library"));
/// From its working directory, ggml loads a library that has the name of a backend. No desktop has this one.
const LIBRARY_NAME: &str = if cfg!(windows) { "ggml-musa.dll" } else { "libvdiag-trace.so" };
const PATH_SEPARATOR: &str = if cfg!(windows) { ";" } else { ":" };
const PYTHON_FOLDER: &str = "python";

/// A server may compute a few more tokens after its reply has ended. It is done once it has been quiet for this long.
const QUIET: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What a trace does besides looking for values that are not finite. A weight's name may leave out `.weight`.
#[derive(Default)]
pub struct Settings {
    /// Products that a GPU would sum in f16 are replaced by those of this one.
    pub emulated: Option<Emulation>,
    /// The weights whose products get ggml's flag for f32.
    pub promoted: Vec<String>,
    pub checks: Checks,
    /// The weights and ops whose results are replaced by their references.
    pub recomputed: Vec<String>,
    /// A new folder for the operands of the first wrong result.
    pub operands_folder: Option<PathBuf>,
    pub takes_fingerprints: bool,
    /// The path of a Python module, each of whose operations is looked at.
    pub inside: Option<String>,
}

/// How results are held to their references.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checks {
    Off,
    #[default]
    NodeByNode,
    /// Backends also get several nodes at once, so that they fuse them. Everything is then computed twice.
    InSegments,
}

/// Its files are removed when it is dropped.
pub struct Tracer {
    // Fields are dropped in order, and the listener needs its socket to stop.
    listener: Listener,
    folder: TempDir,
    shared: Arc<Shared>,
    settings: Settings,
}

impl Tracer {
    pub fn start(settings: Settings) -> Result<Self, Error> {
        let folder = vdiag_system::private_temporary_folder("vdiag-trace-")?;
        std::fs::write(folder.path().join(LIBRARY_NAME), LIBRARY)?;
        python::write_into(&folder.path().join(PYTHON_FOLDER))?;
        let shared = Arc::<Shared>::default();
        shared.lock().operands_folder = settings.operands_folder.clone();
        Ok(Self {
            listener: Listener::start(folder.path(), shared.clone(), settings.emulated.map(|gpu| gpu.family))?,
            folder,
            shared,
            settings,
        })
    }

    /// It holds the tracers and the socket, and only this user can enter it. A container needs it under the same path.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The `PYTHONPATH` that loads the tracer, and then has the folders of `own`.
    pub fn python_path(&self, own: Option<String>) -> String {
        let folders = [self.folder().join(PYTHON_FOLDER).display().to_string()].into_iter().chain(own);
        Vec::from_iter(folders).join(PATH_SEPARATOR)
    }

    /// The variables to start the program with. `inherited` gives those that it would have had.
    pub fn variables(&self, inherited: impl Fn(&str) -> Option<String>) -> BTreeMap<String, String> {
        let inherited = |name: &str| inherited(name).filter(|value| !value.is_empty());
        let library = self.folder().join(LIBRARY_NAME).display().to_string();
        let preloaded: Vec<String> = inherited("LD_PRELOAD").into_iter().chain([library.clone()]).collect();
        let listed =
            |names: &[String]| Vec::from_iter(names.iter().map(|name| format!("{name},{name}.weight"))).join(",");

        let mut variables = vec![
            ("PYTHONPATH", self.python_path(inherited("PYTHONPATH"))),
            // Compiled code runs no module that could be seen.
            ("TORCH_COMPILE_DISABLE", "1".into()),
            ("MLX_DISABLE_COMPILE", "1".into()),
            ("VDIAG_TRACE_SOCKET", self.listener.address.clone()),
            ("VDIAG_TRACE_PROMOTE", listed(&self.settings.promoted)),
            ("VDIAG_TRACE_RECOMPUTE", listed(&self.settings.recomputed)),
            // CUDA would capture a graph for each node, and keep them all in the GPU's memory.
            ("GGML_CUDA_DISABLE_GRAPHS", "1".into()),
        ];
        if !LIBRARY.is_empty() {
            variables.extend(cfg!(target_os = "linux").then(|| ("LD_PRELOAD", preloaded.join(":"))));
            // It has room for one backend, and the program cannot do without its own.
            variables.push(("GGML_BACKEND_PATH", inherited("GGML_BACKEND_PATH").unwrap_or(library)));
        }
        variables.extend(self.settings.inside.as_ref().map(|path| ("VDIAG_TRACE_INSIDE", json!(path).to_string())));
        let switches = [
            ("VDIAG_TRACE_CHECK", self.settings.checks != Checks::Off),
            ("VDIAG_TRACE_SEGMENTS", self.settings.checks == Checks::InSegments),
            ("VDIAG_TRACE_FINGERPRINTS", self.settings.takes_fingerprints),
            ("VDIAG_TRACE_OPERANDS", self.settings.operands_folder.is_some()),
        ];
        variables.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(name, _)| (name, "1".into())));
        if let Some(gpu) = self.settings.emulated {
            let most_vector_rows = if gpu.is_before_ampere { "3" } else { "1" };
            variables.push(("VDIAG_TRACE_EMULATE", most_vector_rows.into()));
        }
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    /// Waits until the program has stopped computing, and gives all that it computed since the last call.
    pub fn take(&self, is_interrupted: &dyn Fn() -> bool) -> Trace {
        let asked = Instant::now();
        loop {
            let mut state = self.shared.lock();
            let is_quiet = state.running_graphs == 0 && state.last_graph_ended.is_none_or(|at| at.elapsed() >= QUIET);
            if is_quiet || asked.elapsed() >= LONGEST_WAIT || is_interrupted() {
                state.requests_taken += 1;
                let request = std::mem::take(&mut state.request);
                let trace = request.trace;
                state.fingerprints = request.fingerprints;
                return Trace { cut_off: trace.cut_off || !is_quiet, ..trace };
            }
            drop(state);
            std::thread::sleep(QUIET / 10);
        }
    }

    /// Those of the request whose trace was taken last.
    pub fn take_fingerprints(&self) -> Fingerprints {
        std::mem::take(&mut self.shared.lock().fingerprints)
    }

    /// An error if no graph has been seen, or if a process was not traced to its end.
    pub fn check(&self) -> Result<(), Error> {
        let state = self.shared.lock();
        match &state.refusal {
            Some(reason) => Err(Error::Refused(reason.clone())),
            None if state.last_graph_ended.is_some() || state.running_graphs > 0 => Ok(()),
            None if state.has_static_ggml => Err(Error::StaticBuild),
            None if state.is_loaded => Err(Error::NoGraph),
            None if LIBRARY.is_empty() => Err(Error::NoLibrary),
            None => Err(Error::NotLoaded),
        }
    }

    /// What was asked for, and has not been done.
    pub fn warnings(&self) -> Vec<Warning> {
        let state = self.shared.lock();
        let is_done =
            |name: &&String| state.recomputed.contains(*name) || state.recomputed.contains(&format!("{name}.weight"));
        let undone = self.settings.recomputed.iter().filter(|name| !is_done(name));
        let unsaved = state.unsaved_operands.clone().map(|error| Warning::OperandsNotSaved { error });
        undone.map(|name| Warning::RecomputedNothing { name: name.clone() }).chain(unsaved).collect()
    }

    /// Whether any product has been emulated.
    pub fn has_emulated(&self) -> bool {
        self.shared.lock().has_emulated
    }

    /// Why a product that the GPU would sum in f16 was left as the server made it.
    pub fn gap_in_the_emulation(&self) -> Option<Reason> {
        self.shared.lock().obstacle.map(|obstacle| match obstacle {
            Obstacle::NotOnTheCpu => Reason::GpuNotEmulated,
            Obstacle::Repacked => Reason::RepackedNotEmulated,
            Obstacle::Packed => Reason::PackedNotEmulated,
        })
    }
}
