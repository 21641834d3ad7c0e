//! Runs a plan cell by cell.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use vdiag_probe::Interrupt;
use vdiag_record::{Attempt, Cell, Matrix, Server, Step};

use crate::checks::IGNORED;
use crate::plan::CellPlan;
use crate::server_target::ServerTarget;
use crate::tower_target::TowerTarget;
use crate::{Error, Plan, findings};

/// What is going on inside a cell.
#[non_exhaustive]
pub enum Event<'a> {
    /// A server is being started, reset or waited for.
    Starting,
    Sending(&'a Step),
    /// A tower is at work, and no server of this experiment is running.
    Computing,
}

/// Something that gives a cell's letters: a live server, or a tower.
pub(crate) trait Target {
    /// `name` is unique to this pass. `None` if the cell has no such target.
    fn attempt(&mut self, cell: &CellPlan, name: &str, notify: &mut dyn FnMut(Event))
    -> Result<Option<Attempt>, Error>;
}

pub struct Experiment<'a> {
    plan: &'a Plan,
    done: Vec<Option<Cell>>,
    servers: ServerTarget,
    towers: TowerTarget,
}

impl<'a> Experiment<'a> {
    /// Servers' logs are written under `out`.
    pub fn new(plan: &'a Plan, out: &Path, interrupt: &Interrupt) -> Self {
        let servers = ServerTarget::new(&plan.folder, out, interrupt);
        Self { plan, done: vec![None; plan.cells.len()], servers, towers: TowerTarget::default() }
    }

    pub(crate) fn plan(&self) -> &'a Plan {
        self.plan
    }

    pub(crate) fn left_broken(&self) -> Vec<Server> {
        self.servers.left_broken()
    }

    /// Takes over the cells of an earlier run. It is refused if that would lose a measurement.
    pub fn resume(&mut self, saved: Matrix) -> Result<(), Error> {
        self.servers.resume(&saved);
        let mut places = HashMap::<&str, Vec<usize>>::new();
        self.plan
            .cells
            .iter()
            .enumerate()
            .rev()
            .for_each(|(index, cell)| places.entry(&cell.key).or_default().push(index));
        for cell in saved.cells {
            match places.get_mut(cell.key.as_str()).and_then(Vec::pop) {
                Some(index) => self.done[index] = Some(Cell { expect: self.plan.cells[index].expect.clone(), ..cell }),
                None if cell.attempts().all(|attempt| !attempt.pattern.contains(['H', 'X'])) => {}
                None => {
                    return Err(Error::Changed(
                        saved.axes.iter().map(|axis| cell.label(axis)).collect::<Vec<_>>().join(", "),
                    ));
                }
            }
        }
        Ok(())
    }

    /// The cells that are still to be run, or that were not fully measured.
    pub fn pending(&self) -> Vec<usize> {
        (0..self.done.len()).filter(|&index| self.done[index].as_ref().is_none_or(Cell::has_gaps)).collect()
    }

    /// Runs one cell. If that is interrupted, nothing of it is kept.
    pub fn run(&mut self, index: usize, notify: &mut dyn FnMut(Event)) -> Result<&Cell, Error> {
        let plan = &self.plan.cells[index];
        let name = |repeat: u32| format!("cell-{}-{repeat}", &plan.key[..plan.key.len().min(8)]);
        let mut prediction = self.towers.attempt(plan, &name(1), notify)?;
        let mut attempts = Vec::new();
        let mut checks = self.done.iter().flatten().flat_map(|cell| &cell.shown.check);
        if self.plan.is_check_up && checks.any(|check| check.faults().any(|fault| fault == IGNORED)) {
            let reason = Some("the server ignores images, so its replies would prove nothing".into());
            attempts.push(findings::attempt(vec![Step { name: "not sent".into(), reason, ..Step::default() }]));
        } else {
            for repeat in 1..=plan.repeats {
                attempts.extend(self.servers.attempt(plan, &name(repeat), notify)?);
            }
        }
        if attempts.is_empty() {
            attempts.extend(prediction.take());
        }

        let mut rates = BTreeMap::new();
        attempts.iter().for_each(|attempt| *rates.entry(attempt.pattern.clone()).or_default() += 1);
        let letters = |index: &usize| ['X', 'H'].map(|letter| attempts[*index].pattern.matches(letter).count());
        let worst = (0..attempts.len()).rev().max_by_key(letters).expect("a cell has a target");
        Ok(self.done[index].insert(Cell {
            axes: self.plan.shown_axes(plan),
            key: plan.key.clone(),
            shown: attempts.remove(worst),
            other_repeats: attempts,
            rates,
            expect: plan.expect.clone(),
            prediction,
        }))
    }

    /// The result so far, but for its version, time and command.
    pub fn result(&self) -> Matrix {
        let cells: Vec<Cell> = self.done.iter().flatten().cloned().collect();
        // A check-up's cells ask different questions, so they are not compared.
        let settings: &[String] = if self.plan.is_check_up { &[] } else { &self.plan.axes };
        Matrix {
            title: self.plan.title.clone(),
            axes: self.plan.axes.clone(),
            planned: self.done.len(),
            effects: settings.iter().filter_map(|axis| findings::effect(axis, &self.plan.axes, &cells)).collect(),
            warnings: self
                .plan
                .warnings
                .iter()
                .cloned()
                .chain(findings::mixed_processors(&self.plan.axes, &cells))
                .collect(),
            left_broken: self.servers.left_broken(),
            cells,
            ..Matrix::default()
        }
    }
}
