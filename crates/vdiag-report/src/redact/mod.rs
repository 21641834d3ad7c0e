//! Takes what is private out of results before they are shown.

mod by_look;
mod comparison;
mod curl;
mod diagnosis;
mod facts;
mod guard;
mod names;
mod runs;
mod servers;
mod towers;
mod vocabulary;

use vdiag_record::{Record, Scanned};

use self::by_look::ByLook;
use self::names::Names;

/// Drops pictures, secrets and home folders. It remembers the names that it gave, so that runs agree on them.
pub struct Redactor {
    by_look: ByLook,
    /// Whether only what is known to be safe stays.
    is_strict: bool,
    names: Names,
}

impl Redactor {
    pub fn new(home: Option<&str>, is_strict: bool) -> Self {
        Self { by_look: ByLook::new(home), is_strict, names: Names::default() }
    }

    pub fn records(&mut self, records: &[Record]) -> Vec<Record> {
        if self.is_strict {
            records.iter().map(|record| strictly(&mut self.names, record)).collect()
        } else {
            records.iter().map(|record| self.by_look.record(record)).collect()
        }
    }

    /// A row of a scan's CSV. One that no record listed gets a name of its own.
    pub fn row(&mut self, row: Scanned) -> Scanned {
        if self.is_strict {
            let path = self.names.image_of_a_row(&row.path);
            return runs::scanned(&mut self.names, path, &row);
        }
        let [error, reason] =
            [&row.error, &row.reason].map(|reason| Some(reason.as_ref()?.map_texts(|text| self.by_look.text(text))));
        Scanned { path: self.by_look.text(&row.path), error, reason, ..row }
    }
}

fn strictly(names: &mut Names, record: &Record) -> Record {
    match record {
        Record::Activations(old) => Record::Activations(towers::activations(names, old)),
        Record::Matrix(old) => Record::Matrix(runs::matrix(names, old)),
        Record::Bisect(old) => Record::Bisect(runs::bisect(names, old)),
        Record::Hunt(old) => Record::Hunt(runs::hunt(names, old)),
        Record::Scan(old) => Record::Scan(runs::scan(names, old)),
        Record::Repair(old) => Record::Repair(runs::repair(names, old)),
        Record::Diagnosis(old) => Record::Diagnosis(diagnosis::diagnosis(names, old)),
        Record::Comparison(old) => Record::Comparison(comparison::comparison(names, old)),
        Record::Guard(old) => Record::Guard(guard::guard(names, old)),
    }
}
