//! Gives each cell a clean server: a fresh one, or a running one that has been reset.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use vdiag_probe::{BaseUrl, Client, Interrupt, Launch, LogFacts, Mentions, Program, Running, free_port, run_command};
use vdiag_record::{Attempt, Matrix, Outcome, Reading, Server, Step};

use crate::checks::Exam;
use crate::experiment::{Event, Target};
use crate::plan::{CellPlan, ServerPlan};
use crate::visit::{Untested, Visit};
use crate::{Error, findings};

/// How long a crashed server that has no reset command gets, in case something else starts it again.
const GRACE: Duration = Duration::from_secs(3);

pub(crate) struct ServerTarget {
    folder: PathBuf,
    out: PathBuf,
    interrupt: Interrupt,
    mentions: Mentions,
    /// The container images that have been pulled.
    prepared: Vec<String>,
    /// Servers that vdiag did not start, by address, as the last cell left them.
    borrowed: BTreeMap<String, Borrowed>,
}

struct Borrowed {
    /// `None` if that cell was in a run that is now resumed.
    client: Option<Client>,
    /// Set if its last request failed.
    broken: Option<Server>,
}

impl ServerTarget {
    pub(crate) fn new(folder: &Path, out: &Path, interrupt: &Interrupt) -> Self {
        let (folder, out, interrupt) = (folder.to_owned(), out.to_owned(), interrupt.clone());
        Self { folder, out, interrupt, mentions: Mentions::default(), prepared: Vec::new(), borrowed: BTreeMap::new() }
    }

    /// Remembers how a saved run left the servers that it did not start.
    pub(crate) fn resume(&mut self, saved: &Matrix) {
        let used = saved.cells.iter().flat_map(|cell| &cell.shown.server).filter(|server| server.command.is_empty());
        for server in used {
            let broken = saved.left_broken.iter().find(|broken| broken.url == server.url).cloned();
            self.borrowed.insert(server.url.clone(), Borrowed { client: None, broken });
        }
    }

    pub(crate) fn left_broken(&self) -> Vec<Server> {
        self.borrowed.values().filter_map(|borrowed| borrowed.broken.clone()).collect()
    }

    fn observe(
        &mut self,
        visit: &mut Visit,
        cell: &CellPlan,
        name: &str,
        notify: &mut dyn FnMut(Event),
    ) -> Result<(), Untested> {
        notify(Event::Starting);
        let url: BaseUrl = visit.plan.url.parse()?;
        visit.server.url = url.to_string();
        let was_broken = self.borrowed.get(&visit.server.url).is_some_and(|borrowed| borrowed.broken.is_some());
        let may_be_starting = match visit.plan.program.clone() {
            Some(program) => self.start(visit, &program, &url, name).map(|()| true)?,
            None => self.reset(visit, was_broken)?,
        };
        let client = self.connect(visit, &|| may_be_starting)?;
        if visit.plan.reset.is_empty()
            && self.borrowed.get(&visit.server.url).is_some_and(|resumed| resumed.client.is_none())
        {
            client.unload();
        }

        let mut ended = Ok(());
        if let Some(plan) = &cell.check {
            let reset = &mut |visit: &mut Visit, client: &Client| self.reset_midway(visit, client, name);
            let mut exam = Exam { plan, visit, client, reset, notify };
            ended = exam.run();
            exam.visit.client = Some(exam.client);
        } else {
            visit.send_all(&client, notify)?;
            visit.client = Some(client);
        }
        if was_broken && findings::reading(&visit.steps) == Reading::BrokenFromTheStart {
            for step in &mut visit.steps {
                step.outcome = Outcome::NotMeasured;
                step.reason = Some("an earlier cell broke the server, and it has not been healed".into());
            }
        }
        ended
    }

    /// Waits for the server, sets it up and chooses its model.
    fn connect(&self, visit: &mut Visit, may_be_starting: &dyn Fn() -> bool) -> Result<Client, Untested> {
        let (started, plan, running) = (Instant::now(), &visit.plan, &mut visit.running);
        let url: BaseUrl = plan.url.parse()?;
        let mut still_starting = || running.as_mut().map_or(Ok(()), Running::check_alive).map(|()| may_be_starting());
        let mut connect =
            || Client::connect(&url, plan.dialect, plan.key(), plan.timeouts, &self.interrupt, &mut still_starting);
        let mut client = connect()?;
        visit.server.startup_seconds = plan.program.is_some().then(|| started.elapsed().as_secs_f64());
        if !plan.setup.is_empty() {
            run_all(&plan.setup, plan, &visit.launch)?;
            // The set-up may have added the model.
            client = connect()?;
        }
        (visit.server.dialect, visit.server.version) =
            (Some(client.dialect().name().into()), client.version().map(Into::into));
        visit.server.model = Some(client.choose_model(plan.model.as_deref())?.into());
        Ok(client)
    }

    /// Clears a server that a step of a check has broken, so that the check can go on.
    fn reset_midway(&mut self, visit: &mut Visit, client: &Client, name: &str) -> Result<Client, Untested> {
        if let Some(program) = visit.plan.program.clone() {
            let (log, log_file) = (self.leave(visit), visit.server.log_file.clone());
            visit.first_log.get_or_insert(log);
            self.start(visit, &program, &visit.plan.url.parse()?, &format!("{name}-from-{}", visit.steps.len() + 1))?;
            visit.server.log_file = log_file;
            return self.connect(visit, &|| true);
        }
        run_all(&visit.plan.reset, &visit.plan, &visit.launch)?;
        let (is_restarting, asked) = (!visit.plan.reset.is_empty(), Instant::now());
        if !is_restarting {
            client.unload();
        }
        self.connect(visit, &|| is_restarting || asked.elapsed() < GRACE).map_err(|error| match error {
            Untested::NotReady(why) if !is_restarting => {
                Untested::NotReady(format!("{why}; with a reset command the check would go on"))
            }
            other => other,
        })
    }

