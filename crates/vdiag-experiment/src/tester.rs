//! Tries images that are made on the way, on a server or on a tower.

use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use vdiag_image::{ImageFile, Resolution};
use vdiag_predict::TowerSession;
use vdiag_probe::{ChatImage, ChatRequest, Interrupt, Secrets, ServerConfig};
use vdiag_record::{Attempt, Request, Server};
use vdiag_tower::Compute;

use crate::names::{GOOD, SUSPECT};
use crate::script::{Script, ScriptBuilder};
use crate::sequence::{Sequence, SequenceStep};
use crate::suspect::{Suspect, SuspectReader};
use crate::target::{Runner, Target};
use crate::{Error, Event, Probe, filler};

type NamedImage = (String, ImageFile);

pub struct Tester<'a> {
    runner: Runner,
    target: Target<'a>,
    builder: ScriptBuilder,
    reader: SuspectReader,
    /// A captured request, in which each image that is tried takes the place of the last.
    replayed: Option<ChatRequest>,
    /// All that an answer depends on, but for the image.
    pub(crate) identity: String,
    pub(crate) secrets: Secrets,
    notify: &'a mut dyn FnMut(Event),
}

impl<'a> Tester<'a> {
    /// Each image is the suspect of the probe's sequence. The probe's own suspects are not used.
    pub fn on_server(probe: &Probe, interrupt: &Interrupt, notify: &'a mut dyn FnMut(Event)) -> Result<Self, Error> {
        let server = probe.server()?;
        let mut reader = probe.reader();
        let builder = probe.script_builder(&mut reader)?;
        if let Some(check) = builder.sequence.check() {
            let reason = format!("{} chooses its own requests, and a search needs a fixed sequence", check.name);
            return Err(Error::Invalid(reason));
        }
        let steps = format!("{:?}", builder.sequence.steps());
        let mut identity =
            json!([server.url, server.model, builder.defaults, steps, builder.images[GOOD].sha256]).to_string();
        let mut runner = Runner::new(Path::new("."), interrupt);
        if !probe.command.is_empty() {
            identity += &json!([probe.command, runner.servers.files_of(&server)]).to_string();
        }
        Ok(Self {
            runner,
            identity,
            reader,
            replayed: None,
            secrets: server.secrets(),
            target: Target::Server(server.into()),
            builder,
            notify,
        })
    }

    /// Each image goes through the f16 lane alone.
    pub fn on_session(session: &'a TowerSession, interrupt: &Interrupt, notify: &'a mut dyn FnMut(Event)) -> Self {
        let suspect_alone = Sequence::Fixed(vec![SequenceStep::of(SUSPECT.into())]);
        Self {
            runner: Runner::new(Path::new("."), interrupt),
            target: Target::Tower(session, session.in_lane(Compute::F16).into()),
            builder: ScriptBuilder::new(suspect_alone, Request::default(), [].into()),
            reader: SuspectReader::default(),
            replayed: None,
            identity: session.key(),
            secrets: Secrets::default(),
            notify,
        }
    }

    pub(crate) fn session(&self) -> Option<&TowerSession> {
        if let Target::Tower(session, _) = self.target { Some(session) } else { None }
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
    ) -> Result<(Option<NamedImage>, Vec<String>), Error> {
        self.reader.resolution = resolution;
        let suspect = self.reader.one(path, &path.display().to_string())?;
        let image = suspect.image().map(|image| image.file().map(|file| (image.label.clone(), file))).transpose()?;
        if let Suspect::Request(request) = suspect {
            self.identity += &json!([request.unsent().request]).to_string();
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
        self.runner.servers.write_logs_under(out);
    }

    /// So many `words` of filler go before the suspect's prompt.
    pub(crate) fn test(&mut self, image: ChatImage, words: usize) -> Result<Attempt, Error> {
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
        self.send(requests.into_iter().map(lengthen).collect())
    }

    pub(crate) fn requests(&self, suspect: &Suspect) -> Result<Vec<ChatRequest>, Error> {
        self.builder.requests(Some(suspect)).map_err(Error::Invalid)
    }

    pub(crate) fn send(&mut self, requests: Vec<ChatRequest>) -> Result<Attempt, Error> {
        let script = Script::Fixed(requests);
        if let (Target::Server(config), Some(model)) =
            (&mut self.target, self.replayed.as_ref().and_then(ChatRequest::model))
        {
            Arc::make_mut(config).model.get_or_insert(model.into());
        }
        self.runner.attempt(&self.target, &script, "trial", self.notify)
    }
}
