//! Goes on from a saved diagnosis, as far as its stages still hold.

use vdiag_experiment::Error;
use vdiag_record::diagnosis::{Diagnosis, Stage, Task};
use vdiag_record::{Ending, Request, ServerKind};

use crate::Diagnoser;
use crate::conclusion::conclude;

impl Diagnoser {
    /// Takes over the stages of `saved`. It is refused if the server or the requests are no longer the same.
    pub fn resume(&mut self, mut saved: Diagnosis) -> Result<(), Error> {
        self.refuse_another_run(&saved)?;
        let is_open = saved.is_left_broken()
            || saved.damaged_files().is_some()
            || (saved.symptom.is_none() && !saved.is_healthy());
        if saved.ending == Ending::Finished && !is_open {
            return Err(Error::Invalid(
                "that diagnosis has come to its end. `vdiag report` shows it; leave --resume out to run it anew".into(),
            ));
        }
        // The user has probably restarted a server that did not work, and then nothing that it said holds.
        if !saved.setup.is_started && saved.stage(&Task::Health).and_then(Stage::passes) != Some(true) {
            saved.stages.clear();
        }
        saved.stages.retain(is_worth_keeping);
        let mut diagnosis = std::mem::take(&mut self.blank);
        diagnosis.origin = saved.origin;
        for stage in saved.stages {
            self.learn_from(&stage, &mut diagnosis)?;
            diagnosis.stages.push(stage);
        }
        diagnosis.resumed_at = Some(diagnosis.stages.len());
        conclude(&mut diagnosis);
        self.blank = diagnosis;
        Ok(())
    }

    fn refuse_another_run(&mut self, saved: &Diagnosis) -> Result<(), Error> {
        let refused = |what: &str| {
            Err(Error::Invalid(format!("the saved diagnosis had {what}, so it cannot go on; leave --resume out")))
        };
        let config = self.probe.config()?;
        let server = saved.stage(&Task::Health).and_then(|stage| stage.attempt.as_ref()?.server.as_ref());
        let has_another_address = !saved.setup.is_started
            && server.is_some_and(|server| {
                config.url.parse::<vdiag_probe::BaseUrl>().is_ok_and(|url| url.to_string() != server.url)
            });
        let now = &self.blank.setup;
        if saved.setup.is_started != now.is_started
            || has_another_address
            || (now.is_started && (&saved.setup.command, &saved.setup.variables) != (&now.command, &now.variables))
        {
            let variables = if saved.setup.variables == now.variables {
                String::new()
            } else {
                format!(" (its variables were: {})", saved.setup.variables.join(" "))
            };
            return refused(&format!("another server, or other settings for it{variables}"));
        } else if config
            .model
            .as_ref()
            .zip(
                server
                    .filter(|server| server.kind != Some(ServerKind::LlamaServer))
                    .and_then(|server| server.model.as_ref()),
            )
            .is_some_and(|(now, then)| now != then)
        {
            return refused("another model");
        } else if !saved.suspects.iter().map(|suspect| &suspect.name).eq(self
            .blank
            .suspects
            .iter()
            .map(|suspect| &suspect.name))
        {
            return refused("other images or requests");
        } else if let Some(file) = server.and_then(|server| self.runner.servers.changed_file(&config, server)) {
            return Err(Error::Stale(file.into()));
        }
        for stage in &saved.stages {
            let Task::Send { suspect } = stage.task else { continue };
            let Some(name) = saved.suspects.get(suspect).map(|suspect| &suspect.name) else {
                return refused("other images or requests");
            };
            let mut step = self.stage_requests.under_test(suspect)?.unsent();
            config.secrets().hide_in_step(&mut step);
            let sent = stage.attempt.iter().flat_map(|attempt| &attempt.steps).find(|step| step.is_suspect());
            if sent.is_some_and(|sent| !is_the_same(&sent.request, &step.request)) {
                return refused(&format!("other content, options or expected text for {name}"));
            }
        }
        Ok(())
    }
}

/// A request that was sent again with more room has lost its limit, and gained the options for log-probabilities.
fn is_the_same(sent: &Request, now: &Request) -> bool {
    let options = |request: &Request| {
        let is_its_own =
            |name: &str| !name.contains("logprobs") && !name.contains("predict") && !name.ends_with("_tokens");
        Vec::from_iter(request.options.clone().into_iter().filter(|(name, _)| is_its_own(name)))
    };
    (&sent.image_sha256, &sent.sha256, &sent.prompt, &sent.expect)
        == (&now.image_sha256, &now.sha256, &now.prompt, &now.expect)
        && options(sent) == options(now)
}

fn is_worth_keeping(stage: &Stage) -> bool {
    match stage.task {
        // The first is remembered anyway, and the pixels of the second are not saved.
        Task::ReadFiles | Task::Hunt => false,
        Task::Reset => stage.passes() == Some(true),
        _ => stage.passes().is_some() || stage.activations.is_some(),
    }
}