    fn start(&mut self, visit: &mut Visit, program: &Program, url: &BaseUrl, name: &str) -> Result<(), Untested> {
        visit.server.command = program.command(&visit.launch);
        if let Program::Container(container) = program
            && !self.prepared.contains(&container.image)
        {
            container.pull(&visit.launch)?;
            self.prepared.push(container.image.clone());
        }
        run_all(&visit.plan.before, &visit.plan, &visit.launch)?;
        if url.is_listening() {
            return Err(Untested::NotReady(format!(
                "another server is at {url} already; use {{port}} for a free port"
            )));
        }
        let log_file = format!("logs/{name}.log");
        visit.running = Some(program.start(&visit.launch, &self.out.join(&log_file))?);
        visit.server.log_file = Some(log_file);
        Ok(())
    }

    /// Clears what the last cell left in a running server. Returns whether the server may be restarting.
    fn reset(&mut self, visit: &Visit, was_broken: bool) -> Result<bool, Untested> {
        let ServerPlan { reset, before, .. } = &visit.plan;
        let earlier = self.borrowed.get(&visit.server.url);
        let by_command = earlier.is_some() && !reset.is_empty();
        if by_command {
            run_all(reset, &visit.plan, &visit.launch)?;
        } else if let Some(client) = earlier.and_then(|earlier| earlier.client.as_ref()) {
            let unloaded = client.unload();
            if was_broken && !unloaded && before.is_empty() {
                let reason = "an earlier cell left the server broken, and there is no reset command";
                return Err(Untested::NotReady(reason.into()));
            }
        }
        run_all(before, &visit.plan, &visit.launch)?;
        Ok(by_command || !before.is_empty())
    }

    /// Stops a server that vdiag started, and returns what the server's log says.
    fn leave(&mut self, visit: &mut Visit) -> LogFacts {
        if let (Some(running), Some(_)) = (&visit.running, &visit.client) {
            match self.mentions.unread(running) {
                Some(unread) => visit.server.unread_env = unread,
                None => visit
                    .warnings
                    .push("Whether the server reads the variables that were set could not be checked.".into()),
            }
        }
        // Stop commands clean up, so they run after Ctrl-C too.
        let regardless = Launch { interrupt: Interrupt::default(), ..visit.launch.clone() };
        if visit.running.is_some() || visit.client.is_some() {
            visit
                .warnings
                .extend(run_all(&visit.plan.stop, &visit.plan, &regardless).err().map(|error| format!("{error}.")));
        }
        match (visit.running.take(), &visit.plan.log) {
            (Some(running), _) => running.stop(),
            (None, Some(path)) => LogFacts::of_file(path, &visit.launch.secrets).unwrap_or_else(|error| {
                visit.warnings.push(format!("The log {} cannot be read: {error}.", path.display()));
                LogFacts::default()
            }),
            (None, None) => LogFacts::default(),
        }
    }
}

impl Target for ServerTarget {
    fn attempt(
        &mut self,
        cell: &CellPlan,
        name: &str,
        notify: &mut dyn FnMut(Event),
    ) -> Result<Option<Attempt>, Error> {
        let Some(plan) = &cell.server else { return Ok(None) };
        let port = free_port();
        let plan = plan.on_port(&port.as_ref().unwrap_or(&0).to_string());
        let launch = Launch { interrupt: self.interrupt.clone(), ..plan.launch(&self.folder) };
        let mut visit = Visit::new(plan, &cell.steps, launch);
        let observed = port.and_then(|_| self.observe(&mut visit, cell, name, notify));
        let last_log = self.leave(&mut visit);
        let (log, check) =
            (visit.first_log.take().unwrap_or(last_log), cell.check.as_ref().map(|plan| plan.check.name));
        if let Err(reason) = observed {
            let unsent = cell.steps.iter().skip(visit.steps.len());
            visit.steps.extend(unsent.map(|step| Step { reason: Some(reason.to_string()), ..step.record.clone() }));
            let is_said = visit.steps.last().is_some_and(|step| step.outcome == Outcome::NotMeasured && !step.excused);
            if let Some(check) = check.filter(|_| !is_said) {
                visit.skip(if visit.steps.is_empty() { check } else { "the rest" }, &reason.to_string());
            }
        }
        if let (Some(client), None) = (visit.client.take(), &visit.plan.program) {
            let broken = visit.is_broken.then(|| visit.server.clone());
            self.borrowed.insert(visit.server.url.clone(), Borrowed { client: Some(client), broken });
        }
        if self.interrupt.is_raised() { Err(Error::Interrupted) } else { Ok(Some(visit.conclude(log, check))) }
    }
}

fn run_all(commands: &[Vec<String>], plan: &ServerPlan, launch: &Launch) -> Result<(), Untested> {
    let launch = plan.program.as_ref().map_or(launch.clone(), |program| program.outside(launch));
    commands.iter().try_for_each(|command| run_command(command, &launch, plan.timeouts.startup))
}
