//! One sequence on a running server, for any suspect.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use vdiag_probe::{Dialect, Timeouts};
use vdiag_record::Request;

use crate::picture::Picture;
use crate::plan::{CellPlan, ServerPlan, request, steps};
use crate::sequence::{self, DEFAULT_SEQUENCE, SequenceStep};
use crate::{Error, Plan};

/// The settings of `vdiag probe`: one cell for each suspect, on a running server.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Probe {
    pub suspects: Vec<PathBuf>,
    pub url: String,
    pub good: Option<PathBuf>,
    /// The name of a built-in sequence, or a file.
    pub sequence: Option<String>,
    pub model: Option<String>,
    pub dialect: Option<Dialect>,
    pub key_variable: Option<String>,
    pub log: Option<PathBuf>,
    /// Commands that clear the server between two suspects.
    pub reset: Vec<Vec<String>>,
    pub prompt: Option<String>,
    pub max_tokens: Option<u32>,
    pub options: BTreeMap<String, Value>,
    pub timeouts: Timeouts,
}

impl Probe {
    fn server(&self) -> ServerPlan {
        let Self { url, model, dialect, key_variable, log, reset, timeouts, .. } = self.clone();
        ServerPlan { url, model, dialect, key_variable, log, reset, timeouts, ..ServerPlan::default() }
    }

    /// `text` without the server's key, for a command line that is saved.
    pub fn hide_secrets(&self, text: &str) -> String {
        self.server().launch(Path::new(".")).secrets.hide(text)
    }
}

/// A probe that has been checked, and lacks only its suspect.
pub(crate) struct Template {
    server: ServerPlan,
    request: Request,
    sequence: Vec<SequenceStep>,
    good: Arc<Picture>,
}

fn read(path: &Path) -> Result<Arc<Picture>, Error> {
    let picture = Picture::read(&path.display().to_string(), path);
    picture.map(Arc::new).map_err(|error| Error::File { path: path.into(), reason: error.to_string() })
}

impl Template {
    pub(crate) fn of(probe: &Probe) -> Result<Self, Error> {
        let server = probe.server();
        server.check().map_err(Error::Invalid)?;
        Ok(Self {
            server,
            request: request(probe.prompt.clone(), probe.max_tokens, probe.options.clone()).map_err(Error::Invalid)?,
            sequence: sequence::load(probe.sequence.as_deref().unwrap_or(DEFAULT_SEQUENCE), Path::new(""))?,
            good: probe.good.as_deref().map_or_else(|| Ok(Arc::new(Picture::red_circle()?)), read)?,
        })
    }

    pub(crate) fn identity(&self) -> String {
        json!([self.server.url, self.server.model, self.request, format!("{:?}", self.sequence), self.good.sha256])
            .to_string()
    }

    pub(crate) fn cell(
        &self,
        suspect: Arc<Picture>,
        key: String,
        axes: BTreeMap<String, Value>,
    ) -> Result<CellPlan, Error> {
        let pictures = BTreeMap::from([("good".into(), self.good.clone()), ("suspect".into(), suspect)]);
        let steps = steps(&self.sequence, &pictures, &self.request).map_err(Error::Invalid)?;
        Ok(CellPlan { axes, key, steps, server: Some(self.server.clone()), tower: None, expect: None, repeats: 1 })
    }
}

impl Plan {
    pub fn probe(probe: &Probe) -> Result<Self, Error> {
        let template = Template::of(probe)?;
        let cell = |(index, path): (usize, &PathBuf)| {
            let suspect = read(path)?;
            let axes = BTreeMap::from([("suspect".into(), suspect.label.clone().into())]);
            template.cell(suspect, index.to_string(), axes)
        };
        Ok(Self {
            title: format!("Probe of {}", probe.url.trim()),
            axes: vec!["suspect".into()],
            cells: probe.suspects.iter().enumerate().map(cell).collect::<Result<_, Error>>()?,
            warnings: Vec::new(),
            folder: ".".into(),
        })
    }
}
