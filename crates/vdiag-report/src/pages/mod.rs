//! What the report of each kind of result says, as a document.

pub(crate) mod activations;
pub(crate) mod bisect;
pub(crate) mod classify;
pub(crate) mod comparison;
mod cross_check;
pub(crate) mod diagnosis;
pub(crate) mod gate;
pub(crate) mod guard;
pub(crate) mod hunt;
pub(crate) mod joined;
pub(crate) mod matrix;
mod next_command;
pub(crate) mod printed;
mod reduced_request;
pub(crate) mod repair;
mod requests;
pub(crate) mod scan;
pub(crate) mod server_scan;
mod shared;
mod trace;
pub(crate) mod words;

use vdiag_record::{Activations, Record};

use self::shared::with_origin;
use crate::document::Document;

/// `rows` limits a long table.
pub(crate) fn page(record: &Record, rows: usize) -> Document {
    match record {
        Record::Activations(result @ Activations { gate: Some(gate), .. }) => gate::page(result, gate),
        Record::Activations(result) => activations::page(result),
        Record::Matrix(result) => matrix::page(result),
        Record::Bisect(result) => with_origin(bisect::page(result, rows), &result.origin),
        Record::Hunt(result) => with_origin(hunt::page(result, rows), &result.origin),
        Record::Scan(result) => with_origin(scan::page(result, rows), &result.origin),
        Record::Repair(result) => with_origin(repair::page(result), &result.origin),
        Record::Diagnosis(result) => with_origin(diagnosis::page(result), &result.origin),
        Record::Comparison(result) => with_origin(comparison::page(result), &result.origin),
        Record::Guard(result) => with_origin(guard::page(result, rows), &result.origin),
    }
}
