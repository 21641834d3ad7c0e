pub mod activations;
mod cards;
pub mod classify;
pub mod doctor;
mod drive;
pub mod matrix;
mod model_args;
pub mod pattern;
pub mod probe;
pub mod report;
pub mod tokens;

mod tower_args;
mod vectors;
