//! One sequence on a running server, for any suspect.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use vdiag_image::ImageFile;
use vdiag_probe::{ChatImage, Dialect, HostAddress, ServerConfig, Timeouts};
use vdiag_tower::Options;

use crate::Error;
use crate::checks::Weights;
use crate::names::GOOD;
use crate::script::{self, ScriptBuilder};
use crate::sequence::{self, DEFAULT_SEQUENCE};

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
    fn unchecked_server(&self) -> ServerConfig {
        let mut config = ServerConfig::default();
        config.url = self.url.clone();
        config.folder = ".".into();
        config.model = self.model.clone();
        config.dialect = self.dialect;
        config.key_variable = self.key_variable.clone();
        config.log = self.log.clone();
        config.reset = self.reset.clone();
        config.timeouts = self.timeouts;
        config
    }

    pub(crate) fn server(&self) -> Result<ServerConfig, Error> {
        let config = self.unchecked_server();
        config.check().map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(config)
    }

    pub(crate) fn script_builder(&self) -> Result<ScriptBuilder, Error> {
        let sequence = sequence::load(self.sequence.as_deref().unwrap_or(DEFAULT_SEQUENCE), Path::new(""))?;
        let defaults = script::defaults(&sequence, self.prompt.clone(), self.max_tokens, self.options.clone());
        let defaults = defaults.map_err(Error::Invalid)?;
        let good = match &self.good {
            Some(path) => read_image(path)?,
            None => ChatImage::red_circle()?,
        };
        Ok(ScriptBuilder {
            weights: Weights { model: self.weights.clone(), options: self.feeding.clone() },
            image_host: self.image_host.clone(),
            ..ScriptBuilder::new(sequence, defaults, [(GOOD.into(), good)].into())
        })
    }

    /// `text` without the server's key, for a command line that is saved.
    pub fn hide_secrets(&self, text: &str) -> String {
        self.unchecked_server().secrets().hide(text)
    }
}

pub(crate) fn read_image(path: &Path) -> Result<ChatImage, Error> {
    let image = ImageFile::read(path).and_then(|file| ChatImage::new(&path.display().to_string(), &file));
    image.map_err(|error| Error::File { path: path.into(), reason: error.to_string() })
}
