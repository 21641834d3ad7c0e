//! Tries images that are made on the way, on a running server or on a tower.

use std::path::Path;
use std::sync::Arc;

use vdiag_probe::Interrupt;
use vdiag_record::{Attempt, Server};

use crate::experiment::Target;
use crate::picture::Picture;
use crate::plan::CellPlan;
use crate::probe::Template;
use crate::server_target::ServerTarget;
use crate::tower_target::{in_f16, not_measured, of_suspect, predicted};
use crate::{Bench, Error, Event, Probe};

pub struct Tester<'a> {
    against: Against<'a>,
    notify: &'a mut dyn FnMut(Event),
}

enum Against<'a> {
    Server(Box<(Template, ServerTarget)>),
    Tower(&'a Bench),
}

impl<'a> Tester<'a> {
    /// Each image is the suspect of the probe's sequence. The probe's own suspects are not used.
    pub fn on_server(probe: &Probe, interrupt: &Interrupt, notify: &'a mut dyn FnMut(Event)) -> Result<Self, Error> {
        let (template, target) = (Template::of(probe)?, ServerTarget::new(Path::new("."), Path::new("."), interrupt));
        if let Some(check) = template.sequence.check() {
            return Err(Error::Invalid(format!(
                "{} chooses its own requests, and a search needs a fixed sequence",
                check.name
            )));
        }
        Ok(Self { against: Against::Server(Box::new((template, target))), notify })
    }

    pub fn on_tower(bench: &'a Bench, notify: &'a mut dyn FnMut(Event)) -> Self {
        Self { against: Against::Tower(bench), notify }
    }

    pub(crate) fn is_server(&self) -> bool {
        matches!(self.against, Against::Server(_))
    }

    /// The server, if the last image left it failing.
    pub(crate) fn left_broken(&self) -> Vec<Server> {
        match &self.against {
            Against::Server(server) => server.1.left_broken(),
            Against::Tower(_) => Vec::new(),
        }
    }

    /// All that an answer depends on, but for the image.
    pub(crate) fn identity(&self) -> String {
        match &self.against {
            Against::Server(server) => server.0.identity(),
            Against::Tower(bench) => bench.key(),
        }
    }

    /// `filler` goes before the suspect's prompt.
    pub(crate) fn test(&mut self, suspect: Picture, filler: Option<&str>) -> Result<Attempt, Error> {
        match &mut self.against {
            Against::Server(server) => {
                let (template, target) = server.as_mut();
                let mut cell: CellPlan = template.cell(Some(Arc::new(suspect)))?;
                let suspects = cell.steps.iter_mut().filter(|step| step.record.is_suspect());
                for (step, filler) in suspects.filter_map(|step| Some((step, filler?))) {
                    step.record.request.prompt.insert_str(0, &format!("{filler}\n\n"));
                }
                Ok(target.attempt(&cell, "", self.notify)?.expect("the cell has a server"))
            }
            Against::Tower(bench) => {
                let (options, pixels) = (bench.in_f16(), bench.decode(&suspect.file)?);
                let step = match bench
                    .machine
                    .run(&bench.tower, &pixels, &options, &mut |_| (self.notify)(Event::Computing))
                {
                    Ok(image) => in_f16(&image),
                    Err(error) => not_measured(&error.to_string()),
                };
                Ok(predicted(vec![of_suspect(suspect.label, suspect.sha256, step)], bench.describe(&options)))
            }
        }
    }
}
