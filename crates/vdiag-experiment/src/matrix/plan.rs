//! What an experiment will do, checked whole before any of it is done.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde_json::Value;
use vdiag_predict::DeviceOptions;
use vdiag_probe::ServerConfig;
use vdiag_process::Secrets;
use vdiag_record::printed::{DryRun, PlannedCell};
use vdiag_record::{Grades, Step, Warning};
use vdiag_tower::Options;

use crate::TraceOptions;
use crate::script::Script;

/// The cells of an experiment.
pub struct Plan {
    pub(crate) title: String,
    pub(crate) axes: Vec<String>,
    pub(crate) cells: Vec<CellPlan>,
    pub(crate) warnings: Vec<Warning>,
    /// Its cells all test one model, so none is run once that is found to ignore images.
    pub(crate) is_check_up: bool,
    /// The text of its file, without the servers' keys.
    pub(crate) source: Option<String>,
}

/// It has a server, a tower or both.
pub(crate) struct CellPlan {
    pub(crate) axes: BTreeMap<String, Value>,
    pub(crate) key: String,
    pub(crate) script: Script,
    pub(crate) server: Option<Arc<ServerConfig>>,
    pub(crate) trace: Option<TraceOptions>,
    pub(crate) tower: Option<TowerPlan>,
    pub(crate) expect: Option<Grades>,
    pub(crate) repeats: u32,
    /// The index of the cell that it is compared with, which is its own for a reference cell.
    pub(crate) reference: Option<usize>,
}

#[derive(Clone)]
pub(crate) struct TowerPlan {
    pub(crate) model: String,
    pub(crate) device: DeviceOptions,
    pub(crate) options: Options,
}

impl Plan {
    /// The names that tell the cells apart, in the file's order.
    pub fn axes(&self) -> &[String] {
        &self.axes
    }

    /// What is allowed but probably not meant.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Those of the first cell's server.
    pub(crate) fn secrets(&self) -> Secrets {
        self.cells.first().map(CellPlan::secrets).unwrap_or_default()
    }

    pub(crate) fn without_secrets(&self, text: String) -> String {
        // A key may be a value of an axis, so that each cell has its own.
        let servers = self.cells.iter().filter_map(|cell| cell.server.as_ref());
        let mut seen = HashSet::new();
        let distinct = servers.filter(|server| seen.insert(Arc::as_ptr(server)));
        distinct.fold(text, |text, server| server.secrets().hide(&text))
    }

    /// Each cell's commands and requests. Nothing is run.
    pub fn dry_run(&self) -> DryRun {
        DryRun { axes: self.axes.clone(), cells: self.cells.iter().map(CellPlan::dry_run).collect() }
    }
}

impl CellPlan {
    fn secrets(&self) -> Secrets {
        self.server.as_ref().map(|server| server.secrets()).unwrap_or_default()
    }

    /// Its values, of which one may be a key.
    pub(crate) fn shown_axes(&self) -> BTreeMap<String, Value> {
        let secrets = self.secrets();
        let mut axes = self.axes.clone();
        axes.values_mut().for_each(|value| secrets.hide_in(value));
        axes
    }

    pub(crate) fn shown_steps(&self) -> Vec<Step> {
        let secrets = self.secrets();
        let mut steps: Vec<Step> = self.script.requests().iter().map(|request| request.unsent()).collect();
        steps.iter_mut().for_each(|step| secrets.hide_in_request(&mut step.request));
        steps
    }

    pub(crate) fn dry_run(&self) -> PlannedCell {
        PlannedCell {
            axes: self.shown_axes(),
            tower: self.tower.as_ref().map(|tower| tower.model.clone()),
            requests: self.shown_steps().into_iter().map(|step| step.request).collect(),
            check: self.script.check(),
            tracing: self.trace.as_ref().map(TraceOptions::record),
            ..self.server.as_ref().map(|server| server.dry_run()).unwrap_or_default()
        }
    }
}
