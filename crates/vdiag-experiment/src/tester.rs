//! Tries images that are made on the way, on a server or on a tower.

use std::path::Path;

use serde_json::{Value, json};
use vdiag_image::{ImageFile, Resolution};
use vdiag_predict::TowerSession;
use vdiag_probe::{ChatImage, ChatRequest, ServerConfig};
use vdiag_process::{Interrupt, Secrets};
use vdiag_record::{Attempt, Request, Server, Warning};
use vdiag_tower::Compute;

use crate::requests::filler;
use crate::requests::names::{GOOD, SUSPECT, TEXT_PROMPT, USUAL_PROMPT};
use crate::requests::suspect::{Suspect, SuspectReader};
use crate::runner::predict;
use crate::script::sequence::{Sequence, SequenceStep};
use crate::script::{Script, ScriptBuilder};
use crate::{Activity, Error, Probe, Runner};

type NamedImage = (String, ImageFile);

pub struct Tester<'a> {
    runner: Runner,
    target: Target<'a>,
    pub(crate) builder: ScriptBuilder,
    reader: SuspectReader,
    /// A captured request, in which each image that is tried takes the place of the last.
    replayed: Option<ChatRequest>,
    /// The command of a server that vdiag starts, and the fingerprints of its files.
    pub(crate) program: Option<Value>,
    pub(crate) secrets: Secrets,
}

enum Target<'a> {
    Server(Box<ServerConfig>),
    Tower(&'a TowerSession),
}

impl<'a> Tester<'a> {
    /// Each image is the suspect of the probe's sequence. The probe's own suspects are not used.
    pub fn on_server(probe: &Probe, interrupt: &Interrupt) -> Result<Self, Error> {
        let server = probe.config()?;
        let (mut builder, reader) = probe.requests.read()?;
        builder.judges_the_good_image = false;
        if let Some(check) = builder.sequence.check() {
            let reason = format!("{check} chooses its own requests, and a search needs a fixed sequence");
            return Err(Error::Invalid(reason));
        }
        let mut runner = Runner::new(Path::new("."), interrupt);
        let program = server.program.is_some().then(|| json!([probe.command, runner.servers.files_of(&server)]));
        let secrets = server.secrets();
        Ok(Self { runner, target: Target::Server(server.into()), builder, reader, replayed: None, program, secrets })
    }

    /// Each image goes through the f16 lane alone.
    pub fn on_session(session: &'a TowerSession, interrupt: &Interrupt) -> Self {
        let suspect_alone = Sequence::Fixed(vec![SequenceStep::of(SUSPECT.into())]);
        Self {
            runner: Runner::new(Path::new("."), interrupt),
            target: Target::Tower(session),
            builder: ScriptBuilder::new(suspect_alone, Request::default(), [].into()),
            reader: SuspectReader::default(),
            replayed: None,
            program: None,
            secrets: Secrets::default(),
        }
    }

    pub(crate) fn session(&self) -> Option<&TowerSession> {
        if let Target::Tower(session) = self.target { Some(session) } else { None }
    }

    /// Whether the same image may get another answer the next time.
    pub(crate) fn can_be_flaky(&self) -> bool {
        self.session().is_none()
    }

    /// The server, if the last image left it failing.
    pub(crate) fn left_broken(&self) -> Vec<Server> {
        self.runner.servers.left_broken()
    }

    /// Reads what a search starts from: an image, a page or a captured request. It gives that image, and warnings.
    ///
    /// Of a request it gives the last image, if it has one, and all later trials have the request's shape.
    pub fn read_suspect(
        &mut self,
        path: &Path,
        resolution: Resolution,
    ) -> Result<(Option<NamedImage>, Vec<Warning>), Error> {
        self.reader.resolution = resolution;
        let suspect = self.reader.one(path, &path.display().to_string())?;
        let image = suspect.image().map(|image| image.file().map(|file| (image.label.clone(), file))).transpose()?;
        if let Suspect::Request(request) = suspect {
            self.replayed = Some(*request);
        }
        Ok((image, self.reader.take_warnings()))
    }

    pub(crate) fn replayed(&self) -> Option<&ChatRequest> {
        self.replayed.as_ref()
    }

    pub(crate) fn good_image(&self) -> &ChatImage {
        &self.builder.images[GOOD]
    }

    pub(crate) fn server(&self) -> Option<&ServerConfig> {
        if let Target::Server(config) = &self.target { Some(config) } else { None }
    }

    /// The logs of a server that it starts are written under `out`.
    pub(crate) fn write_logs_under(&mut self, out: &Path) {
        self.runner.servers.out = out.into();
    }

    /// So many `words` of filler go before the suspect's prompt.
    pub(crate) fn test(
        &mut self,
        image: ChatImage,
        words: usize,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Attempt, Error> {
        let suspect = match self.replayed.clone() {
            Some(mut request) => {
                if let Some(own) = request.images_mut().filter(|own| own.has_pixels()).last() {
                    *own = image;
                }
                Suspect::Request(request.into())
            }
            None => Suspect::Image(image),
        };
        let lengthen = |request: ChatRequest| {
            if request.is_suspect() { filler::before_the_prompt(request, words, "\n\n") } else { request }
        };
        let requests = self.requests(&suspect)?;
        self.send(requests.into_iter().map(lengthen).collect(), notify)
    }

    pub(crate) fn requests(&self, suspect: &Suspect) -> Result<Vec<ChatRequest>, Error> {
        let mut requests = self.builder.requests(Some(suspect)).map_err(Error::Invalid)?;
        // A search goes past the context on purpose, and the edge of that is not what it looks for.
        requests.iter_mut().for_each(|request| request.send.needs_an_answer = false);
        Ok(requests)
    }

    /// For a search that changes what the right answer is.
    pub(crate) fn refuse_an_expectation(&self, search: &str) -> Result<(), Error> {
        if self.builder.defaults.expect.is_empty() {
            return Ok(());
        }
        Err(Error::Invalid(format!("{search} changes what the image shows, so it takes no --expect")))
    }

    /// All later trials have the prompt alone, for a model that takes no images.
    pub(crate) fn leave_the_image_out(&mut self) {
        let mut prompt = self.builder.prompt();
        prompt
            .prompt_mut()
            .filter(|prompt| *prompt == USUAL_PROMPT)
            .into_iter()
            .for_each(|prompt| *prompt = TEXT_PROMPT.into());
        self.replayed = Some(prompt);
    }

    pub(crate) fn send(
        &mut self,
        requests: Vec<ChatRequest>,
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Attempt, Error> {
        match &mut self.target {
            Target::Server(config) => {
                if let Some(model) = self.replayed.as_ref().and_then(ChatRequest::model) {
                    config.model.get_or_insert(model.into());
                }
                self.runner.attempt(config, None, &Script::Fixed(requests), "trial", notify)
            }
            Target::Tower(session) => {
                predict(session, &session.in_lane(Compute::F16), &requests, &self.runner.servers.interrupt, notify)
            }
        }
    }
}
