use vdiag_record::{Cell, Matrix, Reading};

use super::{grid, words};
use crate::Terminal;
use crate::format::printable;
use crate::table::Tone;

const LOG_LINES: usize = 6;

impl Terminal {
    /// The grid, and what to take from it.
    pub fn matrix(&self, matrix: &Matrix) -> String {
        let mut text = self.prose(&self.painted(&printable(&matrix.title), Tone::Plain), "");
        text += &self.prose(&printable(&words::legend(matrix)), "");
        text += &format!("\n{}\n{}", self.table(&grid(matrix)), self.prose(&words::headline(matrix), ""));
        for (heading, lines) in words::sections(matrix) {
            text += &format!("\n{}\n", self.painted(heading, Tone::Plain));
            text.extend(lines.iter().map(|line| self.prose(&format!("- {}", printable(line)), "  ")));
        }
        let never_started = |cell: &&Cell| {
            cell.shown.reading == Reading::NotMeasured && cell.shown.steps.iter().all(|step| step.reply.is_none())
        };
        let log = matrix
            .cells
            .iter()
            .filter(never_started)
            .find_map(|cell| Some((cell, &cell.shown.server.as_ref()?.log_tail)));
        if let Some((cell, tail)) = log.filter(|(_, tail)| !tail.is_empty()) {
            text += &format!(
                "\n{}\n",
                self.painted(
                    &printable(&format!("The end of the log of {}", words::cell_name(matrix, cell))),
                    Tone::Plain
                )
            );
            text.extend(
                tail[tail.len().saturating_sub(LOG_LINES)..].iter().map(|line| format!("  {}\n", printable(line))),
            );
        }
        text
    }

    /// One line for a cell that has just finished.
    pub fn cell(&self, axes: &[String], cell: &Cell) -> String {
        let labels: Vec<String> = axes.iter().map(|axis| cell.label(axis)).collect();
        printable(&format!("{}  {}  {}", cell.shown.pattern, labels.join(", "), words::cell_reading(cell)))
    }
}
