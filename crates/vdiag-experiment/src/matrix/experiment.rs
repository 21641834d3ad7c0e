//! Runs a plan cell by cell.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use vdiag_process::Interrupt;
use vdiag_record::comparison::Comparison;
use vdiag_record::{Attempt, Cell, FaultId, Grade, Matrix, Origin, Reason, Server, Step, Worded};

use super::plan::{CellPlan, Plan};
use super::towers::Towers;
use super::{effects, judged};
use crate::compare::Other;
use crate::{Activity, Error, Runner};

/// A matrix that its caller takes through the cells one by one.
pub struct Experiment<'a> {
    plan: &'a Plan,
    done: Vec<Option<Cell>>,
    runner: Runner,
    towers: Towers,
    pub(super) origin: Origin,
}

impl<'a> Experiment<'a> {
    /// Servers' logs are written under `out`.
    pub fn new(plan: &'a Plan, out: &Path, interrupt: &Interrupt) -> Self {
        Self {
            plan,
            done: vec![None; plan.cells.len()],
            runner: Runner::new(out, interrupt),
            towers: Towers::default(),
            origin: Origin::default(),
        }
    }

    pub(crate) fn plan(&self) -> &'a Plan {
        self.plan
    }

    pub(crate) fn left_broken(&self) -> Vec<Server> {
        self.runner.servers.left_broken()
    }

    /// Takes over the cells of an earlier run. It is refused if that would lose a measurement.
    pub fn resume(&mut self, saved: Matrix) -> Result<(), Error> {
        self.runner.servers.resume(&saved);
        let mut places = HashMap::<&str, Vec<usize>>::new();
        for (index, cell) in self.plan.cells.iter().enumerate().rev() {
            places.entry(&cell.key).or_default().push(index);
        }
        for cell in saved.cells {
            match places.get_mut(cell.key.as_str()).and_then(Vec::pop) {
                Some(index) => {
                    cell.attempts()
                        .chain(&cell.prediction)
                        .try_for_each(|attempt| self.refuse_if_stale(index, attempt))?;
                    self.done[index] = Some(Cell { expect: self.plan.cells[index].expect.clone(), ..cell });
                }
                None if !cell.attempts().any(has_measured) => {}
                None => {
                    let labels: Vec<String> = saved.axes.iter().map(|axis| cell.label(axis)).collect();
                    return Err(Error::Changed(labels.join(", ")));
                }
            }
        }
        Ok(())
    }

    /// A cell's key covers the matrix file. This covers the program and the weights that it names.
    pub(crate) fn refuse_if_stale(&mut self, index: usize, saved: &Attempt) -> Result<(), Error> {
        let plan = &self.plan.cells[index];
        if !has_measured(saved) {
            return Ok(());
        }
        if let Some((config, server)) = plan.server.as_ref().zip(saved.server.as_ref())
            && let Some(file) = self.runner.servers.changed_file(config, server)
        {
            return Err(Error::Stale(file.into()));
        }
        if let Some((plan, saved)) = plan.tower.as_ref().zip(saved.tower.as_ref())
            && self
                .towers
                .load(&plan.model, &mut |_| {})?
                .as_ref()
                .is_ok_and(|now| now.identity().differs_from(&saved.model))
        {
            return Err(Error::Stale(plan.model.clone()));
        }
        Ok(())
    }

    /// The cells that are still to be run, or that were not fully measured. References come first.
    pub fn pending(&self) -> Vec<usize> {
        let mut pending: Vec<usize> =
            self.planned().filter(|&index| self.done[index].as_ref().is_none_or(Cell::has_gaps)).collect();
        pending.sort_by_key(|&index| self.plan.cells[index].reference != Some(index));
        pending
    }

    /// A check-up leaves out the cells that do not suit its model, once that is known to take no images.
    fn planned(&self) -> impl Iterator<Item = usize> {
        let first = self.done.first().and_then(|cell| cell.as_ref()?.shown.server.as_ref());
        let is_text_only = first.is_some_and(|server| server.is_text_only);
        let suits = move |cell: &CellPlan| cell.script.check().map_or(!is_text_only, |check| check.suits(is_text_only));
        (0..self.done.len()).filter(move |&index| !self.plan.is_check_up || suits(&self.plan.cells[index]))
    }

    /// Runs one cell. If that is interrupted, nothing of it is kept.
    pub fn run(&mut self, index: usize, notify: &mut dyn FnMut(Activity)) -> Result<&Cell, Error> {
        let plan = &self.plan.cells[index];
        let mut prediction = None;
        if let Some(tower) = &plan.tower {
            prediction = Some(self.towers.predict(tower, &plan.script, &self.runner.servers.interrupt, notify)?);
        }
        let mut attempts = self.observe(plan, notify)?;
        if attempts.is_empty() {
            attempts.extend(prediction.take());
        }

        let comparison = self.compare(index, &mut attempts, notify)?;
        let mut rates = BTreeMap::new();
        for attempt in &attempts {
            *rates.entry(attempt.pattern.clone()).or_default() += 1;
        }
        let badness = |index: &usize| {
            let [failed, healthy] = [Grade::Failed, Grade::Passed].map(|grade| attempts[*index].pattern.count(grade));
            (failed, attempts[*index].first_fault().is_some(), healthy)
        };
        let worst = (0..attempts.len()).rev().max_by_key(badness).expect("a cell has a target");
        Ok(self.done[index].insert(Cell {
            axes: plan.shown_axes(),
            key: plan.key.clone(),
            shown: attempts.remove(worst),
            other_repeats: attempts,
            rates,
            expect: plan.expect.clone(),
            prediction,
            comparison,
        }))
    }

    /// Holds the `attempts` of a cell to its reference, which is run first if need be.
    fn compare(
        &mut self,
        index: usize,
        attempts: &mut [Attempt],
        notify: &mut dyn FnMut(Activity),
    ) -> Result<Option<Comparison>, Error> {
        let plan = &self.plan.cells[index];
        let Some(reference) = plan.reference else { return Ok(None) };
        if reference == index {
            return judged::compare(&mut self.runner.servers, plan, None, notify).map(Some);
        }
        let cell = match self.done[reference].clone() {
            Some(cell) => cell,
            None => self.run(reference, notify)?.clone(),
        };
        let name = Vec::from_iter(self.plan.axes.iter().map(|axis| cell.label(axis))).join(", ");
        let other = Other::cell(&name, cell.comparison.unwrap_or_default());
        let comparison = judged::compare(&mut self.runner.servers, plan, Some(other), notify)?;
        attempts.iter_mut().for_each(|attempt| judged::judge(attempt, &comparison, &name));
        Ok(Some(comparison))
    }

    /// An attempt for each repeat, or none if the cell has no server.
    fn observe(&mut self, plan: &CellPlan, notify: &mut dyn FnMut(Activity)) -> Result<Vec<Attempt>, Error> {
        let Some(server) = &plan.server else { return Ok(Vec::new()) };
        let mut checks = self.done.iter().flatten().flat_map(|cell| &cell.shown.check);
        if self.plan.is_check_up && checks.any(|check| check.faults().any(FaultId::hides_every_image)) {
            let step = Step::skipped("not sent", Reason::SeesNoImages);
            return Ok(vec![Attempt::observed(vec![step], None)]);
        }

        let name = |repeat: u32| format!("cell-{:.8}-{repeat}", plan.key);
        (1..=plan.repeats)
            .map(|repeat| self.runner.attempt(server, plan.trace.as_ref(), &plan.script, &name(repeat), notify))
            .collect()
    }

    /// The result so far.
    pub fn result(&self) -> Matrix {
        let cells: Vec<Cell> = self.done.iter().flatten().cloned().collect();
        // A check-up's cells ask different questions, so they are not compared.
        let settings: &[String] = if self.plan.is_check_up { &[] } else { &self.plan.axes };
        let mut warnings = self.plan.warnings.clone();
        warnings.extend(effects::mixed_processors(&self.plan.axes, &cells));
        let Origin { version, started, command } = self.origin.clone();
        Matrix {
            version,
            started,
            command,
            source: self.plan.source.clone(),
            title: self.plan.title.clone(),
            axes: self.plan.axes.clone(),
            planned: self.planned().count(),
            effects: settings.iter().filter_map(|axis| effects::effect(axis, &self.plan.axes, &cells)).collect(),
            warnings: warnings.into_iter().map(Worded::from).collect(),
            left_broken: self.runner.servers.left_broken(),
            cells,
        }
    }
}

fn has_measured(attempt: &Attempt) -> bool {
    attempt.pattern.any_passed() || attempt.pattern.any_failed()
}
