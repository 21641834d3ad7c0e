pub mod activations;
pub mod classify;
pub mod doctor;
mod drive;
pub mod matrix;
pub mod pattern;
pub mod probe;
pub mod report;

mod tower_args;
mod vectors;
