//! The options of commands that run one tower under one engine again and again.

use vdiag_checkpoint::Hub;
use vdiag_experiment::Bench;
use vdiag_tower::{DEFAULT_MODEL, Model};

use super::model_args::{ModelArgs, download};
use super::tower_args::MachineArgs;
use crate::exit::Failure;
use crate::output::note;

#[derive(clap::Args)]
#[command(next_help_heading = "Tower")]
pub struct BenchArgs {
    #[command(flatten)]
    pub source: ModelArgs,
    #[command(flatten)]
    pub machine: MachineArgs,
}

impl BenchArgs {
    /// There is no stand-in: work on another model would say nothing about this one.
    pub fn find(&self) -> Result<Model, Failure> {
        Ok(Model::find(self.source.model.as_deref().unwrap_or(DEFAULT_MODEL), &Hub::from_env())?)
    }

    pub fn open(&self, model: Model) -> Result<Bench, Failure> {
        let Ok([options]) = <[_; 1]>::try_from(self.source.for_each_engine(self.machine.options())?) else {
            return Err(Failure::bad_input("this command takes one --engine at a time"));
        };
        model.warnings(&options).iter().for_each(|warning| note(&format!("warning: {warning}")));
        let (machine, name) = (self.machine.machine()?, model.identity().name);
        Ok(Bench::new(download(model, &name, &Hub::from_env())?, machine, options)?)
    }
}
