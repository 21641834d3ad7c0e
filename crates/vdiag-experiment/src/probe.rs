//! A server and the requests for it, as a command line gives them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use vdiag_image::Resolution;
use vdiag_probe::{ChatImage, HostAddress, ServerConfig};
use vdiag_process::Secrets;

use crate::requests::names::{GOOD, SUSPECT};
use crate::requests::suspect::{Suspect, SuspectReader};
use crate::script::sequence::{self, DEFAULT_SEQUENCE};
use crate::script::{self, ScriptBuilder};
use crate::{Error, TraceOptions, Weights};

/// With no suspect, prompt or sequence it is a check-up, or if it is traced, the usual prompt alone.
#[derive(Clone, Default)]
pub struct Probe {
    /// It has no program. With a `command` that vdiag knows, or that has `{port}`, its URL may be empty.
    pub server: ServerConfig,
    /// As it was typed after `--`. It starts the server for each session.
    pub command: Vec<String>,
    /// It needs a `command`, which then may also be a program that is no server.
    pub trace: Option<TraceOptions>,
    pub requests: RequestOptions,
}

#[derive(Clone, Default)]
pub struct RequestOptions {
    /// Images, documents, folders and captured requests.
    pub suspects: Vec<PathBuf>,
    /// For the pages of a PDF.
    pub resolution: Resolution,
    pub good: Option<PathBuf>,
    /// The name of a built-in sequence or check, or a file.
    pub sequence: Option<String>,
    pub prompt: Option<String>,
    /// The texts that a right answer to a suspect contains.
    pub expect: Vec<String>,
    pub max_tokens: Option<u32>,
    pub options: BTreeMap<String, Value>,
    /// Where `delivery` serves its images.
    pub image_host: HostAddress,
    pub weights: Weights,
}

impl Probe {
    /// Also gives the objection that the server's kind has to the command.
    fn unchecked_config(&self) -> (ServerConfig, Result<(), vdiag_probe::Error>) {
        let mut config = ServerConfig { folder: ".".into(), ..self.server.clone() };
        config.request_options = self.requests.options.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let objection = if self.command.is_empty() { Ok(()) } else { config.start_with(&self.command) };
        (config, objection)
    }

    /// The server with its command as its program.
    pub fn config(&self) -> Result<ServerConfig, Error> {
        let invalid = |error: vdiag_probe::Error| Error::Invalid(error.to_string());
        let (config, objection) = self.unchecked_config();
        if let Some(trace) = &self.trace {
            trace.check().map_err(Error::Invalid)?;
            if self.command.is_empty() {
                return Err(Error::Invalid("only a program that vdiag starts can be traced".into()));
            }
        }
        if !self.command.is_empty() && (config.log.is_some() || !config.reset.is_empty()) {
            return Err(Error::Invalid("--log and --reset are for a running server, and vdiag starts this one".into()));
        }
        objection.map_err(invalid)?;
        let RequestOptions { suspects, sequence, prompt, .. } = &self.requests;
        if !self.runs_once() {
            config.check().map_err(invalid)?;
        } else if !suspects.is_empty()
            || sequence.is_some()
            || prompt.is_some()
            || !self.requests.expect.is_empty()
            || self.trace.is_none()
        {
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
        !self.command.is_empty() && self.unchecked_config().0.url.is_empty()
    }

    pub fn secrets(&self) -> Secrets {
        self.unchecked_config().0.secrets()
    }
}

impl RequestOptions {
    /// The files' suspects, or else the prompt, where the user has given one.
    pub fn suspects(&self, builder: &ScriptBuilder, reader: &mut SuspectReader) -> Result<Vec<Suspect>, Error> {
        let sends_a_suspect =
            builder.sequence.steps().iter().flat_map(|step| step.all_images()).any(|name| name == SUSPECT);
        match &self.prompt {
            Some(_) if self.suspects.is_empty() && sends_a_suspect => {
                Ok(vec![Suspect::Request(builder.prompt().into())])
            }
            None if self.suspects.is_empty() && self.sequence.is_none() && !self.expect.is_empty() => {
                Err(Error::Invalid("--expect needs a question: give an image, a request or --prompt".into()))
            }
            _ => reader.all_of(&self.suspects),
        }
    }

    /// Reads all but the suspects. The reader is for those, and has the warnings so far.
    pub fn read(&self) -> Result<(ScriptBuilder, SuspectReader), Error> {
        let mut reader = SuspectReader::new(self.resolution);
        let sequence =
            sequence::load(self.sequence.as_deref().unwrap_or(DEFAULT_SEQUENCE), Path::new(""), &mut reader)?;
        let defaults = script::defaults(
            &sequence,
            self.prompt.clone(),
            self.max_tokens,
            self.options.clone(),
            self.expect.clone(),
        );
        let defaults = defaults.map_err(Error::Invalid)?;
        let good = match &self.good {
            Some(path) => reader.image(path, &path.display().to_string())?,
            None => ChatImage::red_circle()?,
        };
        let images = [(GOOD.into(), good)].into();
        let builder = ScriptBuilder {
            sequence,
            defaults,
            images,
            weights: self.weights.clone(),
            image_host: self.image_host.clone(),
            judges_the_good_image: true,
        };
        Ok((builder, reader))
    }
}
