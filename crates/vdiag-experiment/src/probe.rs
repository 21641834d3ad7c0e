//! One sequence on a running server, for any suspect.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use vdiag_image::Resolution;
use vdiag_probe::{ChatImage, Dialect, HostAddress, ServerConfig, Timeouts, Wrapper};
use vdiag_tower::Options;

use crate::checks::Weights;
use crate::names::GOOD;
use crate::script::{self, ScriptBuilder};
use crate::sequence::{self, DEFAULT_SEQUENCE};
use crate::suspect::SuspectReader;
use crate::{Error, TraceOptions};

/// The settings of `vdiag probe`: one cell for each suspect, on a running server or on one that it starts.
///
/// With no suspect and no sequence it is a check-up, or if it is traced, the prompt alone.
#[derive(Clone, Default)]
pub struct Probe {
    /// Images, documents, folders and captured requests.
    pub suspects: Vec<PathBuf>,
    /// For the pages of a PDF.
    pub resolution: Resolution,
    /// With a `command` that vdiag knows, or that has `{port}`, it may be empty.
    pub url: String,
    /// A server to start for each cell, in place of a running one.
    pub command: Vec<String>,
    /// Variables for the `command`, besides vdiag's own.
    pub env: BTreeMap<String, String>,
    /// Commands to run once that server is ready.
    pub setup: Vec<Vec<String>>,
    /// It needs a `command`, which then may also be a program that is no server.
    pub trace: Option<TraceOptions>,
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
        config.setup = self.setup.clone();
        config.timeouts = self.timeouts;
        config.request_options = self.options.iter().map(|(name, value)| format!("{name}={value}")).collect();
        if !self.command.is_empty() {
            config.start_with(&self.command);
            config.env.extend(self.env.iter().map(|(name, value)| (name.clone(), Some(value.clone()))));
        }
        config
    }

    pub(crate) fn server(&self) -> Result<ServerConfig, Error> {
        let config = self.unchecked_server();
        if let Some(trace) = &self.trace {
            trace.check().map_err(Error::Invalid)?;
            if self.command.is_empty() {
                return Err(Error::Invalid("only a program that vdiag starts can be traced".into()));
            }
        }
        if !self.command.is_empty() && (self.log.is_some() || !self.reset.is_empty()) {
            return Err(Error::Invalid("--log and --reset are for a running server, and vdiag starts this one".into()));
        }
        let keeps_the_environment = self.command.iter().any(|word| word == "-E" || word.starts_with("--preserve-env"));
        if config.ollama_program().is_some()
            && config.wrapper() == Some(Wrapper::Sudo)
            && self.url.is_empty()
            && !keeps_the_environment
        {
            return Err(Error::Invalid(
                "sudo drops the variables that give Ollama its port, spare its store and load the trace library. Leave \
                 sudo out of the server's command, and run vdiag itself as that user"
                    .into(),
            ));
        }
        if !self.runs_once() {
            config.check().map_err(|error| Error::Invalid(error.to_string()))?;
            return Ok(config);
        }
        let has_requests = !self.suspects.is_empty() || self.sequence.is_some() || self.prompt.is_some();
        if has_requests || self.trace.is_none() {
            return Err(Error::Invalid(format!(
                "vdiag does not know where {} listens, so it can send it nothing. Put {{port}} where the command takes \
                 its port, or give --url",
                self.command[0]
            )));
        }
        Ok(config)
    }

    /// Whether the command is no server, as far as vdiag can tell.
    pub fn runs_once(&self) -> bool {
        !self.command.is_empty() && self.unchecked_server().url.is_empty()
    }

    pub(crate) fn reader(&self) -> SuspectReader {
        SuspectReader::new(self.resolution)
    }

    pub(crate) fn script_builder(&self, reader: &mut SuspectReader) -> Result<ScriptBuilder, Error> {
        let sequence = sequence::load(self.sequence.as_deref().unwrap_or(DEFAULT_SEQUENCE), Path::new(""), reader)?;
        let defaults = script::defaults(&sequence, self.prompt.clone(), self.max_tokens, self.options.clone());
        let defaults = defaults.map_err(Error::Invalid)?;
        let good = match &self.good {
            Some(path) => reader.image(path, &path.display().to_string())?,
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
