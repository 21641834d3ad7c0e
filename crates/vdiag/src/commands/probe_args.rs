//! The options that `probe` and `trace` share.

use std::path::PathBuf;

use vdiag_experiment::Probe;

use super::model_name::served_name;
use super::page_args::PageArgs;
use super::server_args::ServerArgs;

#[derive(clap::Args)]
pub struct ProbeArgs {
    /// The model's name on the server [default: its only one]
    #[arg(long, short = 'm', value_name = "NAME", visible_alias = "model")]
    served_model: Option<String>,
    /// Where to save result.json, report.html and a started server's logs [default: a new folder under reports/]
    #[arg(long, short, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    pages: PageArgs,
}

impl ProbeArgs {
    pub fn probe(&self, suspects: &[PathBuf], url: Option<&str>, command: &[String]) -> Probe {
        let mut probe = self.server.probe(url, command, self.served_model.as_deref().map(served_name));
        probe.requests.suspects = suspects.to_vec();
        probe.requests.resolution = self.pages.resolution();

        probe
    }
}
