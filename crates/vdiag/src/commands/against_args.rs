//! The options that name another server, or a saved run, to compare with.

use std::path::{Path, PathBuf};

use vdiag_experiment::Probe;
use vdiag_experiment::compare::Other;
use vdiag_record::Record;

use crate::exit::Failure;
use crate::run_folder::read_result;

#[derive(clap::Args)]
#[command(next_help_heading = "Compare with (each may be repeated)")]
pub struct AgainstArgs {
    /// Another running server. Its key, if it needs one, is read from VDIAG_AGAINST_API_KEY
    #[arg(long, value_name = "URL")]
    against_url: Vec<String>,
    /// Another server to start, as one quoted argument
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    against_command: Vec<String>,
    /// A saved run of `vdiag compare`, or of a diagnosis that compared. It needs the same images and requests
    #[arg(long, value_name = "RUN")]
    against_run: Vec<PathBuf>,
    /// The original checkpoint, as a folder or a hub id. The server's files, pixels and vision encoder are held to it
    #[arg(long, value_name = "CHECKPOINT")]
    against_model: Vec<String>,

    /// The model's name on those servers [default: the only one, or else the same name]
    #[arg(long, value_name = "NAME")]
    against_served_model: Option<String>,
}

impl AgainstArgs {
    /// `out` is where this run will be saved.
    pub fn others(&self, own: &Probe, out: Option<&Path>) -> Result<Vec<Other>, Failure> {
        let model = || self.against_served_model.clone();
        if model().is_some() && self.against_url.is_empty() && self.against_command.is_empty() {
            return Err(Failure::bad_input("--against-served-model needs --against-url or --against-command"));
        }
        let whole = |path: &Path| {
            if path.is_file() { path.canonicalize() } else { path.join("result.json").canonicalize() }.ok()
        };
        if let Some(run) = self.against_run.iter().find(|run| whole(run).is_some() && whole(run) == out.and_then(whole))
        {
            return Err(Failure::bad_file(run, "this run would be saved over its own reference; choose another --out"));
        }
        let mut others = self.against_run.iter().map(|run| saved(run)).collect::<Result<Vec<_>, _>>()?;
        for url in &self.against_url {
            others.push(Other::url(url, model(), own)?);
        }
        for line in &self.against_command {
            others.push(Other::command(line, model(), own)?);
        }
        for name in &self.against_model {
            others.push(Other::model(name)?);
        }
        Ok(others)
    }
}

fn saved(run: &Path) -> Result<Other, Failure> {
    let comparison = match read_result(run)?.1 {
        Record::Comparison(comparison) => Some(comparison),
        Record::Diagnosis(diagnosis) => diagnosis.stages.into_iter().rev().find_map(|stage| stage.comparison),
        _ => None,
    };
    let comparison =
        comparison.ok_or_else(|| Failure::bad_file(run, "this run holds no comparison; `vdiag compare` saves one"))?;
    Ok(Other::run(&run.display().to_string(), comparison))
}
