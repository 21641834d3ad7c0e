//! One sequence on a running server, for any suspect.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use vdiag_probe::{Dialect, HostAddress, Timeouts};
use vdiag_record::Request;
use vdiag_tower::Options;

use crate::checks::{self, Check, CheckPlan, Weights};
use crate::design::Design;
use crate::picture::Picture;
use crate::plan::{CellPlan, ServerPlan, request, steps};
use crate::sequence::{self, DEFAULT_SEQUENCE, Sequence};
use crate::{Error, Plan};

/// The settings of `vdiag probe`: one cell for each suspect, on a running server.
///
/// With no suspect and no sequence, it is a check-up.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Probe {
    pub suspects: Vec<PathBuf>,
    pub url: String,
    pub good: Option<PathBuf>,
    /// The name of a built-in sequence or check, or a file.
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
    /// Where `delivery` serves its images.
    pub image_host: HostAddress,
    /// The served model's files, for `token-count`, and how the server feeds it.
    pub weights: Option<String>,
    pub feeding: Options,
}

impl Probe {
    fn server(&self) -> ServerPlan {
        let Self { url, model, dialect, key_variable, log, reset, timeouts, image_host, .. } = self.clone();
        ServerPlan { url, model, dialect, key_variable, log, reset, timeouts, image_host, ..ServerPlan::default() }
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
    pub(crate) sequence: Sequence,
    good: Arc<Picture>,
    weights: Weights,
}

fn read(path: &Path) -> Result<Arc<Picture>, Error> {
    let picture = Picture::read(&path.display().to_string(), path);
    picture.map(Arc::new).map_err(|error| Error::File { path: path.into(), reason: error.to_string() })
}

impl Template {
    pub(crate) fn of(probe: &Probe) -> Result<Self, Error> {
        let server = probe.server();
        server.check().map_err(Error::Invalid)?;
        let sequence = sequence::load(probe.sequence.as_deref().unwrap_or(DEFAULT_SEQUENCE), Path::new(""))?;
        Ok(Self {
            server,
            request: request(&sequence, probe.prompt.clone(), probe.max_tokens, probe.options.clone())
                .map_err(Error::Invalid)?,
            sequence,
            good: probe.good.as_deref().map_or_else(|| Ok(Arc::new(Picture::red_circle()?)), read)?,
            weights: Weights { model: probe.weights.clone(), options: probe.feeding.clone() },
        })
    }

    pub(crate) fn identity(&self) -> String {
        json!([
            self.server.url,
            self.server.model,
            self.request,
            format!("{:?}", self.sequence.steps()),
            self.good.sha256
        ])
        .to_string()
    }

    /// A cell without steps, axes or key.
    fn blank(&self) -> CellPlan {
        CellPlan { server: Some(self.server.clone()), repeats: 1, ..CellPlan::default() }
    }

    fn checked(&self, check: &'static Check, suspect: Option<Arc<Picture>>) -> CellPlan {
        let (request, good, weights) = (self.request.clone(), self.good.clone(), self.weights.clone());
        CellPlan { check: Some(CheckPlan { check, request, good, suspect, weights }), ..self.blank() }
    }

    pub(crate) fn cell(&self, suspect: Option<Arc<Picture>>) -> Result<CellPlan, Error> {
        if let Some(check) = self.sequence.check() {
            return Ok(self.checked(check, suspect));
        }
        let suspect = suspect.map(|picture| ("suspect".into(), picture));
        let pictures = BTreeMap::from_iter(suspect.into_iter().chain([("good".into(), self.good.clone())]));
        Ok(CellPlan {
            steps: steps(self.sequence.steps(), &pictures, &self.request).map_err(Error::Invalid)?,
            ..self.blank()
        })
    }

    /// The quick checks, and then the patterns that may poison the server, each with its name.
    fn check_up(&self) -> Result<Vec<(String, CellPlan)>, Error> {
        let checks = checks::quick().iter().map(|check| Ok((check.name.to_owned(), self.checked(check, None))));
        let triggers = Design::reported().into_iter().map(|design| {
            let picture = Picture::drawn(&design.arguments(), &design.draw()?)?;
            Ok((design.arguments(), self.cell(Some(Arc::new(picture)))?))
        });
        checks.chain(triggers).collect()
    }
}

impl Plan {
    pub fn probe(probe: &Probe) -> Result<Self, Error> {
        let (template, is_check_up) = (Template::of(probe)?, probe.suspects.is_empty() && probe.sequence.is_none());
        let (check, mut warnings) = (template.sequence.check(), Vec::new());
        let mut suspects = probe.suspects.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
        if let Some(check) = check.filter(|check| !check.takes_suspect && !suspects.is_empty()) {
            warnings.push(check.unused_suspect());
            suspects.clear();
        }
        // A wrong name is refused before anything is sent.
        if template.weights.named()?.is_some()
            && !is_check_up
            && check.is_none_or(|check| check.name != checks::TOKEN_COUNT)
        {
            warnings.push("Only token-count uses --weights.".into());
        }

        let (axis, named) = match &probe.sequence {
            None if is_check_up => ("probe", template.check_up()?),
            Some(name) if suspects.is_empty() => ("probe", vec![(name.clone(), template.cell(None)?)]),
            _ => {
                let cell = |suspect: Arc<Picture>| Ok((suspect.label.clone(), template.cell(Some(suspect))?));
                ("suspect", suspects.into_iter().map(cell).collect::<Result<_, Error>>()?)
            }
        };
        let labelled = |(index, (name, cell)): (usize, (String, CellPlan))| CellPlan {
            axes: BTreeMap::from([(axis.into(), name.into())]),
            key: index.to_string(),
            ..cell
        };
        Ok(Self {
            title: format!("{} of {}", if is_check_up { "Check-up" } else { "Probe" }, probe.url.trim()),
            axes: vec![axis.into()],
            cells: named.into_iter().enumerate().map(labelled).collect(),
            warnings,
            folder: ".".into(),
            is_check_up,
        })
    }
}
