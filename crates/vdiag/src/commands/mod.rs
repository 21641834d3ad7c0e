pub mod activations;
pub mod doctor;
pub mod pattern;
mod tower_args;
mod vectors;
