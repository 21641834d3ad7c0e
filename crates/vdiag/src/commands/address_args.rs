//! The options that name a server: a running one, or the command that starts it.

use vdiag_experiment::Probe;

use super::model_name::served_name;
use super::server_args::ServerArgs;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("a_server").args(["url", "command"]).multiple(true))]
pub struct AddressArgs {
    /// The address of a running server
    #[arg(long)]
    url: Option<String>,
    /// A server to start, in place of a running one. vdiag gives llama-server and `ollama serve` a port, and fills in
    /// {port} for others
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    #[command(flatten)]
    server: ServerArgs,
}

/// For a command without a tower's options, which bring a `--served-model` of their own.
#[derive(clap::Args)]
pub struct ServedArgs {
    #[command(flatten)]
    address: AddressArgs,
    /// The model's name on the server [default: its only one]
    #[arg(long, short = 'm', value_name = "NAME", visible_alias = "model", requires = "a_server")]
    served_model: Option<String>,
}

/// For a command with both, so that `--served-model` goes with either kind of server.
pub fn with_any_address(group: clap::ArgGroup) -> clap::ArgGroup {
    group.args(["url", "command"])
}

impl ServedArgs {
    pub fn probe(&self) -> Option<Probe> {
        self.address.probe(self.served_model.as_deref().map(served_name).as_ref())
    }
}

impl AddressArgs {
    /// `None` if no server is named.
    pub fn probe(&self, served_model: Option<&String>) -> Option<Probe> {
        let probe = self.server.probe(self.url.as_deref(), &self.command, served_model.cloned());
        (self.url.is_some() || !self.command.is_empty()).then_some(probe)
    }
}
